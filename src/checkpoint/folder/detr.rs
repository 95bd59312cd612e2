//! A DETR folder as transformers saves it: `config.json`, `preprocessor_config.json` and `model.safetensors`.

use std::path::Path;
use std::sync::Arc;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use safetensors::Dtype;
use serde_json::Value;

use super::fields::Fields;
use crate::checkpoint::catalog::detr_resnet_50;
use crate::checkpoint::tensors::{Located, Tensors};
use crate::checkpoint::{Family, Manifest};
use crate::error::ensure;
use crate::files::disk::{self, read_json};
use crate::nets::config::{Detr, ResNet, Resize, Stack};
use crate::nets::detr::BACKBONE;
use crate::{Error, Labels, Result};

pub fn read(folder: &Path, config: &Value) -> Result<(Manifest, Tensors)> {
    let (mut model, labels) = architecture(config).map_err(Error::within(&folder.join("config.json")))?;
    let preprocessor = folder.join("preprocessor_config.json");
    if preprocessor.exists() {
        preprocessing(&read_json(&preprocessor)?, &mut model).map_err(Error::within(&preprocessor))?;
    }
    let weights = folder.join("model.safetensors");
    ensure!(
        weights.exists() || !folder.join("pytorch_model.bin").exists(),
        Model,
        "{}: its weights are in pytorch_model.bin, which only Python can read. To write model.safetensors, run this in \
         that folder: python -c \"import transformers as t; t.DetrForObjectDetection.from_pretrained('.').save_pretrained('.')\"",
        folder.display()
    );
    let tensors = tensors(&weights).map_err(Error::within(&weights))?;
    Ok((Manifest { name: None, family: Family::Detr(model), labels }, tensors))
}

fn architecture(json: &Value) -> Result<(Detr, Labels)> {
    let (config, defaults) = (Fields::new("", json), detr_resnet_50());
    for (name, supported) in
        [("model_type", "detr"), ("activation_function", "relu"), ("position_embedding_type", "sine")]
    {
        config.only(name, supported.to_owned())?;
    }
    let backbone = config.section("backbone_config");
    config.only("dilation", false)?;
    backbone.only("output_stride", 32)?;
    backbone.only("layer_type", "bottleneck".to_owned())?;
    backbone.only("downsample_in_bottleneck", false)?;
    backbone.only("downsample_in_first_stage", false)?;
    let resnet = match backbone.optional("depths")? {
        Some(groups) => ResNet { groups, width: backbone.or("embedding_size", 64)? },
        None => {
            let owner = if json["backbone_config"]["backbone"].is_string() { &backbone } else { &config };
            let name = owner.or("backbone", "resnet50".to_owned())?;
            let depth = name.strip_prefix("resnet").and_then(|depth| depth.parse().ok());
            depth.and_then(ResNet::of_depth).ok_or_else(|| owner.unsupported("backbone"))?
        }
    };
    let stack = |side: &str, default: Stack| -> Result<Stack> {
        Ok(Stack {
            layers: config.or(&format!("{side}_layers"), default.layers)?,
            width: config.or("d_model", default.width)?,
            hidden: config.or(&format!("{side}_ffn_dim"), default.hidden)?,
            heads: config.or(&format!("{side}_attention_heads"), default.heads)?,
        })
    };

    let mut names: serde_json::Map<_, _> = config.or("id2label", Default::default())?;
    // transformers leaves out `id2label` when it has its default of two classes.
    let classes = if names.is_empty() { config.or("num_labels", 2)? } else { names.len() };
    names.retain(|_, name| name != "N/A");
    let (encoder, decoder) = (stack("encoder", defaults.encoder)?, stack("decoder", defaults.decoder)?);
    let model = Detr {
        resnet,
        encoder,
        decoder,
        queries: config.or("num_queries", defaults.queries)?,
        classes,
        ..defaults
    };
    Ok((model, Labels::from_json(names.into())?))
}

