//! DETR, under transformers' tensor names. Its layers are post-norm: a LayerNorm follows each residual sum.

use super::config::{Detr, Stack};
use super::encoder::PIXELS;
use super::resnet::{Pooling, Site, resnet};
use crate::graph::Activation::Relu;
use crate::graph::Codes;
use crate::graph::Kind::{Compact, Full, Raw};
use crate::graph::{Graph, Linear, Norm, Tensor, Weight};

/// `[queries, classes + 1]`; the last is "no object".
pub const CLASS_LOGITS: &str = "class logits";
/// `[queries, 4]`: centre and size, before the sigmoid.
pub const BOX_LOGITS: &str = "box logits";
pub const BACKBONE: &str = "model.backbone.conv_encoder.model";

/// The graph for one picture of `[height, width]`.
pub fn detr(model: &Detr, size: [usize; 2]) -> Graph {
    let mut graph = at_size(model, size);
    graph.typical = Some(Box::new(at_size(model, model.typical_size())));
    graph
}

fn at_size(model: &Detr, [height, width]: [usize; 2]) -> Graph {
    let mut graph = Graph::default();
    let (g, channels) = (&mut graph, model.encoder.width);
    let image = g.named(PIXELS, [1, height, width, 3], Raw);
    let padded = model.padded.unwrap_or([height, width]);
    let x = resnet(g, image, padded, &model.resnet, Pooling::Symmetric, convolution);
    // Attention never looks at the padding's cells, so they are dropped here.
    let kept = [cells_within(height, padded[0], x.height), cells_within(width, padded[1], x.width)];
    let projection = dense("model.input_projection", &[channels, x.channels, 1, 1]);
    let mut x = g.matmul(x, projection).on_grid(kept).store(Full);

    let cells = g.constant(Weight::codes(Codes::Detr([x.height, x.width]), channels));
    for layer in 0..model.encoder.layers {
        let name = format!("model.encoder.layers.{layer}");
        let placed = g.add_rows(x, cells, Compact); // [cells, channels]
        x = attention(g, x, [placed, placed, x], &format!("{name}.self_attn"), model.encoder);
        x = mlp(g, x, &name, model.encoder);
    }
    g.landmark("encoder", x);
    let (memory, placed_memory) = (x, g.add_rows(x, cells, Compact));

    let key = "model.query_position_embeddings.weight".to_owned();
    let queries = g.constant(Weight::matrix(key, &[model.queries], &[channels]));
    let mut x = g.constant(Weight::zeros(model.queries, channels));
    for layer in 0..model.decoder.layers {
        let name = format!("model.decoder.layers.{layer}");
        let placed = g.add_rows(x, queries, Compact); // [queries, channels]
        x = attention(g, x, [placed, placed, x], &format!("{name}.self_attn"), model.decoder);
        let placed = g.add_rows(x, queries, Compact);
        x = attention(g, x, [placed, placed_memory, memory], &format!("{name}.encoder_attn"), model.decoder);
        x = mlp(g, x, &name, model.decoder);
    }
    let mut x = layer_norm(g, x, "model.decoder.layernorm");

    let classes = g.matmul(x, dense("class_labels_classifier", &[model.classes + 1, channels])).store(Full);
    g.output(CLASS_LOGITS, classes);
    for name in ["bbox_predictor.layers.0", "bbox_predictor.layers.1"] {
        x = g.matmul(x, dense(name, &[channels, channels])).then(Relu).store(Full);
    }
    let boxes = g.matmul(x, dense("bbox_predictor.layers.2", &[4, channels])).store(Full);
    g.output(BOX_LOGITS, boxes);
    graph
}

/// How many of the feature map's `cells` along a `padded` side begin within the picture. The arithmetic is f32, to
/// match the nearest-neighbour resize that PyTorch applies to the padding mask.
fn cells_within(picture: usize, padded: usize, cells: usize) -> usize {
    (0..cells).filter(|&cell| ((cell as f32 * (padded as f32 / cells as f32)) as usize) < picture).count()
}

/// `sources` feed the queries, keys and values.
fn attention(g: &mut Graph, x: Tensor, sources: [Tensor; 3], name: &str, stack: Stack) -> Tensor {
    let projection = |part: &str| dense(&format!("{name}.{part}_proj"), &[stack.width, stack.width]);
    let qkv = [0, 1, 2].map(|i| g.matmul(sources[i], projection(["q", "k", "v"][i])).store(Compact).whole());
    let mixed = g.attention(qkv, stack.heads);
    let x = g.matmul(mixed, projection("out")).plus(x).store(Full);
    layer_norm(g, x, &format!("{name}_layer_norm"))
}

fn mlp(g: &mut Graph, x: Tensor, name: &str, stack: Stack) -> Tensor {
    let y =
        g.matmul(x, dense(&format!("{name}.fc1"), &[stack.hidden, stack.width])).then(Relu).store(Compact);
    let x = g.matmul(y, dense(&format!("{name}.fc2"), &[stack.width, stack.hidden])).plus(x).store(Full);
    layer_norm(g, x, &format!("{name}.final_layer_norm"))
}

fn dense(name: &str, shape: &[usize]) -> Linear {
    let weight = Weight::transposed(format!("{name}.weight"), shape);
    Linear { weight, bias: Weight::vector(format!("{name}.bias"), shape[0]) }
}

fn layer_norm(g: &mut Graph, x: Tensor, name: &str) -> Tensor {
    let [gain, shift] = ["weight", "bias"].map(|leaf| Weight::vector(format!("{name}.{leaf}"), x.channels));
    g.layer_norm(x, Norm { gain, shift, epsilon: 1e-5 }, Full)
}

fn convolution(site: Site, [size, inputs, outputs]: [usize; 3]) -> Linear {
    let [kernel, norm] = match site {
        Site::Stem => ["conv1", "bn1"].map(str::to_owned),
        Site::Shortcut { group } => [0, 1].map(|part| format!("layer{}.0.downsample.{part}", group + 1)),
        Site::Block { group, block, index } => {
            ["conv", "bn"].map(|part| format!("layer{}.{block}.{part}{}", group + 1, index + 1))
        }
    };
    let norm =
        ["weight", "bias", "running_mean", "running_var"].map(|leaf| format!("{BACKBONE}.{norm}.{leaf}"));
    let kernel = Weight::transposed(format!("{BACKBONE}.{kernel}.weight"), &[outputs, inputs, size, size]);
    Linear::folded(kernel, norm)
}
