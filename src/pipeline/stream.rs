//! Runs a model over a video's frames.

use std::borrow::Borrow;
use std::collections::VecDeque;

use image::DynamicImage;
use rayon::prelude::*;

use crate::video::Frame;
use crate::{Batch, Input, Model, Options, Prediction, Result, Tracker};

/// For the frames of one batch. Up to three batches are held at once.
const BATCH_BYTES: usize = 256 << 20;

type Recall = dyn FnMut(u64) -> Result<Option<Prediction>> + Send;

/// An iterator over frames with what a model finds in them, in order. Each frame's tokens are drafts for the next,
/// which saves passes and changes no result. It takes a frame only when it is about to need it, so that a live source
/// stays current. It ends after its first error.
///
/// ```
/// use pix2seq_wgpu::pipeline::Stream;
/// use pix2seq_wgpu::{Model, Options, picture, video};
///
/// let (model, picture) = (Model::load("shapes")?, picture::open("examples/shapes.png")?);
/// // Or `Video::open(Origin::new("clip.mp4")?, Reading::default())?`.
/// let frames = video::frames([picture.clone(), picture], 25.0);
/// for result in Stream::new(&model, frames, Options::default()).tracking() {
///     let (frame, prediction) = result?;
///     println!("{} s: {:?}", frame.moment.time, prediction.detections[0].track_id);
/// }
/// # Ok::<(), pix2seq_wgpu::Error>(())
/// ```
pub struct Stream<M, I> {
    model: M,
    options: Options,
    source: Source<I>,
    tracker: Option<Tracker>,
    drafts: Vec<u32>,
    /// The next batch, if it was prepared while the last one ran.
    upcoming: Option<Prepared>,
    ready: VecDeque<Result<(Frame, Prediction)>>,
}

struct Source<I> {
    /// None once they have ended.
    frames: Option<I>,
    expected: usize,
    recall: Option<Box<Recall>>,
    /// Settled by the first frame's size.
    batch: Option<usize>,
}

#[derive(Default)]
struct Prepared {
    /// Each with its prediction, if that was recalled. Only the last can be an error.
    frames: Vec<Result<(Frame, Option<Prediction>)>>,
    /// For the others.
    inputs: Vec<Input>,
}

impl<M: Borrow<Model>, I: Iterator<Item = Result<Frame>>> Stream<M, I> {
    /// `model` is a [`Model`], a reference or an `Arc`. Frames are batched only if the iterator knows how many it has.
    pub fn new(model: M, frames: impl IntoIterator<IntoIter = I>, options: Options) -> Self {
        let frames = frames.into_iter();
        let source =
            Source { expected: frames.size_hint().0, frames: Some(frames), recall: None, batch: None };
        Self { model, options, source, tracker: None, drafts: vec![], upcoming: None, ready: VecDeque::new() }
    }

    /// Says about how many frames there are, as [`Video::expected_frames`](crate::video::Video::expected_frames)
    /// does, so that they can be batched.
    #[must_use]
    pub fn expecting(mut self, frames: Option<usize>) -> Self {
        self.source.expected = frames.unwrap_or(0);
        self
    }

    /// Gives each object a [`track_id`](crate::Detection::track_id).
    #[must_use]
    pub fn tracking(self) -> Self {
        Self { tracker: Some(Tracker::default()), ..self }
    }

    /// Asks for each frame's prediction by its number, and runs the model only where there is none. Recalled frames are
    /// tracked too, so a resumed run goes on with the ids that it had.
    #[must_use]
    pub fn recalling(
        mut self,
        recall: impl FnMut(u64) -> Result<Option<Prediction>> + Send + 'static,
    ) -> Self {
        self.source.recall = Some(Box::new(recall));
        self
    }

    /// If it is [tracking](Stream::tracking), the tracker, which has seen the frames that have come out.
    pub fn tracker(&self) -> Option<&Tracker> {
        self.tracker.as_ref()
    }

    fn run_batch(&mut self) -> Result<()> {
        let (model, source) = (self.model.borrow(), &mut self.source);
        let Prepared { frames, inputs } =
            self.upcoming.take().map_or_else(|| source.prepare(model, &self.options), Ok)?;
        let inputs: Vec<_> = inputs.into_iter().map(|input| input.with_drafts(&self.drafts)).collect();
        let batch = source.batch.unwrap_or(1);
        let options = match self.options.batch {
            Batch::Auto => Options { batch: Batch::Preferred(batch), ..self.options.clone() },
            _ => self.options.clone(),
        };
        let predict = || model.predict_batch(&inputs, &options);
        // The CPU is free to prepare the next frames while a GPU works, but those of a live source would grow stale.
        let found = if model.device().is_gpu() && source.expected > 1 {
            std::thread::scope(|scope| {
                let found = scope.spawn(predict);
                let failed = |error| Prepared { frames: vec![Err(error)], inputs: vec![] };
                self.upcoming = Some(source.prepare(model, &self.options).unwrap_or_else(failed));
                found.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        } else {
            predict()
        };
        let mut found = found?.into_iter();
        for frame in frames {
            let (frame, recalled) = frame?;
            let prediction = recalled.map_or_else(|| found.next().expect("one for each input"), Ok)?;
            self.drafts.clone_from(&prediction.tokens);
            self.ready.push_back(Ok((frame, prediction)));
        }
        Ok(())
    }
}

impl<I: Iterator<Item = Result<Frame>>> Source<I> {
    fn prepare(&mut self, model: &Model, options: &Options) -> Result<Prepared> {
        let mut frames = vec![];
        while frames.len() < self.batch.unwrap_or(1) {
            let Some(frame) = self.frames.as_mut().and_then(Iterator::next) else {
                self.frames = None;
                break;
            };
            frames.push(frame.and_then(|frame| {
                self.batch.get_or_insert_with(|| {
                    match options.batch {
                        Batch::Exact(size) | Batch::Preferred(size)
                            if options.tile.is_none() && !frame.moment.is_live =>
                        {
                            size
                        }
                        _ => model
                            .batch_size(self.expected.max(1), options)
                            .min(BATCH_BYTES / frame.pixels.len().max(1)),
                    }
                    .max(1)
                });
                let recalled = self.recall.as_mut().map_or(Ok(None), |recall| recall(frame.moment.frame))?;
                Ok((frame, recalled))
            }));
            self.frames.take_if(|_| frames.last().is_some_and(Result::is_err));
        }
        let prepare = |frame: &mut Frame| {
            let picture = DynamicImage::from(std::mem::take(&mut frame.pixels));
            let input = model.prepare(&picture, options);
            frame.pixels = picture.into_rgb8();
            input
        };
        let unknown = frames.par_iter_mut().flatten().filter(|(_, recalled)| recalled.is_none());
        let inputs = unknown.map(|(frame, _)| prepare(frame)).collect::<Result<_>>()?;
        Ok(Prepared { frames, inputs })
    }
}

impl<M: Borrow<Model>, I: Iterator<Item = Result<Frame>>> Iterator for Stream<M, I> {
    type Item = Result<(Frame, Prediction)>;

    fn next(&mut self) -> Option<Self::Item> {
        let has_more = self.source.frames.is_some() || self.upcoming.is_some();
        if self.ready.is_empty()
            && has_more
            && let Err(error) = self.run_batch()
        {
            (self.source.frames, self.upcoming) = (None, None);
            self.ready.push_back(Err(error));
        }
        let mut next = self.ready.pop_front()?;
        if let (Some(tracker), Ok((frame, prediction))) = (&mut self.tracker, &mut next) {
            tracker.update(frame.moment.time, &mut prediction.detections);
        }
        Some(next)
    }
}
