//! Sampling without sorting; `shaders/sample.wgsl` explains the method.

use rayon::prelude::*;
use rten_simd::{SimdOp, SimdUnaryOp};
use rten_vecmath::{Exp, MaxNum, Sum};

use crate::graph::sequence::{Cursor, NO_TOKEN, NON_FINITE, Record, Sampler};

pub fn sample(logits: &[f32], sampler: &Sampler, cursors: &mut [Cursor], records: &mut [Record]) {
    let (vocabulary, length) = (logits.len() / cursors.len(), records.len() / cursors.len());
    let sequences = logits.par_chunks(vocabulary).zip(cursors).zip(records.par_chunks_mut(length));
    sequences.for_each(|((logits, cursor), records)| {
        cursor.position += 1;
        let record = &mut records[cursor.position as usize];
        *record = next_record(logits, sampler, *cursor, record.token);
    });
}

fn next_record(logits: &[f32], sampler: &Sampler, cursor: Cursor, given: u32) -> Record {
    if !logits.iter().fold(true, |finite, logit| finite & logit.is_finite()) {
        return Record { probability: NON_FINITE, ..Record::default() };
    }
    let stream = |redraw: u32| {
        [sampler.seed[0], sampler.seed[1], cursor.sample, 2 * cursor.position + redraw]
            .into_iter()
            .fold(0, hash)
    };
    let mut allowed = logits.to_vec();
    if sampler.banned != NO_TOKEN {
        allowed[sampler.banned as usize] = f32::MIN;
    }
    let token = if cursor.position < cursor.prompt_length { given } else { draw(logits, sampler, stream(0)) };
    let reported = if token == sampler.banned { draw(&allowed, sampler, stream(1)) } else { token };

    let weights = weights(&allowed, 1.0);
    let total = Sum::new(&weights).dispatch();
    let class_token =
        sampler.class_start + best(&allowed[sampler.class_start as usize..sampler.class_end as usize]);
    let [probability, class_probability] =
        [reported, class_token].map(|token| weights[token as usize] / total);
    Record { token, reported, probability, class_token, class_probability }
}

fn draw(logits: &[f32], sampler: &Sampler, stream: u32) -> u32 {
    if sampler.temperature == 0.0 {
        return best(logits);
    }
    let weights = weights(logits, sampler.temperature);
    let mut field: Vec<u32> = (0..logits.len() as u32).collect();
    let mut total = Sum::new(&weights).dispatch();
    if (1..logits.len()).contains(&(sampler.top_k as usize)) {
        let floor =
            *logits.to_vec().select_nth_unstable_by(sampler.top_k as usize - 1, |a, b| b.total_cmp(a)).1;
        field.retain(|&token| logits[token as usize] >= floor);
        total = field.iter().map(|&token| weights[token as usize]).sum();
    }
    loop {
        let winner = race(&field, &weights, stream);
        field.retain(|&token| logits[token as usize] > logits[winner as usize]);
        let above: f32 = field.iter().map(|&token| weights[token as usize]).sum();
        if sampler.top_p >= 1.0
            || field.is_empty()
            || above + weights[winner as usize] <= sampler.top_p * total
        {
            return winner;
        }
    }
}

/// The token with the greatest weight over its own exponential variate.
fn race(field: &[u32], weights: &[f32], stream: u32) -> u32 {
    let (mut winner, mut fastest) = (0, -1.0);
    for &token in field {
        let uniform = ((hash(stream, token) >> 9) as f32 + 0.5) / (1 << 23) as f32;
        // The variate is at least `uniform`, so most tokens lose without a logarithm.
        if weights[token as usize] > fastest * uniform {
            let speed = weights[token as usize] / -(-uniform).ln_1p();
            if speed > fastest {
                (winner, fastest) = (token, speed);
            }
        }
    }
    winner
}

/// A softmax before normalising.
fn weights(logits: &[f32], temperature: f32) -> Vec<f32> {
    let peak = MaxNum::new(logits).dispatch();
    let mut weights: Vec<_> = logits.iter().map(|logit| (logit - peak) / temperature).collect();
    Exp {}.map_mut(&mut weights);
    weights
}

/// The first of the greatest.
fn best(logits: &[f32]) -> u32 {
    let peak = MaxNum::new(logits).dispatch();
    logits.iter().position(|&logit| logit == peak).unwrap_or(0) as u32
}

/// MurmurHash3's finaliser, over a golden-ratio counter.
pub fn hash(state: u32, value: u32) -> u32 {
    let mut x = state.wrapping_add(value.wrapping_add(1).wrapping_mul(0x9E37_79B9));
    x = (x ^ (x >> 16)).wrapping_mul(0x85EB_CA6B);
    x = (x ^ (x >> 13)).wrapping_mul(0xC2B2_AE35);
    x ^ (x >> 16)
}
