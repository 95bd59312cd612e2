//! One launch for each op.

use serde_json::json;

use super::{Lowering, about, slot_as, vectors};
use crate::gpu::launch::{Element, Launch};
use crate::gpu::layout::octets;
use crate::gpu::variants::Variant;
use crate::graph::{
    Attention, CachedAttention, Columns, Embed, Kind, LayerNorm, Matmul, Op, Sample, Tensor, Window,
};

/// Threads in the kernels where a whole workgroup serves one token.
pub const TOKEN_THREADS: usize = 256;
/// A generous count of the loop iterations in one workgroup-wide reduction.
const REDUCTION_LOOPS: usize = 70;
/// With fewer queries to a set of keys, most of a tile of 64 would idle.
const FEW_QUERIES: usize = 12;

impl Lowering<'_> {
    /// Kernels are chosen for `typical`, the same op at the graph's typical size.
    pub fn op(&mut self, op: &Op, typical: &Op) {
        let launch = match (op, typical) {
            (Op::Matmul(op), Op::Matmul(typical)) => self.matmul(op, typical.out.rows()),
            (Op::Attention(op), Op::Attention(typical)) if typical.queries() < FEW_QUERIES => self.attend(op),
            (Op::Attention(op), Op::Attention(typical)) => self.attention(op, typical),
            (&Op::MaxPool { x, window, out }, _) => self.max_pool(x, window, out),
            (Op::LayerNorm(op), _) => self.layer_norm(op),
            (&Op::AddRows { x, table, out }, _) => self.add_rows(x, table, out),
            (Op::CachedAttention(op), _) => self.attend_cached(op),
            (Op::Embed(op), _) => self.embed(op),
            _ => unreachable!("sampling only ends a step, and a typical graph has the same ops"),
        };
        self.plan.body.push(launch);
    }

    fn matmul(&mut self, op: &Matmul, typical_rows: usize) -> Launch {
        let (x, weight, rows, columns) = (op.x, &op.linear.weight, op.out.rows(), op.out.channels);
        let shape = op.window.map_or(String::new(), |w| format!(" window {}/{}", w.size, w.stride));
        let site = format!("matmul {}x{}x{columns}{shape}", about(typical_rows), weight.rows);
        let choice =
            self.choose(site, self.target.capabilities.tiles(typical_rows, columns, self.target.half));

        let groups = |height: usize, width: usize| rows.div_ceil(height) * columns.div_ceil(width);
        let mut launch = match (choice.1, self.target.capabilities.cooperative) {
            (Variant::Tile(tile), _) => {
                Launch::new("matmul", tile.threads(), groups(tile.rows, tile.columns))
                    .define(json!({ "tile": tile }))
            }
            (Variant::CooperativeTile(tile), Some(cooperative)) => {
                let fragments =
                    [tile.rows / tile.warps[0], tile.columns / tile.warps[1]].map(|n| n / cooperative.size);
                Launch::new("matmul_cooperative", tile.threads(cooperative), groups(tile.rows, tile.columns))
                    .define(json!({ "tile": tile, "cooperative": cooperative.size, "fragments": fragments }))
            }
            _ => unreachable!("a product's candidates are tiles"),
        };

        let pixels = x.kind == Kind::Raw;
        let window = op.window.or(pixels.then_some(Window::new(1, 1, 0)));
        let taps = window.filter(|_| !pixels).map_or(1, |window| window.size * window.size);
        let depth = taps * octets(weight.rows / taps);
        launch = launch
            .define(json!({ "activation": op.activation, "residual": op.residual.is_some(), "window": null }))
            .params(&[("rows", rows), ("columns", octets(columns)), ("depth", depth)])
            .reads("x", self.tensor(x))
            .reads("weight", self.matrix(weight, taps))
            .reads("vectors", vectors(&[&op.linear.bias]))
            .writes("out", self.tensor(op.out));
        if let Some(window) = window {
            let elements = if pixels { x.channels } else { octets(x.channels) };
            let defines = json!({ "size": window.size, "stride": window.stride, "elements": elements, "pixels": pixels });
            launch = launch.define(json!({ "window": defines })).params(&window_params(x, window, op.out));
        }
        if let Some(residual) = op.residual {
            launch = launch.reads("residual", self.tensor(residual));
        }
        let bytes = self.bytes(&[x, op.out]) + self.bytes(op.residual.as_slice()) + self.weight_bytes(weight);
        let label = format!("{rows}x{}x{columns}{shape}", weight.rows);
        let launch = launch.work(label, 2 * rows * weight.rows * columns, bytes).loops(4 * depth + 1000);
        Launch { choice: Some(choice), ..launch }
    }

    fn max_pool(&self, x: Tensor, window: Window, out: Tensor) -> Launch {
        let count = out.rows() * octets(x.channels);
        Launch::new("max_pool", 256, count.div_ceil(256))
            .define(json!({ "size": window.size, "stride": window.stride }))
            .params(&[("count", count), ("octets", octets(x.channels))])
            .params(&window_params(x, window, out))
            .reads("x", self.tensor(x))
            .writes("out", self.tensor(out))
            .work(format!("{}x{}", out.rows(), x.channels), 0, self.bytes(&[x, out]))
    }

    fn layer_norm(&self, op: &LayerNorm) -> Launch {
        Launch::new("layer_norm", 64, op.x.rows())
            .subgroups(self.target.capabilities.subgroups)
            .define(json!({ "width": op.x.channels, "epsilon": op.norm.epsilon }))
            .reads("x", self.tensor(op.x))
            .reads("vectors", vectors(&[&op.norm.gain, &op.norm.shift]))
            .writes("out", self.tensor(op.out))
            .work(format!("{}x{}", op.x.rows(), op.x.channels), 0, self.bytes(&[op.x, op.out]))
    }

    fn add_rows(&self, x: Tensor, table: Tensor, out: Tensor) -> Launch {
        let [count, length, item] =
            [out.rows(), table.rows(), x.tokens()].map(|rows| rows * octets(x.channels));
        Launch::new("add_rows", 256, count.div_ceil(256))
            .params(&[("count", count), ("length", length), ("item", item)])
            .reads("x", self.tensor(x))
            .reads("table", self.tensor(table))
            .writes("out", self.tensor(out))
            .work(format!("{}x{}", out.rows(), x.channels), 0, self.bytes(&[x, table, out]))
    }

    fn attention(&mut self, op: &Attention, typical: &Attention) -> Launch {
        const QUERIES: usize = 64;
        let (head_width, keys) = (op.out.channels / op.heads, typical.keys.tensor);
        let site = format!(
            "attention {}x{}x{}x{head_width}",
            about(keys.batch * op.heads),
            typical.queries(),
            keys.tokens()
        );
        let choice = self.choose(site, self.target.capabilities.attentions(head_width, self.target.half));

        let groups = keys.batch * op.heads * op.queries().div_ceil(QUERIES);
        let launch = match (choice.1, self.target.capabilities.cooperative) {
            (Variant::CooperativeAttention, Some(cooperative)) => {
                let warps = QUERIES / cooperative.lanes.max(cooperative.size);
                let fragments = [QUERIES / warps, head_width].map(|n| n / cooperative.size);
                Launch::new("attention_cooperative", QUERIES, groups).define(
                    json!({ "key_tile": 32, "cooperative": cooperative.size, "warps": warps, "fragments": fragments }),
                )
            }
            // The tile's scores share the registers with the query and the result.
            _ => Launch::new("attention", QUERIES, groups)
                .define(json!({ "key_tile": if head_width <= 32 { 16 } else { 8 } })),
        };
        Launch { choice: Some(choice), ..self.over_keys(launch, op).loops(op.keys.tensor.tokens()) }
    }

    fn attend(&self, op: &Attention) -> Launch {
        let launch = self.token_launch("attend", op.out.rows() * op.heads, op.out.channels);
        let loops = attend_loops(op.keys.tensor.tokens());
        self.over_keys(launch.define(json!({ "cached": false })), op).loops(loops)
    }

    fn over_keys(&self, launch: Launch, op: &Attention) -> Launch {
        let (keys, out) = (op.keys.tensor, op.out);
        let bytes = 2 * self.bytes(&[out]) * (out.rows() + keys.rows()) / out.rows();
        self.memory_inputs(launch, op)
            .params(&placement(["query_stride", "query_start"], op.query))
            .reads("query", self.tensor(op.query.tensor))
            .writes("out", self.tensor(out))
            .work(
                format!("{}x{}x{}", out.rows(), keys.tokens(), out.channels),
                4 * out.values() * keys.tokens(),
                bytes,
            )
    }

    fn attend_cached(&self, op: &CachedAttention) -> Launch {
        let (out, length) = (op.out, op.keys.tokens());
        self.cache_inputs(self.token_launch("attend", out.batch * op.heads, out.channels), op)
            .params(&placement(["query_stride", "query_start"], op.qkv.whole()))
            .reads("query", self.tensor(op.qkv))
            .writes("out", self.tensor(out))
            // On average the caches are half full.
            .work(
                format!("{}x cache x{}", out.rows(), out.channels),
                2 * out.values() * length,
                self.bytes(&[op.keys]),
            )
            .loops(out.tokens() * attend_loops(length))
    }

    pub fn token_launch(&self, shader: &'static str, groups: usize, width: usize) -> Launch {
        Launch::new(shader, TOKEN_THREADS, groups)
            .subgroups(self.target.capabilities.subgroups)
            .define(json!({ "width": width }))
    }

    pub fn memory_inputs(&self, launch: Launch, op: &Attention) -> Launch {
        with_keys(launch, [op.keys, op.values], op.heads, op.queries())
            .reads("keys", self.tensor(op.keys.tensor))
            .reads("values", self.tensor(op.values.tensor))
    }

    pub fn cache_inputs(&self, launch: Launch, op: &CachedAttention) -> Launch {
        with_keys(launch, [op.keys.whole(), op.values.whole()], op.heads, op.out.tokens())
            .define(json!({ "cached": true }))
            .reads("cursors", slot_as(op.cursors, Element::Cursor))
            .writes("keys", self.tensor(op.keys))
            .writes("values", self.tensor(op.values))
    }

    pub fn embed(&self, op: &Embed) -> Launch {
        self.embedding(Launch::new("embed", 64, op.out.rows()), op)
            .params(&[("tokens", op.out.tokens())])
            .reads("records", slot_as(op.records, Element::Record))
            .reads("cursors", slot_as(op.cursors, Element::Cursor))
            .work(format!("{}x{}", op.out.rows(), op.out.channels), 0, self.bytes(&[op.out]))
    }

    /// Also embeds what it samples, which saves the next step a dispatch.
    pub fn sample(&self, op: &Sample, embed: &Embed) -> Launch {
        // Two draws, each of 32 passes for top-k and far fewer than 32 races.
        let passes = 3 + 2 * 64;
        self.embedding(self.token_launch("sample", op.logits.rows(), embed.out.channels), embed)
            .reads("logits", slot_as(op.logits, Element::Quad))
            .reads("settings", slot_as(op.sampler, Element::Sampler))
            .writes("records", slot_as(op.records, Element::Record))
            .writes("cursors", slot_as(op.cursors, Element::Cursor))
            .work(format!("{}x{}", op.logits.rows(), op.logits.channels), 0, self.bytes(&[op.logits]))
            .loops(passes * (op.logits.channels / (4 * TOKEN_THREADS) + REDUCTION_LOOPS))
    }

    fn embedding(&self, launch: Launch, op: &Embed) -> Launch {
        launch
            .define(json!({ "width": op.out.channels, "vocabulary": op.table.columns, "half_table": self.target.half }))
            .params(&[("length", op.records.tokens())])
            .reads("table", (self.matrix(&op.table, 1).0, Element::Word))
            .reads("positions", self.tensor(op.positions))
            .writes("out", self.tensor(op.out))
    }
}

pub fn attend_loops(keys: usize) -> usize {
    keys / 128 + 2 * REDUCTION_LOOPS + 10
}

fn with_keys(launch: Launch, [keys, values]: [Columns; 2], heads: usize, queries: usize) -> Launch {
    launch
        .define(json!({ "heads": heads, "head_width": keys.width / heads }))
        .params(&[("queries", queries), ("keys", keys.tensor.tokens())])
        .params(&placement(["keys_stride", "keys_start"], keys))
        .params(&placement(["values_stride", "values_start"], values))
}

fn placement([stride, start]: [&'static str; 2], columns: Columns) -> [(&'static str, usize); 2] {
    [(stride, octets(columns.tensor.channels)), (start, columns.start / 8)]
}

fn window_params(x: Tensor, window: Window, out: Tensor) -> [(&'static str, usize); 6] {
    [
        ("height", x.height),
        ("width", x.width),
        ("out_height", out.height),
        ("out_width", out.width),
        ("top", window.before[0]),
        ("left", window.before[1]),
    ]
}
