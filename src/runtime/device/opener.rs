//! Chooses an adapter, and opens it with the fast paths that its driver gets right.

use std::sync::Arc;

use wgpu::Features;

use super::DRIVER_ADVICE;
use super::{Device, DeviceChoice, Faults, Kernels, Opened, TuningCache};
use crate::error::ensure;
use crate::gpu::variants::Capabilities;
use crate::gpu::{self, Gpu};
use crate::{Error, Result};

/// Opens devices. The first time that a driver is used, this runs small kernels on it, compares their results with the
/// CPU's reference, and caches the outcome. A fast path (subgroups or cooperative matrices) that fails is turned off,
/// and an adapter whose plain kernels fail is skipped.
///
/// By default the check runs in this process, which survives a driver that refuses a kernel. If the driver crashes or
/// hangs instead, so does this process, and later ones avoid those kernels. With a checker, the check runs in a child
/// process, and even the first run survives:
///
/// ```no_run
/// use pix2seq_wgpu::{DeviceChoice, Opener};
///
/// Opener::serve_checks(); // First in `main`.
/// let opener = Opener::default().with_checker(std::env::current_exe()?);
/// let device = pollster::block_on(opener.open(DeviceChoice::Auto))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Opener {
    pub(super) checker: Option<std::path::PathBuf>,
    pub(super) checks_again: bool,
    pub(super) notice: Box<dyn Fn(&str) + Send + Sync>,
}

impl Default for Opener {
    fn default() -> Self {
        Self { checker: None, checks_again: false, notice: Box::new(|_| {}) }
    }
}

/// Whether kernels use subgroups and cooperative matrices.
#[derive(Clone, Copy, PartialEq, Eq)]
enum FastPaths {
    /// Each is used if it passes its check on this driver.
    Auto,
    Off,
    /// Each is used if it is offered, with no check and no timing. This is for a mock driver, which only compiles.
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

#[cfg(not(target_family = "wasm"))]
impl Opener {
    /// Checks drivers in a child process. `program` is the `pix2seq-wgpu` command of this release, or any program
    /// that starts with [`Opener::serve_checks`].
    #[must_use]
    pub fn with_checker(self, program: impl Into<std::path::PathBuf>) -> Self {
        Self { checker: Some(program.into()), ..self }
    }

    /// In a process that was started as a checker, makes the check and exits. In any other, does nothing.
    pub fn serve_checks() {
        super::child::serve();
    }

    /// Checks drivers again, ignoring any cached outcome.
    #[must_use]
    pub fn checking_again(self) -> Self {
        Self { checks_again: true, ..self }
    }
}

impl Opener {
    /// Calls `notice` with a sentence for the user when a check starts, when it turns a fast path off, and when an
    /// adapter is skipped.
    #[must_use]
    pub fn with_notices(self, notice: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { notice: Box::new(notice), ..self }
    }

    /// Opens the first adapter that suits `choice` and works.
    pub async fn open(&self, choice: DeviceChoice) -> Result<Device> {
        // If a checker's `main` omits this call, it would otherwise start checkers of its own here, without end.
        #[cfg(not(target_family = "wasm"))]
        Self::serve_checks();
        if choice == DeviceChoice::Cpu {
            return Ok(Device::cpu());
        }
        let (fast_paths, adapters) = (FastPaths::from_environment()?, gpu::adapters().await);
        let suits = |&index: &usize| match choice {
            DeviceChoice::Auto => !gpu::is_software(&adapters[index].get_info()),
            DeviceChoice::Index(wanted) => index == wanted,
            _ => true,
        };
        let candidates: Vec<_> = (0..adapters.len()).filter(suits).collect();
        for &index in &candidates {
            match self.open_adapter(&adapters[index], fast_paths).await {
                Ok(opened) => return Ok(Device(Some(Arc::new(Opened { index: Some(index), ..opened })))),
                Err(error) if choice != DeviceChoice::Auto && candidates.last() == Some(&index) => {
                    return Err(error);
                }
                Err(error) => (self.notice)(&format!("passing over adapter {index}: {error}")),
            }
        }
        match choice {
            DeviceChoice::Auto => Ok(Device::cpu()),
            DeviceChoice::Index(index) if !adapters.is_empty() => {
                Err(Error::Device(format!("there is no adapter {index}; `pix2seq-wgpu devices` lists them")))
            }
            _ => Err(Error::Device(format!("no GPU adapter was found. {DRIVER_ADVICE}"))),
        }
    }

