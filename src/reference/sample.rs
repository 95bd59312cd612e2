//! Sampling by sorting.

use crate::graph::Sample;
use crate::graph::sequence::{Cursor, NO_TOKEN, NON_FINITE, Record, Sampler, uniform};

pub fn sample(
    op: &Sample,
    logits: &[f32],
    sampler: &Sampler,
    cursors: &mut [Cursor],
    records: &mut [Record],
) {
    let (window, vocabulary) = (op.logits.tokens(), op.logits.channels);
    let sequences = records.chunks_mut(op.records.tokens()).zip(logits.chunks(window * vocabulary));
    for (cursor, (records, logits)) in cursors.iter_mut().zip(sequences) {
        let mut drawn = vec![];
        for (row, logits) in logits.chunks(vocabulary).take(cursor.live_rows(window)).enumerate() {
            let position = cursor.position as usize + row + 1;
            drawn.push(match position < cursor.prompt_length as usize {
                true => Record::given(records[position].token),
                false => next_record(logits, sampler, cursor.sample, position),
            });
        }
        cursor.settle(records, &drawn);
    }
}

fn next_record(logits: &[f32], sampler: &Sampler, sample: u32, position: usize) -> Record {
    if !logits.iter().all(|logit| logit.is_finite()) {
        return Record { probability: NON_FINITE, ..Record::default() };
    }
    let (all, allowed) = (ranked(logits, NO_TOKEN), ranked(logits, sampler.banned));
    let token = draw(&all, sampler, sampler.stream(sample, position, false));
    let reported = match token == sampler.banned {
        true => draw(&allowed, sampler, sampler.stream(sample, position, true)),
        false => token,
    };
    let classes = sampler.class_start..sampler.class_end;
    let class_token = allowed.iter().find(|entry| classes.contains(&entry.0)).map_or(0, |entry| entry.0);

    let peak = allowed[0].1;
    let total: f64 = allowed.iter().map(|(_, logit)| (logit - peak).exp()).sum();
    let [probability, class_probability] = [reported, class_token]
        .map(|token| ((f64::from(logits[token as usize]) - peak).exp() / total) as f32);
    Record { token, reported, probability, class_token, class_probability, settled_in: 0 }
}

/// Tokens with their logits, best first. Among equals, the lowest token leads.
fn ranked(logits: &[f32], banned: u32) -> Vec<(u32, f64)> {
    let mut ranked: Vec<_> = (0..).zip(logits).map(|(token, &logit)| (token, f64::from(logit))).collect();
    ranked.retain(|&(token, _)| token != banned);
    ranked.sort_by(|a, b| b.1.partial_cmp(&a.1).expect("the logits are finite"));
    ranked
}

fn draw(ranked: &[(u32, f64)], sampler: &Sampler, stream: u32) -> u32 {
    if sampler.temperature == 0.0 {
        return ranked[0].0;
    }
    let weight = |logit: f64| ((logit - ranked[0].1) / f64::from(sampler.temperature)).exp();
    // The best `count`, and any that tie with the last of them.
    let best = |count: usize| &ranked[..ranked.partition_point(|entry| entry.1 >= ranked[count - 1].1)];

    let mut kept = if sampler.top_k == 0 { ranked } else { best(ranked.len().min(sampler.top_k as usize)) };
    if sampler.top_p < 1.0 {
        let mut budget = f64::from(sampler.top_p) * kept.iter().map(|entry| weight(entry.1)).sum::<f64>();
        let within = kept.iter().take_while(|entry| {
            budget -= weight(entry.1);
            budget >= 0.0
        });
        kept = best(within.count().max(1));
    }
    // Dividing each weight by its own exponential variate and taking the greatest is an exact draw from the weights.
    let speed =
        |&(token, logit): &(u32, f64)| weight(logit) / -(1.0 - f64::from(uniform(stream, token))).ln();
    kept.iter().max_by(|a, b| speed(a).total_cmp(&speed(b))).expect("the best token is always kept").0
}
