//! A model on a device.

mod attention;
mod encoded;
mod first_use;
mod predict;
mod sizing;
#[cfg(test)]
mod tests;
mod tiled;
mod workload;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use image::{DynamicImage, RgbImage};
use sentencepiece_rs::SentencePieceProcessor;

pub use encoded::Encoded;
pub(crate) use workload::Workload;

use crate::checkpoint::Family;
use crate::error::ensure;
use crate::graph::sequence::MAX_WINDOW;
use crate::picture::{Frame, Region, Rgb8, Samples, check_size, flatten, letterbox};
use crate::runtime::{Engine, Executor};
use crate::{Batch, Detection, Device, Error, ModelFile, Options, Result, Task, cpu, gpu, tasks};

/// How weights and activations are stored. Sums, norms, softmax and logits are always f32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Precision {
    /// f16, redoing a picture in f32 if it overflows.
    #[default]
    Auto,
    /// f16 throughout on a GPU, and for the decoder's weights and caches on the CPU.
    F16,
    /// f32.
    F32,
}

/// A model on a device. Threads can share it: they share its weights, and each gets working memory of its own.
pub struct Model {
    file: ModelFile,
    device: Device,
    precision: Precision,
    pub(crate) engine: Engine,
    /// An f32 engine, made when a picture first overflows f16.
    wide: OnceLock<Engine>,
    /// Parsed when a caption is first asked for.
    tokenizer: OnceLock<Result<SentencePieceProcessor, String>>,
    suitable_batch: OnceLock<usize>,
    /// The largest batch to try. When a batch runs out of memory, this falls to half its size.
    batch_ceiling: AtomicUsize,
    pub(crate) window: Option<usize>,
    notice: Box<dyn Fn(&str) + Send + Sync>,
}

/// A picture resized for one model, by [`Model::prepare`].
pub struct Input {
    /// Unique in the process, so that a session can tell which pictures it already holds.
    id: u64,
    pixels: Vec<f32>,
    frame: Frame,
    /// Kept for keypoints and tiles, which crop it.
    picture: Option<RgbImage>,
    objects: Option<Vec<Detection>>,
    drafts: Vec<u32>,
}

impl Input {
    /// Prompts this picture's masks and keypoints with these objects' boxes and classes, instead of detecting.
    /// They keep their scores, and the options' `confidence` and `classes` filter them.
    #[must_use]
    pub fn with_objects(self, objects: Vec<Detection>) -> Self {
        Self { objects: Some(objects), ..self }
    }

    /// Takes the [`tokens`](crate::Prediction::tokens) of a similar picture, such as the frame before, for guesses at
    /// this one's. Right guesses save passes of the decoder, and wrong ones change nothing.
    #[must_use]
    pub fn with_drafts(self, tokens: &[u32]) -> Self {
        Self { drafts: tokens.to_vec(), ..self }
    }
}

impl Model {
    /// Puts a model on a device. Weights are uploaded and kernels compiled when they are first needed.
    ///
    /// ```
    /// use pix2seq_wgpu::{Device, DeviceChoice, Model, ModelFile, Precision};
    ///
    /// let device = Device::open(DeviceChoice::Cpu)?;
    /// let model = Model::new(ModelFile::shapes(), &device, Precision::Auto)?;
    /// # Ok::<(), pix2seq_wgpu::Error>(())
    /// ```
    pub fn new(file: ModelFile, device: &Device, precision: Precision) -> Result<Self> {
        let half = match precision {
            Precision::Auto => device.is_gpu() || cpu::has_fast_half(),
            Precision::F16 => true,
            Precision::F32 => false,
        };
        let engine = engine(&file, device, half);
        Ok(Self {
            file,
            device: device.clone(),
            precision,
            engine,
            wide: OnceLock::new(),
            tokenizer: OnceLock::new(),
            suitable_batch: OnceLock::new(),
            batch_ceiling: AtomicUsize::new(usize::MAX),
            window: None,
            notice: Box::new(|_| {}),
        })
    }

    /// Sets the window, from 1 to 32: how many tokens of each sequence one pass of the decoder takes in. All but the
    /// first are guesses, and a pass keeps as many as prove right. By default the window suits the device and the
    /// batch. It changes the speed, and results only by rounding.
    pub fn with_window(self, window: usize) -> Result<Self> {
        ensure!(
            self.file.writes_tokens(),
            Options,
            "window does not apply to DETR, which generates no tokens"
        );
        ensure!((1..=MAX_WINDOW).contains(&window), Options, "window must be from 1 to {MAX_WINDOW}");
        Ok(Self { window: Some(window), ..self })
    }

    /// Calls `notice` with a sentence for the user when a call is about to take longer than usual. That happens on a
    /// model's first use of a GPU at each batch size, which spends a few seconds finding what is fastest there.
    #[must_use]
    pub fn with_notices(self, notice: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { notice: Box::new(notice), ..self }
    }

    /// Its name, labels and family.
    pub fn file(&self) -> &ModelFile {
        &self.file
    }

