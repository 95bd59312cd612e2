//! Fetches DETR from the Hugging Face hub, honouring the variables of the hub's own client.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ring::digest::{SHA256, digest};

use super::http::Client;
use crate::checkpoint::ModelFile;
use crate::checkpoint::cache::{Progress, variable};
use crate::checkpoint::catalog::Published;
use crate::checkpoint::folder::detr;
use crate::error::ensure;
use crate::files::disk::read;
use crate::{Error, Result};

/// The commit that the preset and the fixtures describe, and its weights.
const REVISION: &str = "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b";
const WEIGHTS: &str = "model.safetensors";
const WEIGHTS_BYTES: u64 = 166_587_896;
const WEIGHTS_SHA256: &str = "830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81";

pub fn fetch(model: &Published, staging: &Path, progress: &mut dyn FnMut(Progress)) -> Result<ModelFile> {
    let path = match snapshot(&model.location) {
        Some(snapshot) => snapshot,
        None => download(model, staging, progress)?,
    };
    ModelFile::new(model.manifest(), detr::tensors(&path)?, None)
}

fn is_whole(path: &Path) -> bool {
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    read(path).is_ok_and(|bytes| hex(digest(&SHA256, &bytes).as_ref()) == WEIGHTS_SHA256)
}

fn is_set(name: &str) -> bool {
    variable(name).is_some_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str()))
}

fn home() -> Option<PathBuf> {
    let cache =
        || variable("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(dirs::home_dir()?.join(".cache")));
    variable("HF_HOME").map(PathBuf::from).or_else(|| Some(cache()?.join("huggingface")))
}

/// A copy of the weights that the hub's own client has already cached, under any commit.
fn snapshot(repository: &str) -> Option<PathBuf> {
    let cache = variable("HF_HUB_CACHE").map(PathBuf::from).or_else(|| Some(home()?.join("hub")))?;
    let snapshots =
        cache.join(format!("models--{}/snapshots", repository.replace('/', "--"))).read_dir().ok()?;
    snapshots.flatten().map(|snapshot| snapshot.path().join(WEIGHTS)).find(|path| is_whole(path))
}

fn token() -> Option<String> {
    let saved = || {
        fs::read_to_string(
            variable("HF_TOKEN_PATH").map(PathBuf::from).or_else(|| Some(home()?.join("token")))?,
        )
        .ok()
    };
    let token = variable("HF_TOKEN").or_else(saved).map(|token| token.trim().to_owned());
    token.filter(|token| !token.is_empty() && !is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
}

/// Downloads the weights into `staging`, resuming wherever an earlier attempt stopped.
fn download(model: &Published, staging: &Path, progress: &mut dyn FnMut(Progress)) -> Result<PathBuf> {
    ensure!(!is_set("HF_HUB_OFFLINE"), Download, "HF_HUB_OFFLINE is set");
    let patience =
        variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse::<u32>().ok()).unwrap_or(10);
    let mut client = Client::new(Duration::from_secs(patience.into()), token());
    let (url, path) = (
        format!("{}/{}/resolve/{REVISION}/{WEIGHTS}", model.origin().0, model.location),
        staging.join(WEIGHTS),
    );
    let mut done = path.metadata().map_or(0, |file| file.len());
    client.save_ranges(&url, &path, std::slice::from_ref(&(done..WEIGHTS_BYTES)), &mut |bytes| {
        done += bytes;
        progress(Progress::Downloaded(done, WEIGHTS_BYTES));
    })?;
    if !is_whole(&path) {
        fs::remove_file(&path).map_err(Error::io(&path))?;
        return Err(Error::Download(format!(
            "{WEIGHTS} has the wrong checksum, so the next attempt starts afresh"
        )));
    }
    Ok(path)
}
