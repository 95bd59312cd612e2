//! Boxes from a file, to prompt masks and keypoints with.

use std::path::{Path, PathBuf};

use super::collection::{Class, Collection, Kind};
use super::matching::{Categories, ClassMap, Fit, check_size, pair_pictures};
use crate::error::ensure;
use crate::{Detection, Error, ModelFile, Result, Task};

/// The boxes of a COCO dataset, JSON Lines or a YOLO dataset.
pub struct Prompts {
    path: PathBuf,
    collection: Collection,
}

/// One picture's boxes, or why it has none.
#[derive(Clone, Debug)]
pub struct Prompted {
    objects: Result<Vec<Detection>, String>,
    size: Option<[u32; 2]>,
}

impl Prompted {
    /// For [`Input::with_objects`](crate::Input::with_objects), given the picture's upright `[width, height]`.
    pub fn objects(&self, size: [u32; 2]) -> Result<Vec<Detection>> {
        check_size(self.size, Some(size))?;
        self.objects.clone().map_err(Error::Dataset)
    }
}

impl Prompts {
    /// Reads the file. Crowds are left out.
    pub fn open(path: &Path) -> Result<Self> {
        let mut collection = Collection::open(path, Task::Detect)?;
        let has_names = collection.kind != Kind::List;
        ensure!(
            has_names,
            Dataset,
            "{}: a list of results names no pictures; use a COCO dataset",
            path.display()
        );
        collection.objects.retain(|object| !object.shape.iscrowd);
        Ok(Self { path: path.to_owned(), collection })
    }

    /// A checksum of its boxes, for [`Run::with_setting`](super::Run::with_setting).
    pub fn checksum(&self) -> String {
        let (Collection { pictures, classes, objects, .. }, mut sum) = (&self.collection, 0_u64);
        for object in objects {
            let what = (
                &pictures[object.picture].name,
                classes[object.class].title(),
                object.bounds(),
                object.confidence(),
            );
            sum = sum.wrapping_add(crc_fast::crc64_nvme(&serde_json::to_vec(&what).expect("plain data")));
        }
        format!("{sum:016x}")
    }

    /// Gives each picture its boxes, in the model's classes. `note` is told of what is left out.
    pub fn assign(
        self,
        pictures: &[&Path],
        model: &ModelFile,
        map: &ClassMap,
        mut note: impl FnMut(&str),
    ) -> Result<Vec<Prompted>> {
        let (Collection { pictures: entries, classes, objects, notes, .. }, path) =
            (self.collection, self.path);
        let (labels, categories) =
            (model.classes(), Categories::new(classes, map).map_err(Error::within(&path))?);
        let classes: Vec<_> = labels.iter().map(Class::of).collect();
        let pairs = categories.pair(&classes, true).map_err(Error::within(&path))?;
        let used = objects.iter().map(|object| object.class);
        let unpaired = categories.unpaired(used, &classes, &pairs).map_err(Error::within(&path))?;
        let unpaired = unpaired
            .map(|titles| format!("left out the boxes of {titles}, which match no class of the model"));
        notes.iter().chain(&unpaired).for_each(|text| note(text));

        let class_of =
            |first| pairs.iter().position(|&pair| pair == Some(first)).map(|place| labels[place].id);
        let class_ids: Vec<_> = categories.merged.iter().copied().map(class_of).collect();
        let mut boxes: Vec<_> =
            entries.iter().map(|entry| entry.error.clone().map_or(Ok(vec![]), Err)).collect();
        for object in &objects {
            let (Some(class_id), Ok(list)) = (class_ids[object.class], &mut boxes[object.picture]) else {
                continue;
            };
            let Some(corners) = object.corners() else {
                boxes[object.picture] = Err(format!("one of its objects in {} has no box", path.display()));
                continue;
            };
            let (bounds, score) =
                (corners.map(|value| value as f32), object.confidence().unwrap_or(1.0) as f32);
            list.push(Detection { bounds, class_id, score, ..Detection::default() });
        }

        let without = |why: String| Prompted { objects: Err(why), size: None };
        let mut assigned = vec![without(format!("it is not in {}", path.display())); pictures.len()];
        let paths = pictures
            .iter()
            .map(|path| std::path::absolute(path).unwrap_or_default().to_string_lossy().into_owned());
        let fits = pair_pictures(entries.iter().map(|entry| entry.name.as_str()), paths);
        for ((fit, objects), entry) in fits.into_iter().zip(boxes).zip(&entries) {
            match fit {
                Fit::One(place) => match (&mut assigned[place].objects, objects) {
                    (Ok(earlier), Ok(more)) => earlier.extend(more),
                    (_, objects) => assigned[place] = Prompted { objects, size: entry.size },
                },
                Fit::Unclear(why, places) => {
                    places.into_iter().for_each(|place| assigned[place] = without(why.clone()))
                }
                Fit::Nothing => {}
            }
        }
        Ok(assigned)
    }
}
