//! Opens a model from a path: a converted file, a TensorFlow checkpoint's folder, or a DETR folder.

pub(super) mod detr;
mod fields;
pub mod google;

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use super::file::TOKENIZER;
use super::tensors::{Located, Tensors};
use super::{ModelFile, bundle};
use crate::error::ensure;
use crate::files::disk::{read, read_json, read_range, read_text};
use crate::{Error, Labels, Result};

impl ModelFile {
    /// Opens a converted file, or a checkpoint's folder as Google's code or transformers saves it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        if path.is_dir() {
            return Self::open_folder(path, None);
        }
        let is_part = path
            .extension()
            .is_some_and(|end| end == "index" || end.as_encoded_bytes().starts_with(b"data-"));
        ensure!(!is_part, Model, "{}: part of a checkpoint; give its folder instead", path.display());
        Self::from_bytes(read(path)?).map_err(Error::within(path))
    }

    /// Opens a checkpoint's folder. `labels` is a JSON file to use in place of its `labels.json`.
    pub fn open_folder(folder: &Path, labels: Option<&Path>) -> Result<Self> {
        ensure!(folder.is_dir(), Model, "{}: not a folder", folder.display());
        let config_path = folder.join("config.json");
        let config: Value = read_json(&config_path)?;
        let (mut manifest, tensors) = match config.get("model_type") {
            Some(_) => detr::read(folder, &config)?,
            None => (google::manifest(&config).map_err(Error::within(&config_path))?, read_bundle(folder)?),
        };
        let own_labels = folder.join("labels.json");
        if let Some(path) = labels.or(own_labels.exists().then_some(&own_labels)) {
            manifest.labels = Labels::from_json(read_json(path)?).map_err(Error::within(path))?;
        }
        let path = folder.join(TOKENIZER);
        let tokenizer = path.exists().then(|| std::fs::read(&path).map_err(Error::io(&path))).transpose()?;
        Self::new(manifest, tensors, tokenizer.map(Arc::from)).map_err(Error::within(folder))
    }
}

/// The weights of the folder's latest TensorFlow checkpoint, with their checksums verified.
pub(super) fn read_bundle(folder: &Path) -> Result<Tensors> {
    let state = folder.join("checkpoint");
    let text = read_text(&state)?;
    let prefix = bundle::prefix(&text).map_err(Error::within(&state))?;
    let index = folder.join(format!("{prefix}.index"));

    let load = |(key, entry): (String, bundle::Entry)| {
        let path = folder.join(format!("{prefix}{}", entry.suffix));
        let bytes = read_range(&path, entry.range.clone())?;
        ensure!(
            entry.matches(&bytes),
            Model,
            "{}: tensor {key} is cut short or damaged (wrong checksum)",
            path.display()
        );
        Ok((key, Located { shape: entry.shape, range: 0..bytes.len(), block: Arc::new(bytes) }))
    };
    let weights = bundle::weights(&read(&index)?).map_err(Error::within(&index))?;
    weights.into_iter().map(load).collect::<Result<_>>().map(Tensors)
}
