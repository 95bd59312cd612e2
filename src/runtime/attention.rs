//! Works out the decoder's cross-attention weights for tokens that it has already written.
//!
//! Decoding never holds these weights, since its kernels fold them straight into their results. So the picture and its
//! tokens go through programs of their own, which keep the keys and the queries, and the host takes the softmax.

use rayon::prelude::*;
use rten_simd::SimdOp;
use rten_vecmath::Softmax;

use super::{Decoder, Executor, Prompt, Request};
use crate::gpu::variants::Variant;
use crate::graph::sequence::{MAX_WINDOW, Sampler};
use crate::graph::{Graph, Op, Tensor};
use crate::nets::config::Pix2Seq;
use crate::nets::decoder::{self, Decoding};
use crate::nets::encoder::{PIXELS, encoder};
use crate::{Error, Result};

/// The weights for each of the `inputs` that the decoder takes in, as `[inputs, memory tokens]`, averaged over layers
/// and heads. A pass always samples, so it needs a `sampler`, but nothing here depends on what it draws.
pub async fn cross_attention(
    executor: &Executor,
    model: &Pix2Seq,
    pixels: &[f32],
    inputs: Vec<u32>,
    sampler: Sampler,
) -> Result<Vec<f32>> {
    let (count, width, cells) = (inputs.len(), model.decoder.width, model.memory_tokens());
    // As a prompt, the tokens are all known, so each pass settles a whole window of them.
    let prompts = [Prompt::new(inputs, 0)];
    let request = Request { prompts: &prompts, new_tokens: 1, sampler, ending: None, window: None };
    request.check(model)?;

    let mut graph = encoder(model, 1);
    let pairs = keep(&mut graph, "pairs", |op| match op {
        Op::Remember(op) => Some(op.pairs.tensor),
        _ => None,
    });
    let mut encoder = executor.compile(&graph, None).await?;
    encoder.write(PIXELS, 0, pixels);
    encoder.run(1).await?;

    let decoding = Decoding { window: count.min(MAX_WINDOW), ..Decoding::single(count + 1) };
    let mut graph = decoder::pass(model, decoding);
    let queries = keep(&mut graph, "queries", |op| match op {
        Op::Attend(op) if !op.causal => Some(op.query.tensor),
        _ => None,
    });
    // A GPU's other plans may keep the queries within a workgroup.
    let unfused = executor.retargeted(|target| target.forced.insert(0, Variant::MatrixStep));
    let mut decoder = Decoder { decoding, pass: unfused.compile(&graph, Some(&encoder)).await? };
    decoder.start(request, 0);
    let mut layers = vec![vec![]; queries.len()]; // each [inputs, width]
    for _ in 0..count.div_ceil(decoding.window) {
        decoder.pass.run(1).await?;
        for (layer, name) in layers.iter_mut().zip(&queries) {
            layer.extend(decoder.pass.read::<f32>(name).await?);
        }
    }

    let mut weights = vec![0.0; count * cells];
    for (queries, name) in layers.iter().zip(&pairs) {
        let pairs = encoder.read::<f32>(name).await?; // [cells, width of keys + width of values]
        // As [width, cells], so that the innermost loop runs along the cells and the compiler can vectorise it.
        let channel = |channel| pairs.iter().copied().skip(channel).step_by(2 * width);
        let keys = Vec::from_iter((0..width).flat_map(channel));
        let rows = weights.par_chunks_mut(cells).zip(queries.par_chunks(width));
        rows.for_each(|(weights, query)| add_layer(model, query, &keys, weights));
    }
    if weights.iter().all(|weight| weight.is_finite()) { Ok(weights) } else { Err(Error::NonFinite) }
}

/// Makes outputs of the tensors that `pick` finds, which is one in each layer, and returns their names.
fn keep(graph: &mut Graph, what: &str, pick: impl Fn(&Op) -> Option<Tensor>) -> Vec<String> {
    let tensors = Vec::from_iter(graph.ops.iter().filter_map(pick));
    let names = Vec::from_iter((0..tensors.len()).map(|layer| format!("{what} {layer}")));
    names.iter().zip(tensors).for_each(|(name, tensor)| graph.output(name, tensor));
    names
}

/// Adds one layer's share of the average to one token's `weights`.
fn add_layer(model: &Pix2Seq, query: &[f32], keys: &[f32], weights: &mut [f32]) {
    let (stack, cells) = (model.decoder, weights.len());
    let head_width = stack.width / stack.heads;
    let (scale, share) = ((head_width as f32).sqrt().recip(), ((stack.layers * stack.heads) as f32).recip());
    let mut scores = vec![0.0; cells];
    for (query, keys) in query.chunks(head_width).zip(keys.chunks(head_width * cells)) {
        scores.fill(0.0);
        for (value, keys) in query.iter().zip(keys.chunks(cells)) {
            scores.iter_mut().zip(keys).for_each(|(score, key)| *score += scale * value * key);
        }
        // The vectorised softmax might take a NaN, which marks an overflow, for a score too low to count.
        let factor = if scores.iter().all(|score| score.is_finite()) { share } else { f32::NAN };
        let head = Softmax::new_mut(&mut scores).dispatch();
        weights.iter_mut().zip(head).for_each(|(weight, own)| *weight += factor * *own);
    }
}
