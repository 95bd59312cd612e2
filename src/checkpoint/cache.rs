//! Finds a model by name or path, and keeps fetched ones in the user's cache.

use std::path::{Path, PathBuf};

use super::ModelFile;
use super::catalog::{self, Host, Published, SHAPES};
use crate::files::disk;
use crate::{Error, Result};

const GOOGLE_BUCKET: &str = "https://storage.googleapis.com/pix2seq";
const HUGGING_FACE: &str = "https://huggingface.co";

/// What a first use of a published name is doing.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Progress<'a> {
    /// Something to tell the user, as one line.
    Status(&'a str),
    /// Bytes of the weights so far, and in all.
    Downloaded(u64, u64),
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Published {
    /// The server's base URL, and the cache's folder for what comes from it.
    pub(super) fn origin(&self) -> (String, String) {
        let (setting, official, folder) = match self.host() {
            Host::Hub => ("HF_ENDPOINT", HUGGING_FACE, "huggingface"),
            Host::Bucket => ("PIX2SEQ_BUCKET_URL", GOOGLE_BUCKET, "google"),
        };
        let url = variable(setting).map_or(official.to_owned(), |url| url.trim_end_matches('/').to_owned());
        let other = format!("other-{:016x}", crc_fast::crc64_nvme(url.as_bytes()));
        (url.clone(), if url == official { folder.to_owned() } else { other })
    }

    /// Where its converted file is, or would be, cached.
    pub fn cache_path(&self) -> Result<PathBuf> {
        Ok(disk::cache_root()?
            .join("models")
            .join(self.origin().1)
            .join(format!("{}.safetensors", self.name)))
    }

    #[cfg(not(feature = "download"))]
    fn fetch(&self, _: &Path, _: &mut dyn FnMut(Progress)) -> Result<ModelFile> {
        Err(Error::Download(format!(
            "{} is not cached, and this build lacks the `download` feature",
            self.name
        )))
    }
}

impl ModelFile {
    /// Opens `shapes`, a published name, a converted file or a checkpoint's folder. A name that is not yet
    /// cached is downloaded and converted. Names come first: write `./NAME` for a path that looks like one.
    pub fn resolve(model: impl AsRef<Path>, mut progress: impl FnMut(Progress)) -> Result<Self> {
        let (path, name) = (model.as_ref(), model.as_ref().to_string_lossy());
        if name == SHAPES {
            return Ok(Self::shapes());
        }
        let Some(published) = catalog::find(&name) else {
            return if path.exists() { Self::open(path) } else { Err(catalog::unknown(&name)) };
        };
        let cached = published.cache_path()?;
        match cached.exists().then(|| Self::open(&cached)) {
            Some(Err(Error::Model(cause))) => {
                progress(Progress::Status(&format!("{cause}; fetching it again")))
            }
            #[cfg(feature = "download")]
            Some(Ok(file)) => return published.complete(file, &cached, &mut progress),
            Some(opened) => return opened,
            None => {}
        }
        published.fetch(&cached, &mut progress)
    }
}
