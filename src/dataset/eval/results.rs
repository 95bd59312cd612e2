//! What is scored, matched to the annotations' pictures and categories.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use hotcoco::Annotation;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Annotations, field};
use crate::dataset::collection::{Class, Collection, Kind, Object, id_text};
use crate::dataset::matching::{Fit, check_size, listed, pair_pictures};
use crate::error::ensure;
use crate::{Detection, Error, ModelFile, Prediction, Result, Task};

/// Results that were cut off at a higher score than this lack much of the curve that AP is the area under.
const HIGH_CUT: f64 = 0.25;

/// Detections, to be scored against the [`Annotations`] that they were matched to.
#[derive(Default)]
pub struct Results {
    /// Their places are in the annotations' lists.
    pub(super) objects: Vec<Object>,
    /// Those that came by [`Results::push`], with the annotations' numbers for ids.
    pub(super) pushed: Vec<Object>,
    /// By picture: the size that the results give it, or why it cannot be scored.
    pub(super) pictures: BTreeMap<usize, Result<[u32; 2]>>,
    /// The category for each of a model's class ids.
    categories: HashMap<u32, usize>,
    notes: Vec<String>,
}

/// One entry of a COCO results file, or none if the detection has nothing for the task.
/// Masks and poses go without a box, since pycocotools would take their areas from it.
/// A pose's `score` is its box's, kept as `box_score`, times its own.
pub fn result(image_id: u64, detection: &Detection, task: Task) -> Option<Value> {
    Some(entry(&image_id.into(), &detection.class_id.into(), &Object::of(detection, task)?, task))
}

fn entry(image_id: &Value, category_id: &Value, object: &Object, task: Task) -> Value {
    let mut entry = json!({ "image_id": image_id, "category_id": category_id, "score": object.shape.score });
    entry[field(task)] = match task {
        Task::Segment => json!(object.shape.segmentation),
        Task::Keypoints => json!(object.shape.keypoints),
        _ => json!(object.shape.bbox),
    };
    if task == Task::Keypoints {
        entry["box_score"] = json!(object.box_score);
    }
    entry
}

impl Results {
    /// Reads COCO's list of results, which has the annotations' ids; or a COCO dataset with scores or JSON Lines,
    /// whose pictures and classes are matched by name.
    pub fn open(path: &Path, annotations: &Annotations) -> Result<Self> {
        Self::matched(Collection::open(path, annotations.task)?, annotations).map_err(Error::within(path))
    }

    /// Starts a model's results, or refuses if none of its classes is annotated.
    pub fn for_model(model: &ModelFile, annotations: &Annotations) -> Result<Self> {
        let (mut results, labels) = (Self::default(), model.classes());
        let pairs = results.pair_classes(
            &Vec::from_iter(labels.iter().map(Class::of)),
            Kind::Dataset,
            annotations,
        )?;
        results.categories =
            labels.iter().zip(pairs).filter_map(|(label, pair)| Some((label.id, pair?))).collect();
        Ok(results)
    }

    /// Adds that model's prediction for the image at this place in [`Annotations::images`].
    pub fn add(&mut self, annotations: &Annotations, picture: usize, prediction: &Prediction) {
        self.pictures.insert(picture, Ok([prediction.width, prediction.height]));
        self.objects.extend(prediction.detections.iter().filter_map(|found| {
            Some(Object {
                picture,
                class: *self.categories.get(&found.class_id)?,
                ..Object::of(found, annotations.task)?
            })
        }));
    }

    /// Adds an entry made by [`result`], whose ids are the annotations'.
    pub fn push(&mut self, entry: &Value) -> Result<()> {
        let shape = Annotation::deserialize(entry)
            .map_err(|error| Error::Dataset(format!("not a COCO result: {error}")))?;
        self.pushed.push(Object { shape, box_score: entry["box_score"].as_f64(), ..Object::default() });
        Ok(())
    }

