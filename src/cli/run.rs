//! `run`.

mod args;
mod results;
mod saver;
mod videos;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use pix2seq_wgpu::dataset::{Contents, Journal, Prompts, Record, Run, Yolo};
use pix2seq_wgpu::files::{Mirror, resolved};
use pix2seq_wgpu::pipeline::{Done, Pipeline};
use pix2seq_wgpu::video::is_address;
use pix2seq_wgpu::{Model, Options, Precision};

use crate::inputs::{Inputs, Job, noun};
use crate::report::Report;
use crate::terminal::{Remarks, picture_bar, status, tell_of_scaling};
use args::Format;
pub use args::RunArgs;
use results::Results;
use saver::Saver;

type Jobs = Box<dyn Iterator<Item = Job> + Send>;

/// What a run's pictures and videos share.
struct Runner<'a> {
    args: &'a RunArgs,
    model: Arc<Model>,
    options: Options,
    mirror: Mirror,
    saver: Option<Arc<Saver>>,
    /// How many pictures there are in all shards, unless they come as a stream.
    pictures: Option<usize>,
}

/// False if any input failed.
pub fn run(args: RunArgs) -> Result<bool> {
    args.check_formats()?;
    let inputs = Inputs::new(&args.inputs, args.output.as_deref(), args.video.videos)?;
    let prompts = args.boxes_file.as_deref().map(Prompts::open).transpose()?;
    // Boxes are matched to all the pictures at once, so they end a stream's answering line by line.
    let mut listed = (!inputs.is_stream() || prompts.is_some()).then(|| Vec::from_iter(inputs.jobs()));
    let videos = listed.as_ref().map(|jobs| jobs.iter().filter(|job| job.video.is_some()).count());
    let has_videos = videos.map_or(args.video.videos, |videos| videos > 0);
    let total = listed.as_ref().map(Vec::len);
    ensure!(
        total != Some(0) || args.shard.is_some(),
        "there are no {} in {}",
        if args.video.videos { "pictures or videos" } else { "pictures" },
        args.inputs[0].display()
    );

    // A mistyped path should not cost a download.
    let missing =
        args.inputs.iter().map(|path| Some((path, path.metadata().err().filter(|_| !is_address(path))?)));
    if let Some(missing) = missing.collect::<Option<Vec<_>>>().filter(|_| !inputs.is_stream()) {
        let mut report = Report::start(args.layout(), &Contents::default(), true)?;
        missing.into_iter().try_for_each(|(path, error)| report.add_error(path, &error.to_string()))?;
        report.finish()?;
        return Ok(false);
    }
    args.check_inputs(has_videos)?;
    let journal = args.resume.as_deref().map(Journal::open).transpose()?;
    let mirror = mirror(&args, &inputs, journal.as_ref())?;
    let (model, options) = args.model.load_with(|file| args.options(file))?;
    let model = Arc::new(model);
    let journal = journal.map(|journal| {
        let run = identity(&args, Run::new(&model, &options, mirror.root()), prompts.as_ref());
        // A picture that is named twice counts once.
        let names = |jobs: &Vec<Job>| HashSet::<_>::from_iter(jobs.iter().map(|job| job.name(&mirror)));
        (journal, listed.iter().map(|jobs| names(jobs).len()).fold(run, Run::with_pictures))
    });
    journal.iter().try_for_each(|(journal, run)| journal.check(run))?;
    if let Some((prompts, jobs)) = prompts.zip(listed.as_mut()) {
        let paths = Vec::from_iter(jobs.iter().map(|job| job.path.as_path()));
        let assigned = prompts.assign(&paths, model.file(), &args.map.pairs, |note| status(note))?;
        jobs.iter_mut().zip(assigned).for_each(|(job, boxes)| job.boxes = Some(boxes.into()));
    }

    let (mut contents, mut remarks) = (Contents::new(model.file(), &options), Remarks::default());
    (contents.frames, contents.tracks) = (has_videos, args.video.track);
    let saver = Saver::start(&args, &inputs, &mirror, &model, &contents, &mut remarks)?.map(Arc::new);
    let (jobs, count) =
        remaining(&args, listed.ok_or_else(|| inputs.jobs()), &mirror, journal.as_ref().map(|pair| &pair.0));
    let report = Report::start(args.layout(), &contents, args.output.is_some() || journal.is_some())?;
    let bar = picture_bar(count);
    let mut results = Results::new(report, journal, remarks, &options, bar);
    let pictures = total.zip(videos).map(|(total, videos)| total - videos);
    let runner = Runner { args: &args, model, options, mirror, saver, pictures };

    let was_interrupted = runner.run(jobs, &mut results)?;
    let succeeded = results.finish(noun(has_videos))?;
    if was_interrupted {
        crate::interrupt::exit();
    }
    Ok(succeeded)
}

