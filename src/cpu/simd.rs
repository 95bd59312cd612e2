//! What lets plain loops run at the width of this CPU's vectors.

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
