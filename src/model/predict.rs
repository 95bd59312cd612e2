//! Runs the tasks over batches of pictures, and recovers from overflow and from lack of memory.

use std::sync::atomic::Ordering::Relaxed;

use image::DynamicImage;

use super::{Input, Model};
use crate::checkpoint::Family;
use crate::error::ensure;
use crate::graph::sequence::Record;
use crate::runtime::{Choices, Engine, Session, Shape};
use crate::tasks::{
    Context, Recipes, caption, detect, detr, finite, keypoints, passes, probabilities, segment, tokens,
};
use crate::{Batch, Error, Options, Prediction, Result, Task};

/// One picture's share of what was generated for its batch.
struct Generated<'a> {
    objects: Option<&'a [Record]>,
    caption: Option<&'a [Record]>,
}

impl Model {
    /// Runs the options' tasks on one picture.
    pub async fn predict_async(&self, picture: &DynamicImage, options: &Options) -> Result<Prediction> {
        self.predict_batch_async(&[self.prepare(picture, options)?], options).await?.remove(0)
    }

    /// Runs the options' tasks on many pictures. The outer error is the model's or the device's,
    /// and each inner one is a single picture's.
    pub async fn predict_batch_async(
        &self,
        inputs: &[Input],
        options: &Options,
    ) -> Result<Vec<Result<Prediction>>> {
        self.predict_batch_before_async(inputs, &[], options).await
    }

    /// Like [`Model::predict_batch_async`], for a caller who knows the next call's pictures. Those in `upcoming` are
    /// uploaded while the GPU works on `inputs`, so that the next call starts at once.
    pub async fn predict_batch_before_async(
        &self,
        inputs: &[Input],
        upcoming: &[Input],
        options: &Options,
    ) -> Result<Vec<Result<Prediction>>> {
        self.check(options)?;
        for input in inputs {
            let fits = match self.family() {
                Family::Pix2Seq(model, _) => shape(input, 1).size == model.image_size,
                Family::Detr(model) => input.frame.padded == detr::input_size(model, input.frame.original),
            };
            let whole = input.picture.is_some() || !options.crops();
            ensure!(fits && whole, Options, "a picture was prepared for another model or other tasks");
            let takes_objects = options.wants(Task::Segment) || options.wants(Task::Keypoints);
            ensure!(
                input.objects.is_none() || takes_objects,
                Options,
                "boxes only apply to the segment and keypoints tasks"
            );
            self.check_classes(input.objects.iter().flatten().map(|object| &object.class_id))?;
        }

        let Some(tile) = options.tile else { return self.predict_whole(inputs, upcoming, options).await };
        let mut results = vec![];
        for input in inputs {
            results.push(own_fault(self.predict_tiled(input, tile, options).await)?);
        }
        Ok(results)
    }

    /// Looks at each input once, as it was prepared.
    pub(super) async fn predict_whole(
        &self,
        inputs: &[Input],
        upcoming: &[Input],
        options: &Options,
    ) -> Result<Vec<Result<Prediction>>> {
        let mut results = Vec::with_capacity(inputs.len());
        while results.len() < inputs.len() {
            let batch = match options.batch {
                Batch::Exact(size) => size,
                Batch::Preferred(size) if self.batch_size(2, options) > 1 => {
                    size.min(self.batch_ceiling.load(Relaxed))
                }
                _ => self.batch_size(inputs.len(), options),
            };
            let (now, later) = inputs[results.len()..].split_at(batch.min(inputs.len() - results.len()));
            let later = if later.is_empty() { upcoming } else { later };
            let attempt = async {
                let mut session =
                    self.engine.session(shape(&now[0], batch), self.choices(batch).await?).await?;
                encode(&mut session, now, &later[..batch.min(later.len())]).await?;
                self.decode((&self.engine, &mut session), now, options).await
            };
            match attempt.await {
                Ok(predictions) => results.extend(predictions),
                Err(Error::OutOfMemory(_)) if batch > 1 && !matches!(options.batch, Batch::Exact(_)) => {
                    self.engine.release();
                    self.batch_ceiling.fetch_min(batch / 2, Relaxed);
                }
                Err(error) => return Err(error),
            }
        }

        for (input, result) in inputs.iter().zip(&mut results) {
            if let Some(wide) = matches!(result, Err(Error::NonFinite)).then(|| self.wide()).flatten() {
                let (mut session, inputs) =
                    (wide.session(shape(input, 1), Choices::default()).await?, std::slice::from_ref(input));
                encode(&mut session, inputs, &[]).await?;
                *result = self.decode((wide, &mut session), inputs, options).await?.remove(0);
            }
        }
        self.device.remember();
        Ok(results)
    }

