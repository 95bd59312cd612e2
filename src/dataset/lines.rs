//! JSON Lines: one picture on each line.

#[cfg(feature = "datasets")]
mod journal;
#[cfg(feature = "datasets")]
mod merge;
#[cfg(feature = "datasets")]
mod write;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;
#[cfg(feature = "datasets")]
pub use {
    journal::{Journal, Run},
    merge::Merged,
    write::spell,
};

use super::collection::{Class, Collection, Entry, Kind, Object};
use crate::error::ensure;
use crate::{Detection, Error, Result, Task};

/// A line as it is read. `id`, `name`, `last`, `live` and `run` are those of a [`Journal`].
#[derive(Deserialize)]
#[cfg_attr(not(feature = "datasets"), allow(dead_code))]
struct Line {
    image: String,
    frame: Option<u64>,
    time: Option<f64>,
    id: Option<u64>,
    name: Option<String>,
    #[serde(default)]
    last: bool,
    #[serde(default)]
    live: bool,
    run: Option<serde_json::Value>,
    error: Option<String>,
    width: Option<u32>,
    height: Option<u32>,
    detections: Option<Vec<Detection>>,
    caption: Option<String>,
}

impl Line {
    fn size(&self) -> Option<[u32; 2]> {
        self.width.zip(self.height).map(Into::into).filter(|size: &[u32; 2]| !size.contains(&0))
    }

    #[cfg(feature = "datasets")]
    fn moment(&self) -> Option<crate::Moment> {
        let (frame, time) = (self.frame?, self.time.unwrap_or_default());
        Some(crate::Moment { frame, time, is_last: self.last, is_live: self.live })
    }

    #[cfg(feature = "datasets")]
    fn into_prediction(self) -> crate::Prediction {
        let [width, height] = self.size().unwrap_or_default();
        let (detections, caption) = (self.detections.unwrap_or_default(), self.caption);
        crate::Prediction { width, height, detections, caption, ..Default::default() }
    }
}

/// The picture that stands for a video's frame in a dataset.
pub fn frame_name(video: &Path, frame: u64) -> PathBuf {
    video.with_added_extension("frames").join(format!("{frame:06}.jpg"))
}

/// Whether the text starts with a picture's line, rather than with COCO's JSON.
pub fn is_lines(text: &str) -> bool {
    #[derive(Deserialize)]
    struct First {
        image: Option<IgnoredAny>,
    }
    let (text, is_object) = (text.trim_start(), text.trim_start().starts_with('{'));
    let first = || serde_json::Deserializer::from_str(text).into_iter::<First>().next()?.ok()?.image;
    text.starts_with("{\"image\":") || (is_object && first().is_some())
}

fn parse(text: &str) -> impl Iterator<Item = Result<Line>> {
    let malformed = |error: serde_json::Error| {
        Error::Dataset(match error.is_eof() {
            true => "its last line is cut short; finish the run that writes it".to_owned(),
            false => format!("not JSON Lines of results: {error}"),
        })
    };
    serde_json::Deserializer::from_str(text).into_iter::<Line>().map(move |line| {
        let line = line.map_err(malformed)?;
        let is_whole = line.error.is_some() || (line.size().is_some() && line.detections.is_some());
        ensure!(is_whole, Dataset, "the line for {} lacks its width, height or detections", line.image);
        let sizes = line
            .detections
            .iter()
            .flatten()
            .flat_map(|found| &found.mask)
            .map(|mask| [mask.width, mask.height]);
        let masks_fit = sizes.into_iter().all(|size| Some(size) == line.size());
        ensure!(masks_fit, Dataset, "a mask of {} is not of its picture's size", line.image);
        Ok(line)
    })
}

/// Where a picture has several lines, the last one that succeeded holds.
pub fn collect(text: &str, task: Task) -> Result<Collection> {
    let (mut lines, mut places) = (Vec::<Line>::new(), HashMap::new());
    for line in parse(text) {
        let mut line = line?;
        if let Some(frame) = line.frame {
            line.image = frame_name(line.image.as_ref(), frame).to_string_lossy().into_owned();
        }
        match *places.entry(line.image.clone()).or_insert(lines.len()) {
            place if place == lines.len() => lines.push(line),
            place if line.error.is_none() => lines[place] = line,
            _ => {}
        }
    }
    let (mut collection, mut classes) =
        (Collection { kind: Kind::Lines, ..Collection::default() }, HashMap::new());
    for (picture, line) in lines.into_iter().enumerate() {
        for found in line.detections.iter().flatten() {
            let class = *classes.entry((found.class_id, found.label.clone())).or_insert_with(|| {
                collection.classes.push(Class::new(found.class_id.into(), Some(found.label.clone())));
                collection.classes.len() - 1
            });
            collection.objects.push(Object { picture, class, ..Object::of(found, task).unwrap_or_default() });
        }
        let (id, size) = ((picture + 1).into(), line.size());
        collection.pictures.push(Entry { id, size, name: line.image, error: line.error, path: None });
    }
    Ok(collection)
}
