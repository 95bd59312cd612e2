//! Fetches only the weights of a checkpoint in Google's bucket, into a sparse copy of its folder.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use super::http::Client;
use crate::Result;
use crate::checkpoint::ModelFile;
use crate::checkpoint::bundle::{self, Entry};
use crate::checkpoint::cache::Progress;
use crate::checkpoint::catalog::Published;
use crate::checkpoint::file::TOKENIZER;
use crate::checkpoint::folder::read_bundle;
use crate::files::disk::map;
use crate::graph::config::Architecture;
use crate::graph::decoder::{POSITION_EMBEDDING, TOKEN_EMBEDDING};

const TOKENIZER_LOCATION: &str = "multi_task/data/c4_en_32k_spm.model";
/// A gap this small costs less to download than another request does.
const GAP_BYTES: u64 = 16 << 10;

pub fn fetch(
    model: &Published,
    base: &str,
    staging: &Path,
    progress: &mut dyn FnMut(Progress),
) -> Result<ModelFile> {
    let mut client = Client::new(Duration::from_secs(10), None);
    let url = |name: &str| format!("{base}/{}/{name}", model.location);
    let state = client.save(&url("checkpoint"), &staging.join("checkpoint"))?;
    let state = String::from_utf8_lossy(&state);
    let prefix = bundle::prefix(&state)?;
    let index = format!("{prefix}.index");
    let weights = bundle::weights(&client.save(&url(&index), &staging.join(&index))?)?;

    let mut manifest = model.manifest();
    if let Architecture::Pix2seq(preset) = &mut manifest.architecture {
        let rows = |key: &str| weights.get(key)?.shape.first().copied();
        preset.vocabulary = rows(TOKEN_EMBEDDING).unwrap_or(preset.vocabulary);
        preset.max_length = rows(POSITION_EMBEDDING).unwrap_or(preset.max_length);
    }
    // A checkpoint of another model is refused before its weights are fetched.
    let shapes = weights.iter().map(|(key, entry)| (key.as_str(), (&entry.shape[..], entry.range.len())));
    crate::checkpoint::tensors::expect(&shapes.collect(), &manifest.architecture.tensors()?)?;
    if manifest.tasks.as_ref().is_some_and(|tasks| tasks.caption.is_some()) {
        client.save(&format!("{base}/{TOKENIZER_LOCATION}"), &staging.join(TOKENIZER))?;
    }

    let mut shards = BTreeMap::<String, Vec<&Entry>>::new();
    weights
        .values()
        .for_each(|entry| shards.entry(format!("{prefix}{}", entry.suffix)).or_default().push(entry));
    let missing: Vec<_> =
        shards.iter().map(|(name, entries)| (name, missing_ranges(&staging.join(name), entries))).collect();
    let (mut done, total) =
        (0, missing.iter().flat_map(|(_, ranges)| ranges).map(|range| range.end - range.start).sum());
    for (name, ranges) in missing {
        client.save_ranges(&url(name), &staging.join(name), &ranges, &mut |bytes| {
            done += bytes;
            progress(Progress::Downloaded(done, total));
        })?;
    }
    ModelFile::assemble(staging, manifest, read_bundle(staging)?)
}

/// The checksums tell which weights an earlier attempt left whole, so resuming needs no other record.
fn missing_ranges(path: &Path, entries: &[&Entry]) -> Vec<Range<u64>> {
    let partial = map(path).ok();
    let mut missing: Vec<_> =
        entries.iter().filter(|entry| !partial.as_ref().is_some_and(|data| entry.is_in(data))).collect();
    missing.sort_by_key(|entry| entry.range.start);
    let mut ranges: Vec<Range<u64>> = vec![];
    for range in missing.iter().map(|entry| entry.range.start as u64..entry.range.end as u64) {
        match ranges.last_mut() {
            Some(last) if range.start.saturating_sub(last.end) <= GAP_BYTES => {
                last.end = last.end.max(range.end)
            }
            _ => ranges.push(range),
        }
    }
    ranges
}
