//! The file that lets a run continue: a line of JSON, then each weight with AdamW's two means, then a checksum.

use std::ffi::OsString;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use bytemuck::{cast_slice, pod_collect_to_vec};
use serde::{Deserialize, Serialize};

use super::history::History;
use super::learner::Learner;
use crate::error::ensure;
use crate::files::{Outputs, disk};
use crate::graph::training::Part;
use crate::{Error, Result};

/// Changes whenever the weights' order or the examples of a seed do, since a run could not then continue.
const FORMAT: &str = "pix2seq-wgpu training state 1";
const PARTS: [Part; 3] = [Part::Value, Part::Mean, Part::Square];

/// What must be the same for one run to continue another, each with its name for the user.
pub type Identity = Vec<(String, u64)>;

#[derive(Serialize, Deserialize)]
struct Header {
    format: String,
    identity: Identity,
    rate: f32,
    history: History,
}

pub struct State {
    pub path: PathBuf,
    pub identity: Identity,
    /// The peak rate. It may change from one run to the next, which is how a run recovers from too high a one.
    pub rate: f32,
}

/// A state that has been read and checked.
pub struct Saved {
    pub rate: f32,
    pub history: History,
    bytes: memmap2::MmapMut,
    /// Where the weights start.
    start: usize,
}

/// Not CRC-64, by which [`Outputs`] tells files apart: all files that end in their own CRC-64 have the same one.
fn checksum(parts: &[&[u8]]) -> [u8; 8] {
    let mut digest = crc_fast::Digest::new(crc_fast::CrcAlgorithm::Crc32Iscsi);
    parts.iter().for_each(|part| digest.update(part));
    digest.finalize().to_le_bytes()
}

/// Waits until a file is on the disk, so that it also survives a loss of power. Not every kind of file can.
pub fn sync(path: &Path) {
    _ = File::options().write(true).open(path).and_then(|file| file.sync_all());
}

/// Keeps other runs off an output for as long as it lives. The state's own file cannot be locked, since each save
/// replaces it.
pub struct Claim {
    path: PathBuf,
    _lock: File,
}

impl Claim {
    pub fn take(state: &Path, output: &Path) -> Result<Self> {
        let name = [".".as_ref(), state.file_name().unwrap_or_default(), ".lock".as_ref()];
        let path = state.with_file_name(OsString::from_iter(name));
        let file = File::options().append(true).create(true).open(&path).map_err(Error::io(&path))?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::Options(format!(
                "another run is training {}; give each its own output",
                output.display()
            )),
            TryLockError::Error(cause) => Error::io(&path)(cause),
        })?;
        Ok(Self { path, _lock: file })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        _ = std::fs::remove_file(&self.path);
    }
}

impl State {
    /// Fails if the file is not a state of this run. None if there is no file.
    pub fn open(&self) -> Result<Option<Saved>> {
        if !self.path.exists() {
            return Ok(None);
        }
        let (bytes, path) = (disk::read(&self.path)?, self.path.display());
        let whole = bytes.split_last_chunk().filter(|(body, sum)| checksum(&[body]) == **sum);
        let line = whole.and_then(|(body, _)| body.split(|&byte| byte == b'\n').next()).unwrap_or_default();
        let header = serde_json::from_slice::<Header>(line).ok().filter(|header| header.format == FORMAT);
        let Some(Header { identity, rate, history, .. }) = header else {
            return Err(Error::Options(format!(
                "{path} is damaged, or is not this version's saved state; `overwrite` starts afresh"
            )));
        };
        let differing =
            self.identity.iter().filter(|part| !identity.contains(part)).map(|part| part.0.as_str());
        let (differing, steps) = (Vec::from_iter(differing).join(", "), history.steps());
        ensure!(
            differing.is_empty(),
            Options,
            "{path} holds {steps} steps of an unfinished run that differs in: {differing}; repeat that run to \
             finish it, choose another output, or start afresh with `overwrite`"
        );
        Ok(Some(Saved { rate, history, start: line.len() + 1, bytes }))
    }

    /// Fails with [`Error::NonFinite`], and keeps the last state, if any value is not finite.
    pub fn save(&self, outputs: &Outputs, learner: &mut Learner, history: &History) -> Result<()> {
        let (identity, history) = (self.identity.clone(), history.clone());
        let header = Header { format: FORMAT.to_owned(), identity, rate: self.rate, history };
        let line = serde_json::to_string(&header).expect("plain data") + "\n";
        let places = (0..learner.weights.len()).flat_map(|place| PARTS.map(|part| (part, place)));
        let tensors: Vec<_> = places.map(|(part, place)| learner.read(part, place)).collect::<Result<_>>()?;
        if !tensors.iter().flatten().all(|value| value.is_finite()) {
            return Err(Error::NonFinite);
        }
        let mut parts: Vec<_> =
            [line.as_bytes()].into_iter().chain(tensors.iter().map(|values| cast_slice(values))).collect();
        let sum = checksum(&parts);
        parts.push(&sum);
        outputs.write(&self.path, &parts)?;
        sync(&self.path);
        Ok(())
    }
}

impl Saved {
    /// Puts the weights and AdamW's means on the device.
    pub fn restore(self, learner: &mut Learner) -> Result<History> {
        let mut rest = &self.bytes[self.start..];
        for place in 0..learner.weights.len() {
            for part in PARTS {
                let bytes =
                    rest.split_off(..4 * learner.weights[place].rows * learner.weights[place].columns);
                let bytes = bytes.ok_or_else(|| Error::Model("the saved state lacks some weights".into()))?;
                learner.write(part, place, &pod_collect_to_vec(bytes))?;
            }
        }
        Ok(self.history)
    }
}
