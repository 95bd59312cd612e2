//! Where a model runs.

mod memory;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

pub(crate) use memory::Memory;

use crate::engine::check;
use crate::gpu::lower::Target;
use crate::gpu::{self, Gpu};
use crate::{Error, Result};

/// Which device to open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeviceChoice {
    /// The best hardware GPU, or else the CPU.
    #[default]
    Auto,
    /// The best adapter, even a software one. Never the CPU.
    Gpu,
    /// The CPU reference.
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
    pub memory: Memory,
}

impl Device {
    /// The CPU reference.
    pub fn cpu() -> Self {
        Self(None)
    }

    /// Opens a device. Its first use on a machine checks each optional fast path against a known answer.
    pub async fn open_async(choice: DeviceChoice) -> Result<Self> {
        if choice == DeviceChoice::Cpu {
            return Ok(Self::cpu());
        }
        let adapters = gpu::adapters().await;
        let open = async |adapter| Self::from_wgpu_async(adapter, gpu::request_device(adapter).await?).await;
        if choice == DeviceChoice::Auto {
            for adapter in adapters.iter().filter(|adapter| !gpu::is_software(&adapter.get_info())) {
                if let Ok(device) = open(adapter).await {
                    return Ok(device);
                }
            }
            return Ok(Self::cpu());
        }
        let index = if let DeviceChoice::Index(index) = choice { index } else { 0 };
        match adapters.get(index) {
            Some(adapter) => open(adapter).await,
            None if adapters.is_empty() => {
                Err(Error::Device(format!("no GPU adapter was found. {}", crate::diagnostics::DRIVER_ADVICE)))
            }
            None => {
                Err(Error::Device(format!("there is no adapter {index}; `pix2seq-wgpu devices` lists them")))
            }
        }
    }

    /// Uses the caller's own device and queue, with whatever features and limits they were opened with.
    /// WebGPU's defaults are enough. The device's error handlers are left alone.
    pub async fn from_wgpu_async(
        adapter: &wgpu::Adapter,
        device: (wgpu::Device, wgpu::Queue),
    ) -> Result<Self> {
        let memory = Memory::load(adapter, &device.0);
        let gpu = Arc::new(Gpu::new(adapter, device, memory.pipelines().as_deref())?);
        if !memory.has_verdict() && (gpu.offered.subgroups || gpu.offered.cooperative.is_some()) {
            memory.set_verdict(check::trusted(&gpu).await, gpu.offered);
        }
        Ok(Self(Some(Arc::new(Opened { gpu, memory }))))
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
    #[doc(hidden)]
    pub fn target(&self, half: bool) -> Option<(Arc<Gpu>, Target)> {
        self.0.as_ref().map(|opened| (opened.gpu.clone(), opened.memory.target(opened.gpu.offered, half)))
    }

    /// Keeps newly compiled pipelines for the next process.
    pub(crate) fn remember(&self) {
        if let Some(opened) = &self.0 {
            opened.memory.save_pipelines(&opened.gpu);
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
