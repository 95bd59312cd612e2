//! Weights as recipes over a checkpoint's tensors. Executors follow a recipe once, at upload.

use std::borrow::Cow;
use std::sync::Arc;

use rayon::prelude::*;

use super::positions::Codes;

const BATCH_NORM_EPSILON: f32 = 1e-5;

/// A source of checkpoint tensors, already checked to hold all that its model's graphs ask for.
pub trait Store: Send + Sync {
    fn values(&self, tensor: &Stored) -> Cow<'_, [f32]>;
}

/// A tensor as its checkpoint names and shapes it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Stored {
    pub key: String,
    pub shape: Vec<usize>,
}

impl Stored {
    pub fn values(&self) -> usize {
        self.shape.iter().product()
    }
}

/// A row-major matrix. Equal weights share one upload.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Weight {
    pub rows: usize,
    pub columns: usize,
    recipe: Arc<Recipe>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum Recipe {
    Stored(Stored),
    /// `[out, in, taps..]` becomes `[taps · in, out]`.
    Transposed(Stored),
    Beside(Vec<Weight>),
    Above(Vec<Weight>),
    /// A convolution's kernel times BatchNorm's gain, from its gamma and variance.
    Scaled([Weight; 3]),
    /// What BatchNorm adds, from its gamma, beta, mean and variance.
    Offset([Weight; 4]),
    Codes(Codes),
    Zeros,
}

impl Weight {
    fn new(rows: usize, columns: usize, recipe: Recipe) -> Self {
        Self { rows, columns, recipe: Arc::new(recipe) }
    }

    /// A stored tensor whose `rows` and `columns` may each span several axes.
    pub fn matrix(key: String, rows: &[usize], columns: &[usize]) -> Self {
        let stored = Stored { key, shape: [rows, columns].concat() };
        Self::new(rows.iter().product(), columns.iter().product(), Recipe::Stored(stored))
    }

    pub fn vector(key: String, length: usize) -> Self {
        Self::matrix(key, &[], &[length])
    }

    /// A stored tensor with its outputs first, as PyTorch and embeddings have them.
    pub fn transposed(key: String, shape: &[usize]) -> Self {
        let stored = Stored { key, shape: shape.to_vec() };
        Self::new(shape[1..].iter().product(), shape[0], Recipe::Transposed(stored))
    }

    pub fn zeros(rows: usize, columns: usize) -> Self {
        Self::new(rows, columns, Recipe::Zeros)
    }

    pub(super) fn codes(codes: Codes, width: usize) -> Self {
        Self::new(codes.cells(), width, Recipe::Codes(codes))
    }

    pub fn beside(parts: Vec<Self>) -> Self {
        Self::new(parts[0].rows, parts.iter().map(|part| part.columns).sum(), Recipe::Beside(parts))
    }

    pub fn above(parts: Vec<Self>) -> Self {
        Self::new(parts.iter().map(|part| part.rows).sum(), parts[0].columns, Recipe::Above(parts))
    }

    pub fn stored(&self) -> Vec<Stored> {
        let parts: &[Self] = match &*self.recipe {
            Recipe::Stored(stored) | Recipe::Transposed(stored) => return vec![stored.clone()],
            Recipe::Beside(parts) | Recipe::Above(parts) => parts,
            Recipe::Scaled(parts) => parts,
            Recipe::Offset(parts) => parts,
            Recipe::Codes(_) | Recipe::Zeros => &[],
        };
        parts.iter().flat_map(Self::stored).collect()
    }

    pub fn values<'a>(&self, store: &'a dyn Store) -> Cow<'a, [f32]> {
        let gain = |gamma: &Self, variance: &Self| -> Vec<f32> {
            let (gamma, variance) = (gamma.values(store), variance.values(store));
            gamma.iter().zip(&*variance).map(|(g, v)| g / (v + BATCH_NORM_EPSILON).sqrt()).collect()
        };
        Cow::Owned(match &*self.recipe {
            Recipe::Stored(stored) => return store.values(stored),
            Recipe::Transposed(stored) => transpose(&store.values(stored), &stored.shape),
            Recipe::Beside(parts) => {
                let values: Vec<_> = parts.iter().map(|part| (part.values(store), part.columns)).collect();
                let rows =
                    (0..self.rows).flat_map(|row| values.iter().map(move |(v, n)| &v[row * n..][..*n]));
                rows.collect::<Vec<_>>().concat()
            }
            Recipe::Above(parts) => parts.iter().map(|part| part.values(store)).collect::<Vec<_>>().concat(),
            Recipe::Scaled([kernel, gamma, variance]) => {
                let (mut kernel, gain) = (kernel.values(store).into_owned(), gain(gamma, variance));
                for row in kernel.chunks_mut(self.columns) {
                    row.iter_mut().zip(&gain).for_each(|(value, gain)| *value *= gain);
                }
                kernel
            }
            Recipe::Offset([gamma, beta, mean, variance]) => {
                let (gain, beta, mean) = (gain(gamma, variance), beta.values(store), mean.values(store));
                (0..self.columns).map(|i| beta[i] - mean[i] * gain[i]).collect()
            }
            Recipe::Codes(codes) => codes.values(self.columns),
            Recipe::Zeros => vec![0.0; self.rows * self.columns],
        })
    }
}

fn transpose(values: &[f32], shape: &[usize]) -> Vec<f32> {
    // Sixteen rows at a time use each cache line of the source whole.
    const BLOCK: usize = 16;
    let (outputs, inputs, taps) = (shape[0], shape[1], shape[2..].iter().product::<usize>());
    let mut out = vec![0.0; values.len()];
    out.par_chunks_mut(BLOCK * outputs).enumerate().for_each(|(block, out)| {
        let rows = block * BLOCK..block * BLOCK + out.len() / outputs;
        let offsets: Vec<_> = rows.map(|row| row % inputs * taps + row / inputs).collect();
        for (column, source) in values.chunks(inputs * taps).enumerate() {
            for (row, &offset) in offsets.iter().enumerate() {
                out[row * outputs + column] = source[offset];
            }
        }
    });
    out
}

#[derive(Clone, Debug)]
pub struct Linear {
    pub weight: Weight,
    pub bias: Weight,
}

impl Linear {
    /// One product that computes all of `parts`, side by side.
    pub fn fused(parts: impl IntoIterator<Item = Self>) -> Self {
        let (weights, biases) = parts.into_iter().map(|part| (part.weight, part.bias)).unzip();
        Self { weight: Weight::beside(weights), bias: Weight::beside(biases) }
    }

    /// A convolution with the BatchNorm after it folded in. The keys are gamma, beta, mean and variance.
    pub fn folded(kernel: Weight, keys: [String; 4]) -> Self {
        let (rows, columns) = (kernel.rows, kernel.columns);
        let norm = keys.map(|key| Weight::vector(key, columns));
        let weight = Weight::new(rows, columns, Recipe::Scaled([kernel, norm[0].clone(), norm[3].clone()]));
        Self { weight, bias: Weight::new(1, columns, Recipe::Offset(norm)) }
    }
}

#[derive(Clone, Debug)]
pub struct Norm {
    pub gain: Weight,
    pub shift: Weight,
    pub epsilon: f32,
}
