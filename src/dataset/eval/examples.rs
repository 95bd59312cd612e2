//! The ground truth as examples to train on.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::Annotations;
use crate::dataset::collection::{Collection, Object, is_yolo};
use crate::dataset::yolo::{label_files, read_training};
use crate::error::ensure;
use crate::{Error, Result, Task};

/// One object's box.
pub(crate) struct Annotated {
    /// Its place in [`Annotations::images`].
    pub picture: usize,
    /// Its place among the names that come with it.
    pub class: usize,
    /// `[x0, y0, x1, y1]`.
    pub corners: [f64; 4],
    pub is_crowd: bool,
}

impl Annotations {
    pub(crate) fn is_yolo(path: &Path) -> bool {
        is_yolo(path)
    }

    /// Reads the boxes of COCO's JSON, or of a YOLO dataset's `train` pictures.
    pub(crate) fn open_for_training(path: &Path) -> Result<Self> {
        let collection =
            if is_yolo(path) { read_training(path) } else { Collection::open(path, Task::Detect) }?;
        let has_boxes = collection.objects.iter().any(|object| object.has(Task::Detect));
        ensure!(has_boxes, Dataset, "{}: no annotation has a box to learn from", path.display());
        Self::new(collection, Task::Detect).map_err(Error::within(path))
    }

    /// The files that a YOLO dataset's labels are, or could be, read from.
    pub(crate) fn label_files(&self) -> impl Iterator<Item = PathBuf> {
        self.pictures.iter().flat_map(|picture| &picture.path).flat_map(|picture| label_files(picture))
    }

    /// The classes' names, with those that differ only in case as one, and every object.
    pub(crate) fn boxes(&self) -> (Vec<String>, impl Iterator<Item = Annotated>) {
        let merged = &self.categories.merged;
        let firsts: Vec<_> = (0..merged.len()).filter(|&place| merged[place] == place).collect();
        let names = firsts.iter().map(|&place| self.categories.all[place].title()).collect();
        let annotated = move |object: &Object| Annotated {
            picture: object.picture,
            class: firsts.partition_point(|&first| first < merged[object.class]),
            corners: object.corners().unwrap_or_default(),
            is_crowd: object.shape.iscrowd,
        };
        (names, self.objects.iter().map(annotated))
    }

    /// Only the pictures at these places.
    pub(crate) fn select(&self, places: &[usize]) -> Self {
        let moved: HashMap<usize, usize> = places.iter().copied().zip(0..).collect();
        let object =
            |object: &Object| Some(Object { picture: *moved.get(&object.picture)?, ..object.clone() });
        Self {
            task: self.task,
            pictures: places.iter().map(|&place| self.pictures[place].clone()).collect(),
            categories: self.categories.clone(),
            objects: self.objects.iter().filter_map(object).collect(),
            image_numbers: places.iter().map(|&place| self.image_numbers[place]).collect(),
            category_numbers: self.category_numbers.clone(),
            notes: vec![],
        }
    }
}
