//! The decoding state, which stays on the device between tokens. `shaders/common/sequence.wgsl` mirrors it.

use bytemuck::{Pod, Zeroable};

use super::{Graph, Kind, Sample, Tensor};

pub const RECORDS: &str = "records";
pub const CURSORS: &str = "cursors";
pub const SAMPLER: &str = "sampler";

/// No token is banned.
pub const NO_TOKEN: u32 = u32::MAX;
/// The probability recorded when the logits held an infinity or a NaN.
pub const NON_FINITE: f32 = -1.0;

/// One position of a sequence. The host fills in the prompt's tokens; sampling fills in the rest.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
pub struct Record {
    /// What is fed back.
    pub token: u32,
    /// `token`, or a second draw if it was the banned one.
    pub reported: u32,
    /// Of `reported`, in the softmax of the raw logits without the banned token.
    pub probability: f32,
    /// The most probable class token, whatever was sampled.
    pub class_token: u32,
    pub class_probability: f32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Cursor {
    /// The position of the token to take in next.
    pub position: u32,
    /// Tokens before this position are given, and never sampled.
    pub prompt_length: u32,
    /// Picks the random numbers, together with the seed and the position.
    pub sample: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Sampler {
    /// Zero is greedy.
    pub temperature: f32,
    pub top_p: f32,
    /// Zero is off.
    pub top_k: u32,
    pub seed: [u32; 2],
    pub class_start: u32,
    pub class_end: u32,
    pub banned: u32,
}

/// The three state tensors of a graph.
#[derive(Clone, Copy)]
pub struct State {
    pub records: Tensor,
    pub cursors: Tensor,
    sampler: Tensor,
}

impl State {
    pub fn new(g: &mut Graph, sequences: usize, length: usize) -> Self {
        Self {
            records: g.named(RECORDS, [sequences, 1, length, size_of::<Record>() / 4], Kind::Raw),
            cursors: g.named(CURSORS, [sequences, 1, 1, size_of::<Cursor>() / 4], Kind::Raw),
            sampler: g.named(SAMPLER, [1, 1, 1, size_of::<Sampler>() / 4], Kind::Raw),
        }
    }

    pub fn sample(self, logits: Tensor) -> Sample {
        Sample { logits, sampler: self.sampler, records: self.records, cursors: self.cursors }
    }
}
