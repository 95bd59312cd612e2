//! The formats that are one stream of text.

use std::io::{self, Write};
use std::path::Path;

use serde_json::json;

use super::coco::Coco;
use super::{Contents, Record, csv, lines};

/// How a [`Writer`] lays records out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// A line of JSON for each picture.
    Lines {
        /// Adds the generated tokens and their probabilities.
        tokens: bool,
    },
    /// A row for each object, without its mask or pose.
    Csv,
    /// One COCO dataset, with scores.
    Coco {
        /// K and N, counted from 1. Datasets with the same N and different K share no annotation id.
        shard: (u64, u64),
    },
}

/// Writes records as they come, in constant memory.
pub struct Writer<W> {
    out: W,
    state: State,
}

enum State {
    Lines { tokens: bool },
    Csv(csv::Columns),
    Coco(Box<Coco>),
}

impl<W: Write> Writer<W> {
    /// Writes what comes before the first record.
    pub fn start(mut out: W, layout: Layout, contents: &Contents) -> io::Result<Self> {
        let state = match layout {
            Layout::Lines { tokens } => State::Lines { tokens },
            Layout::Csv => {
                let columns = csv::Columns::of(contents);
                out.write_all(columns.header().as_bytes())?;
                State::Csv(columns)
            }
            Layout::Coco { shard } => State::Coco(Box::new(Coco::start(&mut out, contents, shard)?)),
        };
        Ok(Self { out, state })
    }

    /// Writes one picture.
    pub fn add(&mut self, record: &Record) -> io::Result<()> {
        match &mut self.state {
            &mut State::Lines { tokens } => self.out.write_all(&lines::spell(record, tokens, None)),
            State::Csv(columns) => self.out.write_all(&columns.rows(record)?),
            State::Coco(coco) => coco.add(&mut self.out, record),
        }
    }

    /// Writes that a picture failed, in the layouts that can say so.
    pub fn add_error(&mut self, image: &Path, error: &str) -> io::Result<()> {
        let State::Lines { .. } = self.state else { return Ok(()) };
        writeln!(self.out, "{{\"image\":{},\"error\":{}}}", json!(image.to_string_lossy()), json!(error))
    }

    /// Sends on what has been written.
    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    /// Writes what comes after the last record.
    pub fn finish(mut self) -> io::Result<()> {
        if let State::Coco(coco) = self.state {
            coco.finish(&mut self.out)?;
        }
        self.out.flush()
    }
}
