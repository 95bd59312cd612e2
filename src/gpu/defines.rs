//! The values that are compiled into a kernel. Each field is a variable of the same name in the shaders' templates.

use serde::Serialize;

use super::variants::{CooperativeTile, Tile};
use crate::graph::Activation;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(untagged)]
pub enum Define {
    Activation {
        activation: Activation,
    },
    /// How many neighbouring threads can always exchange values by shuffles.
    Shuffles {
        lanes: usize,
    },
    Fragments {
        fragments: Fragments,
    },
    Heads {
        heads: usize,
        head_width: usize,
    },
    /// A LayerNorm. `epsilon` is a WGSL literal.
    Norm {
        width: usize,
        epsilon: String,
    },

    Matmul {
        residual: bool,
        window: Option<Gather>,
    },
    Tile {
        tile: Tile,
    },
    CooperativeTile {
        tile: CooperativeTile,
    },
    Pool {
        size: usize,
        stride: usize,
    },
    /// The queries that a workgroup serves, and the keys that it takes at a time.
    AttentionTile {
        queries: usize,
        key_tile: usize,
        causal: bool,
    },
    /// Makes `matmul` a product of two tensors.
    #[cfg(feature = "train")]
    Operands {
        form: crate::graph::training::Form,
    },
    /// The rows that a workgroup owns, which are keys or else queries, and the other side's that it takes at a time.
    #[cfg(feature = "train")]
    AttentionGradient {
        head_width: usize,
        rows: usize,
        tile_rows: usize,
        owns_keys: bool,
    },

    /// The rows that a decoder kernel's workgroup serves, and the length of each in workgroup memory, in octets.
    Rows {
        rows: usize,
        input_octets: usize,
    },
    /// How many parts the residual stream is read in, and whether the kernel writes part 0 of the next stream.
    /// `shaders/common/stream.wgsl` explains the parts.
    Stream {
        parts: usize,
        carries: bool,
    },
    Weight {
        weight: Projection,
    },
    LastWeight {
        last_weight: Projection,
    },
    Source {
        source: RowSource,
    },
    Cache {
        causal: bool,
        remembers: bool,
    },
    /// How many workgroups divide a head's keys among them, and how many keys a thread loads at once.
    Keys {
        splits: usize,
        key_burst: usize,
    },
    Vocabulary {
        vocabulary: usize,
    },
    Embedding {
        width: usize,
        settles: bool,
    },
}

/// The shape of the cooperative matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Fragments {
    pub side: usize,
    /// The size of every subgroup, unless the driver may choose among several.
    pub fixed_lanes: Option<usize>,
}

/// How a convolution gathers its rows from a picture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Gather {
    pub size: usize,
    pub stride: usize,
    /// Whether the picture is unpadded f32, as a model's input is.
    pub pixels: bool,
    /// The length of one pixel: in values if `pixels`, and otherwise in octets.
    pub elements: usize,
}

/// What the `project` kernel multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum RowSource {
    Stream,
    Rows,
    /// Attention's partial results over `splits` ranges of keys, which the kernel merges as it reads them.
    Shares {
        splits: usize,
        heads: usize,
        head_width: usize,
    },
}

/// How a workgroup's threads divide its part of a weight, for `shaders/common/projection.wgsl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Projection {
    /// The size of the workgroup's part. The `all_` fields give that of the whole weight.
    pub depth_octets: usize,
    pub columns: usize,
    pub all_depth_octets: usize,
    pub all_columns: usize,
    /// The part's columns come in runs of this many, whose starts are `gap` apart. Fused self-attention has three runs:
    /// one head's queries, keys and values.
    pub run: usize,
    pub gap: usize,
    /// Columns to a thread.
    pub each: usize,
    /// Threads across the columns. `slices` such groups divide the depth.
    pub lanes: usize,
    pub slices: usize,
    /// Octets of depth that each thread covers. It loads `burst` of them at once.
    pub steps: usize,
    pub burst: usize,
}

impl Define {
    pub fn norm(width: usize, epsilon: f32) -> Self {
        Self::Norm { width, epsilon: format!("{epsilon:e}") }
    }
}
