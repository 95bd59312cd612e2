//! Stand-in weights, for timing and for checking kernels. Their outputs mean nothing.

use std::borrow::Cow;

use super::sequence::hash;
use super::{Store, Stored};
use crate::checksum::checksum;

pub struct Generated;

/// Uniform values in [-1, 1).
pub fn noise(seed: u32, count: usize) -> impl Iterator<Item = f32> {
    let stream = hash(0, seed);
    (0..count as u32).map(move |index| (hash(stream, index) >> 8) as f32 / (1 << 23) as f32 - 1.0)
}

impl Store for Generated {
    fn values(&self, tensor: &Stored) -> Cow<'_, [f32]> {
        let is_gain =
            ["gamma", "variance", "running_var", "weight"].iter().any(|leaf| tensor.key.ends_with(leaf));
        let (centre, scale) = match tensor.shape.len() {
            1 if is_gain => (1.0, 0.25),
            1 => (0.0, 0.05),
            // For a roughly square matrix this is about 1 / √inputs, which keeps activations in range.
            _ => (0.0, (tensor.values() as f32).powf(-0.25)),
        };
        noise(checksum(tensor.key.as_bytes()), tensor.values()).map(|unit| centre + scale * unit).collect()
    }
}
