//! Lowers a pass of the decoder. Each block (self-attention, cross-attention or MLP) is fused into as few dispatches as
//! the pass's [`RowStep`] allows.

use super::{Lowering, about, vectors};
use crate::gpu::defines::{Define, Projection, RowSource};
use crate::gpu::launch::{Element, Launch, Source};
use crate::gpu::layout::octets;
use crate::gpu::steps::{RowStep, StepShape};
use crate::gpu::variants::Variant;
use crate::graph::{Attend, Embed, LayerNorm, Matmul, Op, Remember, Sample};

/// The most octets of depth that one workgroup of a block's last product takes.
const PART_DEPTH: usize = 64;
/// The most octets of hidden channels in one workgroup's slice of a fused MLP. It gives each thread one column.
const SLICE_OCTETS: usize = 32;

/// The residual stream: `[parts, rows, width]` in f32. Its value is the sum of the parts, which different workgroups
/// write; see `shaders/common/stream.wgsl`.
#[derive(Clone, Copy)]
struct Stream {
    slot: usize,
    parts: usize,
}

/// A residual block: `x + outer(middle(inner(norm(x))))`.
#[derive(Clone, Copy)]
struct Block<'a> {
    stream: Stream,
    norm: &'a LayerNorm,
    inner: &'a Matmul,
    outer: &'a Matmul,
}

impl Block<'_> {
    fn rows(self) -> usize {
        self.norm.x.rows()
    }

    fn channels(self) -> usize {
        self.norm.x.channels
    }

    /// How many parts `project` splits the outer product's depth into.
    fn outer_parts(self) -> usize {
        octets(self.outer.x.channels).div_ceil(PART_DEPTH)
    }
}

