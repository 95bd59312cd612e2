//! Pix2Seq's decoder, with cached keys and values.

use super::config::{Pix2Seq, Positions, Stack};
use super::transformer::{from_heads, layer_norm, mlp, to_heads};
use crate::graph::Codes;
use crate::graph::Kind::{Cache, Compact, Full};
use crate::graph::sequence::State;
use crate::graph::{Columns, Graph, Linear, Op, Tensor, Weight};

/// The last pass's logits, `[sequences, window, vocabulary]`.
pub const LOGITS: &str = "logits";
/// Checkpoint tensors whose first axes are the vocabulary and the longest sequence.
pub const TOKEN_EMBEDDING: &str = "decoder/ar_decoder.Stoken_embedding";
pub const POSITION_EMBEDDING: &str = "decoder/ar_decoder.Sseq_pos_embedding";

/// The sequences that are decoded together. Those of one image share its keys and values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decoding {
    pub images: usize,
    pub per_image: usize,
    /// Prompt and output together.
    pub length: usize,
    /// Tokens of each sequence that a pass takes in.
    pub window: usize,
}

impl Decoding {
    /// One sequence, a token at a time.
    pub fn single(length: usize) -> Self {
        Self { images: 1, per_image: 1, length, window: 1 }
    }

    pub fn sequences(self) -> usize {
        self.images * self.per_image
    }
}

fn layer_name(layer: usize) -> String {
    format!("decoder/decoder/dec_layers/{layer}")
}

fn cache(g: &mut Graph, name: String, batch: usize, positions: usize, stack: Stack) -> Tensor {
    g.named(&name, [batch, stack.heads, positions, 2 * stack.width / stack.heads], Cache)
}

/// One layer's cross-attention keys and values.
fn memory_cache(g: &mut Graph, model: &Pix2Seq, images: usize, layer: usize) -> Tensor {
    cache(g, format!("memory {layer}"), images, model.memory_tokens(), model.decoder)
}

/// Ends the encoder's graph: projects every layer's cross-attention keys and values, once per image.
pub(super) fn project_memory(g: &mut Graph, memory: Tensor, model: &Pix2Seq) {
    for layer in 0..model.decoder.layers {
        let name = format!("{}/cross_mha", layer_name(layer));
        let pairs = to_heads(g, memory, &name, &["key", "value"], model.decoder);
        let cache = memory_cache(g, model, memory.batch, layer);
        g.remember(pairs.whole(), cache, None);
    }
}

/// The graph of one pass, which takes in a window of each sequence and settles at least one more token of it.
/// [`crate::graph::sequence`] explains the method.
pub fn pass(model: &Pix2Seq, decoding: Decoding) -> Graph {
    let mut graph = Graph::default();
    let g = &mut graph;
    let state = State::new(g, decoding.sequences(), decoding.length);
    let x = layers(g, model, decoding, state);
    let x = layer_norm(g, x, "decoder/output_ln", Compact);
    let logits = g.matmul(x, output_layer(model)).store(Full);
    g.output(LOGITS, logits);
    g.ops.push(Op::Sample(state.sample(logits)));
    graph
}

fn layers(g: &mut Graph, model: &Pix2Seq, decoding: Decoding, state: State) -> Tensor {
    let stack = model.decoder;
    let positions = match model.token_positions {
        Positions::SinCos => Weight::codes(Codes::Pix2Seq([1, model.max_length]), stack.width),
        Positions::Learned => {
            Weight::matrix(POSITION_EMBEDDING.to_owned(), &[model.max_length], &[stack.width])
        }
    };
    let mut x = g.embed([state.records, state.cursors], decoding.window, embedding(model, "inp"), positions);

    for layer in 0..stack.layers {
        let name = layer_name(layer);
        let own = cache(g, format!("cache {layer}"), decoding.sequences(), decoding.length, stack);
        let memory = memory_cache(g, model, decoding.images, layer);

        let y = layer_norm(g, x, &format!("{name}/self_ln"), Compact); // [sequences, window, width]
        let qkv = to_heads(g, y, &format!("{name}/self_mha"), &["query", "key", "value"], stack);
        let pairs = Columns { tensor: qkv, start: stack.width, width: 2 * stack.width };
        g.remember(pairs, own, Some(state.cursors));
        let mixed = g.attend(qkv.part(0, stack.width), own, state.cursors, true);
        x = from_heads(g, mixed, x, &format!("{name}/self_mha"), stack);

        let y = layer_norm(g, x, &format!("{name}/cross_ln"), Compact);
        let query = to_heads(g, y, &format!("{name}/cross_mha"), &["query"], stack);
        let mixed = g.attend(query.whole(), memory, state.cursors, false);
        x = from_heads(g, mixed, x, &format!("{name}/cross_mha"), stack);

        x = mlp(g, x, &format!("{name}/mlp"), stack.hidden);
    }
    x
}

/// From the last hidden state to the logits.
pub fn output_layer(model: &Pix2Seq) -> Linear {
    let bias = match model.output_bias {
        true => Weight::vector("decoder/ar_decoder.Soutp_bias".to_owned(), model.vocabulary),
        false => Weight::zeros(1, model.vocabulary),
    };
    Linear { weight: embedding(model, "outp"), bias }
}

fn embedding(model: &Pix2Seq, side: &str) -> Weight {
    let key = match model.shared_embedding {
        true => TOKEN_EMBEDDING.to_owned(),
        false => format!("decoder/ar_decoder.S{side}_token_embedding"),
    };
    Weight::transposed(key, &[model.vocabulary, model.decoder.width])
}
