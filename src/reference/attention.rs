//! Attention, over tensors and over caches.

use crate::graph::sequence::Cursor;
use crate::graph::{Attend, Attention, Columns, Remember, Tensor};

/// How much a query attends to each key.
pub fn softmax<'a>(query: &[f32], keys: impl Iterator<Item = &'a [f32]>) -> Vec<f64> {
    let dot = |key: &[f32]| query.iter().zip(key).map(|(&q, &k)| f64::from(q) * f64::from(k)).sum::<f64>();
    let scores: Vec<_> = keys.map(|key| dot(key) / (query.len() as f64).sqrt()).collect();
    let peak = scores.iter().copied().fold(f64::MIN, f64::max);
    let weights: Vec<_> = scores.iter().map(|score| (score - peak).exp()).collect();
    let total: f64 = weights.iter().sum();
    weights.iter().map(|weight| weight / total).collect()
}

/// One query over pairs of a key and a value.
fn mix(query: &[f32], pairs: &[[&[f32]; 2]]) -> Vec<f32> {
    let weights = softmax(query, pairs.iter().map(|[key, _]| *key));
    let channel = |channel: usize| {
        let weighted =
            weights.iter().zip(pairs).map(|(weight, [_, value])| weight * f64::from(value[channel]));
        weighted.sum::<f64>() as f32
    };
    (0..query.len()).map(channel).collect()
}

/// The `index`th run of `width` channels among some columns of a row.
pub fn part(values: &[f32], of: Columns, row: usize, index: usize, width: usize) -> &[f32] {
    &values[row * of.tensor.channels + of.start + index * width..][..width]
}

/// Where a key starts in a cache. Its value follows it.
fn slot(cache: Tensor, item: usize, head: usize, position: usize) -> usize {
    ((item * cache.heads() + head) * cache.positions() + position) * cache.channels
}

/// With `causal`, each row has a key as well as a query, and sees no later one.
pub fn attention(op: &Attention, causal: bool, query: &[f32], keys: &[f32], values: &[f32]) -> Vec<f32> {
    let (width, count) = (op.query.width / op.heads, op.keys.tensor.tokens());
    let mut out = vec![];
    for row in 0..op.out.rows() {
        let first = row / op.queries() * count;
        for head in 0..op.heads {
            let pair =
                |key| [part(keys, op.keys, key, head, width), part(values, op.values, key, head, width)];
            let pairs: Vec<_> = (first..if causal { row + 1 } else { first + count }).map(pair).collect();
            out.extend(mix(part(query, op.query, row, head, width), &pairs));
        }
    }
    out
}

pub fn remember(op: &Remember, pairs: &[f32], cursors: Option<&[Cursor]>, cache: &mut [f32]) {
    let (rows, heads, width) = (op.pairs.tensor.tokens(), op.cache.heads(), op.cache.head_width());
    for item in 0..op.cache.batch {
        let (first, live) = match cursors {
            Some(cursors) => (cursors[item].position as usize, cursors[item].live_rows(rows)),
            None => (0, rows),
        };
        for row in 0..live {
            for head in 0..heads {
                let pair =
                    [head, heads + head].map(|index| part(pairs, op.pairs, item * rows + row, index, width));
                cache[slot(op.cache, item, head, first + row)..][..2 * width].copy_from_slice(&pair.concat());
            }
        }
    }
}

/// Rows past a sequence's end stay zero.
pub fn attend(op: &Attend, query: &[f32], cache: &[f32], cursors: &[Cursor]) -> Vec<f32> {
    let (window, heads, width) = (op.out.tokens(), op.cache.heads(), op.cache.head_width());
    let mut out = vec![0.0; op.out.values()];
    for (sequence, cursor) in cursors.iter().enumerate() {
        for place in 0..cursor.live_rows(window) {
            let row = sequence * window + place;
            let count = if op.causal { cursor.position as usize + place + 1 } else { op.cache.positions() };
            for head in 0..heads {
                let pair = |position| {
                    let slot = slot(op.cache, row / op.queries(), head, position);
                    [&cache[slot..][..width], &cache[slot + width..][..width]]
                };
                let mixed =
                    mix(part(query, op.query, row, head, width), &Vec::from_iter((0..count).map(pair)));
                out[(row * heads + head) * width..][..width].copy_from_slice(&mixed);
            }
        }
    }
    out
}
