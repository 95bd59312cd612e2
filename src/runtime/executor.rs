//! One interface over the CPU's executor, the GPU's, and the reference that they are tested against.

use std::sync::Arc;

use crate::graph::{Graph, Store};
use crate::{Result, cpu, gpu, reference};

#[derive(Clone)]
pub enum Executor {
    Reference(Arc<dyn Store>),
    Cpu(Arc<cpu::Executor>),
    Gpu(gpu::Executor),
}

pub enum Program {
    Reference(reference::Program),
    Cpu(cpu::Program),
    Gpu(Box<gpu::Program>),
}

/// A named tensor as it is after the work that was queued before.
pub enum Snapshot {
    Ready(Vec<f32>),
    Queued(gpu::Snapshot),
}

impl Executor {
    /// With `half`, the decoder's weights and caches are f16.
    pub fn cpu(store: Arc<dyn Store>, half: bool) -> Self {
        Self::Cpu(Arc::new(cpu::Executor::new(store, half)))
    }

    pub fn gpu(&self) -> Option<&gpu::Executor> {
        if let Self::Gpu(executor) = self { Some(executor) } else { None }
    }

    /// Whether it stores anything in f16.
    pub fn is_half(&self) -> bool {
        match self {
            Self::Reference(_) => false,
            Self::Cpu(executor) => executor.half,
            Self::Gpu(executor) => executor.target.half,
        }
    }

    /// The same weights and device, with graphs lowered differently. Only a GPU has a target to change.
    pub fn retargeted(&self, change: impl FnOnce(&mut gpu::lower::Target)) -> Self {
        let mut executor = self.clone();
        if let Self::Gpu(executor) = &mut executor {
            change(&mut executor.target);
        }
        executor
    }

    /// Named tensors that `parent` also has are shared with it.
    pub async fn compile(&self, graph: &Graph, parent: Option<&Program>) -> Result<Program> {
        Ok(match self {
            Self::Reference(store) => Program::Reference(reference::Program::new(
                graph,
                &**store,
                parent.and_then(Program::reference),
            )),
            Self::Cpu(executor) => Program::Cpu(executor.compile(graph, parent.and_then(Program::cpu))),
            Self::Gpu(executor) => {
                Program::Gpu(Box::new(executor.compile(graph, parent.and_then(Program::gpu)).await?))
            }
        })
    }
}

impl Program {
    fn reference(&self) -> Option<&reference::Program> {
        if let Self::Reference(program) = self { Some(program) } else { None }
    }

    fn cpu(&self) -> Option<&cpu::Program> {
        if let Self::Cpu(program) = self { Some(program) } else { None }
    }

    pub fn gpu(&self) -> Option<&gpu::Program> {
        if let Self::Gpu(program) = self { Some(program) } else { None }
    }

    pub fn gpu_mut(&mut self) -> Option<&mut gpu::Program> {
        if let Self::Gpu(program) = self { Some(program) } else { None }
    }

    /// Overwrites whole rows of a named tensor, starting `offset` values in.
    pub fn write<T: bytemuck::Pod>(&mut self, name: &str, offset: usize, values: &[T]) {
        let values = bytemuck::cast_slice(values);
        match self {
            Self::Reference(program) => program.write(name, offset, values),
            Self::Cpu(program) => program.write(name, offset, values),
            Self::Gpu(program) => program.write(name, offset, values),
        }
    }

    /// Runs the graph `times` over. On a GPU this only queues the work.
    pub async fn run(&mut self, times: usize) -> Result<()> {
        match self {
            Self::Reference(program) => program.run(times),
            Self::Cpu(program) => program.run(times),
            Self::Gpu(program) => program.run(times).await?,
        }
        Ok(())
    }

    /// Waits for all queued work.
    pub async fn read<T: bytemuck::Pod>(&mut self, name: &str) -> Result<Vec<T>> {
        let snapshot = self.snapshot(name);
        self.receive(name, snapshot).await
    }

    pub fn snapshot(&mut self, name: &str) -> Snapshot {
        match self {
            Self::Reference(program) => Snapshot::Ready(program.read(name)),
            Self::Cpu(program) => Snapshot::Ready(program.read(name)),
            Self::Gpu(program) => Snapshot::Queued(program.snapshot(name)),
        }
    }

    /// Waits only for the work that was queued before the snapshot.
    pub async fn receive<T: bytemuck::Pod>(&mut self, name: &str, snapshot: Snapshot) -> Result<Vec<T>> {
        let values = match snapshot {
            Snapshot::Ready(values) => values,
            Snapshot::Queued(snapshot) => {
                self.gpu_mut().expect("its own snapshot").receive(name, snapshot).await?
            }
        };
        Ok(bytemuck::cast_slice(&values).to_vec())
    }

    /// Gives up a snapshot without waiting for it.
    pub fn discard(&mut self, snapshot: Snapshot) {
        if let (Self::Gpu(program), Snapshot::Queued(snapshot)) = (self, snapshot) {
            program.recycle(snapshot);
        }
    }

    /// Reports any error in the writes so far, without waiting for them.
    pub async fn confirm(&mut self) -> Result<()> {
        match self.gpu_mut() {
            Some(program) => program.confirm().await,
            None => Ok(()),
        }
    }

    /// Waits for queued work.
    pub async fn finish(&mut self) -> Result<()> {
        match self.gpu_mut() {
            Some(program) => program.finish().await,
            None => Ok(()),
        }
    }
}
