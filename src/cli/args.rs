//! The commands and their flags.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use pix2seq_wgpu::{DeviceChoice, Options, Precision, Task};

use crate::run::RunArgs;

/// Pix2Seq object detection on any GPU.
#[derive(Parser)]
#[command(name = "pix2seq-wgpu", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Find objects in pictures and videos
    Run(RunArgs),
    /// Merge files of `run --resume` or `run --json` into one dataset
    Export(ExportArgs),
    /// Score a model, or a results file, against COCO annotations or a YOLO dataset
    Eval(EvalArgs),
    /// Teach a model your own classes, from COCO annotations or a YOLO dataset
    Train(crate::train::TrainArgs),
    /// Turn a Pix2Seq checkpoint or a DETR folder into one file
    Convert {
        folder: PathBuf,
        /// The file to write
        #[arg(short, long, value_name = "MODEL.safetensors")]
        output: PathBuf,
        /// Class names as JSON [default: the folder's labels.json, else COCO's for a COCO model, else ids]
        #[arg(long, value_name = "FILE")]
        labels: Option<PathBuf>,
        #[command(flatten)]
        policy: PolicyArgs,
    },
    /// Download and convert published models ahead of time
    Pull {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
    /// List the models that have names
    Models,
    /// List the GPU adapters
    Devices,
    /// Check each kernel against the reference, and print a report for a bug
    Doctor {
        /// Check only this adapter: gpu or an index
        #[arg(long)]
        device: Option<DeviceChoice>,
    },
    /// Time a model, on generated weights if its own are not cached
    Bench(BenchArgs),
    /// Time each kernel's variants and each window on this GPU, and keep the winners
    Tune(TimingArgs),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct ModelArgs {
    /// A name from `models`, a converted file, or a checkpoint folder
    #[arg(short, long, default_value = "resnet-640")]
    pub model: PathBuf,
    /// auto (the best hardware GPU, else the CPU), gpu (even a software one), cpu, or an index from `devices`
    #[arg(long, default_value = "auto")]
    pub device: DeviceChoice,
    /// How weights and activations are stored
    #[arg(long, value_enum, default_value_t)]
    pub precision: Precision,
    /// Tokens that each pass of the decoder checks, from 1 to 32 [default: suits the device and the batch]
    #[arg(long, value_name = "N")]
    pub window: Option<usize>,
}

#[derive(Args)]
pub struct PolicyArgs {
    /// Also replace files that you made or changed
    #[arg(long)]
    pub overwrite: bool,
}

#[derive(Args)]
pub struct MapArgs {
    /// Pair a dataset's name for a class with the model's; repeatable
    #[arg(long = "map", value_name = "CATEGORY=CLASS", value_parser = parse_pair)]
    pub pairs: Vec<(String, String)>,
}

#[derive(Args)]
#[command(next_help_heading = "Decoding")]
pub struct DecodingArgs {
    /// Generate five tokens for each of N objects [default: the checkpoint's]
    #[arg(long, value_name = "N")]
    max_objects: Option<usize>,
    /// Stop after three objects in a row that the model confidently calls noise
    #[arg(long)]
    stop_early: bool,
    /// Always take the most probable token
    #[arg(long, conflicts_with_all = ["top_p", "top_k", "temperature"])]
    greedy: bool,
    /// Sample from the best tokens that add up to probability P [default: the checkpoint's]
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    top_p: Option<f32>,
    /// Sample from the K best tokens; 0 is off [default: the checkpoint's]
    #[arg(long, value_name = "K")]
    top_k: Option<u32>,
    /// Divide the logits by T [default: the checkpoint's]
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    temperature: Option<f32>,
    /// The same seed repeats a run exactly
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Outlines in each mask's vote [default: the checkpoint's]
    #[arg(long, value_name = "N")]
    samples: Option<usize>,
    /// Pictures to run together [default: sized from the model and the device]
    #[arg(long, value_name = "N")]
    batch: Option<usize>,
    /// Also look in squares of SIZE pixels, for objects that are too small or too many for one look
    #[arg(long, value_name = "SIZE")]
    tile: Option<u32>,
    /// How much of its side a tile shares with the next, up to 0.9
    #[arg(long, value_name = "SHARE", default_value_t = Options::default().overlap, requires = "tile", allow_negative_numbers = true)]
    overlap: f32,
}

