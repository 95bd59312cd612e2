//! Pix2Seq's decoder, with cached keys and values.

use super::Kind::{Compact, Full};
use super::config::{Pix2Seq, Positions};
use super::positions::Codes;
use super::sequence::State;
use super::transformer::{from_heads, layer_norm, mlp, to_heads};
use super::{Graph, Linear, Op, Tensor, Weight};

/// The last step's logits, `[sequences, vocabulary]`.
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
}

impl Decoding {
    pub fn sequences(self) -> usize {
        self.images * self.per_image
    }
}

fn layer_name(layer: usize) -> String {
    format!("decoder/decoder/dec_layers/{layer}")
}

/// Ends the encoder's graph: projects every layer's cross-attention keys and values, once per image.
pub(super) fn project_memory(g: &mut Graph, memory: Tensor, model: &Pix2Seq) {
    for layer in 0..model.decoder.layers {
        for part in ["key", "value"] {
            let projected =
                to_heads(g, memory, &format!("{}/cross_mha", layer_name(layer)), &[part], model.decoder);
            g.output(&format!("memory {part} {layer}"), projected);
        }
    }
}

/// Takes in one token of each sequence, and samples the next.
pub fn step(model: &Pix2Seq, decoding: Decoding) -> Graph {
    let mut graph = Graph::default();
    let g = &mut graph;
    let state = State::new(g, decoding.sequences(), decoding.length);
    let x = layers(g, model, decoding, state, 1);
    let x = layer_norm(g, x, "decoder/output_ln", Compact);
    let bias = match model.output_bias {
        true => Weight::vector("decoder/ar_decoder.Soutp_bias".to_owned(), model.vocabulary),
        false => Weight::zeros(1, model.vocabulary),
    };
    let logits = g.matmul(x, Linear { weight: embedding(model, "outp"), bias }).store(Full);
    g.output(LOGITS, logits);
    g.ops.push(Op::Sample(state.sample(logits)));
    graph
}

/// Takes in the first `tokens` of each sequence in one pass, only to fill the caches.
pub fn prompt(model: &Pix2Seq, decoding: Decoding, tokens: usize) -> Graph {
    let mut graph = Graph::default();
    let state = State::new(&mut graph, decoding.sequences(), decoding.length);
    layers(&mut graph, model, decoding, state, tokens);
    while !matches!(graph.ops.last(), Some(Op::CachedAttention(_))) {
        graph.ops.pop();
    }
    graph
}

fn layers(g: &mut Graph, model: &Pix2Seq, decoding: Decoding, state: State, tokens: usize) -> Tensor {
    let stack = model.decoder;
    let positions = match model.token_positions {
        Positions::SinCos => Weight::codes(Codes::Pix2Seq([1, model.max_length]), stack.width),
        Positions::Learned => {
            Weight::matrix(POSITION_EMBEDDING.to_owned(), &[model.max_length], &[stack.width])
        }
    };
    let mut x = g.embed([state.records, state.cursors], tokens, embedding(model, "inp"), positions);

    for layer in 0..stack.layers {
        let name = layer_name(layer);
        let mut pair = |owner: &str, batch, rows| {
            let shape = [batch, 1, rows, stack.width];
            ["key", "value"].map(|part| g.named(&format!("{owner} {part} {layer}"), shape, Compact))
        };
        let cache = pair("cache", decoding.sequences(), decoding.length);
        let [keys, values] = pair("memory", decoding.images, model.memory_tokens());

        let y = layer_norm(g, x, &format!("{name}/self_ln"), Compact); // [sequences, tokens, width]
        let qkv = to_heads(g, y, &format!("{name}/self_mha"), &["query", "key", "value"], stack);
        let mixed = g.cached_attention(qkv, cache, state.cursors, stack.heads);
        x = from_heads(g, mixed, x, &format!("{name}/self_mha"), stack);

        let y = layer_norm(g, x, &format!("{name}/cross_ln"), Compact);
        let query = to_heads(g, y, &format!("{name}/cross_mha"), &["query"], stack);
        let mixed = g.attention([query, keys, values].map(Tensor::whole), stack.heads);
        x = from_heads(g, mixed, x, &format!("{name}/cross_mha"), stack);

        x = mlp(g, x, &format!("{name}/mlp"), stack.hidden);
    }
    x
}

fn embedding(model: &Pix2Seq, side: &str) -> Weight {
    let key = match model.shared_embedding {
        true => TOKEN_EMBEDDING.to_owned(),
        false => format!("decoder/ar_decoder.S{side}_token_embedding"),
    };
    Weight::transposed(key, &[model.vocabulary, model.decoder.width])
}
