//! `run`'s flags, and which of them go together.

use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use pix2seq_wgpu::dataset::{Layout, Yolo};
use pix2seq_wgpu::picture::Style;
use pix2seq_wgpu::video::Reading;
use pix2seq_wgpu::{ModelFile, Options, Task};

use crate::args::{DecodingArgs, MapArgs, ModelArgs, PolicyArgs};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// For reading
    Table,
    /// One line for each picture or frame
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
    /// Pictures, videos, folders, an address such as rtsp://HOST/PATH, camera:N, or - for one path on each line of stdin
    #[arg(required = true, value_name = "INPUT")]
    pub inputs: Vec<PathBuf>,
    #[command(flatten)]
    pub model: ModelArgs,
    /// What to find, separated by commas
    #[arg(long, value_enum, value_delimiter = ',', default_value = "detect")]
    pub task: Vec<Task>,
    /// Save each picture or video here, with what was found drawn on it
    #[arg(short, long, value_name = "DIR")]
    pub output: Option<PathBuf>,
    /// Also save each object as a picture of its own
    #[arg(long, requires = "output")]
    pub crops: bool,
    /// Also save a sheet of where the model looked for each token of each object
    #[arg(long, requires = "output", conflicts_with_all = ["boxes", "boxes_file"])]
    pub attention: bool,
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
    pub video: VideoArgs,
    #[command(flatten)]
    pub drawing: DrawingArgs,
    #[command(flatten)]
    pub decoding: DecodingArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Video")]
pub struct VideoArgs {
    /// Also take the videos in folders and on stdin
    #[arg(long)]
    pub videos: bool,
    /// Follow each object from frame to frame, and count them
    #[arg(long)]
    pub track: bool,
    /// Take frames 0, N, 2N and so on
    #[arg(long, value_name = "N")]
    pub every: Option<NonZeroU32>,
    /// Also save each frame with nothing drawn on it, as datasets name it
    #[arg(long, requires = "output")]
    pub frames: bool,
    /// How long to keep trying when a camera or a stream is lost
    #[arg(long, value_name = "SECONDS", default_value_t = Reading::default().reconnect.as_secs())]
    pub reconnect: u64,
}

#[derive(Args)]
#[command(next_help_heading = "Drawing")]
pub struct DrawingArgs {
    /// Draw no text on the objects
    #[arg(long, requires = "output")]
    hide_labels: bool,
    /// Leave the scores out of the labels
    #[arg(long, requires = "output")]
    hide_scores: bool,
    /// The boxes' lines, in pixels [default: suits the picture and the box]
    #[arg(long, value_name = "PIXELS", requires = "output")]
    line_width: Option<NonZeroU32>,
}

impl DrawingArgs {
    pub fn style(&self) -> Style {
        let &Self { hide_labels, hide_scores, line_width } = self;
        Style { hide_labels, hide_scores, line_width: line_width.map(u32::from), ..Style::default() }
    }
}

impl RunArgs {
    /// Pictures with boxes drawn on them would spoil a YOLO training set.
    pub fn saves_pictures(&self) -> bool {
        self.crops || self.format != Format::Yolo
    }

