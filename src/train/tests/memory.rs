//! What training asks of a GPU's memory, from its plans alone.

use super::net;
use crate::ModelFile;
use crate::gpu::lower::{Target, lower};
use crate::gpu::variants::Capabilities;
use crate::graph::Graph;
use crate::tasks::even_share;
use crate::train::learner::Course;

const LARGE: Capabilities = Capabilities { large: true, binding_bytes: 2 << 30, ..Capabilities::BASELINE };

fn course(file: &ModelFile) -> Course<'_> {
    Course { net: net(file), length: 500, dropout: 0.1 }
}

/// Pictures at a time, and the megabytes of the buffers in the plan.
fn planned(name: &str, capabilities: Capabilities) -> (usize, usize) {
    let (file, target) = (ModelFile::generated(name).unwrap(), Target::new(capabilities, false));
    let together = even_share(32, course(&file).most_pictures(Some(capabilities)));
    let derived = course(&file).derive(together);
    let bytes = |graph: &Graph| {
        let plan = lower(graph, &target).unwrap();
        let uploads = plan.uploads().into_iter().map(|upload| upload.bytes(false));
        plan.assign(graph, true).sizes.iter().sum::<usize>() + uploads.sum::<usize>()
    };
    // Two of the update's four tensors for each weight are shared with the other graph.
    (together, (bytes(&derived.gradients) + bytes(&derived.update) / 2) / 1_000_000)
}

#[test]
fn the_default_model_plans_for_under_3_gb() {
    for name in ["resnet-640", "resnetc-640", "vit-b-640", "vit-l-640", "resnet-1333"] {
        println!(
            "{name}: {:?} on a large GPU, {:?} on a small one",
            planned(name, LARGE),
            planned(name, Capabilities::BASELINE)
        );
    }
    assert!([LARGE, Capabilities::BASELINE].iter().all(|&gpu| planned("resnet-640", gpu).1 < 3000));
}
