//! The published models, and a preset for each, which fills in whatever its config lacks.

use super::{Family, Manifest};
use crate::nets::config::{Backbone, Detr, Pix2Seq, Positions, Projection, ResNet, Resize, Stack};
use crate::tasks::Recipes;
use crate::{Error, Labels};

pub const SHAPES: &str = "shapes";
pub const DETR: &str = "detr-resnet-50";

/// A model that can be fetched by name.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Published {
    /// What `--model` and [`Model::load`](crate::Model::load) take.
    pub name: String,
    /// Box AP on COCO val2017 as its authors report it, from 0 to 1.
    pub ap: Option<f64>,
    /// What it is for.
    pub summary: &'static str,
    /// Its folder in Google's bucket, or its repository on the Hugging Face hub.
    #[cfg_attr(not(feature = "download"), allow(dead_code))]
    pub(crate) location: String,
    kind: Kind,
}

/// Where a model is fetched from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Host {
    /// Google's.
    Bucket,
    /// Hugging Face's.
    Hub,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Coco(Design, usize),
    Objects365(Design),
    Multitask(usize),
    Detr,
}

#[derive(Clone, Copy, Debug)]
struct Design {
    name: &'static str,
    /// Zero for a ViT.
    resnet_groups: usize,
    encoder: Stack,
    decoder: Stack,
    /// The published box AP at each of `SIDES`.
    ap: [f64; 3],
}

const SIDES: [usize; 3] = [640, 1024, 1333];

const fn stack(layers: usize, width: usize, heads: usize) -> Stack {
    Stack { layers, width, hidden: 4 * width, heads }
}

#[rustfmt::skip]
const DESIGNS: [Design; 4] = [
    Design { name: "resnet",  resnet_groups: 4, encoder: stack(6, 256, 8),    decoder: stack(6, 256, 8),  ap: [0.391, 0.417, 0.426] },
    Design { name: "resnetc", resnet_groups: 3, encoder: stack(12, 512, 16),  decoder: stack(8, 512, 16), ap: [0.447, 0.469, 0.473] },
    Design { name: "vit-b",   resnet_groups: 0, encoder: stack(12, 768, 12),  decoder: stack(6, 512, 16), ap: [0.442, 0.465, 0.471] },
    Design { name: "vit-l",   resnet_groups: 0, encoder: stack(24, 1024, 16), decoder: stack(8, 512, 16), ap: [0.476, 0.492, 0.500] },
];
const VIT_B: Design = DESIGNS[2];

/// Every model that can be fetched by name.
pub fn published() -> Vec<Published> {
    let mut all = vec![];
    let mut add =
        |name, ap, summary, location, kind| all.push(Published { name, ap, summary, location, kind });
    for design in DESIGNS {
        for (side, ap) in SIDES.into_iter().zip(design.ap) {
            let location = format!("coco_det_finetune/{}_{side}x{side}", design.name.replace('-', "_"));
            add(
                format!("{}-{side}", design.name),
                Some(ap),
                "COCO's 80 classes",
                location,
                Kind::Coco(design, side),
            );
        }
    }
    for (side, ap) in SIDES.into_iter().zip(VIT_B.ap).take(2) {
        let location = format!("multi_task/ckpt/vit_b_{side}x{side}");
        add(
            format!("multitask-{side}"),
            Some(ap),
            "boxes, masks, keypoints and captions",
            location,
            Kind::Multitask(side),
        );
    }
    for design in DESIGNS {
        let location = format!("obj365_pretrain/{}_640x640_b256_s400k", design.name.replace('-', "_"));
        add(
            format!("obj365-{}-640", design.name),
            None,
            "Objects365's classes, as ids",
            location,
            Kind::Objects365(design),
        );
    }
    add(
        DETR.to_owned(),
        Some(0.420),
        "DETR, not Pix2Seq: the paper's baseline",
        "facebook/detr-resnet-50".to_owned(),
        Kind::Detr,
    );
    all
}

pub fn find(name: &str) -> Option<Published> {
    published().into_iter().find(|model| model.name == name)
}

pub fn unknown(name: &str) -> Error {
    let names = published().into_iter().map(|model| model.name).chain([SHAPES.to_owned()]);
    let nearest = names.map(|known| (strsim::damerau_levenshtein(&known, &name.to_lowercase()), known)).min();
    let advice = match nearest {
        Some((distance, known)) if distance <= 4 => format!("did you mean {known}?"),
        _ => "`pix2seq-wgpu models` lists the names".to_owned(),
    };
    Error::Model(format!("{name}: no such model name, file or folder; {advice}"))
}

impl Published {
    /// The size of its weights, which is about that of the download and of the cached file.
    pub fn bytes(&self) -> u64 {
        let tensors = self.manifest().family.architecture().tensors().expect("presets are valid");
        tensors.iter().map(|tensor| 4 * tensor.values() as u64).sum()
    }

    pub(crate) fn manifest(&self) -> Manifest {
        let detector = |design: Design, side| Family::Pix2Seq(design.at(side, 3000), Recipes::detection());
        let (family, labels) = match self.kind {
            Kind::Coco(design, side) => (detector(design, side), Labels::coco()),
            // The order of Objects365's names in these checkpoints is unconfirmed.
            Kind::Objects365(design) => (detector(design, 640), Labels::default()),
            Kind::Multitask(side) => {
                (Family::Pix2Seq(VIT_B.at(side, 35_000), Recipes::multitask()), Labels::coco())
            }
            Kind::Detr => (Family::Detr(detr_resnet_50()), Labels::coco()),
        };
        Manifest { name: Some(self.name.clone()), family, labels }
    }

    pub(super) fn host(&self) -> Host {
        if matches!(self.kind, Kind::Detr) { Host::Hub } else { Host::Bucket }
    }
}

impl Design {
    fn at(self, side: usize, vocabulary: usize) -> Pix2Seq {
        let backbone = match self.resnet_groups {
            0 => Backbone::Patches(16),
            groups => {
                Backbone::Resnet(ResNet { groups: resnet_50().groups[..groups].to_vec(), ..resnet_50() })
            }
        };
        Pix2Seq {
            image_size: [side; 2],
            backbone,
            encoder: self.encoder,
            decoder: self.decoder,
            image_positions: Positions::SinCos,
            token_positions: Positions::Learned,
            class_token: false,
            projection: Projection::Mlp,
            shared_embedding: true,
            output_bias: true,
            vocabulary,
            max_length: 512,
        }
    }
}

fn resnet_50() -> ResNet {
    ResNet::of_depth(50).expect("a supported depth")
}

/// The published DETR, whose values are also the defaults for whatever a folder's configs leave out.
pub(super) fn detr_resnet_50() -> Detr {
    let stack = Stack { layers: 6, width: 256, hidden: 2048, heads: 8 };
    Detr {
        resnet: resnet_50(),
        encoder: stack,
        decoder: stack,
        queries: 100,
        classes: 91,
        resize: Resize::Edges { shortest_edge: 800, longest_edge: 1333 },
        padded: None,
        mean: [0.485, 0.456, 0.406],
        deviation: [0.229, 0.224, 0.225],
    }
}
