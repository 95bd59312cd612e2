//! Downloads a published model into a staging folder, converts it, and lands it in the cache.

mod bucket;
mod http;
mod hub;

use std::fs::{self, File};
use std::path::Path;

use super::ModelFile;
use super::cache::Progress;
use super::catalog::{DETR, Published};
use crate::{Error, Result};

impl Published {
    pub(super) fn fetch(&self, cached: &Path, progress: &mut dyn FnMut(Progress)) -> Result<ModelFile> {
        let staging = cached.with_extension("download");
        let folder = cached.parent().expect("a cached file has a folder");
        fs::create_dir_all(folder).map_err(Error::io(folder))?;

        // The system drops the lock when its process ends, however that happens.
        let lock_path = cached.with_extension("lock");
        let lock = File::create(&lock_path).map_err(Error::io(&lock_path))?;
        if lock.try_lock().is_err() {
            progress(Progress::Status(&format!(
                "waiting for another process that is fetching {}",
                self.name
            )));
            lock.lock().map_err(Error::io(&lock_path))?;
        }
        if let Ok(landed) = ModelFile::open(cached) {
            return Ok(landed);
        }

        fs::create_dir_all(&staging).map_err(Error::io(&staging))?;
        let (base, _) = self.origin();
        progress(Progress::Status(&format!(
            "fetching {} ({} MB)",
            self.name,
            self.bytes().div_ceil(1_000_000)
        )));
        let fetch = if self.is_detr() { hub::fetch } else { bucket::fetch };
        let file = fetch(self, &base, &staging, progress).map_err(|error| self.explain(error))?;

        // Converted inside the staging folder, so that an interrupted attempt leaves nothing elsewhere.
        let converted = staging.join("converted.safetensors");
        file.save(&converted)?;
        drop(file);
        fs::rename(&converted, cached).map_err(Error::io(cached))?;
        fs::remove_dir_all(&staging).map_err(Error::io(&staging))?;
        ModelFile::open(cached)
    }

    fn explain(&self, error: Error) -> Error {
        let (Error::Download(cause) | Error::Model(cause)) = &error else { return error };
        let hub = if self.is_detr() {
            String::new()
        } else {
            format!("; where Hugging Face is reachable, `--model {DETR}` finds real objects")
        };
        Error::Download(format!(
            "cannot fetch {}: {cause}. Offline, `pix2seq-wgpu run IMAGE --model shapes` works, but knows only shapes{hub}",
            self.name
        ))
    }
}
