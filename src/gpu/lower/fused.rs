//! A decoder step, with each block's ops fused into one dispatch or two.

use serde_json::{Value, json};

use super::ops::{TOKEN_THREADS, attend_loops};
use super::{Lowering, about, vectors};
use crate::gpu::launch::{Element, Launch, Source};
use crate::gpu::layout::octets;
use crate::gpu::variants::{FusedStep, StepShape, Variant};
use crate::graph::{Attention, CachedAttention, Embed, LayerNorm, Matmul, Op, Sample};

/// Registers for weights that are loaded early: twelve f16 octets or six f32 ones.
const EARLY_BYTES: usize = 192;

/// `[sequences, parts, channels]` in f32, whose parts add up to its value.
#[derive(Clone, Copy)]
struct Parts {
    slot: usize,
    parts: usize,
}

impl Parts {
    fn binding(self) -> (Source, Element) {
        (Source::Slot(self.slot), Element::Octet)
    }
}

/// A residual block: `x + outer(middle(inner(norm(x))))`.
#[derive(Clone, Copy)]
struct Block<'a> {
    norm: &'a LayerNorm,
    inner: &'a Matmul,
    outer: &'a Matmul,
}

impl Lowering<'_> {
    pub fn step(&mut self, embed: &Embed, blocks: &[Op], sample: &Sample) {
        self.plan.prelude.push(self.embed(embed));
        self.plan.carried.push(embed.out.id);

        let choice = step_shape(blocks).map(|shape| {
            let StepShape { sequences, width, hidden, heads, keys } = shape;
            let site = format!("step {}x{width}x{hidden} heads {heads} keys {keys}", about(sequences));
            self.choose(site, self.target.capabilities.steps(shape))
        });
        match choice {
            Some((_, Variant::FusedStep(plan))) => {
                self.fuse(Parts { slot: embed.out.id, parts: 1 }, blocks, plan)
            }
            _ => blocks.iter().for_each(|op| self.op(op, op)),
        }
        self.plan.body.push(Launch { choice, ..self.sample(sample, embed) });
    }

    fn fuse(&mut self, mut stream: Parts, mut ops: &[Op], plan: FusedStep) {
        use Op::{Attention, CachedAttention, LayerNorm, Matmul};
        loop {
            (stream, ops) = match ops {
                [LayerNorm(norm), Matmul(inner), CachedAttention(op), Matmul(outer), rest @ ..] => {
                    (self.self_attention(stream, Block { norm, inner, outer }, op), rest)
                }
                [LayerNorm(norm), Matmul(inner), Attention(op), Matmul(outer), rest @ ..] => {
                    (self.cross_attention(stream, Block { norm, inner, outer }, op, plan.key_splits), rest)
                }
                [LayerNorm(norm), Matmul(inner), Matmul(outer), rest @ ..] => {
                    (self.mlp(stream, Block { norm, inner, outer }, plan.mlp_slices), rest)
                }
                [LayerNorm(norm), Matmul(logits)] => {
                    return self.normed_matvec(stream, norm, logits, Parts { slot: logits.out.id, parts: 1 });
                }
                _ => unreachable!("a step is residual blocks, then the logits"),
            };
        }
    }

    fn self_attention(&mut self, stream: Parts, block: Block, op: &CachedAttention) -> Parts {
        let launch = self.attend_block(stream, block, op.heads, 1);
        let launch = self.cache_inputs(launch, op).loops(attend_loops(op.keys.tokens()));
        // On average the caches are half full.
        let (flops, bytes) = (2 * op.keys.values(), self.bytes(&[op.keys]));
        self.finish_block(add_work(launch, flops, bytes), block, op.heads)
    }

    fn cross_attention(&mut self, stream: Parts, block: Block, op: &Attention, splits: usize) -> Parts {
        let (keys, width) = (op.keys.tensor, op.out.channels);
        let launch = self.attend_block(stream, block, op.heads, splits).define(json!({ "cached": false }));
        let launch = self.memory_inputs(launch, op).loops(attend_loops(keys.tokens()));
        let launch = add_work(launch, 4 * op.out.values() * keys.tokens(), 2 * self.bytes(&[keys]));
        if splits == 1 {
            return self.finish_block(launch, block, op.heads);
        }
        let shares = self.temporary(op.out.rows(), splits, width + 8 * op.heads);
        let launch = launch.reads(
            "vectors",
            vectors(&[&block.norm.norm.gain, &block.norm.norm.shift, &block.inner.linear.bias]),
        );
        self.plan.body.push(launch.writes("out", shares.binding()));
        let defines = json!({ "source": "shares", "splits": splits, "head_width": width / op.heads });
        self.closing_matvec(stream, block.outer, defines, ("shares", shares.binding()))
    }

    fn attend_block(&self, stream: Parts, block: Block, heads: usize, splits: usize) -> Launch {
        let (x, inner) = (block.norm.x, block.inner);
        let launch = self.token_launch("attend_block", x.rows() * splits * heads, x.channels);
        self.opening(launch, stream, block, inner.out.channels / heads / 8)
            .define(json!({ "splits": splits }))
    }

    fn mlp(&mut self, stream: Parts, block: Block, most_slices: Option<usize>) -> Parts {
        let (x, hidden) = (block.norm.x, octets(block.inner.out.channels));
        let slices =
            most_slices.and_then(|most| (1..=most).rev().find(|slices| hidden.is_multiple_of(*slices)));
        let Some(slices) = slices.filter(|slices| hidden / slices <= 32) else {
            let between = self.temporary(x.rows(), 1, 8 * hidden);
            self.normed_matvec(stream, block.norm, block.inner, between);
            let input = ("hidden", (Source::Slot(between.slot), Element::Float));
            return self.closing_matvec(stream, block.outer, json!({ "source": "hidden" }), input);
        };
        let launch = self.opening(
            self.token_launch("mlp", x.rows() * slices, x.channels),
            stream,
            block,
            hidden / slices,
        );
        let launch = launch.define(json!({ "slices": slices, "activation": block.inner.activation }));
        self.finish_block(launch, block, slices)
    }

    /// The first half of a fused block: the stream, its norm, and `columns` octets of the inner projection.
    fn opening(&self, launch: Launch, stream: Parts, block: Block, columns: usize) -> Launch {
        let (x, weight) = (block.norm.x, &block.inner.linear.weight);
        let inner = self.projection("inner", 8 * octets(x.channels), columns);
        with_stream(launch, stream, block.norm)
            .define(json!({ "inner": inner, "activations": 8 * octets(x.channels).max(columns) }))
            .reads("inner", self.matrix(weight, 1))
            .work(
                format!("{}x{}x{}", x.rows(), x.channels, weight.columns),
                2 * x.values() * weight.columns,
                self.weight_bytes(weight),
            )
    }

    /// The second half: each of `parts` workgroups projects its share of the outer weight's rows.
    fn finish_block(&mut self, launch: Launch, block: Block, parts: usize) -> Parts {
        let (Block { norm, inner, outer }, weight) = (block, &block.outer.linear.weight);
        let out = self.temporary(outer.out.rows(), parts, outer.out.channels);
        let launch = launch
            .define(json!({ "outer": self.projection("outer", 8 * octets(weight.rows) / parts, octets(weight.columns)) }))
            .reads("outer", self.matrix(weight, 1))
            .reads("vectors", vectors(&[&norm.norm.gain, &norm.norm.shift, &inner.linear.bias, &outer.linear.bias]))
            .writes("out", out.binding());
        self.plan.body.push(add_work(
            launch,
            2 * outer.out.values() * weight.rows,
            self.weight_bytes(weight),
        ));
        out
    }

    fn normed_matvec(&mut self, stream: Parts, norm: &LayerNorm, op: &Matmul, out: Parts) {
        let launch = with_stream(self.matvec(op, out), stream, norm)
            .define(
                json!({ "source": "stream", "residual_parts": 0, "activations": 8 * octets(op.x.channels) }),
            )
            .reads("vectors", vectors(&[&norm.norm.gain, &norm.norm.shift, &op.linear.bias]));
        self.plan.body.push(launch);
    }

    /// Ends a block that is split in two, and leaves the stream in one part.
    fn closing_matvec(
        &mut self,
        stream: Parts,
        op: &Matmul,
        source: Value,
        input: (&'static str, (Source, Element)),
    ) -> Parts {
        let out = self.temporary(op.out.rows(), 1, op.out.channels);
        let launch = self
            .matvec(op, out)
            .define(source)
            .define(json!({ "residual_parts": stream.parts, "activations": 8 * octets(op.out.channels) }))
            .reads(input.0, input.1)
            .reads("residual", stream.binding())
            .reads("vectors", vectors(&[&op.linear.bias]));
        self.plan.body.push(launch);
        out
    }

    fn matvec(&self, op: &Matmul, out: Parts) -> Launch {
        let (weight, columns) = (&op.linear.weight, octets(op.out.channels));
        // At least a 32-byte sector of each row, and otherwise about a workgroup to each core.
        let slice = (columns / self.target.capabilities.cores()).next_power_of_two().clamp(2, 16);
        let projection = self.projection("weight", 8 * octets(weight.rows), slice);
        self.token_launch("matvec", op.out.rows() * columns.div_ceil(slice), op.x.channels)
            .define(json!({ "weight": projection, "columns": columns, "activation": op.activation }))
            .reads("weight", self.matrix(weight, 1))
            .writes("out", out.binding())
            .work(
                format!("{}x{}x{}", op.out.rows(), weight.rows, weight.columns),
                2 * op.out.values() * weight.rows,
                self.weight_bytes(weight),
            )
    }

    /// The description that `shaders/common/project.wgsl` takes.
    fn projection(&self, name: &str, rows: usize, columns: usize) -> Value {
        let early =
            rows.div_ceil(TOKEN_THREADS / columns).min(EARLY_BYTES / if self.target.half { 16 } else { 32 });
        json!({ "name": name, "rows": rows, "columns": columns, "early": early })
    }

    fn temporary(&mut self, sequences: usize, parts: usize, channels: usize) -> Parts {
        self.plan.slots.push(sequences * parts * 32 * octets(channels));
        Parts { slot: self.plan.slots.len() - 1, parts }
    }
}

fn with_stream(launch: Launch, stream: Parts, norm: &LayerNorm) -> Launch {
    launch
        .define(json!({ "parts": stream.parts, "epsilon": norm.norm.epsilon }))
        .reads("stream", stream.binding())
}

fn add_work(launch: Launch, flops: usize, bytes: usize) -> Launch {
    Launch { flops: launch.flops + flops, bytes: launch.bytes + bytes, ..launch }
}

/// None for a step with no blocks to fuse.
fn step_shape(ops: &[Op]) -> Option<StepShape> {
    ops.windows(4).find_map(|ops| match ops {
        [Op::Attention(cross), _, _, Op::Matmul(up)] => Some(StepShape {
            sequences: cross.out.rows(),
            width: cross.out.channels,
            hidden: up.out.channels,
            heads: cross.heads,
            keys: cross.keys.tensor.tokens(),
        }),
        _ => None,
    })
}
