//! Results on stdout. Each picture is written and flushed as it comes.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Seek, Stdout, Write};
use std::path::Path;

use pix2seq_wgpu::{Detection, Label, Prediction, Sequence, Task, eval};
use serde::Serialize;
use serde_json::{Value, json};
use tempfile::SpooledTempFile;

use crate::args::Format;
use crate::destination::Mirror;
use crate::pipeline::Job;
use crate::terminal::printable;

pub struct Report {
    out: BufWriter<Stdout>,
    style: Style,
}

enum Style {
    Table,
    Json { tokens: bool },
    Csv { captions: bool },
    Coco(Box<Coco>),
}

/// Annotations stream out first, while the list of images waits in a file.
struct Coco {
    mirror: Mirror,
    images: SpooledTempFile,
    annotations: u64,
    /// Grows if the model reports a class that has no label.
    categories: BTreeMap<u32, Value>,
}

#[derive(Serialize)]
struct Line<'a> {
    image: &'a str,
    #[serde(flatten)]
    prediction: &'a Prediction,
    #[serde(skip_serializing_if = "Option::is_none")]
    tokens: Option<&'a [u32]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    passes: Option<usize>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    sequences: &'a [Sequence],
}

pub struct Contents {
    pub tokens: bool,
    pub captions: bool,
    pub categories: BTreeMap<u32, Value>,
}

pub fn category(id: u32, label: Option<&Label>) -> Value {
    label.map_or_else(|| json!({ "id": id, "name": id.to_string() }), |label| json!(label))
}

impl Report {
    pub fn start(format: Format, contents: Contents, mirror: Mirror) -> io::Result<Self> {
        let mut out = BufWriter::new(io::stdout());
        let style = match format {
            Format::Table | Format::Yolo => Style::Table,
            Format::Json => Style::Json { tokens: contents.tokens },
            Format::Csv => {
                writeln!(
                    out,
                    "image,width,height,class_id,label,score,x0,y0,x1,y1{}",
                    if contents.captions { ",caption" } else { "" }
                )?;
                Style::Csv { captions: contents.captions }
            }
            Format::Coco => {
                write!(out, "{{\"info\":{{}},\"licenses\":[],\"annotations\":[")?;
                Style::Coco(Box::new(Coco {
                    mirror,
                    images: SpooledTempFile::new(64 << 10),
                    annotations: 0,
                    categories: contents.categories,
                }))
            }
        };
        Ok(Self { out, style })
    }

    pub fn add(&mut self, job: &Job, prediction: &Prediction) -> io::Result<()> {
        let (out, image) = (&mut self.out, &job.path.to_string_lossy());
        match &mut self.style {
            Style::Table => table(out, image, prediction)?,
            &mut Style::Json { tokens } => {
                let sequences = if tokens { &prediction.sequences[..] } else { &[] };
                let passes = Some(prediction.passes).filter(|&passes| tokens && passes > 0);
                let line = Line {
                    image,
                    prediction,
                    tokens: tokens.then_some(&prediction.tokens),
                    passes,
                    sequences,
                };
                writeln!(out, "{}", serde_json::to_string(&line)?)?;
            }
            Style::Csv { captions } => out.write_all(&csv_rows(image, prediction, *captions)?)?,
            Style::Coco(coco) => coco.add(out, job, prediction)?,
        }
        out.flush()
    }

    pub fn add_error(&mut self, path: &Path, error: &str) -> io::Result<()> {
        if let Style::Json { .. } = self.style {
            writeln!(self.out, "{{\"image\":{},\"error\":{}}}", json!(path.to_string_lossy()), json!(error))?;
        }
        self.out.flush()
    }

    pub fn finish(mut self) -> io::Result<()> {
        if let Style::Coco(mut coco) = self.style {
            write!(self.out, "],\n\"images\":[")?;
            coco.images.rewind()?;
            io::copy(&mut coco.images, &mut self.out)?;
            writeln!(self.out, "],\n\"categories\":{}}}", json!(Vec::from_iter(coco.categories.values())))?;
        }
        self.out.flush()
    }
}

