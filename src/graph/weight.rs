//! Weights as formulas over a checkpoint's tensors, such as a transpose or a folded BatchNorm. An executor evaluates
//! each formula once, when it uploads or packs the weight.

#[cfg(feature = "train")]
mod training;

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
    formula: Arc<Formula>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum Formula {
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
    fn new(rows: usize, columns: usize, formula: Formula) -> Self {
        Self { rows, columns, formula: Arc::new(formula) }
    }

    /// A stored tensor whose `rows` and `columns` may each span several axes.
    pub fn matrix(key: String, rows: &[usize], columns: &[usize]) -> Self {
        let stored = Stored { key, shape: [rows, columns].concat() };
        Self::new(rows.iter().product(), columns.iter().product(), Formula::Stored(stored))
    }

    pub fn vector(key: String, length: usize) -> Self {
        Self::matrix(key, &[], &[length])
    }

    /// A stored tensor with its outputs first, as PyTorch and embeddings have them.
    pub fn transposed(key: String, shape: &[usize]) -> Self {
        let stored = Stored { key, shape: shape.to_vec() };
        Self::new(shape[1..].iter().product(), shape[0], Formula::Transposed(stored))
    }

    pub fn zeros(rows: usize, columns: usize) -> Self {
        Self::new(rows, columns, Formula::Zeros)
    }

    pub fn codes(codes: Codes, width: usize) -> Self {
        Self::new(codes.cells(), width, Formula::Codes(codes))
    }

    pub fn beside(parts: Vec<Self>) -> Self {
        Self::new(parts[0].rows, parts.iter().map(|part| part.columns).sum(), Formula::Beside(parts))
    }

    pub fn above(parts: Vec<Self>) -> Self {
        Self::new(parts.iter().map(|part| part.rows).sum(), parts[0].columns, Formula::Above(parts))
    }

    pub fn stored(&self) -> Vec<Stored> {
        let parts: &[Self] = match &*self.formula {
            Formula::Stored(stored) | Formula::Transposed(stored) => return vec![stored.clone()],
            Formula::Beside(parts) | Formula::Above(parts) => parts,
            Formula::Scaled(parts) => parts,
            Formula::Offset(parts) => parts,
            Formula::Codes(_) | Formula::Zeros => &[],
        };
        parts.iter().flat_map(Self::stored).collect()
    }

    pub fn values<'a>(&self, store: &'a dyn Store) -> Cow<'a, [f32]> {
        let gain = |gamma: &Self, variance: &Self| -> Vec<f32> {
            let (gamma, variance) = (gamma.values(store), variance.values(store));
            gamma.iter().zip(&*variance).map(|(g, v)| g / (v + BATCH_NORM_EPSILON).sqrt()).collect()
        };
        Cow::Owned(match &*self.formula {
            Formula::Stored(stored) => return store.values(stored),
            Formula::Transposed(stored) => transpose(&store.values(stored), &stored.shape),
            Formula::Beside(parts) => {
                let values: Vec<_> = parts.iter().map(|part| (part.values(store), part.columns)).collect();
                let rows =
                    (0..self.rows).flat_map(|row| values.iter().map(move |(v, n)| &v[row * n..][..*n]));
                rows.collect::<Vec<_>>().concat()
            }
            Formula::Above(parts) => parts.iter().map(|part| part.values(store)).collect::<Vec<_>>().concat(),
            Formula::Scaled([kernel, gamma, variance]) => {
                let (mut kernel, gain) = (kernel.values(store).into_owned(), gain(gamma, variance));
                for row in kernel.chunks_mut(self.columns) {
                    row.iter_mut().zip(&gain).for_each(|(value, gain)| *value *= gain);
                }
                kernel
            }
            Formula::Offset([gamma, beta, mean, variance]) => {
                let (gain, beta, mean) = (gain(gamma, variance), beta.values(store), mean.values(store));
                (0..self.columns).map(|i| beta[i] - mean[i] * gain[i]).collect()
            }
            Formula::Codes(codes) => codes.values(self.columns),
            Formula::Zeros => vec![0.0; self.rows * self.columns],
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
        let weight = Weight::new(rows, columns, Formula::Scaled([kernel, norm[0].clone(), norm[3].clone()]));
        Self { weight, bias: Weight::new(1, columns, Formula::Offset(norm)) }
    }
}

#[derive(Clone, Debug)]
pub struct Norm {
    pub gain: Weight,
    pub shift: Weight,
    pub epsilon: f32,
}
