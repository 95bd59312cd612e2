//! What any file of annotations or results is read into, with its own ids and names.

use std::path::{Path, PathBuf};

use hotcoco::{Annotation, Segmentation};
use serde_json::Value;

use super::{coco, lines};
use crate::error::ensure;
use crate::files::disk::read_text;
use crate::{Detection, Error, Label, Result, Task};

#[derive(Default)]
pub struct Collection {
    pub pictures: Vec<Entry>,
    pub classes: Vec<Class>,
    pub objects: Vec<Object>,
    pub kind: Kind,
    /// What was left out in reading it, for the user.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Kind {
    /// It lists its pictures and all its classes.
    #[default]
    Dataset,
    /// It lists its pictures, and only the classes that were found.
    Lines,
    /// COCO's list of results, whose ids are those of some annotations.
    List,
}

/// A picture.
#[derive(Clone, Default)]
pub struct Entry {
    /// A number or a text.
    pub id: Value,
    pub name: String,
    /// Where it is, in the formats that say.
    #[cfg_attr(not(feature = "datasets"), allow(dead_code))]
    pub path: Option<PathBuf>,
    pub size: Option<[u32; 2]>,
    /// Why it has no results.
    pub error: Option<String>,
}

#[derive(Clone)]
pub struct Class {
    pub id: Value,
    pub name: Option<String>,
}

#[derive(Clone, Default)]
pub struct Object {
    /// Places in the collection's lists.
    pub picture: usize,
    pub class: usize,
    /// Its geometry and the score that ranks it. The ids are not filled in.
    pub shape: Annotation,
    /// For a pose, the score that a threshold applies to.
    pub box_score: Option<f64>,
}

/// An id as it is compared, so that 7 and "7" are the same.
pub fn id_text(id: &Value) -> String {
    match id {
        Value::String(text) => text.trim().to_owned(),
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        other => other.to_string(),
    }
}

/// The f64 that prints as the f32 does.
pub fn decimal(value: f32) -> f64 {
    value.to_string().parse().expect("a float's own text")
}

/// A pose's own score says how well its points are placed, even on a box around nothing, so the box's counts too.
pub fn pose_rank(box_score: f64, keypoints_score: f64) -> f64 {
    (box_score * keypoints_score * 1e12).round() / 1e12
}

/// `[x, y, width, height]` around the points.
pub fn extent(points: impl Iterator<Item = [f64; 2]>) -> Option<[f64; 4]> {
    let corners = points.map(|[x, y]| [x, y, x, y]);
    let [x0, y0, x1, y1] =
        corners.reduce(|a, b| [a[0].min(b[0]), a[1].min(b[1]), a[2].max(b[2]), a[3].max(b[3])])?;
    Some([x0, y0, x1 - x0, y1 - y0])
}

pub fn is_yolo(path: &Path) -> bool {
    path.extension().is_some_and(|end| end.eq_ignore_ascii_case("yaml") || end.eq_ignore_ascii_case("yml"))
}

impl Collection {
    /// Reads COCO, JSON Lines or a YOLO `data.yaml`, taking only the fields that the task needs.
    pub fn open(path: &Path, task: Task) -> Result<Self> {
        if is_yolo(path) {
            #[cfg(feature = "datasets")]
            return super::yolo::read(path);
            #[cfg(not(feature = "datasets"))]
            return Err(Error::Options("reading a YOLO dataset needs the `datasets` feature".into()));
        }
        let text = read_text(path)?;
        ensure!(!text.trim().is_empty(), Dataset, "{}: the file is empty", path.display());
        if lines::is_lines(&text) { lines::collect(&text, task) } else { coco::read(&text, task) }
            .map_err(Error::within(path))
    }
}

impl Class {
    /// A name that only repeats the id is what a class without one is given.
    pub fn new(id: Value, name: Option<String>) -> Self {
        Self { name: name.filter(|name| !name.trim().is_empty() && name.trim() != id_text(&id)), id }
    }

    pub fn of(label: &Label) -> Self {
        Self::new(label.id.into(), Some(label.name.clone()))
    }

    pub fn title(&self) -> String {
        self.name.clone().unwrap_or_else(|| id_text(&self.id))
    }
}

impl Object {
    /// What a detection has for the task. Masks and poses go without a box, since pycocotools would take their
    /// areas from it.
    pub fn of(detection: &Detection, task: Task) -> Option<Self> {
        let (score, [x0, y0, x1, y1]) = (decimal(detection.score), detection.bounds.map(f64::from));
        let mut object =
            Self { shape: Annotation { score: Some(score), ..Annotation::default() }, ..Self::default() };
        match task {
            Task::Detect => {
                object.shape.bbox =
                    Some([x0, y0, x1 - x0, y1 - y0].map(|value| (value * 1000.0).round() / 1000.0));
            }
            Task::Segment => {
                let mask = detection.mask.as_ref()?;
                let size = [mask.height, mask.width];
                object.shape.segmentation = Some(Segmentation::CompressedRle { size, counts: mask.counts() });
            }
            Task::Keypoints => {
                const VISIBLE: f64 = 2.0;
                let points = detection
                    .keypoints
                    .iter()
                    .flat_map(|point| [decimal(point.x), decimal(point.y), VISIBLE]);
                object.shape.score = Some(pose_rank(score, decimal(detection.keypoints_score?)));
                (object.shape.keypoints, object.box_score) = (Some(points.collect()), Some(score));
            }
            Task::Caption => return None,
        }
        Some(object)
    }

    pub fn has(&self, task: Task) -> bool {
        match task {
            Task::Detect => self.bounds().is_some(),
            Task::Segment => self.shape.segmentation.is_some(),
            Task::Keypoints => self.points() > 0,
            Task::Caption => false,
        }
    }

    pub fn points(&self) -> usize {
        self.shape.keypoints.as_ref().map_or(0, |values| values.len() / 3)
    }

    /// Its box, or else its mask's.
    pub fn bounds(&self) -> Option<[f64; 4]> {
        self.shape.bbox.or_else(|| match self.shape.segmentation.as_ref()? {
            Segmentation::Polygon(all) => {
                extent(all.iter().flat_map(|polygon| polygon.as_chunks().0).copied())
            }
            other => Some(hotcoco::mask::to_bbox(&other.to_rle(0, 0).ok()?)),
        })
    }

    /// Its box, its mask's or its labelled points', as `[x0, y0, x1, y1]`.
    pub fn corners(&self) -> Option<[f64; 4]> {
        let points = self.shape.keypoints.iter().flat_map(|values| values.as_chunks().0);
        let labelled = points.filter(|[_, _, visibility]| *visibility > 0.0).map(|&[x, y, _]| [x, y]);
        let [x, y, width, height] = self.bounds().or_else(|| extent(labelled))?;
        Some([x, y, x + width, y + height])
    }

    /// `[width, height]`, if it has a mask that states one.
    pub fn mask_size(&self) -> Option<[u32; 2]> {
        match self.shape.segmentation.as_ref()? {
            Segmentation::CompressedRle { size, .. } | Segmentation::UncompressedRle { size, .. } => {
                Some([size[1], size[0]])
            }
            _ => None,
        }
    }

    /// The score that a threshold applies to.
    pub fn confidence(&self) -> Option<f64> {
        self.box_score.or(self.shape.score)
    }
}
