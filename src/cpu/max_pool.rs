use rayon::prelude::*;

use crate::graph::{Tensor, Window};

pub fn max_pool(input: Tensor, window: Window, output: Tensor, x: &[f32], out: &mut [f32]) {
    let span = |cell: usize, before: usize, side: usize| {
        (cell * window.stride).saturating_sub(before)..(cell * window.stride + window.size - before).min(side)
    };
    out.par_chunks_mut(input.channels).enumerate().for_each(|(row, out)| {
        let (image, cell) = (row / output.tokens(), row % output.tokens());
        out.fill(f32::MIN);
        for line in span(cell / output.width, window.before[0], input.height) {
            for column in span(cell % output.width, window.before[1], input.width) {
                let pixel = &x[((image * input.height + line) * input.width + column) * input.channels..];
                // Unlike `max`, this gives a NaN where all the pixels are NaNs, so that the logits' check sees it.
                out.iter_mut().zip(pixel).for_each(|(best, &x)| *best = if *best > x { *best } else { x });
            }
        }
    });
}
