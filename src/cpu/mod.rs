//! The reference for every shader, in f32. It also runs models where there is no GPU.

mod add_rows;
mod attend;
mod attention;
mod embed;
mod layer_norm;
mod machine;
mod matmul;
mod matvec;
mod max_pool;
mod sample;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};

use bytemuck::{cast_slice, cast_slice_mut};
use rayon::prelude::*;

use crate::graph::{Graph, Op, Role, Store, Tensor, Weight, lifetimes};
use machine::Aligned;
pub use sample::hash;

const POISONED: &str = "an op panicked";

/// Fewer queries than this leave a matrix product's tiles mostly empty.
const FEW_QUERIES: usize = 6;

type Buffer = Arc<RwLock<Aligned>>;

/// A weight in the form that its op reads.
enum Operand {
    Values(Aligned),
    Matrix(matmul::Matrix),
}

impl Operand {
    fn values(&self) -> &[f32] {
        let Self::Values(values) = self else { unreachable!("only a product's weight is packed") };
        values
    }
}

/// A weight, and whether it is packed for the library's product.
type OperandKey = (Weight, bool);

pub struct Executor {
    store: Arc<dyn Store>,
    operands: Mutex<HashMap<OperandKey, Arc<Operand>>>,
}

impl Executor {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { store, operands: Mutex::default() }
    }

    /// Named tensors that `parent` also has are shared with it.
    pub fn compile(&self, graph: &Graph, parent: Option<&Program>) -> Program {
        let sizes: Vec<_> = graph.tensors.iter().map(|(tensor, _)| tensor.values()).collect();
        let steps: Vec<Vec<_>> =
            graph.ops.iter().map(|op| op.tensors().iter().map(|t| t.id).collect()).collect();
        let assignment = lifetimes::assign(&sizes, &steps, |id| matches!(graph.tensors[id].1, Role::Scratch));

        let mut named = parent.map(|parent| parent.named.clone()).unwrap_or_default();
        let mut shared = HashMap::new();
        let new = |values| Arc::new(RwLock::new(Aligned::zeros(values)));
        let buffers =
            graph.tensors.iter().zip(&assignment.buffer_of).map(|((tensor, role), &buffer)| match role {
                Role::Named(name) => {
                    named.entry(name.clone()).or_insert_with(|| new(tensor.values())).clone()
                }
                Role::Constant(weight) => {
                    Arc::new(RwLock::new(Aligned::copy_of(&weight.values(&*self.store))))
                }
                Role::Scratch => shared
                    .entry(buffer)
                    .or_insert_with(|| new(buffer.map_or(0, |i| assignment.sizes[i])))
                    .clone(),
            });
        let buffers = buffers.collect();
        let ops = graph.ops.par_iter().map(|op| (op.clone(), self.operands(op))).collect();
        Program { ops, buffers, named }
    }

    fn operands(&self, op: &Op) -> Vec<Arc<Operand>> {
        let operand = |(index, weight): (usize, &Weight)| {
            let key = (
                weight.clone(),
                index == 0 && matches!(op, Op::Matmul(op) if op.out.rows() > 1 || op.window.is_some()),
            );
            if let Some(known) = self.operands.lock().expect(POISONED).get(&key) {
                return known.clone();
            }
            // Unlocked meanwhile: this thread may take up another op's work while it waits for its own.
            let values = weight.values(&*self.store);
            let operand = match key.1 {
                true => Operand::Matrix(matmul::Matrix::new(&values, weight.columns)),
                false => Operand::Values(Aligned::copy_of(&values)),
            };
            self.operands.lock().expect(POISONED).entry(key).or_insert(Arc::new(operand)).clone()
        };
        op.weights().into_iter().enumerate().map(operand).collect()
    }
}

pub struct Program {
    ops: Vec<(Op, Vec<Arc<Operand>>)>,
    /// Indexed by [`Tensor::id`].
    buffers: Vec<Buffer>,
    named: HashMap<String, Buffer>,
}

impl Program {
    pub fn write(&self, name: &str, offset: usize, values: &[f32]) {
        self.named[name].write().expect(POISONED)[offset..][..values.len()].copy_from_slice(values);
    }

    pub fn read(&self, name: &str) -> Vec<f32> {
        self.named[name].read().expect(POISONED).to_vec()
    }

    pub fn run(&self, times: usize) {
        // Inside the pool, a fork and join takes about a microsecond; from outside it wakes a thread.
        rayon::scope(|_| {
            for _ in 0..times {
                self.ops.iter().for_each(|(op, operands)| self.execute(op, operands));
            }
        });
    }

    fn get(&self, tensor: Tensor) -> RwLockReadGuard<'_, Aligned> {
        self.buffers[tensor.id].read().expect(POISONED)
    }

    fn get_mut(&self, tensor: Tensor) -> RwLockWriteGuard<'_, Aligned> {
        self.buffers[tensor.id].write().expect(POISONED)
    }

    /// Runs `op` on exactly the output's values, which may be only the start of a shared buffer.
    fn fill(&self, out: Tensor, op: impl FnOnce(&mut [f32])) {
        op(&mut self.get_mut(out)[..out.values()]);
    }

    fn execute(&self, op: &Op, operands: &[Arc<Operand>]) {
        match op {
            Op::Matmul(op) => self.fill(op.out, |out| {
                let residual = op.residual.map(|residual| self.get(residual));
                let residual = residual.as_ref().map(|residual| &residual[..]);
                let (x, bias) = (self.get(op.x), operands[1].values());
                match &*operands[0] {
                    Operand::Matrix(weight) => matmul::matmul(op, &x, weight, bias, residual, out),
                    Operand::Values(weight) => matvec::matvec(op, &x, weight, bias, residual, out),
                }
            }),
            &Op::MaxPool { x, window, out } => {
                self.fill(out, |values| max_pool::max_pool(x, window, out, &self.get(x), values));
            }
            Op::LayerNorm(op) => self.fill(op.out, |out| {
                let (gain, shift) = (operands[0].values(), operands[1].values());
                layer_norm::layer_norm(&self.get(op.x), gain, shift, op.norm.epsilon, out);
            }),
            &Op::AddRows { x, table, out } => self.fill(out, |out| {
                add_rows::add_rows(&self.get(x)[..x.values()], &self.get(table)[..table.values()], out);
            }),
            Op::Attention(op) => self.fill(op.out, |out| {
                let inputs = [op.query, op.keys, op.values].map(|columns| self.get(columns.tensor));
                let run = if op.queries() < FEW_QUERIES { attend::attend } else { attention::attention };
                run(op, inputs.each_ref().map(|input| &input[..]), out);
            }),
            Op::CachedAttention(op) => self.fill(op.out, |out| {
                let (mut keys, mut values) = (self.get_mut(op.keys), self.get_mut(op.values));
                let cache = [&mut keys[..], &mut values[..]];
                attend::attend_cached(op, &self.get(op.qkv), cache, cast_slice(&self.get(op.cursors)), out);
            }),
            Op::Embed(op) => self.fill(op.out, |out| {
                let (records, cursors) = (self.get(op.records), self.get(op.cursors));
                let positions = self.get(op.positions);
                let tables = [operands[0].values(), &positions];
                embed::embed(op, cast_slice(&records), cast_slice(&cursors), tables, out);
            }),
            Op::Sample(op) => sample::sample(
                &self.get(op.logits)[..op.logits.values()],
                &cast_slice(&self.get(op.sampler))[0],
                cast_slice_mut(&mut self.get_mut(op.cursors)),
                cast_slice_mut(&mut self.get_mut(op.records)),
            ),
        }
    }
}
