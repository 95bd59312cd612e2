//! The launches of the ops that training adds. Products, LayerNorm and attention run on the kernels of inference.

use super::{Lowering, about, placement, slot_as};
use crate::gpu::defines::Define;
use crate::gpu::launch::{Element, Launch, Source};
use crate::gpu::layout::octets;
use crate::gpu::variants::{Capabilities, Variant};
use crate::graph::Tensor;
use crate::graph::training::{AdamW, AttentionGradient, Dropout, Form, NormGradient, Product, Training};

const THREADS: usize = 256;

/// A parameter that the kernel reads as an f32.
fn float(value: f32) -> usize {
    value.to_bits() as usize
}

fn row_octets(tensor: Tensor) -> usize {
    octets(tensor.channels)
}

impl Lowering<'_> {
    pub fn training(&mut self, whole: &Training) -> Launch {
        let launch = match *whole {
            Training::Product(op) => return self.product(op),
            Training::Norm { x, vectors, epsilon, out } => {
                return self.layer_norm(x, self.tensor(vectors), epsilon, out);
            }
            Training::Attention { ref op, causal } => return self.attention(op, op, causal),
            Training::AttentionGradient(ref op) => return self.attention_gradient(op),
            Training::NormGradient(op) => self.norm_gradient(op),
            Training::Gelu { x, upstream, out } => {
                let launch = self.each_octet("training/gelu", out).reads("x", self.tensor(x));
                self.optional(launch, ["upstream", "has_upstream"], upstream, x)
            }
            Training::Dropout(op) => self.dropout(op),
            Training::Patches { pixels, size, out } => self
                .each_octet("training/patches", out)
                .params(&[("height", pixels.height), ("line_values", pixels.width * pixels.channels)])
                .params(&[("out_height", out.height), ("out_width", out.width)])
                .params(&[("size", size), ("run", size * pixels.channels)])
                .reads("pixels", self.tensor(pixels)),
            Training::Lookup { sequences, table, positions, out } => self
                .each_octet("training/lookup", out)
                .reads("sequences", self.tensor(sequences))
                .reads("table", self.tensor(table))
                .reads("positions", self.tensor(positions)),
            Training::LookupGradient { sequences, upstream, out } => self
                .each_octet("training/lookup_gradient", out)
                .params(&[("rows", upstream.rows())])
                .reads("sequences", self.tensor(sequences))
                .reads("upstream", self.tensor(upstream))
                .more_work(upstream.rows() * out.values(), 0)
                .loops(upstream.rows() + upstream.rows() / 64),
            Training::SumItems { x, rows, out } => {
                Launch::new("training/sum_items", THREADS, (rows * row_octets(x)).div_ceil(4))
                    .params(&[("items", x.rows() / rows), ("item_octets", rows * row_octets(x))])
                    .reads("x", self.tensor(x))
                    .writes("out", self.tensor(out))
                    .loops(x.rows() / rows / 64)
            }
            Training::TrimRows { x, out } => self
                .each_octet("training/trim_rows", out)
                .params(&[("lead_octets", (x.tokens() - out.tokens()) * row_octets(x))])
                .reads("x", self.tensor(x)),
            Training::CrossEntropy { logits, sequences, losses, out } => {
                Launch::new("training/cross_entropy", 128, logits.rows())
                    .params(&[("vocabulary", logits.channels), ("row_octets", row_octets(logits))])
                    .reads("logits", self.tensor(logits))
                    .reads("sequences", self.tensor(sequences))
                    .writes("losses", self.tensor(losses))
                    .writes("out", self.tensor(out))
            }
            Training::AdamW(ref op) => adam_w(op),
        };
        let tensors = whole.tensors();
        let largest = tensors.iter().max_by_key(|tensor| tensor.values()).expect("every op has tensors");
        launch.work(format!("{}x{}", largest.rows(), largest.channels), 0, self.bytes(&tensors))
    }

    /// A kernel with a thread for each octet of `out`.
    fn each_octet(&self, shader: &'static str, out: Tensor) -> Launch {
        let [count, item, row] = [out.rows(), out.tokens(), 1].map(|rows| rows * row_octets(out));
        Launch::new(shader, THREADS, count.div_ceil(THREADS))
            .params(&[("out_octets", count), ("item_octets", item), ("row_octets", row)])
            .writes("out", self.tensor(out))
    }

    /// Binds a tensor that the op may lack, with a parameter that tells. `spare` is any tensor that the kernel only
    /// reads, which fills the binding so that one pipeline serves both cases.
    fn optional(
        &self,
        launch: Launch,
        [name, flag]: [&'static str; 2],
        tensor: Option<Tensor>,
        spare: Tensor,
    ) -> Launch {
        launch.params(&[(flag, tensor.is_some().into())]).reads(name, self.tensor(tensor.unwrap_or(spare)))
    }

    fn product(&mut self, op: Product) -> Launch {
        let (rows, depth, columns) = (op.out.rows(), op.depth(), op.out.channels);
        let site = format!("product {:?} {}x{}x{columns}", op.form, about(rows), about(depth));
        let mut tiles = self.target.capabilities.tiles(rows, columns, false);
        if self.target.capabilities.few_registers && op.form == Form::LeftTransposed {
            // A thread of a smaller workgroup gathers twice as many values at a time, and would spill registers.
            tiles.retain(|tile| matches!(tile, Variant::Tile(tile) if tile.threads() == THREADS));
        }
        let choice = self.choose(site, tiles);
        let mut launch = self
            .tiled(choice.1, rows, columns)
            .define(Define::Operands { form: op.form })
            .params(&[("rows", rows), ("depth", depth), ("columns", columns)])
            .params(&[("column_octets", octets(columns)), ("depth_octets", octets(depth))])
            .reads("x", self.tensor(op.left))
            .reads("weight", self.tensor(op.right))
            .writes("out", self.tensor(op.out));
        if op.form != Form::LeftTransposed {
            launch = self.optional(launch, ["bias", "has_bias"], op.bias, op.left);
            launch = self.optional(launch, ["residual", "has_residual"], op.residual, op.left);
        }
        let (label, bytes) =
            (format!("{rows}x{depth}x{columns} {:?}", op.form), self.bytes(&[op.left, op.right, op.out]));
        let launch = launch.work(label, 2 * rows * depth * columns, bytes).loops(4 * octets(depth) + 1000);
        Launch { choice: Some(choice), ..launch }
    }

    fn norm_gradient(&self, op: NormGradient) -> Launch {
        // A thread has registers for one octet of each of the seven rows that it holds.
        let threads = row_octets(op.x).next_power_of_two().clamp(64, THREADS);
        let launch = Launch::new("training/norm_gradient", threads, op.shares.batch)
            .subgroups(self.target.capabilities)
            .define(Define::norm(op.x.channels, op.epsilon))
            .params(&[("rows", op.x.rows()), ("block_rows", NormGradient::BLOCK_ROWS)])
            .reads("x", self.tensor(op.x))
            .reads("vectors", self.tensor(op.vectors))
            .reads("upstream", self.tensor(op.upstream))
            .writes("out", self.tensor(op.out))
            .writes("shares", self.tensor(op.shares));
        self.optional(launch, ["plus", "has_plus"], op.plus, op.x)
    }

    /// Queues the queries' launch, and gives the keys'.
    fn attention_gradient(&mut self, gradient: &AttentionGradient) -> Launch {
        const ROWS: usize = 64;
        let (op, capabilities) = (&gradient.op, self.target.capabilities);
        let (head_width, keys) = (op.out.channels / op.heads, op.keys.tensor);
        assert!(op.values.tensor == keys && op.values.start == op.keys.start + op.keys.width);
        let statistics = (Source::Slot(self.temporary(8 * op.out.rows() * op.heads)), Element::Float);
        // A key's thread holds four vectors, so it has registers for about 16 channels of each.
        let shares =
            |team: &usize| capabilities.subgroups && head_width >= 16 * team && head_width % (8 * team) == 0;
        let team = [4, 2].into_iter().find(shares).unwrap_or(1);
        // At most 8 KiB, and a multiple of the rows that the kernel takes at a time.
        let tile_rows = (1024 / head_width).min(32) / 4 * 4;

        let [queries, keys] = [(false, op.queries()), (true, keys.tokens())].map(|(owns_keys, owned)| {
            let (label, out) = (
                format!("{}x{}x{}", op.out.rows(), keys.tokens(), op.out.channels),
                gradient.out[usize::from(owns_keys)],
            );
            let products = if owns_keys { 4 } else { 3 };
            Launch::new(
                "training/attention_gradient",
                ROWS * team,
                keys.batch * op.heads * owned.div_ceil(ROWS),
            )
            .subgroups(Capabilities { subgroups: team > 1, ..capabilities })
            .define(Define::AttentionGradient { head_width, rows: ROWS, tile_rows, owns_keys })
            .params(&[("heads", op.heads), ("queries", op.queries()), ("keys", keys.tokens())])
            .params(&[("causal", gradient.causal.into())])
            .params(&placement(["query_row_octets", "query_first_octet"], op.query))
            .params(&placement(["pairs_row_octets", "pairs_first_octet"], op.keys))
            .reads("query", self.tensor(op.query.tensor))
            .reads("pairs", self.tensor(keys))
            .reads("upstream", self.tensor(gradient.upstream))
            .writes("out", self.tensor(out))
            .work(label, 2 * products * op.out.values() * keys.tokens(), self.bytes(&[keys, op.out, out]))
            .loops(keys.tokens().max(op.queries()))
        });
        self.plan
            .body
            .push(queries.reads("mixed", self.tensor(op.out)).writes("statistics", statistics.clone()));
        keys.reads("statistics", statistics)
    }

    fn dropout(&self, op: Dropout) -> Launch {
        let launch = self
            .each_octet("training/dropout", op.out)
            .params(&[("tokens", op.x.tokens()), ("width", op.x.channels)])
            .params(&[("site", op.site as usize), ("whole_items", op.whole_items.into())])
            .params(&[("threshold", op.threshold() as usize), ("scale", float((1.0 - op.rate).recip()))])
            .reads("x", self.tensor(op.x))
            .reads("seeds", self.tensor(op.seeds));
        self.optional(launch, ["plus", "has_plus"], op.plus, op.x)
    }
}

fn adam_w(op: &AdamW) -> Launch {
    let [first, end] = [op.rows.start, op.rows.end].map(|row| 2 * row * row_octets(op.value));
    Launch::new("training/adam_w", THREADS, (end - first).div_ceil(THREADS))
        .params(&[("first_quad", first), ("end_quad", end)])
        .params(&[("first_beta", float(AdamW::BETAS[0])), ("second_beta", float(AdamW::BETAS[1]))])
        .params(&[("epsilon", float(AdamW::EPSILON)), ("decay", float(AdamW::DECAY))])
        .reads("pace", slot_as(op.pace, Element::Float))
        .writes("value", slot_as(op.value, Element::Quad))
        .writes("gradient", slot_as(op.gradient, Element::Quad))
        .writes("mean", slot_as(op.mean, Element::Quad))
        .writes("square", slot_as(op.square, Element::Quad))
}
