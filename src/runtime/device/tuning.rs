//! What is kept between processes about one opened device: its tuning, and its compiled pipelines.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard};

use serde::{Deserialize, Serialize};

use super::cache::{self, driver_key};
use crate::Result;
use crate::checksum::checksum;
use crate::gpu::Gpu;
use crate::gpu::variants::Winners;
use crate::runtime::Choices;

#[derive(Default, Serialize, Deserialize)]
struct Tuning {
    winners: Winners,
    /// What timing chose for each architecture, batch size and precision.
    choices: BTreeMap<String, Choices>,
}

pub struct TuningCache {
    /// The stem of this device's file names in the cache.
    key: String,
    tuning: Mutex<Tuning>,
    saved_pipelines: AtomicUsize,
}

impl TuningCache {
    /// What is tuned with one set of fast paths is kept apart from what is tuned with another.
    pub fn load(info: &wgpu::AdapterInfo, fast_paths: wgpu::Features) -> Self {
        let key = format!("{}-{:08x}", driver_key(info), checksum(format!("{fast_paths:?}").as_bytes()));
        let tuning = Mutex::new(cache::read_json(&format!("{key}.json")));
        Self { key, tuning, saved_pipelines: AtomicUsize::new(0) }
    }

    fn tuning(&self) -> MutexGuard<'_, Tuning> {
        self.tuning.lock().expect("nothing panics under this lock")
    }

    /// Applies `change` to the file's current contents under a lock, since other processes may have added to it, and
    /// then merges the result into this process's copy.
    fn update(&self, change: impl FnOnce(&mut Tuning)) -> Result<()> {
        let mut tuning = self.tuning();
        let (_turn, file) = (cache::lock(&self.key)?, format!("{}.json", self.key));
        let mut stored = cache::read_json(&file);
        change(&mut stored);
        cache::write_json(&file, &stored)?;
        tuning.winners.extend(stored.winners);
        tuning.choices.extend(stored.choices);
        Ok(())
    }

    pub fn is_writable(&self) -> bool {
        self.update(|_| {}).is_ok()
    }

    pub fn winners(&self) -> Winners {
        self.tuning().winners.clone()
    }

    pub fn choices(&self, name: &str) -> Option<Choices> {
        self.tuning().choices.get(name).copied()
    }

    /// Saves the choices from a first use, unless another thread or process has saved its own. Those stay, because
    /// results may already have been computed with them.
    pub fn offer_choices(&self, name: &str, choices: Choices) {
        _ = self.update(|tuning| _ = tuning.choices.entry(name.to_owned()).or_insert(choices));
    }

    /// Saves what `tune` found, in place of any earlier choices.
    pub fn set_tuned(&self, winners: Winners, name: &str, choices: Choices) -> Result<()> {
        self.update(|tuning| {
            tuning.winners.extend(winners);
            tuning.choices.insert(name.to_owned(), choices);
        })
    }

    pub fn pipelines(&self) -> Option<Vec<u8>> {
        let file = cache::read(&format!("{}.pipelines", self.key))?;
        let (data, stored) = file.split_last_chunk()?;
        (checksum(data) == u32::from_le_bytes(*stored)).then(|| data.to_vec())
    }

    pub fn save_pipelines(&self, gpu: &Gpu) {
        let count = gpu.pipelines.count();
        if self.saved_pipelines.swap(count, Ordering::Relaxed) == count {
            return;
        }
        if let Some(data) = gpu.pipelines.save().filter(|data| Some(data) != self.pipelines().as_ref()) {
            _ = cache::write(
                &format!("{}.pipelines", self.key),
                &[&data[..], &checksum(&data).to_le_bytes()].concat(),
            );
        }
    }
}
