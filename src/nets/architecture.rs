//! A whole net: its graphs, the tensors that it needs, and the limits on its sizes.

use std::collections::BTreeSet;

use super::config::{Backbone, Detr, MAX_SIDE, Pix2Seq, ResNet, Resize, Stack};
use super::decoder::Decoding;
use super::{decoder, detr, encoder};
use crate::Result;
use crate::error::ensure;
use crate::graph::{Graph, Stored};

/// The most values in one image's largest activation. Every published model needs under a tenth of it.
const MAX_ACTIVATION: usize = 1 << 29;
const MAX_PARAMETERS: usize = 1 << 31;

#[derive(Clone, Debug, PartialEq)]
pub enum Architecture {
    Pix2seq(Pix2Seq),
    Detr(Detr),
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
