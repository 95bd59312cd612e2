//! The pictures to train on, and those to validate on.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::sequence::Object;
use super::validation::Validation;
use super::{Listener, Settings, counted};
use crate::checksum::checksum;
use crate::dataset::eval::Annotations;
use crate::error::ensure;
use crate::files::resolved;
use crate::{Error, Result, Task};

/// One picture in this many is held back for validation, up to [`MOST_HELD_BACK`].
const HELD_BACK_ONE_IN: usize = 10;
const MOST_HELD_BACK: usize = 200;
/// A box with less than this share of its area inside its picture is told of.
const LEAST_INSIDE: f64 = 0.9;

pub struct Picture {
    pub path: PathBuf,
    /// `[width, height]`.
    pub size: [u32; 2],
    /// In its own pixels. A class is a place in [`Data::names`], until it is given the model's id.
    pub objects: Vec<Object>,
}

pub struct Data {
    pub names: Vec<String>,
    pub pictures: Vec<Picture>,
    pub validation: Option<Validation>,
    /// Every picture and label file that the annotations name, which no output may replace.
    pub files: HashSet<PathBuf>,
}

impl Data {
    pub fn open(settings: &Settings, listener: &mut Listener) -> Result<Self> {
        let path = &settings.annotations;
        ensure!(
            !path.is_dir(),
            Options,
            "{} is a folder; name COCO's JSON file, or a data.yaml",
            path.display()
        );
        let mut annotations = Annotations::open_for_training(path)?;
        annotations.notes().iter().for_each(|note| listener.note(note));
        let paths = annotations.locate(settings.images.as_deref(), usize::MAX)?;
        let mut files: HashSet<_> = paths.iter().map(|path| resolved(path)).collect();
        let (names, mut pictures) = pictures(&annotations, &paths, listener)?;

        let given = given_validation(settings, &files, listener)?;
        let validation = given.or_else(|| {
            let held = hold_back(&pictures, names.len());
            let paths = held.iter().map(|&place| paths[place].clone()).collect();
            let has_objects =
                held.iter().flat_map(|&place| &pictures[place]).any(|picture| !picture.objects.is_empty());
            if !has_objects {
                listener.note(
                    "there are too few pictures to hold any back, so there is no AP; `validate` takes others",
                );
                return None;
            }
            held.iter().for_each(|&place| pictures[place] = None);
            listener.note(format!("holding back {} to validate on", counted(held.len(), "picture")));
            Some(Validation { annotations: annotations.select(&held), paths })
        });
        files.extend(validation.iter().flat_map(|validation| &validation.paths).map(|path| resolved(path)));
        let all = validation.iter().map(|validation| &validation.annotations).chain([&annotations]);
        files.extend(all.flat_map(Annotations::label_files).map(|path| resolved(&path)));
        Ok(Self { names, pictures: pictures.into_iter().flatten().collect(), validation, files })
    }

    /// A checksum of what training sees, short of the pixels, so that a damaged picture can be mended midway.
    pub fn fingerprint(&self) -> u64 {
        let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let picture = |picture: &Picture| {
            let objects = picture.objects.iter().map(|object| (object.bounds, object.class));
            (name(&picture.path), picture.size, Vec::from_iter(objects))
        };
        let validated =
            self.validation.iter().flat_map(|validation| &validation.paths).map(|path| name(path));
        let all = (&self.names, Vec::from_iter(self.pictures.iter().map(picture)), Vec::from_iter(validated));
        crc_fast::crc64_nvme(&serde_json::to_vec(&all).expect("plain data"))
    }
}

/// The classes' names, and each annotated picture unless it is left out.
fn pictures(
    annotations: &Annotations,
    paths: &[PathBuf],
    listener: &mut Listener,
) -> Result<(Vec<String>, Vec<Option<Picture>>)> {
    let picture = |((_, _, size), path): ((u64, &str, [u32; 2]), &PathBuf)| Picture {
        path: path.clone(),
        size,
        objects: vec![],
    };
    let mut pictures: Vec<_> = annotations.images().zip(paths).map(picture).collect();
    let (names, boxes) = annotations.boxes();
    let (mut crowds, mut empty, mut unlisted) = (0, 0, HashSet::new());
    let (mut all, mut overrunning, mut could_be_corners) = (0, 0, true);
    for found in boxes {
        let (picture, [x0, y0, x1, y1]) = (&mut pictures[found.picture], found.corners);
        let bounds = [0, 1, 2, 3].map(|side| found.corners[side].clamp(0.0, picture.size[side % 2].into()));
        let inside = (bounds[2] - bounds[0]) * (bounds[3] - bounds[1]) / ((x1 - x0) * (y1 - y0));
        (all, overrunning) = (all + 1, overrunning + usize::from(inside > 0.0 && inside < LEAST_INSIDE));
        could_be_corners &= x1 - x0 > x0 && y1 - y0 > y0;
        if found.is_crowd || !(bounds[0] < bounds[2] && bounds[1] < bounds[3]) {
            *if found.is_crowd { &mut crowds } else { &mut empty } += 1;
            unlisted.insert(found.picture);
        } else {
            picture.objects.push(Object { bounds, class: found.class as u32 });
        }
    }

    let objects = || pictures.iter().flat_map(|picture| &picture.objects);
    ensure!(
        objects().next().is_some(),
        Dataset,
        "every box is a crowd, is empty or lies outside its picture"
    );
    let is_in_pixels = objects().any(|object| object.bounds[2].max(object.bounds[3]) > 2.0);
    ensure!(
        is_in_pixels,
        Dataset,
        "every box lies in its picture's first two pixels; COCO's boxes are in pixels, not fractions"
    );
    ensure!(
        !could_be_corners || 5 * overrunning < all,
        Dataset,
        "{overrunning} of {all} boxes run off their pictures, as if they were written as two corners; \
         COCO's are x, y, width and height, and YOLO's a centre, width and height"
    );
    if overrunning > 0 {
        listener.note(format!("cut {} at the picture's edge", counted(overrunning, "overrunning object")));
    }
    check_repeats(&pictures)?;
    // Such a picture does have objects, so it must not teach the model to find nothing.
    unlisted.retain(|&place| pictures[place].objects.is_empty());
    let left_out = [
        (crowds, "crowd", ""),
        (empty, "object", " with no area inside the picture"),
        (unlisted.len(), "picture", " with no other object"),
    ];
    let left_out =
        left_out.iter().filter(|part| part.0 > 0).map(|&(count, noun, why)| counted(count, noun) + why);
    if crowds + empty > 0 {
        listener.note(format!("left out {}", Vec::from_iter(left_out).join(", and ")));
    }
    let kept = |(place, picture)| (!unlisted.contains(&place)).then_some(picture);
    Ok((names, pictures.into_iter().enumerate().map(kept).collect()))
}

