//! Compiles each kernel once per device.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Mutex;

use rayon::prelude::*;

use super::launch::Kernel;
use super::{Gpu, shaders};
use crate::checksum::checksum;
use crate::{Error, Result};

/// Set it to keep wgpu's bounds checks, loop bounds and zeroed workgroup memory.
const CHECKS_VARIABLE: &str = "PIX2SEQ_SHADER_CHECKS";
/// Set it to a folder, which gets the WGSL of every variant that is compiled.
const DUMP_VARIABLE: &str = "PIX2SEQ_DUMP_SHADERS";

#[derive(Clone)]
pub struct Pipeline {
    pub pipeline: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
}

pub struct Pipelines {
    compiled: Mutex<HashMap<Kernel, Pipeline>>,
    driver_cache: Option<wgpu::PipelineCache>,
    checked: bool,
}

impl Pipelines {
    pub(super) fn new(device: &wgpu::Device, saved: Option<&[u8]>) -> Self {
        let descriptor = wgpu::PipelineCacheDescriptor { label: None, data: saved, fallback: true };
        // SAFETY: `saved` came from `get_data`, and its checksum was verified when it was read back.
        let create = || unsafe { device.create_pipeline_cache(&descriptor) };
        let driver_cache = device.features().contains(wgpu::Features::PIPELINE_CACHE).then(create);
        Self {
            compiled: Mutex::default(),
            driver_cache,
            checked: std::env::var_os(CHECKS_VARIABLE).is_some(),
        }
    }

    fn compiled(&self) -> std::sync::MutexGuard<'_, HashMap<Kernel, Pipeline>> {
        self.compiled.lock().expect("nothing panics under this lock")
    }

    pub fn count(&self) -> usize {
        self.compiled().len()
    }

    pub fn save(&self) -> Option<Vec<u8>> {
        self.driver_cache.as_ref()?.get_data()
    }

    pub(super) fn get(&self, kernel: &Kernel) -> Pipeline {
        self.compiled()[kernel].clone()
    }

    /// Compiles the kernels that are new, on all cores.
    pub(super) async fn prepare(&self, gpu: &Gpu, mut kernels: HashSet<&Kernel>) -> Result<()> {
        kernels.retain(|kernel| !self.compiled().contains_key(*kernel));
        let compile = |kernel: &Kernel| (kernel.clone(), self.compile(gpu, kernel, kernel.wgsl()));
        for (kernel, pipeline) in kernels.into_par_iter().map(compile).collect::<Vec<_>>() {
            let pipeline = pipeline.await?;
            self.compiled().insert(kernel, pipeline);
        }
        Ok(())
    }

    /// Compiles at once. The future only waits for the outcome, which a browser gives later.
    pub(super) fn compile(
        &self,
        gpu: &Gpu,
        kernel: &Kernel,
        wgsl: String,
    ) -> impl Future<Output = Result<Pipeline>> + use<> {
        let (shader, dumped) = (kernel.shader, dump(kernel.shader, &wgsl));
        let ((module, pipeline), outcome) = gpu.scoped(|| self.create(&gpu.device, kernel, &wgsl));
        async move {
            dumped?;
            let Err(error) = outcome.await else { return Ok(pipeline) };
            let messages = module.get_compilation_info().await.messages;
            let is_error = |message: &_| {
                matches!(
                    message,
                    wgpu::CompilationMessage { message_type: wgpu::CompilationMessageType::Error, .. }
                )
            };
            let located = messages.into_iter().filter(is_error).find_map(|message| {
                let place = shaders::origin(&wgsl, message.location?.line_number)?;
                Some(Error::Device(format!(
                    "the {shader} kernel does not compile, at {place}:\n{}",
                    message.message.trim()
                )))
            });
            Err(located.unwrap_or(error))
        }
    }

    fn create(&self, device: &wgpu::Device, kernel: &Kernel, wgsl: &str) -> (wgpu::ShaderModule, Pipeline) {
        let label = Some(kernel.shader);
        let source = wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Wgsl(wgsl.into()) };
        let checks = if self.checked {
            wgpu::ShaderRuntimeChecks::checked()
        } else {
            wgpu::ShaderRuntimeChecks::unchecked()
        };
        // SAFETY: kernels clamp every index to the sizes that lowering took from the same graph as their buffers,
        // and every loop advances toward a bound. The two indices that come from data are checked on the host:
        // prompts and drafts lie within the vocabulary, and a cursor's last position within its sequence.
        let module = unsafe { device.create_shader_module_trusted(source, checks) };

        let storage = kernel
            .tensors
            .iter()
            .map(|tensor| wgpu::BufferBindingType::Storage { read_only: !tensor.writable });
        let entry = |(binding, ty)| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
            count: None,
        };
        let entries: Vec<_> =
            (0..).zip([wgpu::BufferBindingType::Uniform].into_iter().chain(storage)).map(entry).collect();
        let layout =
            device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });
        let layouts =
            wgpu::PipelineLayoutDescriptor { label, bind_group_layouts: &[Some(&layout)], immediate_size: 0 };
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&device.create_pipeline_layout(&layouts)),
            module: &module,
            entry_point: Some("main"),
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: self.checked,
            },
            cache: self.driver_cache.as_ref(),
        });
        (module, Pipeline { pipeline, layout })
    }
}

fn dump(shader: &str, wgsl: &str) -> Result<()> {
    let Some(folder) = std::env::var_os(DUMP_VARIABLE) else { return Ok(()) };
    let name = format!("{}-{:08x}.wgsl", shader.replace('/', "-"), checksum(wgsl.as_bytes()));
    let path = Path::new(&folder).join(name);
    std::fs::create_dir_all(&folder).and_then(|()| std::fs::write(&path, wgsl)).map_err(Error::io(&path))
}
