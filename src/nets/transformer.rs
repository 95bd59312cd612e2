//! The pieces that Pix2Seq's encoder and decoder share, under Google's tensor names.

use super::config::Stack;
use crate::graph::Activation::Gelu;
use crate::graph::Kind::{Compact, Full};
use crate::graph::{Graph, Kind, Linear, Norm, Tensor, Weight};

/// A dense layer; `inputs` and `outputs` are the stored kernel's axes.
pub fn dense(name: &str, inputs: &[usize], outputs: &[usize]) -> Linear {
    Linear {
        weight: Weight::matrix(format!("{name}/kernel"), inputs, outputs),
        bias: Weight::matrix(format!("{name}/bias"), &[], outputs),
    }
}

pub fn layer_norm(g: &mut Graph, x: Tensor, name: &str, kind: Kind) -> Tensor {
    let [gain, shift] = ["gamma", "beta"].map(|leaf| Weight::vector(format!("{name}/{leaf}"), x.channels));
    g.layer_norm(x, Norm { gain, shift, epsilon: 1e-6 }, kind)
}

/// Projects `x` to the heads' queries, keys or values, side by side.
pub fn to_heads(g: &mut Graph, x: Tensor, name: &str, parts: &[&str], stack: Stack) -> Tensor {
    let heads = [stack.heads, stack.width / stack.heads];
    let parts = parts.iter().map(|part| dense(&format!("{name}/_{part}_dense"), &[x.channels], &heads));
    g.matmul(x, Linear::fused(parts)).store(Compact)
}

/// Projects the heads' results, and adds them to the residual stream `x`.
pub fn from_heads(g: &mut Graph, mixed: Tensor, x: Tensor, name: &str, stack: Stack) -> Tensor {
    let heads = [stack.heads, stack.width / stack.heads];
    g.matmul(mixed, dense(&format!("{name}/_output_dense"), &heads, &[stack.width])).plus(x).store(Full)
}

pub fn mlp(g: &mut Graph, x: Tensor, name: &str, hidden: usize) -> Tensor {
    let up = dense(&format!("{name}/mlp_layers/0/dense1"), &[x.channels], &[hidden]);
    let down = dense(&format!("{name}/mlp_layers/0/dense2"), &[hidden], &[x.channels]);
    let y = layer_norm(g, x, &format!("{name}/layernorms/0"), Compact);
    let y = g.matmul(y, up).then(Gelu).store(Compact); // [tokens, hidden]
    g.matmul(y, down).plus(x).store(Full)
}
