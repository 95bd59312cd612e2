//! Finding adapters, and what each lets the kernels use.

use wgpu::{Adapter, AdapterInfo, Backend, CooperativeScalarType, DeviceType, Features};

use super::variants::{Capabilities, Cooperative};
use crate::{Error, Result};

/// The wgpu features that the two optional fast paths need: subgroup operations, and cooperative matrices.
pub const SUBGROUPS: Features = Features::SUBGROUP;
pub const COOPERATIVE: Features =
    Features::EXPERIMENTAL_COOPERATIVE_MATRIX.union(Features::SHADER_F16).union(SUBGROUPS);
/// Qualcomm's vendor ids, in Vulkan and in DX12.
const QUALCOMM: [u32; 2] = [0x5143, 0x4d4f_4351];

/// Every adapter, the best first. `WGPU_BACKEND` limits the back ends.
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
    adapters.sort_by_key(|adapter| rank(&adapter.get_info()));
    adapters
}

fn rank(info: &AdapterInfo) -> impl Ord + use<> {
    let kinds =
        [DeviceType::DiscreteGpu, DeviceType::IntegratedGpu, DeviceType::VirtualGpu, DeviceType::Other];
    // Windows lists a card under both Vulkan and DX12. Vulkan is preferred, since only it reaches tensor cores, except
    // on Qualcomm, whose Vulkan driver is reported to refuse naga's SPIR-V.
    let second = if QUALCOMM.contains(&info.vendor) { Backend::Vulkan } else { Backend::Dx12 };
    (kinds.iter().position(|&kind| kind == info.device_type).unwrap_or(kinds.len()), info.backend == second)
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

/// The adapter's features, less cooperative matrices where wgpu reports them wrongly.
pub fn features(adapter: &Adapter) -> Features {
    #[cfg(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd"))]
    if super::vulkan::lacks_matrices(adapter) {
        return adapter.features() - Features::EXPERIMENTAL_COOPERATIVE_MATRIX;
    }
    adapter.features()
}

/// Opens the adapter with its own limits, and with those of the `fast_paths`' features that it has.
pub async fn request_device(adapter: &Adapter, fast_paths: Features) -> Result<(wgpu::Device, wgpu::Queue)> {
    let descriptor = wgpu::DeviceDescriptor {
        label: Some("pix2seq"),
        required_features: features(adapter)
            & (fast_paths | Features::TIMESTAMP_QUERY | Features::PIPELINE_CACHE),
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

/// What a device with these features and limits offers, before any fast path has been checked.
pub fn offered(adapter: &Adapter, features: Features, limits: &wgpu::Limits) -> Capabilities {
    let info = adapter.get_info();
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
        // Not in browsers: they need an `enable` line that naga rejects, and not all have the `subgroup_id` built-in.
        subgroups: features.contains(SUBGROUPS)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vulkan_comes_before_dx12_except_on_qualcomm() {
        let rank = |vendor, backend| {
            rank(&AdapterInfo { vendor, ..AdapterInfo::new(DeviceType::IntegratedGpu, backend) })
        };
        assert!(rank(0x8086, Backend::Vulkan) < rank(0x8086, Backend::Dx12));
        assert!(rank(QUALCOMM[1], Backend::Dx12) < rank(QUALCOMM[0], Backend::Vulkan));
    }
}
