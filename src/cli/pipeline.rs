//! Keeps the model busy: threads decode and resize the next pictures, and save the last ones, while it runs.
//! Every queue is bounded, so memory stays flat, and results come out in the order of the inputs.

use std::path::PathBuf;
use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::{Result, anyhow};
use pix2seq_wgpu::image::{DynamicImage, ImageFormat};
use pix2seq_wgpu::{Batch, Error, Input, Model, Options, Prediction, picture};

/// Each may hold a decoded photo.
const MAX_WORKERS: usize = 12;
/// Decoded pixels that a batch may keep for drawing. Past this, pictures are decoded a second time.
const KEPT_PIXELS: usize = 32_000_000;

pub struct Job {
    pub id: u64,
    pub path: PathBuf,
    /// What went wrong in finding it.
    pub fault: Option<String>,
}

/// A picture as it waits to be drawn on.
pub struct Original {
    bytes: Vec<u8>,
    decoded: Option<DynamicImage>,
}

impl Original {
    pub fn decode(self) -> Result<(DynamicImage, ImageFormat)> {
        let picture = self.decoded.map_or_else(|| picture::decode(&self.bytes), Ok)?;
        Ok((picture, pix2seq_wgpu::image::guess_format(&self.bytes)?))
    }
}

/// Writes one picture's files, on a worker thread.
pub type Save = Arc<dyn Fn(&Job, Option<Original>, &Prediction) -> Result<()> + Send + Sync>;

pub struct Pipeline {
    pub model: Arc<Model>,
    pub options: Options,
    /// None for a stream, whose pictures are answered without waiting for more.
    pub count: Option<usize>,
    pub keeps_originals: bool,
    pub save: Save,
}

type Task = Box<dyn FnOnce() + Send>;
type Loaded = (Input, Option<Original>);
type Pending<T> = Receiver<(Job, Result<T>)>;

/// One batch's jobs, with an input for each that loaded.
#[derive(Default)]
struct Gathered {
    jobs: Vec<(Job, Result<Option<Original>>)>,
    inputs: Vec<Input>,
    is_last: bool,
}

/// Threads that run tasks in order of arrival, and end when the last handle is dropped.
#[derive(Clone)]
struct Workers(Sender<Task>);

impl Workers {
    fn start(count: usize) -> Self {
        let (sender, receiver) = channel::<Task>();
        let receiver = Arc::new(Mutex::new(receiver));
        for _ in 0..count {
            let receiver = receiver.clone();
            let next = move || receiver.lock().ok()?.recv().ok();
            thread::spawn(move || std::iter::from_fn(next).for_each(|task| task()));
        }
        Self(sender)
    }

    fn run<T: Send + 'static>(
        &self,
        job: Job,
        task: impl FnOnce(&Job) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        let (sender, receiver) = sync_channel(1);
        let task = move || {
            // One file that trips up a decoder must not end a run of thousands.
            let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| task(&job)));
            _ = sender.send((
                job,
                result.unwrap_or_else(|_| Err(anyhow!("the picture library failed on this file"))),
            ));
        };
        self.0.send(Box::new(task)).expect("workers outlive their handles");
        receiver
    }
}

