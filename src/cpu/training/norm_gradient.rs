use rayon::prelude::*;
use rten_simd::{Isa, SimdOp};
use rten_vecmath::{Sum, SumSquareSub};

use super::rows::{add, dot};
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
        let (gain, width) = (self.gain, self.gain.len());
        self.shares.fill(0.0);
        let (of_gain, of_shift) = self.shares.split_at_mut(width);
        let normal = &mut vec![0.0; width][..];
        for (row, out) in self.out.chunks_exact_mut(width).enumerate() {
            let (x, upstream) = (&self.x[row * width..][..width], &self.upstream[row * width..][..width]);
            let mean = Sum::new(x).eval(isa) / width as f32;
            let scale = (SumSquareSub::new(x, mean).eval(isa) / width as f32 + self.epsilon).sqrt().recip();
            for at in 0..width {
                normal[at] = (x[at] - mean) * scale;
                of_gain[at] += upstream[at] * normal[at];
                out[at] = upstream[at] * gain[at];
            }
            add(of_shift, upstream);
            // Normalising removes a row's mean and its length, so the gradient loses its parts along those two.
            let (level, along) = (Sum::new(out).eval(isa) / width as f32, dot(out, normal) / width as f32);
            out.iter_mut()
                .zip(&*normal)
                .for_each(|(out, normal)| *out = scale * (*out - level - normal * along));
            if let Some(plus) = self.plus {
                add(out, &plus[row * width..]);
            }
        }
    }
}
