//! Attention over whole sequences, and its gradients. Each task takes one head of one item, a block of queries at a
//! time. A block's scores are laid out as [`super::softmax`] describes.

use rayon::prelude::*;
use rten_simd::SimdOp;

use super::packing::{pack, pack_transposed, with_room};
use super::softmax::{QUERIES, STRIDE, Softmax, SoftmaxGradient};
use crate::cpu::attention::rows;
use crate::cpu::matmul::column_strips;
use crate::cpu::multiply::{Epilogue, Rows, multiply, multiply_as};
use crate::cpu::panels::{Layout, Panels};
use crate::graph::Attention;
use crate::graph::training::AttentionGradient;

/// One head of one item.
#[derive(Clone, Copy)]
struct Head<'a> {
    queries: Rows<'a>,
    keys: Rows<'a>,
    values: Rows<'a>,
    /// How many keys there are, and their width.
    count: usize,
    width: usize,
    causal: bool,
}

impl<'a> Head<'a> {
    fn new(op: &Attention, causal: bool, [query, pairs]: [&'a [f32]; 2], item: usize, head: usize) -> Self {
        let (count, width) = (op.keys.tensor.tokens(), op.query.width / op.heads);
        let [keys, values] =
            [op.keys, op.values].map(|part| rows(pairs, part).from(item * count, head * width));
        let queries = rows(query, op.query).from(item * op.queries(), head * width);
        Self { queries, keys, values, count, width, causal }
    }

    fn scale(self) -> f32 {
        (self.width as f32).sqrt().recip()
    }

    /// Lends `work` some pieces of room. Each holds a block's scores, or the keys or a block's rows laid out either way.
    fn with_rooms<const N: usize>(self, work: impl FnOnce([&mut [f32]; N])) {
        let size = Layout::new(self.count.max(QUERIES), self.width).values().max(self.count * STRIDE);
        with_room(N * size, |room| {
            let mut pieces = room.chunks_mut(size);
            work([(); N].map(|()| pieces.next().expect("there are that many")));
        });
    }

    /// The dot products of `seen` rows of keys or values with a block's rows, which are laid out in `spare`.
    fn dots<'b>(
        self,
        keys: Rows,
        block: Rows,
        [seen, queries]: [usize; 2],
        spare: &mut [f32],
        out: &'b mut [f32],
    ) -> &'b mut [f32] {
        let (block, out) = (pack_transposed(block, self.width, queries, spare), &mut out[..seen * STRIDE]);
        let mut rows: Vec<_> = out.chunks_mut(STRIDE).map(|row| &mut row[..queries]).collect();
        multiply(keys, block, 0..self.width, 0, Epilogue::default(), &mut rows);
        out
    }

    /// The softmax of `queries` queries from `first` on. It has a row for each key that the last of them sees.
    fn chances<'b>(self, first: usize, queries: usize, spare: &mut [f32], out: &'b mut [f32]) -> &'b [f32] {
        let seen = if self.causal { first + queries } else { self.count };
        let scores = self.dots(self.keys, self.queries.from(first, 0), [seen, queries], spare, out);
        Softmax { scores, queries, first: self.causal.then_some(first), scale: self.scale() }.dispatch();
        scores
    }
}

/// For each query, the sum of the keys' `vectors` by its column of `weights`.
fn mix(weights: &[f32], vectors: Panels<f32>, out: &mut [&mut [f32]]) {
    let (seen, weights) = (weights.len() / STRIDE, Rows { values: weights, stride: STRIDE });
    multiply_as::<f32, true>(weights, vectors, 0..seen, 0, Epilogue::default(), out);
}

pub fn attention(op: &Attention, causal: bool, inputs: [&[f32]; 2], out: &mut [f32]) {
    out.par_chunks_mut(op.queries() * op.query.width).enumerate().for_each(|(item, out)| {
        let heads = column_strips(out, op.query.width, op.query.width / op.heads);
        heads.into_par_iter().enumerate().for_each(|(head, mut out)| {
            let head = Head::new(op, causal, inputs, item, head);
            head.with_rooms(|[values, spare, chances]| {
                let values = pack(head.values, head.count, head.width, values);
                for (first, out) in (0..).step_by(QUERIES).zip(out.chunks_mut(QUERIES)) {
                    mix(head.chances(first, out.len(), spare, chances), values, out);
                }
            });
        });
    });
}

/// `out` is one tensor or two, whose columns are the gradients of the queries, the keys and the values, in that order.
pub fn gradient(gradient: &AttentionGradient, [query, pairs, upstream]: [&[f32]; 3], out: Vec<&mut [f32]>) {
    let op = &gradient.op;
    let (items, width) = (op.keys.tensor.batch, op.query.width / op.heads);
    let mut tasks: Vec<Vec<Vec<&mut [f32]>>> = (0..items * op.heads).map(|_| vec![]).collect();
    for (values, tensor) in out.into_iter().zip(gradient.out) {
        for (item, values) in values.chunks_mut(tensor.values() / items).enumerate() {
            for (index, strip) in column_strips(values, tensor.channels, width).into_iter().enumerate() {
                tasks[item * op.heads + index % op.heads].push(strip);
            }
        }
    }
    tasks.into_par_iter().enumerate().for_each(|(index, mut out)| {
        let (item, head) = (index / op.heads, index % op.heads);
        let upstream = rows(upstream, gradient.upstream.whole()).from(item * op.queries(), head * width);
        let out = out.as_mut_array().expect("a head has queries, keys and values");
        head_gradient(Head::new(op, gradient.causal, [query, pairs], item, head), upstream, out);
    });
}

fn head_gradient(head: Head, upstream: Rows, [of_queries, of_keys, of_values]: &mut [Vec<&mut [f32]>; 3]) {
    head.with_rooms(|[keys, spare, chances, of_chances]| {
        let keys = pack(head.keys, head.count, head.width, keys);
        // The last block sees every key. Taken first, it starts the keys' sums, and the others add to them.
        for (done, (block, of_queries)) in of_queries.chunks_mut(QUERIES).enumerate().rev().enumerate() {
            let (first, queries) = (block * QUERIES, of_queries.len());
            let (chances, upstream) = (head.chances(first, queries, spare, chances), upstream.from(first, 0));
            let seen = chances.len() / STRIDE;
            let gradient = head.dots(head.values, upstream, [seen, queries], spare, of_chances);
            SoftmaxGradient { gradient, chances, queries, scale: head.scale() }.dispatch();
            mix(gradient, keys, of_queries);

            let epilogue = Epilogue { accumulates: done > 0, ..Epilogue::default() };
            let sums = [
                (&*gradient, head.queries.from(first, 0), &mut *of_keys),
                (chances, upstream, &mut *of_values),
            ];
            for (weights, vectors, out) in sums {
                let (weights, vectors) =
                    (Rows { values: weights, stride: STRIDE }, pack(vectors, queries, head.width, spare));
                multiply(weights, vectors, 0..queries, 0, epilogue, &mut out[..seen]);
            }
        }
    });
}
