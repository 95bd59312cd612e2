//! Reading models: Google's checkpoints, DETR folders, converted files, and published names.

pub mod catalog;
mod file;
mod format;
mod manifest;
mod tensors;

#[cfg(not(target_family = "wasm"))]
pub mod bundle;
#[cfg(not(target_family = "wasm"))]
pub mod cache;
#[cfg(all(feature = "download", not(target_family = "wasm")))]
mod fetch;
#[cfg(not(target_family = "wasm"))]
pub mod folder;

pub use file::ModelFile;
pub use manifest::{Family, Manifest};
