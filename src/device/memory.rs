//! What is kept between processes about one adapter and driver: that its fast paths work, its tuning, and its
//! compiled pipelines. All of it can be rebuilt, so a file that cannot be read or written is no error.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard};

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::checkpoint::checksum;
use crate::gpu::Gpu;
use crate::gpu::lower::Target;
use crate::gpu::variants::{Capabilities, Winners};

#[derive(Default, Serialize, Deserialize)]
struct Tuning {
    /// Whether subgroups and cooperative matrices gave the right answers.
    verdict: Option<[bool; 2]>,
    winners: Winners,
}

pub struct Memory {
    /// Names the files.
    key: String,
    tuning: Mutex<Tuning>,
    saved_pipelines: AtomicUsize,
}

impl Memory {
    pub fn load(adapter: &wgpu::Adapter, device: &wgpu::Device) -> Self {
        let wgpu::AdapterInfo { name, vendor, device: model, driver, driver_info, backend, .. } =
            adapter.get_info();
        let build = (env!("CARGO_PKG_VERSION"), crate::gpu::shaders_checksum());
        let identity =
            format!("{:?}", (name, vendor, model, driver, driver_info, backend, device.features(), build));
        let key = format!("{backend}-{vendor:04x}-{model:04x}-{:08x}", checksum(identity.as_bytes()));
        let tuning = files::read(&format!("{key}.json")).and_then(|json| serde_json::from_slice(&json).ok());
        Self { key, tuning: Mutex::new(tuning.unwrap_or_default()), saved_pipelines: AtomicUsize::new(0) }
    }

    fn tuning(&self) -> MutexGuard<'_, Tuning> {
        self.tuning.lock().expect("nothing panics under this lock")
    }

    fn save(&self) -> Result<()> {
        files::write(
            &format!("{}.json", self.key),
            &serde_json::to_vec_pretty(&*self.tuning()).expect("plain data"),
        )
    }

    pub fn has_verdict(&self) -> bool {
        self.tuning().verdict.is_some()
    }

    pub fn set_verdict(&self, trusted: Capabilities, offered: Capabilities) {
        let verdict = [
            trusted.subgroups == offered.subgroups,
            trusted.cooperative.is_some() == offered.cooperative.is_some(),
        ];
        self.tuning().verdict = Some(verdict);
        // A failure may have been a passing shortage of memory, so the next process tries again.
        if verdict == [true; 2] {
            _ = self.save();
        }
    }

    pub fn add_winners(&self, winners: Winners) -> Result<()> {
        self.tuning().winners.extend(winners);
        self.save()
    }

    pub fn target(&self, mut capabilities: Capabilities, half: bool) -> Target {
        let tuning = self.tuning();
        let [subgroups, cooperative] = tuning.verdict.unwrap_or_default();
        capabilities.subgroups &= subgroups;
        capabilities.cooperative.take_if(|_| !cooperative);
        Target { winners: tuning.winners.clone(), ..Target::new(capabilities, half) }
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
    use std::io::Write;

    use crate::checkpoint::{cache, disk};

    pub fn read(name: &str) -> Option<Vec<u8>> {
        std::fs::read(cache::root().ok()?.join("devices").join(name)).ok()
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

    pub fn write(_: &str, _: &[u8]) -> crate::Result<()> {
        Ok(())
    }
}
