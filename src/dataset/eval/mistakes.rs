//! Which threshold to use, and where it goes wrong.

use std::cmp::Reverse;

use hotcoco::COCOeval;
use serde::Serialize;

use super::Annotations;
use crate::dataset::collection::Object;
use crate::{Detection, Keypoint, Mask, Prediction, Task};

const WORST: usize = 20;

/// What keeping the scores from `confidence` up gives, over all classes, at an IoU or OKS of 0.5.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Threshold {
    /// The shortest number between the last score that is kept and the first that is not.
    pub confidence: f64,
    /// The share of what is kept that is right.
    pub precision: f64,
    /// The share of the annotated objects that are found.
    pub recall: f64,
    /// Their harmonic mean.
    pub f1: f64,
}

/// A picture that was got wrong.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Mistakes {
    /// Its place in [`Annotations::images`].
    pub picture: usize,
    /// How many annotated objects were not found.
    pub missed: usize,
    /// How many predictions match nothing.
    pub wrong: usize,
    /// What is annotated, without crowds.
    pub truth: Prediction,
    /// What was predicted, in the annotations' categories.
    pub found: Prediction,
}

/// The objects that count, which leaves out crowds and what matched them.
pub struct Outcomes<'a> {
    truth: Vec<&'a Object>,
    /// Best first, each with its confidence and whether it matched.
    found: Vec<(&'a Object, f64, bool)>,
}

impl<'a> Outcomes<'a> {
    pub fn new(evaluation: &COCOeval, truth: &'a [Object], found: &'a [Object]) -> Self {
        let mut outcomes = Self { truth: vec![], found: vec![] };
        for cell in evaluation.eval_imgs().iter().flatten() {
            let counted = cell.gt_ids.iter().zip(&cell.gt_in_denominator).filter(|pair| *pair.1);
            outcomes.truth.extend(counted.map(|(&id, _)| &truth[id as usize - 1]));
            for (place, &id) in
                cell.dt_ids.iter().enumerate().filter(|(place, _)| !cell.dt_ignore[(0, *place)])
            {
                let object = &found[id as usize - 1];
                outcomes.found.push((
                    object,
                    object.confidence().unwrap_or_default(),
                    cell.dt_matched[(0, place)],
                ));
            }
        }
        outcomes.found.sort_by(|a, b| b.1.total_cmp(&a.1));
        outcomes
    }

    pub fn best_threshold(&self) -> Option<Threshold> {
        let (mut right, mut best) = (0.0, None::<(Threshold, f64)>);
        for (place, &(_, confidence, is_right)) in self.found.iter().enumerate() {
            right += f64::from(is_right);
            let (kept, annotated) = (place as f64 + 1.0, self.truth.len() as f64);
            let (f1, next) = (2.0 * right / (kept + annotated), self.found.get(place + 1).map(|next| next.1));
            if next != Some(confidence) && f1 > best.map_or(0.0, |best| best.0.f1) {
                best = Some((
                    Threshold { confidence, precision: right / kept, recall: right / annotated, f1 },
                    next.unwrap_or(0.0),
                ));
            }
        }
        best.map(|(best, next)| Threshold { confidence: shortest_between(next, best.confidence), ..best })
    }

    pub fn worst(&self, annotations: &Annotations, threshold: Option<Threshold>) -> Vec<Mistakes> {
        let lowest = threshold.map_or(0.5, |threshold| threshold.confidence);
        let kept = || self.found.iter().take_while(|found| found.1 >= lowest);
        let mut counts: Vec<_> = (0..annotations.pictures.len()).map(|picture| (picture, 0, 0)).collect();
        self.truth.iter().for_each(|object| counts[object.picture].1 += 1);
        for &(object, _, is_right) in kept() {
            if is_right { counts[object.picture].1 -= 1 } else { counts[object.picture].2 += 1 }
        }
        counts.retain(|(_, missed, wrong)| missed + wrong > 0);
        counts.sort_by_key(|(_, missed, wrong)| Reverse(missed + wrong));
        let mistakes = |(picture, missed, wrong)| Mistakes {
            picture,
            missed,
            wrong,
            truth: annotations.drawable(picture, self.truth.iter().copied()),
            found: annotations.drawable(picture, kept().map(|found| found.0)),
        };
        counts.into_iter().take(WORST).map(mistakes).collect()
    }
}

