//! The ways to divide a pass of the decoder into dispatches, and the default among them. The code calls each a *step*
//! variant, and the docs a *plan*.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::variants::{Capabilities, Variant};

/// The most rows that a workgroup serves. Each costs every thread a register for each of its columns.
pub const MOST_ROWS: usize = 8;
const KEY_SPLITS: [usize; 5] = [1, 2, 4, 8, 16];

/// A pass that runs on the row kernels (`attend`, `mlp` and `project`), whose workgroups each serve a few rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RowStep {
    /// Rows to a workgroup of attention or of a fused MLP, where that many fit. A power of two.
    pub rows: usize,
    /// Whether attention does its own projections, which saves two dispatches and reads the weights more often.
    pub fused: bool,
    /// Workgroups to each head of cross-attention. More than one needs a dispatch to merge them.
    pub key_splits: usize,
    /// The most slices that a fused MLP's hidden channels are divided into. With `None`, the MLP is two dispatches.
    pub mlp_slices: Option<usize>,
}

/// The sizes of a pass that decide its plan.
#[derive(Clone, Copy)]
pub struct StepShape {
    pub sequences: usize,
    pub window: usize,
    /// Rows that attend to one picture.
    pub queries: usize,
    pub width: usize,
    pub hidden: usize,
    pub heads: usize,
    pub keys: usize,
}

impl StepShape {
    /// Whether the row kernels can run this model. They hold whole rows of the residual stream in workgroup memory.
    pub fn suits_rows(self) -> bool {
        self.width <= 1024 && self.hidden <= 8192
    }

    fn rows(self) -> usize {
        self.sequences * self.window
    }

    pub fn default_step(self, device: &Capabilities) -> Variant {
        // With more rows than this, rereading the weights for every eight rows costs more than the tiled products'
        // extra dispatches do.
        let few = self.rows() <= if device.large { 128 } else { 32 };
        if few && self.suits_rows() { Variant::RowStep(self.row_step(device)) } else { Variant::MatrixStep }
    }

    fn row_step(self, device: &Capabilities) -> RowStep {
        let groups = |rows: usize| self.rows() / self.queries * self.queries.div_ceil(rows) * self.heads;
        // The largest tile that leaves most cores with work.
        let rows = [8, 4, 2].into_iter().find(|&rows| 3 * groups(rows) >= 2 * device.cores()).unwrap_or(1);
        let idle_cores = (device.cores() / groups(rows)).max(1);
        let key_splits = self.keys.div_ceil(512).min(idle_cores).next_power_of_two().min(16);

        let fused = self.sequences <= if device.large { 8 } else { 2 };
        // In a wide MLP, a core of a large GPU takes longer to read its slice's weights than a second dispatch costs.
        let fuses_mlp = fused && (self.width <= 256 || !device.large);
        let slices = (device.cores() / self.rows().div_ceil(rows)).clamp(8, 32);
        RowStep { rows, fused, key_splits, mlp_slices: fuses_mlp.then_some(1 << slices.ilog2()) }
    }

    /// `step`, and then the plans that differ from it in one respect, likeliest to matter first.
    pub fn neighbours(self, step: Variant, device: &Capabilities) -> Vec<Variant> {
        if !self.suits_rows() {
            return vec![Variant::MatrixStep];
        }
        let near = if let Variant::RowStep(step) = step { step } else { self.row_step(device) };
        let mut others = vec![near, RowStep { fused: !near.fused, ..near }];
        let splits = KEY_SPLITS.into_iter().filter(|&splits| splits <= self.keys);
        others.extend([None, Some(8), Some(16), Some(32)].map(|mlp_slices| RowStep { mlp_slices, ..near }));
        let tiles = [1, 2, 4, MOST_ROWS].into_iter().filter(|&rows| rows < 2 * self.rows());
        others.extend(tiles.map(|rows| RowStep { rows, ..near }));
        others.extend(splits.map(|key_splits| RowStep { key_splits, ..near }));

        let mut all: Vec<_> = others.into_iter().map(Variant::RowStep).collect();
        all.insert(if self.rows() > 2 * MOST_ROWS { 1 } else { all.len() }, Variant::MatrixStep);
        let is_new = |&(index, other): &(usize, &Variant)| *other != step && !all[..index].contains(other);
        [step].into_iter().chain(all.iter().enumerate().filter(is_new).map(|(_, &other)| other)).collect()
    }
}

impl fmt::Display for RowStep {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kind = if self.fused { "fused" } else { "unfused" };
        let mlp = self.mlp_slices.map_or("by columns".to_owned(), |slices| format!("in {slices}"));
        write!(f, "{kind} step, rows by {}, keys in {}, MLP {mlp}", self.rows, self.key_splits)
    }
}