    /// Uses the caller's own device and queue; see [`Device::from_wgpu_async`]. Any check runs on another device.
    pub fn adopt(&self, adapter: &wgpu::Adapter, device: (wgpu::Device, wgpu::Queue)) -> Result<Device> {
        let fast_paths = FastPaths::from_environment()?;
        let faults =
            self.review(adapter, gpu::offered(adapter, device.0.features(), &device.0.limits()), fast_paths)?;
        Ok(Device(Some(Arc::new(opened(adapter, device, faults, fast_paths)?))))
    }

    async fn open_adapter(&self, adapter: &wgpu::Adapter, fast_paths: FastPaths) -> Result<Opened> {
        let faults = self.review(
            adapter,
            gpu::offered(adapter, gpu::features(adapter), &adapter.limits()),
            fast_paths,
        )?;
        opened(adapter, gpu::request_device(adapter, sound_features(&faults)).await?, faults, fast_paths)
    }

    /// The `offered` fast paths that must stay off, checking the driver first if need be. It is an error if the plain
    /// kernels fail, since the adapter is then unusable.
    fn review(
        &self,
        adapter: &wgpu::Adapter,
        offered: Capabilities,
        fast_paths: FastPaths,
    ) -> Result<Faults> {
        let info = adapter.get_info();
        let offered: Vec<_> = Kernels::ALL.into_iter().filter(|kernels| kernels.are_among(offered)).collect();
        let (plain, fast) = offered.split_at(1);
        let faults = match fast_paths {
            FastPaths::Auto => self.faults(&info, &offered),
            FastPaths::Off => {
                let off = fast.iter().map(|&kernels| (kernels, "PIX2SEQ_FAST_PATHS is off".to_owned()));
                off.chain(self.faults(&info, plain)).collect()
            }
            FastPaths::Unchecked => Faults::new(),
        };
        ensure!(
            !faults.contains_key(&Kernels::Plain),
            Device,
            "{} failed the check of its plain kernels: {}; `pix2seq-wgpu doctor` tries again",
            gpu::describe(&info),
            faults[&Kernels::Plain]
        );
        Ok(faults)
    }

    /// A browser makes no check: it has no fast paths, and no cache to keep the outcome in.
    #[cfg(target_family = "wasm")]
    fn faults(&self, _: &wgpu::AdapterInfo, _: &[Kernels]) -> Faults {
        Faults::new()
    }
}

fn sound_features(faults: &Faults) -> Features {
    let sound = Kernels::ALL.into_iter().filter(|kernels| !faults.contains_key(kernels));
    sound.map(Kernels::features).fold(Features::empty(), Features::union)
}

fn opened(
    adapter: &wgpu::Adapter,
    device: (wgpu::Device, wgpu::Queue),
    faults: Faults,
    fast_paths: FastPaths,
) -> Result<Opened> {
    let tuning = TuningCache::load(&adapter.get_info(), device.0.features() & sound_features(&faults));
    let gpu = Arc::new(Gpu::new(adapter, device, tuning.pipelines().as_deref())?);
    let mut capabilities = gpu.offered;
    capabilities.subgroups &= !faults.contains_key(&Kernels::Subgroups);
    capabilities.cooperative.take_if(|_| faults.contains_key(&Kernels::Cooperative));
    // A software adapter's times mean nothing.
    let is_timed = fast_paths == FastPaths::Auto && !gpu::is_software(&gpu.info);
    Ok(Opened { gpu, tuning, timing: Default::default(), faults, capabilities, is_timed, index: None })
}

impl std::fmt::Debug for Opener {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Opener")
            .field("checker", &self.checker)
            .field("checks_again", &self.checks_again)
            .finish_non_exhaustive()
    }
}
