//! How much work to do at once. wgpu does not report a device's memory, so the budgets are modest,
//! and a batch shrinks if an allocation fails.

use std::sync::atomic::Ordering::Relaxed;

use super::Model;
use crate::checkpoint::Family;
use crate::graph::{Graph, Kind, Role};
use crate::nets::decoder::{self, Decoding};
use crate::tasks::even_share;
use crate::{Options, Task};

pub const MAX_BATCH: usize = 256;
const MAX_SEQUENCES: usize = 128;

/// Working memory for one picture or one sequence, in bytes.
struct WorkingMemory {
    total: usize,
    largest: usize,
}

impl Model {
    /// The batch size for `pictures` of them: as many as suit the model and the device, evened out over the run.
    pub fn batch_size(&self, pictures: usize, options: &Options) -> usize {
        let alone = options.wants(Task::Segment) || options.tile.is_some() || !self.file.writes_tokens();
        if alone { 1 } else { even_share(pictures, self.most_pictures()) }
    }

    pub(super) fn most_pictures(&self) -> usize {
        let (most, budget) = match self.engine.executor.gpu() {
            Some(executor) if executor.target.capabilities.large => (32, 3 << 30),
            Some(_) => (4, 512 << 20),
            None => (8, 1 << 30),
        };
        let fitting = || {
            self.fitting(self.working_memory(&self.engine.architecture.graphs(), |_| true), budget).min(most)
        };
        self.batch_ceiling.load(Relaxed).min(*self.suitable_batch.get_or_init(fitting))
    }

    /// The most sequences of this length to decode together over one picture.
    pub(crate) fn most_sequences(&self, length: usize) -> usize {
        let Family::Pix2Seq(model, _) = self.family() else { return 1 };
        // Default windows shrink as sequences are added, so they take no more room than `MAX_SEQUENCES` rows.
        let decoding = Decoding {
            window: self.window.unwrap_or(1),
            ..Decoding::single(length.clamp(1, model.max_length))
        };
        self.fitting(
            self.working_memory(&[decoder::pass(model, decoding)], |name| !name.starts_with("memory")),
            640 << 20,
        )
        .min(MAX_SEQUENCES)
    }

    /// Estimates working memory as the named tensors that `counts` accepts, plus three times the largest scratch
    /// tensor, for the scratch that is in use at once.
    fn working_memory(&self, graphs: &[Graph], counts: impl Fn(&str) -> bool) -> WorkingMemory {
        let is_half = |kind| {
            self.engine.executor.is_half()
                && (kind == Kind::Cache || (kind == Kind::Compact && self.device.is_gpu()))
        };
        let (mut named, mut scratch) = (std::collections::HashMap::new(), 0);
        for (tensor, role) in graphs.iter().flat_map(|graph| &graph.tensors) {
            let bytes = tensor.rows()
                * tensor.channels.next_multiple_of(4)
                * if is_half(tensor.kind) { 2 } else { 4 };
            match role {
                Role::Named(name) if counts(name) => _ = named.insert(name, bytes),
                Role::Scratch => scratch = bytes.max(scratch),
                _ => {}
            }
        }
        WorkingMemory {
            total: named.values().sum::<usize>() + 3 * scratch,
            largest: named.into_values().fold(scratch, usize::max),
        }
    }

    fn fitting(&self, memory: WorkingMemory, budget: usize) -> usize {
        let binding = self
            .engine
            .executor
            .gpu()
            .map_or(usize::MAX, |executor| executor.target.capabilities.binding_bytes);
        (budget / memory.total).min(binding / memory.largest).max(1)
    }
}