impl Runner<'_> {
    /// Takes the inputs in order: the pictures up to the next video together, and then that video. True if Ctrl-C
    /// left some of the work undone.
    fn run(&self, jobs: Jobs, results: &mut Results) -> Result<bool> {
        let (jobs, mut videos) = (Arc::new(Mutex::new(jobs.peekable())), videos::Videos::default());
        let next_if = move |is_video: bool| {
            jobs.lock()
                .expect("nothing panics while it is held")
                .next_if(|job| job.video.is_some() == is_video)
        };
        loop {
            let next = next_if.clone();
            self.run_pictures(std::iter::from_fn(move || next(false)), results)?;
            let Some(job) = next_if(true) else { return Ok(false) };
            match videos.run(self, job, results)? {
                videos::Outcome::Over => {}
                videos::Outcome::Stopped { is_live } => return Ok(!is_live),
            }
        }
    }

    fn run_pictures(
        &self,
        jobs: impl Iterator<Item = Job> + Send + 'static,
        results: &mut Results,
    ) -> Result<()> {
        let mut pipeline = Pipeline::new(self.model.clone(), self.options.clone(), self.pictures);
        if let Some(saver) = self.saver.clone() {
            let save = move |job: &Job, picture: Option<&_>, found: &_| saver.save(job, picture, found);
            pipeline = pipeline.saving(self.args.saves_pictures(), save);
        }
        pipeline.run(jobs, |job, done| {
            let Done { prediction, bits_used, remarks, .. } = match done {
                Ok(done) => done,
                Err(error) => return results.add_error(&job.path, &error.into()),
            };
            results.bar.suspend(|| tell_of_scaling(&job.path, bits_used));
            let name = job.name(&self.mirror);
            results.add(
                &Record { id: job.id, name, image: job.path, prediction, bits_used, moment: None },
                remarks,
            )
        })
    }
}

/// Adds the flags that decide a run's results, beyond its model and options.
fn identity(args: &RunArgs, run: Run, prompts: Option<&Prompts>) -> Run {
    let precision = Some(args.model.precision).filter(|&precision| precision != Precision::Auto);
    let run = run
        .with_setting("precision", precision.map(|precision| format!("{precision:?}").to_lowercase()))
        .with_setting("tokens", args.tokens)
        .with_setting("track", args.video.track)
        .with_setting("every", args.video.every.map(u32::from).filter(|&every| every > 1))
        .with_setting("boxes_checksum", prompts.map(Prompts::checksum))
        .with_setting("map", prompts.and(args.map.pairs.first()).map(|_| serde_json::json!(args.map.pairs)));
    args.saved_kinds().fold(run, Run::saving)
}

/// This shard's inputs that are not in the journal, and how many are pictures unless they come as a stream.
fn remaining(
    args: &RunArgs,
    jobs: Result<Vec<Job>, Jobs>,
    mirror: &Mirror,
    journal: Option<&Journal>,
) -> (Jobs, Option<usize>) {
    let ((shard, shards), mirror) = (args.shard.unwrap_or((1, 1)), mirror.clone());
    let is_taken = move |job: &Job| job.id % shards == shard % shards;
    let done = journal.map(Journal::holds);
    let is_new = move |job: &Job| done.as_ref().is_none_or(|holds| !holds(&job.name(&mirror)));
    match jobs {
        Err(stream) => (Box::new(stream.filter(is_taken).filter(is_new)), None),
        Ok(mut jobs) => {
            jobs.retain(is_taken);
            let (taken, noun) = (jobs.len(), noun(jobs.iter().any(|job| job.video.is_some())));
            jobs.retain(is_new);
            let count = jobs.len();
            if let Some(path) = args.resume.as_ref().filter(|_| count < taken) {
                status(format!("{} of {taken} {noun} are already in {}", taken - count, path.display()));
            }
            let pictures = jobs.iter().filter(|job| job.video.is_none()).count();
            (Box::new(jobs.into_iter()), Some(pictures))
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
    if let Some(folder) = args.output.as_ref().filter(|_| args.saves_pictures() && inputs.has_files()) {
        let is_apart = resolved(folder) != mirror.root();
        ensure!(
            is_apart,
            "-o {} is where the inputs are, and would overwrite them; choose another folder",
            folder.display()
        );
    }
    Ok(mirror)
}
