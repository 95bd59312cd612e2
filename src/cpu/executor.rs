//! Builds programs: packs each weight once, and plans buffers by lifetime.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, RwLock};

use half::f16;
use rayon::prelude::*;

use super::attention::head_of;
use super::panels::Matrix;
use super::program::{POISONED, Program};
use super::storage::Aligned;
use super::winograd;
use crate::graph::{Graph, Kind, Op, Role, Store, Tensor, Weight, lifetimes};

/// A weight in the form that its op reads.
pub enum Operand {
    Values(Aligned),
    Matrix(Matrix),
    HalfMatrix(Matrix),
    Winograd(winograd::Kernel),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Form {
    Values,
    Matrix,
    HalfMatrix,
    Winograd,
}

pub struct Executor {
    /// Whether the decoder's weights and caches are f16.
    pub half: bool,
    store: Arc<dyn Store>,
    operands: Mutex<HashMap<(Weight, Form), Arc<Operand>>>,
}

impl Executor {
    pub fn new(store: Arc<dyn Store>, half: bool) -> Self {
        Self { half, store, operands: Mutex::default() }
    }

    /// Named tensors that `parent` also has are shared with it.
    pub fn compile(&self, graph: &Graph, parent: Option<&Program>) -> Program {
        let sizes: Vec<_> = graph.tensors.iter().map(|(tensor, _)| tensor.values()).collect();
        let steps: Vec<Vec<_>> =
            graph.ops.iter().map(|op| op.tensors().iter().map(|t| t.id).collect()).collect();
        let assignment = lifetimes::assign(&sizes, &steps, |id| matches!(graph.tensors[id].1, Role::Scratch));

        let mut named = parent.map(|parent| parent.named.clone()).unwrap_or_default();
        let mut shared = HashMap::new();
        let new = |values| Arc::new(RwLock::new(values));
        let buffers =
            graph.tensors.iter().zip(&assignment.buffer_of).map(|((tensor, role), &buffer)| match role {
                Role::Named(name) => {
                    named.entry(name.clone()).or_insert_with(|| new(self.room(*tensor))).clone()
                }
                Role::Constant(weight) => new(Aligned::copy_of(&weight.values(&*self.store))),
                Role::Scratch => shared
                    .entry(buffer)
                    .or_insert_with(|| new(Aligned::zeros(buffer.map_or(0, |i| assignment.sizes[i]))))
                    .clone(),
            });
        let buffers = buffers.collect();
        let half_weights = self.half && graph.is_pass();
        let ops = graph.ops.par_iter().map(|op| (op.clone(), self.operands(op, half_weights))).collect();
        Program { ops, buffers, named, half_caches: self.half }
    }

    fn room(&self, tensor: Tensor) -> Aligned {
        let cache = || tensor.batch * tensor.heads() * head_of(tensor).size();
        match tensor.kind {
            Kind::Cache if self.half => Aligned::holding::<f16>(cache()),
            Kind::Cache => Aligned::zeros(cache()),
            _ => Aligned::zeros(tensor.values()),
        }
    }

    fn operands(&self, op: &Op, half: bool) -> Vec<Arc<Operand>> {
        let first = match op {
            Op::Matmul(op) if winograd::suits(op) => Form::Winograd,
            Op::Matmul(_) | Op::Embed(_) if half => Form::HalfMatrix,
            Op::Matmul(_) | Op::Embed(_) => Form::Matrix,
            _ => Form::Values,
        };
        op.weights()
            .into_iter()
            .zip([first, Form::Values])
            .map(|(weight, form)| self.operand(weight, form))
            .collect()
    }

    fn operand(&self, weight: &Weight, form: Form) -> Arc<Operand> {
        let key = (weight.clone(), form);
        if let Some(known) = self.operands.lock().expect(POISONED).get(&key) {
            return known.clone();
        }
        // The lock is released while packing: rayon may run another op's packing on this thread, which would deadlock.
        let values = weight.values(&*self.store);
        let operand = match form {
            Form::Values => Operand::Values(Aligned::copy_of(&values)),
            Form::Matrix => Operand::Matrix(Matrix::new::<f32>(&values, weight.columns)),
            Form::HalfMatrix => Operand::HalfMatrix(Matrix::new::<f16>(&values, weight.columns)),
            Form::Winograd => Operand::Winograd(winograd::Kernel::new(&values, weight.columns)),
        };
        self.operands.lock().expect(POISONED).entry(key).or_insert(Arc::new(operand)).clone()
    }
}
