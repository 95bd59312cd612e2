//! `eval`.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use pix2seq_wgpu::dataset::printable;
use pix2seq_wgpu::eval::{Annotations, Mistakes, Results, Scores, Threshold};
use pix2seq_wgpu::files::{Outputs, resolved};
use pix2seq_wgpu::pipeline::Pipeline;
use pix2seq_wgpu::{Options, Published, Task};
use serde_json::{Map, json};

use crate::args::EvalArgs;
use crate::inputs::Job;
use crate::models::find;
use crate::terminal::{CrowdHint, Remarks, picture_bar, status, tell_of_scaling};

/// The only class that has keypoints.
const PERSON: u32 = 1;

pub fn eval(args: EvalArgs) -> Result<()> {
    let mut annotations = Annotations::open(&args.annotations, args.task)?.with_class_map(&args.map.pairs)?;
    annotations.notes().iter().for_each(status);
    let count = annotations.images().len().min(args.limit.map_or(usize::MAX, usize::from));
    // A missing picture would lower the AP, so all are looked for before the model starts.
    let needs_pictures = args.results.is_none() || args.output.is_some();
    let paths = if needs_pictures { annotations.locate(args.images.as_deref(), count)? } else { vec![] };
    let inputs = paths.iter().chain([&args.annotations, &args.model.model]).chain(&args.results);
    let writes = args.save_results.is_some() || args.output.is_some();
    let inputs: HashSet<_> = inputs.filter(|_| writes).map(|path| resolved(path)).collect();
    let outputs = Outputs::new(args.policy.overwrite).sparing(move |path| inputs.contains(path));

    let (results, published) = match &args.results {
        Some(path) => (Results::open(path, &annotations)?, None),
        None => predict(&args, &paths, &annotations, &outputs)?,
    };
    let notes = if args.results.is_some() { results.notes().to_vec() } else { vec![] };
    let scores = annotations.score(results, count)?;
    notes.iter().for_each(status);
    if let Some(folder) = args.output.as_ref().map(|folder| folder.join("worst")) {
        let mut remarks = Remarks::default();
        remarks.tell(Mistakes::save_all(&scores.worst, &paths, &outputs, &folder)?);
        remarks.finish();
        status(match scores.worst.len() {
            0 => "no picture has a mistake to draw".to_owned(),
            count => format!("drew the {count} worst pictures into {}", folder.display()),
        });
    }
    let published =
        published.filter(|_| args.task == Task::Detect).and_then(|model| Some((model.name, model.ap?)));
    Ok(if args.json {
        print_json(&scores, count, published)
    } else {
        print_table(&scores, count, published)
    }?)
}

fn predict(
    args: &EvalArgs,
    paths: &[PathBuf],
    annotations: &Annotations,
    outputs: &Outputs,
) -> Result<(Results, Option<Published>)> {
    // Better found out now than after the last picture.
    args.save_results.iter().try_for_each(|path| outputs.check(path))?;
    let classes = if args.task == Task::Keypoints { vec![PERSON] } else { vec![] };
    let options =
        Options { tasks: vec![args.task], confidence: args.conf, classes, ..args.decoding.options() };
    let (model, options) = args.model.load_with(|_| Ok(options.clone()))?;
    let published = model.file().name().and_then(|name| find(name.as_ref()));
    let mut results = Results::for_model(model.file(), annotations)?;
    results.notes().iter().for_each(status);

    let (bar, jobs) =
        (picture_bar(Some(paths.len())), (0..).zip(paths.to_vec()).map(|(id, path)| Job::new(id, path)));
    let mut crowd_hint = CrowdHint::new(&options);
    Pipeline::new(model, options, Some(paths.len())).run(jobs, |job, done| {
        let done = done.with_context(|| job.path.display().to_string())?;
        bar.suspend(|| {
            tell_of_scaling(&job.path, done.bits_used);
            crowd_hint.consider(&job.path, &done.prediction);
        });
        results.add(annotations, job.id as usize, &done.prediction);
        bar.inc(1);
        anyhow::Ok(())
    })?;
    if let Some(path) = &args.save_results {
        outputs.write(path, &[results.to_json(annotations).as_bytes()])?;
    }
    Ok((results, published))
}

fn print_json(scores: &Scores, images: usize, published: Option<(String, f64)>) -> io::Result<()> {
    let mut object: Map<_, _> =
        scores.figures.iter().map(|(name, value)| (name.to_string(), json!(value))).collect();
    let classes: Map<_, _> = scores.classes.iter().map(|(name, ap)| (name.clone(), json!(ap))).collect();
    let stats: Vec<_> = scores.figures.iter().map(|figure| figure.1).collect();
    object.extend(
        [
            ("stats", json!(stats)),
            ("per_class", json!(classes)),
            ("images", json!(images)),
            ("best_f1", json!(scores.best)),
        ]
        .map(|(k, v)| (k.to_owned(), v)),
    );
    object.extend(published.map(|(_, ap)| ("published_AP".to_owned(), json!(ap))));
    writeln!(io::stdout(), "{}", json!(object))
}

fn print_table(scores: &Scores, images: usize, published: Option<(String, f64)>) -> io::Result<()> {
    let mut out = io::stdout().lock();
    let mut remark =
        published.map(|(name, ap)| format!("   (published for {name} on all of val2017: {ap:.3})"));
    writeln!(out, "{images} images")?;
    for line in &scores.summary {
        writeln!(out, "{line}{}", remark.take().unwrap_or_default())?;
    }
    if let Some(Threshold { confidence, precision, recall, f1, .. }) = scores.best {
        writeln!(
            out,
            "\nBest F1 at an overlap of 0.5: {f1:.3} with --conf {confidence} (precision {precision:.3}, recall {recall:.3})"
        )?;
    }
    writeln!(out, "\nAP by class")?;
    scores.classes.iter().try_for_each(|(name, ap)| writeln!(out, " {ap:.3}  {}", printable(name)))
}
