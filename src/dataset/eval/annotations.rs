//! The ground truth.

use std::path::Path;

use serde_json::Value;

use super::field;
use crate::dataset::collection::{Collection, Entry, Kind, Object, id_text};
use crate::dataset::matching::{Categories, ClassMap, check_size};
use crate::error::ensure;
use crate::{Error, Result, Task};

/// A COCO annotation file or a YOLO dataset, read for one task.
#[derive(Clone)]
pub struct Annotations {
    pub(super) task: Task,
    pub(super) pictures: Vec<Entry>,
    pub(super) categories: Categories,
    pub(super) objects: Vec<Object>,
    /// A whole number for each picture's id, and for each category's.
    pub(super) image_numbers: Vec<u64>,
    pub(super) category_numbers: Vec<u64>,
    pub(super) notes: Vec<String>,
}

/// The ids themselves if they are whole numbers, and else their ranks, since their order breaks ties between scores.
fn numbers<'a>(ids: impl Iterator<Item = &'a Value>) -> Vec<u64> {
    let ids: Vec<_> = ids.collect();
    ids.iter().map(|id| id.as_u64()).collect::<Option<_>>().unwrap_or_else(|| {
        let texts: Vec<_> = ids.into_iter().map(id_text).collect();
        let mut sorted: Vec<_> = texts.iter().collect();
        sorted.sort_unstable();
        texts.iter().map(|text| sorted.partition_point(|other| *other <= text) as u64).collect()
    })
}

impl Annotations {
    /// Reads COCO's JSON or, with the `datasets` feature, the `val` pictures of a YOLO `data.yaml`.
    /// It must have something to score the task against.
    pub fn open(path: &Path, task: Task) -> Result<Self> {
        ensure!(task != Task::Caption, Options, "captions have no AP; evaluate detect, segment or keypoints");
        Self::new(Collection::open(path, task)?, task).map_err(Error::within(path))
    }

    pub(super) fn new(collection: Collection, task: Task) -> Result<Self> {
        let Collection { mut pictures, classes, mut objects, kind, mut notes } = collection;
        ensure!(kind != Kind::List, Dataset, "this is a list of results, and not COCO annotations");
        let is_scorable = objects.iter().any(|object| object.has(task));
        ensure!(is_scorable, Dataset, "no annotation has a {} to compare with", field(task));
        let (pose, mut maskless) = (objects.iter().map(Object::points).max().unwrap_or(0), 0);
        for object in &mut objects {
            let (picture, corners) = (&mut pictures[object.picture], object.corners());
            let what = || format!("a {:?} in {}", classes[object.class].title(), picture.title());
            ensure!(
                object.has(task) || task != Task::Detect,
                Dataset,
                "{} has no bbox and no segmentation",
                what()
            );
            let points = object.points();
            let is_comparable = task != Task::Keypoints || [0, pose].contains(&points);
            ensure!(is_comparable, Dataset, "{} has {points} keypoints, and others have {pose}", what());
            if task == Task::Segment {
                check_size(object.mask_size(), picture.size)
                    .map_err(Error::within(picture.title().as_ref()))?;
                picture.size = picture.size.or(object.mask_size());
            }

            // An object with no mask or pose is ignored: it is not missed, and a prediction on it is not wrong.
            if task == Task::Segment && !object.has(task) {
                (object.shape.iscrowd, maskless) = (true, maskless + 1);
            } else if task == Task::Keypoints && points == 0 {
                object.shape.keypoints = Some(vec![0.0; 3 * pose]);
            }
            let [x0, y0, x1, y1] = corners.unwrap_or_default();
            object.shape.bbox = object.shape.bbox.or(Some([x0, y0, x1 - x0, y1 - y0]));
        }
        if maskless > 0 {
            notes.push(format!(
                "{maskless} annotations have no segmentation, so what is found in their boxes is not scored"
            ));
        }
        Ok(Self {
            task,
            image_numbers: numbers(pictures.iter().map(|picture| &picture.id)),
            category_numbers: numbers(classes.iter().map(|class| &class.id)),
            pictures,
            categories: Categories::new(classes, &[])?,
            objects,
            notes,
        })
    }

    /// Has categories match classes of other names. Those that come to share a name are scored as one.
    pub fn with_class_map(self, map: &ClassMap) -> Result<Self> {
        Ok(Self { categories: Categories::new(self.categories.all, map)?, ..self })
    }

    /// What was left out in reading them, in sentences for people.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Each image's id, file name and `[width, height]`, in the file's order. A size that is not given is zero.
    /// Ids that are not whole numbers are replaced by their ranks.
    pub fn images(&self) -> impl ExactSizeIterator<Item = (u64, &str, [u32; 2])> {
        let pairs = self.image_numbers.iter().zip(&self.pictures);
        pairs.map(|(&id, picture)| (id, picture.name.as_str(), picture.size.unwrap_or_default()))
    }

    /// Each category's id and name.
    pub fn categories(&self) -> impl Iterator<Item = (u64, &str)> {
        let pairs = self.category_numbers.iter().zip(&self.categories.all);
        pairs.map(|(&id, class)| (id, class.name.as_deref().unwrap_or_default()))
    }

    /// Finds the files of the first `limit` images, and checks their sizes. They are looked for in `folder`, which a
    /// YOLO dataset does not need.
    #[cfg(feature = "datasets")]
    pub fn locate(&mut self, folder: Option<&Path>, limit: usize) -> Result<Vec<std::path::PathBuf>> {
        use rayon::prelude::*;

        use crate::dataset::matching::{Fit, pair_pictures};
        use crate::picture::{Header, find};

        let stated = |picture: &Entry| match folder.filter(|_| picture.path.is_none()) {
            Some(folder) => Some(folder.join(picture.name.replace('\\', "/"))).filter(|path| path.is_file()),
            None => picture.path.clone(),
        };
        let mut paths: Vec<_> = self.pictures.iter().take(limit).map(stated).collect();
        if paths.contains(&None) {
            let folder = folder.ok_or_else(|| {
                Error::Options("the pictures are needed; say where they are with `folder`".into())
            })?;
            ensure!(folder.is_dir(), Options, "{} is not a folder; check `folder`", folder.display());
            let files: Vec<_> = find(&[folder.to_owned()], None).into_iter().flatten().collect();
            let names = self.pictures.iter().map(|picture| picture.name.as_str());
            let fits = pair_pictures(names, files.iter().map(|file| file.to_string_lossy()));
            for ((path, fit), picture) in
                paths.iter_mut().zip(fits).zip(&self.pictures).filter(|all| all.0.0.is_none())
            {
                *path = Some(match fit {
                    Fit::One(place) => files[place].clone(),
                    Fit::Unclear(why, _) => return Err(Error::Dataset(why)),
                    Fit::Nothing => {
                        let (name, folder) = (picture.title(), folder.display());
                        return Err(Error::Dataset(format!(
                            "{name} is in the annotations, but not in {folder}; check `folder`"
                        )));
                    }
                });
            }
        }
        let paths: Vec<_> = paths.into_iter().flatten().collect();
        let headers: Vec<_> = paths.par_iter().map(|path| Header::read(path)).collect();
        for ((picture, header), path) in self.pictures.iter_mut().zip(headers).zip(&paths) {
            let size = Some(header?.size);
            check_size(picture.size, size).map_err(Error::within(path))?;
            picture.size = size;
        }
        Ok(paths)
    }
}

impl Entry {
    pub(super) fn title(&self) -> String {
        if self.name.is_empty() { format!("image {}", self.id) } else { self.name.clone() }
    }
}
