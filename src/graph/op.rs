//! The op set, and the methods that append ops to a graph.

use super::{Graph, Kind, Linear, Norm, Role, Tensor, Weight};

#[derive(Clone, Debug)]
pub enum Op {
    Matmul(Matmul),
    MaxPool {
        x: Tensor,
        window: Window,
        out: Tensor,
    },
    LayerNorm(LayerNorm),
    /// `out = x + table` for each item. Where the table is longer, `x` gains leading rows of zeros.
    AddRows {
        x: Tensor,
        table: Tensor,
        out: Tensor,
    },
    Attention(Attention),
    CachedAttention(CachedAttention),
    Embed(Embed),
    Sample(Sample),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Activation {
    None,
    Relu,
    Gelu,
}

/// A square window that slides over a picture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub size: usize,
    pub stride: usize,
    /// Cells of padding above and to the left.
    pub before: [usize; 2],
    /// Cells of padding below and to the right.
    pub after: usize,
}

impl Window {
    pub fn new(size: usize, stride: usize, padding: usize) -> Self {
        Self { size, stride, before: [padding; 2], after: padding }
    }

    pub fn output(self, x: Tensor, channels: usize) -> [usize; 4] {
        let side = |side, before| (side + before + self.after - self.size) / self.stride + 1;
        [x.batch, side(x.height, self.before[0]), side(x.width, self.before[1]), channels]
    }
}

/// `out = activation(x · weight + bias + residual)`; with a window, a convolution.
#[derive(Clone, Debug)]
pub struct Matmul {
    pub x: Tensor,
    pub linear: Linear,
    pub window: Option<Window>,
    pub residual: Option<Tensor>,
    pub activation: Activation,
    pub out: Tensor,
}

#[derive(Clone, Debug)]
pub struct LayerNorm {
    pub x: Tensor,
    pub norm: Norm,
    pub out: Tensor,
}

/// A range of a tensor's channels.
#[derive(Clone, Copy, Debug)]
pub struct Columns {
    pub tensor: Tensor,
    pub start: usize,
    pub width: usize,
}

/// Unmasked attention. The query's rows are shared out evenly, in order, among the keys' batch.
#[derive(Clone, Debug)]
pub struct Attention {
    pub query: Columns,
    pub keys: Columns,
    pub values: Columns,
    pub heads: usize,
    pub out: Tensor,
}

impl Attention {
    /// Queries that share one item's keys.
    pub fn queries(&self) -> usize {
        self.out.rows() / self.keys.tensor.batch
    }
}

/// Causal attention that first writes its keys and values into the caches, at each sequence's cursor.
#[derive(Clone, Debug)]
pub struct CachedAttention {
    pub qkv: Tensor,
    pub keys: Tensor,
    pub values: Tensor,
    pub cursors: Tensor,
    pub heads: usize,
    pub out: Tensor,
}

/// Embeds the recorded tokens from each sequence's cursor on.
#[derive(Clone, Debug)]
pub struct Embed {
    pub records: Tensor,
    pub cursors: Tensor,
    /// `[width, vocabulary]`, so that the logits' product shares it.
    pub table: Weight,
    pub positions: Tensor,
    pub out: Tensor,
}

/// Records each sequence's next token, and advances its cursor.
#[derive(Clone, Debug)]
pub struct Sample {
    pub logits: Tensor,
    pub sampler: Tensor,
    pub records: Tensor,
    pub cursors: Tensor,
}

impl Op {
    /// Every tensor that the op reads or writes.
    pub fn tensors(&self) -> Vec<Tensor> {
        match self {
            Self::Matmul(op) => [op.x, op.out].into_iter().chain(op.residual).collect(),
            Self::MaxPool { x, out, .. } | Self::LayerNorm(LayerNorm { x, out, .. }) => vec![*x, *out],
            Self::AddRows { x, table, out } => vec![*x, *table, *out],
            Self::Attention(op) => vec![op.query.tensor, op.keys.tensor, op.values.tensor, op.out],
            Self::CachedAttention(op) => vec![op.qkv, op.keys, op.values, op.cursors, op.out],
            Self::Embed(op) => vec![op.records, op.cursors, op.positions, op.out],
            Self::Sample(op) => vec![op.logits, op.sampler, op.records, op.cursors],
        }
    }

