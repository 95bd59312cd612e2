//! Fetches a model from the Hugging Face hub, honouring the variables of the hub's own client.

use std::fs;
use std::path::{Path, PathBuf};
use std::slice::from_ref;
use std::time::Duration;

use super::http::Client;
use crate::checkpoint::ModelFile;
use crate::checkpoint::cache::{Progress, variable};
use crate::checkpoint::catalog::Published;
use crate::error::ensure;
use crate::files::disk::map;
use crate::{Error, Result};

const CONFIGS: [&str; 2] = ["config.json", "preprocessor_config.json"];
const WEIGHTS: &str = "model.safetensors";
const MAX_HEADER_BYTES: u64 = 16 << 20;

pub fn fetch(
    model: &Published,
    base: &str,
    staging: &Path,
    progress: &mut dyn FnMut(Progress),
) -> Result<ModelFile> {
    let folder = match snapshot(&model.location) {
        Some(snapshot) => snapshot,
        None => {
            download(&format!("{base}/{}/resolve/main", model.location), staging, progress)?;
            staging.to_owned()
        }
    };
    let mut file = ModelFile::open_folder(&folder, None)?;
    let preset = model.manifest();
    ensure!(
        file.manifest.architecture == preset.architecture,
        Download,
        "the hub's files describe another model"
    );
    file.manifest = preset;
    Ok(file)
}

fn is_set(name: &str) -> bool {
    variable(name).is_some_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str()))
}

fn home() -> Option<PathBuf> {
    let cache =
        || variable("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(dirs::home_dir()?.join(".cache")));
    variable("HF_HOME").map(PathBuf::from).or_else(|| Some(cache()?.join("huggingface")))
}

/// A whole copy that the hub's own client has already cached.
fn snapshot(repository: &str) -> Option<PathBuf> {
    let cache = variable("HF_HUB_CACHE").map(PathBuf::from).or_else(|| Some(home()?.join("hub")))?;
    let folder = cache.join(format!("models--{}", repository.replace('/', "--")));
    let snapshot = folder.join("snapshots").join(fs::read_to_string(folder.join("refs/main")).ok()?.trim());
    CONFIGS.iter().chain([&WEIGHTS]).all(|name| snapshot.join(name).is_file()).then_some(snapshot)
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

fn download(url: &str, staging: &Path, progress: &mut dyn FnMut(Progress)) -> Result<()> {
    ensure!(!is_set("HF_HUB_OFFLINE"), Download, "HF_HUB_OFFLINE is set");
    let patience =
        variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse::<u32>().ok()).unwrap_or(10);
    let mut client = Client::new(Duration::from_secs(patience.into()), token());
    for name in CONFIGS {
        client.save(&format!("{url}/{name}"), &staging.join(name))?;
    }

    // The file has no checksums, so an earlier process's part of it cannot be trusted.
    let (url, path) = (format!("{url}/{WEIGHTS}"), staging.join(WEIGHTS));
    fs::write(&path, []).map_err(Error::io(&path))?;
    let not_safetensors = || Error::Download(format!("{WEIGHTS} is not a safetensors file"));
    client.save_ranges(&url, &path, from_ref(&(0..8)), &mut drop)?;
    let header_bytes = map(&path)?.first_chunk().map(|bytes| u64::from_le_bytes(*bytes));
    let data = 8 + header_bytes.filter(|&bytes| bytes <= MAX_HEADER_BYTES).ok_or_else(not_safetensors)?;
    client.save_ranges(&url, &path, from_ref(&(8..data)), &mut drop)?;
    let header: safetensors::tensor::Metadata =
        serde_json::from_slice(&map(&path)?[8..]).map_err(|_| not_safetensors())?;

    let (mut done, total) = (0, header.data_len() as u64);
    client.save_ranges(&url, &path, from_ref(&(data..data.saturating_add(total))), &mut |bytes| {
        done += bytes;
        progress(Progress::Downloaded(done, total));
    })
}
