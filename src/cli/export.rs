//! `export`.

use std::io::{self, BufWriter, Write};
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use pix2seq_wgpu::dataset::{Layout, Merged, Record, Writer, Yolo};
use pix2seq_wgpu::files::{Outputs, resolved};
use pix2seq_wgpu::pipeline::save_frame;
use pix2seq_wgpu::video::{Frame, Origin, Reading, Video};
use pix2seq_wgpu::{Error, Task};
use rayon::prelude::*;

use crate::args::{ExportArgs, ExportFormat};
use crate::terminal::{Remarks, describe, picture_bar, status};

/// False if the dataset lacks a picture that the files tell of, unless that was asked for.
pub fn export(args: ExportArgs) -> Result<bool> {
    let labels = args.output.as_deref().filter(|_| args.format == ExportFormat::Yolo);
    ensure!(args.map.pairs.is_empty() || labels.is_some(), "--map needs --format yolo");
    let mut merged = Merged::open(&args.files, args.root.as_deref())?;
    ensure!(
        merged.records.len() + merged.failures.len() > 0,
        "there are no pictures in {}",
        args.files[0].display()
    );
    if !args.task.is_empty() {
        merged.keep_only(&args.task)?;
    }
    let inputs = Vec::from_iter(args.files.iter().map(|file| resolved(file)));
    let outputs =
        Outputs::new(args.policy.overwrite).sparing(move |path| inputs.iter().any(|input| input == path));

    let (layout, name) = match args.format {
        ExportFormat::Csv => (Layout::Csv, "detections.csv"),
        _ => (Layout::Coco { shard: (1, 1) }, "annotations.json"),
    };
    let has_shapes = merged.contents.tasks.iter().any(|task| matches!(task, Task::Segment | Task::Keypoints));
    ensure!(
        layout != Layout::Csv || !has_shapes,
        "--format csv cannot hold masks or keypoints; add --task detect"
    );
    let mut unsaved = 0;
    match (labels, &args.output) {
        (Some(folder), _) => unsaved = write_labels(&args, &merged, outputs, folder)?,
        (None, Some(folder)) => {
            let mut bytes = vec![];
            write(&merged, layout, &mut bytes)?;
            outputs.write(&folder.join(name), &[&bytes])?;
        }
        (None, None) => write(&merged, layout, BufWriter::new(io::stdout().lock())).context("stdout")?,
    }

    let (level, advice) = match args.partial {
        true => ("", ""),
        false => ("error: ", "; --partial accepts that"),
    };
    for (image, error) in &merged.failures {
        status(format!("{level}{}: it has no results, since {error}{advice}", image.display()));
    }
    if merged.missing > 0 {
        status(format!(
            "{level}the runs had at least {} more pictures or videos, so a shard is missing or unfinished, or they failed{advice}",
            merged.missing
        ));
    }
    status(format!("exported {} pictures", merged.records.len() - unsaved));
    Ok(unsaved == 0 && (args.partial || (merged.failures.is_empty() && merged.missing == 0)))
}

fn write(merged: &Merged, layout: Layout, out: impl Write) -> io::Result<()> {
    let mut writer = Writer::start(out, layout, &merged.contents)?;
    merged.records.iter().try_for_each(|(_, record)| writer.add(record))?;
    writer.finish()
}

/// How many pictures failed.
fn write_labels(args: &ExportArgs, merged: &Merged, outputs: Outputs, folder: &Path) -> Result<usize> {
    Yolo::check_tasks(&merged.contents.tasks)
        .map_err(|error| anyhow::anyhow!("{error}; choose with --task"))?;
    let outputs = Arc::new(outputs);
    let (yolo, kept) = Yolo::start(outputs.clone(), folder, &merged.root, &merged.contents, &args.map.pairs)?;
    let (bar, mut remarks, mut failures) = (picture_bar(Some(merged.records.len())), Remarks::default(), 0);
    remarks.tell(kept);
    let videos = merged.records.chunk_by(|a, b| a.0 == b.0).filter(|records| records[0].1.moment.is_some());
    for records in videos.filter(|records| records[0].0.is_file()) {
        remarks.tell(
            save_frames(records, &outputs, folder).with_context(|| records[0].0.display().to_string())?,
        );
    }
    yolo.expect(merged.records.iter().map(|(path, _)| path.as_path()));
    let save = |(path, record): &(PathBuf, Record)| {
        bar.inc(1);
        let name = record.picture_name();
        yolo.save(&record.moment.map_or(path.clone(), |_| folder.join(&name)), &name, &record.prediction)
    };
    let saved: Vec<_> = merged.records.par_iter().map(save).collect();
    bar.finish_and_clear();
    for (saved, (_, record)) in saved.into_iter().zip(&merged.records) {
        match saved {
            Ok(told) => remarks.tell(told),
            Err(error) => {
                failures += 1;
                status(format!("error: {}: {}", record.image.display(), describe(&error.into())));
            }
        }
    }
    remarks.finish();
    let mut absent = merged.records.iter().map(|(path, _)| path).filter(|path| !path.exists());
    if let Some(first) = absent.next() {
        status(format!(
            "{} of the pictures are not here, such as {}, so data.yaml does not lead to them; \
             export from the runs' folder, or with --root",
            1 + absent.count(),
            first.display()
        ));
    }
    Ok(failures)
}

/// Takes the frames of one video's records out of it, for the labels to have pictures.
fn save_frames(records: &[(PathBuf, Record)], outputs: &Outputs, folder: &Path) -> Result<Vec<Error>> {
    let number = |record: &Record| record.moment.unwrap_or_default().frame;
    // The smallest frame after the first is the run's `--every`, if all the others are multiples of it.
    let step = records.iter().find_map(|(_, record)| NonZeroU64::new(number(record)));
    let every = step.filter(|&step| records.iter().all(|(_, record)| number(record) % step == 0));
    let reading = Reading { every: every.unwrap_or(NonZeroU64::MIN), ..Reading::default() };
    let (mut video, mut kept) = (Video::open(Origin::new(&records[0].0)?, reading)?, vec![]);
    for (_, record) in records {
        let frame =
            video.find(|frame| !frame.as_ref().is_ok_and(|frame| frame.moment.frame < number(record)));
        let Frame { pixels, .. } = frame.with_context(|| format!("it has no frame {}", number(record)))??;
        let picture = image::DynamicImage::from(pixels).into();
        kept.extend(save_frame(outputs, &folder.join(record.picture_name()), &picture)?);
    }
    Ok(kept)
}
