//! The matrix product of a single row. It is bound by memory, and needs no packing.

use rayon::prelude::*;
use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::machine::share;
use super::matmul::finish;
use crate::graph::Matmul;

/// Runs of the weight that a task reads at once; one alone leaves a core's prefetchers idle.
const STREAMS: usize = 4;

pub fn matvec(
    op: &Matmul,
    x: &[f32],
    weight: &[f32],
    bias: &[f32],
    residual: Option<&[f32]>,
    out: &mut [f32],
) {
    let rows = share(op.x.channels, out.len());
    let tasks = x[..op.x.channels].par_chunks(rows).zip(weight.par_chunks(rows * out.len()));
    let shares: Vec<_> = tasks.map(|(x, weight)| Share { x, weight }.dispatch()).collect();
    out.fill(0.0);
    for share in shares {
        out.iter_mut().zip(share).for_each(|(out, share)| *out += share);
    }
    finish(op.activation, bias, residual, out);
}

/// The sum of some of the weight's rows, each times its value of `x`.
struct Share<'a> {
    x: &'a [f32],
    weight: &'a [f32],
}

impl SimdOp for Share<'_> {
    type Output = Vec<f32>;

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> Vec<f32> {
        let (ops, columns, run) =
            (isa.f32(), self.weight.len() / self.x.len(), self.x.len().div_ceil(STREAMS));
        let mut sums = vec![0.0; columns];
        for first in 0..run {
            // A stream that has run out reads the first row again, times zero.
            let streams: [_; STREAMS] =
                std::array::from_fn(|stream| match self.x.get(first + stream * run) {
                    Some(&x) => (x, &self.weight[(first + stream * run) * columns..][..columns]),
                    None => (0.0, &self.weight[..columns]),
                });
            let whole = columns / ops.len() * ops.len();
            for column in (0..whole).step_by(ops.len()) {
                let mut sum = ops.load(&sums[column..]);
                for (x, row) in streams {
                    sum = ops.mul_add(ops.splat(x), ops.load(&row[column..]), sum);
                }
                ops.store(sum, &mut sums[column..]);
            }
            for column in whole..columns {
                sums[column] += streams.iter().map(|(x, row)| x * row[column]).sum::<f32>();
            }
        }
        sums
    }
}
