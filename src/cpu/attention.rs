//! Attention for many queries, as two matrix products per block of them.

use rayon::prelude::*;
use rten_gemm::GemmOptions;
use rten_simd::SimdOp;
use rten_vecmath::Softmax;

use super::matmul::{Matrix, view};
use crate::graph::{Attention, Columns};

/// Queries per task; their scores stay in cache.
const BLOCK: usize = 66;

pub fn attention(op: &Attention, [query, keys, values]: [&[f32]; 3], out: &mut [f32]) {
    let (width, head_width, key_count) = (op.query.width, op.query.width / op.heads, op.keys.tensor.tokens());
    let start =
        |of: Columns, row: usize, head: usize| row * of.tensor.channels + of.start + head * head_width;

    out.par_chunks_mut(op.queries() * width).enumerate().for_each(|(item, out)| {
        let pack = |head| {
            let keys = &keys[start(op.keys, item * key_count, head)..];
            let values = &values[start(op.values, item * key_count, head)..];
            [
                Matrix::from_view(view(keys, [head_width, key_count], [1, op.keys.tensor.channels])),
                Matrix::from_view(view(values, [key_count, head_width], [op.values.tensor.channels, 1])),
            ]
        };
        let heads: Vec<_> = (0..op.heads).into_par_iter().map(pack).collect();

        out.par_chunks_mut(BLOCK * width).enumerate().for_each(|(block, out)| {
            let rows = out.len() / width;
            let (mut scores, mut mixed) = (vec![0.0; rows * key_count], vec![0.0; rows * head_width]);
            for (head, [keys, values]) in heads.iter().enumerate() {
                let query = &query[start(op.query, item * op.queries() + block * BLOCK, head)..];
                let scaled = GemmOptions { alpha: (head_width as f32).sqrt().recip(), ..Default::default() };
                keys.multiply(
                    view(query, [rows, head_width], [op.query.tensor.channels, 1]),
                    scaled,
                    &mut scores,
                );
                for scores in scores.chunks_mut(key_count) {
                    Softmax::new_mut(scores).dispatch();
                }
                values.multiply(
                    view(&scores, [rows, key_count], [key_count, 1]),
                    Default::default(),
                    &mut mixed,
                );
                for (out, mixed) in out.chunks_mut(width).zip(mixed.chunks(head_width)) {
                    out[head * head_width..][..head_width].copy_from_slice(mixed);
                }
            }
        });
    });
}
