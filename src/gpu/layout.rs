//! How tensors and weights lie in GPU buffers: rows padded with zeros to whole octets, in f16 or f32.

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::launch::Upload;
use crate::graph::{Kind, Store, Tensor};

/// An octet is eight neighbouring channels, which is one 16-byte load in f16.
pub fn octets(channels: usize) -> usize {
    channels.div_ceil(8)
}

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub channels: usize,
    /// Values from one row to the next.
    stride: usize,
    pub half: bool,
}

impl Layout {
    pub fn padded(channels: usize, half: bool) -> Self {
        Self { channels, stride: 8 * octets(channels), half }
    }

    pub fn of(tensor: Tensor, half: bool) -> Self {
        match tensor.kind {
            Kind::Raw => Self { channels: tensor.channels, stride: tensor.channels, half: false },
            kind => Self::padded(tensor.channels, half && kind != Kind::Full),
        }
    }

    pub fn bytes(self, rows: usize) -> usize {
        rows.saturating_mul(self.stride * if self.half { 2 } else { 4 })
    }

    /// Whether packing would change nothing.
    pub fn is_plain(self) -> bool {
        !self.half && self.stride == self.channels
    }

    /// Pads and converts whole rows. The result is `u32` words, so that it is aligned for either type.
    pub fn pack(self, values: &[f32]) -> Vec<u32> {
        let mut packed = vec![0; self.bytes(values.len() / self.channels) / 4];
        for (row, values) in packed.chunks_mut(self.bytes(1) / 4).zip(values.chunks(self.channels)) {
            match self.half {
                true => {
                    bytemuck::cast_slice_mut::<_, f16>(row)[..self.channels].convert_from_f32_slice(values)
                }
                false => bytemuck::cast_slice_mut(row)[..self.channels].copy_from_slice(values),
            }
        }
        packed
    }

    pub fn unpack(self, bytes: &[u8]) -> Vec<f32> {
        let mut values: Vec<f32> = match self.half {
            true => bytemuck::pod_collect_to_vec::<_, f16>(bytes).to_f32_vec(),
            false => bytemuck::pod_collect_to_vec(bytes),
        };
        if self.stride != self.channels {
            values = values.chunks(self.stride).flat_map(|row| &row[..self.channels]).copied().collect();
        }
        values
    }
}

impl Upload {
    pub fn bytes(&self, half: bool) -> usize {
        match self {
            Self::Matrix { weight, taps } => {
                Layout::padded(weight.columns, half).bytes(taps * 8 * octets(weight.rows / taps))
            }
            Self::Vectors(vectors) => vectors.iter().map(|vector| 32 * octets(vector.columns)).sum(),
        }
    }

    pub fn pack(&self, store: &dyn Store, half: bool) -> Vec<u32> {
        match self {
            Self::Matrix { weight, taps } => {
                let (values, layout) =
                    (weight.values(store), Layout::padded(8 * 8 * octets(weight.columns), half));
                let mut packed = Vec::with_capacity(self.bytes(half) / 4);
                let mut octet = vec![0.0; layout.channels];
                for rows in values.chunks(values.len() / taps).flat_map(|tap| tap.chunks(8 * weight.columns))
                {
                    octet.fill(0.0);
                    for (step, row) in rows.chunks(weight.columns).enumerate() {
                        octet
                            .as_chunks_mut::<8>()
                            .0
                            .iter_mut()
                            .zip(row)
                            .for_each(|(column, &value)| column[step] = value);
                    }
                    packed.extend(layout.pack(&octet));
                }
                packed
            }
            Self::Vectors(vectors) => vectors
                .iter()
                .flat_map(|vector| Layout::padded(vector.columns, false).pack(&vector.values(store)))
                .collect(),
        }
    }
}