fn preprocessing(json: &Value, model: &mut Detr) -> Result<()> {
    let config = Fields::new("", json);
    config.only("do_rescale", true)?;
    config.only("resample", 2)?;
    config.only("rescale_factor", 1f32 / 255.0)?;
    (model.mean, model.deviation) = match config.or("do_normalize", true)? {
        true => (config.or("image_mean", model.mean)?, config.or("image_std", model.deviation)?),
        false => ([0.0; 3], [1.0; 3]),
    };
    model.resize = match &json["size"] {
        _ if !config.or("do_resize", true)? => Resize::Never {},
        Value::Null => model.resize,
        Value::Object(_) => resize(&config.section("size"))?.ok_or_else(|| config.unsupported("size"))?,
        _ => Resize::Edges {
            shortest_edge: config.required("size")?,
            longest_edge: config.or("max_size", 1333)?,
        },
    };
    if config.or("do_pad", true)? && !json["pad_size"].is_null() {
        let padded = config.section("pad_size");
        model.padded = Some([padded.required("height")?, padded.required("width")?]);
    }
    Ok(())
}

fn resize(size: &Fields) -> Result<Option<Resize>> {
    let pair = |first, second| Ok::<_, Error>(size.optional(first)?.zip(size.optional(second)?));
    let edges = pair("shortest_edge", "longest_edge")?
        .map(|(shortest_edge, longest_edge)| Resize::Edges { shortest_edge, longest_edge });
    let within = pair("max_height", "max_width")?
        .map(|(max_height, max_width)| Resize::Within { max_height, max_width });
    Ok(edges.or(within).or(pair("height", "width")?.map(|(height, width)| Resize::Exact { height, width })))
}

pub fn tensors(path: &Path) -> Result<Tensors> {
    let (stored, header) = Tensors::from_safetensors(Arc::new(disk::read(path)?))?;
    let mut tensors = Tensors::default();
    for (key, mut tensor) in stored.0.into_iter().filter(|(key, _)| !key.ends_with("num_batches_tracked")) {
        let widened = match header.info(&key).map(|info| info.dtype) {
            Some(Dtype::F32) => None,
            Some(Dtype::F16) => Some(bytemuck::pod_collect_to_vec::<_, f16>(tensor.bytes()).to_f32_vec()),
            Some(Dtype::BF16) => Some(bytemuck::pod_collect_to_vec::<_, bf16>(tensor.bytes()).to_f32_vec()),
            _ => return Err(Error::Model(format!("tensor {key} is not f32, f16 or bf16"))),
        };
        if let Some(values) = widened {
            let block = Arc::new(bytemuck::cast_slice::<_, u8>(&values).to_vec());
            tensor = Located { range: 0..block.len(), block, ..tensor };
        }
        tensors.0.insert(canonical_name(&key), tensor);
    }
    Ok(tensors)
}

/// The published checkpoint's name for a tensor. Its backbone is timm's; transformers' own ResNet has other names.
fn canonical_name(key: &str) -> String {
    let backbone = key.strip_prefix(BACKBONE).or(key.strip_prefix("model.backbone.model"));
    let Some(rest) = backbone.and_then(|rest| rest.strip_prefix('.')) else { return key.to_owned() };
    let next = |index: &str| {
        index.parse::<u8>().map_or(index.to_owned(), |index| (u32::from(index) + 1).to_string())
    };
    let layer = |kind: &str| if kind == "convolution" { "conv" } else { "bn" };
    let rest = match rest.split('.').collect::<Vec<_>>()[..] {
        ["embedder", "embedder", kind, leaf] => format!("{}1.{leaf}", layer(kind)),
        ["encoder", "stages", group, "layers", block, "layer", index, kind, leaf] => {
            format!("layer{}.{block}.{}{}.{leaf}", next(group), layer(kind), next(index))
        }
        ["encoder", "stages", group, "layers", block, "shortcut", kind, leaf] => {
            format!("layer{}.{block}.downsample.{}.{leaf}", next(group), u8::from(kind != "convolution"))
        }
        _ => rest.to_owned(),
    };
    format!("{BACKBONE}.{rest}")
}
