pub mod bucket;
pub mod command;
pub mod standin;

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use pix2seq_wgpu::gpu::lower::Target;
use pix2seq_wgpu::gpu::{self, Gpu};
use pix2seq_wgpu::graph::Store;
use pix2seq_wgpu::image::DynamicImage;
use pix2seq_wgpu::runtime::Executor;
use pix2seq_wgpu::{Device, Model, ModelFile, Precision, picture, wgpu};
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

pub fn adapter() -> wgpu::Adapter {
    block_on(gpu::adapters()).into_iter().next().expect("no GPU adapter; tools/test provides a software one")
}

/// With `PIX2SEQ_TEST_BASELINE` set, it has WebGPU's default limits and no optional feature.
pub fn device() -> &'static Device {
    static DEVICE: LazyLock<Device> = LazyLock::new(|| {
        let adapter = adapter();
        let opened = match std::env::var_os("PIX2SEQ_TEST_BASELINE") {
            Some(_) => block_on(adapter.request_device(&Default::default())).unwrap(),
            None => block_on(gpu::request_device(&adapter, gpu::COOPERATIVE)).unwrap(),
        };
        Device::from_wgpu(&adapter, opened).unwrap()
    });
    &DEVICE
}

/// Everything that the device offers, whether or not it passed the known-answer check.
pub fn offered(half: bool) -> (Arc<Gpu>, Target) {
    let (gpu, _) = device().target(half).unwrap();
    let target = Target::new(gpu.offered, half);
    (gpu, target)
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

    /// The fixtures' limit on relative error.
    pub fn limit(self) -> f64 {
        if self.is_half() { 3e-3 } else { 1e-4 }
    }

    pub fn executor(self, store: Arc<dyn Store>) -> Executor {
        match self {
            Self::Cpu | Self::CpuF16 => Executor::cpu(store, self.is_half()),
            _ => {
                let (gpu, target) = device().target(self == Self::GpuF16).unwrap();
                Executor::Gpu(gpu::Executor::new(gpu, target, store))
            }
        }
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

/// A fixture's `expected.safetensors`.
pub struct Expected(Vec<u8>);

impl Expected {
    pub fn open(path: &str) -> Self {
        Self(std::fs::read(fixture(path)).unwrap())
    }

    pub fn find<T: bytemuck::Pod>(&self, name: &str) -> Option<Vec<T>> {
        let tensors = safetensors::SafeTensors::deserialize(&self.0).unwrap();
        Some(bytemuck::pod_collect_to_vec(tensors.tensor(name).ok()?.data()))
    }

    pub fn get<T: bytemuck::Pod>(&self, name: &str) -> Vec<T> {
        self.find(name).unwrap()
    }
}

#[track_caller]
pub fn assert_close(name: &str, got: &[f32], expected: &[f32], limit: f64) {
    let error = pix2seq_wgpu::runtime::check::relative_error(got, expected);
    println!("{name}: {error:.1e}");
    assert!(error <= limit, "{name} is off by {error:.1e}, over {limit:.0e}");
}