    /// What did not match, and what else lowers the AP, in sentences for people.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Those that were read or added, as COCO's list of results with the annotations' ids.
    pub fn to_json(&self, annotations: &Annotations) -> String {
        let line = |object: &Object| {
            let (image, category) =
                (&annotations.pictures[object.picture], &annotations.categories.all[object.class]);
            format!("\n{}", entry(&image.id, &category.id, object, annotations.task))
        };
        format!("[{}]\n", self.objects.iter().map(line).collect::<Vec<_>>().join(","))
    }

    fn matched(found: Collection, annotations: &Annotations) -> Result<Self> {
        let (task, mut results) = (annotations.task, Self { notes: found.notes.clone(), ..Self::default() });
        // Only some classes have poses.
        let lacking = found.objects.iter().filter(|object| !object.has(task));
        let is_allowed = task == Task::Keypoints && found.objects.iter().any(|object| object.has(task));
        let unscored = found.objects.iter().filter(|object| object.has(task) && object.shape.score.is_none());
        let faults = lacking.filter(|_| !is_allowed).map(|object| (object, field(task)));
        if let Some((object, field)) = faults.chain(unscored.map(|object| (object, "score"))).next() {
            return Err(Error::Dataset(format!(
                "a result for {} has no {field}",
                found.pictures[object.picture].title()
            )));
        }

        let categories = results.pair_classes(&found.classes, found.kind, annotations)?;
        let pictures = results.pair_pictures(&found, annotations)?;
        let lowest = found.objects.iter().filter_map(Object::confidence).fold(1.0, f64::min);
        if (HIGH_CUT..1.0).contains(&lowest) {
            let lowest = (lowest * 100.0).floor() / 100.0;
            results.notes.push(format!(
                "no result scores under {lowest:.2}; a threshold can lower the AP, so run with `confidence` 0"
            ));
        }
        for mut object in found.objects.into_iter().filter(|object| object.has(task)) {
            let Some(class) = categories[object.class] else { continue };
            // pycocotools takes every area from a list's boxes. A dataset is scored as a model's own results are.
            if task != Task::Detect && found.kind != Kind::List {
                object.shape.bbox = None;
            }
            object.shape.area = None;
            let copies =
                pictures[object.picture].iter().map(|&picture| Object { picture, class, ..object.clone() });
            results.objects.extend(copies);
        }
        Ok(results)
    }

    /// The category for each class.
    fn pair_classes(
        &mut self,
        classes: &[Class],
        kind: Kind,
        annotations: &Annotations,
    ) -> Result<Vec<Option<usize>>> {
        let categories = &annotations.categories;
        if kind == Kind::List {
            let by_id = categories.by_id();
            let pair = |class: &Class| Some(categories.merged[*by_id.get(&id_text(&class.id))?]);
            let unknown: Vec<_> =
                classes.iter().filter(|class| pair(class).is_none()).map(Class::title).collect();
            if !unknown.is_empty() {
                let is_usable = unknown.len() < classes.len();
                let text =
                    format!("the results have category ids that the annotations lack: {}", listed(unknown));
                ensure!(is_usable, Dataset, "{text}");
                self.notes.push(text);
            }
            return Ok(classes.iter().map(pair).collect());
        }
        let pairs = categories.pair(classes, kind == Kind::Dataset)?;
        let is_half_named = |(class, pair): &(&Class, &Option<usize>)| {
            pair.is_some_and(|place| class.name.is_some() != categories.all[place].name.is_some())
        };
        let by_id = classes.iter().zip(&pairs).filter(is_half_named);
        let by_id = by_id
            .filter_map(|(class, pair)| Some(format!("{} = {}", categories.title((*pair)?), class.title())));
        let by_id = Some(listed(by_id)).filter(|pairs| !pairs.is_empty());
        self.notes.extend(
            by_id.map(|pairs| format!("one side has only ids for these categories and classes: {pairs}")),
        );
        let used = annotations.objects.iter().map(|object| object.class);
        let unpaired = categories.unpaired(used, classes, &pairs)?;
        self.notes
            .extend(unpaired.map(|titles| format!("these categories match no class, and score 0: {titles}")));
        Ok(pairs)
    }