    pub fn saved_kinds(&self) -> impl Iterator<Item = &'static str> {
        let main = if self.format == Format::Yolo { "YOLO labels" } else { "drawn pictures" };
        self.output
            .as_ref()
            .map(|_| main)
            .into_iter()
            .chain(self.crops.then_some("crops"))
            .chain(self.attention.then_some("attention sheets"))
            .chain(self.video.frames.then_some("frames"))
    }

    pub fn layout(&self) -> Option<Layout> {
        match self.format {
            Format::Table | Format::Yolo => None,
            Format::Json => Some(Layout::Lines { tokens: self.tokens }),
            Format::Csv => Some(Layout::Csv),
            Format::Coco => Some(Layout::Coco { shard: self.shard.unwrap_or((1, 1)) }),
        }
    }

    pub fn check_formats(&self) -> Result<()> {
        let (wants, is_yolo) = (|task| self.task.contains(&task), self.format == Format::Yolo);
        let has_shapes = wants(Task::Segment) || wants(Task::Keypoints);
        ensure!(!self.crops || has_shapes || wants(Task::Detect), "--crops needs a task that finds objects");
        ensure!(
            !self.tokens || self.format == Format::Json || self.resume.is_some(),
            "--tokens needs --json or --resume"
        );
        ensure!(
            !self.tokens || self.decoding.options().tile.is_none(),
            "--tokens does not apply to --tile, where each tile has its own"
        );
        ensure!(
            !self.video.track || has_shapes || wants(Task::Detect),
            "--track needs a task that finds objects"
        );
        if self.attention {
            ensure!(has_shapes || wants(Task::Detect), "--attention needs a task that finds objects");
            ensure!(
                self.decoding.options().tile.is_none(),
                "--attention does not apply to --tile, where each tile has its own tokens"
            );
            ensure!(
                !is_yolo,
                "--attention does not apply to --format yolo, where its sheets would pass for data"
            );
        }
        ensure!(!is_yolo || self.output.is_some(), "--format yolo needs -o DIR, for its text files");
        ensure!(
            self.format != Format::Csv || !has_shapes,
            "--format csv cannot hold masks or keypoints; use json or coco"
        );
        ensure!(self.boxes_file.is_none() || has_shapes, "--boxes needs --task segment or keypoints");
        ensure!(
            self.map.pairs.is_empty() || is_yolo || self.boxes_file.is_some(),
            "--map needs --boxes or --format yolo"
        );
        ensure!(
            self.resume.is_none() || !matches!(self.format, Format::Coco | Format::Csv),
            "a resumed run would print only part of the dataset; leave out --format, and `export` the file afterwards"
        );
        Ok(if is_yolo { Yolo::check_tasks(&self.task) } else { Ok(()) }?)
    }

    pub fn options(&self, file: &ModelFile) -> Result<Options> {
        for (flag, is_set) in [("--tokens", self.tokens), ("--attention", self.attention)] {
            ensure!(
                !is_set || file.writes_tokens(),
                "{flag} does not apply to DETR, which generates no tokens"
            );
        }
        let classes = self.classes.iter().map(|name| file.labels().find(name)).collect::<Result<_, _>>()?;
        let boxes = self
            .boxes
            .iter()
            .map(|(bounds, name)| Ok((*bounds, file.labels().find(name)?)))
            .collect::<Result<_>>()?;
        Ok(Options {
            tasks: self.task.clone(),
            confidence: self.conf,
            classes,
            boxes,
            ..self.decoding.options()
        })
    }

    /// Refuses the flags that the inputs would leave without effect, or without meaning.
    pub fn check_inputs(&self, has_videos: bool) -> Result<()> {
        let VideoArgs { videos, track, every, frames, .. } = self.video;
        for (flag, is_set) in [("--track", track), ("--every", every.is_some()), ("--frames", frames)] {
            ensure!(
                has_videos || videos || !is_set,
                "{flag} needs a video; those in folders and on stdin need --videos"
            );
        }
        ensure!(!has_videos || self.boxes_file.is_none(), "--boxes is for pictures; for a video, use --box");
        ensure!(
            !has_videos || !self.attention,
            "--attention is for pictures; --frames saves a video's as pictures"
        );
        Ok(())
    }
}

fn parse_box(text: &str) -> Result<([f32; 4], String), String> {
    let parse = || {
        let mut parts = text.splitn(5, ',');
        let mut number = || parts.next()?.trim().parse().ok();
        Some(([number()?, number()?, number()?, number()?], parts.next()?.to_owned()))
    };
    parse().ok_or_else(|| "expected four numbers and a class, as in 10,20,110,220,person".to_owned())
}

fn parse_shard(text: &str) -> Result<(u64, u64), String> {
    let shard =
        text.split_once('/').and_then(|(index, count)| Some((index.parse().ok()?, count.parse().ok()?)));
    shard
        .filter(|&(index, count)| (1..=count).contains(&index))
        .ok_or_else(|| "expected K/N with K from 1 to N, as in 2/4".to_owned())
}
