//! `run`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use pix2seq_wgpu::dataset::{Contents, Journal, Layout, Prompts, Record, Run, Yolo};
use pix2seq_wgpu::files::{Mirror, Outputs, resolved};
use pix2seq_wgpu::picture::Picture;
use pix2seq_wgpu::pipeline::{Done, Pipeline, save_crops, save_drawn};
use pix2seq_wgpu::{Error, Labels, ModelFile, Options, Precision, Prediction, Task};

use crate::args::{Format, RunArgs};
use crate::inputs::{Inputs, Job};
use crate::report::Report;
use crate::terminal::{Remarks, describe, picture_bar, status};

type Jobs = Box<dyn Iterator<Item = Job> + Send>;

/// False if any picture failed.
pub fn run(args: RunArgs) -> Result<bool> {
    check_formats(&args)?;
    let inputs = Inputs::new(&args.inputs, args.output.as_deref())?;
    let prompts = args.boxes_file.as_deref().map(Prompts::open).transpose()?;
    // Boxes are matched to all the pictures at once, so they end a stream's answering line by line.
    let mut listed = (!inputs.is_stream() || prompts.is_some()).then(|| Vec::from_iter(inputs.jobs()));
    let total = listed.as_ref().map(Vec::len);
    ensure!(
        total != Some(0) || args.shard.is_some(),
        "there are no pictures in {}",
        args.inputs[0].display()
    );

    // A mistyped path should not cost a download.
    let missing =
        args.inputs.iter().map(|path| Some((path, path.metadata().err()?))).collect::<Option<Vec<_>>>();
    if let Some(missing) = missing.filter(|_| !inputs.is_stream()) {
        let mut report = Report::start(layout(&args), &Contents::default(), true)?;
        missing.into_iter().try_for_each(|(path, error)| report.add_error(path, &error.to_string()))?;
        report.finish()?;
        return Ok(false);
    }
    let journal = args.resume.as_deref().map(Journal::open).transpose()?;
    let mirror = mirror(&args, &inputs, journal.as_ref())?;
    let (model, options) = args.model.load_with(|file| options(&args, file))?;
    let mut journal = journal.map(|journal| {
        let precision = Some(args.model.precision).filter(|&precision| precision != Precision::Auto);
        let run = Run::new(&model, &options, mirror.root())
            .with_setting("precision", precision.map(|precision| format!("{precision:?}").to_lowercase()))
            .with_setting("tokens", args.tokens)
            .with_setting("boxes_checksum", prompts.as_ref().map(Prompts::checksum))
            .with_setting(
                "map",
                prompts.as_ref().and(args.map.pairs.first()).map(|_| serde_json::json!(args.map.pairs)),
            );
        let run = saved_kinds(&args).fold(run, Run::saving);
        // A picture that is named twice counts once.
        let names =
            |jobs: &Vec<Job>| HashSet::<_>::from_iter(jobs.iter().map(|job| mirror.relative(&job.path)));
        (journal, listed.iter().map(|jobs| names(jobs).len()).fold(run, Run::with_pictures))
    });
    journal.iter().try_for_each(|(journal, run)| journal.check(run))?;
    if let Some((prompts, jobs)) = prompts.zip(listed.as_mut()) {
        let paths = Vec::from_iter(jobs.iter().map(|job| job.path.as_path()));
        let assigned = prompts.assign(&paths, model.file(), &args.map.pairs, |note| status(note))?;
        jobs.iter_mut().zip(assigned).for_each(|(job, boxes)| job.boxes = Some(boxes.into()));
    }

    let (contents, mut remarks) = (Contents::new(model.file(), &options), Remarks::default());
    let saver = args
        .output
        .as_deref()
        .map(|folder| Saver::start(&args, &inputs, folder, &mirror, model.file(), &contents, &mut remarks));
    let mut pipeline = Pipeline::new(model, options, total);
    if let Some(saver) = saver.transpose()? {
        pipeline = pipeline
            .saving(saves_pictures(&args), move |job, picture, found| saver.save(job, picture, found));
    }
    let (jobs, count) =
        remaining(&args, listed.ok_or_else(|| inputs.jobs()), &mirror, journal.as_ref().map(|pair| &pair.0));
    let mut report = Report::start(layout(&args), &contents, args.output.is_some() || journal.is_some())?;
    let (bar, mut failures) = (picture_bar(count), 0);
    pipeline.run(jobs, |job: Job, done| {
        bar.inc(1);
        bar.suspend(|| {
            let Done { prediction, bits_used, remarks: told, .. } = match done {
                Ok(done) => done,
                Err(error) => {
                    failures += 1;
                    return report.add_error(&job.path, &describe(&error.into())).context("stdout");
                }
            };
            tell_of_scaling(&job.path, bits_used);
            remarks.tell(told);
            let record = Record {
                id: job.id,
                name: mirror.relative(&job.path),
                image: job.path,
                prediction,
                bits_used,
            };
            journal.iter_mut().try_for_each(|(journal, run)| journal.add(run, &record))?;
            report.add(&record).context("stdout")
        })
    })?;
    bar.finish_and_clear();
    report.finish()?;
    remarks.finish();
    if failures > 0 && bar.position() > 1 {
        status(format!("{failures} of {} pictures failed", bar.position()));
    }
    Ok(failures == 0)
}

