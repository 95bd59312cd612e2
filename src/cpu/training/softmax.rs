//! Attention's softmax and its gradient, on scores that have a row for each key and a column for each query.
//!
//! A vector then holds neighbouring queries, so every sum runs down the rows and none across a vector's lanes. With a
//! row for each query, short rows would spend most of their time waiting for those sums.

use rten_simd::ops::{BitOps, FloatOps, NumOps};
use rten_simd::{Isa, SimdOp};

use crate::cpu::head::weight;

/// The most queries in a block of scores.
pub const QUERIES: usize = 64;
/// From one key's row to the next. With a power of two, a column would fall in only a few of the cache's sets.
pub const STRIDE: usize = QUERIES + 16;

/// Turns scores into chances, in place. Whole vectors are worked on, so columns past `queries` may change too.
pub struct Softmax<'a> {
    pub scores: &'a mut [f32],
    pub queries: usize,
    /// In causal attention, the position of the first query. Later keys get a chance of zero.
    pub first: Option<usize>,
    pub scale: f32,
}

impl SimdOp for Softmax<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let ops = isa.f32();
        let lanes = ops.load(&std::array::from_fn::<_, 16, _>(|lane| lane as f32));
        for column in (0..self.queries).step_by(ops.len()) {
            let last_seen =
                ops.add(lanes, ops.splat(self.first.map_or(f32::MAX, |first| (first + column) as f32)));
            let (mut peak, mut total) = (ops.splat(f32::MIN), ops.zero());
            for (key, row) in (0i32..).zip(self.scores.as_chunks::<STRIDE>().0) {
                let is_seen = ops.le(ops.splat(key as f32), last_seen);
                peak = ops.max(peak, ops.select(ops.load(&row[column..]), ops.splat(f32::MIN), is_seen));
            }
            for (key, row) in (0i32..).zip(self.scores.as_chunks_mut::<STRIDE>().0) {
                let weight = weight(isa, ops.sub(ops.load(&row[column..]), peak), self.scale);
                let weight = ops.select(weight, ops.zero(), ops.le(ops.splat(key as f32), last_seen));
                total = ops.add(total, weight);
                ops.store(weight, &mut row[column..]);
            }
            let share = ops.div(ops.one(), total);
            for row in self.scores.as_chunks_mut::<STRIDE>().0 {
                ops.store(ops.mul(share, ops.load(&row[column..])), &mut row[column..]);
            }
        }
    }
}

/// Turns the gradient of the `chances` into that of the scores, in place.
pub struct SoftmaxGradient<'a> {
    pub gradient: &'a mut [f32],
    pub chances: &'a [f32],
    pub queries: usize,
    pub scale: f32,
}

impl SimdOp for SoftmaxGradient<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let ops = isa.f32();
        for column in (0..self.queries).step_by(ops.len()) {
            let mut mean = ops.zero();
            for (row, chances) in
                self.gradient.as_chunks::<STRIDE>().0.iter().zip(self.chances.as_chunks::<STRIDE>().0)
            {
                mean = ops.mul_add(ops.load(&row[column..]), ops.load(&chances[column..]), mean);
            }
            for (row, chances) in
                self.gradient.as_chunks_mut::<STRIDE>().0.iter_mut().zip(self.chances.as_chunks::<STRIDE>().0)
            {
                let factor = ops.mul(ops.splat(self.scale), ops.load(&chances[column..]));
                ops.store(ops.mul(factor, ops.sub(ops.load(&row[column..]), mean)), &mut row[column..]);
            }
        }
    }
}
