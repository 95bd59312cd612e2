//! The loop: steps, with validation and saving between them.

use std::sync::mpsc::{Receiver, sync_channel};
use std::time::{Duration, Instant};

use super::Run;
use crate::graph::training::Part;
use crate::train::Event;
use crate::train::classes::trained_model;
use crate::train::examples::{Example, Examples};
use crate::train::learner::Loss;
use crate::{Error, ModelFile, Result};

/// The state is saved this often, unless that would take more than one part in [`WORK_TO_SAVING`] of the time.
const SAVING_INTERVAL: Duration = Duration::from_secs(30);
const WORK_TO_SAVING: u32 = 30;

type Supply = Receiver<Result<Vec<Example>>>;

impl Run<'_, '_> {
    /// Returns when every step is done, or when the listener asks to stop.
    pub(super) fn steps(&mut self, examples: &Examples) -> Result<()> {
        let (step, steps, together) = (self.history.steps(), self.recipe.steps, self.learner.together);
        self.listener.tell(Event::Started { step, steps });
        std::thread::scope(|scope| {
            let (sender, supply) = sync_channel(1);
            scope.spawn(move || examples.send(step..steps, together, &sender));
            // A step's loss is read only after the next step is queued, so that a GPU never waits for the host.
            let mut unread = None;
            let outcome = self.queue_steps(&supply, &mut unread);
            self.record(unread).and(outcome)
        })?;
        self.validate()
    }

    /// `unread` holds the loss of the last step whose update is queued, until it is in the history.
    fn queue_steps(&mut self, supply: &Supply, unread: &mut Option<Loss>) -> Result<()> {
        let mut next_save = Instant::now() + SAVING_INTERVAL;
        for step in self.history.steps()..self.recipe.steps {
            let validates = self.validates_at(step);
            if validates {
                self.record(unread.take())?;
                self.validate()?;
            }
            if self.listener.wants_to_stop {
                break;
            }

            let (started, mut loss) = (Instant::now(), Loss::default());
            for _ in 0..self.recipe.batch.div_ceil(self.learner.together) {
                let examples = supply.recv().expect("there are examples for every step")?;
                self.learner.accumulate(&examples, &mut loss)?;
            }
            self.record(unread.take())?;
            self.timed = (self.timed.0 + 1, self.timed.1 + started.elapsed().as_secs_f64());
            // Saving comes before the update, when a finite loss has just shown that these weights are good.
            if step > 0 && (validates || Instant::now() >= next_save) {
                self.finite_mean(&mut loss)?;
                let started = Instant::now();
                self.save()?;
                next_save = Instant::now() + SAVING_INTERVAL.max(WORK_TO_SAVING * started.elapsed());
            }
            let started = Instant::now();
            self.learner.update(step, self.recipe.rate_at(step), &loss)?;
            self.timed.1 += started.elapsed().as_secs_f64();
            *unread = Some(loss);
            if !self.device.is_gpu() {
                self.record(unread.take())?;
            }
        }
        Ok(())
    }

    fn finite_mean(&mut self, loss: &mut Loss) -> Result<f32> {
        Some(self.learner.mean(loss)?).filter(|mean| mean.is_finite()).ok_or(Error::NonFinite)
    }

    /// Adds a step to the history.
    fn record(&mut self, loss: Option<Loss>) -> Result<()> {
        let Some(mut loss) = loss else { return Ok(()) };
        let loss = self.finite_mean(&mut loss)?;
        self.history.rates.push(self.recipe.rate_at(self.history.steps()));
        self.history.losses.push(loss);
        self.listener.tell(Event::Stepped { step: self.history.steps(), loss });
        Ok(())
    }

    fn validates_at(&self, step: usize) -> bool {
        let is_due =
            self.validation.is_some_and(|validation| self.recipe.validates_at(step, validation.paths.len()));
        is_due && self.history.ap_at(step).is_none()
    }

    /// Measures the AP, if that is due.
    fn validate(&mut self) -> Result<()> {
        let step = self.history.steps();
        let Some(validation) = self.validation.filter(|_| self.validates_at(step)) else { return Ok(()) };
        if let Some(ap) = validation.ap(self.model()?, self.device, self.learner.together, self.listener)? {
            self.history.ap.push((step, ap));
            self.listener.tell(Event::Validated { step, ap });
        }
        Ok(())
    }

    pub(super) fn save(&mut self) -> Result<()> {
        self.state.save(&self.outputs, &mut self.learner, &self.history)?;
        self.saved = Some(self.history.steps());
        Ok(())
    }

    /// The model with the weights as they are now.
    pub(super) fn model(&mut self) -> Result<ModelFile> {
        let tensors = self.learner.tensors(Part::Value)?;
        match tensors.iter().flat_map(|tensor| &tensor.1).all(|value| value.is_finite()) {
            true => trained_model(&self.start, self.net, tensors),
            false => Err(Error::NonFinite),
        }
    }
}
