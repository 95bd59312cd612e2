//! Fine-tunes a Pix2Seq model to detect your own classes. It needs the `train` feature.
//!
//! ```no_run
//! use std::ops::ControlFlow;
//!
//! use pix2seq_wgpu::train::{Event, Settings, train};
//! use pix2seq_wgpu::{Device, DeviceChoice};
//!
//! let mut settings = Settings::new("resnet-640", "train.json", "mine.safetensors");
//! settings.images = Some("photos".into());
//! let summary = train(&settings, &Device::open(DeviceChoice::Auto)?, |event| {
//!     if let Event::Validated { step, ap } = event {
//!         println!("AP {ap:.3} after {step} steps");
//!     }
//!     ControlFlow::Continue(())
//! })?;
//! assert!(summary.is_finished());
//! # Ok::<(), pix2seq_wgpu::Error>(())
//! ```

mod classes;
mod data;
mod examples;
mod history;
mod learner;
mod plot;
mod recipe;
mod run;
mod sequence;
mod state;
#[cfg(test)]
mod tests;
mod validation;

use std::ops::ControlFlow;
use std::path::PathBuf;

use crate::error::ensure;
use crate::{Device, Labels, Progress, Result};

const MAX_STEPS: usize = 10_000_000;
const MAX_BATCH: usize = 4096;

/// What to train, on what, and how. [`Settings::new`] gives the defaults.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The model to start from: anything that [`ModelFile::resolve`](crate::ModelFile::resolve) takes.
    pub model: PathBuf,
    /// COCO's JSON, or a YOLO dataset's `data.yaml`.
    pub annotations: PathBuf,
    /// The converted file to write. The log, the plot and the saved state go beside it.
    pub output: PathBuf,
    /// The folder of the pictures. A YOLO dataset names its own.
    pub images: Option<PathBuf>,
    /// Annotations to measure AP on. By default they are a YOLO dataset's `val`, or else some pictures are held back.
    pub validate: Option<PathBuf>,
    /// The folder of those pictures, if it is not `images`.
    pub validate_images: Option<PathBuf>,
    /// By default, enough to see each picture 20 times, and at least 1,500.
    pub steps: Option<usize>,
    /// Pictures in a step; 32 by default. Those that do not fit in memory together take turns.
    pub batch: usize,
    /// The peak learning rate. The default suits the model and the batch.
    pub rate: Option<f32>,
    /// Decides the pictures' order and their augmentation.
    pub seed: u64,
    /// Whether to mirror half of the pictures, which is the default.
    pub flip: bool,
    /// Whether to replace files that this program did not write, and the saved state of a different run.
    pub overwrite: bool,
}

impl Settings {
    /// The defaults, for these three paths.
    pub fn new(
        model: impl Into<PathBuf>,
        annotations: impl Into<PathBuf>,
        output: impl Into<PathBuf>,
    ) -> Self {
        Self {
            model: model.into(),
            annotations: annotations.into(),
            output: output.into(),
            images: None,
            validate: None,
            validate_images: None,
            steps: None,
            batch: recipe::USUAL_BATCH,
            rate: None,
            seed: 0,
            flip: true,
            overwrite: false,
        }
    }

    fn check(&self) -> Result<()> {
        let has_steps = self.steps.is_none_or(|steps| (1..=MAX_STEPS).contains(&steps));
        ensure!(has_steps, Options, "`steps` must be from 1 to {MAX_STEPS}");
        ensure!((1..=MAX_BATCH).contains(&self.batch), Options, "`batch` must be from 1 to {MAX_BATCH}");
        let has_rate = self.rate.is_none_or(|rate| rate > 0.0 && rate.is_finite());
        ensure!(has_rate, Options, "`rate` must be a number above 0");
        // The log and the state go beside it, so it cannot be a device. A folder gets its own message later.
        let is_device = self.output.metadata().is_ok_and(|kind| !kind.is_file() && !kind.is_dir());
        let is_file = !is_device && !self.output.to_string_lossy().ends_with(std::path::is_separator);
        ensure!(
            is_file,
            Options,
            "{} is not a file; name one, such as mine.safetensors",
            self.output.display()
        );
        let is_used = self.validate.is_some() || self.validate_images.is_none();
        ensure!(is_used, Options, "`validate_images` only applies with `validate`");
        Ok(())
    }

    /// A file beside the output, such as `mine.training.csv` for `mine.safetensors`.
    fn beside(&self, extension: &str) -> PathBuf {
        let is_usual = self.output.extension().is_some_and(|end| end == "safetensors");
        let stem = if is_usual { self.output.with_extension("") } else { self.output.clone() };
        stem.with_added_extension(format!("training.{extension}"))
    }
}

/// What training is doing.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A published model is being fetched.
    Loading(Progress<'a>),
    /// Something to tell the user, as one line.
    Note(&'a str),
    /// The steps begin.
    Started {
        /// The steps that an earlier run did; 0 unless this one continues it.
        step: usize,
        /// The steps in all.
        steps: usize,
    },
    /// A step is done.
    Stepped {
        /// The steps so far.
        step: usize,
        /// Its mean cross-entropy.
        loss: f32,
    },
    /// The validation pictures are being run.
    Validating {
        /// Those so far.
        done: usize,
        /// Those in all.
        pictures: usize,
    },
    /// They have been scored.
    Validated {
        /// The steps so far.
        step: usize,
        /// COCO's AP for boxes, from 0 to 1.
        ap: f32,
    },
}

/// How a run went. A continued run's figures cover the earlier steps too, except for the time.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// The steps of the whole run.
    pub steps: usize,
    /// The loss of each step that is done.
    pub losses: Vec<f32>,
    /// The number of steps and the AP at each validation. It is empty if there was nothing to validate on.
    pub ap: Vec<(usize, f32)>,
    /// The mean time of a step, with its share of preparing pictures, and without validation or saving.
    pub step_seconds: Option<f64>,
    /// The new model's classes.
    pub labels: Labels,
    /// The new model, unless the run was stopped.
    pub model: Option<PathBuf>,
    /// A CSV file with a row for each step.
    pub log: PathBuf,
    /// An SVG picture of the loss and the AP.
    pub plot: PathBuf,
}

impl Summary {
    /// Whether every step is done and the model is written. If not, the same settings continue the run.
    pub fn is_finished(&self) -> bool {
        self.model.is_some()
    }
}

/// Trains a model and writes it to the settings' output, continuing an unfinished run if there is one.
///
/// `progress` is called on this thread. Once it returns `Break`, training saves its state and returns early.
pub fn train(
    settings: &Settings,
    device: &Device,
    mut progress: impl FnMut(Event) -> ControlFlow<()>,
) -> Result<Summary> {
    settings.check()?;
    run::run(settings, device, &mut Listener { progress: &mut progress, wants_to_stop: false })
}

/// The caller's callback, and whether it has asked to stop.
struct Listener<'a> {
    progress: &'a mut dyn FnMut(Event) -> ControlFlow<()>,
    wants_to_stop: bool,
}

impl Listener<'_> {
    fn tell(&mut self, event: Event) {
        self.wants_to_stop |= (self.progress)(event).is_break();
    }

    fn note(&mut self, line: impl AsRef<str>) {
        self.tell(Event::Note(line.as_ref()));
    }
}

/// A number with its noun, such as `1 picture` or `2 pictures`.
fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
