//! Recipes: the prompt, sampling and output length of each task that a checkpoint was trained for.

use super::FIRST_CLASS;
use super::keypoints::PERSON;
use crate::error::ensure;
use crate::nets::config::Pix2Seq;
use crate::{Error, Options, Result, Sampling, Task};

const MAX_SAMPLES: usize = 256;

/// Where each kind of token lies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Vocabulary {
    pub first_coordinate: u32,
    pub bins: u32,
    pub first_text: u32,
}

impl Vocabulary {
    pub const PUBLISHED: Self = Self { first_coordinate: 1000, bins: 1000, first_text: 3000 };

    /// One more than the greatest class id.
    pub fn classes(self) -> u32 {
        self.first_coordinate - FIRST_CLASS
    }

    /// A token as a fraction of the padded input. Tokens that are not coordinates clamp.
    pub fn fraction(self, token: u32) -> f64 {
        f64::from(token.saturating_sub(self.first_coordinate).min(self.bins - 1)) / f64::from(self.bins - 1)
    }

    pub fn token(self, fraction: f64) -> u32 {
        self.first_coordinate + (fraction.clamp(0.0, 1.0) * f64::from(self.bins - 1)).round_ties_even() as u32
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Recipe {
    /// The token that names the task.
    pub prompt: u32,
    pub sampling: Sampling,
}

const fn recipe(prompt: u32, top_p: f32) -> Recipe {
    Recipe { prompt, sampling: Sampling { temperature: 1.0, top_k: 0, top_p } }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Detect {
    pub recipe: Recipe,
    pub objects: usize,
    /// Whether the model ends its list with padding, rather than filling it with noise.
    pub ends: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Segment {
    pub recipe: Recipe,
    pub points: usize,
    pub samples: usize,
    /// The share of the samples that must cover a pixel.
    pub threshold: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Keypoints {
    pub recipe: Recipe,
    pub points: usize,
    /// How far a crop reaches past each side of the box, in the box's sizes. With none, there is no crop.
    pub margin: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Caption {
    pub recipe: Recipe,
    /// The most tokens, counting the prompt.
    pub length: usize,
}

impl Detect {
    pub const PUBLISHED: Self = Self { recipe: recipe(10, 0.4), objects: 100, ends: false };
}

impl Segment {
    pub const PUBLISHED: Self = Self { recipe: recipe(11, 0.8), points: 128, samples: 8, threshold: 0.5 };
}

impl Keypoints {
    pub const PUBLISHED: Self = Self { recipe: recipe(12, 0.1), points: 17, margin: Some(0.5) };
}

impl Caption {
    pub const PUBLISHED: Self = Self { recipe: recipe(13, 1.0), length: 128 };
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Recipes {
    pub vocabulary: Vocabulary,
    pub detect: Option<Detect>,
    pub segment: Option<Segment>,
    pub keypoints: Option<Keypoints>,
    pub caption: Option<Caption>,
}

impl Recipes {
    pub fn detection() -> Self {
        Self { segment: None, keypoints: None, caption: None, ..Self::multitask() }
    }

    pub fn multitask() -> Self {
        Self {
            vocabulary: Vocabulary::PUBLISHED,
            detect: Some(Detect::PUBLISHED),
            segment: Some(Segment::PUBLISHED),
            keypoints: Some(Keypoints::PUBLISHED),
            caption: Some(Caption::PUBLISHED),
        }
    }

    /// Each task's recipe, with the lengths of its prompt and output.
    pub fn each(&self) -> impl Iterator<Item = (Task, Recipe, usize, usize)> {
        let tasks = [
            self.detect.map(|task| (Task::Detect, task.recipe, 1, task.objects.saturating_mul(5))),
            self.segment.map(|task| (Task::Segment, task.recipe, 6, task.points.saturating_mul(2))),
            self.keypoints.map(|task| (Task::Keypoints, task.recipe, 6, task.points.saturating_mul(2))),
            self.caption.map(|task| (Task::Caption, task.recipe, 1, task.length.saturating_sub(1))),
        ];
        tasks.into_iter().flatten()
    }

    pub fn validate(&self, model: &Pix2Seq) -> Result<()> {
        let Vocabulary { first_coordinate, bins, .. } = self.vocabulary;
        let fits = first_coordinate > FIRST_CLASS + 1
            && bins >= 2
            && first_coordinate.saturating_add(bins) as usize <= model.vocabulary;
        ensure!(
            fits,
            Model,
            "coord_vocab_shift {first_coordinate} and {bins} quantization_bins do not fit the vocabulary"
        );
        for (task, recipe, prompt, output) in self.each() {
            ensure!(
                (recipe.prompt as usize) < model.vocabulary,
                Model,
                "{task:?}'s vocab_id is outside the vocabulary"
            );
            let fits = output > 0 && output.saturating_add(prompt) <= model.max_length;
            ensure!(fits, Model, "{task:?}'s {output} tokens are none, or more than max_seq_len allows");
            recipe.sampling.validate().map_err(|error| Error::Model(format!("{task:?}'s {error}")))?;
        }
        let votes = |task: Segment| {
            (1..=MAX_SAMPLES).contains(&task.samples) && (0.0..=1.0).contains(&task.threshold)
        };
        ensure!(
            self.segment.is_none_or(votes),
            Model,
            "ensemble_num_samples or ensemble_threshold is out of range"
        );
        let margin = self.keypoints.and_then(|task| task.margin);
        ensure!(margin.is_none_or(|margin| margin >= 0.0), Model, "crop_to_bbox_pad_scale is negative");
        Ok(())
    }

    /// Refuses options that this model cannot follow.
    pub fn accept(&self, model: &Pix2Seq, options: &Options) -> Result<()> {
        options.sampling(Sampling::GREEDY).validate()?;
        let objects = (model.max_length - 1) / 5;
        let allowed = options.max_objects.is_none_or(|count| (1..=objects).contains(&count));
        ensure!(allowed, Options, "`max_objects` must be from 1 to {objects} for this model");
        let allowed = options.samples.is_none_or(|count| (1..=MAX_SAMPLES).contains(&count));
        ensure!(allowed, Options, "samples must be from 1 to {MAX_SAMPLES}");
        ensure!(
            options.samples.is_none() || options.wants(Task::Segment),
            Options,
            "samples only applies to the segment task"
        );
        let prompts_with_boxes = options.wants(Task::Segment) || options.wants(Task::Keypoints);
        ensure!(
            options.boxes.is_empty() || prompts_with_boxes,
            Options,
            "boxes only apply to the segment and keypoints tasks"
        );
        ensure!(
            options.classes.is_empty() || options.wants(Task::Detect),
            Options,
            "classes only filters detected objects"
        );
        for &(bounds @ [x0, y0, x1, y1], class_id) in &options.boxes {
            let is_used = class_id == PERSON || options.wants(Task::Segment);
            ensure!(
                is_used,
                Options,
                "only class {PERSON} has keypoints, and the box {bounds:?} is of class {class_id}"
            );
            let proper = x0 < x1 && y0 < y1 && bounds.iter().all(|value| value.is_finite());
            ensure!(proper, Options, "the box {bounds:?} needs x0 < x1 and y0 < y1");
        }
        Ok(())
    }
}