    pub fn weights(&self) -> Vec<&Weight> {
        match self {
            Self::Matmul(op) => vec![&op.linear.weight, &op.linear.bias],
            Self::LayerNorm(op) => vec![&op.norm.gain, &op.norm.shift],
            Self::Embed(op) => vec![&op.table],
            _ => vec![],
        }
    }
}

/// A matrix product whose window and epilogue are still being described.
#[must_use]
pub struct Product<'a> {
    graph: &'a mut Graph,
    x: Tensor,
    linear: Linear,
    window: Option<Window>,
    residual: Option<Tensor>,
    activation: Activation,
}

impl Product<'_> {
    pub fn over(self, window: Window) -> Self {
        Self { window: Some(window).filter(|window| *window != Window::new(1, 1, 0)), ..self }
    }

    pub fn plus(self, residual: Tensor) -> Self {
        Self { residual: Some(residual), ..self }
    }

    pub fn then(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    pub fn store(self, kind: Kind) -> Tensor {
        let Self { graph, x, linear, window, residual, activation } = self;
        let slide = window.unwrap_or(Window::new(1, 1, 0));
        assert_eq!(linear.weight.rows, slide.size * slide.size * x.channels, "{x:?} · {:?}", linear.weight);
        let out = graph.tensor(slide.output(x, linear.weight.columns), kind, Role::Scratch);
        assert!(residual.is_none_or(|added| added.values() == out.values()), "{out:?} + {residual:?}");
        graph.ops.push(Op::Matmul(Matmul { x, linear, window, residual, activation, out }));
        out
    }
}

impl Graph {
    fn rows_like(&mut self, x: Tensor, channels: usize, kind: Kind) -> Tensor {
        self.tensor([x.batch, x.height, x.width, channels], kind, Role::Scratch)
    }

    pub fn matmul(&mut self, x: Tensor, linear: Linear) -> Product<'_> {
        Product { graph: self, x, linear, window: None, residual: None, activation: Activation::None }
    }

    pub fn max_pool(&mut self, x: Tensor, window: Window) -> Tensor {
        let out = self.tensor(window.output(x, x.channels), x.kind, Role::Scratch);
        self.ops.push(Op::MaxPool { x, window, out });
        out
    }

    pub fn layer_norm(&mut self, x: Tensor, norm: Norm, kind: Kind) -> Tensor {
        assert_eq!(norm.gain.columns, x.channels);
        let out = self.rows_like(x, x.channels, kind);
        self.ops.push(Op::LayerNorm(LayerNorm { x, norm, out }));
        out
    }

    pub fn add_rows(&mut self, x: Tensor, table: Tensor, kind: Kind) -> Tensor {
        assert!(table.rows() >= x.tokens() && table.channels == x.channels, "{x:?} + {table:?}");
        let out = self.tensor([x.batch, 1, table.rows(), x.channels], kind, Role::Scratch);
        self.ops.push(Op::AddRows { x, table, out });
        out
    }

    pub fn attention(&mut self, [query, keys, values]: [Columns; 3], heads: usize) -> Tensor {
        assert!(query.tensor.rows().is_multiple_of(keys.tensor.batch) && query.width.is_multiple_of(heads));
        assert_eq!(
            [keys.width, values.width, keys.tensor.rows()],
            [query.width, query.width, values.tensor.rows()]
        );
        let out = self.rows_like(query.tensor, query.width, Kind::Compact);
        self.ops.push(Op::Attention(Attention { query, keys, values, heads, out }));
        out
    }

    pub fn cached_attention(
        &mut self,
        qkv: Tensor,
        cache: [Tensor; 2],
        cursors: Tensor,
        heads: usize,
    ) -> Tensor {
        let [keys, values] = cache;
        assert_eq!([qkv.batch, qkv.channels], [keys.batch, 3 * keys.channels]);
        let out = self.rows_like(qkv, keys.channels, Kind::Compact);
        self.ops.push(Op::CachedAttention(CachedAttention { qkv, keys, values, cursors, heads, out }));
        out
    }

    pub fn embed(&mut self, state: [Tensor; 2], tokens: usize, table: Weight, positions: Weight) -> Tensor {
        let [records, cursors] = state;
        assert!(records.tokens() <= positions.rows && table.rows == positions.columns);
        let positions = self.constant(positions);
        let out = self.tensor([records.batch, 1, tokens, table.rows], Kind::Full, Role::Scratch);
        self.ops.push(Op::Embed(Embed { records, cursors, table, positions, out }));
        out
    }
}
