//! Attention for one query at a time. It is bound by memory, so it reads whole rows, in order.

use rayon::prelude::*;
use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp, SimdUnaryOp};
use rten_vecmath::{Exp, MaxNum, Sum};

use super::machine::share;
use crate::graph::sequence::Cursor;
use crate::graph::{Attention, CachedAttention};

pub fn attend(op: &Attention, [query, keys, values]: [&[f32]; 3], out: &mut [f32]) {
    let count = op.keys.tensor.tokens();
    out.par_chunks_mut(op.query.width).enumerate().for_each(|(row, out)| {
        let first = row / op.queries() * count;
        let [keys, values] = [(keys, op.keys), (values, op.values)].map(|(data, columns)| {
            Rows { data: &data[columns.start..], stride: columns.tensor.channels }.from(first)
        });
        let query = &query[row * op.query.tensor.channels + op.query.start..][..op.query.width];
        attend_one(Span { query, keys, values, count, heads: op.heads }, out);
    });
}

pub fn attend_cached(
    op: &CachedAttention,
    qkv: &[f32],
    cache: [&mut [f32]; 2],
    cursors: &[Cursor],
    out: &mut [f32],
) {
    let (tokens, width) = (op.out.tokens(), op.out.channels);
    let [keys, values] = cache.map(|cache| cache.par_chunks_mut(op.keys.tokens() * width));
    let sequences = out.par_chunks_mut(tokens * width).zip(qkv.par_chunks(tokens * 3 * width)).zip(cursors);
    sequences.zip(keys.zip(values)).for_each(|(((out, qkv), cursor), (keys, values))| {
        for (position, (out, qkv)) in
            (cursor.position as usize..).zip(out.chunks_mut(width).zip(qkv.chunks(3 * width)))
        {
            keys[position * width..][..width].copy_from_slice(&qkv[width..2 * width]);
            values[position * width..][..width].copy_from_slice(&qkv[2 * width..]);
            let [keys, values] = [&*keys, &*values].map(|data| Rows { data, stride: width });
            attend_one(
                Span { query: &qkv[..width], keys, values, count: position + 1, heads: op.heads },
                out,
            );
        }
    });
}

fn attend_one(all: Span, out: &mut [f32]) {
    let length = share(all.count, 2 * out.len());
    let span = |start| {
        let count = length.min(all.count - start);
        Span { keys: all.keys.from(start), values: all.values.from(start), count, ..all }.dispatch()
    };
    let shares: Vec<Share> = (0..all.count).into_par_iter().step_by(length).map(span).collect();

    let head_width = out.len() / all.heads;
    out.fill(0.0);
    for (head, out) in out.chunks_mut(head_width).enumerate() {
        let peak = shares.iter().map(|share| share.peaks[head]).fold(f32::MIN, f32::max);
        let mut total = 0.0;
        for share in &shares {
            let weight = (share.peaks[head] - peak).exp();
            total += weight * share.totals[head];
            out.iter_mut().zip(&share.mixed[head * head_width..]).for_each(|(out, x)| *out += weight * x);
        }
        out.iter_mut().for_each(|out| *out /= total);
    }
}

#[derive(Clone, Copy)]
struct Rows<'a> {
    data: &'a [f32],
    stride: usize,
}

impl Rows<'_> {
    fn from(self, row: usize) -> Self {
        Self { data: &self.data[row * self.stride..], ..self }
    }
}

/// One query, and a run of keys and values.
#[derive(Clone, Copy)]
struct Span<'a> {
    query: &'a [f32],
    keys: Rows<'a>,
    values: Rows<'a>,
    count: usize,
    heads: usize,
}

/// A span's softmax per head, before normalising: its best score, its weights' sum and its weighted values.
struct Share {
    peaks: Vec<f32>,
    totals: Vec<f32>,
    mixed: Vec<f32>,
}

impl SimdOp for Span<'_> {
    type Output = Share;

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> Share {
        let (ops, head_width) = (isa.f32(), self.query.len() / self.heads);
        let (lanes, scale) = (ops.len(), (head_width as f32).sqrt().recip());
        let whole = head_width / lanes * lanes;

        let mut scores = vec![0.0; self.heads * self.count]; // [heads, keys]
        for index in 0..self.count {
            let key = self.keys.from(index).data;
            for head in 0..self.heads {
                let [query, key] = [self.query, key].map(|row| &row[head * head_width..][..head_width]);
                let mut sum = ops.zero();
                for (query, key) in query.chunks_exact(lanes).zip(key.chunks_exact(lanes)) {
                    sum = ops.mul_add(ops.load(query), ops.load(key), sum);
                }
                let rest: f32 = (whole..head_width).map(|i| query[i] * key[i]).sum();
                scores[head * self.count + index] = (ops.sum(sum) + rest) * scale;
            }
        }

        let mut share = Share { peaks: vec![], totals: vec![], mixed: vec![0.0; self.query.len()] };
        for scores in scores.chunks_mut(self.count) {
            let peak = MaxNum::new(scores).dispatch();
            scores.iter_mut().for_each(|score| *score -= peak);
            Exp {}.map_mut(scores);
            share.peaks.push(peak);
            share.totals.push(Sum::new(scores).dispatch());
        }

        for index in 0..self.count {
            let value = self.values.from(index).data;
            for (head, mixed) in share.mixed.chunks_exact_mut(head_width).enumerate() {
                let (weight, value) =
                    (scores[head * self.count + index], &value[head * head_width..][..head_width]);
                for (mixed, value) in mixed.chunks_exact_mut(lanes).zip(value.chunks_exact(lanes)) {
                    ops.store(ops.mul_add(ops.splat(weight), ops.load(value), ops.load(mixed)), mixed);
                }
                (whole..head_width).for_each(|i| mixed[i] += weight * value[i]);
            }
        }
        share
    }
}
