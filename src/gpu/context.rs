//! An open device: its buffers, its errors, and counts of what it has been asked to do.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use wgpu::{BufferUsages, ErrorFilter};

use super::adapter;
use super::pipelines::Pipelines;
use super::variants::Capabilities;
use crate::error::ensure;
use crate::{Error, Result};

pub struct Gpu {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub info: wgpu::AdapterInfo,
    pub offered: Capabilities,
    pub pipelines: Pipelines,
    pub(super) counters: Arc<Counters>,
}

#[derive(Default)]
pub(super) struct Counters {
    pub dispatches: AtomicUsize,
    waits: AtomicUsize,
    allocations: AtomicUsize,
    bytes: AtomicUsize,
}

/// Totals since the device was opened, and the bytes that its buffers hold now.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub dispatches: usize,
    pub waits: usize,
    pub allocations: usize,
    pub bytes: usize,
}

/// A buffer that is counted for as long as it lives.
pub struct Allocation {
    pub buffer: wgpu::Buffer,
    counters: Arc<Counters>,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.counters.bytes.fetch_sub(self.buffer.size() as usize, Relaxed);
    }
}

/// Whether a group of wgpu calls succeeded. It is a future because browsers report errors asynchronously.
pub type Outcome = BoxFuture<'static, Result<()>>;

impl Gpu {
    /// `saved_pipelines` is what [`Pipelines::save`] gave on an earlier run.
    pub fn new(
        adapter: &wgpu::Adapter,
        (device, queue): (wgpu::Device, wgpu::Queue),
        saved_pipelines: Option<&[u8]>,
    ) -> Result<Self> {
        let (info, offered) =
            (adapter.get_info(), adapter::offered(adapter, device.features(), &device.limits()));
        let enough = offered.workgroup_bytes >= Capabilities::BASELINE.workgroup_bytes
            && offered.workgroup_threads >= Capabilities::BASELINE.workgroup_threads
            && device.limits().max_storage_buffers_per_shader_stage >= 8;
        ensure!(enough, Device, "{} is below WebGPU's default limits; use the CPU", adapter::describe(&info));
        let pipelines = Pipelines::new(&device, saved_pipelines);
        Ok(Self { device, queue, info, offered, pipelines, counters: Arc::default() })
    }

    pub fn counts(&self) -> Counts {
        let Counters { dispatches, waits, allocations, bytes } = &*self.counters;
        let [dispatches, waits, allocations, bytes] =
            [dispatches, waits, allocations, bytes].map(|n| n.load(Relaxed));
        Counts { dispatches, waits, allocations, bytes }
    }

    pub(super) fn allocate(&self, bytes: usize, usage: BufferUsages) -> Arc<Allocation> {
        self.counters.allocations.fetch_add(1, Relaxed);
        self.counters.bytes.fetch_add(bytes, Relaxed);
        let usage = usage | BufferUsages::COPY_DST;
        let descriptor =
            wgpu::BufferDescriptor { label: None, size: bytes as u64, usage, mapped_at_creation: false };
        Arc::new(Allocation {
            buffer: self.device.create_buffer(&descriptor),
            counters: self.counters.clone(),
        })
    }

    pub(super) fn upload(&self, words: &[u32], usage: BufferUsages) -> Arc<Allocation> {
        let allocation = self.allocate(4 * words.len(), usage);
        self.queue.write_buffer(&allocation.buffer, 0, bytemuck::cast_slice(words));
        allocation
    }

    /// Catches the errors of `calls`, which would otherwise reach the handler of whoever owns the device.
    pub(super) fn scoped<T>(&self, calls: impl FnOnce() -> T) -> (T, Outcome) {
        let filters = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
        let scopes = filters.map(|filter| self.device.push_error_scope(filter));
        let value = calls();
        // The out-of-memory scope is read first, since a failed allocation also causes validation errors after it.
        let errors: Vec<_> = scopes.into_iter().rev().map(|scope| scope.pop()).collect();
        let device = self.device.clone();
        let outcome = async move {
            for error in errors {
                match error.await {
                    None => {}
                    Some(wgpu::Error::OutOfMemory { .. }) => {
                        return Err(Error::OutOfMemory("an allocation failed".into()));
                    }
                    Some(_) if is_lost(&device) => {
                        return Err(Error::DeviceLost("it no longer makes buffers".into()));
                    }
                    Some(error) => {
                        let cause = error.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
                        return Err(Error::Device(format!(
                            "the GPU refused the work; try the CPU, and report this: {cause}"
                        )));
                    }
                }
            }
            Ok(())
        };
        (value, outcome.boxed())
    }

    /// Lets the driver free the staging memory of finished uploads.
    pub(super) fn flush(&self) {
        self.queue.submit([]);
    }

    /// Waits for `submission`, which fills `staging`, and hands its bytes to `read`.
    pub(super) async fn download<T>(
        &self,
        staging: &wgpu::Buffer,
        submission: Option<wgpu::SubmissionIndex>,
        read: impl FnOnce(&[u8]) -> T,
    ) -> Result<T> {
        self.counters.waits.fetch_add(1, Relaxed);
        let lost = |cause: &dyn std::fmt::Display| Error::DeviceLost(cause.to_string());
        let (sender, receiver) = futures_channel::oneshot::channel();
        let ((), requested) =
            self.scoped(|| staging.map_async(wgpu::MapMode::Read, .., |result| _ = sender.send(result)));
        // A browser runs the callback from its event loop, and cannot be polled.
        if !cfg!(target_family = "wasm") {
            // wgpu reports a device that is lost during a wait by panicking.
            let wait = wgpu::PollType::Wait { submission_index: submission, timeout: None };
            let polled = catch_unwind(AssertUnwindSafe(|| self.device.poll(wait)));
            polled.map_err(|_| lost(&"it stopped answering"))?.map_err(|error| lost(&error))?;
        }
        receiver.await.map_err(|error| lost(&error))?.map_err(|_| lost(&"its results could not be read"))?;
        requested.await?;
        let value = read(&staging.get_mapped_range(..).map_err(|error| lost(&error))?);
        staging.unmap();
        Ok(value)
    }
}

/// Detects a lost device by making a small buffer, which is then invalid. The device-lost callback would be simpler,
/// but it belongs to the device's owner, who may be the library's caller.
fn is_lost(device: &wgpu::Device) -> bool {
    let _scope = device.push_error_scope(ErrorFilter::OutOfMemory);
    let probe = wgpu::BufferDescriptor {
        label: None,
        size: 4,
        usage: BufferUsages::MAP_WRITE,
        mapped_at_creation: true,
    };
    device.create_buffer(&probe).get_mapped_range(..).is_err()
}
