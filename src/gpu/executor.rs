//! Builds programs: uploads weights once, plans buffers by lifetime, and binds every dispatch ahead of time.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use rayon::prelude::*;
use wgpu::BufferUsages;

use super::Gpu;
use super::context::Allocation;
use super::launch::{Launch, Source, Upload};
use super::layout::Layout;
use super::lower::{Plan, Target, lower};
use super::program::{Dispatch, Named, Program, cost};
use crate::Result;
use crate::error::ensure;
use crate::graph::lifetimes::{self, Assignment};
use crate::graph::{Graph, Role, Store};

/// WebGPU's alignment for a uniform binding's offset.
const PARAMS_BYTES: usize = 256;
const MAX_GROUPS: usize = 65_535;
/// Some versions of Mesa's software driver silently end a thread's loops after 65,535 iterations in all.
const LLVMPIPE_LOOPS: usize = 60_000;
/// In a guarded program, every buffer ends with this many extra bytes of [`POISON`], to catch stray reads and writes.
pub(super) const GUARD_BYTES: usize = 4096;
/// A NaN in f32 and in f16.
pub(super) const POISON: u32 = 0x7fff_7fff;

#[derive(Clone)]
pub struct Executor {
    pub gpu: Arc<Gpu>,
    pub target: Target,
    /// For kernel checks: no buffer is reused, and each starts full of NaNs and ends with a guard region of them.
    pub guarded: bool,
    store: Arc<dyn Store>,
    uploads: Arc<Mutex<HashMap<Upload, Arc<Allocation>>>>,
}

impl Plan {
    /// Assigns a buffer to each slot. With `reuse`, slots that live only within one run of the body share buffers.
    pub fn assign(&self, graph: &Graph, reuse: bool) -> Assignment {
        let slots = |launch: &Launch| {
            launch
                .sources
                .iter()
                .filter_map(|source| if let Source::Slot(slot) = source { Some(*slot) } else { None })
                .collect()
        };
        let steps: Vec<Vec<_>> = self.launches().map(slots).collect();
        let is_scratch = |slot| graph.tensors.get(slot).is_none_or(|(_, role)| matches!(role, Role::Scratch));
        lifetimes::assign(&self.slots, &steps, |slot| {
            reuse && is_scratch(slot) && !self.carried.contains(&slot)
        })
    }

    pub fn uploads(&self) -> HashSet<&Upload> {
        let sources = self.launches().flat_map(|launch| &launch.sources);
        sources
            .filter_map(|source| if let Source::Upload(upload) = source { Some(upload) } else { None })
            .collect()
    }
}

impl Executor {
    pub fn new(gpu: Arc<Gpu>, target: Target, store: Arc<dyn Store>) -> Self {
        Self { gpu, target, guarded: false, store, uploads: Arc::default() }
    }

    /// Named tensors that `parent` also has are shared with it.
    pub async fn compile(&self, graph: &Graph, parent: Option<&Program>) -> Result<Program> {
        let (gpu, plan) = (&self.gpu, lower(graph, &self.target)?);
        let too_long =
            gpu.info.name.contains("llvmpipe") && plan.launches().any(|launch| launch.loops > LLVMPIPE_LOOPS);
        ensure!(
            !too_long,
            Device,
            "this software driver cuts long loops short, and would be wrong here; use the CPU"
        );
        gpu.pipelines.prepare(gpu, plan.launches().map(|launch| &launch.kernel).collect()).await?;
        self.upload(&plan).await?;
        let (program, outcome) = gpu.scoped(|| self.bind(graph, plan, parent));
        outcome.await.map(|()| program)
    }

