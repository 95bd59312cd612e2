//! What lets plain loops use this CPU's vectors, caches and cores.

use std::ops::{Deref, DerefMut};

use bytemuck::{Pod, Zeroable};
use rten_simd::{Isa, SimdOp};

/// Compiles an `#[inline(always)]` closure for each instruction set, and runs the best one.
pub fn vectorized<T>(body: impl FnOnce() -> T) -> T {
    struct Body<F>(F);
    impl<T, F: FnOnce() -> T> SimdOp for Body<F> {
        type Output = T;

        #[inline(always)]
        fn eval<I: Isa>(self, _: I) -> T {
            self.0()
        }
    }
    Body(body).dispatch()
}

/// Rows for each task of work that is bound by memory: one long run to a thread, and none under 32 KiB.
pub fn share(rows: usize, row_length: usize) -> usize {
    let tasks = (rows * row_length / 8192).clamp(1, rayon::current_num_threads());
    rows.div_ceil(tasks)
}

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
