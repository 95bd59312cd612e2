//! `convert`, `pull` and `models`, and loading a model for the other commands.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use pix2seq_wgpu::files::{Outputs, resolved};
use pix2seq_wgpu::{Device, Model, ModelFile, Options, Precision, Progress, Published, published};

use crate::args::ModelArgs;
use crate::terminal::{download_bar, status};

const SHAPES: &str = "shapes";
const SHAPES_SUMMARY: &str = "knows only triangles, circles and squares";

pub fn find(name: &Path) -> Option<Published> {
    published().into_iter().find(|model| model.name.as_str() == name.as_os_str())
}

pub fn resolve(model: &Path) -> Result<ModelFile> {
    let mut bar = None;
    Ok(ModelFile::resolve(model, |progress| show_loading(&mut bar, progress))?)
}

pub fn show_loading(bar: &mut Option<indicatif::ProgressBar>, progress: Progress) {
    match progress {
        Progress::Downloaded(done, total) => {
            bar.get_or_insert_with(|| download_bar(total)).set_position(done)
        }
        Progress::Status(line) => status(line),
        _ => {}
    }
}

impl ModelArgs {
    /// Loads the model and builds its options. For a published name, bad options are refused before any download.
    pub fn load_with(&self, options: impl Fn(&ModelFile) -> Result<Options>) -> Result<(Model, Options)> {
        if let Some(preset) = find(&self.model).map(|model| ModelFile::generated(&model.name)).transpose()? {
            let options = options(&preset)?;
            self.configure(Model::new(preset, &Device::cpu(), Precision::Auto)?)?.check(&options)?;
        }
        let model = self.load(|| resolve(&self.model))?;
        let options = options(model.file())?;
        model.check(&options)?;
        self.announce(&model);
        Ok((model, options))
    }

    /// Loads the model. The device is opened on another thread while `file` runs, since both can be slow.
    pub fn load(&self, file: impl FnOnce() -> Result<ModelFile>) -> Result<Model> {
        let (file, device) = std::thread::scope(|scope| {
            let device = scope.spawn(|| pollster::block_on(crate::devices::opener().open(self.device)));
            (file(), device.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        self.configure(Model::new(file?, &device?, self.precision)?)
    }

    fn configure(&self, model: Model) -> Result<Model> {
        let model = model.with_notices(|notice| status(notice));
        Ok(match self.window {
            Some(window) => model.with_window(window)?,
            None => model,
        })
    }

    pub fn announce(&self, model: &Model) {
        let file = model.file();
        let remark = match file.name() {
            Some(SHAPES) => format!("; this model {SHAPES_SUMMARY}"),
            _ if file.is_generated() => "; generated weights, since the real ones are not cached".to_owned(),
            _ => String::new(),
        };
        status(format!(
            "{} ({}) on {}, {}{remark}",
            self.model.display(),
            file.family(),
            model.device(),
            model.storage()
        ));
    }
}

pub fn convert(folder: &Path, output: &Path, labels: Option<&Path>, overwrite: bool) -> Result<()> {
    ensure!(
        !output.is_dir(),
        "{} is a folder; -o takes a file's name, such as model.safetensors",
        output.display()
    );
    let file = ModelFile::open_folder(folder, labels)?;
    let known = file.class_ids();
    for label in file.labels().iter().filter(|label| known.binary_search(&label.id).is_err()) {
        status(format!(
            "warning: the model never reports class {}, so {:?} goes unused; check that the ids are those it was trained on",
            label.id, label.name
        ));
    }
    // The output must never replace an input, even with --overwrite. Every file in the checkpoint's folder counts as
    // one, except an earlier converted model.
    let (source, labels) = (resolved(folder), labels.map(resolved));
    let is_input = move |path: &Path| {
        let is_source =
            source.read_dir().into_iter().flatten().flatten().any(|entry| resolved(&entry.path()) == path);
        labels.as_deref() == Some(path) || (is_source && ModelFile::open(path).is_err())
    };
    file.save_through(&Outputs::new(overwrite).sparing(is_input), output)?;
    let megabytes = output.metadata()?.len() as f64 / 1e6;
    status(format!(
        "wrote {} ({}, {megabytes:.1} MB, {} labels)",
        output.display(),
        file.family(),
        file.labels().iter().count()
    ));
    Ok(())
}

pub fn pull(name: &str) -> Result<()> {
    resolve(name.as_ref())?;
    match find(name.as_ref()) {
        Some(model) => status(format!("{name} is cached at {}", model.cache_path()?.display())),
        None => status(format!("{name} needs no download")),
    }
    Ok(())
}

pub fn list() -> Result<()> {
    let mut out = io::stdout().lock();
    let mut row = |name: &str, ap: &str, size: &str, cached: &str, summary: &str| {
        writeln!(out, "{name:<19} {ap:>7} {size:>8}  {cached:<9} {summary}")
    };
    row("NAME", "COCO AP", "SIZE", "CACHED", "")?;
    row(SHAPES, "-", "4 MB", "built in", SHAPES_SUMMARY)?;
    for model in published() {
        let ap = model.ap.map_or("-".to_owned(), |ap| format!("{:.1}", 100.0 * ap));
        let cached = if model.cache_path().is_ok_and(|path| path.exists()) { "yes" } else { "no" };
        row(&model.name, &ap, &format!("{} MB", model.bytes().div_ceil(1_000_000)), cached, model.summary)?;
    }
    Ok(())
}