impl Lowering<'_> {
    pub fn pass(&mut self, embed: &Embed, blocks: &[Op], sample: &Sample) {
        self.plan.prelude.push(self.embed(embed));
        self.plan.carried.push(embed.out.id);
        match step_shape(blocks).map(|shape| self.choose_step(shape)) {
            Some(Variant::RowStep(step)) => {
                self.blocks(Stream { slot: embed.out.id, parts: 1 }, blocks, step)
            }
            _ => blocks.iter().for_each(|op| self.op(op, op)),
        }
        if self.target.capabilities.sinks_loads {
            // These kernels load their weights early, to overlap the latency with preparing their input. Pinning stops
            // this driver's compiler from moving the loads back down.
            let projects =
                |launch: &&mut Launch| ["attend", "mlp", "project"].contains(&launch.kernel.shader);
            let launches = self.plan.body.iter_mut().filter(projects);
            launches.for_each(|launch| launch.pin_loads(&["weight", "last_weight", "vectors"]));
        }
        self.sample(sample, embed);
    }

    fn choose_step(&mut self, shape: StepShape) -> Variant {
        let StepShape { sequences, window, queries, width, hidden, heads, keys } = shape;
        let sharing = about(queries / window);
        let site = format!(
            "step {}x{window}x{width}x{hidden} heads {heads} keys {keys} for {sharing}",
            about(sequences)
        );
        let (site, wish) = self.wish(site, |wish| wish.is_step() && shape.suits_rows());
        let step = wish.unwrap_or_else(|| shape.default_step(&self.target.capabilities));
        let steps = shape.neighbours(step, &self.target.capabilities);
        self.plan.candidates.extend(&steps);
        self.plan.steps = Some((site, steps));
        step
    }

    fn blocks(&mut self, mut stream: Stream, mut ops: &[Op], step: RowStep) {
        use Op::{Attend, LayerNorm, Matmul, Remember};
        loop {
            (stream, ops) = match ops {
                [
                    LayerNorm(norm),
                    Matmul(inner),
                    Remember(remember),
                    Attend(op),
                    Matmul(outer),
                    rest @ ..,
                ] => (
                    self.attention_block(Block { stream, norm, inner, outer }, Some(remember), op, step),
                    rest,
                ),
                [LayerNorm(norm), Matmul(inner), Attend(op), Matmul(outer), rest @ ..] => {
                    (self.attention_block(Block { stream, norm, inner, outer }, None, op, step), rest)
                }
                [LayerNorm(norm), Matmul(inner), Matmul(outer), rest @ ..] => {
                    (self.mlp_block(Block { stream, norm, inner, outer }, step), rest)
                }
                [LayerNorm(norm), Matmul(logits)] => {
                    let launch = self.normed_product(stream, norm, logits);
                    let launch = with_stream(launch, stream, norm, false);
                    let vectors = vectors(&[&norm.norm.gain, &norm.norm.shift, &logits.linear.bias]);
                    return self.plan.body.push(launch.reads("vectors", (vectors.0, Element::Quad)));
                }
                _ => unreachable!("a pass is residual blocks, then the logits"),
            };
        }
    }

    fn attention_block(
        &mut self,
        block: Block,
        remember: Option<&Remember>,
        op: &Attend,
        step: RowStep,
    ) -> Stream {
        let (heads, head_width) = (op.cache.heads(), op.cache.head_width());
        let splits = if op.causal { 1 } else { step.key_splits.min(op.cache.positions()) };
        // A row attends to the new keys of the rows before it, and workgroups cannot wait for each other. So a
        // workgroup that projects its own keys must hold the whole window.
        let rows = if op.causal && step.fused { op.queries() } else { step.rows };
        let wide_tile = self.attend_tile(op, rows, block.channels() / 8);
        let opens = step.fused && (!op.causal || wide_tile.rows >= op.queries());
        let closes = step.fused && splits == 1;
        let next = self.next_stream(block, if closes { heads } else { block.outer_parts() });

        let launch = if opens {
            let weight = &block.inner.linear.weight;
            // In the fused weight, a head's query, key and value columns lie one model width apart.
            let share = self.shared(weight, wide_tile, [block.channels() / 8, weight.columns / heads]);
            let share = Projection { run: head_width, gap: block.channels(), ..share };
            let launch = self.attend(op, wide_tile, splits, remember.is_some());
            opening(self.with_weight(launch, share, weight, block.rows()), block, next)
        } else {
            self.inner_product(block, remember, next);
            let launch = self.attend(op, self.attend_tile(op, step.rows, head_width / 8), splits, false);
            let launch = self.with_query(launch, op);
            if closes { launch.writes("next", (Source::Slot(next.slot), Element::Float)) } else { launch }
        };

        if closes {
            self.close_within(launch, block, head_width / 8);
        } else if splits == 1 {
            self.plan.body.push(launch.writes("out", self.tensor(op.out)));
            self.outer_product(block, next, None);
        } else {
            let shares = self.temporary(4 * splits * block.rows() * heads * (head_width + 8));
            self.plan.body.push(launch.writes("out", (Source::Slot(shares), Element::Octet)));
            self.outer_product(block, next, Some((shares, splits, heads)));
        }
        next
    }

    fn mlp_block(&mut self, block: Block, step: RowStep) -> Stream {
        let hidden = octets(block.inner.out.channels);
        let slices =
            step.mlp_slices.and_then(|most| (1..=most).rev().find(|slices| hidden.is_multiple_of(*slices)));
        let Some(slices) = slices.filter(|slices| hidden / slices <= SLICE_OCTETS) else {
            let next = self.next_stream(block, block.outer_parts());
            self.inner_product(block, None, next);
            self.outer_product(block, next, None);
            return next;
        };
        let (next, weight, slice) =
            (self.next_stream(block, slices), &block.inner.linear.weight, hidden / slices);
        let tile = self.row_tile(step.rows.min(block.rows()), slice.max(block.channels() / 8));
        let launch = self
            .row_launch("mlp", tile, block.rows().div_ceil(tile.rows) * slices, block.rows())
            .define(Define::Activation { activation: block.inner.activation });
        let inner = self.shared(weight, tile, [block.channels() / 8, 8 * slice]);
        let launch = opening(self.with_weight(launch, inner, weight, block.rows()), block, next);
        self.close_within(launch, block, slice);
        next
    }

    /// Allocates a block's output stream: part 0 for its input plus bias, and `parts` more for its last product.
    fn next_stream(&mut self, block: Block, parts: usize) -> Stream {
        Stream { slot: self.temporary(4 * (1 + parts) * block.rows() * block.channels()), parts: 1 + parts }
    }

    fn normed_product(&self, stream: Stream, norm: &LayerNorm, op: &Matmul) -> Launch {
        self.project(&op.linear.weight, op.out.rows(), 1, 4 * stream.parts * norm.x.channels)
            .define(Define::Source { source: RowSource::Stream })
            .define(Define::Activation { activation: op.activation })
            .writes("out", self.tensor(op.out))
    }

    /// A block's first product, as a dispatch of its own.
    fn inner_product(&mut self, block: Block, remember: Option<&Remember>, next: Stream) {
        let mut launch = opening(self.normed_product(block.stream, block.norm, block.inner), block, next);
        if let Some(remember) = remember {
            launch = self.remembering(launch, remember);
        }
        self.plan.body.push(launch);
    }

    /// A block's last product, as a dispatch of its own. If attention's keys were split, `shares` gives the slot of its
    /// partial results, the number of splits and the number of heads.
    fn outer_product(&mut self, block: Block, next: Stream, shares: Option<(usize, usize, usize)>) {
        let (op, parts) = (block.outer, next.parts - 1);
        let project =
            |row_bytes: usize| self.project(&op.linear.weight, block.rows(), parts, row_bytes / parts);
        let launch = match shares {
            Some((slot, splits, heads)) => project(4 * splits * block.channels())
                .define(Define::Source {
                    source: RowSource::Shares { splits, heads, head_width: block.channels() / heads },
                })
                .reads("x", (Source::Slot(slot), Element::Octet)),
            None => project(self.bytes(&[op.x]) / block.rows())
                .define(Define::Source { source: RowSource::Rows })
                .reads("x", self.tensor(op.x)),
        };
        self.plan.body.push(launch.writes("out", (Source::Slot(next.slot), Element::Octet)));
    }

    /// Fuses the block's last product into `launch`, each of whose workgroups holds `depth` octets of its input.
    fn close_within(&mut self, launch: Launch, block: Block, depth: usize) {
        let weight = &block.outer.linear.weight;
        self.plan.body.push(self.with_last_weight(launch, depth, weight, block.rows()));
    }
}

