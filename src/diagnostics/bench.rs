//! Times a model from a preprocessed picture to its tokens, with no early stop.

use std::collections::BTreeMap;

use serde::Serialize;

use super::masks::Outlines;
use super::measure::{counts, median, workload};
use crate::error::ensure;
use crate::gpu::Timing;
use crate::runtime::calibrate::milliseconds;
use crate::runtime::{Decoder, Program, Request};
use crate::tasks::even_share;
use crate::{Model, Result};

/// Median times, and counts of what the GPU was asked to do. The counts are zero on the CPU.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Benchmark {
    /// Pictures in each run.
    pub batch: usize,
    /// Tokens generated for each picture.
    pub tokens: usize,
    /// The encoder's time for the whole batch.
    pub encode_ms: f64,
    /// The decoder's time for the whole batch.
    pub decode_ms: f64,
    /// Their sum.
    pub total_ms: f64,
    /// From `total_ms`.
    pub images_per_second: f64,
    /// Tokens of each sequence that a pass takes in.
    pub window: usize,
    /// The passes of the decoder that the slowest picture's tokens took.
    pub passes: usize,
    /// `tokens` over `passes`.
    pub tokens_per_pass: f64,
    /// GPU dispatches in one pass of the decoder.
    pub dispatches_per_pass: usize,
    /// All the dispatches of a decode, over `tokens`. It includes passes that were queued but proved unnecessary.
    pub dispatches_per_token: f64,
    /// How often the host waited for the GPU, per picture, counted in the warm-up run.
    pub waits_per_image: f64,
    /// Buffers made during the timed runs.
    pub allocations: usize,
    /// Bytes in all live GPU buffers, weights included.
    pub gpu_bytes: usize,
    /// Each kernel's time, the slowest first. It is empty unless a profile was asked for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub profile: Vec<KernelTime>,
}

/// All the dispatches of one kernel at one shape, over a whole run.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct KernelTime {
    /// `encode` or `decode`.
    pub stage: &'static str,
    /// The shader, its shape and its variant.
    pub kernel: String,
    /// How many times it runs.
    pub calls: usize,
    /// GPU time. The decoder's is that of a pass halfway through, times the passes.
    pub ms: f64,
    /// Useful arithmetic over time.
    pub gflops: f64,
    /// The fewest bytes that it must move, over time.
    pub gigabytes_per_second: f64,
}

/// What a model takes on a GPU, from planning and allocating it without running it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Footprint {
    /// Tokens of each sequence that a pass of detection takes in.
    pub window: usize,
    /// GPU dispatches in one such pass.
    pub dispatches_per_pass: usize,
    /// An upper bound on the dispatches per token, reached if each pass settles only one.
    pub dispatches_per_token: usize,
    /// Bytes in all live GPU buffers, weights included.
    pub gpu_bytes: usize,
}

/// Plans detection at this batch size and, with `masks`, also 80 outlines.
pub async fn footprint(model: &Model, batch: usize, masks: bool) -> Result<Footprint> {
    ensure!(
        model.device().is_gpu(),
        Options,
        "only a GPU's dispatches and memory are counted, and this run is on the CPU"
    );
    let workload = workload(model, batch)?;
    let mut session = workload.session(&model.engine, model.known_choices(batch).unwrap_or_default()).await?;
    let (mut window, mut dispatches_per_pass) = (0, 0);
    if let Some(request) = workload.request() {
        (window, dispatches_per_pass) = pass_size(session.decoder(request).await?);
    }
    if masks {
        let outlines = Outlines::new(model)?;
        let prompts = &outlines.prompts[..even_share(outlines.prompts.len(), outlines.together)];
        session.decoder(Request { prompts, ..outlines.request() }).await?;
    }
    session.encoder.finish().await?;
    Ok(Footprint {
        window,
        dispatches_per_pass,
        dispatches_per_token: dispatches_per_pass,
        gpu_bytes: counts(model).bytes,
    })
}

