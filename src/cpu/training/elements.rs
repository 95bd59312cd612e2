//! Ops that work on each value by itself.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use rayon::prelude::*;
use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp, SimdUnaryOp};
use rten_vecmath::{Erf, Exp, Gelu};

use super::rows::add;
use super::vectors::{each_vector, get};
use crate::cpu::machine::vectorized;
use crate::cpu::multiply::store;
use crate::graph::sequence::hash;
use crate::graph::training::{AdamW, Dropout, Pace};

/// Values in a task.
const BLOCK: usize = 8192;

/// GELU's slope: the normal distribution's cumulative function, plus `x` times its density.
#[inline(always)]
fn slope<I: Isa>(isa: I, x: I::F32) -> I::F32 {
    let ops = isa.f32();
    let (half, z) = (ops.splat(0.5), ops.mul(x, ops.splat(FRAC_1_SQRT_2)));
    // Further out the density is negligible, and would become a denormal, which is slow.
    let exponent = ops.max(ops.mul(z, ops.sub(ops.zero(), z)), ops.splat(-40.0));
    let density = ops.mul(Exp::apply(isa, exponent), ops.splat(0.5 * FRAC_2_SQRT_PI));
    ops.mul_add(z, density, ops.mul_add(Erf::apply(isa, z), half, half))
}

/// As many values as `out` has, in one pass.
struct GeluBlock<'a> {
    x: &'a [f32],
    upstream: Option<&'a [f32]>,
    out: &'a mut [f32],
}

impl SimdOp for GeluBlock<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let ops = isa.f32();
        each_vector!(at in self.out.len(), isa, {
            let value = match self.upstream {
                Some(upstream) => ops.mul(slope(isa, get(isa, self.x, &at)), get(isa, upstream, &at)),
                None => Gelu {}.eval(isa, get(isa, self.x, &at)),
            };
            store(isa, [value], &mut self.out[at]);
        });
    }
}

pub fn gelu(x: &[f32], upstream: Option<&[f32]>, out: &mut [f32]) {
    out.par_chunks_mut(BLOCK).enumerate().for_each(|(block, out)| {
        let first = block * BLOCK;
        GeluBlock { x: &x[first..], upstream: upstream.map(|values| &values[first..]), out }.dispatch();
    });
}

pub fn dropout(op: Dropout, x: &[f32], seeds: &[f32], plus: Option<&[f32]>, out: &mut [f32]) {
    let (width, threshold, scale) = (op.x.channels, op.threshold(), (1.0 - op.rate).recip());
    out.par_chunks_mut(width).zip(x.par_chunks(width)).enumerate().with_min_len(16).for_each(
        |(row, (out, x))| {
            let stream = hash(seeds[row / op.x.tokens()] as u32, op.site);
            let (first, step) = ((row % op.x.tokens() * width) as u32, u32::from(!op.whole_items));
            vectorized(
                #[inline(always)]
                || {
                    for (place, (out, x)) in (first..).zip(out.iter_mut().zip(x)) {
                        *out = if hash(stream, place * step) >= threshold { scale * x } else { 0.0 };
                    }
                    if let Some(plus) = plus {
                        add(out, &plus[row * width..]);
                    }
                },
            );
        },
    );
}

pub fn adam_w(Pace { rate, scale, corrections }: Pace, parts: [&mut [f32]; 4]) {
    let [value, gradient, mean, square] = parts.map(|part| part.par_chunks_mut(BLOCK));
    (value, gradient, mean, square).into_par_iter().for_each(|(value, gradient, mean, square)| {
        vectorized(
            #[inline(always)]
            || {
                for ((value, gradient), (mean, square)) in
                    value.iter_mut().zip(gradient).zip(mean.iter_mut().zip(square))
                {
                    let slope = scale * std::mem::take(gradient);
                    *mean += (1.0 - AdamW::BETAS[0]) * (slope - *mean);
                    *square += (1.0 - AdamW::BETAS[1]) * (slope * slope - *square);
                    let spread = (corrections[1] * *square).sqrt() + AdamW::EPSILON;
                    *value -= rate * (corrections[0] * *mean / spread + AdamW::DECAY * *value);
                }
            },
        );
    });
}
