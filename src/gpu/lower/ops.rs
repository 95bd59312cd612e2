//! One launch for each op.

use super::{Lowering, about, placement, vectors};
use crate::gpu::defines::{Define, Gather};
use crate::gpu::launch::{Element, Launch, Source};
use crate::gpu::layout::octets;
use crate::gpu::steps::MOST_ROWS;
use crate::gpu::variants::{Capabilities, Variant};
use crate::graph::{Attention, Kind, Matmul, Op, Tensor, Window};

impl Lowering<'_> {
    /// Kernels are chosen for `typical`, the same op at the graph's typical size.
    pub fn op(&mut self, op: &Op, typical: &Op) {
        let launch = match (op, typical) {
            (Op::Matmul(op), Op::Matmul(typical)) => self.matmul(op, typical.out.rows()),
            (Op::Attention(op), Op::Attention(typical)) => self.attention(op, typical, false),
            (&Op::MaxPool { x, window, out }, _) => self.max_pool(x, window, out),
            (Op::LayerNorm(op), _) => {
                self.layer_norm(op.x, vectors(&[&op.norm.gain, &op.norm.shift]), op.norm.epsilon, op.out)
            }
            (&Op::AddRows { x, table, out }, _) => self.add_rows(x, table, out),
            (Op::Remember(op), _) => self.remember(op),
            (Op::Attend(op), _) => self.attend_alone(op, MOST_ROWS),
            #[cfg(feature = "train")]
            (Op::Training(op), _) => self.training(op),
            _ => unreachable!("only a pass embeds and samples, and a typical graph has the same ops"),
        };
        self.plan.body.push(launch);
    }

    /// The kernel and the workgroups for a product with an output of this size.
    pub(super) fn tiled(&self, variant: Variant, rows: usize, columns: usize) -> Launch {
        let groups = |height: usize, width: usize| rows.div_ceil(height) * columns.div_ceil(width);
        match (variant, self.target.capabilities.cooperative) {
            (Variant::Tile(tile), _) => {
                Launch::new("matmul", tile.threads(), groups(tile.rows, tile.columns))
                    .define(Define::Tile { tile })
            }
            (Variant::CooperativeTile(tile), Some(cooperative)) => {
                Launch::new("matmul_cooperative", tile.threads(cooperative), groups(tile.rows, tile.columns))
                    .cooperative(self.target.capabilities)
                    .define(Define::CooperativeTile { tile })
            }
            _ => unreachable!("a product's candidates are tiles"),
        }
    }

    fn matmul(&mut self, op: &Matmul, typical_rows: usize) -> Launch {
        let (x, weight, rows, columns) = (op.x, &op.linear.weight, op.out.rows(), op.out.channels);
        let shape = op.window.map_or(String::new(), |w| format!(" window {}/{}", w.size, w.stride));
        let site = format!("matmul {}x{}x{columns}{shape}", about(typical_rows), weight.rows);
        let choice =
            self.choose(site, self.target.capabilities.tiles(typical_rows, columns, self.target.half));

        let pixels = x.kind == Kind::Raw;
        let window = op.window.or(pixels.then_some(Window::POINT));
        // The input picture's channels are not padded, so there a whole line of the window counts as one tap.
        let taps = window.map_or(1, |window| if pixels { window.size } else { window.size * window.size });
        let depth = taps * octets(weight.rows / taps);
        let elements = if pixels { x.channels } else { octets(x.channels) };
        let gather = window.map(|Window { size, stride, .. }| Gather { size, stride, pixels, elements });
        let mut launch = self
            .tiled(choice.1, rows, columns)
            .define(Define::Activation { activation: op.activation })
            .define(Define::Matmul { residual: op.residual.is_some(), window: gather })
            .params(&[("rows", rows), ("column_octets", octets(columns)), ("depth_octets", depth)])
            .reads("x", self.tensor(x))
            .reads("weight", self.matrix(weight, taps))
            .reads("vectors", vectors(&[&op.linear.bias]))
            .writes("out", self.tensor(op.out));
        if let Some(window) = window {
            launch = launch.params(&window_params(x, window, op.out));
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
            .define(Define::Pool { size: window.size, stride: window.stride })
            .params(&[("out_octets", count), ("channel_octets", octets(x.channels))])
            .params(&window_params(x, window, out))
            .reads("x", self.tensor(x))
            .writes("out", self.tensor(out))
            .work(format!("{}x{}", out.rows(), x.channels), 0, self.bytes(&[x, out]))
    }

    /// `vectors` holds the gain, and then the shift.
    pub(super) fn layer_norm(
        &self,
        x: Tensor,
        vectors: (Source, Element),
        epsilon: f32,
        out: Tensor,
    ) -> Launch {
        Launch::new("layer_norm", 64, x.rows())
            .subgroups(self.target.capabilities)
            .define(Define::norm(x.channels, epsilon))
            .reads("x", self.tensor(x))
            .reads("vectors", vectors)
            .writes("out", self.tensor(out))
            .work(format!("{}x{}", x.rows(), x.channels), 0, self.bytes(&[x, out]))
    }

    fn add_rows(&self, x: Tensor, table: Tensor, out: Tensor) -> Launch {
        let [count, length, item] =
            [out.rows(), table.rows(), x.tokens()].map(|rows| rows * octets(x.channels));
        Launch::new("add_rows", 256, count.div_ceil(256))
            .params(&[("out_octets", count), ("table_octets", length), ("item_octets", item)])
            .reads("x", self.tensor(x))
            .reads("table", self.tensor(table))
            .writes("out", self.tensor(out))
            .work(format!("{}x{}", out.rows(), x.channels), 0, self.bytes(&[x, table, out]))
    }

    pub(super) fn attention(&mut self, op: &Attention, typical: &Attention, causal: bool) -> Launch {
        const QUERIES: usize = 64;
        let (head_width, keys) = (op.out.channels / op.heads, typical.keys.tensor);
        let site = format!(
            "attention {}x{}x{}x{head_width}",
            about(keys.batch * op.heads),
            typical.queries(),
            keys.tokens()
        );
        // Tensor cores take only f16, which training never has.
        let half = self.tensor(op.out).1 == Element::HalfOctet;
        let choice = self.choose(site, self.target.capabilities.attentions(head_width, half));

        let groups = keys.batch * op.heads * op.queries().div_ceil(QUERIES);
        let capabilities = self.target.capabilities;
        let launch = match (choice.1, capabilities.cooperative) {
            (Variant::CooperativeAttention, Some(cooperative)) => {
                Launch::new("attention_cooperative", 4 * cooperative.lanes.max(32), groups)
                    .cooperative(capabilities)
                    .define(Define::AttentionTile { queries: QUERIES, key_tile: 32, causal })
            }
            _ => {
                // A thread has registers for about 32 channels of a query and of its result, beside the tile's scores.
                // Where subgroups allow, a wider head is divided among a team of threads.
                let team = if [64, 128].contains(&head_width) && capabilities.subgroups {
                    head_width / 32
                } else {
                    1
                };
                let key_tile = if head_width <= 32 { 16 } else { 8 };
                Launch::new("attention", QUERIES * team, groups)
                    .subgroups(Capabilities { subgroups: team > 1, ..capabilities })
                    .define(Define::AttentionTile { queries: QUERIES, key_tile, causal })
            }
        };

        let (keys, out) = (op.keys.tensor, op.out);
        let label = format!("{}x{}x{}", out.rows(), keys.tokens(), out.channels);
        let bytes = 2 * self.bytes(&[out]) * (out.rows() + keys.rows()) / out.rows();
        let launch = launch
            .define(Define::Heads { heads: op.heads, head_width })
            .params(&[("queries", op.queries()), ("keys", keys.tokens())])
            .params(&placement(["query_row_octets", "query_first_octet"], op.query))
            .params(&placement(["keys_row_octets", "keys_first_octet"], op.keys))
            .params(&placement(["values_row_octets", "values_first_octet"], op.values))
            .reads("query", self.tensor(op.query.tensor))
            .reads("keys", self.tensor(keys))
            .reads("values", self.tensor(op.values.tensor))
            .writes("out", self.tensor(out))
            .work(label, 4 * out.values() * keys.tokens(), bytes)
            .loops(keys.tokens());
        Launch { choice: Some(choice), ..launch }
    }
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