pub fn tell_of_scaling(path: &Path, bits_used: Option<u8>) {
    if let Some(bits) = bits_used {
        let (path, white) = (path.display(), (1 << bits) - 1);
        status(format!("{path} uses only {bits} of its 16 bits, so {white} was taken for white"));
    }
}

/// This shard's pictures that are not in the journal, and how many they are unless they come as a stream.
fn remaining(
    args: &RunArgs,
    jobs: Result<Vec<Job>, Jobs>,
    mirror: &Mirror,
    journal: Option<&Journal>,
) -> (Jobs, Option<usize>) {
    let ((shard, shards), mirror) = (args.shard.unwrap_or((1, 1)), mirror.clone());
    let is_taken = move |job: &Job| job.id % shards == shard % shards;
    let done = journal.map(Journal::holds);
    let is_new = move |job: &Job| done.as_ref().is_none_or(|holds| !holds(&mirror.relative(&job.path)));
    match jobs {
        Err(stream) => (Box::new(stream.filter(is_taken).filter(is_new)), None),
        Ok(mut jobs) => {
            jobs.retain(is_taken);
            let taken = jobs.len();
            jobs.retain(is_new);
            let count = jobs.len();
            if let Some(path) = args.resume.as_ref().filter(|_| count < taken) {
                status(format!("{} of {taken} pictures are already in {}", taken - count, path.display()));
            }
            (Box::new(jobs.into_iter()), Some(count))
        }
    }
}

/// Names start from where an earlier run's did, so that a run over a few new pictures continues its work.
fn mirror(args: &RunArgs, inputs: &Inputs, journal: Option<&Journal>) -> Result<Mirror> {
    let (mirror, earlier) = (inputs.mirror(), journal.and_then(Journal::root));
    if let Some(root) = &args.root {
        ensure!(root.is_dir(), "--root {} is not a folder", root.display());
        ensure!(
            inputs.is_stream() || mirror.lies_within(root),
            "the inputs are not all within --root {}",
            root.display()
        );
        if let Some(earlier) = earlier.filter(|earlier| *earlier != resolved(root)) {
            anyhow::bail!("the names in the --resume file start from {}, not from --root", earlier.display());
        }
    }
    let labelled = args.output.as_deref().filter(|_| args.format == Format::Yolo).and_then(Yolo::pictures_of);
    let labelled = labelled.filter(|root| inputs.is_stream() || mirror.lies_within(root));
    let mirror =
        args.root.as_deref().or(earlier).or(labelled.as_deref()).into_iter().fold(mirror, Mirror::with_root);
    if let Some(folder) = args.output.as_ref().filter(|_| saves_pictures(args)) {
        let is_apart = resolved(folder) != mirror.root();
        ensure!(
            is_apart,
            "-o {} is where the inputs are, and would overwrite them; choose another folder",
            folder.display()
        );
    }
    Ok(mirror)
}

/// Pictures with boxes drawn on them would spoil a YOLO training set.
fn saves_pictures(args: &RunArgs) -> bool {
    args.crops || args.format != Format::Yolo
}

fn saved_kinds(args: &RunArgs) -> impl Iterator<Item = &'static str> {
    let main = if args.format == Format::Yolo { "YOLO labels" } else { "drawn pictures" };
    args.output.as_ref().map(|_| main).into_iter().chain(args.crops.then_some("crops"))
}

