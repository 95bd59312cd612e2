//! Variants, the ways that an op can run on a device, and the default among them. `pix2seq-wgpu tune` times the rest,
//! and keeps a winner for each *site*: one kind of op at one shape and precision.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::steps::RowStep;

/// What kernels may use on one device.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    pub subgroups: bool,
    /// The smallest subgroup that the driver may choose.
    pub least_lanes: usize,
    pub cooperative: Option<Cooperative>,
    pub workgroup_bytes: usize,
    pub workgroup_threads: usize,
    pub binding_bytes: usize,
    /// A card with its own memory, or one of Apple's Max and Ultra chips: there are many cores to fill.
    pub large: bool,
    /// Apple's GPUs give a thread 128 registers, where others give it 256.
    pub few_registers: bool,
    /// Mesa's compiler for AMD moves a load from a read-only buffer down to its first use, even past barriers.
    pub sinks_loads: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Cooperative {
    /// The side of a cooperative matrix: 8 or 16.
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
    /// A decoder's pass op by op, on the tiled products. It suits hundreds of rows.
    MatrixStep,
    RowStep(RowStep),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Tile {
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    pub thread_rows: usize,
    pub slices: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CooperativeTile {
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    /// Subgroups down and across.
    pub warps: [usize; 2],
}

/// The winner at each site, by the site's name.
pub type Winners = BTreeMap<String, Variant>;

/// Largest first. Each fits WebGPU's 16 KiB of workgroup memory.
const TILES: [Tile; 6] = [
    Tile { rows: 128, columns: 128, depth: 16, thread_rows: 8, slices: 1 },
    Tile { rows: 128, columns: 64, depth: 16, thread_rows: 8, slices: 1 },
    Tile { rows: 128, columns: 64, depth: 16, thread_rows: 4, slices: 1 },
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
        matches!(self, Self::MatrixStep | Self::RowStep(_))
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
        let operands = 2 * (self.rows + self.columns) * (self.depth + 8);
        operands + 4 * self.warps[0] * cooperative.size * (self.columns + 4)
    }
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
        least_lanes: 4,
        cooperative: None,
        workgroup_bytes: 16 << 10,
        workgroup_threads: 256,
        binding_bytes: 128 << 20,
        large: false,
        few_registers: false,
        sinks_loads: false,
    };

    /// Workgroups needed to keep the device busy.
    pub fn cores(&self) -> usize {
        if self.large { 96 } else { 16 }
    }

    /// How many neighbouring threads can always exchange values by shuffles.
    pub fn shuffle_lanes(&self) -> usize {
        if self.subgroups { self.least_lanes } else { 1 }
    }

    /// The tiles that can run a product, the default first. The default is the largest tile that is no bigger than the
    /// output and gives every core a workgroup, or else the smallest. It is cooperative if any of those can run.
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
        let plain = TILES.into_iter().filter(|tile| tile.thread_rows <= 4 || !self.few_registers);
        let plain: Vec<_> = plain.map(|tile| (Variant::Tile(tile), tile.rows, tile.columns)).collect();

        let family = if cooperative.is_empty() { &plain } else { &cooperative };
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
            half && shape && self.workgroup_bytes >= 24 << 10
        };
        let cooperative = self.cooperative.is_some_and(fits).then_some(Variant::CooperativeAttention);
        cooperative.into_iter().chain([Variant::Attention]).collect()
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tile(tile) => {
                write!(f, "plain {}x{}x{} on {} threads", tile.rows, tile.columns, tile.depth, tile.threads())
            }
            Self::CooperativeTile(tile) => {
                write!(f, "cooperative {}x{}x{}", tile.rows, tile.columns, tile.depth)
            }
            Self::Attention => write!(f, "plain"),
            Self::CooperativeAttention => write!(f, "cooperative"),
            Self::MatrixStep => write!(f, "matrix step"),
            Self::RowStep(step) => write!(f, "{step}"),
        }
    }
}
