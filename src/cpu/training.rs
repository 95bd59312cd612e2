//! The ops that training adds.

mod attention;
mod elements;
mod loss;
mod norm_gradient;
mod packing;
mod product;
mod rows;
mod softmax;
mod vectors;

use bytemuck::cast_slice;

use super::layer_norm::layer_norm;
use super::program::Program;
use crate::graph::training::Training;

impl Program {
    pub(super) fn train(&self, op: &Training) {
        // A tensor may be only the start of a shared buffer, so each op gets exactly its output's values.
        macro_rules! out {
            ($tensor:expr) => {
                &mut self.get_mut($tensor)[..$tensor.values()]
            };
        }
        macro_rules! optional {
            ($tensor:expr) => {
                $tensor.map(|tensor| self.get(tensor)).as_ref().map(|values| &values[..])
            };
        }
        match *op {
            Training::Product(op) => {
                let (left, right) = (self.get(op.left), self.get(op.right));
                product::product(
                    op,
                    [&left, &right],
                    optional!(op.bias),
                    optional!(op.residual),
                    out!(op.out),
                );
            }
            Training::Norm { x, vectors, epsilon, out } => {
                let vectors = self.get(vectors);
                layer_norm(&self.get(x), &vectors[..x.channels], &vectors[x.channels..], epsilon, out!(out));
            }
            Training::NormGradient(op) => {
                let [x, vectors, upstream] = [op.x, op.vectors, op.upstream].map(|tensor| self.get(tensor));
                let inputs = [&x[..], &vectors, &upstream];
                norm_gradient::norm_gradient(op, inputs, optional!(op.plus), out!(op.out), out!(op.shares));
            }
            Training::Attention { ref op, causal } => {
                let (query, pairs) = (self.get(op.query.tensor), self.get(op.keys.tensor));
                attention::attention(op, causal, [&query, &pairs], out!(op.out));
            }
            Training::AttentionGradient(ref op) => {
                let [query, pairs, upstream] =
                    [op.op.query.tensor, op.op.keys.tensor, op.upstream].map(|tensor| self.get(tensor));
                let (inputs, [first, second]) = ([&query[..], &pairs, &upstream], op.out);
                match first == second {
                    true => attention::gradient(op, inputs, vec![out!(first)]),
                    false => attention::gradient(op, inputs, vec![out!(first), out!(second)]),
                }
            }
            Training::Gelu { x, upstream, out } => {
                elements::gelu(&self.get(x), optional!(upstream), out!(out))
            }
            Training::Dropout(op) => {
                elements::dropout(op, &self.get(op.x), &self.get(op.seeds), optional!(op.plus), out!(op.out));
            }
            Training::Patches { pixels, size, out } => {
                rows::patches(pixels, size, out, &self.get(pixels), out!(out));
            }
            Training::Lookup { sequences, table, positions, out } => {
                let [sequences, table, codes] = [sequences, table, positions].map(|tensor| self.get(tensor));
                rows::lookup(out, cast_slice(&sequences), &table, &codes, out!(out));
            }
            Training::LookupGradient { sequences, upstream, out } => {
                let (sequences, upstream) = (self.get(sequences), self.get(upstream));
                rows::lookup_gradient(out.channels, cast_slice(&sequences), &upstream, out!(out));
            }
            Training::SumItems { x, rows, out } => {
                rows::sum_items(&self.get(x)[..x.values()], &mut self.get_mut(out)[..rows * x.channels]);
            }
            Training::TrimRows { x, out } => rows::trim_rows(x.batch, &self.get(x)[..x.values()], out!(out)),
            Training::CrossEntropy { logits, sequences, losses, out } => {
                let (logits, sequences) = (self.get(logits), self.get(sequences));
                loss::cross_entropy(&logits, cast_slice(&sequences), out!(losses), out!(out));
            }
            Training::AdamW(ref op) => {
                let trained = op.rows.start * op.value.channels..op.rows.end * op.value.channels;
                let mut parts = [op.value, op.gradient, op.mean, op.square].map(|part| self.get_mut(part));
                let parts = parts.each_mut().map(|part| &mut part[trained.clone()]);
                elements::adam_w(cast_slice(&self.get(op.pace))[0], parts);
            }
        }
    }
}
