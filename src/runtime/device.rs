//! Where a model runs.

mod cache;
#[cfg(not(target_family = "wasm"))]
mod child;
mod kernels;
mod opener;
#[cfg(not(target_family = "wasm"))]
mod probe;
mod tuning;
#[cfg(not(target_family = "wasm"))]
mod verdicts;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

pub(crate) use kernels::{Faults, Kernels};
pub use opener::Opener;
pub(crate) use tuning::TuningCache;

use crate::gpu::lower::Target;
use crate::gpu::variants::Capabilities;
use crate::gpu::{self, Gpu};
use crate::{Error, Result};

/// What to install when there is no hardware adapter.
pub const DRIVER_ADVICE: &str = if cfg!(target_family = "wasm") {
    "Use a browser that has WebGPU turned on."
} else if cfg!(target_os = "windows") {
    "Install the current driver from NVIDIA, AMD or Intel."
} else if cfg!(target_os = "macos") {
    "Metal comes with macOS 10.13 and later, but a virtual machine may not expose it."
} else {
    "Install libvulkan1 with mesa-vulkan-drivers (AMD, Intel) or NVIDIA's driver; in Docker, also pass \
     --gpus all -e NVIDIA_DRIVER_CAPABILITIES=all."
};

/// Which device to open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeviceChoice {
    /// The best hardware GPU that works, or else the CPU.
    #[default]
    Auto,
    /// The best adapter that works, even a software one. Never the CPU.
    Gpu,
    /// The CPU.
    Cpu,
    /// An adapter by its place in [`diagnostics::adapters`](crate::diagnostics::adapters).
    Index(usize),
}

impl FromStr for DeviceChoice {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text {
            "auto" => Self::Auto,
            "gpu" => Self::Gpu,
            "cpu" => Self::Cpu,
            _ => Self::Index(
                text.parse()
                    .map_err(|_| Error::Options("expected auto, gpu, cpu or an adapter's index".into()))?,
            ),
        })
    }
}

/// A GPU or the CPU. Clones share it, and so can any number of models.
#[derive(Clone)]
pub struct Device(pub(crate) Option<Arc<Opened>>);

pub(crate) struct Opened {
    pub gpu: Arc<Gpu>,
    pub tuning: TuningCache,
    /// Held while a model's first use times its choices, since two timings at once would disturb each other.
    pub timing: futures_util::lock::Mutex<()>,
    /// The fast paths that the adapter offers but that are turned off, each with the reason.
    pub faults: Faults,
    /// What kernels may use: what the device offers, less the fast paths in `faults`.
    capabilities: Capabilities,
    /// Whether a model's first use times its choices here.
    pub is_timed: bool,
    /// Its place among the adapters, unless it is the caller's own.
    index: Option<usize>,
}

impl Device {
    /// The CPU.
    pub fn cpu() -> Self {
        Self(None)
    }

    /// Opens a device, as the default [`Opener`] does.
    pub async fn open_async(choice: DeviceChoice) -> Result<Self> {
        Opener::default().open(choice).await
    }

    /// Uses the caller's own device and queue, with whatever features and limits they were opened with.
    /// WebGPU's defaults are enough. The device's error handlers are left alone.
    pub async fn from_wgpu_async(
        adapter: &wgpu::Adapter,
        device: (wgpu::Device, wgpu::Queue),
    ) -> Result<Self> {
        Opener::default().adopt(adapter, device)
    }

    /// Its place in [`diagnostics::adapters`](crate::diagnostics::adapters), unless it is the CPU or the caller's own.
    pub fn index(&self) -> Option<usize> {
        self.0.as_ref()?.index
    }

    /// Whether this is a GPU, even a software one.
    pub fn is_gpu(&self) -> bool {
        self.0.is_some()
    }

    /// Whether this is an adapter that only emulates a GPU.
    pub fn is_software(&self) -> bool {
        self.0.as_ref().is_some_and(|opened| gpu::is_software(&opened.gpu.info))
    }

    /// The GPU, and how graphs are lowered for it.
    pub(crate) fn target(&self, half: bool) -> Option<(Arc<Gpu>, Target)> {
        let opened = self.0.as_ref()?;
        Some((
            opened.gpu.clone(),
            Target { winners: opened.tuning.winners(), ..Target::new(opened.capabilities, half) },
        ))
    }

    /// Saves newly compiled pipelines in the cache on disk, for later processes.
    pub(crate) fn remember(&self) {
        if let Some(opened) = &self.0 {
            opened.tuning.save_pipelines(&opened.gpu);
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.0 {
            Some(opened) => f.write_str(&gpu::describe(&opened.gpu.info)),
            None => write!(f, "CPU ({} threads)", rayon::current_num_threads()),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self})")
    }
}
