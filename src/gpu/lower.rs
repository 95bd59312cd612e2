//! Lowers a graph to launches, without touching a device.

mod attend;
mod ops;
mod pass;
mod projection;
mod sequence;
#[cfg(feature = "train")]
mod training;

use std::collections::BTreeSet;

use super::launch::{Element, Launch, Source, Upload};
use super::layout::{Layout, octets};
use super::variants::{Capabilities, Variant, Winners};
use crate::Result;
use crate::error::ensure;
use crate::graph::{Attend, Columns, Graph, Kind, Op, Remember, Tensor, Weight};

/// Everything besides the graph that decides its launches.
#[derive(Clone, Debug)]
pub struct Target {
    pub capabilities: Capabilities,
    pub half: bool,
    pub winners: Winners,
    /// Variants that override the defaults and the `winners`, wherever they can run. Timing and the checks set them.
    pub forced: Vec<Variant>,
}

impl Target {
    pub fn new(capabilities: Capabilities, half: bool) -> Self {
        Self { capabilities, half, winners: Winners::new(), forced: vec![] }
    }
}

/// A graph's launches, in order, and the sizes of the tensors (*slots*) that they bind.
#[derive(Debug, Default)]
pub struct Plan {
    /// Runs once before the body, however often that repeats. In the decoder it embeds the first window.
    pub prelude: Vec<Launch>,
    pub body: Vec<Launch>,
    /// Bytes of each slot: the graph's tensors, then temporaries.
    pub slots: Vec<usize>,
    /// Slots that one repeat of the body leaves for the next.
    pub carried: Vec<usize>,
    /// Every variant that could run at some site of this graph, for the tuner and the checks to try.
    pub candidates: BTreeSet<Variant>,
    /// For a pass of the decoder: its site's name, and the step variant that was used, followed by those worth timing
    /// against it.
    pub steps: Option<(String, Vec<Variant>)>,
}

impl Plan {
    pub fn launches(&self) -> impl Iterator<Item = &Launch> {
        self.prelude.iter().chain(&self.body)
    }
}

/// Threads in a workgroup of the decoder's kernels.
const ROW_THREADS: usize = 256;

struct Lowering<'a> {
    target: &'a Target,
    plan: Plan,
}

pub fn lower(graph: &Graph, target: &Target) -> Result<Plan> {
    let slots = graph.tensors.iter().map(|&(tensor, _)| Layout::of(tensor, target.half).bytes(tensor.rows()));
    let mut lowering = Lowering { target, plan: Plan { slots: slots.collect(), ..Plan::default() } };
    for op in &graph.ops {
        let head_width = match op {
            Op::Attention(op) => op.out.channels / op.heads,
            Op::Remember(Remember { cache, .. }) | Op::Attend(Attend { cache, .. }) => cache.head_width(),
            #[cfg(feature = "train")]
            Op::Training(crate::graph::training::Training::Attention { op, .. }) => {
                op.out.channels / op.heads
            }
            _ => continue,
        };
        let supported = head_width % 8 == 0 && head_width <= 128;
        ensure!(
            supported,
            Device,
            "GPU kernels need heads of 8, 16, … 128 channels, not {head_width}; use the CPU"
        );
    }

    match &graph.ops[..] {
        [Op::Embed(embed), blocks @ .., Op::Sample(sample)] => lowering.pass(embed, blocks, sample),
        ops => {
            let typical = graph.typical.as_ref().map_or(ops, |typical| &typical.ops);
            ops.iter().zip(typical).for_each(|(op, typical)| lowering.op(op, typical));
        }
    }

    let (plan, limit) = (lowering.plan, target.capabilities.binding_bytes);
    for source in plan.launches().flat_map(|launch| &launch.sources) {
        let bytes = match source {
            Source::Slot(slot) => plan.slots[*slot],
            Source::Upload(upload) => upload.bytes(target.half),
        };
        ensure!(
            bytes <= limit,
            OutOfMemory,
            "a tensor needs {} MiB, and bindings hold {}",
            bytes >> 20,
            limit >> 20
        );
    }
    Ok(plan)
}

impl Lowering<'_> {
    /// Picks a site's variant: a forced or tuned one if it is among `candidates`, or else the first, the default.
    fn choose(&mut self, site: String, candidates: Vec<Variant>) -> (String, Variant) {
        let (site, wish) = self.wish(site, |wish| candidates.contains(wish));
        self.plan.candidates.extend(&candidates);
        (site, wish.unwrap_or(candidates[0]))
    }

    /// The site's full name, and the forced or tuned variant that `suits` it.
    fn wish(&self, site: String, suits: impl Fn(&Variant) -> bool) -> (String, Option<Variant>) {
        let site = format!("{site} {}", if self.target.half { "f16" } else { "f32" });
        let wish = self.target.forced.iter().chain(self.target.winners.get(&site)).copied().find(suits);
        (site, wish)
    }

    fn temporary(&mut self, bytes: usize) -> usize {
        self.plan.slots.push(bytes);
        self.plan.slots.len() - 1
    }

    fn tensor(&self, tensor: Tensor) -> (Source, Element) {
        let element = match tensor.kind {
            Kind::Raw => Element::Float,
            Kind::Compact | Kind::Cache if self.target.half => Element::HalfOctet,
            _ => Element::Octet,
        };
        (Source::Slot(tensor.id), element)
    }

    fn matrix(&self, weight: &Weight, taps: usize) -> (Source, Element) {
        let element = if self.target.half { Element::HalfOctet } else { Element::Octet };
        (Source::Upload(Upload::Matrix { weight: weight.clone(), taps }), element)
    }

    fn bytes(&self, tensors: &[Tensor]) -> usize {
        tensors.iter().map(|tensor| self.plan.slots[tensor.id]).sum()
    }

    fn weight_bytes(&self, weight: &Weight) -> usize {
        Layout::padded(weight.columns, self.target.half).bytes(weight.rows)
    }
}

/// Writes a count that grows with the batch into a site's name. It is rounded up to a power of two, so that nearby
/// batch sizes share their tuning.
fn about(count: usize) -> String {
    format!("~{}", count.next_power_of_two())
}

fn vectors(vectors: &[&Weight]) -> (Source, Element) {
    (Source::Upload(Upload::Vectors(vectors.iter().copied().cloned().collect())), Element::Octet)
}

fn slot_as(tensor: Tensor, element: Element) -> (Source, Element) {
    (Source::Slot(tensor.id), element)
}

/// Two parameters that locate some columns within a tensor: its row length and their offset, both in octets.
fn placement([stride, start]: [&'static str; 2], columns: Columns) -> [(&'static str, usize); 2] {
    [(stride, octets(columns.tensor.channels)), (start, columns.start / 8)]
}
