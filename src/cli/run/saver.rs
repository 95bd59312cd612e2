//! Writes each picture's and each frame's files under `-o`.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use pix2seq_wgpu::dataset::{Contents, Record, Yolo};
use pix2seq_wgpu::files::{Mirror, Outputs, resolved};
use pix2seq_wgpu::picture::{Picture, Style};
use pix2seq_wgpu::pipeline::{save_attention, save_crops, save_drawn, save_frame};
use pix2seq_wgpu::{Error, Labels, Model, Prediction};

use super::args::{Format, RunArgs};
use crate::inputs::{Inputs, Job};
use crate::terminal::Remarks;

pub struct Saver {
    pub outputs: Arc<Outputs>,
    pub folder: PathBuf,
    pub style: Style,
    mirror: Mirror,
    labels: Labels,
    crops: bool,
    frames: bool,
    yolo: Option<Yolo>,
    attention: Option<Sheets>,
}

/// What `--attention` needs.
struct Sheets {
    /// Pictures are saved on many threads, and each use of the model takes memory for an encoder, so they take turns.
    model: Mutex<Arc<Model>>,
    is_input: Box<dyn Fn(&Path) -> bool + Send + Sync>,
}

impl Saver {
    /// None without `-o`.
    pub fn start(
        args: &RunArgs,
        inputs: &Inputs,
        mirror: &Mirror,
        model: &Arc<Model>,
        contents: &Contents,
        remarks: &mut Remarks,
    ) -> Result<Option<Self>> {
        let Some(folder) = &args.output else { return Ok(None) };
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
        let (folder, mirror, labels) = (folder.to_owned(), mirror.clone(), model.file().labels().clone());
        let (style, frames) = (args.drawing.style(), args.video.frames || yolo.is_some());
        let attention = args
            .attention
            .then(|| Sheets { model: model.clone().into(), is_input: Box::new(inputs.recogniser(&[])) });
        Ok(Some(Self { outputs, folder, style, mirror, labels, crops: args.crops, frames, yolo, attention }))
    }

    /// Whether pictures and videos are saved with what was found drawn on them.
    pub fn draws(&self) -> bool {
        self.yolo.is_none()
    }

    pub fn save(
        &self,
        job: &Job,
        picture: Option<&Picture>,
        prediction: &Prediction,
    ) -> Result<Vec<Error>, Error> {
        let name = job.name(&self.mirror);
        let target = self.folder.join(&name);
        // A path from stdin, or a link, can lead into the output folder without the arguments showing it.
        if picture.is_some() && resolved(&target) == resolved(&job.path) {
            return Err(Error::Options("its output would overwrite it; choose another -o".into()));
        }
        let mut remarks = self.save_objects(&job.path, &name, picture, prediction)?;
        if let Some(picture) = picture.filter(|_| self.draws()) {
            remarks.extend(save_drawn(
                &self.outputs,
                &target,
                picture,
                prediction,
                &self.labels,
                self.style,
            )?);
        }
        if let Some((picture, sheets)) = picture.zip(self.attention.as_ref()) {
            remarks.extend(sheets.save(&self.outputs, [&job.path, &target], picture, prediction)?);
        }
        Ok(remarks)
    }

    pub fn save_frame(&self, record: &Record, picture: &Picture) -> Result<Vec<Error>, Error> {
        let name = record.picture_name();
        let target = self.folder.join(&name);
        let kept = if self.frames { save_frame(&self.outputs, &target, picture)? } else { None };
        Ok(kept
            .into_iter()
            .chain(self.save_objects(&target, &name, Some(picture), &record.prediction)?)
            .collect())
    }

    /// The crops and the YOLO labels of the picture at `path`.
    fn save_objects(
        &self,
        path: &Path,
        name: &Path,
        picture: Option<&Picture>,
        prediction: &Prediction,
    ) -> Result<Vec<Error>, Error> {
        let mut remarks = vec![];
        if let Some(picture) = picture.filter(|_| self.crops) {
            let folder = self.folder.join(name).with_added_extension("crops");
            remarks = save_crops(&self.outputs, &folder, picture, &prediction.detections)?;
        }
        if let Some(yolo) = &self.yolo {
            remarks.extend(yolo.save(path, name, prediction)?);
        }
        Ok(remarks)
    }
}

impl Sheets {
    /// Saves the sheet of the picture at `source`, beside its drawn copy at `target`.
    fn save(
        &self,
        outputs: &Outputs,
        [source, target]: [&Path; 2],
        picture: &Picture,
        prediction: &Prediction,
    ) -> Result<Option<Error>, Error> {
        let [namesake, path] = [source, target].map(|path| path.with_added_extension("attention.png"));
        if namesake.exists() && (self.is_input)(&resolved(&namesake)) {
            let other = namesake.display();
            return Err(Error::Options(format!(
                "its attention sheet would take the place of the output for {other}"
            )));
        }
        // The noise after the last object is not drawn, and is most of a published model's tokens.
        let shown = prediction.detections.iter().map(|object| 5 * (object.index + 1)).max().unwrap_or(0);
        let model = self.model.lock().expect("nothing panics while it is held");
        let attention = model.attention(&picture.pixels, &prediction.tokens[..shown])?;
        drop(model);
        save_attention(outputs, &path, picture, prediction, &attention)
    }
}
