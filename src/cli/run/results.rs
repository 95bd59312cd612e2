//! Where a run's results go: to stdout and the journal, with remarks and hints on stderr.

use std::path::Path;

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use pix2seq_wgpu::dataset::{Journal, Record, Run};
use pix2seq_wgpu::{Error, Options, Task};

use crate::report::Report;
use crate::terminal::{CrowdHint, Remarks, describe, status};

/// A picture with no objects gets a hint if a side has more pixels than this. No published model takes in more.
const LARGE_SIDE: u32 = 1400;

pub struct Results {
    pub bar: ProgressBar,
    pub journal: Option<(Journal, Run)>,
    pub remarks: Remarks,
    report: Report,
    /// Pictures and videos so far, and how many of them failed.
    pub inputs: usize,
    failures: usize,
    crowd_hint: CrowdHint,
    /// Whether tiles might find what a large picture with no objects hides. A picture that has some shows otherwise.
    may_need_tiles: bool,
    has_large_picture: bool,
}

impl Results {
    pub fn new(
        report: Report,
        journal: Option<(Journal, Run)>,
        remarks: Remarks,
        options: &Options,
        bar: ProgressBar,
    ) -> Self {
        let detects = options.boxes.is_empty() && options.tasks != [Task::Caption];
        let may_need_tiles = detects && options.tile.is_none() && options.classes.is_empty();
        Self {
            bar,
            journal,
            remarks,
            report,
            inputs: 0,
            failures: 0,
            crowd_hint: CrowdHint::new(options),
            may_need_tiles,
            has_large_picture: false,
        }
    }

    pub fn add(&mut self, record: &Record, remarks: Vec<Error>) -> Result<()> {
        let found = &record.prediction;
        self.inputs += usize::from(record.moment.is_none());
        self.may_need_tiles &= found.detections.is_empty();
        self.has_large_picture |= found.width.max(found.height) > LARGE_SIDE;
        self.bar.inc(1);
        self.bar.suspend(|| {
            self.remarks.tell(remarks);
            self.crowd_hint.consider(&record.image, found);
            self.journal.iter_mut().try_for_each(|(journal, run)| journal.add(run, record))?;
            self.report.add(record).context("stdout")
        })
    }

    pub fn add_error(&mut self, path: &Path, error: &anyhow::Error) -> Result<()> {
        (self.inputs, self.failures) = (self.inputs + 1, self.failures + 1);
        self.bar.inc(1);
        self.bar.suspend(|| self.report.add_error(path, &describe(error)).context("stdout"))
    }

    /// False if any input failed. `noun` says what they were.
    pub fn finish(self, noun: &str) -> Result<bool> {
        self.bar.finish_and_clear();
        self.report.finish()?;
        self.remarks.finish();
        if self.may_need_tiles && self.has_large_picture {
            status(
                "nothing was found; the model sees a large picture shrunk, so for small objects try --tile SIZE",
            );
        }
        if self.failures > 0 && self.inputs > 1 {
            status(format!("{} of {} {noun} failed", self.failures, self.inputs));
        }
        Ok(self.failures == 0)
    }
}
