//! The ops that training adds, each straight from its formula.

use std::f64::consts::{PI, SQRT_2};

use bytemuck::cast_slice;

use super::attention::{attention, part, softmax};
use super::ops::{activate, layer_norm, statistics};
use crate::graph::sequence::hash;
use crate::graph::training::{
    AdamW, AttentionGradient, Dropout, Form, NormGradient, Pace, Position, Product, Training,
};
use crate::graph::{Activation, Tensor};

/// Gives a tensor's values.
type Get<'a> = &'a dyn Fn(Tensor) -> Vec<f32>;

/// The tensors that the op writes, with their new values.
pub fn execute(op: &Training, get: Get) -> Vec<(Tensor, Vec<f32>)> {
    let positions = |sequences| cast_slice::<_, Position>(&get(sequences)).to_vec();
    match *op {
        Training::Product(op) => vec![product(op, get)],
        Training::Norm { x, vectors, epsilon, out } => {
            let vectors = get(vectors);
            vec![(out, layer_norm(&get(x), &vectors[..x.channels], &vectors[x.channels..], epsilon))]
        }
        Training::NormGradient(op) => norm_gradient(op, get),
        Training::Attention { ref op, causal } => {
            let [query, keys, values] = [op.query, op.keys, op.values].map(|part| get(part.tensor));
            vec![(op.out, attention(op, causal, &query, &keys, &values))]
        }
        Training::AttentionGradient(ref op) => attention_gradient(op, get),
        Training::Gelu { x, upstream, out } => {
            let (x, upstream) = (get(x), upstream.map(get));
            vec![fill(out, |row, column| {
                let at = row * out.channels + column;
                let x = f64::from(x[at]);
                let slope =
                    0.5 * (1.0 + libm::erf(x / SQRT_2)) + x * (-0.5 * x * x).exp() / (2.0 * PI).sqrt();
                upstream
                    .as_ref()
                    .map_or(activate(Activation::Gelu, x), |values| slope * f64::from(values[at]))
            })]
        }
        Training::Dropout(op) => vec![dropout(op, get)],
        Training::Patches { pixels, size, out } => {
            let (values, line) = (get(pixels), size * pixels.channels);
            vec![fill(out, |row, column| {
                let (image, top, left) = (row / out.tokens(), row / out.width % out.height, row % out.width);
                let first = (image * pixels.height + top * size + column / line) * pixels.width + left * size;
                values[first * pixels.channels + column % line].into()
            })]
        }
        Training::Lookup { sequences, table, positions: codes, out } => {
            let (positions, table, codes) = (positions(sequences), matrix(table, get), matrix(codes, get));
            vec![fill(out, |row, column| {
                table(positions[row].input as usize, column) + codes(row % out.tokens(), column)
            })]
        }
        Training::LookupGradient { sequences, upstream, out } => {
            let (positions, upstream, before) =
                (positions(sequences), matrix(upstream, get), matrix(out, get));
            vec![fill(out, |token, column| {
                let rows = (0..positions.len()).filter(|&row| positions[row].input as usize == token);
                before(token, column) + rows.map(|row| upstream(row, column)).sum::<f64>()
            })]
        }
        Training::SumItems { x, rows, out } => {
            let (values, before) = (matrix(x, get), matrix(out, get));
            vec![fill(out, |row, column| {
                let sources = (0..x.rows()).filter(|source| source % rows == row);
                before(row, column) + sources.map(|source| values(source, column)).sum::<f64>()
            })]
        }
        Training::TrimRows { x, out } => {
            let (values, lead) = (matrix(x, get), x.tokens() - out.tokens());
            vec![fill(out, |row, column| values(row + (row / out.tokens() + 1) * lead, column))]
        }
        Training::CrossEntropy { logits, sequences, losses, out } => {
            let (positions, logits) = (positions(sequences), matrix(logits, get));
            let total = |row| (0..out.channels).map(|token| logits(row, token).exp()).sum::<f64>();
            let totals: Vec<_> = (0..out.rows()).map(total).collect();
            let chance = |row: usize, token| logits(row, token).exp() / totals[row];
            let (weight, target) =
                (|row: usize| f64::from(positions[row].weight), |row: usize| positions[row].target as usize);
            vec![
                fill(losses, |row, _| -weight(row) * chance(row, target(row)).ln()),
                fill(out, |row, token| weight(row) * (chance(row, token) - f64::from(token == target(row)))),
            ]
        }
        Training::AdamW(ref op) => adam_w(op, get),
    }
}

/// A tensor's values, by row and column.
fn matrix(tensor: Tensor, get: Get) -> impl Fn(usize, usize) -> f64 + use<> {
    let values = get(tensor);
    move |row, column| values[row * tensor.channels + column].into()
}

/// The same for a tensor that is added, and counts as zero if it is absent.
fn added(tensor: Option<Tensor>, get: Get) -> impl Fn(usize, usize) -> f64 + use<> {
    let values = tensor.map(|tensor| matrix(tensor, get));
    move |row, column| values.as_ref().map_or(0.0, |values| values(row, column))
}

fn fill(out: Tensor, value: impl Fn(usize, usize) -> f64) -> (Tensor, Vec<f32>) {
    (out, (0..out.values()).map(|at| value(at / out.channels, at % out.channels) as f32).collect())
}

