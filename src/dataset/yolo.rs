//! YOLO's datasets: a text file of labels for each picture, and a `data.yaml`.

mod config;
mod namesakes;
mod numbering;
mod outline;
mod read;
mod rows;
mod write;

use std::path::{Path, PathBuf};

pub use read::read;
#[cfg(feature = "train")]
pub use read::{label_files, read_training};
pub use write::Yolo;

/// Where Ultralytics looks for the labels of the pictures in a folder: its last `images` becomes `labels`.
fn labels_folder(pictures: &Path) -> PathBuf {
    let mut parts: Vec<_> = pictures.iter().collect();
    if let Some(part) = parts.iter_mut().rfind(|part| **part == "images") {
        *part = "labels".as_ref();
    }
    parts.into_iter().collect()
}
