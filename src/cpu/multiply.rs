//! The one inner loop behind products, convolutions and attention, for every instruction set.
//!
//! Each output is a single chain of multiply-adds down the depth. So it comes out the same, bit for bit, however the
//! rows and columns are grouped into tiles, tasks, windows or batches.

use std::ops::Range;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::panels::Panels;
use super::storage::Element;

/// Rows whose sums stay in registers together.
pub const TILE_ROWS: usize = 6;
/// The depth taken at a time, so that a piece of a panel stays in the second-level cache for all the rows.
const PIECE_DEPTH: usize = 512;
const LINE_BYTES: usize = 64;

/// Unrolls a block over the rows of a tile. If the compiler left a loop rolled, the sums would spill to memory.
macro_rules! unrolled {
    ($row:ident in $rows:expr, $body:block) => {
        unrolled!($row in $rows, $body, 0 1 2 3 4 5)
    };
    ($row:ident in $rows:expr, $body:block, $($index:literal)*) => {$({
        let $row: usize = $index;
        if $row < $rows $body
    })*};
}

/// Rows that start `stride` values apart.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub values: &'a [f32],
    pub stride: usize,
}

impl<'a> Rows<'a> {
    /// What lies from this row and column on.
    pub fn from(self, row: usize, column: usize) -> Self {
        Self { values: &self.values[row * self.stride + column..], ..self }
    }

    #[inline(always)]
    pub fn row(self, row: usize) -> &'a [f32] {
        &self.values[row * self.stride..]
    }
}

/// What happens to the sums before they are stored. Columns count from the output's first.
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    pub bias: Option<&'a [f32]>,
    pub residual: Option<Rows<'a>>,
    pub relu: bool,
    /// Whether the sums start from what the output holds.
    pub accumulates: bool,
}

/// `out = x[.., depth] · weight[depth, first_column..]`, on this thread. `first_column` starts a panel.
/// If `depth` does not start at zero, the sums carry on from what `out` holds.
pub fn multiply<E: Element>(
    x: Rows,
    weight: Panels<E>,
    depth: Range<usize>,
    first_column: usize,
    epilogue: Epilogue,
    out: &mut [&mut [f32]],
) {
    multiply_as::<E, false>(x, weight, depth, first_column, epilogue, out);
}

/// The same, but if `TRANSPOSED`, `x` has a row for each step of the depth and a column for each row of `out`.
pub fn multiply_as<E: Element, const TRANSPOSED: bool>(
    x: Rows,
    weight: Panels<E>,
    depth: Range<usize>,
    first_column: usize,
    epilogue: Epilogue,
    out: &mut [&mut [f32]],
) {
    let (layout, columns) = (weight.layout, out[0].len());
    let step = depth.len().div_ceil(depth.len().div_ceil(PIECE_DEPTH).max(1)).max(1);
    let pieces = depth.clone().step_by(step).flat_map(|start| {
        let rows = start..depth.end.min(start + step);
        (0..columns).step_by(layout.panel).map(move |column| (column, rows.clone()))
    });
    let values = |(column, rows): &(usize, Range<usize>)| {
        &weight.values[layout.span(first_column + column, rows.clone())]
    };
    let mut pieces = pieces.peekable();
    while let Some(piece) = pieces.next() {
        let (weight, next) = (values(&piece), values(pieces.peek().unwrap_or(&piece)));
        let (column, rows) = piece;
        let accumulates = epilogue.accumulates || rows.start > 0;
        let epilogue =
            Epilogue { accumulates, ..if rows.end == depth.end { epilogue } else { Epilogue::default() } };
        let columns = column..columns.min(column + layout.panel);
        Piece::<E, TRANSPOSED> { x, weight, next, depth: rows, columns, epilogue, out }.dispatch();
    }
}

/// Some rows of one panel, times all the rows of `x`.
struct Piece<'a, 'b, E, const TRANSPOSED: bool> {
    x: Rows<'a>,
    weight: &'a [E],
    /// The piece after this one, which is fetched into the cache meanwhile.
    next: &'a [E],
    depth: Range<usize>,
    columns: Range<usize>,
    epilogue: Epilogue<'a>,
    out: &'a mut [&'b mut [f32]],
}

impl<E: Element, const TRANSPOSED: bool> SimdOp for Piece<'_, '_, E, TRANSPOSED> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(mut self, isa: I) {
        match self.weight.len() == self.depth.len() * 2 * isa.f32().len() {
            true => self.tiles::<I, 2>(isa),
            false => self.tiles::<I, 4>(isa),
        }
    }
}

impl<E: Element, const TRANSPOSED: bool> Piece<'_, '_, E, TRANSPOSED> {
    /// Divides the rows into tiles of nearly equal height. A very short tile would have too few independent sums to
    /// hide the latency of a multiply-add.
    #[inline(always)]
    fn tiles<I: Isa, const VECTORS: usize>(&mut self, isa: I) {
        let count = self.out.len().div_ceil(TILE_ROWS);
        let (least, taller) = (self.out.len() / count, self.out.len() % count);
        // Each tile prefetches an equal share of the next piece, `pace` bytes for each step of the depth.
        let pace = (VECTORS * isa.f32().len() * size_of::<E>()).div_ceil(count);
        for tile in 0..count {
            let first = tile * least + tile.min(taller);
            let ahead = self.next.as_ptr().cast::<f32>().wrapping_byte_add(tile * pace * self.depth.len());
            match least + usize::from(tile < taller) {
                1 => self.tile::<I, 1, VECTORS>(isa, first, ahead, pace),
                2 => self.tile::<I, 2, VECTORS>(isa, first, ahead, pace),
                3 => self.tile::<I, 3, VECTORS>(isa, first, ahead, pace),
                4 => self.tile::<I, 4, VECTORS>(isa, first, ahead, pace),
                5 => self.tile::<I, 5, VECTORS>(isa, first, ahead, pace),
                _ => self.tile::<I, TILE_ROWS, VECTORS>(isa, first, ahead, pace),
            }
        }
    }