fn product(op: Product, get: Get) -> (Tensor, Vec<f32>) {
    let (left, right) = (matrix(op.left, get), matrix(op.right, get));
    let before = (op.form == Form::LeftTransposed).then_some(op.out);
    let [bias, residual, before] = [op.bias, op.residual, before].map(|tensor| added(tensor, get));
    fill(op.out, |row, column| {
        let term = |step| match op.form {
            Form::Plain => left(row, step) * right(step, column),
            Form::RightTransposed => left(row, step) * right(column, step),
            Form::LeftTransposed => left(step, row) * right(step, column),
        };
        (0..op.depth()).map(term).sum::<f64>() + bias(0, column) + residual(row, column) + before(row, column)
    })
}

fn norm_gradient(op: NormGradient, get: Get) -> Vec<(Tensor, Vec<f32>)> {
    let [x, vectors, upstream] = [op.x, op.vectors, op.upstream].map(|tensor| matrix(tensor, get));
    let (width, plus) = (op.x.channels, added(op.plus, get));
    let rows: Vec<_> = get(op.x).chunks(width).map(|row| statistics(row, op.epsilon)).collect();
    let normal = |row: usize, column| (x(row, column) - rows[row].0) / rows[row].1;
    let pull = |row, column| upstream(row, column) * vectors(0, column);
    let mean = |term: &dyn Fn(usize) -> f64| (0..width).map(term).sum::<f64>() / width as f64;
    let means =
        |row| [mean(&|column| pull(row, column)), mean(&|column| pull(row, column) * normal(row, column))];
    let means: Vec<_> = (0..rows.len()).map(means).collect();

    let input = |row: usize, column| {
        plus(row, column)
            + (pull(row, column) - means[row][0] - normal(row, column) * means[row][1]) / rows[row].1
    };
    let share = |index: usize, column| {
        let block = (0..rows.len()).filter(|row| row / NormGradient::BLOCK_ROWS == index / 2);
        let is_gain = index.is_multiple_of(2);
        block.map(|row| upstream(row, column) * if is_gain { normal(row, column) } else { 1.0 }).sum()
    };
    vec![fill(op.out, input), fill(op.shares, share)]
}

fn attention_gradient(gradient: &AttentionGradient, get: Get) -> Vec<(Tensor, Vec<f32>)> {
    let (op, out) = (&gradient.op, gradient.out);
    let (width, count) = (op.query.width / op.heads, op.keys.tensor.tokens());
    let [query, pairs, mixed, upstream] =
        [op.query.tensor, op.keys.tensor, op.out, gradient.upstream].map(get);
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>();
    // In self-attention, the one tensor's sums are the first.
    let (mut sums, of_pairs) = (out.map(|out| vec![0.0; out.values()]), usize::from(out[0] != out[1]));
    for (row, head) in (0..op.out.rows()).flat_map(|row| (0..op.heads).map(move |head| (row, head))) {
        let first = row / op.queries() * count;
        let seen = first..if gradient.causal { row + 1 } else { first + count };
        let query = part(&query, op.query, row, head, width);
        let [mixed, upstream] =
            [&mixed, &upstream].map(|values| part(values, op.out.whole(), row, head, width));
        let chances = softmax(query, seen.clone().map(|key| part(&pairs, op.keys, key, head, width)));
        for (other, chance) in seen.zip(chances) {
            let [key, value] = [op.keys, op.values].map(|of| part(&pairs, of, other, head, width));
            let of_score = chance * (dot(upstream, value) - dot(upstream, mixed)) / (width as f64).sqrt();
            let terms = [
                (0, op.query, row, of_score, key),
                (of_pairs, op.keys, other, of_score, query),
                (of_pairs, op.values, other, chance, upstream),
            ];
            for (tensor, of, row, factor, vector) in terms {
                let sums = &mut sums[tensor][row * of.tensor.channels + of.start + head * width..];
                sums.iter_mut().zip(vector).for_each(|(sum, &value)| *sum += factor * f64::from(value));
            }
        }
    }
    (0..=of_pairs).map(|at| fill(out[at], |row, column| sums[at][row * out[at].channels + column])).collect()
}

fn dropout(op: Dropout, get: Get) -> (Tensor, Vec<f32>) {
    let (x, plus, seeds) = (matrix(op.x, get), added(op.plus, get), get(op.seeds));
    fill(op.out, |row, column| {
        let place = if op.whole_items { 0 } else { row % op.x.tokens() * op.x.channels + column };
        let is_kept = hash(hash(seeds[row / op.x.tokens()] as u32, op.site), place as u32) >= op.threshold();
        plus(row, column) + if is_kept { x(row, column) / (1.0 - f64::from(op.rate)) } else { 0.0 }
    })
}

fn adam_w(op: &AdamW, get: Get) -> Vec<(Tensor, Vec<f32>)> {
    let Pace { rate, scale, corrections } = cast_slice(&get(op.pace))[0];
    let tensors = [op.value, op.gradient, op.mean, op.square];
    let [mut value, mut gradient, mut mean, mut square] = tensors.map(get);
    for at in op.rows.start * op.value.channels..op.rows.end * op.value.channels {
        let slope = scale * std::mem::take(&mut gradient[at]);
        mean[at] = AdamW::BETAS[0] * mean[at] + (1.0 - AdamW::BETAS[0]) * slope;
        square[at] = AdamW::BETAS[1] * square[at] + (1.0 - AdamW::BETAS[1]) * slope * slope;
        let step = corrections[0] * mean[at] / ((corrections[1] * square[at]).sqrt() + AdamW::EPSILON);
        value[at] -= rate * (step + AdamW::DECAY * value[at]);
    }
    tensors.into_iter().zip([value, gradient, mean, square]).collect()
}
