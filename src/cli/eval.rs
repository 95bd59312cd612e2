//! `eval`.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use pix2seq_wgpu::checkpoint::disk::replace;
use pix2seq_wgpu::eval::{self, Annotations, Results, Scores};
use pix2seq_wgpu::{Labels, Options, Published, Task};
use serde_json::{Map, json};

use crate::args::EvalArgs;
use crate::destination::resolved;
use crate::models::find;
use crate::pipeline::{Job, Pipeline};
use crate::terminal::{picture_bar, printable, status};

/// The only class that has keypoints.
const PERSON: u32 = 1;

pub fn eval(args: EvalArgs) -> Result<()> {
    let annotations = Annotations::open(&args.annotations, args.task)?;
    let count = annotations.images().len().min(args.limit.map_or(usize::MAX, usize::from));
    let (results, published) = match (&args.results, &args.images) {
        (None, Some(images)) => predict(&args, images, &annotations, count)?,
        (path, _) => {
            (Results::open(path.as_deref().expect("clap requires one or the other"), &annotations)?, None)
        }
    };
    let scores = annotations.score(results, count)?;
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
    folder: &Path,
    annotations: &Annotations,
    count: usize,
) -> Result<(Results, Option<Published>)> {
    // A missing picture would lower the AP, so all are looked for before the model starts.
    let job = |(id, name, _)| Job { id, path: folder.join(name), fault: None };
    let jobs: Vec<_> = annotations.images().take(count).map(job).collect();
    if let Some(job) = jobs.iter().find(|job| !job.path.is_file()) {
        anyhow::bail!("{} is in the annotations, but is not a file; check --images", job.path.display());
    }
    if let Some(path) = &args.save_results {
        let is_input =
            [&args.annotations, &args.model.model].iter().any(|input| resolved(input) == resolved(path));
        ensure!(!is_input, "--save-results would overwrite {}", path.display());
        // Better found out now than after the last picture.
        ensure!(!path.is_dir(), "--save-results takes a file's name, and {} is a folder", path.display());
        let folder = resolved(path).parent().map(Path::to_owned).unwrap_or_default();
        let probe = std::fs::create_dir_all(&folder).and_then(|()| tempfile::tempfile_in(&folder));
        probe.with_context(|| format!("cannot write {}", path.display()))?;
    }
    let classes = if args.task == Task::Keypoints { vec![PERSON] } else { vec![] };
    let options =
        Options { tasks: vec![args.task], confidence: args.conf, classes, ..args.decoding.options() };
    let (model, options) = args.model.load_with(|_| Ok(options.clone()))?;
    let published = model.file().name().and_then(|name| find(name.as_ref()));
    let renumbered = renumbering(model.file().labels(), annotations);
    let sizes: HashMap<_, _> = annotations.images().map(|(id, _, size)| (id, size)).collect();

    let (bar, mut results, mut text) = (picture_bar(Some(count)), Results::default(), String::new());
    let pipeline = Pipeline {
        model: Arc::new(model),
        options,
        count: Some(count),
        keeps_originals: false,
        save: Arc::new(|_, _, _| Ok(())),
    };
    pipeline.run(jobs.into_iter(), |job, prediction| {
        let prediction = prediction.with_context(|| job.path.display().to_string())?;
        let ([width, height], path) = (sizes[&job.id], job.path.display());
        if ![[prediction.width, prediction.height], [0, 0]].contains(&[width, height]) {
            let (actual_width, actual_height) = (prediction.width, prediction.height);
            bar.suspend(|| {
                status(format!(
                    "{path} is {actual_width}×{actual_height} upright, but annotated as {width}×{height}"
                ))
            });
        }
        for detection in &prediction.detections {
            let category = renumbered(detection.class_id);
            let Some((mut entry, category)) = eval::result(job.id, detection, args.task).zip(category) else {
                continue;
            };
            entry["category_id"] = json!(category);
            results.push(&entry)?;
            if args.save_results.is_some() {
                text += &format!("{}\n{entry}", if text.is_empty() { "" } else { "," });
            }
        }
        bar.inc(1);
        Ok(())
    })?;
    if let Some(path) = &args.save_results {
        replace(path, |file| writeln!(file, "[{text}]"))?;
    }
    Ok((results, published))
}

/// The annotations' id for a class: that of the category with its name, or else its own if no other class has that.
fn renumbering(labels: &Labels, annotations: &Annotations) -> impl Fn(u32) -> Option<u64> + use<> {
    let named = |label: &pix2seq_wgpu::Label| {
        let namesakes = || {
            annotations
                .categories()
                .filter(|(_, name)| name.eq_ignore_ascii_case(&label.name))
                .map(|(id, _)| id)
        };
        Some((label.id, namesakes().find(|&id| id == u64::from(label.id)).or(namesakes().last())?))
    };
    let by_name: HashMap<_, _> = labels.iter().filter_map(named).collect();
    move |class| {
        by_name
            .get(&class)
            .copied()
            .or(Some(u64::from(class)).filter(|own| !by_name.values().any(|id| id == own)))
    }
}

fn print_json(scores: &Scores, images: usize, published: Option<(String, f64)>) -> io::Result<()> {
    let mut object: Map<_, _> =
        scores.figures.iter().map(|(name, value)| (name.to_string(), json!(value))).collect();
    let classes: Map<_, _> = scores.classes.iter().map(|(name, ap)| (name.clone(), json!(ap))).collect();
    let stats: Vec<_> = scores.figures.iter().map(|figure| figure.1).collect();
    object.extend(
        [("stats", json!(stats)), ("per_class", json!(classes)), ("images", json!(images))]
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
    writeln!(out, "\nAP by class")?;
    scores.classes.iter().try_for_each(|(name, ap)| writeln!(out, " {ap:.3}  {}", printable(name)))
}
