//! What the tests beside the code share.

#[path = "../tests/suite/support/common.rs"]
mod common;
#[path = "../tests/suite/support/standin.rs"]
mod standin;

use std::borrow::Cow;
use std::sync::Arc;

pub use common::{On, device, fixture, json_fixture, own_device, scene, trained_detr};
pub use standin::StandIn;

use crate::gpu::lower::Target;
use crate::gpu::{self, Gpu};
use crate::graph::{Store, Stored};
use crate::runtime::Executor;

/// The GPU with every fast path that its driver offers. Fails if one was turned off, since it would go untested.
pub fn offered(half: bool) -> (Arc<Gpu>, Target) {
    let opened = device().0.as_ref().unwrap();
    assert!(opened.faults.is_empty(), "{:?}", opened.faults);
    (opened.gpu.clone(), Target::new(opened.gpu.offered, half))
}

impl On {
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
}

impl Store for StandIn {
    fn values(&self, tensor: &Stored) -> Cow<'_, [f32]> {
        self.0[&tensor.key].values().into()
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
    let error = crate::runtime::check::relative_error(got, expected);
    println!("{name}: {error:.1e}");
    assert!(error <= limit, "{name} is off by {error:.1e}, over {limit:.0e}");
}
