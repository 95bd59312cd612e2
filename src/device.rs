//! Where a model runs.

mod memory;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

pub(crate) use memory::Memory;

use crate::gpu::lower::Target;
use crate::gpu::{self, Gpu};
use crate::runtime::check;
use crate::{Error, Result};

/// Which device to open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeviceChoice {
    /// The best hardware GPU, or else the CPU.
    #[default]
    Auto,
    /// The best adapter, even a software one. Never the CPU.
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
    pub memory: Memory,
    /// Held during a first use's timing, which another one beside it would spoil.
    pub timing: futures_util::lock::Mutex<()>,
    fast_paths: FastPaths,
}

/// Whether kernels use subgroups and cooperative matrices.
#[derive(Clone, Copy, PartialEq, Eq)]
enum FastPaths {
    /// Where they give a known answer.
    Auto,
    Off,
    /// Wherever they are offered, with no check and no timing. This is for compiling on a driver that runs nothing.
    Unchecked,
}

impl FastPaths {
    fn from_environment() -> Result<Self> {
        match std::env::var_os("PIX2SEQ_FAST_PATHS").unwrap_or_default().to_str() {
            Some("" | "auto") => Ok(Self::Auto),
            Some("off") => Ok(Self::Off),
            Some("unchecked") => Ok(Self::Unchecked),
            _ => Err(Error::Options("PIX2SEQ_FAST_PATHS must be auto, off or unchecked".into())),
        }
    }
}

impl Opened {
    /// Whether a model's first use times its choices here. A software adapter's times mean nothing.
    pub fn is_timed(&self) -> bool {
        self.fast_paths == FastPaths::Auto && !gpu::is_software(&self.gpu.info)
    }

    fn target(&self, half: bool) -> Target {
        let [subgroups, cooperative] = match self.fast_paths {
            FastPaths::Auto => self.memory.verdict().unwrap_or_default(),
            FastPaths::Off => [false; 2],
            FastPaths::Unchecked => [true; 2],
        };
        let mut capabilities = self.gpu.offered;
        capabilities.subgroups &= subgroups;
        capabilities.cooperative.take_if(|_| !cooperative);
        Target { winners: self.memory.winners(), ..Target::new(capabilities, half) }
    }
}

impl Device {
    /// The CPU.
    pub fn cpu() -> Self {
        Self(None)
    }

    /// Opens a device. Its first use on a machine checks each optional fast path against a known answer.
    pub async fn open_async(choice: DeviceChoice) -> Result<Self> {
        if choice == DeviceChoice::Cpu {
            return Ok(Self::cpu());
        }
        // Checked here too, or a mistake in it would send `Auto` quietly to the CPU.
        FastPaths::from_environment()?;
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
        let fast_paths = FastPaths::from_environment()?;
        let memory = Memory::load(adapter, &device.0, fast_paths != FastPaths::Off);
        let gpu = Arc::new(Gpu::new(adapter, device, memory.pipelines().as_deref())?);
        let has_fast_paths = gpu.offered.subgroups || gpu.offered.cooperative.is_some();
        if fast_paths == FastPaths::Auto && has_fast_paths && memory.verdict().is_none() {
            memory.set_verdict(check::trusted(&gpu).await, gpu.offered);
        }
        Ok(Self(Some(Arc::new(Opened { gpu, memory, timing: Default::default(), fast_paths }))))
    }

    /// Whether this is a GPU, even a software one.
    pub fn is_gpu(&self) -> bool {
        self.0.is_some()
    }

    /// Whether this is an adapter that only emulates a GPU.
    pub fn is_software(&self) -> bool {
        self.0.as_ref().is_some_and(|opened| gpu::is_software(&opened.gpu.info))
    }

    pub(crate) fn has_fast_paths_off(&self) -> bool {
        self.0.as_ref().is_some_and(|opened| opened.fast_paths == FastPaths::Off)
    }

    /// The GPU, and how graphs are lowered for it.
    #[doc(hidden)]
    pub fn target(&self, half: bool) -> Option<(Arc<Gpu>, Target)> {
        self.0.as_ref().map(|opened| (opened.gpu.clone(), opened.target(half)))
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
