//! Launches that write the decoder's caches, and attend over them.

use super::projection::RowTile;
use super::{Lowering, ROW_THREADS, placement, slot_as};
use crate::gpu::defines::Define;
use crate::gpu::launch::{Element, Launch};
use crate::graph::{Attend, Remember, Tensor};

impl Lowering<'_> {
    pub fn remember(&self, op: &Remember) -> Launch {
        let (pairs, rows) = (op.pairs.tensor, op.pairs.tensor.rows());
        let launch = Launch::new("remember", ROW_THREADS, (rows * op.pairs.width / 8).div_ceil(ROW_THREADS))
            .params(&[("rows", rows)])
            .params(&placement(["row_octets", "first_octet"], op.pairs))
            .reads("pairs", self.tensor(pairs))
            .work(format!("{rows}x{}", op.pairs.width), 0, 2 * self.bytes(&[pairs]));
        self.remembering(launch, op)
    }

    /// Lets a launch write keys and values, through `shaders/common/cache.wgsl`.
    pub fn remembering(&self, launch: Launch, op: &Remember) -> Launch {
        self.with_cache(launch, op.cache, op.cursors, op.pairs.tensor.tokens(), [op.cursors.is_some(), true])
    }

    fn with_cache(
        &self,
        launch: Launch,
        cache: Tensor,
        cursors: Option<Tensor>,
        window: usize,
        [causal, remembers]: [bool; 2],
    ) -> Launch {
        let mut launch = launch
            .define(Define::Heads { heads: cache.heads(), head_width: cache.head_width() })
            .define(Define::Cache { causal, remembers })
            .params(&[("positions", cache.positions()), ("window", window)]);
        if let Some(cursors) = cursors {
            launch = launch.reads("cursors", slot_as(cursors, Element::Cursor));
        }
        if remembers {
            launch.writes("cache", self.tensor(cache))
        } else {
            launch.reads("cache", self.tensor(cache))
        }
    }

    /// The largest tile for `attend`, of about `rows` rows at most, that fits in workgroup memory at `octets` a row.
    pub fn attend_tile(&self, op: &Attend, rows: usize, octets: usize) -> RowTile {
        // The shader's `merge_slices` needs a thread for each channel of each row.
        let mergeable = 1 << (ROW_THREADS / op.cache.head_width()).ilog2();
        self.row_tile(rows.min(op.queries()).min(mergeable), octets)
    }

    /// The `attend` kernel, still without its queries and its output.
    pub fn attend(&self, op: &Attend, tile: RowTile, splits: usize, remembers: bool) -> Launch {
        let (cache, rows) = (op.cache, op.out.rows());
        let groups = cache.batch * cache.heads() * splits * op.queries().div_ceil(tile.rows);
        // On average a sequence's own cache is half full.
        let (keys, share) =
            if op.causal { ("cache".to_owned(), 2) } else { (cache.positions().to_string(), 1) };
        let launch = self
            .row_launch("attend", tile, groups, rows)
            .define(Define::Keys { splits, key_burst: self.loads_in_a_burst() })
            .params(&[("queries", op.queries())])
            .work(
                format!("{rows}x{keys} keys"),
                4 * op.out.values() * cache.positions() / share,
                self.bytes(&[cache]) / share,
            )
            .loops(cache.positions() / 16 + 500);
        self.with_cache(launch, cache, Some(op.cursors), op.out.tokens(), [op.causal, remembers])
    }

    pub fn with_query(&self, launch: Launch, op: &Attend) -> Launch {
        launch
            .params(&placement(["row_octets", "first_octet"], op.query))
            .reads("query", self.tensor(op.query.tensor))
    }

    /// The `attend` kernel with neither projection fused in.
    pub fn attend_alone(&self, op: &Attend, rows: usize) -> Launch {
        let launch = self.attend(op, self.attend_tile(op, rows, 1), 1, false);
        self.with_query(launch, op).writes("out", self.tensor(op.out))
    }
}