    #[inline(always)]
    fn tile<I: Isa, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        isa: I,
        first: usize,
        mut ahead: *const f32,
        pace: usize,
    ) {
        let ops = isa.f32();
        let (width, depth) = (VECTORS * ops.len(), self.depth.len());
        let mut sums = [[ops.zero(); VECTORS]; TILE_ROWS];
        let mut x: [&[f32]; TILE_ROWS] = [&[]; TILE_ROWS];
        let gap = if TRANSPOSED { self.x.stride } else { 1 };
        unrolled!(row in ROWS, {
            x[row] = match TRANSPOSED {
                true => &self.x.row(self.depth.start)[first + row..][..=(depth - 1) * gap],
                false => &self.x.row(first + row)[self.depth.start..][..depth],
            };
            if self.epilogue.accumulates {
                sums[row] = load(isa, &self.out[first + row][self.columns.clone()]);
            }
            // Prefetch the residual, or a product of small depth would wait for it as long as it multiplies.
            if let Some(residual) = self.epilogue.residual {
                let added = &residual.row(first + row)[self.columns.clone()];
                added.iter().step_by(LINE_BYTES / 4).for_each(|value| ops.prefetch(value));
            }
        });

        for (step, weights) in (0..depth).zip(self.weight.chunks_exact(width)) {
            for line in 0..(width * size_of::<E>()).div_ceil(LINE_BYTES) {
                ops.prefetch(ahead.wrapping_byte_add(line * LINE_BYTES));
            }
            ahead = ahead.wrapping_byte_add(pace);
            let mut right = [ops.zero(); VECTORS];
            for pair in 0..VECTORS / 2 {
                [right[2 * pair], right[2 * pair + 1]] = E::load_pair(isa, &weights[2 * pair * ops.len()..]);
            }
            unrolled!(row in ROWS, {
                // SAFETY: each row was cut above to hold `depth` values that lie `gap` apart, and `step` is below that.
                let left = ops.splat(unsafe { *x[row].get_unchecked(step * gap) });
                for (sum, &right) in sums[row].iter_mut().zip(&right) {
                    *sum = ops.mul_add(left, right, *sum);
                }
            });
        }

        let Epilogue { bias, residual, relu, .. } = self.epilogue;
        unrolled!(row in ROWS, {
            let mut sum = sums[row];
            if let Some(bias) = bias {
                sum = add(isa, sum, &bias[self.columns.clone()]);
            }
            if let Some(residual) = residual {
                sum = add(isa, sum, &residual.row(first + row)[self.columns.clone()]);
            }
            if relu {
                for vector in &mut sum {
                    *vector = rectify(isa, *vector);
                }
            }
            store(isa, sum, &mut self.out[first + row][self.columns.clone()]);
        });
    }
}

/// ReLU. Unlike a maximum it keeps a NaN, so that one reaches the check on the logits.
#[inline(always)]
pub fn rectify<I: Isa>(isa: I, x: I::F32) -> I::F32 {
    let ops = isa.f32();
    ops.select(ops.zero(), x, ops.lt(x, ops.zero()))
}

/// With zeros past the end of `values`.
#[inline(always)]
pub fn load<I: Isa, const VECTORS: usize>(isa: I, values: &[f32]) -> [I::F32; VECTORS] {
    let ops = isa.f32();
    let mut loaded = [ops.zero(); VECTORS];
    for (index, vector) in loaded.iter_mut().enumerate() {
        *vector = match values.len() == VECTORS * ops.len() {
            true => ops.load(&values[index * ops.len()..]),
            false => ops.load_pad(&values[values.len().min(index * ops.len())..]).0,
        };
    }
    loaded
}

#[inline(always)]
fn add<I: Isa, const VECTORS: usize>(
    isa: I,
    mut sums: [I::F32; VECTORS],
    values: &[f32],
) -> [I::F32; VECTORS] {
    for (sum, added) in sums.iter_mut().zip(load::<I, VECTORS>(isa, values)) {
        *sum = isa.f32().add(*sum, added);
    }
    sums
}

/// Leaves out what lies past the end of `out`.
#[inline(always)]
pub fn store<I: Isa, const VECTORS: usize>(isa: I, sums: [I::F32; VECTORS], out: &mut [f32]) {
    let ops = isa.f32();
    for (index, &sum) in sums.iter().enumerate() {
        if out.len() == VECTORS * ops.len() {
            ops.store(sum, &mut out[index * ops.len()..]);
        } else if let Some(rest) = out.get_mut(index * ops.len()..) {
            // SAFETY: the mask covers only lanes that lie within `rest`.
            unsafe {
                ops.store_ptr_mask(sum, rest.as_mut_ptr(), ops.first_n_mask(rest.len().min(ops.len())))
            };
        }
    }
}
