//! The numbers of a run: the settings, with defaults that suit the model.

use std::ops::Range;

use super::Settings;
use crate::Result;
use crate::graph::Stored;
use crate::nets::Architecture;
use crate::nets::config::Pix2Seq;

/// The batch that the default rates are for.
pub const USUAL_BATCH: usize = 32;
/// A model with fewer weights than this needs a high rate, and is too small to gain from strong regularisation.
const SMALL_MODEL: usize = 10_000_000;
const LEAST_STEPS: usize = 1500;
/// How many times the default number of steps shows each picture.
const EPOCHS: usize = 20;
const VALIDATIONS: usize = 10;

#[derive(Clone, Debug)]
pub struct Recipe {
    pub steps: usize,
    pub batch: usize,
    pub rate: f32,
    pub seed: u64,
    pub flip: bool,
    /// A picture is scaled to fit the input, times a factor from this range.
    pub jitter: Range<f64>,
    /// The rate of dropout and of stochastic depth.
    pub dropout: f32,
}

impl Recipe {
    pub fn new(settings: &Settings, net: &Pix2Seq, pictures: usize) -> Result<Self> {
        let &Settings { steps, batch, rate, seed, flip, .. } = settings;
        let weights: usize = Architecture::Pix2seq(net.clone()).tensors()?.iter().map(Stored::values).sum();
        // The larger models get the numbers of Google's fine-tuning.
        let (usual_rate, jitter, dropout) =
            if weights < SMALL_MODEL { (1e-3, 0.7..1.3, 0.0) } else { (3e-5, 0.3..2.0, 0.1) };
        Ok(Self {
            steps: steps.unwrap_or(LEAST_STEPS.max((EPOCHS * pictures).div_ceil(batch))),
            // Adam's steps are as noisy as before if the rate follows the square root of the batch.
            rate: rate.unwrap_or(usual_rate * (batch as f32 / USUAL_BATCH as f32).sqrt()),
            batch,
            seed,
            flip,
            jitter,
            dropout,
        })
    }

    /// The rate rises for a twentieth of the steps, and then falls to a hundredth of its peak. `step` counts from 0.
    pub fn rate_at(&self, step: usize) -> f32 {
        let (done, rising) = ((step + 1) as f32, self.steps.div_ceil(20) as f32);
        let falling = self.steps as f32 - rising;
        self.rate * if done <= rising { done / rising } else { 1.0 - 0.99 * (done - rising) / falling }
    }

    /// Whether to validate after this many steps: at the start, at the end, and in between as long as that runs far
    /// fewer pictures than training does.
    pub fn validates_at(&self, step: usize, pictures: usize) -> bool {
        let interval = self.steps.div_ceil(VALIDATIONS).max((4 * pictures).div_ceil(self.batch));
        step.is_multiple_of(interval) || step == self.steps
    }
}
