//! Sizes the decoder's products of a few rows and a weight: how they are divided among workgroups and threads, within
//! the limit on workgroup memory. `shaders/common/projection.wgsl` uses the result.

use super::{Lowering, ROW_THREADS};
use crate::gpu::defines::{Define, Projection};
use crate::gpu::launch::Launch;
use crate::gpu::layout::octets;
use crate::gpu::steps::MOST_ROWS;
use crate::graph::Weight;

/// The most workgroup memory to use. With more, too few workgroups fit on a core to hide each other's memory latency.
const MOST_BYTES: usize = 32 << 10;
/// The least size of the shaders' `partials` array, in f32 values: an octet for each thread.
const LEAST_PARTIALS: usize = 8 * ROW_THREADS;
/// An upper bound on the f32 values in `attend`'s workgroup arrays other than `inputs` and `partials`.
const OTHER_VALUES: usize = 560;
/// Bytes of registers for a burst, the loads that a thread has in flight at once: eight f16 octets or four f32 ones.
const BURST_BYTES: usize = 128;

/// The rows that a workgroup serves.
#[derive(Clone, Copy)]
pub struct RowTile {
    pub rows: usize,
    /// The length of each row in workgroup memory, in octets.
    pub octets: usize,
}

impl Lowering<'_> {
    /// How many f32 values of workgroup memory are left for partial sums, once a tile's rows are in it.
    fn room_beside(&self, tile: RowTile) -> usize {
        let all = self.target.capabilities.workgroup_bytes.min(MOST_BYTES) / 4;
        all.saturating_sub(OTHER_VALUES + 8 * tile.rows * tile.octets)
    }

    /// A tile of `wanted` rows, rounded up to a power of two and capped at [`MOST_ROWS`], then halved until it fits.
    pub fn row_tile(&self, wanted: usize, octets: usize) -> RowTile {
        let mut tile = RowTile { rows: wanted.next_power_of_two().min(MOST_ROWS), octets };
        while tile.rows > 1 && self.room_beside(tile) < LEAST_PARTIALS {
            tile.rows /= 2;
        }
        tile
    }

    pub fn loads_in_a_burst(&self) -> usize {
        BURST_BYTES / if self.target.half { 16 } else { 32 }
    }

    pub fn row_launch(&self, shader: &'static str, tile: RowTile, groups: usize, rows: usize) -> Launch {
        Launch::new(shader, ROW_THREADS, groups)
            .subgroups(self.target.capabilities)
            .define(Define::Rows { rows: tile.rows, input_octets: tile.octets })
            .params(&[("rows", rows)])
    }

    /// A projection whose depth is divided among slices of threads, which add their sums through workgroup memory.
    /// `share` is one workgroup's part of the weight, as `[depth in octets, columns]`.
    pub fn shared(&self, weight: &Weight, tile: RowTile, share: [usize; 2]) -> Projection {
        let [depth, columns] = share;
        let split = |each: usize| {
            let lanes = columns / each;
            self.projection(weight, share, [each, lanes, (ROW_THREADS / lanes).min(depth)])
        };
        let options =
            [1, 2, 3].into_iter().filter(|each| columns % each == 0 && columns / each <= ROW_THREADS);
        let mut options = options.map(split);
        let simplest = options.next().expect("a share has at most 384 columns");
        // More columns to a thread mean fewer reads of each input, which is what limits a tile of many rows.
        let helps = |p: &Projection| {
            tile.rows >= 4 && p.lanes >= 16 && p.slices * tile.rows * columns <= self.room_beside(tile)
        };
        options.rfind(helps).unwrap_or(simplest)
    }

    fn projection(&self, weight: &Weight, share: [usize; 2], threads: [usize; 3]) -> Projection {
        let ([depth, columns], [each, lanes, slices]) = (share, threads);
        let steps = depth.div_ceil(slices);
        let bursts = steps.div_ceil((self.loads_in_a_burst() / each).max(1));
        Projection {
            depth_octets: depth,
            columns,
            all_depth_octets: octets(weight.rows),
            all_columns: 8 * octets(weight.columns),
            run: columns,
            gap: columns,
            each,
            lanes,
            slices,
            steps,
            burst: steps.div_ceil(bursts),
        }
    }

    /// Adds a [`Self::shared`] projection of `rows` rows to a row kernel's launch.
    pub fn with_weight(
        &self,
        launch: Launch,
        projection: Projection,
        weight: &Weight,
        rows: usize,
    ) -> Launch {
        self.multiplying(launch.define(Define::Weight { weight: projection }), "weight", weight, rows)
    }

    /// Adds a block's last projection, of which each workgroup has `depth` octets of depth and every column. A thread
    /// sums its columns over all of that depth, so there is no reduction.
    pub fn with_last_weight(&self, launch: Launch, depth: usize, weight: &Weight, rows: usize) -> Launch {
        let threads = [weight.columns.div_ceil(ROW_THREADS), weight.columns.min(ROW_THREADS), 1];
        let last_weight = self.projection(weight, [depth, weight.columns], threads);
        self.multiplying(launch.define(Define::LastWeight { last_weight }), "last_weight", weight, rows)
    }

    fn multiplying(&self, mut launch: Launch, name: &'static str, weight: &Weight, rows: usize) -> Launch {
        let separator = if launch.label.is_empty() { "" } else { ", " };
        launch.label += &format!("{separator}{rows}x{}x{}", weight.rows, weight.columns);
        launch
            .reads(name, self.matrix(weight, 1))
            .more_work(2 * rows * weight.rows * weight.columns, self.weight_bytes(weight))
    }

    /// The `project` kernel for `rows` rows, with the depth in `parts`. One input row costs it `row_bytes` to read.
    pub fn project(&self, weight: &Weight, rows: usize, parts: usize, row_bytes: usize) -> Launch {
        let depth = octets(weight.rows).div_ceil(parts);
        let groups = |(tile, columns): (RowTile, usize)| {
            rows.div_ceil(tile.rows) * weight.columns.div_ceil(columns) * parts
        };
        // A cost model for choosing the tile, in units of one byte read. A workgroup costs 16 KiB to start, plus its
        // inputs and weights, plus half a unit for each multiply-add. Workgroups run in waves of `cores`.
        let time = |&(tile, columns): &(RowTile, usize)| {
            let weights = 8 * depth * columns;
            let one = (16 << 10) + tile.rows * row_bytes + 2 * weights + tile.rows * weights / 2;
            one * groups((tile, columns)).div_ceil(self.target.capabilities.cores())
        };
        let tiles = [8, 4, 2, 1].map(|most: usize| self.row_tile(most.min(rows), depth));
        let shapes = tiles.into_iter().flat_map(|tile| [128, 64, 32, 16].map(|columns| (tile, columns)));
        let (tile, columns) = shapes.min_by_key(time).expect("there are sixteen");
        let launch = self.row_launch("project", tile, groups((tile, columns)), rows);
        self.with_weight(launch, self.shared(weight, tile, [depth, columns]), weight, rows)
    }
}
