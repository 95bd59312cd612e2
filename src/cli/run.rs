//! `run`.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use pix2seq_wgpu::{ModelFile, Options, Prediction, Task, picture};

use crate::args::{Format, RunArgs};
use crate::destination::{Destination, Mirror, resolved};
use crate::inputs::Inputs;
use crate::pictures::{save_crops, save_picture};
use crate::pipeline::{Job, Original, Pipeline, Save};
use crate::report::{Contents, Report, category};
use crate::terminal::{picture_bar, status};
use crate::yolo::Yolo;

/// False if any picture failed.
pub fn run(args: RunArgs) -> Result<bool> {
    check_formats(&args)?;
    let skipped = args.output.as_deref().map(resolved);
    let inputs = Inputs { arguments: args.inputs.clone(), skipped, shard: args.shard.unwrap_or((1, 1)) };
    inputs.check()?;
    let destination = args.output.as_deref().map(|folder| Destination::new(folder, &inputs)).transpose()?;
    let count = (!inputs.is_stream()).then(|| inputs.jobs().count());
    ensure!(
        count != Some(0) || args.shard.is_some(),
        "there are no pictures in {}",
        args.inputs[0].display()
    );
    let report = |file: Option<&ModelFile>| {
        let categories = file.map(|file| {
            file.class_ids().into_iter().map(|id| (id, category(id, file.labels().get(id)))).collect()
        });
        let contents = Contents {
            tokens: args.tokens,
            captions: args.task.contains(&Task::Caption),
            categories: categories.unwrap_or_default(),
        };
        Report::start(args.format, contents, Mirror::new(&inputs))
    };

    // A mistyped path should not cost a download.
    let missing =
        || args.inputs.iter().map(|path| Some((path, path.metadata().err()?))).collect::<Option<Vec<_>>>();
    if let Some(missing) = count.and_then(|_| missing()) {
        let mut report = report(None)?;
        missing.into_iter().try_for_each(|(path, error)| fail(&mut report, path, &error.to_string()))?;
        report.finish()?;
        return Ok(false);
    }

    destination.iter().try_for_each(Destination::create)?;
    let (model, options) = args.model.load_with(|file| options(&args, file))?;
    let mut report = report(Some(model.file()))?;
    let keeps_originals = destination.is_some() && (args.crops || args.format != Format::Yolo);
    let save = saver(&args, destination, model.file())?;

    let (bar, mut failures) = (picture_bar(count), 0);
    let pipeline = Pipeline { model: Arc::new(model), options, count, keeps_originals, save };
    pipeline.run(inputs.jobs(), |job, result| {
        failures += usize::from(result.is_err());
        bar.inc(1);
        let written = bar.suspend(|| match result {
            Ok(prediction) => report.add(&job, &prediction),
            Err(error) => fail(&mut report, &job.path, &format!("{error:#}")),
        });
        written.context("stdout")
    })?;
    bar.finish_and_clear();
    report.finish()?;
    if failures > 0 && bar.position() > 1 {
        status(format!("{failures} of {} pictures failed", bar.position()));
    }
    Ok(failures == 0)
}

fn fail(report: &mut Report, path: &std::path::Path, cause: &str) -> std::io::Result<()> {
    status(format!("error: {}: {cause}", path.display()));
    report.add_error(path, cause)
}

fn check_formats(args: &RunArgs) -> Result<()> {
    let wants = |task| args.task.contains(&task);
    let has_shapes = wants(Task::Segment) || wants(Task::Keypoints);
    ensure!(!args.crops || has_shapes || wants(Task::Detect), "--crops needs a task that finds objects");
    ensure!(!args.tokens || args.format == Format::Json, "--tokens needs --json");
    ensure!(
        args.format != Format::Yolo || args.output.is_some(),
        "--format yolo needs -o DIR, for its text files"
    );
    ensure!(
        args.format != Format::Yolo || !(has_shapes || wants(Task::Caption)),
        "--format yolo holds only boxes; use json or coco"
    );
    ensure!(
        args.format != Format::Csv || !has_shapes,
        "--format csv cannot hold masks or keypoints; use json or coco"
    );
    Ok(())
}

fn options(args: &RunArgs, file: &ModelFile) -> Result<Options> {
    ensure!(
        !args.tokens || file.family() != "DETR",
        "--tokens does not apply to DETR, which generates no tokens"
    );
    let classes = args.classes.iter().map(|name| file.labels().find(name)).collect::<Result<_, _>>()?;
    let boxes = args
        .boxes
        .iter()
        .map(|(bounds, name)| Ok((*bounds, file.labels().find(name)?)))
        .collect::<Result<_>>()?;
    Ok(Options { tasks: args.task.clone(), confidence: args.conf, classes, boxes, ..args.decoding.options() })
}

fn saver(args: &RunArgs, destination: Option<Destination>, file: &ModelFile) -> Result<Save> {
    let Some(destination) = destination else { return Ok(Arc::new(|_, _, _| Ok(()))) };
    let (labels, crops) = (file.labels().clone(), args.crops);
    let yolo = (args.format == Format::Yolo).then(|| Yolo::start(&destination.folder, file)).transpose()?;
    Ok(Arc::new(move |job: &Job, original: Option<Original>, prediction: &Prediction| {
        let (target, photo) = (destination.target(&job.path)?, original.map(Original::decode).transpose()?);
        if let Some((photo, format)) = photo.as_ref().filter(|_| crops) {
            save_crops(&target, photo, &prediction.detections, *format)?;
        }
        match (&yolo, photo) {
            // Pictures with boxes drawn on them would spoil a YOLO training set.
            (Some(yolo), _) => yolo.save(&job.path, &target, prediction),
            (None, Some((photo, format))) => {
                save_picture(&target, &picture::draw(&photo, prediction, &labels), format)
            }
            (None, None) => Ok(()),
        }
    }))
}
