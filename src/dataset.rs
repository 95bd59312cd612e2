//! Reading, writing and scoring COCO, YOLO, CSV and JSON Lines. All but [`eval`] needs the `datasets` feature.

mod coco;
mod collection;
pub mod eval;
mod lines;
mod matching;

#[cfg(feature = "datasets")]
mod csv;
#[cfg(feature = "datasets")]
mod prompts;
#[cfg(feature = "datasets")]
mod record;
#[cfg(feature = "datasets")]
mod writer;
#[cfg(feature = "datasets")]
mod yolo;

pub use matching::ClassMap;
#[cfg(feature = "train")]
pub(crate) use matching::listed;
#[cfg(feature = "datasets")]
pub use {
    lines::{Journal, Merged, Run},
    prompts::{Prompted, Prompts},
    record::{Contents, Record, printable},
    writer::{Layout, Writer},
    yolo::Yolo,
};