    /// Where it runs.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// `f16` or `f32`: how it stores weights and activations. On the CPU, only the decoder's weights and caches are f16.
    pub fn storage(&self) -> &'static str {
        if self.engine.executor.is_half() { "f16" } else { "f32" }
    }

    /// The tasks that it was trained for.
    pub fn tasks(&self) -> Vec<Task> {
        match self.family() {
            Family::Pix2Seq(_, recipes) => recipes.each().map(|task| task.0).collect(),
            Family::Detr(_) => vec![Task::Detect],
        }
    }

    pub(crate) fn family(&self) -> &Family {
        &self.file.manifest.family
    }

    /// Refuses options that are out of range or do not apply. Every prediction does this first.
    pub fn check(&self, options: &Options) -> Result<()> {
        ensure!(!options.tasks.is_empty(), Options, "no task was asked for");
        let (name, known) = (self.file.name().unwrap_or("this model"), self.tasks());
        for task in Task::ALL.into_iter().filter(|&task| options.wants(task)) {
            let task_name = format!("{task:?}").to_lowercase();
            ensure!(
                known.contains(&task),
                Options,
                "{name} was not trained for the {task_name} task; multitask-640 was"
            );
        }
        if options.wants(Task::Caption) && !self.file.is_generated() {
            let advice = "put a whole tokenizer.model in its folder and convert it again";
            self.tokenizer().map_err(|cause| {
                Error::Options(format!("{name} cannot write captions: {cause}; {advice}"))
            })?;
        }
        ensure!(
            (0.0..=1.0).contains(&options.confidence),
            Options,
            "`confidence` is {}; it must be from 0 to 1",
            options.confidence
        );
        self.check_classes(options.classes.iter().chain(options.boxes.iter().map(|(_, id)| id)))?;
        if let Batch::Exact(size) | Batch::Preferred(size) = options.batch {
            ensure!(
                (1..=sizing::MAX_BATCH).contains(&size),
                Options,
                "batch must be from 1 to {}",
                sizing::MAX_BATCH
            );
        }
        tasks::tiles::accept(options)?;
        let batches_masks = matches!(options.batch, Batch::Exact(2..))
            && options.wants(Task::Segment)
            && options.tile.is_none();
        ensure!(
            !batches_masks,
            Options,
            "batch does not apply to segment, which batches each picture's objects instead"
        );
        match self.family() {
            Family::Pix2Seq(net, recipes) => recipes.accept(net, options),
            Family::Detr(_) => tasks::detr::accept(options),
        }
    }

    fn check_classes<'a>(&self, ids: impl Iterator<Item = &'a u32>) -> Result<()> {
        let (name, classes) = (self.file.name().unwrap_or("this model"), self.file.class_range());
        for id in ids {
            ensure!(
                classes.contains(id),
                Options,
                "{name} has no class {id}; its ids run from {} to {}",
                classes.start,
                classes.end - 1
            );
        }
        Ok(())
    }

    /// Resizes a picture for [`Model::predict_batch`]. It uses only the CPU, so other threads can prepare
    /// the next pictures while the GPU works.
    pub fn prepare(&self, picture: &DynamicImage, options: &Options) -> Result<Input> {
        check_size((picture.width(), picture.height()))?;
        let picture = flatten(picture);
        let input = self.prepare_region(&picture, Region::of(&picture))?;
        Ok(Input { picture: options.crops().then(|| picture.into_owned()), ..input })
    }

    /// Like [`Model::prepare`], for pixels that something else owns, such as a camera's buffer.
    pub fn prepare_borrowed(&self, picture: &Rgb8<&[u8]>, options: &Options) -> Result<Input> {
        check_size(picture.dimensions())?;
        let input = self.prepare_region(picture, Region::of(picture))?;
        let copy = || RgbImage::from_raw(picture.width(), picture.height(), picture.to_vec());
        Ok(Input { picture: options.crops().then(copy).flatten(), ..input })
    }

    fn prepare_region(&self, picture: &Rgb8<impl Samples>, region: Region) -> Result<Input> {
        let (pixels, frame) = match self.family() {
            Family::Pix2Seq(model, _) => letterbox(picture, region, model.image_size),
            Family::Detr(model) => tasks::detr::prepare(model, picture, region)?,
        };
        static PREPARED: AtomicU64 = AtomicU64::new(0);
        let id = PREPARED.fetch_add(1, Relaxed);
        Ok(Input { id, pixels, frame, picture: None, objects: None, drafts: vec![] })
    }

    fn tokenizer(&self) -> Result<&SentencePieceProcessor, &String> {
        self.tokenizer.get_or_init(|| self.file.read_tokenizer()).as_ref()
    }

    /// The f32 engine to turn to when f16 overflows, if the precision allows one.
    fn wide(&self) -> Option<&Engine> {
        let allowed = self.precision == Precision::Auto && self.engine.executor.is_half();
        allowed.then(|| self.wide.get_or_init(|| engine(&self.file, &self.device, false)))
    }
}

fn engine(file: &ModelFile, device: &Device, half: bool) -> Engine {
    let executor = match device.target(half) {
        Some((gpu, target)) => Executor::Gpu(gpu::Executor::new(gpu, target, file.store())),
        None => Executor::cpu(file.store(), half && file.writes_tokens()),
    };
    Engine::new(executor, file.manifest.family.architecture())
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { file, device, precision, window, .. } = self;
        let mut fields = f.debug_struct("Model");
        fields
            .field("file", file)
            .field("device", device)
            .field("precision", precision)
            .field("window", window)
            .finish_non_exhaustive()
    }
}

impl std::fmt::Debug for Input {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Input").field("frame", &self.frame).finish_non_exhaustive()
    }
}