/// A file that is listed twice with different boxes would teach the model to skip some of them.
fn check_repeats(pictures: &[Picture]) -> Result<()> {
    let mut first = HashMap::new();
    for picture in pictures {
        let boxes = |picture: &Picture| -> HashSet<_> {
            picture.objects.iter().map(|object| (object.bounds.map(f64::to_bits), object.class)).collect()
        };
        let other = first.insert(&picture.path, picture);
        ensure!(
            other.is_none_or(|other| boxes(other) == boxes(picture)),
            Dataset,
            "{} is listed twice, with different boxes; list it once, with all of them",
            picture.path.display()
        );
    }
    Ok(())
}

/// The settings' validation file, or else a YOLO dataset's `val` if it is apart from its `train`.
fn given_validation(
    settings: &Settings,
    trained: &HashSet<PathBuf>,
    listener: &mut Listener,
) -> Result<Option<Validation>> {
    let open = |path: &Path| {
        let mut annotations = Annotations::open(path, Task::Detect)?;
        let folder = settings.validate_images.as_deref().or(settings.images.as_deref());
        let advice = |cause: String| cause.replace("`folder`", "`validate_images`");
        let paths = annotations.locate(folder, usize::MAX).map_err(|error| match error {
            Error::Dataset(cause) => Error::Dataset(advice(cause)),
            Error::Options(cause) => Error::Options(advice(cause)),
            other => other,
        })?;
        Result::Ok(Validation { annotations, paths })
    };
    let validation = match &settings.validate {
        Some(path) => open(path)?,
        None if Annotations::is_yolo(&settings.annotations) => match open(&settings.annotations) {
            Ok(validation) => validation,
            Err(error) => {
                listener.note(format!("not validating on the dataset's `val`: {error}"));
                return Ok(None);
            }
        },
        None => return Ok(None),
    };
    let shared = validation.paths.iter().filter(|path| trained.contains(&resolved(path))).count();
    if shared == validation.paths.len() && settings.validate.is_none() {
        return Ok(None);
    }
    validation.annotations.notes().iter().for_each(|note| listener.note(note));
    if shared > 0 {
        listener.note(format!(
            "the AP will flatter the model: it also trains on {shared} of the validation pictures"
        ));
    }
    Ok(Some(validation))
}

/// The places of the pictures to hold back. They are chosen by a hash of their names, so that runs with other seeds
/// or a few more pictures validate on much the same ones. No class loses its last picture.
fn hold_back(pictures: &[Option<Picture>], classes: usize) -> Vec<usize> {
    let mut candidates: Vec<_> =
        (0..).zip(pictures).filter_map(|(place, picture)| Some((place, picture.as_ref()?))).collect();
    let mut left = vec![0usize; classes];
    candidates
        .iter()
        .flat_map(|(_, picture)| &picture.objects)
        .for_each(|object| left[object.class as usize] += 1);
    let wanted = (candidates.len() / HELD_BACK_ONE_IN).min(MOST_HELD_BACK);
    let rank = |path: &Path| {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        fastrand::Rng::with_seed(checksum(name).into()).u64(..)
    };
    candidates.sort_by_cached_key(|(_, picture)| (rank(&picture.path), picture.path.clone()));

    let mut held = vec![];
    // A file that is annotated twice goes to one side as a whole.
    for entries in candidates.chunk_by(|a, b| a.1.path == b.1.path) {
        if held.len() >= wanted {
            break;
        }
        let classes =
            || entries.iter().flat_map(|(_, picture)| &picture.objects).map(|object| object.class as usize);
        classes().for_each(|class| left[class] -= 1);
        match classes().all(|class| left[class] > 0) {
            true => held.extend(entries.iter().map(|entry| entry.0)),
            false => classes().for_each(|class| left[class] += 1),
        }
    }
    held.sort_unstable();
    held
}