fn layout(args: &RunArgs) -> Option<Layout> {
    match args.format {
        Format::Table | Format::Yolo => None,
        Format::Json => Some(Layout::Lines { tokens: args.tokens }),
        Format::Csv => Some(Layout::Csv),
        Format::Coco => Some(Layout::Coco { shard: args.shard.unwrap_or((1, 1)) }),
    }
}

fn check_formats(args: &RunArgs) -> Result<()> {
    let (wants, is_yolo) = (|task| args.task.contains(&task), args.format == Format::Yolo);
    let has_shapes = wants(Task::Segment) || wants(Task::Keypoints);
    ensure!(!args.crops || has_shapes || wants(Task::Detect), "--crops needs a task that finds objects");
    ensure!(
        !args.tokens || args.format == Format::Json || args.resume.is_some(),
        "--tokens needs --json or --resume"
    );
    ensure!(!is_yolo || args.output.is_some(), "--format yolo needs -o DIR, for its text files");
    ensure!(
        args.format != Format::Csv || !has_shapes,
        "--format csv cannot hold masks or keypoints; use json or coco"
    );
    ensure!(args.boxes_file.is_none() || has_shapes, "--boxes needs --task segment or keypoints");
    ensure!(
        args.map.pairs.is_empty() || is_yolo || args.boxes_file.is_some(),
        "--map needs --boxes or --format yolo"
    );
    ensure!(
        args.resume.is_none() || !matches!(args.format, Format::Coco | Format::Csv),
        "a resumed run would print only part of the dataset; leave out --format, and `export` the file afterwards"
    );
    Ok(if is_yolo { Yolo::check_tasks(&args.task) } else { Ok(()) }?)
}

fn options(args: &RunArgs, file: &ModelFile) -> Result<Options> {
    ensure!(
        !args.tokens || file.writes_tokens(),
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

/// Writes each picture's files under `-o`.
struct Saver {
    outputs: Arc<Outputs>,
    folder: PathBuf,
    mirror: Mirror,
    labels: Labels,
    crops: bool,
    yolo: Option<Yolo>,
}

impl Saver {
    fn start(
        args: &RunArgs,
        inputs: &Inputs,
        folder: &Path,
        mirror: &Mirror,
        file: &ModelFile,
        contents: &Contents,
        remarks: &mut Remarks,
    ) -> Result<Self> {
        std::fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
        let read =
            Vec::from_iter([&args.resume, &args.boxes_file].into_iter().flatten().map(PathBuf::as_path));
        let outputs = Arc::new(Outputs::new(args.policy.overwrite).sparing(inputs.recogniser(&read)));
        let mut yolo = None;
        if args.format == Format::Yolo {
            let map = if args.boxes_file.is_some() { &[][..] } else { &args.map.pairs };
            let (started, kept) = Yolo::start(outputs.clone(), folder, mirror.root(), contents, map)?;
            remarks.tell(kept);
            yolo = Some(started);
        }
        let (folder, mirror, labels) = (folder.to_owned(), mirror.clone(), file.labels().clone());
        Ok(Self { outputs, folder, mirror, labels, crops: args.crops, yolo })
    }

    fn save(
        &self,
        job: &Job,
        picture: Option<&Picture>,
        prediction: &Prediction,
    ) -> Result<Vec<Error>, Error> {
        let (name, mut remarks) = (self.mirror.relative(&job.path), vec![]);
        let target = self.folder.join(&name);
        // A path from stdin, or a link, can lead into the output folder without the arguments showing it.
        if picture.is_some() && resolved(&target) == resolved(&job.path) {
            return Err(Error::Options("its output would overwrite it; choose another -o".into()));
        }
        if let Some(picture) = picture.filter(|_| self.crops) {
            remarks = save_crops(
                &self.outputs,
                &target.with_added_extension("crops"),
                picture,
                &prediction.detections,
            )?;
        }
        match (&self.yolo, picture) {
            (Some(yolo), _) => remarks.extend(yolo.save(&job.path, &name, prediction)?),
            (None, Some(picture)) => {
                remarks.extend(save_drawn(&self.outputs, &target, picture, prediction, &self.labels)?)
            }
            (None, None) => {}
        }
        Ok(remarks)
    }
}
