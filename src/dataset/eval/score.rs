//! The figures. hotcoco is given only what has been checked and numbered here, so it has nothing to warn of.

use std::sync::Arc;

use hotcoco::{Annotation, COCO, COCOeval, Category, Dataset, Image, IouType};
use serde::Serialize;

use super::mistakes::{Mistakes, Outcomes, Threshold};
use super::{Annotations, Results};
use crate::dataset::collection::Object;
use crate::error::ensure;
use crate::{Error, Result, Task};

/// The mean of COCO's constants, for poses that are not its 17 points.
const OTHER_SIGMA: f64 = 0.067;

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
    /// The threshold with the best F1, unless nothing was found.
    pub best: Option<Threshold>,
    /// Up to 20 pictures with the most mistakes at that threshold, worst first.
    #[serde(skip)]
    pub worst: Vec<Mistakes>,
}

impl Annotations {
    /// Scores results on the first `limit` images.
    pub fn score(mut self, results: Results, limit: usize) -> Result<Scores> {
        let mut found = results.settle(&mut self, limit)?;
        self.objects.retain(|object| object.picture < limit);
        let pose = self.objects.iter().chain(&found).map(Object::points).next().unwrap_or(0);
        for object in &mut found {
            let points = object.points();
            let is_comparable = self.task != Task::Keypoints || points == pose;
            ensure!(
                is_comparable,
                Dataset,
                "the results have {points} keypoints, and the annotations {pose}"
            );
            if self.task == Task::Detect {
                object.shape.bbox = object.bounds();
            }
        }
        let sizeless = self
            .objects
            .iter()
            .chain(&found)
            .map(|object| &self.pictures[object.picture])
            .find(|picture| picture.size.is_none());
        if let Some(picture) = sizeless.filter(|_| self.task == Task::Segment) {
            return Err(Error::Dataset(format!(
                "{} has no width and height, which its polygons need",
                picture.title()
            )));
        }

        let failed = |error| Error::Dataset(format!("cannot evaluate: {error}"));
        let mut truth = COCO::from_dataset(self.dataset(limit));
        truth.fill_missing_areas();
        let (predicted, truth) =
            (Arc::new(truth.load_res_anns(self.numbered(&found)).map_err(failed)?), Arc::new(truth));
        let start = || {
            let kind = match self.task {
                Task::Segment => IouType::Segm,
                Task::Keypoints => IouType::Keypoints,
                _ => IouType::Bbox,
            };
            let mut evaluation = COCOeval::new(truth.clone(), predicted.clone(), kind);
            if self.task == Task::Keypoints && pose != evaluation.params.kpt_oks_sigmas.len() {
                evaluation.params.kpt_oks_sigmas = vec![OTHER_SIGMA; pose];
            }
            evaluation
        };

        let mut evaluation = start();
        evaluation.evaluate().map_err(failed)?;
        evaluation.accumulate();
        let summary = evaluation.summarize_lines();
        let all = evaluation.get_results(None, true);
        let figures = evaluation.metric_keys().into_iter().map(|key| (key, all[key])).collect();
        let class = |category: &Category| {
            Some((
                category.name.clone(),
                *all.get(&format!("AP/{}", category.name)).filter(|ap| **ap >= 0.0)?,
            ))
        };
        let classes = truth.dataset.categories.iter().filter_map(class).collect();

        // Each match is needed only at the first overlap, 0.5, and for objects of all sizes.
        evaluation = start();
        evaluation.params.iou_thrs.truncate(1);
        evaluation.params.area_ranges.truncate(1);
        evaluation.evaluate().map_err(failed)?;
        let outcomes = Outcomes::new(&evaluation, &self.objects, &found);
        let best = outcomes.best_threshold();
        Ok(Scores { figures, summary, classes, best, worst: outcomes.worst(&self, best) })
    }

    fn dataset(&self, limit: usize) -> Dataset {
        let image =
            |(id, _, [width, height]): (u64, &str, [u32; 2])| Image { id, width, height, ..Image::default() };
        let firsts = (0..self.categories.all.len()).filter(|&place| self.categories.merged[place] == place);
        let category = |place| Category {
            name: self.categories.title(place),
            id: self.category_numbers[place],
            ..Category::default()
        };
        Dataset {
            images: self.images().take(limit).map(image).collect(),
            annotations: self.numbered(&self.objects),
            categories: firsts.map(category).collect(),
            ..Dataset::default()
        }
    }

    /// Each with its place for an id, counted from 1, whatever id its file gave it.
    fn numbered(&self, objects: &[Object]) -> Vec<Annotation> {
        let numbered = |(id, object): (u64, &Object)| Annotation {
            id,
            image_id: self.image_numbers[object.picture],
            category_id: self.category_numbers[self.categories.merged[object.class]],
            ..object.shape.clone()
        };
        (1..).zip(objects).map(numbered).collect()
    }
}
