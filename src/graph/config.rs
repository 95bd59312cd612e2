//! The sizes and options of each architecture. Converted files store these types as JSON.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::decoder::Decoding;
use super::{Graph, Stored, decoder, detr, encoder};
use crate::Result;
use crate::error::ensure;

/// Of a model's input, in pixels.
pub const MAX_SIDE: usize = 4096;
/// The most values in one image's largest activation. Every published model needs under a tenth of it.
const MAX_ACTIVATION: usize = 1 << 29;
const MAX_PARAMETERS: usize = 1 << 31;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Architecture {
    Pix2seq(Pix2Seq),
    Detr(Detr),
}

/// A stack of transformer layers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stack {
    pub layers: usize,
    pub width: usize,
    pub hidden: usize,
    pub heads: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResNet {
    /// Bottlenecks in each group.
    pub groups: Vec<usize>,
    /// Channels of the stem; 64 at the standard width.
    pub width: usize,
}

impl ResNet {
    pub fn of_depth(depth: usize) -> Option<Self> {
        let groups = match depth {
            50 => [3, 4, 6, 3],
            101 => [3, 4, 23, 3],
            152 => [3, 8, 36, 3],
            200 => [3, 24, 36, 3],
            _ => return None,
        };
        Some(Self { groups: groups.to_vec(), width: 64 })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Backbone {
    Resnet(ResNet),
    /// A ViT's patch size.
    Patches(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Positions {
    SinCos,
    Learned,
}

/// What follows the projection from the encoder's width to the decoder's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Projection {
    Linear,
    /// Position codes.
    LinearP,
    /// Position codes and an MLP.
    Mlp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pix2Seq {
    /// Height and width.
    pub image_size: [usize; 2],
    pub backbone: Backbone,
    pub encoder: Stack,
    pub decoder: Stack,
    pub image_positions: Positions,
    pub token_positions: Positions,
    pub class_token: bool,
    pub projection: Projection,
    pub shared_embedding: bool,
    pub output_bias: bool,
    pub vocabulary: usize,
    /// The longest prompt and output together.
    pub max_length: usize,
}

impl Pix2Seq {
    /// Rows and columns of cells that the backbone makes.
    pub fn grid(&self) -> [usize; 2] {
        self.image_size.map(|side| match &self.backbone {
            Backbone::Resnet(resnet) => side.div_ceil(2 << resnet.groups.len()),
            Backbone::Patches(size) => side / size,
        })
    }

    pub fn memory_tokens(&self) -> usize {
        self.grid().iter().product::<usize>() + usize::from(self.class_token)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Detr {
    pub resnet: ResNet,
    pub encoder: Stack,
    pub decoder: Stack,
    pub queries: usize,
    /// Not counting "no object".
    pub classes: usize,
    #[serde(flatten)]
    pub resize: Resize,
    /// The `[height, width]` that the resized picture is padded to, below and to the right.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub padded: Option<[usize; 2]>,
    pub mean: [f32; 3],
    pub deviation: [f32; 3],
}

/// How DETR resizes a picture, in the words of transformers' `size`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Resize {
    /// The shorter side becomes `shortest_edge`, unless the longer would then pass `longest_edge`.
    Edges { shortest_edge: usize, longest_edge: usize },
    /// As large as fits, in proportion.
    Within { max_height: usize, max_width: usize },
    /// Stretched.
    Exact { height: usize, width: usize },
    /// Not at all.
    Never {},
}

impl Detr {
    /// `[height, width]` of a usual photo's input, for which kernels are chosen.
    pub fn typical_size(&self) -> [usize; 2] {
        match self.resize {
            Resize::Edges { shortest_edge, .. } => [shortest_edge, shortest_edge * 4 / 3],
            _ => self.large_size(),
        }
    }

    fn large_size(&self) -> [usize; 2] {
        match self.resize {
            Resize::Edges { shortest_edge: height, longest_edge: width }
            | Resize::Within { max_height: height, max_width: width }
            | Resize::Exact { height, width } => [height, width],
            Resize::Never {} => self.padded.unwrap_or([800, 1333]),
        }
    }
}

fn within(name: &str, value: usize, least: usize, most: usize) -> Result<()> {
    ensure!((least..=most).contains(&value), Model, "{name} is {value}; it must be from {least} to {most}");
    Ok(())
}

impl Stack {
    fn validate(self, name: &str) -> Result<()> {
        let Self { layers, width, hidden, heads } = self;
        within(&format!("the {name}'s layer count"), layers, 1, 128)?;
        within(&format!("the {name}'s width"), width, 4, 8192)?;
        within(&format!("the {name}'s MLP width"), hidden, 1, 65_536)?;
        ensure!(width % 4 == 0, Model, "the {name}'s width, {width}, is not a multiple of 4");
        ensure!(
            width.is_multiple_of(heads),
            Model,
            "the {name}'s {heads} heads do not divide its width, {width}"
        );
        Ok(())
    }
}

impl ResNet {
    fn validate(&self) -> Result<()> {
        within("the ResNet's group count", self.groups.len(), 1, 4)?;
        within("the ResNet's width", self.width, 1, 1024)?;
        self.groups.iter().try_for_each(|&blocks| within("a ResNet group's depth", blocks, 1, 64))
    }
}

impl Architecture {
    /// The checkpoint tensors that the model reads. Refuses absurd sizes, before any memory is taken.
    pub fn tensors(&self) -> Result<BTreeSet<Stored>> {
        self.validate()?;
        let graphs = self.graphs();
        let largest = graphs.iter().flat_map(|graph| &graph.tensors).map(|(tensor, _)| tensor.values()).max();
        within("the largest activation's size", largest.unwrap_or(0), 1, MAX_ACTIVATION)?;
        let tensors: BTreeSet<_> = graphs.iter().flat_map(Graph::stored).collect();
        within("the parameter count", tensors.iter().map(Stored::values).sum(), 1, MAX_PARAMETERS)?;
        Ok(tensors)
    }

    /// The graphs for one image, at its largest.
    pub fn graphs(&self) -> Vec<Graph> {
        match self {
            Self::Pix2seq(model) => {
                vec![encoder::encoder(model, 1), decoder::pass(model, Decoding::single(model.max_length))]
            }
            Self::Detr(model) => vec![detr::detr(model, model.large_size())],
        }
    }

    fn validate(&self) -> Result<()> {
        let (encoder, decoder) = match self {
            Self::Pix2seq(model) => {
                model.image_size.iter().try_for_each(|&side| within("image_size", side, 1, MAX_SIDE))?;
                within("vocab_size", model.vocabulary, 128, 1 << 19)?;
                within("max_seq_len", model.max_length, 2, 16_384)?;
                match &model.backbone {
                    Backbone::Resnet(resnet) => resnet.validate()?,
                    Backbone::Patches(size) => {
                        within("patch_size", *size, 1, model.image_size[0].min(model.image_size[1]))?;
                    }
                }
                within("the encoder's token count", model.memory_tokens(), 1, 1 << 16)?;
                (model.encoder, model.decoder)
            }
            Self::Detr(model) => {
                model.resnet.validate()?;
                within("num_queries", model.queries, 1, 4096)?;
                within("the class count", model.classes, 1, 65_536)?;
                let mut sides = model.large_size().into_iter().chain(model.padded.into_iter().flatten());
                sides.try_for_each(|side| within("a side in size or pad_size", side, 1, MAX_SIDE))?;
                if let Resize::Edges { shortest_edge, longest_edge } = model.resize {
                    within("shortest_edge", shortest_edge, 1, longest_edge)?;
                }
                ensure!(
                    model.deviation.iter().all(|&value| value > 0.0),
                    Model,
                    "image_std must be positive"
                );
                ensure!(model.encoder.width == model.decoder.width, Model, "DETR's widths must be equal");
                (model.encoder, model.decoder)
            }
        };
        encoder.validate("encoder")?;
        decoder.validate("decoder")
    }
}
