//! The manifest's JSON in format version 1. Existing files must always open, so these types are separate from the ones
//! that the program works with, which are free to change. A field may only be added with a default.

use serde::{Deserialize, Serialize};

use super::{Family, Manifest};
use crate::nets::config as net;
use crate::{Error, Result, tasks};

/// Declares a stored struct whose fields have the names of a working one's, and converts both ways.
macro_rules! stored {
    ($name:ident for $working:path { $($(#[$attribute:meta])* $field:ident: $type:ty,)* }) => {
        #[derive(Serialize, Deserialize)]
        struct $name { $($(#[$attribute])* $field: $type,)* }

        impl Convert<$working> for $name {
            fn convert(self) -> $working {
                type Working = $working;
                Working { $($field: self.$field.convert(),)* }
            }
        }

        impl Convert<$name> for $working {
            fn convert(self) -> $name {
                $name { $($field: self.$field.convert(),)* }
            }
        }
    };
}

/// The same for an enum, each of whose variants is listed with names for its fields.
macro_rules! variants {
    ($name:ident for $working:ty: $($variant:ident $(($value:ident))? $({ $($field:ident),* })?),*) => {
        variants!(@from $name => $working: $($variant $(($value))? $({ $($field),* })?),*);
        variants!(@from $working => $name: $($variant $(($value))? $({ $($field),* })?),*);
    };
    (@from $from:ty => $to:ty: $($variant:ident $(($value:ident))? $({ $($field:ident),* })?),*) => {
        impl Convert<$to> for $from {
            fn convert(self) -> $to {
                type To = $to;
                match self {
                    $(Self::$variant $(($value))? $({ $($field),* })? => To::$variant $(($value.convert()))? $({ $($field),* })?,)*
                }
            }
        }
    };
}

/// `Into`, but it also reaches inside options and lists.
trait Convert<T> {
    fn convert(self) -> T;
}

impl<A: Convert<B>, B> Convert<Option<B>> for Option<A> {
    fn convert(self) -> Option<B> {
        self.map(A::convert)
    }
}

impl<A: Convert<B>, B> Convert<Vec<B>> for Vec<A> {
    fn convert(self) -> Vec<B> {
        self.into_iter().map(A::convert).collect()
    }
}

macro_rules! unchanged {
    ($($type:ty),*) => {
        $(impl Convert<Self> for $type {
            fn convert(self) -> Self {
                self
            }
        })*
    };
}
unchanged!(bool, u32, usize, f32, f64, String, [usize; 2], [f32; 3]);

#[derive(Serialize, Deserialize)]
struct Description {
    name: Option<String>,
    architecture: Architecture,
    /// Absent for DETR.
    tasks: Option<Recipes>,
    labels: Vec<Label>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Architecture {
    Pix2seq(Pix2Seq),
    Detr(Detr),
}

stored!(Pix2Seq for net::Pix2Seq {
    image_size: [usize; 2],
    backbone: Backbone,
    encoder: Stack,
    decoder: Stack,
    image_positions: Positions,
    token_positions: Positions,
    class_token: bool,
    projection: Projection,
    shared_embedding: bool,
    output_bias: bool,
    vocabulary: usize,
    max_length: usize,
});
stored!(Detr for net::Detr {
    resnet: ResNet,
    encoder: Stack,
    decoder: Stack,
    queries: usize,
    classes: usize,
    #[serde(flatten)]
    resize: Resize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    padded: Option<[usize; 2]>,
    mean: [f32; 3],
    deviation: [f32; 3],
});
stored!(Stack for net::Stack { layers: usize, width: usize, hidden: usize, heads: usize, });
stored!(ResNet for net::ResNet { groups: Vec<usize>, width: usize, });

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Backbone {
    Resnet(ResNet),
    Patches(usize),
}
variants!(Backbone for net::Backbone: Resnet(resnet), Patches(size));

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Positions {
    SinCos,
    Learned,
}
variants!(Positions for net::Positions: SinCos, Learned);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Projection {
    Linear,
    LinearP,
    Mlp,
}
variants!(Projection for net::Projection: Linear, LinearP, Mlp);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Resize {
    Edges { shortest_edge: usize, longest_edge: usize },
    Within { max_height: usize, max_width: usize },
    Exact { height: usize, width: usize },
    Never {},
}
variants!(Resize for net::Resize:
    Edges { shortest_edge, longest_edge }, Within { max_height, max_width }, Exact { height, width }, Never {});

stored!(Recipes for tasks::Recipes {
    vocabulary: Vocabulary,
    detect: Option<Detect>,
    segment: Option<Segment>,
    keypoints: Option<Keypoints>,
    caption: Option<Caption>,
});
stored!(Vocabulary for tasks::Vocabulary { first_coordinate: u32, bins: u32, first_text: u32, });
stored!(Detect for tasks::Detect { recipe: Recipe, objects: usize, ends: bool, });
stored!(Segment for tasks::Segment { recipe: Recipe, points: usize, samples: usize, threshold: f64, });
stored!(Keypoints for tasks::Keypoints { recipe: Recipe, points: usize, margin: Option<f64>, });
stored!(Caption for tasks::Caption { recipe: Recipe, length: usize, });
stored!(Recipe for tasks::Recipe { prompt: u32, sampling: Sampling, });
stored!(Sampling for crate::Sampling { temperature: f32, top_k: u32, top_p: f32, });
stored!(Label for crate::Label {
    id: u32,
    name: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    keypoints: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    skeleton: Vec<[usize; 2]>,
});

pub fn write(manifest: &Manifest) -> String {
    let (architecture, tasks) = match manifest.family.clone() {
        Family::Pix2Seq(net, recipes) => (Architecture::Pix2seq(net.convert()), Some(recipes.convert())),
        Family::Detr(net) => (Architecture::Detr(net.convert()), None),
    };
    let labels = manifest.labels.iter().cloned().map(Convert::convert).collect();
    serde_json::to_string(&Description { name: manifest.name.clone(), architecture, tasks, labels })
        .expect("plain data")
}

pub fn read(json: &str) -> Result<Manifest> {
    let Description { name, architecture, tasks, labels } = serde_json::from_str(json).map_err(damaged)?;
    let family = match (architecture, tasks) {
        (Architecture::Pix2seq(net), Some(recipes)) => Family::Pix2Seq(net.convert(), recipes.convert()),
        (Architecture::Detr(net), None) => Family::Detr(net.convert()),
        _ => return Err(Error::Model("its tasks do not suit its architecture".into())),
    };
    let labels: Vec<crate::Label> = labels.convert();
    Ok(Manifest { name, family, labels: labels.try_into()? })
}

pub fn damaged(error: serde_json::Error) -> Error {
    Error::Model(format!("its description is damaged ({error})"))
}
