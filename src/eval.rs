//! COCO's evaluation of boxes, masks and keypoints.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use hotcoco::{Annotation, COCO, COCOeval, Dataset, IouType, Segmentation};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::checkpoint::disk::read_text;
use crate::error::ensure;
use crate::{Detection, Error, Result, Task};

/// The mean of COCO's constants, for poses that are not its 17 points.
const OTHER_SIGMA: f64 = 0.067;

/// A COCO annotation file, read for one task.
pub struct Annotations {
    dataset: Dataset,
    task: Task,
    kind: IouType,
}

/// Detections in COCO's results format.
#[derive(Default)]
pub struct Results(Vec<Annotation>);

/// The standard figures, from 0 to 1, or -1 where there is nothing to measure.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Scores {
    /// In pycocotools' order: twelve, or ten for keypoints.
    pub figures: Vec<(&'static str, f64)>,
    /// pycocotools' line for each figure.
    pub summary: Vec<String>,
    /// AP by name, for each class that has objects.
    pub classes: Vec<(String, f64)>,
}

/// One entry of a COCO results file, or none if the detection has nothing for the task.
/// Masks and poses go without a box, since pycocotools would take their areas from it.
pub fn result(image_id: u64, detection: &Detection, task: Task) -> Option<Value> {
    let mut entry =
        json!({ "image_id": image_id, "category_id": detection.class_id, "score": decimal(detection.score) });
    match task {
        Task::Detect => entry["bbox"] = json!(coco_box(detection)),
        Task::Segment => entry["segmentation"] = json!(detection.mask.as_ref()?),
        Task::Keypoints => {
            entry["score"] = json!(decimal(detection.keypoints_score?));
            entry["keypoints"] = detection
                .keypoints
                .iter()
                .flat_map(|point| [decimal(point.x), decimal(point.y), 1.0])
                .collect();
        }
        Task::Caption => return None,
    }
    Some(entry)
}

/// The f64 that prints as the f32 does.
fn decimal(value: f32) -> f64 {
    value.to_string().parse().expect("a float's own text")
}

fn coco_box(detection: &Detection) -> [f64; 4] {
    let [x0, y0, x1, y1] = detection.bounds.map(f64::from);
    [x0, y0, x1 - x0, y1 - y0].map(|value| (value * 1000.0).round() / 1000.0)
}

/// Reads only the fields that scoring uses, since labelling tools fill the others in freely.
fn dataset(text: &str) -> serde_json::Result<Dataset> {
    #[derive(Deserialize)]
    struct Loose {
        images: Vec<Map<String, Value>>,
        annotations: Vec<Annotation>,
        categories: Vec<Map<String, Value>>,
    }
    fn only<T: DeserializeOwned>(mut items: Vec<Map<String, Value>>, keys: &[&str]) -> serde_json::Result<T> {
        items.iter_mut().for_each(|item| item.retain(|key, _| keys.contains(&key.as_str())));
        serde_json::from_value(items.into())
    }
    let Loose { images, annotations, categories } = serde_json::from_str(text)?;
    let images = only(images, &["id", "file_name", "width", "height"])?;
    Ok(Dataset { images, annotations, categories: only(categories, &["id", "name"])?, ..Dataset::default() })
}

/// Tools write an empty list where an object has no mask or pose.
fn has(entry: &Annotation, task: Task) -> bool {
    let has_mask = entry
        .segmentation
        .as_ref()
        .is_some_and(|mask| !matches!(mask, Segmentation::Polygon(all) if all.is_empty()));
    match task {
        Task::Detect => entry.bbox.is_some() || has_mask,
        Task::Segment => has_mask,
        Task::Keypoints => points(entry) > 0,
        Task::Caption => false,
    }
}

fn points(entry: &Annotation) -> usize {
    entry.keypoints.as_ref().map_or(0, |values| values.len() / 3)
}

fn field(task: Task) -> &'static str {
    match task {
        Task::Detect => "bbox",
        Task::Segment => "segmentation",
        Task::Keypoints => "keypoints",
        Task::Caption => "caption",
    }
}

