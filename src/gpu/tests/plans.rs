//! What the published models would ask of a GPU, from their plans alone.

use std::collections::{HashMap, HashSet};

use crate::checkpoint::catalog;
use crate::gpu::lower::{Target, lower};
use crate::gpu::variants::Capabilities;
use crate::graph::{Graph, Role};
use crate::nets::Architecture;
use crate::nets::decoder::{self, Decoding};
use crate::nets::detr;
use crate::published;

fn architecture(name: &str) -> Architecture {
    catalog::find(name).unwrap().manifest().family.architecture()
}

fn targets() -> impl Iterator<Item = Target> {
    [false, true].into_iter().map(|large| {
        Target::new(Capabilities { large, workgroup_bytes: 32 << 10, ..Capabilities::BASELINE }, true)
    })
}

/// Weights and named tensors count once, however many graphs share them.
fn megabytes(graphs: &[Graph], target: &Target) -> usize {
    let (mut uploads, mut named, mut scratch) = (HashSet::new(), HashMap::new(), 0);
    for graph in graphs {
        let plan = lower(graph, target).unwrap();
        uploads.extend(plan.uploads().into_iter().cloned());
        scratch += plan.assign(graph, true).sizes.iter().sum::<usize>();
        for (tensor, role) in &graph.tensors {
            if let Role::Named(name) = role {
                scratch -= plan.slots[tensor.id];
                named.insert(name, plan.slots[tensor.id]);
            }
        }
    }
    (uploads.iter().map(|upload| upload.bytes(target.half)).sum::<usize>()
        + named.values().sum::<usize>()
        + scratch)
        / 1_000_000
}

#[test]
fn every_model_fits_128_mib_bindings() {
    for (model, half) in published().iter().flat_map(|model| [(model, false), (model, true)]) {
        for graph in model.manifest().family.architecture().graphs() {
            lower(&graph, &Target::new(Capabilities::BASELINE, half))
                .unwrap_or_else(|error| panic!("{}: {error}", model.name));
        }
    }
}

#[test]
fn the_default_model_takes_21_dispatches_a_pass() {
    let Architecture::Pix2seq(model) = architecture("resnet-640") else { panic!() };
    for (target, window) in targets().flat_map(|target| [1, 2, 4, 8].map(|window| (target.clone(), window))) {
        let pass = decoder::pass(&model, Decoding { window, ..Decoding::single(501) });
        assert_eq!(lower(&pass, &target).unwrap().body.len(), 21);
    }
}

#[test]
fn memory_is_within_its_budgets() {
    for target in targets() {
        assert!(megabytes(&architecture("resnet-640").graphs(), &target) <= 200);
        assert!(megabytes(&architecture("vit-l-1333").graphs(), &target) <= 1300);

        let Architecture::Pix2seq(model) = architecture("multitask-640") else { panic!() };
        let (detection, masks) = (
            architecture("multitask-640").graphs(),
            Decoding { images: 1, per_image: 80, length: 262, window: 1 },
        );
        let both = [detection.clone(), vec![decoder::pass(&model, masks)]].concat();
        assert!(megabytes(&both, &target) - megabytes(&detection, &target) < 600);
    }
}

#[test]
fn detr_needs_the_same_pipelines_at_every_size() {
    let Architecture::Detr(model) = architecture("detr-resnet-50") else { panic!() };
    for target in targets() {
        let kernels = |size| {
            lower(&detr::detr(&model, size), &target)
                .unwrap()
                .body
                .into_iter()
                .map(|launch| launch.kernel)
                .collect::<HashSet<_>>()
        };
        assert!(
            [[1333, 800], [800, 800], [1, 1333], [333, 1333]]
                .into_iter()
                .all(|size| kernels(size) == kernels([800, 1066]))
        );
    }
}
