//! What to ask of a model.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::error::ensure;

/// Something that a model can be prompted to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Task {
    /// Boxes with classes.
    Detect,
    /// A mask for each object.
    Segment,
    /// A pose for each object of class 1, which in COCO is a person.
    Keypoints,
    /// A sentence about the picture.
    Caption,
}

impl Task {
    pub(crate) const ALL: [Self; 4] = [Self::Detect, Self::Segment, Self::Keypoints, Self::Caption];
}

/// How many pictures go through the model together. A batch that is not full costs as much as a full one,
/// and in return a picture's result never depends on its neighbours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Batch {
    /// [`Model::batch_size`](crate::Model::batch_size) for the pictures of each call, or fewer if memory runs out.
    Auto,
    /// This many, or fewer if memory runs out.
    Preferred(usize),
    /// This many, or an error.
    Exact(usize),
}

/// Options for a prediction. Start from the default, and set what differs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    /// Masks and keypoints imply detection, unless there are `boxes`.
    pub tasks: Vec<Task>,
    /// The lowest score to keep; 0.5 by default.
    pub confidence: f32,
    /// The class ids to keep; all if empty.
    pub classes: Vec<u32>,
    /// Objects to generate, at five tokens each; by default the checkpoint's number.
    pub max_objects: Option<usize>,
    /// Ends detection after three objects in a row that the model confidently calls noise.
    pub stop_early: bool,
    /// Always takes the most probable token.
    pub greedy: bool,
    /// A temperature to use in place of each task's own; see [`Sampling`].
    pub temperature: Option<f32>,
    /// A top-k to use in place of each task's own.
    pub top_k: Option<u32>,
    /// A top-p to use in place of each task's own.
    pub top_p: Option<f32>,
    /// The seed for sampling. A token's random numbers depend only on this, its position and which of a mask's
    /// `samples` it belongs to.
    pub seed: u64,
    /// How many outlines to sample for each mask, which then vote on its pixels; by default the checkpoint's number.
    pub samples: Option<usize>,
    /// Objects to use instead of detecting: `[x0, y0, x1, y1]` in the picture's pixels, and a class id.
    pub boxes: Vec<([f32; 4], u32)>,
    /// Also looks at the picture in squares of this many pixels, to find objects that are too small or too many for
    /// one look. The prediction then has no `tokens`.
    pub tile: Option<u32>,
    /// How much of its side a tile shares with the next, from 0 to 0.9; 0.2 by default.
    pub overlap: f32,
    /// For [`Model::predict_batch`](crate::Model::predict_batch). With `tile`, an exact batch is of tiles.
    pub batch: Batch,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            tasks: vec![Task::Detect],
            confidence: 0.5,
            classes: vec![],
            max_objects: None,
            stop_early: false,
            greedy: false,
            temperature: None,
            top_k: None,
            top_p: None,
            seed: 0,
            samples: None,
            boxes: vec![],
            tile: None,
            overlap: 0.2,
            batch: Batch::Auto,
        }
    }
}

impl Options {
    pub(crate) fn wants(&self, task: Task) -> bool {
        match task {
            Task::Detect => self.boxes.is_empty() && self.tasks.iter().any(|&task| task != Task::Caption),
            other => self.tasks.contains(&other),
        }
    }

    /// Whether parts of the picture are cut out while the model runs, so that it must be kept until then.
    pub(crate) fn crops(&self) -> bool {
        self.tile.is_some() || self.wants(Task::Keypoints)
    }

    pub(crate) fn overrides_sampling(&self) -> bool {
        self.temperature.is_some() || self.top_k.is_some() || self.top_p.is_some()
    }

    /// A task's own sampling, with these options on top.
    pub(crate) fn sampling(&self, own: Sampling) -> Sampling {
        Sampling {
            temperature: if self.greedy { 0.0 } else { self.temperature.unwrap_or(own.temperature) },
            top_k: self.top_k.unwrap_or(own.top_k),
            top_p: self.top_p.unwrap_or(own.top_p),
        }
    }

    pub(crate) fn keeps(&self, class_id: u32, score: f32) -> bool {
        score >= self.confidence && (self.classes.is_empty() || self.classes.contains(&class_id))
    }
}

/// Options for [`Encoded::generate`](crate::Encoded::generate).
#[derive(Clone, Debug, PartialEq)]
pub struct Generation {
    /// The most tokens to add to each prompt.
    pub tokens: usize,
    /// Greedy by default.
    pub sampling: Sampling,
    /// Each prompt's random numbers depend only on this, the prompt's index and the position.
    pub seed: u64,
    /// Tokens that end a sequence. They are kept as its last.
    pub stop_tokens: Vec<u32>,
}

impl Generation {
    /// Greedy decoding of this many tokens.
    pub fn new(tokens: usize) -> Self {
        Self { tokens, sampling: Sampling::GREEDY, seed: 0, stop_tokens: vec![] }
    }
}

/// How the next token is drawn from the logits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sampling {
    /// Divides the logits. Zero is greedy.
    pub temperature: f32,
    /// Keeps this many of the best tokens. Zero keeps all.
    pub top_k: u32,
    /// Then keeps the best tokens whose probabilities add up to at most this, and always the best one.
    pub top_p: f32,
}

impl Sampling {
    /// Always the most probable token.
    pub const GREEDY: Self = Self { temperature: 0.0, top_k: 0, top_p: 1.0 };

    pub(crate) fn validate(self) -> Result<()> {
        let Self { temperature, top_p, .. } = self;
        ensure!(
            (0.0..=1e6).contains(&temperature),
            Options,
            "`temperature` is {temperature}; it must be from 0 to 1000000"
        );
        ensure!((0.0..=1.0).contains(&top_p), Options, "`top_p` is {top_p}; it must be from 0 to 1");
        Ok(())
    }
}
