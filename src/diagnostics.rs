//! Listing, checking, timing and tuning devices: what `devices`, `doctor`, `bench` and `tune` run.

mod bench;
#[cfg(feature = "bench")]
mod kernels;
mod masks;
mod measure;
mod tune;

use serde::Serialize;

pub use bench::{Benchmark, Footprint, KernelTime, bench, footprint};
#[cfg(feature = "bench")]
#[doc(hidden)]
pub use kernels::print_kernel_times;
pub use masks::{MaskBenchmark, bench_masks};
pub use tune::{Tuned, tune};

use crate::gpu;
use crate::runtime::cases::Case;
pub use crate::runtime::device::DRIVER_ADVICE;
use crate::runtime::device::Kernels;
use crate::{Device, Result};

/// One way to reach a GPU.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Adapter {
    /// Its name and back end.
    pub description: String,
    /// The driver's name and version.
    pub driver: String,
    /// Whether it only emulates a GPU.
    pub software: bool,
    /// Whether it is a card of its own, rather than part of the processor.
    pub discrete: bool,
    /// Its maker's PCI id, such as `0x10de` for NVIDIA.
    pub vendor: u32,
    /// Its place on the PCI bus, such as `0000:3b:00.0`, where the driver tells it.
    pub pci_address: Option<String>,
}

/// Best first. A [`DeviceChoice::Index`](crate::DeviceChoice::Index) is a place in this list.
pub async fn adapters() -> Vec<Adapter> {
    let summary = |info: wgpu::AdapterInfo| Adapter {
        description: gpu::describe(&info),
        driver: format!("{} {}", info.driver, info.driver_info).trim().to_owned(),
        software: gpu::is_software(&info),
        discrete: info.device_type == wgpu::DeviceType::DiscreteGpu,
        vendor: info.vendor,
        pci_address: Some(info.device_pci_bus_id).filter(|address| !address.is_empty()),
    };
    gpu::adapters().await.iter().map(|adapter| summary(adapter.get_info())).collect()
}

/// A device's fast paths and limits, as names and values.
pub fn properties(device: &Device) -> Vec<(&'static str, String)> {
    let (Some(opened), Some((gpu, target))) = (&device.0, device.target(true)) else { return vec![] };
    let used = target.capabilities;
    let absent = |kernels| {
        opened.faults.get(&kernels).map_or("no".to_owned(), |cause| format!("offered, but {cause}"))
    };
    let lanes = format!("yes, {} to {} lanes", gpu.info.subgroup_min_size, gpu.info.subgroup_max_size);
    let cooperative = used.cooperative.map(|matrices| format!("yes, {0}x{0}", matrices.size));
    vec![
        (Kernels::Subgroups.name(), if used.subgroups { lanes } else { absent(Kernels::Subgroups) }),
        (Kernels::Cooperative.name(), cooperative.unwrap_or_else(|| absent(Kernels::Cooperative))),
        ("workgroup memory", format!("{} KiB", used.workgroup_bytes >> 10)),
        ("largest binding", format!("{} MiB", used.binding_bytes >> 20)),
        ("tuned shapes", target.winners.len().to_string()),
    ]
}

/// Compares each kernel family with the reference, and gives its relative errors in f32 and f16.
pub async fn check_kernels(device: &Device) -> Vec<(&'static str, [Result<f64>; 2])> {
    let (Some((gpu, full)), Some((_, half))) = (device.target(false), device.target(true)) else {
        return vec![];
    };
    let mut results = vec![];
    for (family, case) in Case::families() {
        results.push((family, [case.check(&gpu, &full).await, case.check(&gpu, &half).await]));
    }
    results
}
