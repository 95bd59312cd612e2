//! Fetches only the weights of a checkpoint in Google's bucket, into a sparse copy of its folder.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use super::http::Client;
use crate::checkpoint::bundle::{self, Entry};
use crate::checkpoint::cache::Progress;
use crate::checkpoint::catalog::Published;
use crate::checkpoint::folder::{google, read_bundle};
use crate::checkpoint::{Family, Manifest, ModelFile};
use crate::files::disk::read_range;
use crate::nets::decoder::{POSITION_EMBEDDING, TOKEN_EMBEDDING};
use crate::{Error, Result};

const TOKENIZER_LOCATION: &str = "multi_task/data/c4_en_32k_spm.model";
/// Ranges this close together are merged, since downloading the gap costs less than another request.
const GAP_BYTES: u64 = 16 << 10;

/// One model's folder in the bucket or a mirror.
pub struct Folder<'a> {
    model: &'a Published,
    base: String,
    pub client: Client,
    /// Whether the folder is known to be there.
    is_surveyed: bool,
}

/// All that is known of a checkpoint before its weights are fetched.
struct Survey {
    manifest: Manifest,
    prefix: String,
    weights: BTreeMap<String, Entry>,
}

impl<'a> Folder<'a> {
    pub fn new(model: &'a Published) -> Self {
        Self {
            model,
            base: model.origin().0,
            client: Client::new(Duration::from_secs(10), None),
            is_surveyed: false,
        }
    }

    fn url(&self, name: &str) -> String {
        format!("{}/{}/{name}", self.base, self.model.location)
    }

    /// The model as the folder's config describes it, or `preset` if there is no config. The config matters because the
    /// tensors' shapes do not reveal the number of coordinate bins, or where coordinate and text tokens start.
    pub fn manifest(&mut self, preset: Manifest) -> Result<Manifest> {
        let config = match self.client.fetch(&self.url("config.json")) {
            Ok(config) => config,
            // A bucket that forbids listing answers 403 for a missing file. A private or empty one refuses every file,
            // so a file that must exist is asked for too.
            Err(_) if matches!(self.client.refusal, Some(403 | 404)) => {
                if !self.is_surveyed {
                    self.client.fetch(&self.url("checkpoint"))?;
                }
                return Ok(preset);
            }
            Err(error) => return Err(error),
        };
        // Bad JSON counts as a failed download, since a captive portal may have answered instead of the bucket.
        let config = serde_json::from_str(&encoding_rs::UTF_8.decode(&config).0);
        let config = config.map_err(|error| Error::Download(format!("config.json is not JSON ({error})")))?;
        google::manifest_over(config, preset).map_err(Error::within("config.json".as_ref()))
    }

    /// Gives a model that writes captions its tokenizer, unless it has a sound one.
    pub fn add_tokenizer(&mut self, file: &mut ModelFile) -> Result<()> {
        let writes_captions =
            matches!(&file.manifest.family, Family::Pix2Seq(_, recipes) if recipes.caption.is_some());
        if writes_captions && file.read_tokenizer().is_err() {
            file.tokenizer = Some(self.client.fetch(&format!("{}/{TOKENIZER_LOCATION}", self.base))?.into());
            file.read_tokenizer().map_err(Error::Download).inspect_err(|_| file.tokenizer = None)?;
        }
        Ok(())
    }

    /// Fetches the small files, and refuses a checkpoint that its config does not describe.
    fn survey(&mut self, staging: &Path) -> Result<Survey> {
        let state = self.client.save(&self.url("checkpoint"), &staging.join("checkpoint"))?;
        let prefix = bundle::prefix(&String::from_utf8_lossy(&state))?.to_owned();
        let index = format!("{prefix}.index");
        let weights = bundle::weights(&self.client.save(&self.url(&index), &staging.join(&index))?)?;

        let mut preset = self.model.manifest();
        if let Family::Pix2Seq(preset, _) = &mut preset.family {
            let rows = |key: &str| weights.get(key)?.shape.first().copied();
            preset.vocabulary = rows(TOKEN_EMBEDDING).unwrap_or(preset.vocabulary);
            preset.max_length = rows(POSITION_EMBEDDING).unwrap_or(preset.max_length);
        }
        self.is_surveyed = true;
        let manifest = self.manifest(preset)?;
        let shapes = weights.iter().map(|(key, entry)| (key.as_str(), (&entry.shape[..], entry.range.len())));
        crate::checkpoint::tensors::expect(&shapes.collect(), &manifest.family.architecture().tensors()?)?;
        Ok(Survey { manifest, prefix, weights })
    }

    /// Downloads whichever weights `staging` lacks, and returns the model without its tokenizer.
    pub fn fetch(&mut self, staging: &Path, progress: &mut dyn FnMut(Progress)) -> Result<ModelFile> {
        let Survey { manifest, prefix, weights } = self.survey(staging)?;
        let mut shards = BTreeMap::<String, Vec<&Entry>>::new();
        weights
            .values()
            .for_each(|entry| shards.entry(format!("{prefix}{}", entry.suffix)).or_default().push(entry));
        let missing: Vec<_> = shards
            .iter()
            .map(|(name, entries)| (name, missing_ranges(&staging.join(name), entries)))
            .collect();
        let (mut done, total) =
            (0, missing.iter().flat_map(|(_, ranges)| ranges).map(|range| range.end - range.start).sum());
        for (name, ranges) in missing {
            self.client.save_ranges(&self.url(name), &staging.join(name), &ranges, &mut |bytes| {
                done += bytes;
                progress(Progress::Downloaded(done, total));
            })?;
        }
        ModelFile::new(manifest, read_bundle(staging)?, None)
    }
}

/// The byte ranges of a data file that are still to be fetched. The index's checksums show which weights an earlier
/// attempt left whole, so resuming needs no other record.
fn missing_ranges(path: &Path, entries: &[&Entry]) -> Vec<Range<u64>> {
    let is_whole =
        |entry: &Entry| read_range(path, entry.range.clone()).is_ok_and(|bytes| entry.matches(&bytes));
    let mut missing: Vec<_> = entries.iter().filter(|entry| !is_whole(entry)).collect();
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checkpoint::catalog::{Host, published};

    #[test]
    #[ignore = "downloads from Google's bucket; tools/test published"]
    fn published_configs_describe_their_indexes() {
        let failure = |model: Published| {
            let error = Folder::new(&model).survey(tempfile::tempdir().unwrap().path()).err()?;
            Some(format!("{}: {error}", model.name))
        };
        let models = published().into_iter().filter(|model| model.host() == Host::Bucket);
        assert_eq!(Vec::from_iter(models.filter_map(failure)), [""; 0]);
    }
}