fn table(out: &mut impl Write, image: &str, prediction: &Prediction) -> io::Result<()> {
    let Prediction { width, height, detections, caption, .. } = prediction;
    let plural = if detections.len() == 1 { "" } else { "s" };
    let only_caption = caption.is_some() && detections.is_empty();
    let count = if only_caption { String::new() } else { format!(", {} object{plural}", detections.len()) };
    writeln!(out, "{} ({width}×{height}{count})", printable(image))?;
    if let Some(caption) = caption {
        writeln!(out, "  \"{}\"", printable(caption))?;
    }
    let labels: Vec<_> = detections.iter().map(|detection| printable(&detection.label)).collect();
    let Some(room) = labels.iter().map(|label| label.chars().count().max(5)).max() else { return Ok(()) };
    writeln!(out, "  {:<room$}  score {:>7} {:>7} {:>7} {:>7}", "label", "x0", "y0", "x1", "y1")?;
    for (label, Detection { bounds: [x0, y0, x1, y1], score, mask, keypoints, .. }) in
        labels.iter().zip(detections)
    {
        let mask = mask.as_ref().map_or(String::new(), |mask| format!("  mask of {} pixels", mask.area()));
        let pose =
            if keypoints.is_empty() { String::new() } else { format!("  {} keypoints", keypoints.len()) };
        writeln!(out, "  {label:<room$}  {score:.3} {x0:>7.1} {y0:>7.1} {x1:>7.1} {y1:>7.1}{mask}{pose}")?;
    }
    Ok(())
}

/// A leading apostrophe stops a spreadsheet from reading the cell as a formula.
fn as_text(cell: &str) -> String {
    let is_formula =
        cell.starts_with(['\t', '\r', '\n']) || cell.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula { format!("'{cell}") } else { cell.to_owned() }
}

/// A picture with no objects gets one row, with their columns empty.
fn csv_rows(image: &str, prediction: &Prediction, captions: bool) -> io::Result<Vec<u8>> {
    let cells = |found: &Detection| {
        let numbers = [found.score].into_iter().chain(found.bounds).map(|number| number.to_string());
        [found.class_id.to_string(), as_text(&found.label)].into_iter().chain(numbers).collect()
    };
    let mut objects: Vec<Vec<_>> = prediction.detections.iter().map(cells).collect();
    if objects.is_empty() {
        objects.push(vec![String::new(); 7]);
    }
    let mut rows = csv::Writer::from_writer(vec![]);
    for object in objects {
        let picture = [as_text(image), prediction.width.to_string(), prediction.height.to_string()];
        let caption = captions.then(|| as_text(prediction.caption.as_deref().unwrap_or("")));
        rows.write_record(picture.into_iter().chain(object).chain(caption))?;
    }
    rows.into_inner().map_err(|error| error.into_error())
}

impl Coco {
    fn add(&mut self, out: &mut impl Write, job: &Job, prediction: &Prediction) -> io::Result<()> {
        let relative = self.mirror.relative(&job.path);
        let name = relative.iter().map(|part| part.to_string_lossy()).collect::<Vec<_>>().join("/");
        let mut image = json!({ "id": job.id, "file_name": name, "width": prediction.width, "height": prediction.height });
        if let Some(caption) = &prediction.caption {
            image["caption"] = json!(caption);
        }
        let separator = if self.images.stream_position()? == 0 { "" } else { "," };
        self.images.write_all(format!("{separator}\n{image}").as_bytes())?;

        for detection in &prediction.detections {
            let [Some(mut entry), mask, pose] = [Task::Detect, Task::Segment, Task::Keypoints]
                .map(|task| eval::result(job.id, detection, task))
            else {
                unreachable!("every detection has a box")
            };
            let [x0, y0, x1, y1] = detection.bounds.map(f64::from);
            self.annotations += 1;
            self.categories.entry(detection.class_id).or_insert_with(|| category(detection.class_id, None));
            entry["id"] = json!(self.annotations);
            entry["iscrowd"] = json!(0);
            entry["area"] = json!(
                detection
                    .mask
                    .as_ref()
                    .map_or(((x1 - x0) * (y1 - y0) * 100.0).round() / 100.0, |mask| mask.area().into())
            );
            if let Some(mut mask) = mask {
                entry["segmentation"] = mask["segmentation"].take();
            }
            if let Some(mut pose) = pose {
                entry["keypoints"] = pose["keypoints"].take();
                entry["num_keypoints"] = json!(detection.keypoints.len());
            }
            write!(out, "{}\n{entry}", if self.annotations == 1 { "" } else { "," })?;
        }
        Ok(())
    }
}
