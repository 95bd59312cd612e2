//! Reading models: Google's checkpoints, DETR folders, converted files, and published names.

pub mod catalog;
mod file;
mod generated;
mod labels;
mod tensors;

#[cfg(not(target_family = "wasm"))]
pub mod bundle;
#[cfg(not(target_family = "wasm"))]
pub mod cache;
#[cfg(not(target_family = "wasm"))]
pub(crate) use crate::files::disk;
#[cfg(all(feature = "download", not(target_family = "wasm")))]
mod fetch;
#[cfg(not(target_family = "wasm"))]
pub mod folder;

pub use file::{Manifest, ModelFile};
pub use generated::{Generated, noise};
pub use labels::{Label, Labels};
pub use tensors::checksum;
