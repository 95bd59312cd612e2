//! Products and direct convolutions, shared out among threads.

use rayon::prelude::*;
use rten_simd::SimdUnaryOp;
use rten_vecmath::Gelu;

use super::machine::threads_for;
use super::multiply::{Epilogue, Rows, TILE_ROWS, multiply};
use super::panels::Panels;
use super::storage::Element;
use crate::graph::{Activation, Matmul, Window};

/// The most rows in a task. They stay in the second-level cache while the weight streams past.
pub const BLOCK_ROWS: usize = 20 * TILE_ROWS;

/// A product or a direct convolution. `out` may be shorter than the op's output, when only its first rows are live.
pub fn matmul<E: Element>(
    op: &Matmul,
    x: &[f32],
    weight: Panels<E>,
    bias: &[f32],
    residual: Option<&[f32]>,
    out: &mut [f32],
) {
    let (depth, columns, panel) = (op.linear.weight.rows, op.out.channels, weight.layout.panel);
    let rows = out.len() / columns;
    // With fewer blocks of rows than threads, the columns are divided too, so each thread reads only part of the
    // weight.
    let (threads, blocks) = (threads_for(rows * depth * columns), rows.div_ceil(BLOCK_ROWS));
    let (blocks, strips) = match blocks >= threads {
        true => (blocks.next_multiple_of(threads), 1),
        false => (blocks, threads / blocks),
    };
    let block_rows = rows.div_ceil(blocks);
    let strip_columns = columns.div_ceil(strips).next_multiple_of(panel);

    out.par_chunks_mut(block_rows * columns).enumerate().for_each_init(Vec::new, |patches, (block, out)| {
        let first_row = block * block_rows;
        let x = match op.window {
            Some(window) => {
                patches.resize(out.len() / columns * depth, 0.0);
                for (row, patch) in (first_row..).zip(patches.chunks_mut(depth)) {
                    gather_patch(op, window, x, row, patch);
                }
                patches
            }
            None => &x[first_row * depth..],
        };
        column_strips(out, columns, strip_columns).into_par_iter().enumerate().for_each(
            |(strip, mut out)| {
                let first = strip * strip_columns;
                let epilogue = Epilogue {
                    bias: Some(&bias[first..]),
                    residual: residual.map(|values| Rows { values, stride: columns }.from(first_row, first)),
                    relu: op.activation == Activation::Relu,
                    accumulates: false,
                };
                multiply(Rows { values: x, stride: depth }, weight, 0..depth, first, epilogue, &mut out);
                if op.activation == Activation::Gelu {
                    out.iter_mut().for_each(|row| Gelu {}.map_mut(row));
                }
            },
        );
    });
}

/// Cuts rows of `columns` values into upright strips of `width`, each a list of its rows.
pub fn column_strips(values: &mut [f32], columns: usize, width: usize) -> Vec<Vec<&mut [f32]>> {
    let rows = values.len() / columns;
    let mut strips: Vec<_> = (0..columns.div_ceil(width)).map(|_| Vec::with_capacity(rows)).collect();
    for row in values.chunks_mut(columns) {
        strips.iter_mut().zip(row.chunks_mut(width)).for_each(|(strip, part)| strip.push(part));
    }
    strips
}

/// Copies the pixels under the window of one output `row`, with zeros for padding.
fn gather_patch(op: &Matmul, window: Window, x: &[f32], row: usize, patch: &mut [f32]) {
    let (input, channels) = (op.x, op.x.channels);
    let (image, cell) = (row / op.out.tokens(), row % op.out.tokens());
    let (top, left) = (cell / op.out.width * window.stride, cell % op.out.width * window.stride);
    let skipped = window.before[1].saturating_sub(left);
    let start = (left + skipped - window.before[1]).min(input.width);
    let kept = (window.size - skipped).min(input.width - start);
    for (y, line) in (top..).zip(patch.chunks_mut(window.size * channels)) {
        let y = y.wrapping_sub(window.before[0]);
        if y >= input.height || kept < window.size {
            line.fill(0.0);
        }
        if y < input.height {
            let source = ((image * input.height + y) * input.width + start) * channels;
            line[skipped * channels..][..kept * channels].copy_from_slice(&x[source..][..kept * channels]);
        }
    }
}
