//! Products of two tensors. Both change at every step, so each is laid out for [`multiply`] as it is needed.

use std::cell::RefCell;

use rayon::prelude::*;

use crate::cpu::machine::threads_for;
use crate::cpu::matmul::{BLOCK_ROWS, column_strips};
use crate::cpu::multiply::{Epilogue, Rows, TILE_ROWS, multiply};
use crate::cpu::panels::{Layout, Panels};
use crate::cpu::storage::Aligned;
use crate::graph::training::{Form, Product};

/// The depth that a weight's gradient takes at a time. Both operands' copies then stay in the second-level cache.
const CHUNK_DEPTH: usize = 128;
/// The most rows and columns of a weight's gradient in one task.
const MOST_SIDE: usize = 256;
/// Values that are worth handing to another thread to lay out.
const LEAST_PACKED: usize = 8 << 10;

thread_local! {
    static IDLE_ROOM: RefCell<Vec<Aligned>> = const { RefCell::new(vec![]) };
}

/// Lends `work` this many values, which hold whatever their last borrower left.
pub fn with_room<T>(values: usize, work: impl FnOnce(&mut [f32]) -> T) -> T {
    let idle = IDLE_ROOM.with_borrow_mut(Vec::pop).filter(|room| room.len() >= values);
    let mut room = idle.unwrap_or_else(|| Aligned::zeros(values));
    let result = work(&mut room[..values]);
    IDLE_ROOM.with_borrow_mut(|idle| idle.push(room));
    result
}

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
    let strips = columns.div_ceil(MOST_SIDE);
    let blocks = (rows.div_ceil(MOST_SIDE) * strips).next_multiple_of(threads).div_ceil(strips);
    let (height, width) =
        (rows.div_ceil(blocks).next_multiple_of(16), columns.div_ceil(strips).next_multiple_of(16));
    out.par_chunks_mut(height * columns).enumerate().for_each(|(block, out)| {
        column_strips(out, columns, width).into_par_iter().enumerate().for_each(|(strip, mut out)| {
            add_left_transposed(left.from(0, block * height), right.from(0, strip * width), depth, &mut out);
        });
    });
}

/// `out += leftᵀ · right`, on this thread. Both operands have `depth` rows.
pub fn add_left_transposed(left: Rows, right: Rows, depth: usize, out: &mut [&mut [f32]]) {
    // A stride that is a power of two would put every row in the same few sets of the cache.
    let stride = CHUNK_DEPTH + 16;
    let (rows, columns) = (out.len(), out[0].len());
    with_room(rows * stride + Layout::new(CHUNK_DEPTH, columns).values(), |room| {
        let (turned, packed) = room.split_at_mut(rows * stride);
        for first in (0..depth).step_by(CHUNK_DEPTH) {
            let steps = CHUNK_DEPTH.min(depth - first);
            transpose(left.from(first, 0), [steps, rows], turned, stride);
            let right = pack(right.from(first, 0), steps, columns, packed);
            let epilogue = Epilogue { accumulates: true, ..Epilogue::default() };
            multiply(Rows { values: turned, stride }, right, 0..steps, 0, epilogue, out);
        }
    });
}

/// Lays out `[depth, columns]` as a right-hand matrix. The padding is left as it is, since no stored sum reads it.
pub fn pack<'a>(source: Rows, depth: usize, columns: usize, room: &'a mut [f32]) -> Panels<'a, f32> {
    let layout = Layout::new(depth, columns);
    for first in (0..columns).step_by(layout.panel) {
        let (panel, used) = (&mut room[layout.span(first, 0..depth)], layout.panel.min(columns - first));
        for (step, out) in panel.chunks_exact_mut(layout.width(first)).enumerate() {
            // Copies of a fixed length are inlined, where others would each call `memcpy`.
            let ((runs, rest), (from, from_rest)) =
                (out[..used].as_chunks_mut::<8>(), source.row(step)[first..][..used].as_chunks::<8>());
            runs.iter_mut().zip(from).for_each(|(run, from)| *run = *from);
            if !rest.is_empty() {
                rest.copy_from_slice(from_rest);
            }
        }
    }
    Panels { values: room, layout }
}

/// The same, from `[columns, depth]`.
pub fn pack_transposed<'a>(
    source: Rows,
    depth: usize,
    columns: usize,
    room: &'a mut [f32],
) -> Panels<'a, f32> {
    let layout = Layout::new(depth, columns);
    for first in (0..columns).step_by(layout.panel) {
        let (panel, used) = (&mut room[layout.span(first, 0..depth)], layout.panel.min(columns - first));
        transpose(source.from(first, 0), [used, depth], panel, layout.width(first));
    }
    Panels { values: room, layout }
}

/// Writes the columns of `source` as rows that start `stride` apart.
fn transpose(source: Rows, [rows, columns]: [usize; 2], out: &mut [f32], stride: usize) {
    let [whole_rows, whole_columns] = [rows, columns].map(|count| count / 4 * 4);
    for row in (0..whole_rows).step_by(4) {
        let [a, b, c, d] = [0, 1, 2, 3].map(|i| source.row(row + i)[..whole_columns].as_chunks::<4>().0);
        for (block, (((a, b), c), d)) in a.iter().zip(b).zip(c).zip(d).enumerate() {
            let out = &mut out[4 * block * stride + row..][..3 * stride + 4];
            for (i, column) in transposed([*a, *b, *c, *d]).iter().enumerate() {
                out[i * stride..][..4].copy_from_slice(column);
            }
        }
    }
    for row in 0..rows {
        for column in if row < whole_rows { whole_columns } else { 0 }..columns {
            out[column * stride + row] = source.row(row)[column];
        }
    }
}

#[inline(always)]
fn transposed(block: [[f32; 4]; 4]) -> [[f32; 4]; 4] {
    std::array::from_fn(|column| block.map(|row| row[column]))
}
