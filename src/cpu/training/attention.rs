//! Attention over whole sequences, and its gradients. Each task takes one head of one item.

use rayon::prelude::*;
use rten_simd::{Isa, SimdOp};

use super::product::{add_left_transposed, pack, pack_transposed, with_room};
use crate::cpu::attention::rows;
use crate::cpu::head::Weigh;
use crate::cpu::machine::vectorized;
use crate::cpu::matmul::column_strips;
use crate::cpu::multiply::{Epilogue, Rows, TILE_ROWS, multiply};
use crate::cpu::panels::{Layout, Panels};
use crate::graph::Attention;
use crate::graph::training::AttentionGradient;

/// The most queries taken at a time; their scores stay in cache.
const BLOCK: usize = 12 * TILE_ROWS;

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

    /// From one row of scores to the next.
    fn stride(self) -> usize {
        self.count.next_multiple_of(16) | 16
    }

    /// Room for any one of: the keys or values laid out either way, and a block's scores.
    fn room(self) -> usize {
        let packed = [Layout::new(self.width, self.count), Layout::new(self.count, self.width)];
        packed[0].values().max(packed[1].values()).max(BLOCK * self.stride())
    }

    /// Multiplies `queries` rows by a matrix with a column for each key, for the `seen` first keys.
    fn against<'b>(
        self,
        left: Rows,
        right: Panels<f32>,
        [queries, seen]: [usize; 2],
        room: &'b mut [f32],
    ) -> Vec<&'b mut [f32]> {
        let mut out: Vec<_> =
            room.chunks_mut(self.stride()).take(queries).map(|row| &mut row[..seen]).collect();
        multiply(left, right, 0..self.width, 0, Epilogue::default(), &mut out);
        out
    }

    /// Fills `room` with the softmax of `queries` queries from `first` on. Gives how many keys the last one sees; the
    /// others' rows are zero up to there.
    fn softmax(self, keys: Panels<f32>, first: usize, queries: usize, room: &mut [f32]) -> usize {
        let visible = |query: usize| if self.causal { query + 1 } else { self.count };
        let seen = visible(first + queries - 1);
        let rows = self.against(self.queries.from(first, 0), keys, [queries, seen], room);
        Softmax { rows, visible: visible(first), scale: self.scale() }.dispatch();
        seen
    }
}

/// The first row has `visible` scores, and each later one has one more, up to its length.
struct Softmax<'a> {
    rows: Vec<&'a mut [f32]>,
    visible: usize,
    scale: f32,
}

impl SimdOp for Softmax<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        for (visible, row) in (self.visible..).zip(self.rows) {
            let (scores, hidden) = row.split_at_mut(visible.min(row.len()));
            let scale = Weigh { scores, scale: self.scale }.eval(isa).recip();
            scores.iter_mut().for_each(|score| *score *= scale);
            hidden.fill(0.0);
        }
    }
}

/// Divides rows into nearly equal blocks, each with its first row's number.
fn blocks<T>(rows: &mut [T]) -> impl Iterator<Item = (usize, &mut [T])> {
    let size = rows.len().div_ceil(rows.len().div_ceil(BLOCK));
    (0..).step_by(size).zip(rows.chunks_mut(size))
}

fn parts<const N: usize>(room: &mut [f32]) -> [&mut [f32]; N] {
    let mut parts = room.chunks_mut(room.len() / N);
    [(); N].map(|()| parts.next().expect("there are that many"))
}

pub fn attention(op: &Attention, causal: bool, inputs: [&[f32]; 2], out: &mut [f32]) {
    out.par_chunks_mut(op.queries() * op.query.width).enumerate().for_each(|(item, out)| {
        let heads = column_strips(out, op.query.width, op.query.width / op.heads);
        heads.into_par_iter().enumerate().for_each(|(head, mut out)| {
            let head = Head::new(op, causal, inputs, item, head);
            with_room(3 * head.room(), |room| {
                let [keys, values, chances] = parts(room);
                let keys = pack_transposed(head.keys, head.width, head.count, keys);
                let values = pack(head.values, head.count, head.width, values);
                for (first, out) in blocks(&mut out) {
                    let seen = head.softmax(keys, first, out.len(), chances);
                    let chances = Rows { values: chances, stride: head.stride() };
                    multiply(chances, values, 0..seen, 0, Epilogue::default(), out);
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
    of_keys.iter_mut().chain(of_values.iter_mut()).for_each(|row| row.fill(0.0));
    with_room(5 * head.room(), |room| {
        let [keys, keys_across, values_across, chances, of_scores] = parts(room);
        let keys = pack(head.keys, head.count, head.width, keys);
        let keys_across = pack_transposed(head.keys, head.width, head.count, keys_across);
        let values_across = pack_transposed(head.values, head.width, head.count, values_across);
        for (first, of_queries) in blocks(of_queries) {
            let (queries, upstream) = (of_queries.len(), upstream.from(first, 0));
            let seen = head.softmax(keys_across, first, queries, chances);
            let of_chances = head.against(upstream, values_across, [queries, seen], of_scores);
            vectorized(
                #[inline(always)]
                || {
                    for (row, chances) in of_chances.into_iter().zip(chances.chunks(head.stride())) {
                        through_softmax(row, &chances[..seen], head.scale());
                    }
                },
            );
            let [chances, of_scores] =
                [&*chances, &*of_scores].map(|values| Rows { values, stride: head.stride() });
            multiply(of_scores, keys, 0..seen, 0, Epilogue::default(), of_queries);
            add_left_transposed(of_scores, head.queries.from(first, 0), queries, &mut of_keys[..seen]);
            add_left_transposed(chances, upstream, queries, &mut of_values[..seen]);
        }
    });
}

/// Turns the gradient of a softmax's `chances` into that of the scores before they were scaled.
#[inline(always)]
fn through_softmax(gradient: &mut [f32], chances: &[f32], scale: f32) {
    let mean = super::rows::dot(gradient, chances);
    gradient.iter_mut().zip(chances).for_each(|(value, chance)| *value = scale * chance * (*value - mean));
}
