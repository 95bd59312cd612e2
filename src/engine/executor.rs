//! One face for both executors.

use std::sync::Arc;

use crate::graph::{Graph, Store};
use crate::{Result, cpu, gpu};

#[derive(Clone)]
pub enum Executor {
    Cpu(Arc<cpu::Executor>),
    Gpu(gpu::Executor),
}

pub enum Program {
    Cpu(cpu::Program),
    Gpu(Box<gpu::Program>),
}

impl Executor {
    pub fn cpu(store: Arc<dyn Store>) -> Self {
        Self::Cpu(Arc::new(cpu::Executor::new(store)))
    }

    pub fn gpu(&self) -> Option<&gpu::Executor> {
        if let Self::Gpu(executor) = self { Some(executor) } else { None }
    }

    /// Named tensors that `parent` also has are shared with it.
    pub async fn compile(&self, graph: &Graph, parent: Option<&Program>) -> Result<Program> {
        Ok(match self {
            Self::Cpu(executor) => Program::Cpu(executor.compile(graph, parent.and_then(Program::cpu))),
            Self::Gpu(executor) => {
                Program::Gpu(Box::new(executor.compile(graph, parent.and_then(Program::gpu)).await?))
            }
        })
    }
}

impl Program {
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
        match self {
            Self::Cpu(program) => program.write(name, offset, bytemuck::cast_slice(values)),
            Self::Gpu(program) => program.write(name, offset, bytemuck::cast_slice(values)),
        }
    }

    /// Runs the graph `times` over. On a GPU this only queues the work.
    pub async fn run(&mut self, times: usize) -> Result<()> {
        match self {
            Self::Cpu(program) => program.run(times),
            Self::Gpu(program) => program.run(times).await?,
        }
        Ok(())
    }

    pub async fn read<T: bytemuck::Pod>(&mut self, name: &str) -> Result<Vec<T>> {
        let values = match self {
            Self::Cpu(program) => program.read(name),
            Self::Gpu(program) => program.read(name).await?,
        };
        Ok(bytemuck::cast_slice(&values).to_vec())
    }

    /// Waits for queued work.
    pub async fn finish(&mut self) -> Result<()> {
        match self {
            Self::Cpu(_) => Ok(()),
            Self::Gpu(program) => program.finish().await,
        }
    }
}
