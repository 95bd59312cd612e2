//! The work that benchmarks, the tuner and a model's first use time.

use super::Model;
use crate::Result;
use crate::checkpoint::Family;
use crate::graph::noise;
use crate::runtime::{Choices, Engine, Lease, Prompt, Request, Session, Shape};
use crate::tasks::{Detect, Recipe, Vocabulary, detect, passes};

/// A detection's worth of work for one model.
pub struct Workload {
    pub shape: Shape,
    prompts: Vec<Prompt>,
    window: Option<usize>,
    /// What detection generates: its vocabulary, its prompt and sampling, and its number of tokens. None for DETR.
    generation: Option<(Vocabulary, Recipe, usize)>,
}

impl Workload {
    pub fn new(model: &Model, batch: usize) -> Self {
        let (size, generation) = match model.family() {
            Family::Pix2Seq(net, recipes) => {
                let generation = |Detect { recipe, objects, .. }| (recipes.vocabulary, recipe, 5 * objects);
                (net.image_size, recipes.detect.map(generation))
            }
            Family::Detr(net) => (net.typical_size(), None),
        };
        let prompts = generation
            .map_or(vec![], |(vocabulary, recipe, _)| vec![detect::prompt(recipe, vocabulary); batch]);
        Self { shape: Shape { batch, size }, prompts, window: model.window, generation }
    }

    pub fn request(&self) -> Option<Request<'_>> {
        let (vocabulary, recipe, new_tokens) = self.generation?;
        Some(Request {
            prompts: &self.prompts,
            new_tokens,
            sampler: vocabulary.sampler(recipe.sampling, 0),
            ending: None,
            window: self.window,
        })
    }

    pub async fn session<'a>(&self, engine: &'a Engine, choices: Choices) -> Result<Lease<'a>> {
        let mut session = engine.session(self.shape, choices).await?;
        // Each picture differs, so that sequences advance unevenly, as real ones do.
        let values = self.shape.size[0] * self.shape.size[1] * 3;
        let picture = |seed| Vec::from_iter(noise(seed as u32, values).map(f32::abs));
        let pictures: Vec<_> = (0..self.shape.batch).map(picture).collect();
        session.load(pictures.iter().map(Vec::as_slice));
        Ok(session)
    }

    /// The passes that each picture's tokens took.
    pub async fn decode(&self, session: &mut Session) -> Result<Vec<usize>> {
        match self.request() {
            Some(request) => {
                Ok(session.generate(request).await?.iter().map(|records| passes(records)).collect())
            }
            None => session.encoder.finish().await.map(|()| vec![]),
        }
    }
}
