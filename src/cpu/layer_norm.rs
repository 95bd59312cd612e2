use rayon::prelude::*;
use rten_simd::SimdOp;
use rten_vecmath::{Sum, SumSquareSub};

use super::machine::vectorized;

pub fn layer_norm(x: &[f32], gain: &[f32], shift: &[f32], epsilon: f32, out: &mut [f32]) {
    let width = gain.len();
    out.par_chunks_mut(width).zip(x.par_chunks(width)).with_min_len(16).for_each(|(out, x)| {
        let mean = Sum::new(x).dispatch() / width as f32;
        let variance = SumSquareSub::new(x, mean).dispatch() / width as f32;
        let scale = (variance + epsilon).sqrt().recip();
        vectorized(
            #[inline(always)]
            || {
                for ((out, x), (gain, shift)) in out.iter_mut().zip(x).zip(gain.iter().zip(shift)) {
                    *out = (x - mean) * scale * gain + shift;
                }
            },
        );
    });
}
