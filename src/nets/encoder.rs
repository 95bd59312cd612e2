//! Pix2Seq from pixels to the keys and values that its decoder attends to.

use super::config::{Backbone, Pix2Seq, Positions, Projection};
use super::decoder;
use super::resnet::{Pooling, Site, resnet};
use super::transformer::{dense, from_heads, layer_norm, mlp, to_heads};
use crate::graph::Codes;
use crate::graph::Kind::{Compact, Full, Raw};
use crate::graph::{Graph, Linear, Tensor, Weight, Window};

/// The input, `[batch, height, width, 3]`.
pub const PIXELS: &str = "pixels";

pub fn encoder(model: &Pix2Seq, batch: usize) -> Graph {
    let mut graph = Graph::default();
    let (g, stack) = (&mut graph, model.encoder);
    let image = g.named(PIXELS, [batch, model.image_size[0], model.image_size[1], 3], Raw);

    let mut x = stem(g, image, model); // [tokens, width]
    g.landmark("stem", x);
    for layer in 0..stack.layers {
        let name = format!("encoder/transformer_encoder/enc_layers/{layer}");
        let y = layer_norm(g, x, &format!("{name}/mha_ln"), Compact);
        let qkv = to_heads(g, y, &format!("{name}/mha"), &["query", "key", "value"], stack);
        let mixed = g.attention([0, 1, 2].map(|part| qkv.part(part, stack.width)), stack.heads);
        x = from_heads(g, mixed, x, &format!("{name}/mha"), stack);
        x = mlp(g, x, &format!("{name}/mlp"), stack.hidden);
    }
    let x = layer_norm(g, x, "encoder/output_ln", Compact);
    g.landmark("encoder", x);

    let memory = project(g, x, model); // [tokens, decoder width]
    g.landmark("memory", memory);
    decoder::project_memory(g, memory, model);
    graph
}

fn stem(g: &mut Graph, image: Tensor, model: &Pix2Seq) -> Tensor {
    let width = model.encoder.width;
    let (x, owner) = match &model.backbone {
        Backbone::Resnet(config) => {
            let x = resnet(g, image, model.image_size, config, Pooling::Same, convolution);
            g.landmark("backbone", x);
            let projection = dense("encoder/stem_projection", &[x.channels], &[width]);
            (g.matmul(x, projection).store(Full), "encoder/rest")
        }
        &Backbone::Patches(size) => {
            let patches = dense("encoder/stem_conv", &[size, size, 3], &[width]);
            (g.matmul(image, patches).over(Window::new(size, size, 0)).store(Full), "encoder/vit")
        }
    };
    let x = layer_norm(g, x, "encoder/stem_ln", Full);
    let class_token = Weight::matrix(format!("{owner}.Scls_token_embedding"), &[1], &[width]);
    add_positions(g, x, model, owner, class_token)
}

fn project(g: &mut Graph, x: Tensor, model: &Pix2Seq) -> Tensor {
    let width = model.decoder.width;
    let x = g.matmul(x, dense("proj", &[x.channels], &[width])).store(Full);
    let mut x = layer_norm(g, x, "proj_ln", Full);
    if model.projection != Projection::Linear {
        x = add_positions(g, x, model, "proj", Weight::zeros(1, width));
    }
    if model.projection == Projection::Mlp {
        x = mlp(g, x, "proj_mlp", width * (model.encoder.hidden / model.encoder.width).max(1));
    }
    x
}

/// Adds the grid's position codes, with `class_row` before them in a model that has a class token.
fn add_positions(g: &mut Graph, x: Tensor, model: &Pix2Seq, owner: &str, class_row: Weight) -> Tensor {
    let codes = Codes::Pix2Seq(model.grid());
    let table = match model.image_positions {
        Positions::SinCos => Weight::codes(codes, x.channels),
        Positions::Learned => {
            Weight::matrix(format!("{owner}.Svis_pos_embedding"), &[codes.cells()], &[x.channels])
        }
    };
    let table = g.constant(if model.class_token { Weight::above(vec![class_row, table]) } else { table });
    g.add_rows(x, table, Full)
}

fn convolution(site: Site, [size, inputs, outputs]: [usize; 3]) -> Linear {
    // Layers are numbered by their place in a Keras list, which also holds ReLUs and no-ops.
    let (list, kernel, norm) = match site {
        Site::Stem => ("initial_conv_relu_max_pool".to_owned(), 0, 2),
        Site::Shortcut { group } => (format!("block_groups/{group}/layers/0/projection_layers"), 0, 1),
        Site::Block { group, block, index } => (
            format!("block_groups/{group}/layers/{block}/conv_relu_dropblock_layers"),
            3 * index,
            3 * index + 1,
        ),
    };
    let key = format!("encoder/resnet/{list}/{kernel}/conv2d/kernel");
    let leaves = ["gamma", "beta", "moving_mean", "moving_variance"];
    let norm = leaves.map(|leaf| format!("encoder/resnet/{list}/{norm}/bn/{leaf}"));
    Linear::folded(Weight::matrix(key, &[size, size, inputs], &[outputs]), norm)
}
