pub mod bucket;
pub mod clips;
pub mod command;
mod common;
pub mod standin;

use std::collections::BTreeMap;

pub use common::{On, device, fixture, json_fixture, own_device, scene, trained_detr};
use pix2seq_wgpu::ModelFile;
use serde_json::Value;

/// All that a model's converted file holds.
#[derive(PartialEq)]
pub struct Saved {
    pub manifest: Value,
    /// Each weight's shape and bytes.
    pub weights: BTreeMap<String, (Vec<usize>, Vec<u8>)>,
}

pub fn saved(file: &ModelFile) -> Saved {
    let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    file.save(&path).unwrap();
    let bytes = std::fs::read(path).unwrap();
    let (_, header) = safetensors::SafeTensors::read_metadata(&bytes).unwrap();
    let tensors = safetensors::SafeTensors::deserialize(&bytes).unwrap().tensors().into_iter();
    let weights = tensors.filter(|(key, _)| key != "tokenizer.model");
    Saved {
        manifest: serde_json::from_str(&header.metadata().as_ref().unwrap()["manifest"]).unwrap(),
        weights: weights.map(|(key, view)| (key, (view.shape().to_vec(), view.data().to_vec()))).collect(),
    }
}

pub fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}
