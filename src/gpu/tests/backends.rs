//! Every shader variant, translated for every back end under the capabilities that the back end has.
//! The results stay in `target/tmp/shaders`, where `tools/check-shaders` gives them to other compilers.

use std::collections::{BTreeMap, HashSet};

use crate::ModelFile;
use crate::checkpoint::catalog;
use crate::checksum::checksum;
use crate::gpu::launch::Kernel;
use crate::gpu::lower::{Target, lower};
use crate::gpu::variants::{Capabilities, Cooperative};
use crate::nets::Architecture;
use crate::nets::decoder::{self, Decoding};
use crate::runtime::cases::Case;
use naga::back::{hlsl, msl, spv};
use naga::valid::{Capabilities as Allowed, ModuleInfo, ValidationFlags, Validator};
use naga::{AddressSpace, Module, ResourceBinding, ShaderStage};
use rayon::prelude::*;

/// Every variant of every family and of the default model, and the defaults of the other architectures.
fn kernels(capabilities: Capabilities) -> HashSet<Kernel> {
    let graphs = |name: &str| catalog::find(name).unwrap().manifest().family.architecture().graphs();
    let windowed = |name: &str, images, window| {
        let Architecture::Pix2seq(model) = catalog::find(name).unwrap().manifest().family.architecture()
        else {
            panic!()
        };
        decoder::pass(&model, Decoding { images, window, ..Decoding::single(501) })
    };
    let families = Case::families().into_iter().map(|(_, case)| case.graph);
    #[cfg(feature = "train")]
    let families = families.chain(Case::training_families().into_iter().map(|(_, case)| case.graph));
    let varied: Vec<_> = families.chain(graphs("resnet-640")).chain([windowed("resnet-640", 1, 8)]).collect();
    let windows =
        vec![windowed("resnet-640", 1, 16), windowed("vit-b-640", 1, 8), windowed("vit-b-640", 8, 4)];
    let others = ["resnetc-1333", "multitask-640", "vit-l-1333", "detr-resnet-50"].map(graphs).concat();
    let others = [others, windows, ModelFile::shapes().manifest.family.architecture().graphs()].concat();
    // Training's attention at the narrowest head, the widest published one and the widest of all.
    #[cfg(feature = "train")]
    let others =
        [others, [8, 64, 128].map(|width| Case::attention_gradient([1, 9], None, [2, width]).graph).into()]
            .concat();

    let mut kernels = HashSet::new();
    for target in [false, true].map(|half| Target::new(capabilities, half)) {
        let forced = varied.iter().flat_map(|graph| {
            lower(graph, &target).unwrap().candidates.into_iter().map(move |v| (graph, vec![v]))
        });
        for (graph, forced) in forced.chain(varied.iter().chain(&others).map(|graph| (graph, vec![]))) {
            let plan = lower(graph, &Target { forced, ..target.clone() }).unwrap();
            kernels.extend(plan.launches().map(|launch| launch.kernel.clone()));
        }
    }
    kernels
}

type Translate = fn(&Module, &ModuleInfo, &Kernel) -> Vec<u8>;

fn translate_all(
    backend: &str,
    extension: &str,
    capabilities: Capabilities,
    allowed: Allowed,
    translate: Translate,
) {
    let target = std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into());
    let folder = std::path::Path::new(&target).join("tmp/shaders").join(backend);
    _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder).unwrap();
    let kernels = kernels(capabilities);
    assert!(kernels.len() > 100);
    kernels.par_iter().for_each(|kernel| {
        let source = kernel.wgsl();
        let module = naga::front::wgsl::parse_str(&source)
            .unwrap_or_else(|error| panic!("{}", error.emit_to_string(&source)));
        let info = Validator::new(ValidationFlags::all(), allowed).validate(&module);
        let info = info.unwrap_or_else(|error| panic!("{}", error.emit_to_string(&source)));

        let used =
            module.global_variables.iter().filter(|(handle, _)| !info.get_entry_point(0)[*handle].is_empty());
        let shared = used.filter(|(_, variable)| variable.space == AddressSpace::WorkGroup);
        let bytes: u32 = shared
            .map(|(_, variable)| module.types[variable.ty].inner.size(module.to_ctx()).next_multiple_of(16))
            .sum();
        assert!(
            bytes as usize <= capabilities.workgroup_bytes,
            "{kernel:?} takes {bytes} bytes of workgroup memory"
        );
        assert!(kernel.threads <= capabilities.workgroup_threads && kernel.tensors.len() <= 8, "{kernel:?}");

        let has_fixed_lanes = capabilities.cooperative.is_some_and(|c| c.lanes == capabilities.least_lanes);
        assert!(!(has_fixed_lanes && source.contains("coopLoad") && source.contains("@builtin(subgroup")));

        let name =
            format!("{}-{:08x}.{extension}", kernel.shader.replace('/', "-"), checksum(source.as_bytes()));
        std::fs::write(folder.join(name), translate(&module, &info, kernel)).unwrap();
    });
}

