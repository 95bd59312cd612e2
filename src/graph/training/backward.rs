//! The chain rule: for each op, from the last to the first, the ops that turn its output's gradient into its inputs'.
//!
//! A tensor with several readers gets a gradient from each. The later ones add the sum so far as they store, so no op
//! only adds. A weight's gradient is added to its own named tensor, which is also how batches are accumulated.

use std::collections::{HashMap, HashSet};

use super::{AttentionGradient, Dropout, Form, NormGradient, Part, Product, Training};
use crate::graph::{Graph, Op, Tensor, Weight};

struct Backward<'a> {
    graph: &'a mut Graph,
    /// The gradient so far of each activation, by its id.
    gradients: HashMap<usize, Tensor>,
    /// The gradient of each weight that trains, by its id.
    weights: HashMap<usize, Tensor>,
    /// The activations that no trained weight affects, which need no gradient.
    frozen: HashSet<usize>,
}

pub fn append(graph: &mut Graph, trained: &[(Weight, Tensor)]) {
    let ops = graph.ops.clone();
    let gradient = |(place, (weight, value)): (usize, &(Weight, Tensor))| {
        (value.id, graph.part(Part::Gradient, place, weight))
    };
    let weights = trained.iter().enumerate().map(gradient).collect();
    let is_frozen =
        |op: &&Op| matches!(op, Op::Matmul(_) | Op::MaxPool { .. } | Op::Training(Training::Patches { .. }));
    let frozen = ops.iter().filter(is_frozen).flat_map(Op::tensors).map(|tensor| tensor.id).collect();
    let mut backward = Backward { graph, gradients: HashMap::new(), weights, frozen };
    for op in ops.iter().rev().filter(|op| !is_frozen(op)) {
        match *op {
            Op::AddRows { x, table, out } => backward.add_rows(x, table, out),
            Op::Training(ref op) => backward.op(op),
            _ => unreachable!("the forward half has no other op"),
        }
    }
    assert!(backward.gradients.is_empty(), "a gradient reached a frozen op");
}

impl Backward<'_> {
    fn op(&mut self, op: &Training) {
        match *op {
            Training::CrossEntropy { logits, out, .. } => self.set(logits, out),
            Training::Product(op) => self.product(op),
            Training::Norm { x, vectors, epsilon, out } => {
                let (upstream, (plus, out)) = (self.take(out), self.extend(x));
                let blocks = x.rows().div_ceil(NormGradient::BLOCK_ROWS);
                let shares = self.graph.like(Tensor { batch: blocks, ..vectors });
                let op = NormGradient { x, vectors, epsilon, upstream, plus, out, shares };
                self.graph.train(Training::NormGradient(op));
                self.sum_into(vectors, shares, vectors.rows());
            }
            Training::Attention { ref op, causal } => {
                let (upstream, is_self) = (self.take(op.out), op.query.tensor == op.keys.tensor);
                let query = self.start(op.query.tensor);
                let out = [query, if is_self { query } else { self.start(op.keys.tensor) }];
                let op = AttentionGradient { op: op.clone(), causal, upstream, out };
                self.graph.train(Training::AttentionGradient(op));
            }
            Training::Gelu { x, out, .. } => {
                let op = Training::Gelu { x, upstream: Some(self.take(out)), out: self.start(x) };
                self.graph.train(op);
            }
            Training::Dropout(op) => {
                let (upstream, out) = (self.take(op.out), self.start(op.x));
                op.plus.into_iter().for_each(|plus| self.set(plus, upstream));
                self.graph.train(Training::Dropout(Dropout { x: upstream, plus: None, out, ..op }));
            }
            Training::Lookup { sequences, table, positions, out } => {
                let upstream = self.take(out);
                self.graph.train(Training::LookupGradient {
                    sequences,
                    upstream,
                    out: self.weights[&table.id],
                });
                self.sum_into(positions, upstream, out.tokens());
            }
            _ => unreachable!("the forward half has no other op"),
        }
    }

    fn product(&mut self, op: Product) {
        let upstream = self.take(op.out);
        op.residual.into_iter().for_each(|residual| self.set(residual, upstream));
        op.bias.into_iter().for_each(|bias| self.sum_into(bias, upstream, 1));
        let (for_right, for_left) = match op.form {
            Form::Plain => ([op.left, upstream], Form::RightTransposed),
            Form::RightTransposed => ([upstream, op.left], Form::Plain),
            Form::LeftTransposed => unreachable!("only gradients take this form"),
        };
        let right = self.weights[&op.right.id];
        self.graph.train(Training::Product(Product::new(Form::LeftTransposed, for_right, right)));
        if !self.frozen.contains(&op.left.id) {
            let (residual, out) = self.extend(op.left);
            let product = Product::new(for_left, [upstream, op.right], out);
            self.graph.train(Training::Product(Product { residual, ..product }));
        }
    }

    fn add_rows(&mut self, x: Tensor, table: Tensor, out: Tensor) {
        let upstream = self.take(out);
        self.sum_into(table, upstream, table.rows());
        if out.rows() == x.rows() {
            return self.set(x, upstream);
        }
        let out = self.start(x);
        self.graph.train(Training::TrimRows { x: upstream, out });
    }

    /// For a weight that was added to each item of `rows` rows. Fixed position codes have no gradient.
    fn sum_into(&mut self, weight: Tensor, x: Tensor, rows: usize) {
        if let Some(&out) = self.weights.get(&weight.id) {
            self.graph.train(Training::SumItems { x, rows, out });
        }
    }

    /// The finished gradient of an op's output. All its readers came later, so they have been through.
    fn take(&mut self, x: Tensor) -> Tensor {
        self.gradients.remove(&x.id).expect("every activation leads to the loss")
    }

    fn set(&mut self, x: Tensor, gradient: Tensor) {
        let earlier = self.gradients.insert(x.id, gradient);
        assert!(earlier.is_none(), "this op cannot add to a gradient, so it must be the last to read {x:?}");
    }

    /// A tensor for the first gradient of `x`.
    fn start(&mut self, x: Tensor) -> Tensor {
        let gradient = self.graph.like(x);
        self.set(x, gradient);
        gradient
    }

    /// The gradient of `x` so far, if it has one, and a tensor for the new sum.
    fn extend(&mut self, x: Tensor) -> (Option<Tensor>, Tensor) {
        (self.gradients.remove(&x.id), self.start(x))
    }
}
