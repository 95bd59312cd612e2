//! Every sampler against the exact distribution, which is worked out here by sorting.

use std::sync::Arc;

use crate::graph::sequence::{NO_TOKEN, NON_FINITE, Record, Sampler};
use crate::graph::{Generated, noise};
use crate::runtime::cases::{Case, GREEDY};
use crate::runtime::{Executor, check};
use approx::assert_relative_eq;
use pollster::block_on;

use crate::testing::offered;

const DRAWS: usize = 3000;

fn executors() -> [Executor; 4] {
    let (gpu, target) = offered(true);
    let mut plain = target.clone();
    plain.capabilities.subgroups = false;
    [
        check::reference(),
        Executor::cpu(Arc::new(Generated), false),
        check::guarded(&gpu, &target),
        check::guarded(&gpu, &plain),
    ]
}

fn draw(executor: &Executor, logits: &[f32], sampler: Sampler, count: usize) -> Vec<Record> {
    let words = block_on(Case::sample(&logits.repeat(count), logits.len(), sampler).run(executor)).unwrap();
    bytemuck::cast_slice::<_, [Record; 2]>(&words[0]).iter().map(|records| records[1]).collect()
}

fn softmax(logits: &[f64]) -> Vec<f64> {
    let peak = logits.iter().copied().fold(f64::MIN, f64::max);
    let total: f64 = logits.iter().map(|logit| (logit - peak).exp()).sum();
    logits.iter().map(|logit| (logit - peak).exp() / total).collect()
}

fn exact(logits: &[f32], sampler: Sampler) -> Vec<f64> {
    let mut logits: Vec<_> =
        logits.iter().map(|&logit| f64::from(logit) / f64::from(sampler.temperature)).collect();
    let sorted = |logits: &[f64]| {
        let mut sorted = logits.to_vec();
        sorted.sort_by(|a, b| b.total_cmp(a));
        sorted
    };
    let cut = |logits: &mut [f64], floor| {
        logits.iter_mut().filter(|logit| **logit < floor).for_each(|logit| *logit = f64::MIN)
    };
    if let Some(&floor) = sorted(&logits).get((sampler.top_k as usize).wrapping_sub(1)) {
        cut(&mut logits, floor);
    }
    if sampler.top_p < 1.0 {
        let order = sorted(&logits);
        let mut mass = 0.0;
        let kept = softmax(&order).into_iter().take_while(|probability| {
            mass += probability;
            mass <= f64::from(sampler.top_p)
        });
        cut(&mut logits, order[kept.count().max(1) - 1]);
    }
    softmax(&logits)
}

/// No token outside the distribution, and a chi-squared within five deviations of its mean.
fn assert_drawn_from(tokens: impl Iterator<Item = u32>, probabilities: &[f64]) {
    let mut counts = vec![0.0; probabilities.len()];
    tokens.for_each(|token| counts[token as usize] += 1.0);
    let total: f64 = counts.iter().sum();
    let mut cells = vec![(0.0, 0.0)];
    for (token, (&count, &probability)) in counts.iter().zip(probabilities).enumerate() {
        assert!(probability > 0.0 || count == 0.0, "token {token} should never be drawn");
        if probability * total >= 8.0 {
            cells.push((count, probability * total));
        } else {
            cells[0] = (cells[0].0 + count, cells[0].1 + probability * total);
        }
    }
    let chi: f64 = cells
        .iter()
        .filter(|cell| cell.1 > 0.0)
        .map(|(count, expected)| (count - expected).powi(2) / expected)
        .sum();
    let freedom = cells.len() as f64;
    assert!(chi < freedom + 5.0 * (2.0 * freedom).sqrt(), "chi-squared is {chi} over {freedom} cells");
}

fn sampler(temperature: f32, top_k: u32, top_p: f32) -> Sampler {
    Sampler { temperature, top_k, top_p, seed: [7, 1], ..GREEDY }
}

