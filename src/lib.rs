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
// A browser has no files, so what serves only them goes unused there.
#![cfg_attr(target_family = "wasm", allow(dead_code))]

mod device;
pub mod diagnostics;
mod error;
mod model;
mod options;
pub mod picture;
mod prediction;

#[cfg(not(target_family = "wasm"))]
mod blocking;
#[cfg(not(target_family = "wasm"))]
pub mod dataset;
#[cfg(not(target_family = "wasm"))]
pub mod files;
#[cfg(feature = "datasets")]
pub mod pipeline;
#[cfg(all(feature = "web", target_family = "wasm"))]
mod web;

// Reachable for this crate's own tests and benchmarks, and free to change in any release.
#[doc(hidden)]
pub mod checkpoint;
#[doc(hidden)]
pub mod cpu;
#[doc(hidden)]
pub mod gpu;
#[doc(hidden)]
pub mod graph;
#[doc(hidden)]
pub mod reference;
#[doc(hidden)]
pub mod runtime;
#[doc(hidden)]
pub mod tasks;

#[cfg(not(target_family = "wasm"))]
#[doc(inline)]
pub use checkpoint::cache::Progress;
#[doc(inline)]
pub use checkpoint::catalog::{Published, published};
#[doc(inline)]
pub use checkpoint::{Label, Labels, ModelFile};
#[cfg(not(target_family = "wasm"))]
pub use dataset::eval;
pub use device::{Device, DeviceChoice, Opener};
pub use error::{Error, Result};
pub use model::{Encoded, Input, Model, Precision};
pub use options::{Batch, Generation, Options, Task};
pub use prediction::{Detection, Keypoint, Mask, Prediction, Sequence, Token};
#[doc(inline)]
pub use tasks::Sampling;
pub use {image, wgpu};
