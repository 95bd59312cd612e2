//! Sampling without sorting; `shaders/sample.wgsl` explains the method.

use rayon::prelude::*;
use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, Simd, SimdOp, SimdUnaryOp};
use rten_vecmath::{Exp, Ln1p, MaxNum, Sum};

use super::live::Live;
use super::machine::vectorized;
use crate::graph::Sample;
use crate::graph::sequence::{Cursor, NO_TOKEN, NON_FINITE, Record, Sampler, uniform};

pub fn sample(
    op: &Sample,
    logits: &[f32],
    sampler: &Sampler,
    live: &Live,
    cursors: &mut [Cursor],
    records: &mut [Record],
) {
    let length = op.records.tokens();
    let draw = |((sequence, position), logits): ((usize, usize), &[f32])| {
        let (cursor, next) = (cursors[sequence], position + 1);
        match next < cursor.prompt_length as usize {
            true => Record::given(records[sequence * length + next].token),
            false => next_record(logits, sampler, cursor.sample, next),
        }
    };
    let rows: Vec<_> = live.places().zip(logits.chunks(op.logits.channels)).collect();
    let drawn: Vec<_> = rows.into_par_iter().map(draw).collect();
    for (sequence, (cursor, records)) in cursors.iter_mut().zip(records.chunks_mut(length)).enumerate() {
        cursor.settle(records, &drawn[live.rows(sequence..sequence + 1)]);
    }
}

fn next_record(logits: &[f32], sampler: &Sampler, sample: u32, position: usize) -> Record {
    let finite = vectorized(
        #[inline(always)]
        || logits.iter().fold(true, |finite, logit| finite & logit.is_finite()),
    );
    if !finite {
        return Record { probability: NON_FINITE, ..Record::default() };
    }
    let mut allowed = logits.to_vec();
    if sampler.banned != NO_TOKEN {
        allowed[sampler.banned as usize] = f32::MIN;
    }
    let token = draw(logits, sampler, sampler.stream(sample, position, false));
    let reported = match token == sampler.banned {
        true => draw(&allowed, sampler, sampler.stream(sample, position, true)),
        false => token,
    };

    let weights = weights(&allowed, 1.0);
    let total = Sum::new(&weights).dispatch();
    let class_token =
        sampler.class_start + best(&allowed[sampler.class_start as usize..sampler.class_end as usize]);
    let [probability, class_probability] =
        [reported, class_token].map(|token| weights[token as usize] / total);
    Record { token, reported, probability, class_token, class_probability, settled_in: 0 }
}

fn draw(logits: &[f32], sampler: &Sampler, stream: u32) -> u32 {
    if sampler.temperature == 0.0 {
        return best(logits);
    }
    let weights = weights(logits, sampler.temperature);
    let field = Field { logits, speeds: &speeds(&weights, stream), weights: &weights, above: f32::MIN };
    let above = match (1..logits.len()).contains(&(sampler.top_k as usize)) {
        true => logits
            .to_vec()
            .select_nth_unstable_by(sampler.top_k as usize - 1, |a, b| b.total_cmp(a))
            .1
            .next_down(),
        false => f32::MIN,
    };
    let (winner, total) = Field { above, ..field }.dispatch();
    let mut winner = winner.unwrap_or(0);
    while sampler.top_p < 1.0
        && let (Some(better), weight) = (Field { above: logits[winner], ..field }).dispatch()
        && weight + weights[winner] > sampler.top_p * total
    {
        winner = better;
    }
    winner as u32
}

/// Each token's *speed*: its weight divided by its own exponential variate. The greatest speed wins the draw.
fn speeds(weights: &[f32], stream: u32) -> Vec<f32> {
    let mut speeds = vec![0.0; weights.len()];
    vectorized(
        #[inline(always)]
        || speeds.iter_mut().enumerate().for_each(|(token, speed)| *speed = -uniform(stream, token as u32)),
    );
    Ln1p {}.map_mut(&mut speeds);
    vectorized(
        #[inline(always)]
        || speeds.iter_mut().zip(weights).for_each(|(speed, weight)| *speed = weight / -*speed),
    );
    speeds
}

/// The tokens whose logits lie `above` a value. Racing them gives the winner, if there are any, and their total weight.
#[derive(Clone, Copy)]
struct Field<'a> {
    logits: &'a [f32],
    weights: &'a [f32],
    speeds: &'a [f32],
    above: f32,
}

impl SimdOp for Field<'_> {
    type Output = (Option<usize>, f32);

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> Self::Output {
        let ops = isa.f32();
        let absent = ops.splat(-1.0);
        // Each lane keeps its fastest token's speed, and the start of that token's vector.
        let (mut total, mut fastest, mut starts) = (ops.zero(), absent, ops.zero());
        for start in (0..self.logits.len()).step_by(ops.len()) {
            let (logits, present) = ops.load_pad(&self.logits[start..]);
            let runs = ops.gt(ops.select(logits, ops.splat(f32::MIN), present), ops.splat(self.above));
            total = ops.add(total, ops.select(ops.load_pad(&self.weights[start..]).0, ops.zero(), runs));
            let speeds = ops.select(ops.load_pad(&self.speeds[start..]).0, absent, runs);
            starts = ops.select(ops.splat(start as f32), starts, ops.gt(speeds, fastest));
            fastest = ops.max(fastest, speeds);
        }
        let (fastest, starts) = (fastest.to_array(), starts.to_array());
        let lane = (0..ops.len())
            .filter(|&lane| fastest[lane] >= 0.0)
            .max_by(|&a, &b| fastest[a].total_cmp(&fastest[b]));
        (lane.map(|lane| starts[lane] as usize + lane), ops.sum(total))
    }
}

/// A softmax before normalising.
fn weights(logits: &[f32], temperature: f32) -> Vec<f32> {
    let (peak, mut weights) = (MaxNum::new(logits).dispatch(), logits.to_vec());
    vectorized(
        #[inline(always)]
        || weights.iter_mut().for_each(|logit| *logit = (*logit - peak) / temperature),
    );
    Exp {}.map_mut(&mut weights);
    weights
}

/// The index of the highest logit, or the lowest such index in a tie.
fn best(logits: &[f32]) -> u32 {
    let peak = MaxNum::new(logits).dispatch();
    logits.iter().position(|&logit| logit == peak).unwrap_or(0) as u32
}