#[test]
fn draws_follow_the_exact_distribution() {
    let spread: Vec<_> = noise(3, 131).map(|x| 3.0 * x).collect();
    let tied = [1.0, 2.0, 1.0, 0.0, 1.0, -0.0, 3.0, -1.0, 0.0];
    let cases = [
        (&spread[..], sampler(1.0, 0, 1.0)),
        (&spread, sampler(1.0, 0, 0.4)),
        (&spread, sampler(0.6, 0, 0.8)),
        (&spread, sampler(2.0, 7, 0.7)),
        (&spread, sampler(1.0, 0, 0.0)),
        // Ties with the last kept logit stay: in the nucleus, and at the k-th, where the two zeros are equal.
        (&tied, sampler(1.0, 0, 0.8)),
        (&tied, sampler(1.0, 6, 1.0)),
        (&tied, sampler(1.0, 1000, 1.0)),
    ];
    for (logits, sampler) in cases {
        // Top-k reads the logits 32 more times, which is slow on software drivers.
        let count = if sampler.top_k > 0 { DRAWS / 5 } else { DRAWS };
        let drawn = executors().map(|executor| draw(&executor, logits, sampler, count));
        for records in &drawn {
            assert_drawn_from(records.iter().map(|record| record.token), &exact(logits, sampler));
            assert!(records.iter().map(|record| record.token).eq(drawn[0].iter().map(|record| record.token)));
        }
    }
}

#[test]
fn the_reference_is_exact_over_many_draws() {
    let logits: Vec<_> = noise(5, 300).map(|x| 4.0 * x).collect();
    for sampler in [sampler(1.0, 0, 1.0), sampler(1.0, 0, 0.4), sampler(1.5, 50, 0.9)] {
        let records = draw(&check::reference(), &logits, sampler, 100_000);
        assert_drawn_from(records.iter().map(|record| record.token), &exact(&logits, sampler));
    }
}

#[test]
fn a_vocabulary_of_35000_matches_the_reference() {
    let (gpu, target) = offered(true);
    let logits: Vec<_> = noise(9, 40 * 35_000).map(|x| 9.0 * x).collect();
    for sampler in [GREEDY, sampler(1.0, 0, 0.8), sampler(1.0, 40, 1.0)] {
        let sampler = Sampler { class_start: 100, class_end: 1000, ..sampler };
        let case = Case::sample(&logits, 35_000, sampler);
        let expected = block_on(case.run(&check::reference())).unwrap();
        for executor in [Executor::cpu(Arc::new(Generated), false), check::guarded(&gpu, &target)] {
            block_on(case.compare(&executor, &expected)).unwrap();
        }
    }
}

#[test]
fn the_class_is_the_most_probable_one_whatever_is_drawn() {
    let logits = [0.0, 9.0, 2.0, 4.0, 4.0, 9.0, 7.0];
    let probabilities = softmax(&logits.map(f64::from));
    for executor in executors() {
        let record = draw(&executor, &logits, Sampler { class_start: 2, class_end: 5, ..GREEDY }, 1)[0];
        assert_eq!((record.token, record.class_token), (1, 3));
        assert_relative_eq!(f64::from(record.probability), probabilities[1], max_relative = 1e-5);
        assert_relative_eq!(f64::from(record.class_probability), probabilities[3], max_relative = 1e-5);
    }
}

#[test]
fn a_banned_token_is_fed_back_but_never_reported() {
    let logits = [0.0, 1.0, 4.0, 0.5, -1.0];
    let without = softmax(&[0.0, 1.0, f64::MIN, 0.5, -1.0]);
    for executor in executors() {
        let free = sampler(1.0, 0, 1.0);
        let records = draw(&executor, &logits, Sampler { banned: 2, ..free }, DRAWS / 3);
        assert_drawn_from(
            records.iter().map(|record| record.token),
            &exact(&logits, Sampler { banned: NO_TOKEN, ..free }),
        );
        assert_drawn_from(records.iter().map(|record| record.reported), &without);
        for record in records {
            assert_relative_eq!(
                f64::from(record.probability),
                without[record.reported as usize],
                max_relative = 1e-5
            );
        }
        let greedy = draw(&executor, &logits, Sampler { banned: 2, ..GREEDY }, 1)[0];
        assert_eq!((greedy.token, greedy.reported), (2, 1));
    }
}

#[test]
fn logits_that_are_not_finite_are_flagged() {
    for (executor, bad) in
        executors().iter().flat_map(|e| [f32::NAN, f32::INFINITY, f32::NEG_INFINITY].map(|bad| (e, bad)))
    {
        let record = draw(executor, &[1.0, 2.0, bad, 0.0, 0.0], sampler(1.0, 0, 0.4), 1)[0];
        assert_eq!((record.token, record.probability), (0, NON_FINITE));
    }
}
