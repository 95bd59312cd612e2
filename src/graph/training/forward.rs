//! Rewrites the graphs of inference as the forward half of training.
//!
//! Weights become tensors. Attention over a cache becomes attention over the tensor that would have filled it, and
//! sampling becomes the loss. A convolution with a BatchNorm folded in stays as it is, and so is frozen.

use std::collections::HashMap;

use super::{Dropout, Form, LOSSES, Part, Position, Product, SEEDS, SEQUENCES, Training};
use crate::graph::{
    Activation, Attend, Attention, Columns, Graph, Kind, Matmul, Op, Role, Tensor, Weight, Window,
};

#[derive(Default)]
pub struct Forward {
    graph: Graph,
    dropout: f32,
    /// Each weight that trains, with its tensor.
    trained: Vec<(Weight, Tensor)>,
    /// The tensors of the graph that is being rewritten, and by their ids what each has become.
    source: Vec<(Tensor, Role)>,
    rewritten: HashMap<usize, Tensor>,
    /// The keys and values that each cache would hold, by its name.
    caches: HashMap<String, Columns>,
    inputs: HashMap<String, Tensor>,
}

impl Forward {
    pub fn new(dropout: f32) -> Self {
        Self { dropout, ..Self::default() }
    }

    pub fn append(&mut self, source: &Graph) {
        (self.source, self.rewritten) = (source.tensors.clone(), HashMap::new());
        source.ops.iter().for_each(|op| self.rewrite(op));
    }

    pub fn finish(self) -> (Graph, Vec<(Weight, Tensor)>) {
        (self.graph, self.trained)
    }

    fn rewrite(&mut self, op: &Op) {
        match *op {
            Op::Matmul(ref op) if op.linear.weight.trained_rows().is_empty() => {
                let (x, residual) = (self.get(op.x), op.residual.map(|residual| self.get(residual)));
                let out = self.result(op.out);
                self.graph.ops.push(Op::Matmul(Matmul { x, residual, out, ..op.clone() }));
            }
            Op::Matmul(ref op) => {
                let out = self.dense(op);
                self.rewritten.insert(op.out.id, out);
            }
            Op::MaxPool { x, window, out } => {
                let op = Op::MaxPool { x: self.get(x), window, out: self.result(out) };
                self.graph.ops.push(op);
            }
            Op::AddRows { x, table, out } => {
                let op = Op::AddRows { x: self.get(x), table: self.get(table), out: self.result(out) };
                self.graph.ops.push(op);
            }
            Op::LayerNorm(ref op) => {
                let vectors = self.weight(&Weight::above(vec![op.norm.gain.clone(), op.norm.shift.clone()]));
                let (x, out) = (self.get(op.x), self.result(op.out));
                self.graph.train(Training::Norm { x, vectors, epsilon: op.norm.epsilon, out });
            }
            Op::Attention(ref op) => {
                let [query, keys, values] = [op.query, op.keys, op.values].map(|part| self.columns(part));
                let op = Attention { query, keys, values, heads: op.heads, out: self.result(op.out) };
                self.graph.train(Training::Attention { op, causal: false });
            }
            Op::Remember(ref op) => {
                let pairs = self.columns(op.pairs);
                self.caches.insert(self.name(op.cache), pairs);
            }
            Op::Attend(ref op) => self.attend(op),
            Op::Embed(ref op) => {
                let table =
                    self.weight(&op.table.untransposed().expect("an embedding has a row for each token"));
                let (sequences, positions) = (self.sequences(op.out), self.get(op.positions));
                let out = self.result(op.out);
                self.graph.train(Training::Lookup { sequences, table, positions, out });
            }
            Op::Sample(ref op) => {
                let (logits, sequences) = (self.get(op.logits), self.sequences(op.logits));
                let losses = self.graph.named(LOSSES, [logits.batch, 1, logits.tokens(), 1], Kind::Raw);
                let out = self.graph.like(logits);
                self.graph.train(Training::CrossEntropy { logits, sequences, losses, out });
            }
            Op::Training(_) => unreachable!("a net has no training ops"),
        }
    }