impl Results {
    /// Reads a list of results, or a COCO dataset that has scores. A dataset's images are matched by file name.
    pub fn open(path: &Path, annotations: &Annotations) -> Result<Self> {
        let text = read_text(path)?;
        let malformed = |error| Error::Options(format!("{}: not COCO results: {error}", path.display()));
        if !text.trim_start().starts_with('{') {
            return Ok(Self(serde_json::from_str(&text).map_err(malformed)?));
        }
        let mut found = dataset(&text).map_err(malformed)?;
        let ids: HashMap<_, _> = annotations.images().map(|(id, name, _)| (name, id)).collect();
        let names: HashMap<_, _> =
            found.images.iter().map(|image| (image.id, image.file_name.as_str())).collect();
        for entry in &mut found.annotations {
            let name = names.get(&entry.image_id).copied().unwrap_or_default();
            let unknown =
                || Error::Options(format!("{}: the annotations have no image {name:?}", path.display()));
            entry.image_id = *ids.get(name).ok_or_else(unknown)?;
        }
        Ok(Self(found.annotations))
    }

    /// Adds an entry made by [`result`].
    pub fn push(&mut self, entry: &Value) -> Result<()> {
        self.0.push(
            Annotation::deserialize(entry)
                .map_err(|error| Error::Options(format!("not a COCO result: {error}")))?,
        );
        Ok(())
    }
}

impl Annotations {
    /// Reads an annotation file, which must have something to score the task against.
    pub fn open(path: &Path, task: Task) -> Result<Self> {
        let kind = match task {
            Task::Detect => IouType::Bbox,
            Task::Segment => IouType::Segm,
            Task::Keypoints => IouType::Keypoints,
            Task::Caption => {
                return Err(Error::Options(
                    "captions have no AP; evaluate detect, segment or keypoints".into(),
                ));
            }
        };
        let malformed = |error| Error::Options(format!("{}: not COCO annotations: {error}", path.display()));
        let dataset = dataset(&read_text(path)?).map_err(malformed)?;
        let is_scorable = dataset.annotations.iter().any(|entry| has(entry, task));
        ensure!(
            is_scorable,
            Options,
            "{}: no annotation has a {} to compare with",
            path.display(),
            field(task)
        );
        Ok(Self { dataset, task, kind })
    }

    /// Each image's id, file name and `[width, height]`, in the file's order.
    pub fn images(&self) -> impl ExactSizeIterator<Item = (u64, &str, [u32; 2])> {
        self.dataset
            .images
            .iter()
            .map(|image| (image.id, image.file_name.as_str(), [image.width, image.height]))
    }

    /// Each category's id and name.
    pub fn categories(&self) -> impl Iterator<Item = (u64, &str)> {
        self.dataset.categories.iter().map(|category| (category.id, category.name.as_str()))
    }

    /// Scores results on the first `limit` images.
    pub fn score(self, results: Results, limit: usize) -> Result<Scores> {
        let (task, kind) = (self.task, self.kind);
        let pose = self.dataset.annotations.iter().map(points).max().unwrap_or(0);
        let known: HashSet<_> = self.images().map(|image| image.0).collect();
        for entry in &results.0 {
            let image = entry.image_id;
            ensure!(
                known.contains(&image),
                Options,
                "the results have image id {image}, which the annotations lack"
            );
            ensure!(
                has(entry, task) && entry.score.is_some(),
                Options,
                "a result for image {image} has no {} or no score",
                field(task)
            );
            let is_comparable = task != Task::Keypoints || points(entry) == pose;
            ensure!(
                is_comparable,
                Options,
                "the results have {} keypoints, and the annotations {pose}",
                points(entry)
            );
        }
        let mut chosen: Vec<_> = self.images().take(limit).map(|image| image.0).collect();
        chosen.sort_unstable();
        chosen.dedup();
        let names: Vec<_> = self.categories().map(|(_, name)| name.to_owned()).collect();

        let failed = |error| Error::Options(format!("cannot evaluate: {error}"));
        let mut truth = COCO::from_dataset(self.dataset);
        truth.fill_missing_areas();
        let found = truth.load_res_anns(results.0).map_err(failed)?;
        let mut evaluation = COCOeval::new(Arc::new(truth), found, kind);
        evaluation.params.img_ids = chosen;
        if task == Task::Keypoints && pose != evaluation.params.kpt_oks_sigmas.len() {
            evaluation.params.kpt_oks_sigmas = vec![OTHER_SIGMA; pose];
        }
        evaluation.evaluate().map_err(failed)?;
        evaluation.accumulate();
        let summary = evaluation.summarize_lines();
        let all = evaluation.get_results(None, true);
        let figures = evaluation.metric_keys().into_iter().map(|key| (key, all[key])).collect();
        let class =
            |name: String| all.get(&format!("AP/{name}")).filter(|ap| **ap >= 0.0).map(|&ap| (name, ap));
        Ok(Scores { figures, summary, classes: names.into_iter().filter_map(class).collect() })
    }
}
