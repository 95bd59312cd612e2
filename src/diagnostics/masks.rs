//! Times many sequences over one picture.

use serde::Serialize;

use super::measure::{counts, median, workload};
use crate::checkpoint::Family;
use crate::error::ensure;
use crate::graph::sequence::Sampler;
use crate::runtime::calibrate::milliseconds;
use crate::runtime::{Prompt, Request};
use crate::tasks::{Recipes, generate_all};
use crate::{Model, Options, Result, Task};

const OBJECTS: u32 = 10;
const SAMPLES: u32 = 8;

/// Ten objects with eight outlines each, decoded together and one by one.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct MaskBenchmark {
    /// Outlines in all.
    pub sequences: usize,
    /// Tokens generated for each outline.
    pub tokens: usize,
    /// The median time to decode all of them together.
    pub together_ms: f64,
    /// The time to decode all of them one at a time, measured once.
    pub separate_ms: f64,
    /// Bytes of GPU buffers with only detection compiled.
    pub detect_gpu_bytes: usize,
    /// Bytes of GPU buffers with detection and masks compiled.
    pub gpu_bytes: usize,
}

pub struct Outlines {
    pub prompts: Vec<Prompt>,
    /// The most to decode at once.
    pub together: usize,
    tokens: usize,
    sampler: Sampler,
    window: Option<usize>,
}

impl Outlines {
    pub fn new(model: &Model) -> Result<Self> {
        model.check(&Options { tasks: vec![Task::Segment], ..Options::default() })?;
        let &Family::Pix2Seq(_, Recipes { vocabulary, segment: Some(task), .. }) = model.family() else {
            unreachable!("the task was just checked")
        };
        let prompt = |index: u32| {
            let start = f64::from(index / SAMPLES) / f64::from(2 * OBJECTS);
            let corners = [start, start, start + 0.4, start + 0.4].map(|value| vocabulary.token(value));
            task.recipe.for_object(corners, 1, index % SAMPLES)
        };
        let (prompts, tokens): (Vec<_>, _) = ((0..OBJECTS * SAMPLES).map(prompt).collect(), 2 * task.points);
        let together = model.most_sequences(prompts[0].tokens.len() + tokens);
        Ok(Self {
            prompts,
            together,
            tokens,
            sampler: vocabulary.sampler(task.recipe.sampling, 0),
            window: model.window,
        })
    }

    pub fn request(&self) -> Request<'_> {
        Request {
            prompts: &self.prompts,
            new_tokens: self.tokens,
            sampler: self.sampler,
            ending: None,
            window: self.window,
        }
    }
}

/// Times the outlines of ten objects together, `runs` times, and then one at a time.
pub async fn bench_masks(model: &Model, runs: usize) -> Result<MaskBenchmark> {
    ensure!(runs > 0, Options, "runs must be at least 1");
    let (outlines, workload) = (Outlines::new(model)?, workload(model, 1)?);
    let mut session = workload.session(&model.engine, model.choices(1).await?).await?;
    session.encode().await?;
    workload.decode(&mut session).await?;
    let detect_gpu_bytes = counts(model).bytes;

    let (request, mut times) = (outlines.request(), vec![]);
    for _ in 0..=runs {
        times.push(milliseconds(generate_all(&mut session, request, outlines.together)).await?);
    }
    let gpu_bytes = counts(model).bytes;
    session.generate(Request { prompts: &request.prompts[..1], ..request }).await?;
    let separate_ms = milliseconds(generate_all(&mut session, request, 1)).await?;
    let (sequences, tokens, together_ms) =
        (request.prompts.len(), request.new_tokens, median(times.split_off(1)));
    Ok(MaskBenchmark { sequences, tokens, together_ms, separate_ms, detect_gpu_bytes, gpu_bytes })
}
