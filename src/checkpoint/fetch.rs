//! Downloads a published model into a staging folder, converts it, and renames the result into the cache.

mod bucket;
mod http;
mod hub;

use std::fs::{self, File};
use std::path::Path;

use super::ModelFile;
use super::cache::Progress;
use super::catalog::{DETR, Host, Published};
use crate::{Error, Result};

/// The extension of an empty marker file beside a cached model. It says that the model has been checked against its
/// `config.json` in the bucket, and has any tokenizer that it needs.
const COMPLETE: &str = "complete";

fn mark(cached: &Path, is_complete: bool) {
    let marker = cached.with_extension(COMPLETE);
    _ = if is_complete { fs::write(marker, []) } else { fs::remove_file(marker) };
}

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
            return self.complete(landed, cached, progress);
        }

        fs::create_dir_all(&staging).map_err(Error::io(&staging))?;
        progress(Progress::Status(&format!(
            "fetching {} ({} MB)",
            self.name,
            self.bytes().div_ceil(1_000_000)
        )));
        let mut bucket = bucket::Folder::new(self);
        let file = if self.host() == Host::Hub {
            hub::fetch(self, &staging, progress)
        } else {
            bucket.fetch(&staging, progress)
        };
        let mut file = file.map_err(|error| self.explain(error, bucket.client.refusal))?;
        let is_complete = self.has_tokenizer(&mut bucket, &mut file, progress);

        // Converted inside the staging folder, so that an interrupted attempt leaves nothing elsewhere.
        let converted = staging.join("converted.safetensors");
        file.save(&converted)?;
        drop(file);
        fs::rename(&converted, cached).map_err(Error::io(cached))?;
        fs::remove_dir_all(&staging).map_err(Error::io(&staging))?;
        mark(cached, is_complete);
        ModelFile::open(cached)
    }

    /// Finishes a cached model that has no [`COMPLETE`] marker: applies its `config.json` from the bucket, and fetches
    /// any tokenizer that it lacks, but no weights. While the bucket cannot be reached, the model runs as it is.
    pub(super) fn complete(
        &self,
        file: ModelFile,
        cached: &Path,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<ModelFile> {
        if self.host() == Host::Hub || cached.with_extension(COMPLETE).exists() {
            return Ok(file);
        }
        let mut bucket = bucket::Folder::new(self);
        bucket.client.insists = false;
        let mut revised = match bucket
            .manifest(file.manifest.clone())
            .and_then(|manifest| file.clone().described_by(manifest))
        {
            Ok(revised) => revised,
            Err(Error::Download(cause)) => {
                progress(Progress::Status(&format!(
                    "{} is not yet checked against its config.json: {cause}",
                    self.name
                )));
                return Ok(file);
            }
            Err(error) => {
                return Err(Error::Model(format!(
                    "{} does not fit its folder in the bucket: {error}",
                    self.name
                )));
            }
        };
        if revised.manifest != file.manifest {
            progress(Progress::Status(&format!(
                "{} now follows its config.json, so its results may change",
                self.name
            )));
        }
        let is_complete = self.has_tokenizer(&mut bucket, &mut revised, progress);
        let is_unchanged = (&revised.manifest, &revised.tokenizer) == (&file.manifest, &file.tokenizer);
        // If the cache cannot be written, the marker stays absent and the next use does this again.
        mark(cached, (is_unchanged || revised.save(cached).is_ok()) && is_complete);
        Ok(revised)
    }

    /// Fetches any tokenizer that the model lacks, and returns false if that fails. Only captions need one, so a
    /// failure is reported through `progress` and is not an error.
    fn has_tokenizer(
        &self,
        bucket: &mut bucket::Folder,
        file: &mut ModelFile,
        progress: &mut dyn FnMut(Progress),
    ) -> bool {
        let tell = |error| {
            progress(Progress::Status(&format!("{} cannot write captions for now: {error}", self.name)))
        };
        bucket.add_tokenizer(file).map_err(tell).is_ok()
    }

    fn explain(&self, error: Error, refusal: Option<u16>) -> Error {
        let (Error::Download(cause) | Error::Model(cause)) = &error else { return error };
        if refusal == Some(403) {
            return Error::Download(format!(
                "cannot fetch {}: {cause}, so the bucket may no longer be public. Set PIX2SEQ_BUCKET_URL to a mirror of it, \
                 or run `pix2seq-wgpu convert` on a copy of its folder {}",
                self.name, self.location
            ));
        }
        if matches!(error, Error::Model(_)) {
            return Error::Download(format!("cannot use what was fetched for {}: {cause}", self.name));
        }
        let hub = if self.host() == Host::Hub {
            String::new()
        } else {
            format!("; where Hugging Face is reachable, the model `{DETR}` finds real objects")
        };
        Error::Download(format!(
            "cannot fetch {}: {cause}. Offline, the model `shapes` works, but knows only shapes{hub}",
            self.name
        ))
    }
}