    fn uploads(&self) -> std::sync::MutexGuard<'_, HashMap<Upload, Arc<Allocation>>> {
        self.uploads.lock().expect("nothing panics under this lock")
    }

    async fn upload(&self, plan: &Plan) -> Result<()> {
        let missing: Vec<_> =
            plan.uploads().into_iter().filter(|upload| !self.uploads().contains_key(*upload)).collect();
        // A few at a time, so that the host never holds a second copy of the model.
        for uploads in missing.chunks(32) {
            let packed: Vec<_> =
                uploads.par_iter().map(|upload| upload.pack(&*self.store, self.target.half)).collect();
            let (buffers, outcome) = self.gpu.scoped(|| {
                let buffers: Vec<_> =
                    packed.iter().map(|words| self.storage(4 * words.len(), Some(words))).collect();
                self.gpu.flush();
                buffers
            });
            outcome.await?;
            for (&upload, buffer) in uploads.iter().zip(buffers) {
                self.uploads().entry(upload.clone()).or_insert(buffer);
            }
        }
        Ok(())
    }

    fn storage(&self, bytes: usize, contents: Option<&[u32]>) -> Arc<Allocation> {
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC;
        let allocation = match self.guarded {
            true => self.gpu.upload(&vec![POISON; (bytes + GUARD_BYTES) / 4], usage),
            false => self.gpu.allocate(bytes, usage),
        };
        if let Some(words) = contents {
            self.gpu.queue.write_buffer(&allocation.buffer, 0, bytemuck::cast_slice(words));
        }
        allocation
    }

    fn bind(&self, graph: &Graph, plan: Plan, parent: Option<&Program>) -> Program {
        let assignment = plan.assign(graph, !self.guarded);
        let mut named = parent.map(|parent| parent.named.clone()).unwrap_or_default();
        let mut buffers = HashMap::new();
        for (slot, buffer) in assignment.buffer_of.iter().enumerate() {
            let Some(buffer) = *buffer else { continue };
            let new = |contents| self.storage(assignment.sizes[buffer], contents);
            buffers.entry(buffer).or_insert_with(|| match graph.tensors.get(slot) {
                Some(&(tensor, Role::Named(ref name))) => {
                    let layout = Layout::of(tensor, self.target.half);
                    let create = || Named { allocation: new(None), layout, rows: tensor.rows() };
                    named.entry(name.clone()).or_insert_with(create).allocation.clone()
                }
                Some((tensor, Role::Constant(weight))) => {
                    let words = Layout::of(*tensor, self.target.half).pack(&weight.values(&*self.store));
                    self.storage(4 * words.len(), Some(&words))
                }
                _ => new(None),
            });
        }

        // A launch that is too large for one dispatch, or too long for one submission, is cut into pieces.
        let budget = if self.target.capabilities.large { 2e11 } else { 3e10 };
        let pieces = plan.launches().enumerate().flat_map(|(index, launch)| {
            let most = ((launch.groups as f64 * budget / cost(launch)) as usize).clamp(64, MAX_GROUPS);
            (0..launch.groups)
                .step_by(most)
                .map(move |first| (index, launch, first, most.min(launch.groups - first)))
        });
        let pieces: Vec<_> = pieces.collect();
        let mut params = vec![0; pieces.len() * PARAMS_BYTES / 4];
        for (words, &(_, launch, first, _)) in params.chunks_mut(PARAMS_BYTES / 4).zip(&pieces) {
            words[..launch.params.len()].copy_from_slice(&launch.params);
            words[0] = first as u32;
        }
        let params = self.gpu.upload(&params, BufferUsages::UNIFORM);

        let uploads = self.uploads();
        let dispatch = |(piece, &(index, launch, _, groups)): (usize, &(usize, &Launch, usize, usize))| {
            let (offset, size) = ((piece * PARAMS_BYTES) as u64, wgpu::BufferSize::new(PARAMS_BYTES as u64));
            let params =
                wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer: &params.buffer, offset, size });
            let tensors = launch.sources.iter().map(|source| match source {
                Source::Slot(slot) => &buffers[&assignment.buffer_of[*slot].expect("a launch uses it")],
                Source::Upload(upload) => &uploads[upload],
            });
            let resources =
                [params].into_iter().chain(tensors.map(|tensor| tensor.buffer.as_entire_binding()));
            let entries: Vec<_> = (0..)
                .zip(resources)
                .map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource })
                .collect();
            let pipeline = self.gpu.pipelines.get(&launch.kernel);
            let descriptor =
                wgpu::BindGroupDescriptor { label: None, layout: &pipeline.layout, entries: &entries };
            let bind_group = self.gpu.device.create_bind_group(&descriptor);
            let load = cost(launch) * groups as f64 / launch.groups as f64 / budget;
            Dispatch { pipeline: pipeline.pipeline, bind_group, groups: groups as u32, launch: index, load }
        };
        let dispatches = pieces.iter().enumerate().map(dispatch).collect();
        Program::new(self.gpu.clone(), plan, dispatches, named, buffers.into_values().collect(), params)
    }
}