    /// For each of the results' pictures, the annotated ones that it is. A file can be annotated more than once.
    fn pair_pictures(&mut self, found: &Collection, annotations: &Annotations) -> Result<Vec<Vec<usize>>> {
        let ours = annotations.pictures.iter();
        if found.kind == Kind::List {
            let places: HashMap<_, _> =
                ours.enumerate().map(|(place, picture)| (id_text(&picture.id), place)).collect();
            let place = |id: &Value| {
                places.get(&id_text(id)).map(|&place| vec![place]).ok_or_else(|| unknown_image(id))
            };
            let places: Vec<_> =
                found.pictures.iter().map(|picture| place(&picture.id)).collect::<Result<_>>()?;
            // A list cannot tell a picture where nothing was found from one that was never run.
            let is_scored = |object: &&Object| {
                let has_points = object.shape.keypoints.iter().flatten().any(|&value| value != 0.0);
                !object.shape.iscrowd && (annotations.task != Task::Keypoints || has_points)
            };
            let mut bare: HashSet<_> =
                annotations.objects.iter().filter(is_scored).map(|object| object.picture).collect();
            places.iter().flatten().for_each(|place| _ = bare.remove(place));
            self.notes.extend((!bare.is_empty()).then(|| {
                format!(
                    "{} pictures with annotations have no result; if they were never run, scoring them lowers the AP",
                    bare.len()
                )
            }));
            return Ok(places);
        }
        let fits = pair_pictures(
            ours.map(|picture| picture.name.as_str()),
            found.pictures.iter().map(|picture| &picture.name),
        );
        let mut places = vec![vec![]; found.pictures.len()];
        for (place, fit) in fits.into_iter().enumerate() {
            let name = annotations.pictures[place].title();
            let fault = match fit {
                Fit::One(theirs) => {
                    places[theirs].push(place);
                    self.pictures.extend(found.pictures[theirs].size.map(|size| (place, Ok(size))));
                    found.pictures[theirs]
                        .error
                        .as_ref()
                        .map(|error| format!("{name} has no results, since {error}"))
                }
                Fit::Nothing => Some(format!(
                    "{name} is in the annotations but not in the results, which would lower the AP"
                )),
                Fit::Unclear(why, _) => Some(why),
            };
            self.pictures.extend(fault.map(|fault| (place, Err(Error::Dataset(fault)))));
        }
        match places.iter().filter(|places| places.is_empty()).count() {
            0 => {}
            extra => {
                self.notes.push(format!("left out {extra} pictures of the results, which are not annotated"))
            }
        }
        Ok(places)
    }

    /// Its objects in the first `limit` pictures, once those are known to fit. It fills in sizes that were not annotated.
    pub(super) fn settle(self, annotations: &mut Annotations, limit: usize) -> Result<Vec<Object>> {
        let places = |numbers: &[u64]| numbers.iter().copied().zip(0..).collect::<HashMap<u64, usize>>();
        let (images, categories) =
            (places(&annotations.image_numbers), places(&annotations.category_numbers));
        let (task, mut objects) = (annotations.task, self.objects);
        for object in self.pushed {
            let image = object.shape.image_id;
            let picture = *images.get(&image).ok_or_else(|| unknown_image(&image.into()))?;
            let is_whole = object.has(task) && object.shape.score.is_some();
            ensure!(is_whole, Dataset, "a result for image {image} has no {} or no score", field(task));
            let class =
                categories.get(&object.shape.category_id).map(|&place| annotations.categories.merged[place]);
            objects.extend(class.map(|class| Object { picture, class, ..object }));
        }
        objects.retain(|object| object.picture < limit);

        let of_masks = objects.iter().filter_map(|object| Some((object.picture, Ok(object.mask_size()?))));
        for (place, size) in self.pictures.into_iter().filter(|(place, _)| *place < limit).chain(of_masks) {
            let (picture, size) = (&mut annotations.pictures[place], Some(size?));
            check_size(picture.size, size).map_err(|error| Error::within(picture.title().as_ref())(error))?;
            picture.size = size;
        }
        Ok(objects)
    }
}

fn unknown_image(id: &Value) -> Error {
    Error::Dataset(format!("the results have image id {id}, which the annotations lack"))
}