impl Pipeline {
    /// `emit` gets each picture's result, or its own error; an error from `emit` ends the run.
    pub fn run(
        mut self,
        jobs: impl Iterator<Item = Job> + Send + 'static,
        mut emit: impl FnMut(Job, Result<Prediction>) -> Result<()> + Send,
    ) -> Result<()> {
        let batch = match self.options.batch {
            Batch::Exact(size) | Batch::Preferred(size) => size,
            Batch::Auto => {
                let size = self.model.batch_size(self.count.unwrap_or(1), &self.options);
                self.options.batch = Batch::Preferred(size);
                size
            }
        };
        let threads = thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
        let (this, workers) = (Arc::new(self), Workers::start(threads));
        let (loading, loaded) = sync_channel(batch + threads);
        let (saving, saved) = sync_channel::<Receiver<_>>(batch + threads);

        // Never joined, since it may be waiting on stdin. It holds the model weakly, so as not to keep the GPU open.
        let (weak, loaders) = (Arc::downgrade(&this), workers.clone());
        let start = move |job| {
            let weak = weak.clone();
            loaders.run(job, move |job| {
                weak.upgrade().ok_or_else(|| anyhow!("the run has ended"))?.load(job, batch)
            })
        };
        let stop = loading.clone();
        thread::spawn(move || {
            jobs.map(start).map(Some).chain([None]).try_for_each(|pending| loading.send(pending))
        });

        thread::scope(|scope| {
            let emitter = scope.spawn(move || {
                let emitted = saved.iter().flatten().try_for_each(|(job, result)| emit(job, result));
                // Wakes the model's thread, should it be waiting for a line of stdin.
                _ = stop.try_send(None);
                emitted
            });
            let predicted = this.predict(loaded, batch, &workers, saving);
            emitter.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(predicted)
        })
    }

    fn load(&self, job: &Job, batch: usize) -> Result<Loaded> {
        if let Some(fault) = &job.fault {
            return Err(anyhow!("{fault}"));
        }
        let bytes = picture::read(&job.path).map_err(|error| match error {
            Error::Io { cause, .. } => anyhow!("{cause}"),
            other => other.into(),
        })?;
        let decoded = picture::decode(&bytes)?;
        let input = self.model.prepare(&decoded, &self.options)?;
        let is_small = decoded.width() as usize * decoded.height() as usize * batch <= KEPT_PIXELS;
        Ok((input, self.keeps_originals.then(|| Original { bytes, decoded: is_small.then_some(decoded) })))
    }

    /// `loaded` ends with a `None`.
    fn predict(
        &self,
        loaded: Receiver<Option<Pending<Loaded>>>,
        batch: usize,
        workers: &Workers,
        saving: SyncSender<Pending<Prediction>>,
    ) -> Result<()> {
        // Only a GPU uploads, and a stream's pictures must not wait for later ones.
        let looks_ahead = self.count.is_some() && self.model.device().is_gpu();
        let mut next = Some(self.gather(&loaded, batch));
        while let Some(Gathered { jobs, inputs, is_last }) = next.take() {
            next = (looks_ahead && !is_last).then(|| self.gather(&loaded, batch));
            let upcoming = next.as_ref().map_or(&[][..], |next| &next.inputs);
            let mut predictions =
                self.model.predict_batch_before(&inputs, upcoming, &self.options)?.into_iter();
            for (job, original) in jobs {
                let result = original
                    .and_then(|original| Ok((predictions.next().expect("one for each input")?, original)));
                let save = self.save.clone();
                let finish = move |job: &Job| {
                    result.and_then(|(prediction, original)| {
                        save(job, original, &prediction).map(|()| prediction)
                    })
                };
                if saving.send(workers.run(job, finish)).is_err() {
                    return Ok(());
                }
            }
            next = next.or_else(|| (!is_last).then(|| self.gather(&loaded, batch)));
        }
        Ok(())
    }

    fn gather(&self, loaded: &Receiver<Option<Pending<Loaded>>>, batch: usize) -> Gathered {
        let mut gathered = Gathered::default();
        while gathered.inputs.len() < batch && gathered.jobs.len() < 2 * batch {
            let waits = self.count.is_some() || gathered.jobs.is_empty();
            let next = if waits { loaded.recv().ok() } else { loaded.try_recv().ok() };
            gathered.is_last = matches!(next, Some(None)) || (waits && next.is_none());
            let Some((job, result)) = next.flatten().and_then(|pending| pending.recv().ok()) else { break };
            let original = result.map(|(input, original)| {
                gathered.inputs.push(input);
                original
            });
            gathered.jobs.push((job, original));
        }
        gathered
    }
}