fn native(cooperative: Option<Cooperative>, workgroup_kib: usize) -> Capabilities {
    let workgroup_bytes = workgroup_kib << 10;
    Capabilities {
        subgroups: true,
        cooperative,
        workgroup_bytes,
        workgroup_threads: 1024,
        least_lanes: 8,
        large: true,
        ..Capabilities::BASELINE
    }
}

const TENSOR_CORES: Allowed =
    Allowed::SUBGROUP.union(Allowed::SHADER_FLOAT16).union(Allowed::COOPERATIVE_MATRIX);

fn bindings(kernel: &Kernel) -> impl Iterator<Item = ResourceBinding> {
    (0..=kernel.tensors.len() as u32).map(|binding| ResourceBinding { group: 0, binding })
}

fn spirv(module: &Module, info: &ModuleInfo, _: &Kernel) -> Vec<u8> {
    let options = spv::Options {
        lang_version: (1, 3),
        force_loop_bounding: false,
        emit_int_div_checks: false,
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        ..Default::default()
    };
    let entry = spv::PipelineOptions { shader_stage: ShaderStage::Compute, entry_point: "main".into() };
    bytemuck::cast_slice(&spv::write_vec(module, info, &options, Some(&entry)).unwrap()).to_vec()
}

fn metal(module: &Module, info: &ModuleInfo, kernel: &Kernel) -> Vec<u8> {
    let target = |binding: ResourceBinding| {
        (
            binding,
            msl::BindTarget { buffer: Some(binding.binding as u8), mutable: true, ..Default::default() },
        )
    };
    let resources = msl::EntryPointResources {
        resources: bindings(kernel).map(target).collect(),
        sizes_buffer: Some(20),
        ..Default::default()
    };
    let per_entry_point_map = BTreeMap::from([("main".to_owned(), resources)]);
    let options = msl::Options {
        lang_version: (2, 4),
        per_entry_point_map,
        fake_missing_bindings: false,
        ..Default::default()
    };
    let (source, translation) = msl::write_string(module, info, &options, &Default::default()).unwrap();
    translation.entry_point_names[0].as_ref().unwrap();
    source.into_bytes()
}

fn direct3d(shader_model: hlsl::ShaderModel, module: &Module, info: &ModuleInfo) -> Vec<u8> {
    let options = hlsl::Options {
        shader_model,
        force_loop_bounding: false,
        restrict_indexing: false,
        zero_initialize_workgroup_memory: false,
        ..Default::default()
    };
    let mut source = String::new();
    let reflection =
        hlsl::Writer::new(&mut source, &options, &Default::default()).write(module, info, None).unwrap();
    reflection.entry_point_names[0].as_ref().unwrap();
    source.into_bytes()
}

#[test]
fn vulkan() {
    translate_all("vulkan", "spv", native(None, 32), Allowed::SUBGROUP, spirv);
    for (vendor, lanes, workgroup_kib) in [("nvidia", 32, 48), ("amd", 64, 64)] {
        let capabilities = native(Some(Cooperative { size: 16, lanes }), workgroup_kib);
        let capabilities = Capabilities { least_lanes: 32, sinks_loads: vendor == "amd", ..capabilities };
        translate_all(&format!("vulkan-{vendor}"), "spv", capabilities, TENSOR_CORES, spirv);
    }
}

#[test]
fn metal_with_8x8_matrices() {
    translate_all(
        "metal",
        "metal",
        Capabilities {
            least_lanes: 32,
            large: false,
            few_registers: true,
            ..native(Some(Cooperative { size: 8, lanes: 32 }), 32)
        },
        TENSOR_CORES,
        metal,
    );
}

#[test]
fn dx12_with_fxc() {
    let capabilities = Capabilities { subgroups: false, ..native(None, 32) };
    translate_all("fxc", "hlsl", capabilities, Allowed::empty(), |module, info, _| {
        direct3d(hlsl::ShaderModel::V5_1, module, info)
    });
}

#[test]
fn dx12_with_dxc() {
    translate_all("dxc", "hlsl", native(None, 32), Allowed::SUBGROUP, |module, info, _| {
        direct3d(hlsl::ShaderModel::V6_2, module, info)
    });
}

#[test]
fn webgpu() {
    translate_all("webgpu", "wgsl", Capabilities::BASELINE, Allowed::empty(), |_, _, kernel| {
        kernel.wgsl().into_bytes()
    });
}
