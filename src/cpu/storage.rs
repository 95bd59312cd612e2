//! Buffers, and the two types that weights and caches are stored in.

use std::ops::{Deref, DerefMut};

use bytemuck::{Pod, Zeroable};
use half::f16;
use half::slice::HalfFloatSliceExt;
use rten_simd::Isa;
use rten_simd::ops::{BitOps, Extend};

use super::machine::vectorized;

#[repr(C, align(64))]
#[derive(Clone, Copy, Pod, Zeroable)]
struct CacheLine([f32; 16]);

/// Values that start on a cache line, so that no vector load straddles two.
pub struct Aligned {
    lines: Vec<CacheLine>,
    length: usize,
}

impl Aligned {
    pub fn zeros(length: usize) -> Self {
        Self { lines: bytemuck::zeroed_vec(length.div_ceil(16)), length }
    }

    /// Room for `count` values of another type.
    pub fn holding<E: Element>(count: usize) -> Self {
        Self::zeros((count * size_of::<E>()).div_ceil(4))
    }

    pub fn copy_of(values: &[f32]) -> Self {
        let mut copy = Self::zeros(values.len());
        copy.copy_from_slice(values);
        copy
    }
}

impl Deref for Aligned {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        &bytemuck::cast_slice(&self.lines)[..self.length]
    }
}

impl DerefMut for Aligned {
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut bytemuck::cast_slice_mut(&mut self.lines)[..self.length]
    }
}

/// f32 or f16.
pub trait Element: Pod + Send + Sync + Into<f32> {
    /// Loads two vectors' worth, which in f16 is one whole register.
    fn load_pair<I: Isa>(isa: I, values: &[Self]) -> [I::F32; 2];

    fn narrow(values: &[f32], out: &mut [Self]);
}

impl Element for f32 {
    #[inline(always)]
    fn load_pair<I: Isa>(isa: I, values: &[Self]) -> [I::F32; 2] {
        let ops = isa.f32();
        [ops.load(values), ops.load(&values[ops.len()..])]
    }

    #[inline]
    fn narrow(values: &[f32], out: &mut [Self]) {
        out.copy_from_slice(values);
    }
}

impl Element for f16 {
    #[inline(always)]
    fn load_pair<I: Isa>(isa: I, values: &[Self]) -> [I::F32; 2] {
        let ops = isa.f16();
        assert!(values.len() >= ops.len());
        // SAFETY: the slice holds a whole vector, and both crates' f16 are transparent wrappers of the same 16 bits.
        let halves = unsafe { ops.load_ptr(values.as_ptr().cast()) };
        [ops.extend_low(halves), ops.extend_high(halves)]
    }

    /// An overflow is stored as a NaN, which reaches the check on the logits. An infinity might not: a key that scores
    /// minus infinity just gets zero weight.
    fn narrow(values: &[f32], out: &mut [Self]) {
        out.convert_from_f32_slice(values);
        vectorized(
            #[inline(always)]
            || out.iter_mut().for_each(|value| *value = if value.is_infinite() { f16::NAN } else { *value }),
        );
    }
}
