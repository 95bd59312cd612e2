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
    Remember(Remember),
    Attend(Attend),
    Embed(Embed),
    Sample(Sample),
    #[cfg(feature = "train")]
    Training(super::training::Training),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Activation {
    None,
    Relu,
    Gelu,
}

/// The square window of a convolution or a pool. It is unrelated to the decoder's window of tokens.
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
    /// A 1×1 window, which makes a convolution a plain product.
    pub const POINT: Self = Self { size: 1, stride: 1, before: [0; 2], after: 0 };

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

/// Unmasked attention. The query's rows are divided, in order, into one equal group for each item of the keys' batch.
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

/// Writes rows of keys and values into a cache.
#[derive(Clone, Debug)]
pub struct Remember {
    /// Each row's keys, then its values.
    pub pairs: Columns,
    pub cache: Tensor,
    /// With cursors, the rows are each sequence's window, and are written from its cursor's position on. Without, they
    /// fill the whole cache, as a picture's cross-attention keys and values do.
    pub cursors: Option<Tensor>,
}

/// Attention of each sequence's window over a cache. The sequences are divided, in order, into one equal group for each
/// item of the cache's batch: in cross-attention, all the sequences about one picture share its keys.
#[derive(Clone, Debug)]
pub struct Attend {
    /// `[sequences, window, width]`.
    pub query: Columns,
    pub cache: Tensor,
    pub cursors: Tensor,
    /// Whether a row sees only the positions up to its own.
    pub causal: bool,
    pub out: Tensor,
}

impl Attend {
    /// Queries that share one item of the cache.
    pub fn queries(&self) -> usize {
        self.out.rows() / self.cache.batch
    }
}

/// The sizes of a [`Kind::Cache`] tensor.
impl Tensor {
    pub fn heads(self) -> usize {
        self.height
    }

    pub fn positions(self) -> usize {
        self.width
    }

    pub fn head_width(self) -> usize {
        self.channels / 2
    }
}

/// Embeds each sequence's window: its last settled token, and the drafts after it.
#[derive(Clone, Debug)]
pub struct Embed {
    pub records: Tensor,
    pub cursors: Tensor,
    /// `[width, vocabulary]`, so that the logits' product shares it.
    pub table: Weight,
    pub positions: Tensor,
    pub out: Tensor,
}

/// Samples the next token for each row of the window, records the samples, and moves the cursor past those that are
/// settled. [`super::sequence`] defines these terms.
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
            Self::Remember(op) => [op.pairs.tensor, op.cache].into_iter().chain(op.cursors).collect(),
            Self::Attend(op) => vec![op.query.tensor, op.cache, op.cursors, op.out],
            Self::Embed(op) => vec![op.records, op.cursors, op.positions, op.out],
            Self::Sample(op) => vec![op.logits, op.sampler, op.records, op.cursors],
            #[cfg(feature = "train")]
            Self::Training(op) => op.tensors(),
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
pub struct MatmulBuilder<'a> {
    graph: &'a mut Graph,
    x: Tensor,
    linear: Linear,
    window: Window,
    grid: Option<[usize; 2]>,
    residual: Option<Tensor>,
    activation: Activation,
}

impl MatmulBuilder<'_> {
    pub fn over(self, window: Window) -> Self {
        Self { window, ..self }
    }

    /// Sets the output's height and width. A smaller grid crops the output, and a larger one pads the input with zeros.
    pub fn on_grid(self, grid: [usize; 2]) -> Self {
        Self { grid: Some(grid), ..self }
    }

    pub fn plus(self, residual: Tensor) -> Self {
        Self { residual: Some(residual), ..self }
    }

    pub fn then(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    pub fn store(self, kind: Kind) -> Tensor {
        let Self { graph, x, linear, window, grid, residual, activation } = self;
        assert_eq!(linear.weight.rows, window.size * window.size * x.channels, "{x:?} · {:?}", linear.weight);
        let [batch, height, width, channels] = window.output(x, linear.weight.columns);
        let [height, width] = grid.unwrap_or([height, width]);
        let out = graph.tensor([batch, height, width, channels], kind, Role::Scratch);
        let is_row_by_row = window == Window::POINT && [height, width] == [x.height, x.width];
        let window = (!is_row_by_row).then_some(window);
        assert!(residual.is_none_or(|added| added.values() == out.values()), "{out:?} + {residual:?}");
        graph.ops.push(Op::Matmul(Matmul { x, linear, window, residual, activation, out }));
        out
    }
}

impl Graph {
    fn rows_like(&mut self, x: Tensor, channels: usize, kind: Kind) -> Tensor {
        self.tensor([x.batch, x.height, x.width, channels], kind, Role::Scratch)
    }

    pub fn matmul(&mut self, x: Tensor, linear: Linear) -> MatmulBuilder<'_> {
        MatmulBuilder {
            graph: self,
            x,
            linear,
            window: Window::POINT,
            grid: None,
            residual: None,
            activation: Activation::None,
        }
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

    pub fn remember(&mut self, pairs: Columns, cache: Tensor, cursors: Option<Tensor>) {
        assert_eq!([pairs.tensor.batch, pairs.width], [cache.batch, cache.heads() * cache.channels]);
        assert!(cursors.is_some() || pairs.tensor.tokens() == cache.positions());
        self.ops.push(Op::Remember(Remember { pairs, cache, cursors }));
    }

    pub fn attend(&mut self, query: Columns, cache: Tensor, cursors: Tensor, causal: bool) -> Tensor {
        assert_eq!([query.tensor.batch, query.width], [cursors.batch, cache.heads() * cache.head_width()]);
        assert!(cursors.batch.is_multiple_of(cache.batch) && (!causal || cursors.batch == cache.batch));
        let out = self.rows_like(query.tensor, query.width, Kind::Compact);
        self.ops.push(Op::Attend(Attend { query, cache, cursors, causal, out }));
        out
    }

    pub fn embed(&mut self, state: [Tensor; 2], window: usize, table: Weight, positions: Weight) -> Tensor {
        let [records, cursors] = state;
        assert!(records.tokens() <= positions.rows && table.rows == positions.columns);
        let positions = self.constant(positions);
        let out = self.tensor([records.batch, 1, window, table.rows], Kind::Full, Role::Scratch);
        self.ops.push(Op::Embed(Embed { records, cursors, table, positions, out }));
        out
    }
}
