//! A graph that is ready to run.

use std::collections::HashMap;
use std::sync::{Arc, RwLock, RwLockReadGuard, RwLockWriteGuard};

use bytemuck::{cast_slice, cast_slice_mut};
use half::f16;

use super::executor::Operand;
use super::live::Live;
use super::storage::{Aligned, Element};
use super::{add_rows, attention, embed, layer_norm, matmul, max_pool, sample, winograd};
use crate::graph::{Op, Tensor};

pub(super) const POISONED: &str = "an op panicked";

type Buffer = Arc<RwLock<Aligned>>;

pub struct Program {
    pub(super) ops: Vec<(Op, Vec<Arc<Operand>>)>,
    /// Indexed by [`Tensor::id`].
    pub(super) buffers: Vec<Buffer>,
    pub(super) named: HashMap<String, Buffer>,
    pub(super) half_caches: bool,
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
                let live = match self.ops.first() {
                    Some((Op::Embed(op), _)) => {
                        Some(Live::new(cast_slice(&self.get(op.cursors)), op.out.tokens()))
                    }
                    _ => None,
                };
                if live.as_ref().is_some_and(|live| live.count() == 0) {
                    return;
                }
                for (op, operands) in &self.ops {
                    match self.half_caches {
                        true => self.execute::<f16>(op, operands, live.as_ref()),
                        false => self.execute::<f32>(op, operands, live.as_ref()),
                    }
                }
            }
        });
    }

    pub(super) fn get(&self, tensor: Tensor) -> RwLockReadGuard<'_, Aligned> {
        self.buffers[tensor.id].read().expect(POISONED)
    }

    pub(super) fn get_mut(&self, tensor: Tensor) -> RwLockWriteGuard<'_, Aligned> {
        self.buffers[tensor.id].write().expect(POISONED)
    }

    /// `Cached` is the type of the caches' values. `live` is `Some` in a pass of the decoder.
    fn execute<Cached: Element>(&self, op: &Op, operands: &[Arc<Operand>], live: Option<&Live>) {
        // Gives an op exactly its output's values, which may be only the start of a shared buffer.
        let fill = |out: Tensor, op: &dyn Fn(&mut [f32])| {
            op(&mut self.get_mut(out)[..live.map_or(out.rows(), Live::count) * out.channels]);
        };
        let vector = |index: usize| match &*operands[index] {
            Operand::Values(values) => &values[..],
            _ => unreachable!("only a matrix is packed"),
        };
        let in_pass = || live.expect("only a pass has this op");
        match op {
            Op::Matmul(op) => fill(op.out, &|out| {
                let residual = op.residual.map(|residual| self.get(residual));
                let residual = residual.as_ref().map(|residual| &residual[..]);
                let (x, bias) = (self.get(op.x), vector(1));
                match &*operands[0] {
                    Operand::Matrix(weight) => {
                        matmul::matmul::<f32>(op, &x, weight.panels(), bias, residual, out)
                    }
                    Operand::HalfMatrix(weight) => {
                        matmul::matmul::<f16>(op, &x, weight.panels(), bias, residual, out)
                    }
                    Operand::Winograd(kernel) => winograd::convolve(op, &x, kernel, bias, out),
                    Operand::Values(_) => unreachable!("a product's weight is packed"),
                }
            }),
            &Op::MaxPool { x, window, out } => {
                fill(out, &|values| max_pool::max_pool(x, window, out, &self.get(x), values));
            }
            Op::LayerNorm(op) => fill(op.out, &|out| {
                layer_norm::layer_norm(&self.get(op.x), vector(0), vector(1), op.norm.epsilon, out);
            }),
            &Op::AddRows { x, table, out } => fill(out, &|out| {
                add_rows::add_rows(&self.get(x)[..x.values()], &self.get(table)[..table.values()], out);
            }),
            Op::Attention(op) => fill(op.out, &|out| {
                let inputs = [op.query, op.keys, op.values].map(|columns| self.get(columns.tensor));
                attention::attention(op, inputs.each_ref().map(|input| &input[..]), out);
            }),
            Op::Remember(op) => {
                let mut cache = self.get_mut(op.cache);
                attention::remember::<Cached>(
                    op,
                    &self.get(op.pairs.tensor),
                    live,
                    cast_slice_mut(&mut cache),
                );
            }
            Op::Attend(op) => fill(op.out, &|out| {
                let (query, cache) = (self.get(op.query.tensor), self.get(op.cache));
                attention::attend::<Cached>(op, &query, cast_slice(&cache), in_pass(), out);
            }),
            Op::Embed(op) => fill(op.out, &|out| {
                let [records, cursors, positions] =
                    [op.records, op.cursors, op.positions].map(|tensor| self.get(tensor));
                let (Operand::Matrix(table) | Operand::HalfMatrix(table)) = &*operands[0] else {
                    unreachable!("the table is packed as the logits' product reads it")
                };
                embed::embed::<Cached>(
                    op,
                    (cast_slice(&records), cast_slice(&cursors)),
                    in_pass(),
                    table.panels(),
                    &positions,
                    out,
                );
            }),
            Op::Sample(op) => sample::sample(
                op,
                &self.get(op.logits),
                &cast_slice(&self.get(op.sampler))[0],
                in_pass(),
                cast_slice_mut(&mut self.get_mut(op.cursors)),
                cast_slice_mut(&mut self.get_mut(op.records)),
            ),
            #[cfg(feature = "train")]
            Op::Training(op) => self.train(op),
        }
    }
}
