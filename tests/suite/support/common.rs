//! Fixtures and devices, through the public API. The tests beside the code use this file too.

use std::path::PathBuf;
use std::sync::LazyLock;

use pix2seq_wgpu::image::DynamicImage;
use pix2seq_wgpu::{Device, DeviceChoice, Model, ModelFile, Precision, picture, wgpu};
use pollster::block_on;
use serde_json::Value;

pub fn fixture(path: &str) -> PathBuf {
    // Cargo runs tests in the package's folder, and the GPU bundle has the same layout.
    std::path::absolute("tests/fixtures").unwrap().join(path)
}

pub fn json_fixture(path: &str) -> Value {
    serde_json::from_slice(&std::fs::read(fixture(path)).unwrap()).unwrap()
}

pub fn scene(name: &str) -> DynamicImage {
    picture::open(fixture("shapes/scenes").join(name)).unwrap()
}

/// A device with these limits and no optional feature, as a program that has its own would open it.
pub fn own_device(required_limits: wgpu::Limits) -> (wgpu::Device, Device) {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle().with_env());
    let options = wgpu::RequestAdapterOptions {
        power_preference: wgpu::PowerPreference::HighPerformance,
        ..Default::default()
    };
    let adapter = block_on(instance.request_adapter(&options))
        .expect("no GPU adapter; tools/test provides a software one");
    let (device, queue) =
        block_on(adapter.request_device(&wgpu::DeviceDescriptor { required_limits, ..Default::default() }))
            .unwrap();
    (device.clone(), Device::from_wgpu(&adapter, (device, queue)).unwrap())
}

/// With `PIX2SEQ_TEST_BASELINE` set, it has WebGPU's default limits and no optional feature.
pub fn device() -> &'static Device {
    static DEVICE: LazyLock<Device> = LazyLock::new(|| match std::env::var_os("PIX2SEQ_TEST_BASELINE") {
        Some(_) => own_device(wgpu::Limits::default()).1,
        None => Device::open(DeviceChoice::Gpu).unwrap(),
    });
    &DEVICE
}

/// DETR's trained weights. `tools/test` fetches them.
pub fn trained_detr() -> ModelFile {
    ModelFile::open(
        std::env::var_os("PIX2SEQ_TEST_DETR").expect("PIX2SEQ_TEST_DETR names the converted model"),
    )
    .unwrap()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum On {
    Cpu,
    CpuF16,
    GpuF32,
    GpuF16,
}

impl On {
    pub const ALL: [Self; 4] = [Self::Cpu, Self::CpuF16, Self::GpuF32, Self::GpuF16];

    pub fn is_half(self) -> bool {
        matches!(self, Self::CpuF16 | Self::GpuF16)
    }

    pub fn model(self, file: ModelFile) -> Model {
        match self {
            Self::Cpu => Model::new(file, &Device::cpu(), Precision::F32),
            Self::CpuF16 => Model::new(file, &Device::cpu(), Precision::F16),
            Self::GpuF32 => Model::new(file, device(), Precision::F32),
            Self::GpuF16 => Model::new(file, device(), Precision::F16),
        }
        .unwrap()
    }
}
