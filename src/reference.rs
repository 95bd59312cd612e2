//! Each op in the plainest loops, named like its shader. The CPU's and the GPU's executors are tested against this, so
//! it is never optimised. It stores f32, and sums in f64.

mod attention;
mod ops;
mod sample;
#[cfg(feature = "train")]
mod training;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use bytemuck::{cast_slice, cast_slice_mut};

use crate::graph::{Graph, Op, Role, Store, Tensor, Weight};

type Buffer = Arc<Mutex<Vec<f32>>>;

fn lock(buffer: &Buffer) -> MutexGuard<'_, Vec<f32>> {
    buffer.lock().expect("an op panicked")
}

pub struct Program {
    ops: Vec<Op>,
    weights: HashMap<Weight, Vec<f32>>,
    /// Indexed by [`Tensor::id`].
    buffers: Vec<Buffer>,
    named: HashMap<String, Buffer>,
}

impl Program {
    /// Named tensors that `parent` also has are shared with it.
    pub fn new(graph: &Graph, store: &dyn Store, parent: Option<&Self>) -> Self {
        let mut named = parent.map(|parent| parent.named.clone()).unwrap_or_default();
        let buffers = graph.tensors.iter().map(|(tensor, role)| {
            let zeros = || Arc::new(Mutex::new(vec![0.0; tensor.values()]));
            match role {
                Role::Scratch => zeros(),
                Role::Named(name) => named.entry(name.clone()).or_insert_with(zeros).clone(),
                Role::Constant(weight) => Arc::new(Mutex::new(weight.values(store).into_owned())),
            }
        });
        let buffers = buffers.collect();
        let weights = graph.ops.iter().flat_map(Op::weights);
        let weights = weights.map(|weight| (weight.clone(), weight.values(store).into_owned())).collect();
        Self { ops: graph.ops.clone(), weights, buffers, named }
    }

    pub fn write(&self, name: &str, offset: usize, values: &[f32]) {
        lock(&self.named[name])[offset..][..values.len()].copy_from_slice(values);
    }

    pub fn read(&self, name: &str) -> Vec<f32> {
        lock(&self.named[name]).clone()
    }

    pub fn run(&self, times: usize) {
        (0..times).flat_map(|_| &self.ops).for_each(|op| self.execute(op));
    }

    fn execute(&self, op: &Op) {
        let buffer = |tensor: Tensor| lock(&self.buffers[tensor.id]);
        let get = |tensor: Tensor| buffer(tensor).clone();
        let weights: Vec<_> = op.weights().into_iter().map(|weight| &self.weights[weight][..]).collect();
        match op {
            Op::Matmul(op) => {
                let residual = op.residual.map(get);
                *buffer(op.out) = ops::matmul(op, &get(op.x), weights[0], weights[1], residual.as_deref());
            }
            &Op::MaxPool { x, window, out } => *buffer(out) = ops::max_pool(x, window, out, &get(x)),
            Op::LayerNorm(op) => {
                *buffer(op.out) = ops::layer_norm(&get(op.x), weights[0], weights[1], op.norm.epsilon);
            }
            &Op::AddRows { x, table, out } => *buffer(out) = ops::add_rows(&get(x), &get(table), x.batch),
            Op::Attention(op) => {
                let [query, keys, values] = [op.query, op.keys, op.values].map(|part| get(part.tensor));
                *buffer(op.out) = attention::attention(op, false, &query, &keys, &values);
            }
            Op::Remember(op) => {
                let cursors = op.cursors.map(get);
                let cursors = cursors.as_deref().map(cast_slice);
                attention::remember(op, &get(op.pairs.tensor), cursors, &mut buffer(op.cache));
            }
            Op::Attend(op) => {
                let [query, cache, cursors] = [op.query.tensor, op.cache, op.cursors].map(get);
                *buffer(op.out) = attention::attend(op, &query, &cache, cast_slice(&cursors));
            }
            Op::Embed(op) => {
                let [records, cursors, positions] = [op.records, op.cursors, op.positions].map(get);
                *buffer(op.out) =
                    ops::embed(op, cast_slice(&records), cast_slice(&cursors), weights[0], &positions);
            }
            Op::Sample(op) => sample::sample(
                op,
                &get(op.logits),
                &cast_slice(&get(op.sampler))[0],
                cast_slice_mut(&mut buffer(op.cursors)),
                cast_slice_mut(&mut buffer(op.records)),
            ),
            #[cfg(feature = "train")]
            Op::Training(op) => {
                training::execute(op, &get).into_iter().for_each(|(tensor, values)| *buffer(tensor) = values);
            }
        }
    }
}
