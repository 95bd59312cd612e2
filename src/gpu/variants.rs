//! The ways that an op can run on a device, and the default among them. `pix2seq-wgpu tune` times the rest.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// What kernels may use on one device.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    pub subgroups: bool,
    pub cooperative: Option<Cooperative>,
    pub workgroup_bytes: usize,
    pub workgroup_threads: usize,
    pub binding_bytes: usize,
    /// A card with its own memory, and so with many cores to fill.
    pub discrete: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Cooperative {
    /// A fragment's side.
    pub size: usize,
    /// The largest subgroup that the driver may choose.
    pub lanes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Variant {
    Tile(Tile),
    CooperativeTile(CooperativeTile),
    Attention,
    CooperativeAttention,
    /// A decoder step as matrix products, which read each weight once for the whole batch.
    MatrixStep,
    FusedStep(FusedStep),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Tile {
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    pub thread_rows: usize,
    pub slices: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CooperativeTile {
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    /// Subgroups down and across.
    pub warps: [usize; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FusedStep {
    /// Workgroups to each head of cross-attention. More than one costs a dispatch to merge them.
    pub key_splits: usize,
    /// The most workgroups for a fused MLP. With none, it is two dispatches split by columns.
    pub mlp_slices: Option<usize>,
}

/// The winner at each site, by the site's name.
pub type Winners = BTreeMap<String, Variant>;

/// Largest first. Each fits WebGPU's 16 KiB of workgroup memory.
const TILES: [Tile; 5] = [
    Tile { rows: 128, columns: 128, depth: 16, thread_rows: 8, slices: 1 },
    Tile { rows: 128, columns: 64, depth: 16, thread_rows: 8, slices: 1 },
    Tile { rows: 64, columns: 64, depth: 32, thread_rows: 4, slices: 1 },
    Tile { rows: 32, columns: 32, depth: 64, thread_rows: 4, slices: 4 },
    Tile { rows: 16, columns: 16, depth: 128, thread_rows: 2, slices: 16 },
];

const COOPERATIVE_TILES: [CooperativeTile; 4] = [
    CooperativeTile { rows: 128, columns: 128, depth: 32, warps: [2, 4] },
    CooperativeTile { rows: 128, columns: 64, depth: 32, warps: [2, 2] },
    CooperativeTile { rows: 64, columns: 64, depth: 64, warps: [2, 2] },
    CooperativeTile { rows: 32, columns: 32, depth: 128, warps: [2, 2] },
];

impl Variant {
    pub fn is_step(self) -> bool {
        matches!(self, Self::MatrixStep | Self::FusedStep(_))
    }

    pub fn is_cooperative(self) -> bool {
        matches!(self, Self::CooperativeTile(_) | Self::CooperativeAttention)
    }
}

impl Tile {
    pub fn threads(self) -> usize {
        self.rows / self.thread_rows * self.columns / 8 * self.slices
    }
}

impl CooperativeTile {
    pub fn threads(self, cooperative: Cooperative) -> usize {
        self.warps[0] * self.warps[1] * cooperative.lanes
    }

    fn workgroup_bytes(self, cooperative: Cooperative) -> usize {
        let operands = 2 * (self.rows * (self.depth + 8) + self.depth * (self.columns + 8));
        operands + 4 * self.warps[0] * cooperative.size * (self.columns + 4)
    }
}

/// The sizes of a decoder step that decide its plan.
#[derive(Clone, Copy)]
pub struct StepShape {
    pub sequences: usize,
    pub width: usize,
    pub hidden: usize,
    pub heads: usize,
    pub keys: usize,
}

/// Moves `default` to the front.
fn led_by(default: Variant, mut all: Vec<Variant>) -> Vec<Variant> {
    all.sort_by_key(|&variant| variant != default);
    all
}

impl Capabilities {
    /// What every WebGPU device has.
    pub const BASELINE: Self = Self {
        subgroups: false,
        cooperative: None,
        workgroup_bytes: 16 << 10,
        workgroup_threads: 256,
        binding_bytes: 128 << 20,
        discrete: false,
    };

    /// Workgroups needed to keep the device busy.
    pub fn cores(&self) -> usize {
        if self.discrete { 96 } else { 16 }
    }

    /// Candidates for a product, the default first: the largest tile that the output fills and that busies every core.
    pub fn tiles(&self, rows: usize, columns: usize, half: bool) -> Vec<Variant> {
        let fits = |tile: &CooperativeTile| {
            self.cooperative.filter(|_| half).is_some_and(|cooperative| {
                let threads = tile.threads(cooperative);
                threads <= self.workgroup_threads && tile.workgroup_bytes(cooperative) <= self.workgroup_bytes
            })
        };
        let cooperative = COOPERATIVE_TILES.into_iter().filter(fits);
        let cooperative: Vec<_> =
            cooperative.map(|t| (Variant::CooperativeTile(t), t.rows, t.columns)).collect();
        let plain = TILES.map(|tile| (Variant::Tile(tile), tile.rows, tile.columns));

        let family = if cooperative.is_empty() { &plain[..] } else { &cooperative };
        let suits = |&&(_, height, width): &&(Variant, usize, usize)| {
            height <= rows
                && width <= columns
                && rows.div_ceil(height) * columns.div_ceil(width) >= self.cores()
        };
        let default = family.iter().find(suits).unwrap_or(&family[family.len() - 1]).0;
        led_by(default, cooperative.iter().chain(&plain).map(|tile| tile.0).collect())
    }

    pub fn attentions(&self, head_width: usize, half: bool) -> Vec<Variant> {
        let fits = |cooperative: Cooperative| {
            let shape =
                head_width <= 64 && head_width.is_multiple_of(cooperative.size) && cooperative.lanes <= 64;
            half && shape && self.workgroup_bytes >= 28 << 10
        };
        let cooperative = self.cooperative.is_some_and(fits).then_some(Variant::CooperativeAttention);
        cooperative.into_iter().chain([Variant::Attention]).collect()
    }

    /// Candidates for a decoder step, the default first.
    pub fn steps(&self, shape: StepShape) -> Vec<Variant> {
        let StepShape { sequences, width, hidden, heads, keys } = shape;
        // Fused kernels hold the stream in workgroup memory, and unroll their loops over the weights.
        if width > 1024 || hidden > 8192 {
            return vec![Variant::MatrixStep];
        }
        let splits = [1, 2, 4, 8, 16].into_iter().filter(|&splits| splits <= keys);
        let fused = splits.flat_map(|key_splits| {
            [Some(16), Some(32), None]
                .map(|mlp_slices| Variant::FusedStep(FusedStep { key_splits, mlp_slices }))
        });

        // A fused step reads the weights once per sequence, from cache; that pays while dispatches cost more.
        let few = if self.discrete { sequences * width * width <= 32 * 256 * 256 } else { sequences <= 2 };
        let idle_cores = (self.cores() / (sequences * heads)).max(1);
        let key_splits = keys.div_ceil(512).min(idle_cores).next_power_of_two().min(16);
        let mlp_slices = match (self.discrete && sequences <= 2, width <= 256) {
            (true, true) => Some(32),
            (true, false) => None,
            (false, _) => Some(16),
        };
        let default =
            if few { Variant::FusedStep(FusedStep { key_splits, mlp_slices }) } else { Variant::MatrixStep };
        led_by(default, fused.chain([Variant::MatrixStep]).collect())
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tile(tile) => write!(f, "plain {}x{}x{}", tile.rows, tile.columns, tile.depth),
            Self::CooperativeTile(tile) => {
                write!(f, "cooperative {}x{}x{}", tile.rows, tile.columns, tile.depth)
            }
            Self::Attention => write!(f, "plain"),
            Self::CooperativeAttention => write!(f, "cooperative"),
            Self::MatrixStep => write!(f, "matrix step"),
            Self::FusedStep(FusedStep { key_splits, mlp_slices }) => {
                let mlp = mlp_slices.map_or("by columns".to_owned(), |slices| format!("in {slices}"));
                write!(f, "fused step, keys in {key_splits}, MLP {mlp}")
            }
        }
    }
}
