//! Lays out tensors as the right-hand sides of products, in room that each thread keeps from one op to the next.

use std::cell::RefCell;

use rten_simd::ops::BitOps;
use rten_simd::{Isa, SimdOp};

use crate::cpu::multiply::Rows;
use crate::cpu::panels::{Layout, Panels};
use crate::cpu::storage::Aligned;

/// How far ahead [`pack`] fetches. It reads only part of each row, which the processor would not predict.
const ROWS_AHEAD: usize = 12;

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

/// Lays out `[depth, columns]` as a right-hand matrix. The padding is left as it is, since no stored sum reads it.
pub fn pack<'a>(source: Rows, depth: usize, columns: usize, room: &'a mut [f32]) -> Panels<'a, f32> {
    let layout = Layout::new(depth, columns);
    Pack { source, columns, layout, room }.dispatch();
    Panels { values: room, layout }
}

struct Pack<'a> {
    source: Rows<'a>,
    columns: usize,
    layout: Layout,
    room: &'a mut [f32],
}

impl SimdOp for Pack<'_> {
    type Output = ();

    /// The source is read in its own order, since it is less likely than the room to be in this core's cache.
    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self { source, columns, layout, room } = self;
        for step in 0..layout.depth {
            let row = &source.row(step)[..columns];
            for (first, values) in (0..).step_by(layout.panel).zip(row.chunks(layout.panel)) {
                isa.f32().prefetch(values.as_ptr().wrapping_add(ROWS_AHEAD * source.stride));
                let out = &mut room[layout.span(first, step..step + 1)];
                // A copy of a fixed length is inlined, where any other would call `memcpy`.
                match (out.as_mut_array::<16>(), values.as_array()) {
                    (Some(out), Some(values)) => *out = *values,
                    _ => out[..values.len()].copy_from_slice(values),
                }
            }
        }
    }
}

/// Like [`pack`], but from `[columns, depth]`.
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

/// The compiler would move these values one at a time.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn transposed(block: [[f32; 4]; 4]) -> [[f32; 4]; 4] {
    let [mut a, mut b, mut c, mut d] = bytemuck::cast(block);
    // SAFETY: it needs only SSE, which every x86-64 processor has.
    unsafe { std::arch::x86_64::_MM_TRANSPOSE4_PS(&mut a, &mut b, &mut c, &mut d) };
    bytemuck::cast([a, b, c, d])
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn transposed(block: [[f32; 4]; 4]) -> [[f32; 4]; 4] {
    std::array::from_fn(|column| block.map(|row| row[column]))
}