    /// Runs the tasks on `inputs`, which the session must already have encoded.
    async fn decode(
        &self,
        (engine, session): (&Engine, &mut Session),
        inputs: &[Input],
        options: &Options,
    ) -> Result<Vec<Result<Prediction>>> {
        let Family::Pix2Seq(_, recipes) = self.family() else {
            let detections = detr::detections(session, inputs[0].frame, self.file.labels(), options).await;
            let whole = |(detections, is_full)| Prediction { detections, is_full, ..empty(&inputs[0]) };
            return Ok(vec![own_fault(detections.map(whole))?]);
        };

        let sequences = recipes
            .segment
            .filter(|_| options.wants(Task::Segment))
            .map_or(1, |task| self.most_sequences(6 + 2 * task.points));
        let context = Context {
            vocabulary: recipes.vocabulary,
            labels: self.file.labels(),
            options,
            sequences,
            window: self.window,
        };
        let (mut objects, mut captions) = (vec![], vec![]);
        let detects = options.wants(Task::Detect) && inputs.iter().any(|input| input.objects.is_none());
        if let Some(task) = recipes.detect.filter(|_| detects) {
            let drafts = Vec::from_iter(inputs.iter().map(|input| &input.drafts[..]));
            objects = detect::generate(session, task, &drafts, context).await?;
        }
        if let Some(task) = recipes.caption.filter(|_| options.wants(Task::Caption)) {
            captions = caption::generate(session, task, context).await?;
        }
        let mut predictions = vec![];
        for (index, input) in inputs.iter().enumerate() {
            let [objects, caption] = [&objects, &captions].map(|all| all.get(index).map(Vec::as_slice));
            let generated = Generated { objects, caption };
            predictions
                .push(own_fault(self.describe((engine, session), input, generated, recipes, context).await)?);
        }
        Ok(predictions)
    }

    /// Turns one picture's tokens into objects and text, and runs the tasks that start from objects.
    async fn describe(
        &self,
        (engine, session): (&Engine, &mut Session),
        input: &Input,
        generated: Generated<'_>,
        recipes: &Recipes,
        context: Context<'_>,
    ) -> Result<Prediction> {
        let (mut prediction, options) = (empty(input), context.options);
        let mut objects = match (&input.objects, recipes.detect.zip(generated.objects)) {
            (None, Some((task, records))) => {
                (prediction.tokens, prediction.passes) = (tokens(finite(records)?), passes(records));
                prediction.probabilities = probabilities(records);
                prediction.is_full = detect::is_full(records, task, options);
                detect::objects(records, task, input.frame, context)
            }
            (own, _) => detect::given(detect::chosen(own.as_deref(), options), input.frame, context)?,
        };
        if let Some(task) = recipes.segment.filter(|_| options.wants(Task::Segment)) {
            prediction
                .sequences
                .extend(segment::run(session, &mut objects, task, input.frame, context).await?);
        }
        if let (Some(task), Some(picture)) =
            (recipes.keypoints.filter(|_| options.wants(Task::Keypoints)), &input.picture)
        {
            // Crops run at their own batch size, so the window and plan that were timed for this one do not apply.
            let choices = Choices { plain: session.choices.plain, ..Choices::default() };
            let most = shape(input, self.most_pictures().min(8));
            prediction
                .sequences
                .extend(keypoints::run((engine, choices), most, picture, &mut objects, task, context).await?);
        }
        if let Some((task, records)) = recipes.caption.zip(generated.caption)
            && let Ok(tokenizer) = self.tokenizer()
        {
            let (text, sequence) = caption::read(finite(records)?, task, recipes.vocabulary, tokenizer)?;
            prediction.caption = Some(text);
            prediction.sequences.push(sequence);
        }
        prediction.detections = objects.into_iter().map(|object| object.detection).collect();
        Ok(prediction)
    }
}

/// Queues the encoder over `inputs`. On a GPU it then queues the upload of the `upcoming` pictures, so that the host's
/// copying overlaps the GPU's work.
async fn encode(session: &mut Session, inputs: &[Input], upcoming: &[Input]) -> Result<()> {
    let ids = |inputs: &[Input]| Vec::from_iter(inputs.iter().map(|input| input.id));
    if session.loaded != ids(inputs) {
        session.load(inputs.iter().map(|input| &input.pixels[..]));
    }
    session.encode().await?;
    let fits = |input| shape(input, session.shape.batch) == session.shape;
    if session.encoder.gpu().is_some() && !upcoming.is_empty() && upcoming.iter().all(fits) {
        session.load(upcoming.iter().map(|input| &input.pixels[..]));
        session.encoder.confirm().await?;
        session.loaded = ids(upcoming);
    }
    Ok(())
}

pub(super) fn shape(input: &Input, batch: usize) -> Shape {
    Shape { batch, size: [input.frame.padded[1] as usize, input.frame.padded[0] as usize] }
}

pub(super) fn empty(input: &Input) -> Prediction {
    Prediction { width: input.frame.original[0], height: input.frame.original[1], ..Prediction::default() }
}

/// Sorts errors: one that concerns only this picture becomes the inner result, and any other fails the whole call.
fn own_fault(result: Result<Prediction>) -> Result<Result<Prediction>> {
    match result {
        Ok(_) | Err(Error::NonFinite | Error::Picture(_)) => Ok(result),
        Err(error) => Err(error),
    }
}