    fn dense(&mut self, op: &Matmul) -> Tensor {
        let mut left = self.get(op.x);
        if let Some(window) = op.window.or((left.kind == Kind::Raw).then_some(Window::POINT)) {
            assert_eq!(window, Window::new(window.size, window.size, 0), "only a ViT's convolution trains");
            let (pixels, size) = (left, window.size);
            left = self.graph.like(Tensor { channels: op.linear.weight.rows, ..op.out });
            self.graph.train(Training::Patches { pixels, size, out: left });
        }
        // An embedding keeps a row for each token, so that the logits' product and the lookup share one tensor.
        let (form, right) = match op.linear.weight.untransposed() {
            Some(table) => (Form::RightTransposed, self.weight(&table)),
            None => (Form::Plain, self.weight(&op.linear.weight)),
        };
        let (bias, residual) = (Some(self.weight(&op.linear.bias)), op.residual.map(|added| self.get(added)));
        let (out, drops) = (self.graph.like(op.out), self.dropout > 0.0);
        let fused = residual.filter(|_| !drops);
        self.graph.train(Training::Product(Product { form, left, right, bias, residual: fused, out }));

        match (op.activation, residual) {
            (Activation::None, Some(_)) if drops => self.drop(out, residual),
            (Activation::None, _) => out,
            (Activation::Gelu, None) => {
                let hidden = self.graph.like(out);
                self.graph.train(Training::Gelu { x: out, upstream: None, out: hidden });
                if drops { self.drop(hidden, None) } else { hidden }
            }
            _ => unreachable!("only an MLP's first layer trains with an activation"),
        }
    }

    /// Dropout or, on a branch that joins the residual stream `plus`, stochastic depth.
    fn drop(&mut self, x: Tensor, plus: Option<Tensor>) -> Tensor {
        let (seeds, out) = (self.input(SEEDS, [x.batch, 1, 1, 1]), self.graph.like(x));
        let (site, whole_items) = (self.graph.ops.len() as u32, plus.is_some());
        self.graph.train(Training::Dropout(Dropout {
            x,
            seeds,
            site,
            rate: self.dropout,
            whole_items,
            plus,
            out,
        }));
        out
    }

    fn attend(&mut self, source: &Attend) {
        let (query, pairs) = (self.columns(source.query), self.caches[&self.name(source.cache)]);
        let [keys, values] = [0, query.width].map(|offset| Columns {
            start: pairs.start + offset,
            width: query.width,
            ..pairs
        });
        let op = Attention { query, keys, values, heads: source.cache.heads(), out: self.result(source.out) };
        self.graph.train(Training::Attention { op, causal: source.causal });
    }

    /// The tensor that stands for an op's input.
    fn get(&mut self, x: Tensor) -> Tensor {
        match (self.rewritten.get(&x.id), self.source[x.id].1.clone()) {
            (Some(&known), _) => known,
            (None, Role::Constant(weight)) => self.weight(&weight),
            (None, _) => self.input(&self.name(x), x.shape()),
        }
    }

    /// A tensor for an op's output.
    fn result(&mut self, x: Tensor) -> Tensor {
        let out = self.graph.like(x);
        self.rewritten.insert(x.id, out);
        out
    }

    fn columns(&mut self, part: Columns) -> Columns {
        Columns { tensor: self.get(part.tensor), ..part }
    }

    fn name(&self, x: Tensor) -> String {
        let Role::Named(name) = &self.source[x.id].1 else { unreachable!("inputs and caches have names") };
        name.clone()
    }

    fn input(&mut self, name: &str, shape: [usize; 4]) -> Tensor {
        *self.inputs.entry(name.to_owned()).or_insert_with(|| self.graph.named(name, shape, Kind::Raw))
    }

    /// The sequences, which have a position for each row of `x`.
    fn sequences(&mut self, x: Tensor) -> Tensor {
        self.input(SEQUENCES, [x.batch, 1, x.tokens(), size_of::<Position>() / 4])
    }

    fn weight(&mut self, weight: &Weight) -> Tensor {
        if weight.trained_rows().is_empty() {
            return self.graph.constant(weight.clone());
        }
        let place = self.trained.iter().position(|known| known.0 == *weight).unwrap_or(self.trained.len());
        if place == self.trained.len() {
            self.trained.push((weight.clone(), self.graph.part(Part::Value, place, weight)));
        }
        self.trained[place].1
    }
}
