//! A launch: one kernel over a number of workgroups, described without a device. It is the only list of the kernel's
//! bindings and parameters, and `shaders/common/prelude.wgsl` declares them from it.

use serde::Serialize;

use super::defines::{Define, Fragments};
use super::variants::{Capabilities, Cooperative, Variant};
use crate::graph::Weight;

/// The WGSL type of a binding's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub enum Element {
    Octet,
    HalfOctet,
    #[serde(rename = "vec4<f32>")]
    Quad,
    #[serde(rename = "f32")]
    Float,
    Record,
    Cursor,
    Sampler,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Declaration {
    pub name: &'static str,
    pub element: Element,
    pub writable: bool,
    /// The kernel only reads it, but it is bound as writable and given a store that never runs. That stops a compiler
    /// from moving its loads later; see [`Capabilities::sinks_loads`].
    pub pinned: bool,
}

/// All that a pipeline depends on; it is also the templates' context.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Kernel {
    pub shader: &'static str,
    pub threads: usize,
    pub subgroups: bool,
    pub tensors: Vec<Declaration>,
    pub params: Vec<&'static str>,
    #[serde(skip)]
    pub defines: Vec<Define>,
}

impl Kernel {
    pub fn is_cooperative(&self) -> bool {
        self.defines.iter().any(|define| matches!(define, Define::Fragments { .. }))
    }
}

/// Weights as they lie on the device.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Upload {
    /// `[depth in octets, columns]`: an octet is eight steps of one column's depth, and neighbouring columns adjoin.
    /// The depth is `taps` equal runs, each padded with zeros to whole octets, to line up with a convolution's input.
    Matrix { weight: Weight, taps: usize },
    /// Several vectors (biases, gains, shifts) in f32, end to end in one buffer, to save bindings.
    Vectors(Vec<Weight>),
}

#[derive(Clone, Debug)]
pub enum Source {
    /// A graph tensor's id, or a temporary numbered after them.
    Slot(usize),
    Upload(Upload),
}

#[derive(Clone, Debug)]
pub struct Launch {
    pub kernel: Kernel,
    pub sources: Vec<Source>,
    pub params: Vec<u32>,
    pub groups: usize,
    /// The shape, for profiles.
    pub label: String,
    /// For a launch that can be tuned: its site (the op, shape and precision, as a name) and the variant chosen there.
    pub choice: Option<(String, Variant)>,
    pub flops: usize,
    /// The fewest bytes that it must move.
    pub bytes: usize,
    /// An upper bound on the loop iterations of one thread, so that work which lavapipe would cut short is refused.
    pub loops: usize,
}

impl Launch {
    pub fn new(shader: &'static str, threads: usize, groups: usize) -> Self {
        let (tensors, params, defines) = (vec![], vec!["first_group"], vec![]);
        let kernel = Kernel { shader, threads, subgroups: false, tensors, params, defines };
        let (sources, params, label) = (vec![], vec![0], String::new());
        Self { kernel, sources, params, groups, label, choice: None, flops: 0, bytes: 0, loops: 0 }
    }

    fn bind(mut self, name: &'static str, (source, element): (Source, Element), writable: bool) -> Self {
        self.kernel.tensors.push(Declaration { name, element, writable, pinned: false });
        self.sources.push(source);
        self
    }

    pub fn reads(self, name: &'static str, binding: (Source, Element)) -> Self {
        self.bind(name, binding, false)
    }

    pub fn writes(self, name: &'static str, binding: (Source, Element)) -> Self {
        self.bind(name, binding, true)
    }

    pub fn pin_loads(&mut self, names: &[&str]) {
        for tensor in self.kernel.tensors.iter_mut().filter(|tensor| names.contains(&tensor.name)) {
            (tensor.writable, tensor.pinned) = (true, true);
        }
    }

    /// Values that are passed at run time, and so need no pipeline of their own.
    pub fn params(mut self, params: &[(&'static str, usize)]) -> Self {
        for &(name, value) in params {
            self.kernel.params.push(name);
            self.params.push(value as u32);
        }
        self
    }

    /// Values that are compiled in.
    pub fn define(mut self, define: Define) -> Self {
        self.kernel.defines.push(define);
        self
    }

    /// Lets the kernel use subgroup operations, if the device has them.
    pub fn subgroups(mut self, capabilities: Capabilities) -> Self {
        self.kernel.subgroups = capabilities.subgroups;
        self.define(Define::Shuffles { lanes: capabilities.shuffle_lanes() })
    }

    /// Lets the kernel use cooperative matrices, through `shaders/common/fragments.wgsl`.
    pub fn cooperative(self, capabilities: Capabilities) -> Self {
        let Cooperative { size, lanes } = capabilities.cooperative.expect("only offered where there are any");
        let fixed_lanes = (capabilities.least_lanes == lanes).then_some(lanes);
        self.define(Define::Fragments { fragments: Fragments { side: size, fixed_lanes } })
    }

    pub fn work(self, label: String, flops: usize, bytes: usize) -> Self {
        Self { label, ..self }.more_work(flops, bytes)
    }

    pub fn more_work(self, flops: usize, bytes: usize) -> Self {
        Self { flops: self.flops + flops, bytes: self.bytes + bytes, ..self }
    }

    pub fn loops(self, loops: usize) -> Self {
        Self { loops, ..self }
    }
}
