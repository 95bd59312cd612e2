//! The ops that nets are written in, their weights and their lifetimes. Nothing here knows which executor runs them.

mod generated;
pub mod lifetimes;
mod op;
mod positions;
pub mod sequence;
#[cfg(feature = "train")]
pub mod training;
mod weight;

pub use generated::{Generated, noise};
pub use op::{
    Activation, Attend, Attention, Columns, Embed, LayerNorm, Matmul, Op, Remember, Sample, Window,
};
pub use positions::Codes;
pub use weight::{Linear, Norm, Store, Stored, Weight};

/// How a tensor's values are held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Activations that a GPU stores as f16 when it runs in f16. The CPU keeps them in f32.
    Compact,
    /// The decoder's keys and values, `[batch, heads, positions, 2 × head width]`. They are f16 where the executor
    /// runs in f16. Only [`Remember`] and [`Attend`] touch them, so each executor lays them out as suits it.
    Cache,
    /// Always f32: the residual stream and logits.
    Full,
    /// 32-bit values laid out exactly as the host writes them: pixels and sequence state.
    Raw,
}

/// A channels-last tensor `[batch, height, width, channels]`. Token sequences have a height of 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tensor {
    pub id: usize,
    pub batch: usize,
    pub height: usize,
    pub width: usize,
    pub channels: usize,
    pub kind: Kind,
}

impl Tensor {
    /// Rows in one item of the batch.
    pub fn tokens(self) -> usize {
        self.height * self.width
    }

    pub fn rows(self) -> usize {
        self.batch * self.tokens()
    }

    pub fn values(self) -> usize {
        self.rows() * self.channels
    }

    /// The `index`th of several tensors of `width` channels that lie side by side.
    pub fn part(self, index: usize, width: usize) -> Columns {
        Columns { tensor: self, start: index * width, width }
    }

    pub fn whole(self) -> Columns {
        self.part(0, self.channels)
    }
}

/// Where a tensor's values come from, and how long they last.
#[derive(Clone, Debug)]
pub enum Role {
    /// Its buffer is reused once the last reader has run.
    Scratch,
    /// Keeps its values between runs. The host reads and writes it by name, and a graph that is compiled with this one
    /// as its parent shares it by the same name.
    Named(String),
    Constant(Weight),
}

#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub ops: Vec<Op>,
    /// Indexed by [`Tensor::id`].
    pub tensors: Vec<(Tensor, Role)>,
    /// The same ops at a typical input size, for DETR, whose size follows each picture. Kernel variants are chosen for
    /// that size, so that all sizes share pipelines.
    pub typical: Option<Box<Graph>>,
    landmarks: Vec<(&'static str, Tensor)>,
}

impl Graph {
    fn tensor(&mut self, shape: [usize; 4], kind: Kind, role: Role) -> Tensor {
        let [batch, height, width, channels] = shape;
        let tensor = Tensor { id: self.tensors.len(), batch, height, width, channels, kind };
        self.tensors.push((tensor, role));
        tensor
    }

    pub fn named(&mut self, name: &str, shape: [usize; 4], kind: Kind) -> Tensor {
        self.tensor(shape, kind, Role::Named(name.to_owned()))
    }

    pub fn constant(&mut self, weight: Weight) -> Tensor {
        self.tensor([1, 1, weight.rows, weight.columns], Kind::Full, Role::Constant(weight))
    }

    /// Keeps an op's result under a name.
    pub fn output(&mut self, name: &str, tensor: Tensor) {
        self.tensors[tensor.id].1 = Role::Named(name.to_owned());
    }

    /// Marks an intermediate result that tests compare with a fixture. It has no effect outside tests.
    pub fn landmark(&mut self, name: &'static str, tensor: Tensor) {
        self.landmarks.push((name, tensor));
    }

    /// Turns every landmark into an output.
    #[cfg(test)]
    pub fn with_landmarks(mut self) -> Self {
        for (name, tensor) in std::mem::take(&mut self.landmarks) {
            self.output(name, tensor);
        }
        self
    }

    /// Whether this is a pass: one run of Pix2Seq's decoder, from embedding tokens to sampling the next ones.
    pub fn is_pass(&self) -> bool {
        matches!(self.ops.first(), Some(Op::Embed(_)))
    }

    /// Every checkpoint tensor that the graph reads, with repeats.
    pub fn stored(&self) -> Vec<Stored> {
        let constants = self.tensors.iter().filter_map(|(_, role)| match role {
            Role::Constant(weight) => Some(weight),
            _ => None,
        });
        self.ops.iter().flat_map(Op::weights).chain(constants).flat_map(Weight::stored).collect()
    }
}
