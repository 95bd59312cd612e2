//! Detection: five tokens to an object, `ymin xmin ymax xmax class`.

use super::{CONFIDENT, Context, Detect, FIRST_CLASS, NOISE, Object, PADDING, Recipe, Vocabulary, rounded};
use crate::error::ensure;
use crate::graph::sequence::Record;
use crate::picture::Frame;
use crate::runtime::{Ending, Prompt, Request, Session};
use crate::{Detection, Labels, Options, Result};

/// `stop_early` ends the list after this many objects in a row whose class token is noise or padding, and whose best
/// real class is less probable than `NOISE_SCORE`.
const NOISE_RUN: usize = 3;
const NOISE_SCORE: f32 = 0.1;

/// Detection's prompt, with a centred box as the first guess at an object. Any well-formed object would do, but not
/// padding: after padding a model predicts more of it, so those guesses would never improve.
pub fn prompt(recipe: Recipe, vocabulary: Vocabulary) -> Prompt {
    let corners = [0.25, 0.25, 0.75, 0.75].map(|fraction| vocabulary.token(fraction));
    Prompt { drafts: [&corners[..], &[FIRST_CLASS + 1]].concat(), ..recipe.for_picture() }
}

/// The records of every picture in the session's batch. The first pictures may have `drafts` of their own.
pub async fn generate(
    session: &mut Session,
    task: Detect,
    drafts: &[&[u32]],
    context: Context<'_>,
) -> Result<Vec<Vec<Record>>> {
    let stop_early = context.options.stop_early;
    let ending = |records: &[Record]| end(records, task.ends, stop_early);
    let mut prompts = vec![prompt(task.recipe, context.vocabulary); session.shape.batch];
    for (prompt, drafts) in prompts.iter_mut().zip(drafts).filter(|(_, drafts)| !drafts.is_empty()) {
        prompt.drafts = drafts.to_vec();
    }
    let request = Request {
        prompts: &prompts,
        new_tokens: 5 * context.options.max_objects.unwrap_or(task.objects),
        sampler: context.sampler(task.recipe),
        ending: (task.ends || stop_early).then_some::<Ending>(&ending),
        window: context.window,
    };
    session.generate(request).await
}

/// How many records to keep, once the list has ended.
pub fn end(records: &[Record], ends_with_padding: bool, stop_early: bool) -> Option<usize> {
    let mut noise = 0;
    for (index, record) in records.iter().enumerate() {
        if index % 5 == 4 {
            let is_noise = [NOISE, PADDING].contains(&record.token) && record.class_probability < NOISE_SCORE;
            noise = if is_noise { noise + 1 } else { 0 };
        }
        if (ends_with_padding && record.token == PADDING) || (stop_early && noise == NOISE_RUN) {
            return Some(index + 1);
        }
    }
    None
}

/// See [`Prediction::is_full`](crate::Prediction::is_full).
pub fn is_full(records: &[Record], task: Detect, options: &Options) -> bool {
    let is_confident =
        |group: &&[Record; 5]| group[4].class_token != FIRST_CLASS && group[4].class_probability >= CONFIDENT;
    let (groups, _) = records.as_chunks();
    groups.iter().filter(is_confident).count() == options.max_objects.unwrap_or(task.objects)
}

/// The objects that the options keep, best first.
pub fn objects(records: &[Record], task: Detect, frame: Frame, context: Context) -> Vec<Object> {
    let listed = records.iter().take_while(|record| !(task.ends && record.token == PADDING)).count();
    let vocabulary = context.vocabulary;
    let object = |(index, group): (usize, &[Record; 5])| {
        // The class is the most probable one, even where the model went on to call the object noise.
        let (class_id, score) = (group[4].class_token - FIRST_CLASS, group[4].class_probability);
        let corners = [0, 1, 2, 3].map(|i| vocabulary.token(vocabulary.fraction(group[i].token)));
        let [[x0, y0], [x1, y1]] = [0, 2].map(|i| vocabulary.point([corners[i], corners[i + 1]], frame));
        let bounds = clip([x0, y0, x1, y1].map(rounded), frame)?;
        let label = context.labels.name(class_id);
        let detection = Detection { bounds, class_id, label, score, index, ..Detection::default() };
        (class_id != 0 && context.options.keeps(class_id, score)).then_some(Object { detection, corners })
    };
    let mut objects: Vec<_> =
        records[..listed].as_chunks::<5>().0.iter().enumerate().filter_map(object).collect();
    objects.sort_by(|a, b| b.detection.score.total_cmp(&a.detection.score));
    objects
}

/// The caller's own objects, each a box, a class id and a score: those of a picture's `own` that the options keep, or
/// else the options' boxes.
pub fn chosen(own: Option<&[Detection]>, options: &Options) -> Vec<([f32; 4], u32, f32)> {
    let Some(own) = own else { return options.boxes.iter().map(|&(bounds, id)| (bounds, id, 1.0)).collect() };
    let kept = own.iter().filter(|object| options.keeps(object.class_id, object.score));
    kept.map(|object| (object.bounds, object.class_id, object.score)).collect()
}

/// Such objects, cut to the picture, best first.
pub fn clipped(boxes: Vec<([f32; 4], u32, f32)>, frame: Frame, labels: &Labels) -> Result<Vec<Detection>> {
    let mut objects = vec![];
    for (index, (unclipped, class_id, score)) in boxes.into_iter().enumerate() {
        let (bounds, [width, height]) = (clip(unclipped, frame), frame.original);
        ensure!(
            bounds.is_some(),
            Picture,
            "the box {unclipped:?} is empty or lies outside this {width}×{height} picture"
        );
        let (bounds, label) = (bounds.unwrap_or_default(), labels.name(class_id));
        objects.push(Detection { bounds, class_id, label, score, index, ..Detection::default() });
    }
    objects.sort_by(|a, b| b.score.total_cmp(&a.score));
    Ok(objects)
}

/// The same, with their tokens.
pub fn given(boxes: Vec<([f32; 4], u32, f32)>, frame: Frame, context: Context) -> Result<Vec<Object>> {
    let corners = |detection: &Detection| context.vocabulary.corners(detection.bounds.map(f64::from), frame);
    let objects = clipped(boxes, frame, context.labels)?.into_iter();
    Ok(objects.map(|detection| Object { corners: corners(&detection), detection }).collect())
}

/// None if no area is left.
fn clip(bounds: [f32; 4], frame: Frame) -> Option<[f32; 4]> {
    let [x0, y0, x1, y1] = [0, 1, 2, 3].map(|i| bounds[i].clamp(0.0, frame.original[i % 2] as f32));
    (x0 < x1 && y0 < y1).then_some([x0, y0, x1, y1])
}

impl Vocabulary {
    /// The `[x, y]` in the picture of a `y x` pair of tokens.
    pub fn point(self, [y, x]: [u32; 2], frame: Frame) -> [f64; 2] {
        [self.fraction(x) * frame.extent(0), self.fraction(y) * frame.extent(1)]
    }

    /// `ymin xmin ymax xmax` for a box in the picture.
    pub fn corners(self, bounds: [f64; 4], frame: Frame) -> [u32; 4] {
        [1, 0, 3, 2].map(|i| self.token(bounds[i] / frame.extent(i % 2)))
    }
}
