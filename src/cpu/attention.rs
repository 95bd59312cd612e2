//! The attention ops, shared out among threads by head.

use rayon::prelude::*;

use super::head::Head;
use super::live::Live;
use super::matmul::column_strips;
use super::multiply::{Rows, TILE_ROWS};
use super::storage::{Aligned, Element};
use crate::graph::{Attend, Attention, Columns, Remember, Tensor};

/// Queries taken at a time; their scores stay in cache.
const BLOCK: usize = 8 * TILE_ROWS;

pub fn rows(values: &[f32], of: Columns) -> Rows<'_> {
    Rows { values: &values[of.start..], stride: of.tensor.channels }
}

/// The layout of each head in a cache. They lie end to end, by item and then by head.
pub fn head_of(cache: Tensor) -> Head {
    Head::new(cache.positions(), cache.head_width())
}

pub fn attention(op: &Attention, [query, keys, values]: [&[f32]; 3], out: &mut [f32]) {
    let (width, count) = (op.query.width / op.heads, op.keys.tensor.tokens());
    let layout = Head::new(count, width);
    out.par_chunks_mut(op.queries() * op.query.width).enumerate().for_each(|(item, out)| {
        let heads = column_strips(out, op.query.width, width).into_par_iter().enumerate();
        heads.for_each_init(
            || Aligned::zeros(layout.size()),
            |stored, (head, mut out)| {
                let sources = [rows(keys, op.keys), rows(values, op.values)];
                let sources = sources.map(|source| source.from(item * count, head * width));
                layout
                    .fill::<f32>(stored, (0..count).map(|row| (row, sources.map(|source| source.row(row)))));
                let queries = rows(query, op.query).from(item * op.queries(), head * width);
                attend_in_blocks::<f32>(layout, stored, queries, |_| count, &mut out);
            },
        );
    });
}

fn attend_in_blocks<E: Element>(
    layout: Head,
    stored: &[E],
    queries: Rows,
    visible: impl Fn(usize) -> usize + Sync,
    out: &mut [&mut [f32]],
) {
    let size = out.len().div_ceil(out.len().div_ceil(BLOCK));
    out.par_chunks_mut(size).enumerate().for_each(|(block, out)| {
        let first = block * size;
        layout.attend(stored, queries.from(first, 0), |row| visible(first + row), out);
    });
}

/// Writes keys and values into a cache. `live` is `Some` in a pass of the decoder, where `pairs` has only the live
/// rows.
pub fn remember<E: Element>(op: &Remember, pairs: &[f32], live: Option<&Live>, cache: &mut [E]) {
    let (layout, heads, width) = (head_of(op.cache), op.cache.heads(), op.cache.head_width());
    let (pairs, count) = (rows(pairs, op.pairs), op.pairs.tensor.tokens());
    // A window's few rows are not worth a second thread.
    let least = 256 / count + 1;
    cache.par_chunks_mut(layout.size()).enumerate().with_min_len(least).for_each(|(index, stored)| {
        let (item, head) = (index / heads, index % heads);
        let (rows, position) = match live {
            Some(live) => (live.rows(item..item + 1), live.position(item)),
            None => (item * count..(item + 1) * count, 0),
        };
        let pair = |row| [head, heads + head].map(|part| &pairs.row(row)[part * width..]);
        layout.fill(stored, (position..).zip(rows.map(pair)));
    });
}

pub fn attend<E: Element>(op: &Attend, query: &[f32], cache: &[E], live: &Live, mut out: &mut [f32]) {
    let (layout, heads, width) = (head_of(op.cache), op.cache.heads(), op.cache.head_width());
    let sequences = op.cursors.batch / op.cache.batch;
    let mut tasks = vec![];
    for item in 0..op.cache.batch {
        let rows = live.rows(item * sequences..(item + 1) * sequences);
        let own = out.split_off_mut(..rows.len() * op.query.width).expect("a row for each live one");
        let strips = column_strips(own, op.query.width, width).into_iter().enumerate();
        tasks.extend(strips.filter(|_| !rows.is_empty()).map(|(head, out)| (item, head, rows.start, out)));
    }
    tasks.into_par_iter().for_each(|(item, head, first, mut out)| {
        let stored = &cache[(item * heads + head) * layout.size()..];
        let visible = |row| if op.causal { live.position(item) + row + 1 } else { op.cache.positions() };
        attend_in_blocks(layout, stored, rows(query, op.query).from(first, head * width), visible, &mut out);
    });
}
