//! Fine-tuning.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pix2seq_wgpu::train::{self as library, Event, Settings, Summary};
use pyo3::prelude::*;

use crate::background::{Job, notify};
use crate::errors::raise;
use crate::model::{open_device, tell_of_loading};

/// The keywords of Python's `train`.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Keywords {
    model: PathBuf,
    annotations: PathBuf,
    output: PathBuf,
    images: Option<PathBuf>,
    validate: Option<PathBuf>,
    validate_images: Option<PathBuf>,
    steps: Option<usize>,
    batch: usize,
    rate: Option<f32>,
    seed: u64,
    flip: bool,
    overwrite: bool,
    device: String,
}

enum News {
    /// The step, the steps in all, and the loss.
    Stepped(usize, usize, f32),
    Ended(Box<Summary>),
}

/// The losses, each validation's step and AP, and the paths of the log and the plot.
type Outcome = (Vec<f32>, Vec<(usize, f32)>, PathBuf, PathBuf);

/// If `progress` raises, or Ctrl-C is pressed, the state is saved before the exception goes on.
#[pyfunction]
pub fn train(
    py: Python,
    keywords: Keywords,
    checker: Option<PathBuf>,
    progress: &Bound<PyAny>,
) -> PyResult<Outcome> {
    let mut settings = Settings::new(keywords.model, keywords.annotations, keywords.output);
    (settings.images, settings.validate) = (keywords.images, keywords.validate);
    (settings.validate_images, settings.steps) = (keywords.validate_images, keywords.steps);
    (settings.batch, settings.rate, settings.seed) = (keywords.batch, keywords.rate, keywords.seed);
    (settings.flip, settings.overwrite) = (keywords.flip, keywords.overwrite);
    let (device, stop) = (open_device(py, &keywords.device, checker)?, Arc::new(AtomicBool::new(false)));

    let is_stopped = stop.clone();
    let mut job = Job::start(device.is_gpu(), 0, move |outbox| {
        let (mut total, mut loading) = (0, tell_of_loading());
        let summary = library::train(&settings, &device, |event| {
            match event {
                Event::Loading(progress) => loading(progress),
                Event::Note(line) => notify(line),
                Event::Started { steps, .. } => total = steps,
                Event::Stepped { step, loss } => _ = outbox.send(News::Stepped(step, total, loss)),
                _ => {}
            }
            if is_stopped.load(Relaxed) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        outbox.send(News::Ended(summary.map_err(raise)?.into()))
    })?;
    let mut follow = || loop {
        match job.next(py)?.expect("the work ends with a summary or an error") {
            News::Stepped(step, steps, loss) => {
                progress.call1((step, steps, loss)).and_then(|_| py.check_signals())?
            }
            News::Ended(summary) => return PyResult::Ok(summary),
        }
    };
    let outcome = follow();
    stop.store(true, Relaxed);
    while job.next(py)?.is_some() {}
    outcome.map(|summary| (summary.losses, summary.ap, summary.log, summary.plot))
}
