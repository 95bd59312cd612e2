//! What is kept between processes about one adapter and driver: that its fast paths work, its tuning, and its
//! compiled pipelines. All of it can be rebuilt, so a file that cannot be read or written is no error.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard};

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::checkpoint::checksum;
use crate::gpu::Gpu;
use crate::gpu::variants::{Capabilities, Winners};
use crate::runtime::Choices;

#[derive(Default, Serialize, Deserialize)]
struct Tuning {
    /// Whether subgroups and cooperative matrices gave the right answers.
    verdict: Option<[bool; 2]>,
    winners: Winners,
    /// By model, batch size and precision.
    choices: BTreeMap<String, Choices>,
}

impl Tuning {
    fn read(key: &str) -> Option<Self> {
        serde_json::from_slice(&files::read(&format!("{key}.json"))?).ok()
    }
}

pub struct Memory {
    /// Names the files.
    key: String,
    tuning: Mutex<Tuning>,
    saved_pipelines: AtomicUsize,
}

impl Memory {
    /// What is tuned without the fast paths is kept apart from what is tuned with them.
    pub fn load(adapter: &wgpu::Adapter, device: &wgpu::Device, has_fast_paths: bool) -> Self {
        let wgpu::AdapterInfo { name, vendor, device: model, driver, driver_info, backend, .. } =
            adapter.get_info();
        let build = (env!("CARGO_PKG_VERSION"), crate::gpu::shaders_checksum(), has_fast_paths);
        let identity =
            format!("{:?}", (name, vendor, model, driver, driver_info, backend, device.features(), build));
        let key = format!("{backend}-{vendor:04x}-{model:04x}-{:08x}", checksum(identity.as_bytes()));
        let tuning = Mutex::new(Tuning::read(&key).unwrap_or_default());
        Self { key, tuning, saved_pipelines: AtomicUsize::new(0) }
    }

    fn tuning(&self) -> MutexGuard<'_, Tuning> {
        self.tuning.lock().expect("nothing panics under this lock")
    }

    /// Changes the file as it is now, since other processes may have added to it, and then this process's copy.
    fn update(&self, change: impl FnOnce(&mut Tuning)) -> Result<()> {
        let mut tuning = self.tuning();
        let _turn = files::lock(&format!("{}.lock", self.key))?;
        let mut stored = Tuning::read(&self.key).unwrap_or_default();
        change(&mut stored);
        files::write(
            &format!("{}.json", self.key),
            &serde_json::to_vec_pretty(&stored).expect("plain data"),
        )?;
        tuning.winners.extend(stored.winners);
        tuning.choices.extend(stored.choices);
        Ok(())
    }

    pub fn is_writable(&self) -> bool {
        !cfg!(target_family = "wasm") && self.update(|_| {}).is_ok()
    }

    pub fn verdict(&self) -> Option<[bool; 2]> {
        self.tuning().verdict
    }

    pub fn set_verdict(&self, trusted: Capabilities, offered: Capabilities) {
        let verdict = [
            trusted.subgroups == offered.subgroups,
            trusted.cooperative.is_some() == offered.cooperative.is_some(),
        ];
        self.tuning().verdict = Some(verdict);
        // A failure may have been a passing shortage of memory, so the next process tries again.
        if verdict == [true; 2] {
            _ = self.update(|tuning| tuning.verdict = Some(verdict));
        }
    }

    pub fn winners(&self) -> Winners {
        self.tuning().winners.clone()
    }

    pub fn choices(&self, name: &str) -> Option<Choices> {
        self.tuning().choices.get(name).copied()
    }

    /// Keeps a first use's choices, unless another thread or process got there first and may have used its own.
    pub fn offer_choices(&self, name: &str, choices: Choices) {
        _ = self.update(|tuning| _ = tuning.choices.entry(name.to_owned()).or_insert(choices));
    }

    /// Keeps what thorough tuning found.
    pub fn set_tuned(&self, winners: Winners, name: &str, choices: Choices) -> Result<()> {
        self.update(|tuning| {
            tuning.winners.extend(winners);
            tuning.choices.insert(name.to_owned(), choices);
        })
    }

    pub fn pipelines(&self) -> Option<Vec<u8>> {
        let file = files::read(&format!("{}.pipelines", self.key))?;
        let (data, stored) = file.split_last_chunk()?;
        (checksum(data) == u32::from_le_bytes(*stored)).then(|| data.to_vec())
    }

    pub fn save_pipelines(&self, gpu: &Gpu) {
        let count = gpu.pipelines.count();
        if self.saved_pipelines.swap(count, Ordering::Relaxed) == count {
            return;
        }
        if let Some(data) = gpu.pipelines.save().filter(|data| Some(data) != self.pipelines().as_ref()) {
            _ = files::write(
                &format!("{}.pipelines", self.key),
                &[&data[..], &checksum(&data).to_le_bytes()].concat(),
            );
        }
    }
}

#[cfg(not(target_family = "wasm"))]
mod files {
    use std::fs::File;
    use std::io::Write;

    use crate::checkpoint::{cache, disk};

    pub fn read(name: &str) -> Option<Vec<u8>> {
        std::fs::read(cache::root().ok()?.join("devices").join(name)).ok()
    }

    /// Other processes wait until the result is dropped.
    pub fn lock(name: &str) -> crate::Result<File> {
        let folder = cache::root()?.join("devices");
        let attempt = || {
            std::fs::create_dir_all(&folder)?;
            let file = File::create(folder.join(name))?;
            file.lock().map(|()| file)
        };
        attempt().map_err(crate::Error::io(&folder))
    }

    pub fn write(name: &str, bytes: &[u8]) -> crate::Result<()> {
        disk::replace(&cache::root()?.join("devices").join(name), |file| file.write_all(bytes))
    }
}

#[cfg(target_family = "wasm")]
mod files {
    pub fn read(_: &str) -> Option<Vec<u8>> {
        None
    }

    pub fn lock(_: &str) -> crate::Result<impl Sized + use<>> {
        Ok(())
    }

    pub fn write(_: &str, _: &[u8]) -> crate::Result<()> {
        Ok(())
    }
}