/// Above `low` and at most `high`, as near their middle as its few digits allow.
fn shortest_between(low: f64, high: f64) -> f64 {
    let rounded = |digits| (f64::midpoint(low, high) * 10_f64.powi(digits)).round() / 10_f64.powi(digits);
    (1..10).map(rounded).find(|&value| low < value && value <= high).unwrap_or(high)
}

impl Annotations {
    fn drawable<'a>(&self, picture: usize, objects: impl Iterator<Item = &'a Object>) -> Prediction {
        let [width, height] = self.pictures[picture].size.unwrap_or_default();
        let detection = |object: &Object| {
            let (class, shape) = (self.categories.merged[object.class], &object.shape);
            let mask = shape.segmentation.as_ref().filter(|_| self.task == Task::Segment);
            let points = shape
                .keypoints
                .iter()
                .filter(|_| self.task == Task::Keypoints)
                .flat_map(|all| all.as_chunks().0);
            let point = |&[x, y, _]: &[f64; 3]| Keypoint {
                name: String::new(),
                x: x as f32,
                y: y as f32,
                score: 1.0,
            };
            Detection {
                bounds: object.corners().unwrap_or_default().map(|value| value as f32),
                class_id: class as u32,
                label: self.categories.title(class),
                score: object.confidence().unwrap_or(1.0) as f32,
                mask: mask.and_then(|mask| mask.to_rle(height, width).ok()).map(|rle| Mask {
                    width,
                    height,
                    runs: rle.counts,
                }),
                keypoints: points.filter(|point| point[2] > 0.0).map(point).collect(),
                ..Detection::default()
            }
        };
        let detections = objects.filter(|object| object.picture == picture).map(detection).collect();
        Prediction { width, height, detections, ..Prediction::default() }
    }
}

#[cfg(feature = "datasets")]
impl Mistakes {
    /// Saves each as `RANK-NAME` in a folder, with the truth on the left and the predictions on the right, and removes
    /// an earlier run's others. `paths` are from [`Annotations::locate`]. It returns an
    /// [`Error::Kept`](crate::Error::Kept) for each edited one that stays.
    pub fn save_all(
        all: &[Self],
        paths: &[std::path::PathBuf],
        outputs: &crate::files::Outputs,
        folder: &std::path::Path,
    ) -> crate::Result<Vec<crate::Error>> {
        use crate::picture::{Painter, Picture, Style, read};

        let (mut saved, mut kept, labels) = (vec![], vec![], crate::Labels::default());
        for (rank, Self { picture, missed, wrong, truth, found }) in (1..).zip(all) {
            let (source, mut name) = (&paths[*picture], std::ffi::OsString::from(format!("{rank:02}-")));
            name.extend(source.file_name());
            let (picture, path) = (Picture::decode(&read(source)?)?, folder.join(name));
            let captioned =
                |caption, objects: &Prediction| Prediction { caption: Some(caption), ..objects.clone() };
            // One painter gives a class the same colour on both sides.
            let mut painter = Painter::new(Style { hide_scores: true, ..Style::default() });
            let left = painter.draw(&picture.pixels, &captioned("truth".into(), truth), &labels);
            painter.style.hide_scores = false;
            let verdict = format!("{missed} missed, {wrong} wrong");
            let right = painter.draw(&picture.pixels, &captioned(verdict, found), &labels);
            let mut both = image::RgbImage::new(2 * left.width(), left.height().max(right.height()));
            image::imageops::replace(&mut both, &left, 0, 0);
            image::imageops::replace(&mut both, &right, left.width().into(), 0);
            kept.extend(outputs.write_unless_edited(&path, &picture.encode(&both, &path)?)?);
            saved.push(path);
        }
        outputs.remove_others(folder, &saved)?;
        Ok(kept)
    }
}
