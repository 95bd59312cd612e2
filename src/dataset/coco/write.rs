//! Writes one COCO dataset as a stream. Annotations go out first, while the list of images waits in a file.

use std::collections::BTreeMap;
use std::io::{self, Seek, Write};

use serde_json::json;
use tempfile::SpooledTempFile;

use crate::dataset::collection::{Object, decimal};
use crate::dataset::record::file_name;
use crate::dataset::{Contents, Record};
use crate::{Label, Task};

pub struct Coco {
    images: io::BufWriter<SpooledTempFile>,
    /// Written so far.
    counts: [u64; 2],
    shard: (u64, u64),
    /// Grows if the model reports a class that has no label.
    categories: BTreeMap<u32, Label>,
}

impl Coco {
    /// Shard K of N numbers its annotations K, K + N, K + 2N and so on.
    pub fn start(out: &mut impl Write, contents: &Contents, shard: (u64, u64)) -> io::Result<Self> {
        write!(out, "{{\"info\":{{}},\"licenses\":[],\"annotations\":[")?;
        let categories = contents.classes.iter().map(|label| (label.id, label.clone())).collect();
        Ok(Self {
            images: io::BufWriter::new(SpooledTempFile::new(64 << 10)),
            counts: [0; 2],
            shard,
            categories,
        })
    }

    pub fn add(&mut self, out: &mut impl Write, record: &Record) -> io::Result<()> {
        let (prediction, [images, annotations]) = (&record.prediction, &mut self.counts);
        let separator = |count: u64| if count == 0 { "\n" } else { ",\n" };
        let mut image = json!({ "id": record.image_id(), "file_name": file_name(&record.picture_name()), "width": prediction.width, "height": prediction.height });
        if let Some(moment) = record.moment {
            (image["video"], image["frame"], image["time"]) =
                (json!(file_name(&record.name)), json!(moment.frame), json!(moment.time));
        }
        if let Some(caption) = &prediction.caption {
            image["caption"] = json!(caption);
        }
        self.images.write_all(separator(*images).as_bytes())?;
        serde_json::to_writer(&mut self.images, &image)?;
        *images += 1;

        for detection in &prediction.detections {
            let [bounds, pose] = [Task::Detect, Task::Keypoints].map(|task| Object::of(detection, task));
            let ([x0, y0, x1, y1], class) = (detection.bounds.map(f64::from), detection.class_id);
            let area = detection.mask.as_ref().map(|mask| mask.area().into());
            let mut entry = json!({
                "id": self.shard.0 + *annotations * self.shard.1, "image_id": record.image_id(), "category_id": class,
                "score": decimal(detection.score), "bbox": bounds.and_then(|object| object.shape.bbox),
                "area": area.unwrap_or(((x1 - x0) * (y1 - y0) * 100.0).round() / 100.0), "iscrowd": 0,
            });
            if let Some(id) = detection.track_id {
                entry["track_id"] = json!(id);
            }
            if let Some(mask) = &detection.mask {
                entry["segmentation"] = json!(mask);
            }
            if let Some(pose) = pose {
                entry["keypoints"] = json!(pose.shape.keypoints);
                entry["num_keypoints"] = json!(detection.keypoints.len());
                entry["keypoints_score"] = json!(detection.keypoints_score.map(decimal));
            }
            self.categories.entry(class).or_insert_with(|| Label::named(class, detection.label.clone()));
            out.write_all(separator(*annotations).as_bytes())?;
            serde_json::to_writer(&mut *out, &entry)?;
            *annotations += 1;
        }
        Ok(())
    }

    pub fn finish(self, out: &mut impl Write) -> io::Result<()> {
        write!(out, "],\n\"images\":[")?;
        let mut images = self.images.into_inner()?;
        images.rewind()?;
        io::copy(&mut images, out)?;
        writeln!(out, "],\n\"categories\":{}}}", json!(Vec::from_iter(self.categories.values())))
    }
}
