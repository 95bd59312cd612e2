//! Keeps a model busy: threads decode and resize the next pictures, and save the last ones, while it runs.
//! Memory is bounded in bytes, and results come out in the order of the inputs.
//!
//! ```
//! use pix2seq_wgpu::pipeline::Pipeline;
//! use pix2seq_wgpu::{Error, Model, Options};
//!
//! let paths = vec![std::path::PathBuf::from("examples/shapes.png")];
//! Pipeline::new(Model::load("shapes")?, Options::default(), Some(paths.len())).run(paths, |path, done| {
//!     println!("{}: {} objects", path.display(), done?.prediction.detections.len());
//!     Ok::<(), Error>(())
//! })?;
//! # Ok::<(), Error>(())
//! ```

mod budget;
mod save;
mod source;
#[cfg(feature = "video")]
mod stream;
mod workers;

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;

use budget::{Budget, Share};
pub use save::{save_attention, save_crops, save_drawn, save_frame};
pub use source::Source;
#[cfg(feature = "video")]
pub use stream::Stream;
use workers::{Pending, Workers};

use crate::picture::{Header, Picture};
use crate::{Batch, Error, Input, Model, Options, Prediction, Result};

const MAX_WORKERS: usize = 12;
/// For the pictures that are being decoded or drawn on. A larger one is worked on alone.
const WORKING_BYTES: usize = 1200 << 20;
/// For pictures that wait to be drawn on. Past this, they are decoded a second time.
const KEPT_BYTES: usize = 256 << 20;
/// For pictures that wait to be cropped for keypoints or tiles. Past this, batches run before they are full.
const CROPPED_BYTES: usize = 400 << 20;

/// One picture's result.
#[derive(Debug)]
#[non_exhaustive]
pub struct Done {
    /// What the model found.
    pub prediction: Prediction,
    /// See [`Picture::bits_used`].
    pub bits_used: Option<u8>,
    /// What saving had to say that is no failure, such as [`Error::Kept`].
    pub remarks: Vec<Error>,
}

type Save<S> = dyn Fn(&S, Option<&Picture>, &Prediction) -> Result<Vec<Error>> + Send + Sync;

/// A model and its options, set up for a run over many pictures.
pub struct Pipeline<S> {
    model: Arc<Model>,
    options: Options,
    count: Option<usize>,
    saver: Option<Saver<S>>,
    working: Arc<Budget>,
    kept: Arc<Budget>,
}

struct Saver<S> {
    needs_pictures: bool,
    save: Box<Save<S>>,
}

/// What stays of a picture while the model runs.
struct Waiting {
    header: Option<Header>,
    bits_used: Option<u8>,
    kept: Option<(Picture, Option<Share>)>,
}

/// A picture as the model takes it, and the memory that it holds.
type Prepared = (Input, Option<Share>);

enum Message<S> {
    Picture(Pending<S, (Prepared, Waiting)>),
    /// No more pictures come until those before have run.
    Flush,
    End,
}

/// One batch's sources, with an input for each that loaded.
struct Gathered<S> {
    sources: Vec<(S, Result<Waiting>)>,
    inputs: Vec<Input>,
    shares: Vec<Share>,
    is_flushed: bool,
    is_last: bool,
}

fn rgb_bytes([width, height]: [u32; 2]) -> usize {
    3 * width as usize * height as usize
}

impl<S: Source> Pipeline<S> {
    /// `count` sizes the batches. None is for a stream, whose pictures are answered without waiting for more.
    /// Batch sizes round differently, so give each part of a divided job the count of the whole.
    pub fn new(model: impl Into<Arc<Model>>, options: Options, count: Option<usize>) -> Self {
        let (working, kept) = (Budget::new(WORKING_BYTES), Budget::new(KEPT_BYTES));
        Self { model: model.into(), options, count, saver: None, working, kept }
    }

    /// Has `save` write each picture's files, on a worker thread, before its result comes out. It gets the picture
    /// if `needs_pictures`, and returns [`Done::remarks`].
    #[must_use]
    pub fn saving(
        self,
        needs_pictures: bool,
        save: impl Fn(&S, Option<&Picture>, &Prediction) -> Result<Vec<Error>> + Send + Sync + 'static,
    ) -> Self {
        Self { saver: Some(Saver { needs_pictures, save: Box::new(save) }), ..self }
    }

    /// `emit` gets each picture's result, or its own error. An error from `emit` or from the device ends the run.
    pub fn run<E: From<Error> + Send>(
        mut self,
        sources: impl IntoIterator<Item = S, IntoIter: Send + 'static>,
        mut emit: impl FnMut(S, Result<Done>) -> Result<(), E> + Send,
    ) -> Result<(), E> {
        let batch = match self.options.batch {
            Batch::Exact(size) | Batch::Preferred(size) => size,
            Batch::Auto => {
                let size = self.model.batch_size(self.count.unwrap_or(1), &self.options);
                self.options.batch = Batch::Preferred(size);
                size
            }
        };
        self.model.check(&self.options)?;
        let threads = thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
        let (this, workers) = (Arc::new(self), Workers::start(threads));
        let (loading, loaded) = sync_channel(batch + threads);
        let (saving, saved) = sync_channel::<Receiver<_>>(batch + threads);
        let stop = loading.clone();
        this.feed(sources.into_iter(), workers.clone(), loading);

        thread::scope(|scope| {
            let emitter = scope.spawn(move || {
                let emitted = saved.iter().flatten().try_for_each(|(source, result)| emit(source, result));
                // Wakes the model's thread, should it be waiting for a stream.
                _ = stop.try_send(Message::End);
                emitted
            });
            let predicted = this.predict(loaded, batch, &workers, saving);
            emitter.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            Ok(predicted?)
        })
    }

