//! A graph that is ready to run: nothing is allocated or compiled from here on.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Gpu;
use super::context::{Allocation, Outcome};
use super::executor::{GUARD_BYTES, POISON};
use super::launch::Launch;
use super::layout::Layout;
use super::lower::Plan;
use crate::Result;

/// Short enough that the GPU works on one submission while the next is recorded.
const DISPATCHES_PER_SUBMISSION: f64 = 500.0;

/// A launch's work in floating-point operations, with a byte of traffic counted as thirty.
pub(super) fn cost(launch: &Launch) -> f64 {
    launch.flops as f64 + 30.0 * launch.bytes as f64
}

pub(super) struct Dispatch {
    pub pipeline: wgpu::ComputePipeline,
    pub bind_group: wgpu::BindGroup,
    pub groups: u32,
    /// Its place among the plan's launches.
    pub launch: usize,
    /// Its work, as a fraction of what one submission may hold. Drivers reset a GPU whose submission runs for about 2
    /// s.
    pub load: f64,
}

impl Dispatch {
    pub fn record(&self, pass: &mut wgpu::ComputePass) {
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.bind_group, &[]);
        pass.dispatch_workgroups(self.groups, 1, 1);
    }
}

#[derive(Clone)]
pub(super) struct Named {
    pub allocation: Arc<Allocation>,
    pub layout: Layout,
    pub rows: usize,
}

/// A queued copy into a read-back buffer. It sees the results of the work queued before it, and of none after.
pub struct Snapshot {
    staging: Arc<Allocation>,
    submission: Option<wgpu::SubmissionIndex>,
}

pub struct Program {
    pub plan: Plan,
    pub(super) gpu: Arc<Gpu>,
    pub(super) named: HashMap<String, Named>,
    pub(super) prelude: Vec<Dispatch>,
    pub(super) body: Vec<Dispatch>,
    buffers: Vec<Arc<Allocation>>,
    _params: Arc<Allocation>,
    /// Idle read-back buffers, by size.
    staging: HashMap<usize, Vec<Arc<Allocation>>>,
    /// The outcomes of queued calls that [`Self::confirm`] has not yet checked.
    pending: Vec<Outcome>,
}

impl Program {
    pub(super) fn new(
        gpu: Arc<Gpu>,
        plan: Plan,
        mut prelude: Vec<Dispatch>,
        named: HashMap<String, Named>,
        buffers: Vec<Arc<Allocation>>,
        params: Arc<Allocation>,
    ) -> Self {
        let body =
            prelude.split_off(prelude.partition_point(|dispatch| dispatch.launch < plan.prelude.len()));
        Self {
            plan,
            gpu,
            named,
            prelude,
            body,
            buffers,
            _params: params,
            staging: HashMap::new(),
            pending: vec![],
        }
    }

    pub fn dispatches(&self) -> usize {
        self.body.len()
    }

    /// Overwrites whole rows, starting `offset` values in.
    pub fn write(&mut self, name: &str, offset: usize, values: &[f32]) {
        let Named { allocation, layout, .. } = &self.named[name];
        let packed = (!layout.is_plain()).then(|| layout.pack(values));
        let bytes = packed.as_deref().map_or(bytemuck::cast_slice(values), bytemuck::cast_slice);
        let offset = layout.bytes(offset / layout.channels) as u64;
        self.pending
            .push(self.gpu.scoped(|| self.gpu.queue.write_buffer(&allocation.buffer, offset, bytes)).1);
    }

    /// Queues the body `times` over, without waiting.
    pub async fn run(&mut self, times: usize) -> Result<()> {
        let gpu = &self.gpu;
        let mut dispatches = self.prelude.iter().chain((0..times).flat_map(|_| &self.body)).peekable();
        let ((), outcome) = gpu.scoped(|| {
            while dispatches.peek().is_some() {
                let mut encoder = gpu.device.create_command_encoder(&Default::default());
                let mut pass = encoder.begin_compute_pass(&Default::default());
                let mut load = 0.0;
                while let Some(dispatch) = dispatches.next_if(|next| load == 0.0 || load + next.load <= 1.0) {
                    dispatch.record(&mut pass);
                    load += dispatch.load.max(DISPATCHES_PER_SUBMISSION.recip());
                    gpu.counters.dispatches.fetch_add(1, Relaxed);
                }
                drop(pass);
                gpu.queue.submit([encoder.finish()]);
            }
        });
        self.pending.push(outcome);
        self.confirm().await
    }

    /// Reports any error in the calls so far. It does not wait for the GPU's work.
    pub async fn confirm(&mut self) -> Result<()> {
        for outcome in std::mem::take(&mut self.pending) {
            outcome.await?;
        }
        Ok(())
    }

    /// Queues a copy of a named tensor. More work can be queued before [`Self::receive`] waits for the copy.
    pub fn snapshot(&mut self, name: &str) -> Snapshot {
        let Named { allocation, layout, rows } = self.named[name].clone();
        self.copy(&allocation.buffer, 0, layout.bytes(rows))
    }

    pub async fn receive(&mut self, name: &str, snapshot: Snapshot) -> Result<Vec<f32>> {
        let layout = self.named[name].layout;
        self.wait_for(snapshot, |bytes| layout.unpack(bytes)).await
    }

    /// Keeps a snapshot's buffer for the next one.
    pub fn recycle(&mut self, snapshot: Snapshot) {
        self.staging.entry(snapshot.staging.buffer.size() as usize).or_default().push(snapshot.staging);
    }

    /// Waits for all queued work, by reading back four bytes.
    pub async fn finish(&mut self) -> Result<()> {
        self.fetch(&self.buffers[0].buffer.clone(), 0, 4, |_| ()).await
    }

    /// Whether the guard region after each buffer still holds its NaNs. Only for a guarded program.
    pub async fn guards_are_intact(&mut self) -> Result<bool> {
        for allocation in self.buffers.clone() {
            let offset = allocation.buffer.size() as usize - GUARD_BYTES;
            let is_poison = |bytes: &[u8]| bytes.chunks(4).all(|word| word == POISON.to_le_bytes());
            if !self.fetch(&allocation.buffer, offset, GUARD_BYTES, is_poison).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(super) async fn fetch<T>(
        &mut self,
        source: &wgpu::Buffer,
        offset: usize,
        bytes: usize,
        read: impl FnOnce(&[u8]) -> T,
    ) -> Result<T> {
        let snapshot = self.copy(source, offset, bytes);
        self.wait_for(snapshot, read).await
    }

    fn copy(&mut self, source: &wgpu::Buffer, offset: usize, bytes: usize) -> Snapshot {
        let (gpu, idle) = (&self.gpu, self.staging.get_mut(&bytes).and_then(Vec::pop));
        let (snapshot, outcome) = gpu.scoped(|| {
            let staging = idle.unwrap_or_else(|| gpu.allocate(bytes, wgpu::BufferUsages::MAP_READ));
            let mut encoder = gpu.device.create_command_encoder(&Default::default());
            encoder.copy_buffer_to_buffer(source, offset as u64, &staging.buffer, 0, bytes as u64);
            Snapshot { staging, submission: gpu.queue.submit([encoder.finish()]) }
        });
        self.pending.push(outcome);
        snapshot
    }

    async fn wait_for<T>(&mut self, snapshot: Snapshot, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        self.confirm().await?;
        let value = self.gpu.download(&snapshot.staging.buffer, snapshot.submission.clone(), read).await?;
        // Recycled only after success, since a read that fails or is cancelled may leave the buffer mapped.
        self.recycle(snapshot);
        Ok(value)
    }
}
