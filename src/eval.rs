//! COCO's evaluation of boxes, masks and keypoints.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use hotcoco::{Annotation, COCO, COCOeval, Dataset, IouType};
use serde::Serialize;
use serde_json::{Value, json};

use crate::checkpoint::disk::{read_json, read_text};
use crate::error::ensure;
use crate::{Detection, Error, Result, Task};

/// The mean of COCO's constants, for poses that are not its 17 points.
const OTHER_SIGMA: f64 = 0.067;

/// A COCO annotation file.
pub struct Annotations(Dataset);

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

impl Results {
    /// Reads a list of results, or the annotations of a COCO dataset that has scores.
    pub fn open(path: &Path) -> Result<Self> {
        let text = read_text(path)?;
        let results = match text.trim_start().starts_with('{') {
            true => serde_json::from_str::<Dataset>(&text).map(|dataset| dataset.annotations),
            false => serde_json::from_str(&text),
        };
        let results = results
            .map_err(|error| Error::Model(format!("{}: not COCO results: {error}", path.display())))?;
        Ok(Self(results))
    }

    /// Adds an entry made by [`result`].
    pub fn push(&mut self, entry: &Value) -> Result<()> {
        self.0.push(
            serde::Deserialize::deserialize(entry)
                .map_err(|error| Error::Options(format!("not a COCO result: {error}")))?,
        );
        Ok(())
    }
}

impl Annotations {
    /// Reads an annotation file.
    pub fn open(path: &Path) -> Result<Self> {
        let dataset: Dataset = read_json(path)?;
        ensure!(
            !dataset.images.is_empty() && !dataset.categories.is_empty(),
            Model,
            "{}: it lists no images or no categories",
            path.display()
        );
        Ok(Self(dataset))
    }

    /// Each image's id, file name and `[width, height]`, in the file's order.
    pub fn images(&self) -> impl ExactSizeIterator<Item = (u64, &str, [u32; 2])> {
        self.0.images.iter().map(|image| (image.id, image.file_name.as_str(), [image.width, image.height]))
    }

    /// Each category's id and name.
    pub fn categories(&self) -> impl Iterator<Item = (u64, &str)> {
        self.0.categories.iter().map(|category| (category.id, category.name.as_str()))
    }

    /// Scores results on the first `limit` images.
    pub fn score(self, results: Results, task: Task, limit: usize) -> Result<Scores> {
        let (kind, field, has_field): (_, _, fn(&Annotation) -> bool) = match task {
            Task::Detect => {
                (IouType::Bbox, "box", |entry| entry.bbox.is_some() || entry.segmentation.is_some())
            }
            Task::Segment => (IouType::Segm, "segmentation", |entry| entry.segmentation.is_some()),
            Task::Keypoints => (IouType::Keypoints, "keypoints", |entry| entry.keypoints.is_some()),
            Task::Caption => {
                return Err(Error::Options(
                    "captions have no COCO AP; evaluate detect, segment or keypoints".into(),
                ));
            }
        };
        let known: HashSet<_> = self.images().map(|image| image.0).collect();
        for entry in &results.0 {
            ensure!(
                known.contains(&entry.image_id),
                Options,
                "the results have image id {}, which the annotations lack",
                entry.image_id
            );
            ensure!(
                has_field(entry) && entry.score.is_some(),
                Options,
                "a result for image {} has no {field} or no score",
                entry.image_id
            );
        }
        ensure!(
            self.0.annotations.iter().any(has_field),
            Options,
            "no annotation has a {field} to compare with"
        );
        let mut chosen: Vec<_> = self.images().take(limit).map(|image| image.0).collect();
        chosen.sort_unstable();
        chosen.dedup();
        let points = self
            .0
            .annotations
            .iter()
            .find_map(|entry| entry.keypoints.as_ref())
            .map_or(0, |values| values.len() / 3);
        let names: Vec<_> = self.categories().map(|(_, name)| name.to_owned()).collect();

        let failed = |error| Error::Options(format!("cannot evaluate: {error}"));
        let mut truth = COCO::from_dataset(self.0);
        truth.fill_missing_areas();
        let found = truth.load_res_anns(results.0).map_err(failed)?;
        let mut evaluation = COCOeval::new(Arc::new(truth), found, kind);
        evaluation.params.img_ids = chosen;
        if task == Task::Keypoints && points != evaluation.params.kpt_oks_sigmas.len() {
            evaluation.params.kpt_oks_sigmas = vec![OTHER_SIGMA; points];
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
