//! The files that the cache keeps for each driver: results of checks, tuning and compiled pipelines. All can be
//! rebuilt, so a model still runs if they cannot be read or written. A browser keeps none.

use std::fs::File;
use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::checksum::checksum;
use crate::{Error, Result, gpu};

/// The stem of a driver's file names. It changes with the GPU's model, the driver, this crate's version and the
/// shaders.
pub fn driver_key(info: &wgpu::AdapterInfo) -> String {
    let wgpu::AdapterInfo { name, vendor, device, driver, driver_info, backend, .. } = info;
    let identity = (name, driver, driver_info, env!("CARGO_PKG_VERSION"), gpu::shaders_checksum());
    format!("{backend}-{vendor:04x}-{device:04x}-{:08x}", checksum(format!("{identity:?}").as_bytes()))
}

fn folder() -> Result<PathBuf> {
    #[cfg(target_family = "wasm")]
    return Err(Error::Device("a browser has no cache".into()));
    #[cfg(not(target_family = "wasm"))]
    Ok(crate::files::disk::cache_root()?.join("devices"))
}

pub fn read(name: &str) -> Option<Vec<u8>> {
    std::fs::read(folder().ok()?.join(name)).ok()
}

pub fn read_json<T: DeserializeOwned + Default>(name: &str) -> T {
    read(name).and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
}

#[cfg(not(target_family = "wasm"))]
pub fn write(name: &str, bytes: &[u8]) -> Result<()> {
    crate::files::disk::replace(&folder()?.join(name), |file| std::io::Write::write_all(file, bytes))
}

#[cfg(target_family = "wasm")]
pub fn write(_: &str, _: &[u8]) -> Result<()> {
    Ok(())
}

pub fn write_json(name: &str, value: &impl Serialize) -> Result<()> {
    write(name, &serde_json::to_vec_pretty(value).expect("plain data"))
}

/// Other threads and processes that lock this name wait until the result is dropped.
pub fn lock(name: &str) -> Result<File> {
    let folder = folder()?;
    let attempt = || {
        std::fs::create_dir_all(&folder)?;
        let file = File::create(folder.join(format!("{name}.lock")))?;
        file.lock().map(|()| file)
    };
    attempt().map_err(Error::io(&folder))
}
