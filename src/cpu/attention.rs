//! Attention for many queries, as two matrix products per block of them.

use rayon::prelude::*;
use rten_simd::SimdOp;
use rten_vecmath::Softmax;

use super::machine::Aligned;
use super::matmul::{Matrix, view};
use crate::graph::{Attention, Columns};

/// Queries per task; their scores stay in cache.
const BLOCK: usize = 36;

pub fn attention(op: &Attention, [query, keys, values]: [&[f32]; 3], out: &mut [f32]) {
    let (width, head_width, key_count) = (op.query.width, op.query.width / op.heads, op.keys.tensor.tokens());
    let start =
        |of: Columns, row: usize, head: usize| row * of.tensor.channels + of.start + head * head_width;

    // A head at a time, so that its keys and values stay in cache for all its queries.
    let mix = |index: usize| {
        let (item, head) = (index / op.heads, index % op.heads);
        let keys = &keys[start(op.keys, item * key_count, head)..];
        let keys = Matrix::from_view(view(keys, [head_width, key_count], [1, op.keys.tensor.channels]));
        let values = &values[start(op.values, item * key_count, head)..];
        let values = Matrix::from_view(view(values, [key_count, head_width], [op.values.tensor.channels, 1]));

        let mut mixed = vec![0.0; op.queries() * head_width];
        let blocks = mixed.par_chunks_mut(BLOCK * head_width).enumerate();
        blocks.for_each_init(
            || Aligned::zeros(BLOCK * key_count),
            |scores, (block, mixed)| {
                let rows = mixed.len() / head_width;
                let scores = &mut scores[..rows * key_count];
                let query = &query[start(op.query, item * op.queries() + block * BLOCK, head)..];
                let scale = (head_width as f32).sqrt().recip();
                keys.multiply(view(query, [rows, head_width], [op.query.tensor.channels, 1]), scale, scores);
                for scores in scores.chunks_mut(key_count) {
                    Softmax::new_mut(scores).dispatch();
                }
                values.multiply(view(scores, [rows, key_count], [key_count, 1]), 1.0, mixed);
            },
        );
        mixed
    };
    let heads: Vec<_> = (0..op.keys.tensor.batch * op.heads).into_par_iter().map(mix).collect();

    out.par_chunks_mut(width).enumerate().for_each(|(row, out)| {
        for (out, mixed) in out.chunks_mut(head_width).zip(&heads[row / op.queries() * op.heads..]) {
            out.copy_from_slice(&mixed[row % op.queries() * head_width..][..head_width]);
        }
    });
}
