//! A model's weights and AdamW's state on a device, with the programs that change them.

use std::sync::Arc;

use pollster::block_on;

use super::examples::Example;
use crate::graph::training::{self, Derived, LOSSES, PACE, Pace, Part, Position, SEEDS, SEQUENCES};
use crate::graph::{Role, Store, Stored, Weight, lifetimes};
use crate::nets::config::Pix2Seq;
use crate::nets::decoder::{self, Decoding};
use crate::nets::encoder::{PIXELS, encoder};
use crate::runtime::cases::Case;
use crate::runtime::{Executor, Program, Snapshot};
use crate::tasks::even_share;
use crate::{Device, Error, Result, gpu};

/// What a run's graphs are made from.
#[derive(Clone, Copy)]
pub struct Course<'a> {
    pub net: &'a Pix2Seq,
    /// Tokens in a sequence.
    pub length: usize,
    pub dropout: f32,
}

impl Course<'_> {
    pub fn derive(self, pictures: usize) -> Derived {
        let decoding = Decoding { images: pictures, per_image: 1, length: self.length, window: self.length };
        training::derive(&encoder(self.net, pictures), &decoder::pass(self.net, decoding), self.dropout)
    }

    /// How many pictures to run together, so that their activations fit a budget. wgpu does not report a device's
    /// memory, so the budgets are modest. `gpu` is none for the CPU.
    pub fn most_pictures(self, gpu: Option<gpu::variants::Capabilities>) -> usize {
        let graph = self.derive(1).gradients;
        let is_scratch = |id: usize| matches!(graph.tensors[id].1, Role::Scratch);
        let bytes = |id: usize| if is_scratch(id) { 4 * graph.tensors[id].0.values() } else { 0 };
        let steps: Vec<Vec<_>> =
            graph.ops.iter().map(|op| op.tensors().iter().map(|t| t.id).collect()).collect();
        let buffers =
            lifetimes::assign(&Vec::from_iter((0..graph.tensors.len()).map(bytes)), &steps, is_scratch).sizes;
        let (total, largest) = (buffers.iter().sum::<usize>(), buffers.iter().copied().max().unwrap_or(1));
        let most = match gpu {
            Some(gpu) => {
                ((if gpu.large { 2400 << 20 } else { 1000 << 20 }) / total).min(gpu.binding_bytes / largest)
            }
            None => (1000 << 20) / total,
        };
        most.max(1)
    }
}

/// An f32 executor. A GPU must first get each of training's kernels right, since a wrong gradient would only show as
/// a model that learns badly.
pub fn executor(device: &Device, store: Arc<dyn Store>) -> Result<Executor> {
    let Some((gpu, target)) = device.target(false) else { return Ok(Executor::cpu(store, false)) };
    for (_, case) in Case::training_families() {
        block_on(case.check(&gpu, &target)).map_err(|error| match error {
            Error::Device(cause) => Error::Device(format!("this GPU cannot train: {cause}; use the CPU")),
            other => other,
        })?;
    }
    Ok(Executor::Gpu(gpu::Executor::new(gpu, target, store)))
}

pub struct Learner {
    gradients: Program,
    update: Program,
    pub weights: Vec<Weight>,
    /// The most examples that [`Learner::accumulate`] takes.
    pub together: usize,
    has_dropout: bool,
}

/// A step's loss, which the device may still be working on.
#[derive(Default)]
pub struct Loss {
    parts: Vec<Snapshot>,
    /// The sum of the positions' weights.
    weight: f32,
}

impl Learner {
    /// Starts from the weights in `store`. A batch is divided further if the device runs out of memory.
    pub fn new(executor: &Executor, store: &dyn Store, course: Course, batch: usize) -> Result<Self> {
        let mut most = course.most_pictures(executor.gpu().map(|executor| executor.target.capabilities));
        loop {
            let together = even_share(batch, most);
            match Self::running(together, executor, store, course) {
                Err(Error::OutOfMemory(_)) if together > 1 => most = together / 2,
                Err(Error::OutOfMemory(cause)) => {
                    let advice = "use a smaller model or the CPU";
                    return Err(Error::Device(format!(
                        "too little GPU memory to train on one picture ({cause}); {advice}"
                    )));
                }
                outcome => return outcome,
            }
        }
    }

    /// With a fixed number of examples at a time.
    pub fn running(together: usize, executor: &Executor, store: &dyn Store, course: Course) -> Result<Self> {
        let Derived { gradients, update, weights } = course.derive(together);
        let gradients = block_on(executor.compile(&gradients, None))?;
        let update = block_on(executor.compile(&update, Some(&gradients)))?;
        let mut learner = Self { gradients, update, weights, together, has_dropout: course.dropout > 0.0 };
        for (place, weight) in learner.weights.clone().iter().enumerate() {
            learner.write(Part::Value, place, &weight.values(store))?;
        }
        Ok(learner)
    }

    /// Adds the examples' gradients to those so far, and their share to `loss`. On a GPU this only queues the work.
    pub fn accumulate(&mut self, examples: &[Example], loss: &mut Loss) -> Result<()> {
        let (mut positions, mut seeds) = (vec![], vec![0.0; self.together]);
        for (place, example) in examples.iter().enumerate() {
            self.gradients.write(PIXELS, place * example.pixels.len(), &example.pixels);
            positions.extend(&example.positions);
            seeds[place] = example.seed;
        }
        // Places without an example keep their old pixels, and have no weight.
        positions.resize(self.together * examples[0].positions.len(), Position::default());
        self.gradients.write(SEQUENCES, 0, &positions);
        if self.has_dropout {
            self.gradients.write(SEEDS, 0, &seeds);
        }
        block_on(self.gradients.run(1))?;
        loss.weight += positions.iter().map(|position| position.weight).sum::<f32>();
        loss.parts.push(self.gradients.snapshot(LOSSES));
        Ok(())
    }

    /// Moves the weights along the gradient of `loss`, and clears it. `step` counts from 0.
    pub fn update(&mut self, step: usize, rate: f32, loss: &Loss) -> Result<()> {
        self.update.write(PACE, 0, &[Pace::new(step, rate, loss.weight)]);
        block_on(self.update.run(1))
    }

    /// Waits for the weighted mean cross-entropy.
    pub fn mean(&mut self, loss: &mut Loss) -> Result<f32> {
        for part in &mut loss.parts {
            let queued = std::mem::replace(part, Snapshot::Ready(vec![]));
            let values: Vec<f32> = block_on(self.gradients.receive(LOSSES, queued))?;
            *part = Snapshot::Ready(values);
        }
        let values = loss
            .parts
            .iter()
            .flat_map(|part| if let Snapshot::Ready(values) = part { &values[..] } else { &[] });
        Ok(values.copied().map(f64::from).sum::<f64>() as f32 / loss.weight)
    }

    pub fn read(&mut self, part: Part, place: usize) -> Result<Vec<f32>> {
        block_on(self.update.read(&part.name(place)))
    }

    /// It waits for the upload, so that staging memory never holds more than one weight.
    pub fn write(&mut self, part: Part, place: usize, values: &[f32]) -> Result<()> {
        self.update.write(&part.name(place), 0, values);
        block_on(self.update.finish())
    }

    /// One part of every weight, as the checkpoint's tensors.
    pub fn tensors(&mut self, part: Part) -> Result<Vec<(Stored, Vec<f32>)>> {
        let mut tensors = vec![];
        for place in 0..self.weights.len() {
            let values = self.read(part, place)?;
            tensors.extend(self.weights[place].take_apart(values));
        }
        Ok(tensors)
    }
}
