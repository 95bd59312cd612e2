//! The ops that training adds. All their tensors are f32, and their weights are tensors too, since they change.
//!
//! *Upstream* is the loss's gradient with respect to an op's output. No op's sums depend on the order that threads run
//! in, so a run can be repeated bit for bit.

use std::ops::Range;

use crate::graph::{Attention, Tensor};

#[derive(Clone, Debug)]
pub enum Training {
    Product(Product),
    /// LayerNorm. `vectors` is `[2, width]`: the gain, then the shift.
    Norm {
        x: Tensor,
        vectors: Tensor,
        epsilon: f32,
        out: Tensor,
    },
    NormGradient(NormGradient),
    /// Each item's queries attend to its own keys, which lie in one tensor with the values. With `causal`, a query sees
    /// only the keys up to its own position.
    Attention {
        op: Attention,
        causal: bool,
    },
    AttentionGradient(AttentionGradient),
    /// `out = gelu(x)` or, with `upstream`, that times GELU's slope at `x`.
    Gelu {
        x: Tensor,
        upstream: Option<Tensor>,
        out: Tensor,
    },
    Dropout(Dropout),
    /// Cuts a picture into squares, each of which becomes one row. A ViT's first convolution is then a product.
    Patches {
        pixels: Tensor,
        size: usize,
        out: Tensor,
    },
    /// Each input token's row of `table`, plus its position's row of `positions`.
    Lookup {
        sequences: Tensor,
        table: Tensor,
        positions: Tensor,
        out: Tensor,
    },
    /// Adds each row of `upstream` to its input token's row of `out`.
    LookupGradient {
        sequences: Tensor,
        upstream: Tensor,
        out: Tensor,
    },
    /// Cuts `x` into items of `rows` rows, and adds them all to the first rows of `out`. It is the gradient of whatever
    /// was added to every item: a bias, or a table of positions.
    SumItems {
        x: Tensor,
        rows: usize,
        out: Tensor,
    },
    /// Drops each item's first rows, so that it fits `out`.
    TrimRows {
        x: Tensor,
        out: Tensor,
    },
    /// Each position's weighted cross-entropy, and the gradient of their sum with respect to the logits.
    CrossEntropy {
        logits: Tensor,
        sequences: Tensor,
        losses: Tensor,
        out: Tensor,
    },
    AdamW(AdamW),
}

/// `out = left · right + bias + residual`, where either operand may be stored transposed.
#[derive(Clone, Copy, Debug)]
pub struct Product {
    pub form: Form,
    pub left: Tensor,
    pub right: Tensor,
    pub bias: Option<Tensor>,
    pub residual: Option<Tensor>,
    pub out: Tensor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    /// `[rows, depth] · [depth, columns]`, as in a dense layer.
    Plain,
    /// `[rows, depth] · [columns, depth]ᵀ`, as in the gradient of a dense layer's input.
    RightTransposed,
    /// `[depth, rows]ᵀ · [depth, columns]`, as in the gradient of its weight. This form adds to what `out` holds.
    LeftTransposed,
}

impl Product {
    pub fn new(form: Form, [left, right]: [Tensor; 2], out: Tensor) -> Self {
        Self { form, left, right, bias: None, residual: None, out }
    }

    pub fn depth(self) -> usize {
        if self.form == Form::LeftTransposed { self.left.rows() } else { self.left.channels }
    }
}

/// The gradients of a LayerNorm. `out` is that of `x`, with `plus` added.
#[derive(Clone, Copy, Debug)]
pub struct NormGradient {
    pub x: Tensor,
    pub vectors: Tensor,
    pub epsilon: f32,
    pub upstream: Tensor,
    pub plus: Option<Tensor>,
    pub out: Tensor,
    /// `[blocks, 2, width]`: what each block of rows adds to the gradient of `vectors`.
    pub shares: Tensor,
}

impl NormGradient {
    pub const BLOCK_ROWS: usize = 16;
}

/// The softmax is worked out again, since keeping it would take memory for every pair of a query and a key.
#[derive(Clone, Debug)]
pub struct AttentionGradient {
    pub op: Attention,
    pub causal: bool,
    pub upstream: Tensor,
    /// The gradient of the tensor that holds the queries, and that of the one that holds the keys and then the values.
    /// In self-attention they are one tensor, with the queries first.
    pub out: [Tensor; 2],
}

/// Zeroes random values of `x`, scales up the rest to keep the mean, and adds `plus`. The choice depends only on an
/// item's seed, the `site` and the value's place, so the same op on a gradient undoes the same values.
#[derive(Clone, Copy, Debug)]
pub struct Dropout {
    pub x: Tensor,
    pub seeds: Tensor,
    pub site: u32,
    pub rate: f32,
    /// Whether an item is dropped as a whole, which on a residual branch is stochastic depth.
    pub whole_items: bool,
    pub plus: Option<Tensor>,
    pub out: Tensor,
}

impl Dropout {
    /// A value is dropped if its hash is below this.
    pub fn threshold(self) -> u32 {
        (f64::from(self.rate) * 2f64.powi(32)) as u32
    }
}

/// Moves some `rows` of a weight by one step, and clears their gradient.
#[derive(Clone, Debug)]
pub struct AdamW {
    pub pace: Tensor,
    pub rows: Range<usize>,
    pub value: Tensor,
    pub gradient: Tensor,
    pub mean: Tensor,
    pub square: Tensor,
}

impl AdamW {
    pub const BETAS: [f32; 2] = [0.9, 0.95];
    pub const EPSILON: f32 = 1e-8;
    pub const DECAY: f32 = 0.05;
}

impl Training {
    /// Every tensor that the op reads or writes.
    pub fn tensors(&self) -> Vec<Tensor> {
        let with = |always: &[Tensor], maybe: &[Option<Tensor>]| {
            always.iter().chain(maybe.iter().flatten()).copied().collect()
        };
        match *self {
            Self::Product(op) => with(&[op.left, op.right, op.out], &[op.bias, op.residual]),
            Self::Norm { x, vectors, out, .. } => vec![x, vectors, out],
            Self::NormGradient(op) => with(&[op.x, op.vectors, op.upstream, op.out, op.shares], &[op.plus]),
            Self::Attention { ref op, .. } => vec![op.query.tensor, op.keys.tensor, op.out],
            Self::AttentionGradient(AttentionGradient { ref op, upstream, out, .. }) => {
                vec![op.query.tensor, op.keys.tensor, op.out, upstream, out[0], out[1]]
            }
            Self::Gelu { x, upstream, out } => with(&[x, out], &[upstream]),
            Self::Dropout(op) => with(&[op.x, op.seeds, op.out], &[op.plus]),
            Self::Patches { pixels: x, out, .. }
            | Self::SumItems { x, out, .. }
            | Self::TrimRows { x, out } => {
                vec![x, out]
            }
            Self::Lookup { sequences, table, positions, out } => vec![sequences, table, positions, out],
            Self::LookupGradient { sequences, upstream, out } => vec![sequences, upstream, out],
            Self::CrossEntropy { logits, sequences, losses, out } => vec![logits, sequences, losses, out],
            Self::AdamW(ref op) => vec![op.pace, op.value, op.gradient, op.mean, op.square],
        }
    }
}