impl DecodingArgs {
    pub fn options(&self) -> Options {
        let &Self {
            max_objects,
            stop_early,
            greedy,
            top_p,
            top_k,
            temperature,
            seed,
            samples,
            batch,
            tile,
            overlap,
        } = self;
        let batch = batch.map_or(pix2seq_wgpu::Batch::Auto, pix2seq_wgpu::Batch::Exact);
        Options {
            max_objects,
            stop_early,
            greedy,
            top_p,
            top_k,
            temperature,
            seed,
            samples,
            batch,
            tile,
            overlap,
            ..Options::default()
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ExportFormat {
    /// One COCO dataset, with scores; annotations.json under -o
    Coco,
    /// One text file for each picture, under -o
    Yolo,
    /// One row for each object; detections.csv under -o
    Csv,
}

#[derive(Args)]
pub struct ExportArgs {
    /// Files of JSON lines
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// What to make of them
    #[arg(long, value_enum)]
    pub format: ExportFormat,
    /// Write into this folder instead of to stdout
    #[arg(short, long, value_name = "DIR", required_if_eq("format", "yolo"))]
    pub output: Option<PathBuf>,
    /// What to keep where the format cannot hold all that was found, separated by commas [default: everything]
    #[arg(long, value_enum, value_delimiter = ',')]
    pub task: Vec<Task>,
    /// The pictures' folder, which names start from [default: that of the runs]
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
    /// Succeed even if some of the runs' pictures have no results, as for one shard alone
    #[arg(long)]
    pub partial: bool,
    #[command(flatten)]
    pub map: MapArgs,
    #[command(flatten)]
    pub policy: PolicyArgs,
}

#[derive(Args)]
pub struct EvalArgs {
    /// The folder of the annotated pictures; a YOLO dataset names its own
    #[arg(long, value_name = "DIR")]
    pub images: Option<PathBuf>,
    /// The ground truth: COCO's JSON, or a YOLO dataset's data.yaml
    #[arg(long, value_name = "FILE")]
    pub annotations: PathBuf,
    #[command(flatten)]
    pub model: ModelArgs,
    /// detect, segment or keypoints
    #[arg(long, value_enum, default_value = "detect", hide_possible_values = true)]
    pub task: Task,
    /// The lowest box score to keep
    #[arg(long, default_value_t = 0.0)]
    pub conf: f32,
    /// Score only the first N images of the annotations
    #[arg(long, value_name = "N")]
    pub limit: Option<std::num::NonZeroUsize>,
    /// Print the figures as JSON
    #[arg(long)]
    pub json: bool,
    /// Write the detections as COCO results
    #[arg(long, value_name = "FILE")]
    pub save_results: Option<PathBuf>,
    /// Draw the worst pictures, with their truth and predictions, into DIR/worst
    #[arg(short, long, value_name = "DIR")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub policy: PolicyArgs,
    #[command(flatten)]
    pub map: MapArgs,
    /// Score this file instead of running a model: COCO results, or what `run` writes as coco or json
    #[arg(long, value_name = "FILE", conflicts_with_all = ["save_results", "model", "window", "conf", "DecodingArgs"])]
    pub results: Option<PathBuf>,
    #[command(flatten)]
    pub decoding: DecodingArgs,
}

#[derive(Args)]
pub struct TimingArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    /// Pictures to run together
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub batch: usize,
    /// Print the figures as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct BenchArgs {
    #[command(flatten)]
    pub timing: TimingArgs,
    /// detect, or segment for 10 objects with 8 outlines each
    #[arg(long, value_enum, default_value = "detect", hide_possible_values = true)]
    pub task: Task,
    /// Timed runs, after one to warm up; 0 only counts dispatches and GPU memory
    #[arg(long, value_name = "N", default_value_t = 5)]
    pub runs: usize,
    /// List each kernel's GPU time, GFLOP/s and GB/s
    #[arg(long)]
    pub profile: bool,
}

fn parse_pair(text: &str) -> Result<(String, String), String> {
    let pair = text.rsplit_once('=').map(|(category, class)| (category.to_owned(), class.to_owned()));
    pair.ok_or_else(|| "expected two names, as in Pedestrian=person".to_owned())
}