/// A pass's window and dispatches.
fn pass_size(decoder: &Decoder) -> (usize, usize) {
    (decoder.decoding.window, decoder.pass.gpu().map_or(0, |program| program.dispatches()))
}

/// Times detection `runs` times, after one run to warm up.
pub async fn bench(model: &Model, batch: usize, runs: usize, profile: bool) -> Result<Benchmark> {
    ensure!(runs > 0, Options, "runs must be at least 1");
    ensure!(
        !profile || model.device().is_gpu(),
        Options,
        "profile lists GPU kernels, and this run is on the CPU"
    );
    let workload = workload(model, batch)?;
    let mut session = workload.session(&model.engine, model.choices(batch).await?).await?;
    session.encode().await?;
    let cold = counts(model);
    let passes = workload.decode(&mut session).await?.into_iter().max().unwrap_or(0);
    let (waits, dispatches) = (counts(model).waits - cold.waits, counts(model).dispatches - cold.dispatches);
    session.encoder.finish().await?;
    model.device().remember();

    let (warm, mut encodes, mut decodes) = (counts(model), vec![], vec![]);
    for _ in 0..runs {
        let encode = async {
            session.encode().await?;
            session.encoder.finish().await
        };
        encodes.push(milliseconds(encode).await?);
        decodes.push(milliseconds(workload.decode(&mut session)).await?);
    }
    let (encode_ms, decode_ms, end) = (median(encodes), median(decodes), counts(model));
    let mut benchmark = Benchmark {
        batch,
        encode_ms,
        decode_ms,
        total_ms: encode_ms + decode_ms,
        images_per_second: 1e3 * batch as f64 / (encode_ms + decode_ms),
        waits_per_image: waits as f64 / batch as f64,
        allocations: end.allocations - warm.allocations,
        gpu_bytes: end.bytes,
        ..Benchmark::default()
    };

    if profile {
        benchmark.profile = kernel_times("encode", &mut session.encoder, 1).await?;
    }
    if let Some(request) = workload.request() {
        let (decoder, tokens) = (session.decoder(request).await?, request.new_tokens);
        (benchmark.window, benchmark.dispatches_per_pass) = pass_size(decoder);
        (benchmark.tokens, benchmark.passes) = (tokens, passes);
        benchmark.tokens_per_pass = tokens as f64 / passes as f64;
        benchmark.dispatches_per_token = dispatches as f64 / tokens as f64;
        if profile {
            decoder.start(request, tokens / 2);
            benchmark.profile.extend(kernel_times("decode", &mut decoder.pass, passes).await?);
        }
    }
    benchmark.profile.sort_by(|a, b| b.ms.total_cmp(&a.ms));
    Ok(benchmark)
}

async fn kernel_times(stage: &'static str, program: &mut Program, repeats: usize) -> Result<Vec<KernelTime>> {
    let mut kernels = BTreeMap::<String, Vec<Timing>>::new();
    for timing in program.gpu_mut().expect("profiles are only of GPUs").profile().await? {
        let launch = &timing.launch;
        let variant = launch.choice.as_ref().map_or(String::new(), |(_, variant)| format!(" ({variant})"));
        kernels
            .entry(format!("{} {}{variant}", launch.kernel.shader, launch.label))
            .or_default()
            .push(timing);
    }
    let summary = |(kernel, timings): (String, Vec<Timing>)| {
        let seconds: f64 = timings.iter().map(|timing| timing.seconds).sum();
        let rate = |amount: fn(&Timing) -> usize| {
            timings.iter().map(amount).sum::<usize>() as f64 / seconds.max(1e-9) / 1e9
        };
        let (gflops, gigabytes_per_second) =
            (rate(|timing| timing.launch.flops), rate(|timing| timing.launch.bytes));
        KernelTime {
            stage,
            kernel,
            calls: timings.len() * repeats,
            ms: 1e3 * seconds * repeats as f64,
            gflops,
            gigabytes_per_second,
        }
    };
    Ok(kernels.into_iter().map(summary).collect())
}
