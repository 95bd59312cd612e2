//! Times a preprocessed picture to its tokens, with no early stop.

use std::collections::BTreeMap;

use serde::Serialize;
use web_time::Instant;

use crate::checkpoint::noise;
use crate::engine::{Engine, Lease, Program, Prompt, Request, Session, Shape};
use crate::error::ensure;
use crate::gpu::{Counts, Timing};
use crate::graph::config::Architecture;
use crate::tasks::{Detect, Recipe, Vocabulary, generate_all};
use crate::{Batch, Model, Options, Result, Task};

/// Median times, and counts of what the GPU was asked to do. The counts are zero on the CPU.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Benchmark {
    /// Pictures in each run.
    pub batch: usize,
    /// Generated for each picture.
    pub tokens: usize,
    /// For the whole batch.
    pub encode_ms: f64,
    /// For the whole batch.
    pub decode_ms: f64,
    /// Their sum.
    pub total_ms: f64,
    /// From `total_ms`.
    pub images_per_second: f64,
    /// In the decoder's step.
    pub dispatches_per_token: usize,
    /// Blocking waits in an untimed run.
    pub waits_per_image: f64,
    /// Buffers made during the timed runs.
    pub allocations: usize,
    /// Of every live buffer, weights included.
    pub gpu_bytes: usize,
    /// Slowest first, when asked for.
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
    /// GPU time. The decoder's is that of a step halfway through, times the tokens.
    pub ms: f64,
    /// Useful arithmetic over time.
    pub gflops: f64,
    /// The fewest bytes that it must move, over time.
    pub gigabytes_per_second: f64,
}

/// Ten objects with eight outlines each, decoded together and one by one.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct MaskBenchmark {
    /// Outlines in all.
    pub sequences: usize,
    /// Generated for each.
    pub tokens: usize,
    /// The median for all of them together.
    pub together_ms: f64,
    /// One pass over all of them, one at a time.
    pub separate_ms: f64,
    /// With detection planned.
    pub detect_gpu_bytes: usize,
    /// With detection and masks planned.
    pub gpu_bytes: usize,
}

/// A detection's worth of work for one model.
pub(super) struct Workload {
    pub shape: Shape,
    prompts: Vec<Prompt>,
    /// None for DETR.
    generation: Option<(Vocabulary, Recipe, usize)>,
}

impl Workload {
    pub fn new(model: &Model, batch: usize) -> Result<Self> {
        model.check(&Options { batch: Batch::Exact(batch), ..Options::default() })?;
        let size = match &model.engine.architecture {
            Architecture::Pix2seq(model) => model.image_size,
            Architecture::Detr(model) => [model.shortest_edge, model.shortest_edge * 4 / 3],
        };
        let generation = model.file().manifest().tasks.and_then(|recipes| {
            recipes.detect.map(|Detect { recipe, objects, .. }| (recipes.vocabulary, recipe, 5 * objects))
        });
        let prompts = generation.map_or(vec![], |(_, recipe, _)| vec![recipe.for_picture(); batch]);
        Ok(Self { shape: Shape { batch, size }, prompts, generation })
    }

    pub fn request(&self) -> Option<Request<'_>> {
        let (vocabulary, recipe, new_tokens) = self.generation?;
        Some(Request {
            prompts: &self.prompts,
            new_tokens,
            sampler: vocabulary.sampler(recipe.sampling, 0),
            ending: None,
        })
    }

    pub async fn session<'a>(&self, engine: &'a Engine) -> Result<Lease<'a>> {
        let mut session = engine.session(self.shape).await?;
        let pixels: Vec<_> = noise(0, self.shape.size[0] * self.shape.size[1] * 3).map(f32::abs).collect();
        session.load(vec![&pixels[..]; self.shape.batch]);
        Ok(session)
    }

    async fn decode(&self, session: &mut Session) -> Result<()> {
        match self.request() {
            Some(request) => session.generate(request).await.map(drop),
            None => session.encoder.finish().await,
        }
    }
}

fn counts(model: &Model) -> Counts {
    model.engine.executor.gpu().map(|executor| executor.gpu.counts()).unwrap_or_default()
}

pub(super) async fn milliseconds<T>(work: impl Future<Output = Result<T>>) -> Result<f64> {
    let start = Instant::now();
    work.await?;
    Ok(start.elapsed().as_secs_f64() * 1e3)
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    (times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2.0
}

/// Times detection `runs` times, after one run to warm up.
pub async fn bench(model: &Model, batch: usize, runs: usize, profile: bool) -> Result<Benchmark> {
    ensure!(runs > 0, Options, "runs must be at least 1");
    ensure!(
        !profile || model.device().is_gpu(),
        Options,
        "profile lists GPU kernels, and this run is on the CPU"
    );
    let workload = Workload::new(model, batch)?;
    let mut session = workload.session(&model.engine).await?;
    let cold = counts(model);
    session.encode().await?;
    workload.decode(&mut session).await?;
    let waits = counts(model).waits - cold.waits;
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
        let step = session.start(request).await?;
        benchmark.tokens = request.new_tokens;
        benchmark.dispatches_per_token = step.gpu().map_or(0, |program| program.dispatches());
        if profile {
            step.run(request.new_tokens / 2).await?;
            benchmark.profile.extend(kernel_times("decode", step, request.new_tokens).await?);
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

/// Times the outlines of ten objects together, `runs` times, and then one at a time.
pub async fn bench_masks(model: &Model, runs: usize) -> Result<MaskBenchmark> {
    const OBJECTS: u32 = 10;
    const SAMPLES: u32 = 8;
    ensure!(runs > 0, Options, "runs must be at least 1");
    model.check(&Options { tasks: vec![Task::Segment], ..Options::default() })?;
    let (vocabulary, task) = model
        .file()
        .manifest()
        .tasks
        .and_then(|all| Some((all.vocabulary, all.segment?)))
        .expect("just checked");
    let workload = Workload::new(model, 1)?;
    let mut session = workload.session(&model.engine).await?;
    session.encode().await?;
    workload.decode(&mut session).await?;
    let detect_gpu_bytes = counts(model).bytes;

    let prompt = |index: u32| {
        let start = f64::from(index / SAMPLES) / f64::from(2 * OBJECTS);
        task.recipe.for_object(
            [start, start, start + 0.4, start + 0.4].map(|value| vocabulary.token(value)),
            1,
            index % SAMPLES,
        )
    };
    let prompts: Vec<_> = (0..OBJECTS * SAMPLES).map(prompt).collect();
    let (tokens, sampler) = (2 * task.points, vocabulary.sampler(task.recipe.sampling, 0));
    let request = Request { prompts: &prompts, new_tokens: tokens, sampler, ending: None };
    let together = model.most_sequences(prompts[0].tokens.len() + tokens);
    let mut times = vec![];
    for _ in 0..=runs {
        times.push(milliseconds(generate_all(&mut session, request, together)).await?);
    }
    let gpu_bytes = counts(model).bytes;
    session.generate(Request { prompts: &prompts[..1], ..request }).await?;
    let separate_ms = milliseconds(generate_all(&mut session, request, 1)).await?;
    Ok(MaskBenchmark {
        sequences: prompts.len(),
        tokens,
        together_ms: median(times.split_off(1)),
        separate_ms,
        detect_gpu_bytes,
        gpu_bytes,
    })
}
