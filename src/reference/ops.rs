//! The ops that work on each row or pixel by itself.

use crate::graph::sequence::{Cursor, Record};
use crate::graph::{Activation, Embed, Matmul, Tensor, Window};

/// For each tap of the window at one `row` of `out`, the row of `x` under it. None is padding.
fn taps(x: Tensor, window: Window, out: Tensor, row: usize) -> impl Iterator<Item = Option<usize>> {
    let (image, line, column) = (row / out.tokens(), row / out.width % out.height, row % out.width);
    (0..window.size * window.size).map(move |tap| {
        let line = (line * window.stride + tap / window.size).checked_sub(window.before[0])?;
        let column = (column * window.stride + tap % window.size).checked_sub(window.before[1])?;
        (line < x.height && column < x.width).then_some((image * x.height + line) * x.width + column)
    })
}

pub fn matmul(op: &Matmul, x: &[f32], weight: &[f32], bias: &[f32], residual: Option<&[f32]>) -> Vec<f32> {
    let (channels, columns) = (op.x.channels, op.out.channels);
    let mut out = vec![];
    for row in 0..op.out.rows() {
        let mut sums: Vec<f64> = bias.iter().map(|&bias| bias.into()).collect();
        for (tap, source) in taps(op.x, op.window.unwrap_or(Window::POINT), op.out, row).enumerate() {
            let Some(source) = source else { continue };
            for channel in 0..channels {
                let value = f64::from(x[source * channels + channel]);
                for (sum, &weight) in sums.iter_mut().zip(&weight[(tap * channels + channel) * columns..]) {
                    *sum += value * f64::from(weight);
                }
            }
        }
        for (column, sum) in sums.into_iter().enumerate() {
            let added = residual.map_or(0.0, |residual| residual[row * columns + column]);
            out.push(activate(op.activation, sum + f64::from(added)) as f32);
        }
    }
    out
}

pub fn activate(activation: Activation, x: f64) -> f64 {
    match activation {
        Activation::Relu if x < 0.0 => 0.0,
        Activation::None | Activation::Relu => x,
        Activation::Gelu => 0.5 * x * (1.0 + libm::erf(x / std::f64::consts::SQRT_2)),
    }
}

pub fn max_pool(input: Tensor, window: Window, output: Tensor, x: &[f32]) -> Vec<f32> {
    let cell = |index: usize| {
        let (row, channel) = (index / input.channels, index % input.channels);
        let values = taps(input, window, output, row).flatten().map(|row| x[row * input.channels + channel]);
        values.fold(f32::MIN, |best, value| if value > best || value.is_nan() { value } else { best })
    };
    (0..output.values()).map(cell).collect()
}

/// A row's mean, and the deviation that LayerNorm divides by.
pub fn statistics(row: &[f32], epsilon: f32) -> (f64, f64) {
    let mean = row.iter().map(|&x| f64::from(x)).sum::<f64>() / row.len() as f64;
    let variance = row.iter().map(|&x| (f64::from(x) - mean).powi(2)).sum::<f64>() / row.len() as f64;
    (mean, (variance + f64::from(epsilon)).sqrt())
}

pub fn layer_norm(x: &[f32], gain: &[f32], shift: &[f32], epsilon: f32) -> Vec<f32> {
    let mut out = vec![];
    for row in x.chunks(gain.len()) {
        let (mean, deviation) = statistics(row, epsilon);
        for (channel, &x) in row.iter().enumerate() {
            let normal = (f64::from(x) - mean) / deviation;
            out.push(normal as f32 * gain[channel] + shift[channel]);
        }
    }
    out
}

pub fn add_rows(x: &[f32], table: &[f32], batch: usize) -> Vec<f32> {
    let mut out = vec![];
    for item in x.chunks(x.len() / batch) {
        let (lead, rest) = table.split_at(table.len() - item.len());
        out.extend(lead);
        out.extend(rest.iter().zip(item).map(|(added, x)| x + added));
    }
    out
}

/// Rows past a sequence's end stay zero.
pub fn embed(
    op: &Embed,
    records: &[Record],
    cursors: &[Cursor],
    table: &[f32],
    positions: &[f32],
) -> Vec<f32> {
    let (window, width) = (op.out.tokens(), op.out.channels);
    let mut out = vec![0.0; op.out.values()];
    for (sequence, (cursor, records)) in cursors.iter().zip(records.chunks(op.records.tokens())).enumerate() {
        for row in 0..cursor.live_rows(window) {
            let position = cursor.position as usize + row;
            let token = cursor.token_at(records, position) as usize;
            for channel in 0..width {
                out[(sequence * window + row) * width + channel] =
                    table[channel * op.table.columns + token] + positions[position * width + channel];
            }
        }
    }
    out
}
