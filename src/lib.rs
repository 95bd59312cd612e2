//! Pix2Seq, the detector that writes objects as tokens, on any GPU.
//!
//! ```
//! let model = pix2seq_wgpu::Model::load("shapes")?; // or "resnet-640", a converted file, a folder
//! let picture = pix2seq_wgpu::picture::open("examples/shapes.png")?;
//! let detections = model.detect(&picture)?;
//! # assert!(!detections.is_empty());
//! # Ok::<(), pix2seq_wgpu::Error>(())
//! ```
//!
//! [`Model::predict`] takes [`Options`], for masks, keypoints, captions and sampling; [`Model::predict_batch`]
//! takes many pictures; and [`Model::encode`] leads to raw tokens. [`picture::draw`] is a separate step.
//! To choose the device or bring your own, see [`Model::new`] and [`Device`].
//!
//! Blocking calls have `_async` twins, which are the only ones in a browser.

#![warn(missing_docs)]
// A browser has no files, so the code that only file handling calls is unused there.
#![cfg_attr(target_family = "wasm", allow(dead_code))]

// `docs/architecture.md` has the layers that these form.
#[cfg(not(target_family = "wasm"))]
mod blocking;
mod checkpoint;
mod checksum;
mod cpu;
#[cfg(not(target_family = "wasm"))]
pub mod dataset;
pub mod diagnostics;
mod error;
#[cfg(not(target_family = "wasm"))]
pub mod files;
mod gpu;
mod graph;
mod labels;
mod model;
mod nets;
mod options;
pub mod picture;
#[cfg(feature = "datasets")]
pub mod pipeline;
mod prediction;
mod reference;
mod runtime;
mod tasks;
#[cfg(feature = "train")]
pub mod train;
#[cfg(feature = "video")]
pub mod video;
#[cfg(all(feature = "web", target_family = "wasm"))]
mod web;

// Lets the helpers that are shared with `tests/suite` name this crate.
#[cfg(test)]
extern crate self as pix2seq_wgpu;
#[cfg(test)]
mod testing;

pub use checkpoint::ModelFile;
#[cfg(not(target_family = "wasm"))]
pub use checkpoint::cache::Progress;
pub use checkpoint::catalog::{Published, published};
#[cfg(not(target_family = "wasm"))]
pub use dataset::eval;
pub use error::{Error, Result};
pub use labels::{Label, Labels};
pub use model::{Encoded, Input, Model, Precision};
pub use options::{Batch, Generation, Options, Sampling, Task};
pub use prediction::{
    AttentionMap, AttentionMaps, Detection, Keypoint, Mask, Moment, Prediction, Sequence, Token,
};
pub use runtime::device::{Device, DeviceChoice, Opener};
#[cfg(feature = "video")]
pub use tasks::track::{Seen, Tracker};
pub use {image, wgpu};
