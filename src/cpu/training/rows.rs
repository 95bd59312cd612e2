//! Ops that copy or add whole rows.

use rayon::prelude::*;

use crate::cpu::machine::vectorized;
use crate::graph::Tensor;
use crate::graph::training::Position;

/// Items that one task of [`sum_items`] adds up. It is fixed, so that the sums do not depend on the number of threads.
const BLOCK_ITEMS: usize = 128;

#[inline(always)]
pub fn add(out: &mut [f32], x: &[f32]) {
    out.iter_mut().zip(x).for_each(|(out, x)| *out += x);
}

pub fn patches(input: Tensor, size: usize, output: Tensor, pixels: &[f32], out: &mut [f32]) {
    let line = size * input.channels;
    out.par_chunks_mut(output.width * output.channels).enumerate().for_each(|(band, out)| {
        let top = band / output.height * input.height + band % output.height * size;
        for (y, row) in pixels.chunks(input.width * input.channels).skip(top).take(size).enumerate() {
            for (patch, part) in out.chunks_mut(output.channels).zip(row.chunks(line)) {
                patch[y * line..][..line].copy_from_slice(part);
            }
        }
    });
}

pub fn lookup(output: Tensor, positions: &[Position], table: &[f32], codes: &[f32], out: &mut [f32]) {
    let width = output.channels;
    for (row, (out, position)) in out.chunks_mut(width).zip(positions).enumerate() {
        out.copy_from_slice(&table[position.input as usize * width..][..width]);
        add(out, &codes[row % output.tokens() * width..]);
    }
}

pub fn lookup_gradient(width: usize, positions: &[Position], upstream: &[f32], out: &mut [f32]) {
    for (row, position) in upstream.chunks(width).zip(positions) {
        add(&mut out[position.input as usize * width..], row);
    }
}

pub fn sum_items(x: &[f32], out: &mut [f32]) {
    let length = out.len();
    let sum_block = |block: &[f32]| {
        let mut sums = vec![0.0; length];
        vectorized(
            #[inline(always)]
            || {
                for item in block.chunks_exact(length) {
                    add(&mut sums, item);
                }
            },
        );
        sums
    };
    let blocks: Vec<_> = x.par_chunks(BLOCK_ITEMS * length).map(sum_block).collect();
    blocks.iter().for_each(|sums| add(out, sums));
}

pub fn trim_rows(items: usize, x: &[f32], out: &mut [f32]) {
    let kept = out.len() / items;
    for (out, item) in out.chunks_mut(kept).zip(x.chunks(x.len() / items)) {
        out.copy_from_slice(&item[item.len() - kept..]);
    }
}
