//! Turns a net's graphs into those that train it, so that each net is written only once.
//!
//! [`forward`] rewrites the encoder and a pass of the decoder as one graph over whole sequences, whose weights are
//! tensors. [`backward`] then walks that graph in reverse, and appends the ops that find each weight's gradient.

mod backward;
mod forward;
mod op;

pub use op::{AdamW, AttentionGradient, Dropout, Form, NormGradient, Product, Training};

use super::{Graph, Kind, Op, Role, Tensor, Weight};

/// An input, `[batch, length]` of [`Position`]s.
pub const SEQUENCES: &str = "sequences";
/// An input where there is dropout: a whole number below 2²⁴ for each item of the batch.
pub const SEEDS: &str = "seeds";
/// An output, `[batch, length]`: each position's cross-entropy, times its weight.
pub const LOSSES: &str = "losses";
/// The update's input, one [`Pace`].
pub const PACE: &str = "pace";

/// One position of a training sequence. Tokens are below 2²⁴, so f32 holds them exactly.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
pub struct Position {
    pub input: f32,
    pub target: f32,
    /// How much the target counts in the loss.
    pub weight: f32,
}

/// The numbers of AdamW that change at each step. `shaders/training/adam_w.wgsl` reads them in this order.
#[repr(C)]
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
pub struct Pace {
    pub rate: f32,
    /// Multiplies the gradients. They are sums over the batch, and this makes them those of the weighted mean.
    pub scale: f32,
    /// Multiply the two running means, which start at zero and so are too small at first.
    pub corrections: [f32; 2],
}

impl Pace {
    /// `step` counts from 0, and `total` is the sum of the batch's weights.
    pub fn new(step: usize, rate: f32, total: f32) -> Self {
        let corrections =
            AdamW::BETAS.map(|beta| (1.0 - f64::from(beta).powf(step as f64 + 1.0)).recip() as f32);
        Self { rate, scale: total.recip(), corrections }
    }
}

/// The four tensors that each trained weight has.
#[derive(Clone, Copy, Debug)]
pub enum Part {
    Value,
    /// Each run of [`Derived::gradients`] adds to it, and the update clears it.
    Gradient,
    /// AdamW's running mean of the gradient.
    Mean,
    /// AdamW's running mean of the gradient's square.
    Square,
}

impl Part {
    /// The tensor's name, for the weight at this place in [`Derived::weights`].
    pub fn name(self, place: usize) -> String {
        format!("{self:?} {place}")
    }
}

pub struct Derived {
    /// Runs a batch forward and backward. It reads the pixels, [`SEQUENCES`] and [`SEEDS`], and writes [`LOSSES`].
    pub gradients: Graph,
    /// One step of AdamW. Compile it with `gradients` as its parent.
    pub update: Graph,
    /// The weights that train.
    pub weights: Vec<Weight>,
}

/// `pass` has one sequence for each of the encoder's pictures, and a window that covers it. `dropout` is the rate of
/// both dropout and stochastic depth.
pub fn derive(encoder: &Graph, pass: &Graph, dropout: f32) -> Derived {
    let mut forward = forward::Forward::new(dropout);
    forward.append(encoder);
    forward.append(pass);
    let (mut gradients, trained) = forward.finish();
    backward::append(&mut gradients, &trained);

    let mut update = Graph::default();
    let pace = update.named(PACE, [1, 1, 1, size_of::<Pace>() / 4], Kind::Raw);
    for (place, (weight, _)) in trained.iter().enumerate() {
        let [value, gradient, mean, square] = [Part::Value, Part::Gradient, Part::Mean, Part::Square]
            .map(|part| update.part(part, place, weight));
        update.train(Training::AdamW(AdamW {
            pace,
            rows: weight.trained_rows(),
            value,
            gradient,
            mean,
            square,
        }));
    }
    Derived { gradients, update, weights: trained.into_iter().map(|(weight, _)| weight).collect() }
}

impl Graph {
    pub fn train(&mut self, op: Training) {
        self.ops.push(Op::Training(op));
    }

    /// A new f32 tensor of the same shape.
    fn like(&mut self, x: Tensor) -> Tensor {
        self.tensor(x.shape(), Kind::Full, Role::Scratch)
    }

    fn part(&mut self, part: Part, place: usize, weight: &Weight) -> Tensor {
        self.named(&part.name(place), [1, 1, weight.rows, weight.columns], Kind::Full)
    }
}

impl Tensor {
    fn shape(self) -> [usize; 4] {
        [self.batch, self.height, self.width, self.channels]
    }
}
