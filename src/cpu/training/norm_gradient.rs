use rayon::prelude::*;
use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::vectors::{each_vector, get};
use crate::cpu::multiply::store;
use crate::graph::training::NormGradient;

pub fn norm_gradient(
    op: NormGradient,
    [x, vectors, upstream]: [&[f32]; 3],
    plus: Option<&[f32]>,
    out: &mut [f32],
    shares: &mut [f32],
) {
    let (width, size) = (op.x.channels, NormGradient::BLOCK_ROWS * op.x.channels);
    out.par_chunks_mut(size).zip(shares.par_chunks_mut(2 * width)).enumerate().for_each(
        |(block, (out, shares))| {
            let [x, upstream] = [x, upstream].map(|values| &values[block * size..]);
            let (gain, plus) = (&vectors[..width], plus.map(|values| &values[block * size..]));
            Block { x, gain, epsilon: op.epsilon, upstream, plus, out, shares }.dispatch();
        },
    );
}

/// As many rows as `out` has.
struct Block<'a> {
    x: &'a [f32],
    gain: &'a [f32],
    epsilon: f32,
    upstream: &'a [f32],
    plus: Option<&'a [f32]>,
    out: &'a mut [f32],
    shares: &'a mut [f32],
}

impl SimdOp for Block<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let (ops, gain, width) = (isa.f32(), self.gain, self.gain.len());
        self.shares.fill(0.0);
        let (of_gain, of_shift) = self.shares.split_at_mut(width);
        for (row, out) in self.out.chunks_exact_mut(width).enumerate() {
            let (x, upstream) = (&self.x[row * width..][..width], &self.upstream[row * width..][..width]);
            // A *pull* is the gradient of a normalised value.
            let [mut sums, mut pulls, mut squares, mut along] = [ops.zero(); 4];
            each_vector!(at in width, isa, {
                sums = ops.add(sums, get(isa, x, &at));
                pulls = ops.mul_add(get(isa, upstream, &at), get(isa, gain, &at), pulls);
            });
            let (mean, level) =
                (ops.splat(ops.sum(sums) / width as f32), ops.splat(ops.sum(pulls) / width as f32));
            each_vector!(at in width, isa, {
                let centred = ops.select(ops.sub(get(isa, x, &at), mean), ops.zero(), ops.first_n_mask(at.len()));
                squares = ops.mul_add(centred, centred, squares);
                along = ops.mul_add(ops.mul(get(isa, upstream, &at), get(isa, gain, &at)), centred, along);
            });
            let scale = (ops.sum(squares) / width as f32 + self.epsilon).sqrt().recip();
            let (along, scale) = (ops.splat(scale * ops.sum(along) / width as f32), ops.splat(scale));
            // Normalising removes a row's mean and its length, so the pulls lose their parts along those two.
            each_vector!(at in width, isa, {
                let (upstream, normal) = (get(isa, upstream, &at), ops.mul(ops.sub(get(isa, x, &at), mean), scale));
                store(isa, [ops.mul_add(upstream, normal, get(isa, of_gain, &at))], &mut of_gain[at.clone()]);
                store(isa, [ops.add(upstream, get(isa, of_shift, &at))], &mut of_shift[at.clone()]);
                let pull = ops.sub(ops.mul(upstream, get(isa, gain, &at)), ops.mul_add(normal, along, level));
                let added = if let Some(plus) = self.plus { get(isa, &plus[row * width..], &at) } else { ops.zero() };
                store(isa, [ops.mul_add(scale, pull, added)], &mut out[at]);
            });
        }
    }
}