    /// Starts loading the sources in order. Its thread is never joined, since it may be waiting on a stream, and it
    /// holds the model weakly, so as not to keep the GPU open.
    fn feed(
        self: &Arc<Self>,
        mut sources: impl Iterator<Item = S> + Send + 'static,
        workers: Workers,
        loading: SyncSender<Message<S>>,
    ) {
        let (weak, cropped) =
            (Arc::downgrade(self), self.options.crops().then(|| Budget::new(CROPPED_BYTES)));
        thread::spawn(move || {
            sources.try_for_each(|source| {
                let share = cropped.as_ref().map(|budget| {
                    let bytes = source.header().map_or(0, |header| rgb_bytes(header.size));
                    budget.try_take(bytes).unwrap_or_else(|| {
                        _ = loading.send(Message::Flush);
                        budget.take(bytes)
                    })
                });
                let weak = weak.clone();
                loading.send(Message::Picture(workers.run(source, move |source| {
                    let this = weak.upgrade().ok_or_else(|| Error::Options("the run has ended".into()))?;
                    this.load(source).map(|(input, waiting)| ((input, share), waiting))
                })))
            })?;
            loading.send(Message::End)
        });
    }

    fn load(&self, source: &S) -> Result<(Input, Waiting)> {
        let header = source.header();
        let _working = self.working.take(header.map_or(0, |header| header.decoding_bytes));
        let picture = source.load()?;
        let mut input = self.model.prepare(&picture.pixels, &self.options)?;
        if let Some(objects) = source.objects(&picture)? {
            input = input.with_objects(objects);
        }
        let (bits_used, is_needed) =
            (picture.bits_used, self.saver.as_ref().is_some_and(|saver| saver.needs_pictures));
        let share = is_needed.then(|| self.kept.try_take(picture.pixels.as_bytes().len())).flatten();
        let kept = (share.is_some() || (is_needed && header.is_none())).then_some((picture, share));
        Ok((input, Waiting { header, bits_used, kept }))
    }

    fn save(&self, source: &S, waiting: Waiting, prediction: Prediction) -> Result<Done> {
        let remarks = match &self.saver {
            Some(Saver { needs_pictures: true, save }) => {
                // The picture, a copy to draw on, and that copy's file.
                let bytes = 3 * rgb_bytes([prediction.width, prediction.height]);
                let _working =
                    self.working.take(bytes.max(waiting.header.map_or(0, |header| header.decoding_bytes)));
                let (picture, _kept) =
                    waiting.kept.map_or_else(|| source.load().map(|picture| (picture, None)), Ok)?;
                save(source, Some(&picture), &prediction)?
            }
            Some(Saver { save, .. }) => save(source, None, &prediction)?,
            None => vec![],
        };
        Ok(Done { prediction, bits_used: waiting.bits_used, remarks })
    }

    fn predict(
        self: &Arc<Self>,
        loaded: Receiver<Message<S>>,
        batch: usize,
        workers: &Workers,
        saving: SyncSender<Pending<S, Done>>,
    ) -> Result<()> {
        // Only a GPU uploads, and a stream's pictures must not wait for later ones.
        let looks_ahead = self.count.is_some() && self.model.device().is_gpu();
        let mut next = Some(self.gather(&loaded, batch));
        while let Some(Gathered { sources, inputs, shares, is_flushed, is_last }) = next.take() {
            next = (looks_ahead && !is_last && !is_flushed).then(|| self.gather(&loaded, batch));
            let upcoming = next.as_ref().map_or(&[][..], |next| &next.inputs);
            let mut predictions =
                self.model.predict_batch_before(&inputs, upcoming, &self.options)?.into_iter();
            drop((inputs, shares));
            for (source, waiting) in sources {
                let result = waiting
                    .and_then(|waiting| Ok((waiting, predictions.next().expect("one for each input")?)));
                let this = self.clone();
                let finish =
                    move |source: &S| result.and_then(|(waiting, found)| this.save(source, waiting, found));
                if saving.send(workers.run(source, finish)).is_err() {
                    return Ok(());
                }
            }
            next = next.or_else(|| (!is_last).then(|| self.gather(&loaded, batch)));
        }
        Ok(())
    }

    fn gather(&self, loaded: &Receiver<Message<S>>, batch: usize) -> Gathered<S> {
        let mut gathered =
            Gathered { sources: vec![], inputs: vec![], shares: vec![], is_flushed: false, is_last: false };
        while gathered.inputs.len() < batch && gathered.sources.len() < 2 * batch {
            let waits = self.count.is_some() || gathered.sources.is_empty();
            let next =
                if waits { Some(loaded.recv().unwrap_or(Message::End)) } else { loaded.try_recv().ok() };
            gathered.is_last = matches!(next, Some(Message::End));
            gathered.is_flushed = matches!(next, Some(Message::Flush));
            let Some(Message::Picture(pending)) = next else { break };
            let Ok((source, result)) = pending.recv() else { break };
            let waiting = result.map(|((input, share), waiting)| {
                gathered.inputs.push(input);
                gathered.shares.extend(share);
                waiting
            });
            gathered.sources.push((source, waiting));
        }
        gathered
    }
}
