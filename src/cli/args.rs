//! The commands and their flags.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use pix2seq_wgpu::{DeviceChoice, Options, Precision, Task};

/// Pix2Seq object detection on any GPU.
#[derive(Parser)]
#[command(name = "pix2seq-wgpu", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Find objects in pictures
    Run(RunArgs),
    /// Merge files of `run --resume` or `run --json` into one dataset
    Export(ExportArgs),
    /// Score a model, or a results file, against COCO annotations or a YOLO dataset
    Eval(EvalArgs),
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
}

impl DecodingArgs {
    pub fn options(&self) -> Options {
        let &Self { max_objects, stop_early, greedy, top_p, top_k, temperature, seed, samples, batch } = self;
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
            ..Options::default()
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// For reading
    Table,
    /// One line for each picture
    Json,
    /// One row for each object
    Csv,
    /// One COCO dataset, with scores
    Coco,
    /// One text file for each picture, under -o
    Yolo,
}

#[derive(Args)]
pub struct RunArgs {
    /// Pictures, folders, or - for one path on each line of stdin
    #[arg(required = true, value_name = "IMAGE")]
    pub inputs: Vec<PathBuf>,
    #[command(flatten)]
    pub model: ModelArgs,
    /// What to find, separated by commas
    #[arg(long, value_enum, value_delimiter = ',', default_value = "detect")]
    pub task: Vec<Task>,
    /// Save each picture here, with what was found drawn on it
    #[arg(short, long, value_name = "DIR")]
    pub output: Option<PathBuf>,
    /// Also save each object as a picture of its own
    #[arg(long, requires = "output")]
    pub crops: bool,
    /// The folder that output names start from [default: the deepest that holds the inputs, or an earlier run's]
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
    #[command(flatten)]
    pub policy: PolicyArgs,
    /// Append JSON lines to this file, and skip the pictures that it already has
    #[arg(long, value_name = "FILE")]
    pub resume: Option<PathBuf>,
    /// How to write the results
    #[arg(long, value_enum, default_value = "table", default_value_if("json", "true", "json"))]
    pub format: Format,
    /// Short for --format json
    #[arg(long, conflicts_with = "format")]
    pub json: bool,
    /// Add the generated tokens and their probabilities to the JSON
    #[arg(long)]
    pub tokens: bool,
    /// The lowest score to keep
    #[arg(long, default_value_t = 0.5, allow_negative_numbers = true)]
    pub conf: f32,
    /// Keep only these classes, by name or id, separated by commas
    #[arg(long, value_delimiter = ',')]
    pub classes: Vec<String>,
    /// Prompt masks and keypoints with this box instead of detecting; repeatable
    #[arg(long = "box", value_name = "X0,Y0,X1,Y1,LABEL", value_parser = parse_box, allow_hyphen_values = true)]
    pub boxes: Vec<([f32; 4], String)>,
    /// Prompt masks and keypoints with each picture's boxes in this COCO, JSON Lines or data.yaml file
    #[arg(long = "boxes", value_name = "FILE", conflicts_with = "boxes")]
    pub boxes_file: Option<PathBuf>,
    #[command(flatten)]
    pub map: MapArgs,
    /// Take every Nth picture, starting at the Kth, counted from 1
    #[arg(long, value_name = "K/N", value_parser = parse_shard)]
    pub shard: Option<(u64, u64)>,
    #[command(flatten)]
    pub decoding: DecodingArgs,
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

fn parse_box(text: &str) -> Result<([f32; 4], String), String> {
    let parse = || {
        let mut parts = text.splitn(5, ',');
        let mut number = || parts.next()?.trim().parse().ok();
        Some(([number()?, number()?, number()?, number()?], parts.next()?.to_owned()))
    };
    parse().ok_or_else(|| "expected four numbers and a class, as in 10,20,110,220,person".to_owned())
}

fn parse_pair(text: &str) -> Result<(String, String), String> {
    let pair = text.rsplit_once('=').map(|(category, class)| (category.to_owned(), class.to_owned()));
    pair.ok_or_else(|| "expected two names, as in Pedestrian=person".to_owned())
}

fn parse_shard(text: &str) -> Result<(u64, u64), String> {
    let shard =
        text.split_once('/').and_then(|(index, count)| Some((index.parse().ok()?, count.parse().ok()?)));
    shard
        .filter(|&(index, count)| (1..=count).contains(&index))
        .ok_or_else(|| "expected K/N with K from 1 to N, as in 2/4".to_owned())
}
