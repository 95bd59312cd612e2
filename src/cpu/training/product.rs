//! Products of two tensors. Both change at every step, so each is laid out for [`multiply`] as it is needed.

use rayon::prelude::*;

use super::packing::{pack, pack_transposed, with_room};
use crate::cpu::machine::threads_for;
use crate::cpu::matmul::{BLOCK_ROWS, column_strips};
use crate::cpu::multiply::{Epilogue, Rows, TILE_ROWS, multiply, multiply_as};
use crate::cpu::panels::{Layout, Panels};
use crate::graph::training::{Form, Product};

/// The depth that a weight's gradient takes at a time. Both operands' rows then stay in the second-level cache.
const CHUNK_DEPTH: usize = 256;
/// The most rows and columns of a weight's gradient in one task.
const MOST_SIDE: usize = 256;
/// Values that are worth handing to another thread to lay out.
const LEAST_PACKED: usize = 8 << 10;

pub fn product(
    op: Product,
    [left, right]: [&[f32]; 2],
    bias: Option<&[f32]>,
    residual: Option<&[f32]>,
    out: &mut [f32],
) {
    let (left, right) =
        (Rows { values: left, stride: op.left.channels }, Rows { values: right, stride: op.right.channels });
    let (rows, depth, columns) = (op.out.rows(), op.depth(), op.out.channels);
    let threads = threads_for(rows * depth * columns);
    if op.form == Form::LeftTransposed {
        assert!(bias.is_none() && residual.is_none());
        return weight_gradient(left, right, [rows, depth, columns], threads, out);
    }

    let layout = Layout::new(depth, columns);
    with_room(layout.values(), |packed| {
        let panels = packed.par_chunks_mut(depth * layout.panel).enumerate();
        panels.with_min_len(LEAST_PACKED.div_ceil(depth * layout.panel)).for_each(|(index, panel)| {
            let (first, used) = (index * layout.panel, layout.panel.min(columns - index * layout.panel));
            match op.form {
                Form::Plain => pack(right.from(0, first), depth, used, panel),
                _ => pack_transposed(right.from(first, 0), depth, used, panel),
            };
        });
        let right = Panels { values: &*packed, layout };
        let block_rows = rows.div_ceil(rows.div_ceil(BLOCK_ROWS).next_multiple_of(threads));
        let block_rows = block_rows.next_multiple_of(TILE_ROWS);
        out.par_chunks_mut(block_rows * columns).enumerate().for_each(|(block, out)| {
            let first = block * block_rows;
            let residual = residual.map(|values| Rows { values, stride: columns }.from(first, 0));
            let epilogue = Epilogue { bias, residual, ..Epilogue::default() };
            multiply(
                left.from(first, 0),
                right,
                0..depth,
                0,
                epilogue,
                &mut Vec::from_iter(out.chunks_mut(columns)),
            );
        });
    });
}

/// Each task takes a block of the output down the whole depth, so the sums do not depend on the number of threads.
fn weight_gradient(
    left: Rows,
    right: Rows,
    [rows, depth, columns]: [usize; 3],
    threads: usize,
    out: &mut [f32],
) {
    // Columns are divided first, since tasks that share columns each lay them out.
    let (panel, blocks) = (Layout::new(depth, columns).panel, rows.div_ceil(MOST_SIDE));
    let strips = (columns.div_ceil(MOST_SIDE) * blocks).next_multiple_of(threads).div_ceil(blocks);
    let width = columns.div_ceil(strips).next_multiple_of(panel);
    let height = rows.div_ceil(blocks.max(threads / columns.div_ceil(width)));
    out.par_chunks_mut(height * columns).enumerate().for_each(|(block, out)| {
        column_strips(out, columns, width).into_par_iter().enumerate().for_each(|(strip, mut out)| {
            add_left_transposed(left.from(0, block * height), right.from(0, strip * width), depth, &mut out);
        });
    });
}

/// `out += leftᵀ · right`, on this thread. Both operands have `depth` rows.
fn add_left_transposed(left: Rows, right: Rows, depth: usize, out: &mut [&mut [f32]]) {
    let (columns, epilogue) = (out[0].len(), Epilogue { accumulates: true, ..Epilogue::default() });
    with_room(Layout::new(CHUNK_DEPTH, columns).values(), |room| {
        for first in (0..depth).step_by(CHUNK_DEPTH) {
            let steps = CHUNK_DEPTH.min(depth - first);
            let right = pack(right.from(first, 0), steps, columns, room);
            multiply_as::<f32, true>(left.from(first, 0), right, 0..steps, 0, epilogue, out);
        }
    });
}
