//! Finding adapters, and what each lets the kernels use.

use wgpu::{Adapter, AdapterInfo, Backend, CooperativeScalarType, DeviceType, Features};

use super::variants::{Capabilities, Cooperative};
use crate::{Error, Result};

const COOPERATIVE: Features =
    Features::EXPERIMENTAL_COOPERATIVE_MATRIX.union(Features::SHADER_F16).union(Features::SUBGROUP);

/// Best first. `WGPU_BACKEND` limits the back ends.
pub async fn adapters() -> Vec<Adapter> {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    descriptor.flags = wgpu::InstanceFlags::empty();
    let descriptor = descriptor.with_env();
    let backends = descriptor.backends & wgpu::Instance::enabled_backend_features();
    let instance = wgpu::Instance::new(descriptor);
    let mut adapters = if cfg!(target_family = "wasm") {
        let power_preference = wgpu::PowerPreference::HighPerformance;
        Vec::from_iter(
            instance
                .request_adapter(&wgpu::RequestAdapterOptions { power_preference, ..Default::default() })
                .await,
        )
    } else {
        instance.enumerate_adapters(backends).await
    };
    adapters.sort_by_key(|adapter| {
        let info = adapter.get_info();
        let kinds =
            [DeviceType::DiscreteGpu, DeviceType::IntegratedGpu, DeviceType::VirtualGpu, DeviceType::Other];
        // Windows lists a card twice, and only Vulkan reaches its tensor cores.
        (
            kinds.iter().position(|&kind| kind == info.device_type).unwrap_or(kinds.len()),
            info.backend == Backend::Dx12,
        )
    });
    adapters
}

pub fn is_software(info: &AdapterInfo) -> bool {
    info.device_type == DeviceType::Cpu
}

pub fn describe(info: &AdapterInfo) -> String {
    let name = if info.name.is_empty() { "GPU" } else { &info.name };
    let backend = if info.backend == Backend::BrowserWebGpu {
        "WebGPU".to_owned()
    } else {
        format!("{:?}", info.backend)
    };
    format!("{name} ({backend}{})", if is_software(info) { ", software" } else { "" })
}

/// Opens the adapter with its own limits and every feature that a fast path uses.
pub async fn request_device(adapter: &Adapter) -> Result<(wgpu::Device, wgpu::Queue)> {
    let descriptor = wgpu::DeviceDescriptor {
        label: Some("pix2seq"),
        required_features: adapter.features()
            & (COOPERATIVE | Features::TIMESTAMP_QUERY | Features::PIPELINE_CACHE),
        required_limits: adapter.limits(),
        // SAFETY: the only experimental feature is cooperative matrices. Kernels use the shapes that the adapter
        // lists, on workgroup arrays sized to hold them, and are checked against a known answer before use.
        experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
        memory_hints: wgpu::MemoryHints::MemoryUsage,
        ..Default::default()
    };
    let failed = |error| Error::Device(format!("cannot open {}: {error}", describe(&adapter.get_info())));
    adapter.request_device(&descriptor).await.map_err(failed)
}

/// What the device offers, before any fast path has been checked.
pub fn offered(adapter: &Adapter, device: &wgpu::Device) -> Capabilities {
    let (info, limits, features) = (adapter.get_info(), device.limits(), device.features());
    let listed = |&size: &usize| {
        adapter.cooperative_matrix_properties().iter().any(|shape| {
            [shape.m_size, shape.n_size, shape.k_size] == [size as u32; 3]
                && (shape.ab_type, shape.cr_type) == (CooperativeScalarType::F16, CooperativeScalarType::F32)
        })
    };
    // wgpu gives Metal a range of sizes, but the GPUs that have these matrices all use 32.
    let lanes = if info.backend == Backend::Metal { 32 } else { info.subgroup_max_size as usize };
    let cooperative = [16, 8].into_iter().find(listed).map(|size| Cooperative { size, lanes });
    let apple = info.name.starts_with("Apple");
    let large_apple = apple && ["Max", "Ultra"].iter().any(|tier| info.name.contains(tier));
    Capabilities {
        least_lanes: if apple { 32 } else { info.subgroup_min_size as usize },
        // Browsers need an `enable` line that naga rejects, and not all of them number their subgroups.
        subgroups: features.contains(Features::SUBGROUP)
            && info.subgroup_min_size >= 4
            && info.backend != Backend::BrowserWebGpu,
        cooperative: cooperative.filter(|_| features.contains(COOPERATIVE) && (4..=64).contains(&lanes)),
        workgroup_bytes: limits.max_compute_workgroup_storage_size as usize,
        workgroup_threads: limits
            .max_compute_invocations_per_workgroup
            .min(limits.max_compute_workgroup_size_x) as usize,
        // Below 2 GiB, no index overflows a shader's 32 bits.
        binding_bytes: limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(i32::MAX as u64)
            as usize,
        large: info.device_type == DeviceType::DiscreteGpu || large_apple,
        few_registers: apple,
        sinks_loads: info.driver == "radv",
    }
}
