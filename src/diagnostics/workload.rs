//! The work that benchmarks and the tuner time.

use web_time::Instant;

use crate::checkpoint::noise;
use crate::engine::{Engine, Lease, Prompt, Request, Session, Shape};
use crate::gpu::Counts;
use crate::graph::config::Architecture;
use crate::tasks::{Detect, Recipe, Vocabulary};
use crate::{Batch, Model, Options, Result};

/// A detection's worth of work for one model.
pub struct Workload {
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

    pub async fn decode(&self, session: &mut Session) -> Result<()> {
        match self.request() {
            Some(request) => session.generate(request).await.map(drop),
            None => session.encoder.finish().await,
        }
    }
}

pub fn counts(model: &Model) -> Counts {
    model.engine.executor.gpu().map(|executor| executor.gpu.counts()).unwrap_or_default()
}

pub async fn milliseconds<T>(work: impl Future<Output = Result<T>>) -> Result<f64> {
    let start = Instant::now();
    work.await?;
    Ok(start.elapsed().as_secs_f64() * 1e3)
}

pub fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    (times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2.0
}
