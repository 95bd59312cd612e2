//! One attention head's keys and values, laid out as the right-hand sides of its two products.

use std::cell::Cell;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, Simd, SimdOp, SimdUnaryOp};
use rten_vecmath::Exp;

use super::multiply::{Epilogue, Rows, multiply, store};
use super::panels::{Layout, Panels};
use super::storage::{Aligned, Element};

/// Scores further than this below the highest are clamped to it. Their weights are negligible either way, and smaller
/// ones could become denormals, which are slow.
const LOWEST_SCORE: f32 = -60.0;

thread_local! {
    /// Each thread's room for scores, kept between calls.
    static SCORES: Cell<Option<Aligned>> = const { Cell::new(None) };
}

/// The keys `[width, positions]`, then the values `[positions, width]`.
#[derive(Clone, Copy)]
pub struct Head {
    keys: Layout,
    values: Layout,
}

impl Head {
    pub fn new(positions: usize, width: usize) -> Self {
        Self { keys: Layout::new(width, positions), values: Layout::new(positions, width) }
    }

    /// Values that one head takes up.
    pub fn size(self) -> usize {
        self.keys.values() + self.values.values()
    }

    /// Stores the key and the value of each position that `rows` gives.
    pub fn fill<'a, E: Element>(self, stored: &mut [E], rows: impl Iterator<Item = (usize, [&'a [f32]; 2])>) {
        let (keys, values) = stored.split_at_mut(self.keys.values());
        let mut narrow = vec![E::zeroed(); self.keys.depth];
        for (position, [key, value]) in rows {
            E::narrow(&key[..narrow.len()], &mut narrow);
            self.keys.column(position).zip(&narrow).for_each(|(index, &value)| keys[index] = value);
            E::narrow(&value[..narrow.len()], &mut narrow);
            self.values.set_row(values, position, &narrow);
        }
    }

    /// Attention for one query per row of `out`. Query `row` sees the first `visible(row)` positions, and `visible`
    /// must not decrease from one row to the next.
    pub fn attend<E: Element>(
        self,
        stored: &[E],
        queries: Rows,
        visible: impl Fn(usize) -> usize,
        out: &mut [&mut [f32]],
    ) {
        let (width, shared) = (self.keys.depth, visible(0));
        let stride = self.values.depth.next_multiple_of(self.keys.panel);
        let kept = SCORES.take().filter(|kept| kept.len() >= out.len() * stride);
        let mut scores = kept.unwrap_or_else(|| Aligned::zeros(out.len() * stride));
        let keys = Panels { values: stored, layout: self.keys };
        let values = Panels { values: &stored[self.keys.values()..], layout: self.values };

        let seen = visible(out.len() - 1);
        let mut rows: Vec<_> =
            scores.chunks_mut(stride).take(out.len()).map(|row| &mut row[..seen]).collect();
        multiply(queries, keys, 0..width, 0, Epilogue::default(), &mut rows);
        let scale = (width as f32).sqrt().recip();
        let weigh = |(row, scores): (usize, &mut [f32])| {
            Weigh { scores: &mut scores[..visible(row)], scale }.dispatch()
        };
        let totals: Vec<_> = rows.into_iter().enumerate().map(weigh).collect();

        // All rows multiply the values that all can see, and then each takes its own remainder. Zero weights would not
        // do as a mask: a later draft's value may be a NaN, and zero times NaN is NaN.
        let weights = Rows { values: &scores, stride };
        multiply(weights, values, 0..shared, 0, Epilogue::default(), out);
        for (row, total) in totals.into_iter().enumerate() {
            if visible(row) > shared {
                let own = shared..visible(row);
                multiply(weights.from(row, 0), values, own, 0, Epilogue::default(), &mut out[row..=row]);
            }
            let scale = total.recip();
            out[row].iter_mut().for_each(|value| *value *= scale);
        }
        SCORES.set(Some(scores));
    }
}

/// Turns scores into a softmax's weights before normalising, and gives their sum.
pub struct Weigh<'a> {
    pub scores: &'a mut [f32],
    pub scale: f32,
}

impl SimdOp for Weigh<'_> {
    type Output = f32;

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> f32 {
        let ops = isa.f32();
        let (whole, rest) = self.scores.split_at_mut(self.scores.len() / ops.len() * ops.len());
        let (last, in_last) = ops.load_pad(rest);
        let mut peaks = ops.select(last, ops.splat(f32::MIN), in_last);
        for scores in whole.chunks_exact(ops.len()) {
            peaks = ops.max(peaks, ops.load(scores));
        }
        let peak = ops.splat(peaks.to_array().into_iter().fold(f32::MIN, |a, b| if a > b { a } else { b }));

        let mut totals = ops.zero();
        for scores in whole.chunks_exact_mut(ops.len()) {
            let weights = weight(isa, ops.sub(ops.load(scores), peak), self.scale);
            totals = ops.add(totals, weights);
            ops.store(weights, scores);
        }
        let weights = ops.select(weight(isa, ops.sub(last, peak), self.scale), ops.zero(), in_last);
        store(isa, [weights], rest);
        ops.sum(ops.add(totals, weights))
    }
}

#[inline(always)]
pub fn weight<I: Isa>(isa: I, below_peak: I::F32, scale: f32) -> I::F32 {
    let ops = isa.f32();
    let (score, lowest) = (ops.mul(below_peak, ops.splat(scale)), ops.splat(LOWEST_SCORE));
    // Unlike a maximum, this keeps a NaN on every instruction set.
    Exp::apply(isa, ops.select(lowest, score, ops.lt(score, lowest)))
}