fn with_stream(launch: Launch, stream: Stream, norm: &LayerNorm, carries: bool) -> Launch {
    launch
        .define(Define::norm(norm.x.channels, norm.norm.epsilon))
        .define(Define::Stream { parts: stream.parts, carries })
        .reads("stream", (Source::Slot(stream.slot), Element::Quad))
}

/// Makes `launch` the first of its block, as `shaders/common/stream.wgsl` describes.
fn opening(launch: Launch, block: Block, next: Stream) -> Launch {
    let Block { stream, norm, inner, outer } = block;
    let vectors = vectors(&[&norm.norm.gain, &norm.norm.shift, &outer.linear.bias, &inner.linear.bias]);
    with_stream(launch, stream, norm, true)
        .reads("vectors", (vectors.0, Element::Quad))
        .writes("next", (Source::Slot(next.slot), Element::Float))
}

/// The sizes that decide a pass's plan, read from its first cross-attention and the MLP after it. None if it has no
/// layers, as in the sampler's test cases.
fn step_shape(ops: &[Op]) -> Option<StepShape> {
    ops.windows(4).find_map(|ops| match ops {
        [Op::Attend(cross), _, _, Op::Matmul(up)] if !cross.causal => Some(StepShape {
            sequences: cross.out.batch,
            window: cross.out.tokens(),
            queries: cross.queries(),
            width: cross.out.channels,
            hidden: up.out.channels,
            heads: cross.cache.heads(),
            keys: cross.cache.positions(),
        }),
        _ => None,
    })
}
