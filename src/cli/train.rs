//! `train`.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use indicatif::{HumanDuration, ProgressBar};
use pix2seq_wgpu::DeviceChoice;
use pix2seq_wgpu::train::{self, Event, Settings};

use crate::args::PolicyArgs;
use crate::interrupt::{self, Interrupt};
use crate::models::show_loading;
use crate::terminal::{status, step_bar};

/// Without a terminal there is no bar, so a line takes its place this often.
const LINE_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct TrainArgs {
    /// The model to start from: a name from `models`, a converted file, or a checkpoint folder
    #[arg(short, long, default_value = "resnet-640")]
    model: PathBuf,
    /// The folder of the annotated pictures; a YOLO dataset names its own
    #[arg(long, value_name = "DIR")]
    images: Option<PathBuf>,
    /// The boxes to learn: COCO's JSON, or a YOLO dataset's data.yaml
    #[arg(long, value_name = "FILE")]
    annotations: PathBuf,
    /// The model to write; its log, plot and saved state go beside it
    #[arg(short, long, value_name = "MODEL.safetensors")]
    output: PathBuf,
    /// Measure AP on these annotations [default: a YOLO dataset's val, else a tenth of the pictures, up to 200]
    #[arg(long, value_name = "FILE")]
    validate: Option<PathBuf>,
    /// The folder of their pictures [default: that of --images]
    #[arg(long, value_name = "DIR", requires = "validate")]
    validate_images: Option<PathBuf>,
    /// Updates of the weights [default: enough to see each picture 20 times, and at least 1500]
    #[arg(long, value_name = "N")]
    steps: Option<usize>,
    /// Pictures in each step; those that do not fit in memory together take turns [default: 32]
    #[arg(long, value_name = "N")]
    batch: Option<usize>,
    /// The peak learning rate [default: suits the model and the batch]
    #[arg(long, value_name = "R", allow_negative_numbers = true)]
    rate: Option<f32>,
    /// Never mirror pictures: for text, or classes such as left and right
    #[arg(long)]
    no_flip: bool,
    /// The same seed repeats a run exactly
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// auto (the best hardware GPU, else the CPU), gpu (even a software one), cpu, or an index from `devices`
    #[arg(long, default_value = "auto")]
    device: DeviceChoice,
    #[command(flatten)]
    policy: PolicyArgs,
}

/// What the terminal shows of a run.
struct Display {
    download: Option<ProgressBar>,
    bar: ProgressBar,
    /// A running mean, since one step's loss is noisy.
    loss: Option<f32>,
    last_line: Instant,
}

impl Display {
    fn show(&mut self, event: Event) {
        match event {
            Event::Loading(progress) => show_loading(&mut self.download, progress),
            Event::Note(line) => {
                self.download = None;
                self.bar.suspend(|| status(line));
            }
            Event::Started { step, steps } => self.bar = step_bar(step, steps),
            Event::Stepped { step, loss } => {
                let mean = *self.loss.insert(self.loss.map_or(loss, |mean| 0.9 * mean + 0.1 * loss));
                self.bar.set_message(format!("loss {mean:.3}"));
                self.bar.set_position(step as u64);
                if self.bar.is_hidden() && self.last_line.elapsed() >= LINE_INTERVAL {
                    self.line(step, format!("{} left", HumanDuration(self.bar.eta())));
                }
            }
            Event::Validating { done, pictures } => {
                self.bar.set_message(format!("validating {done}/{pictures}"))
            }
            Event::Validated { step, ap } => self.line(step, format!("AP {ap:.3}")),
            _ => {}
        }
    }

    fn line(&mut self, step: usize, news: String) {
        let (steps, loss) =
            (self.bar.length().unwrap_or_default(), self.loss.map(|loss| format!("loss {loss:.3}, ")));
        self.bar.suspend(|| status(format!("step {step}/{steps}: {}{news}", loss.unwrap_or_default())));
        self.last_line = Instant::now();
    }
}

pub fn train(args: TrainArgs) -> Result<()> {
    let mut settings = Settings::new(args.model, args.annotations, args.output);
    (settings.images, settings.validate, settings.validate_images) =
        (args.images, args.validate, args.validate_images);
    (settings.steps, settings.batch, settings.rate) =
        (args.steps, args.batch.unwrap_or(settings.batch), args.rate);
    (settings.seed, settings.flip, settings.overwrite) = (args.seed, !args.no_flip, args.policy.overwrite);

    let device = pollster::block_on(crate::devices::opener().open(args.device))?;
    let mut display =
        Display { download: None, bar: ProgressBar::hidden(), loss: None, last_line: Instant::now() };
    let interrupt = Interrupt::install()?;
    let was_asked = interrupt.was_asked.clone();
    let (summary, _) = interrupt.deferred(|| {
        train::train(&settings, &device, move |event| {
            display.show(event);
            let stops = was_asked.load(Relaxed);
            // There is nothing to save yet, and a download would go on for long.
            if stops && matches!(event, Event::Loading(_)) {
                interrupt::exit();
            }
            if stops { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })
    });
    let summary = summary?;
    if !summary.is_finished() {
        status(format!("stopped after step {}; the same command continues from there", summary.losses.len()));
        interrupt::exit();
    }
    let ap = summary.ap.last().map(|(_, ap)| format!("AP {ap:.3}"));
    let pace = summary.step_seconds.map(|seconds| format!("{:.0} ms a step", 1e3 * seconds));
    let figures: Vec<_> = [Some("Pix2Seq".to_owned()), ap, pace].into_iter().flatten().collect();
    let [model, log, plot] = [&settings.output, &summary.log, &summary.plot].map(|path| path.display());
    status(format!("wrote {model} ({}), with its log {log} and its plot {plot}", figures.join(", ")));
    Ok(())
}
