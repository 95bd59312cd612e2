//! Google's `config.json`, in its 2022 and 2023 layouts.

use serde::Deserialize;
use serde_json::Value;

use super::fields::Fields;
use crate::checkpoint::{Family, Manifest};
use crate::error::ensure;
use crate::nets::config::{Backbone, Pix2Seq, Positions, Projection, ResNet, Stack};
use crate::tasks::{Caption, Detect, Keypoints, Recipe, Recipes, Segment, Vocabulary};
use crate::{Labels, Result, Sampling};

#[derive(Deserialize)]
#[serde(untagged)]
enum ImageSize {
    Square(usize),
    Sides([usize; 2]),
}

fn net_and_recipes(json: &Value) -> Result<(Pix2Seq, Recipes)> {
    let config = Fields::new("", json);
    let model = architecture(&config.section("model"))?;
    let tasks = match json["tasks"].as_array().filter(|tasks| !tasks.is_empty()) {
        Some(tasks) => tasks.iter().map(|task| Fields::new("tasks.", task)).collect(),
        None => vec![config.section("task")],
    };
    config.section("task").only("custom_sampling", false)?;
    let tasks = recipes(&config.section("model"), &tasks, &model)?;
    Ok((model, tasks))
}

pub fn manifest(json: &Value) -> Result<Manifest> {
    let (net, recipes) = net_and_recipes(json)?;
    let is_coco = ["name", "tfds_name"]
        .iter()
        .any(|key| dataset(json)[key].as_str().is_some_and(|name| name.starts_with("coco")));
    let labels = if is_coco && !has_shifted_labels(json) { Labels::coco() } else { Labels::default() };
    Ok(Manifest { name: None, family: Family::Pix2Seq(net, recipes), labels })
}

/// A published model's config, with its `preset` filling in whatever that leaves out.
#[cfg(feature = "download")]
pub fn manifest_over(mut json: Value, preset: Manifest) -> Result<Manifest> {
    let Family::Pix2Seq(model, all) = &preset.family else { unreachable!("only Pix2Seq has such a config") };
    ensure!(
        json.is_object() && (json["model"].is_object() || json["model"].is_null()),
        Model,
        "not a Pix2Seq config"
    );
    let (variant, patch) = match &model.backbone {
        Backbone::Patches(size) => ("c1", Some(*size)),
        Backbone::Resnet(resnet) => (if resnet.groups.len() == 3 { "c4" } else { "standard" }, None),
    };
    let Pix2Seq { encoder, decoder, .. } = model;
    let required = serde_json::json!({
        "image_size": model.image_size, "resnet_variant": variant, "patch_size": patch,
        "vocab_size": model.vocabulary, "max_seq_len": model.max_length,
        "num_encoder_layers": encoder.layers, "dim_att": encoder.width, "dim_mlp": encoder.hidden, "num_heads": encoder.heads,
        "num_decoder_layers": decoder.layers, "dim_att_dec": decoder.width, "dim_mlp_dec": decoder.hidden, "num_heads_dec": decoder.heads,
    });
    for (name, value) in required.as_object().expect("written above") {
        if json["model"][name].is_null() {
            json["model"][name] = value.clone();
        }
    }

    let (net, own) = net_and_recipes(&json)?;
    let recipes = Recipes {
        vocabulary: own.vocabulary,
        detect: own.detect.or(all.detect),
        segment: own.segment.or(all.segment),
        keypoints: own.keypoints.or(all.keypoints),
        caption: own.caption.or(all.caption),
    };
    let labels = if has_shifted_labels(&json) { Labels::default() } else { preset.labels };
    Ok(Manifest { name: preset.name, family: Family::Pix2Seq(net, recipes), labels })
}

fn dataset(json: &Value) -> &Value {
    if json["dataset"].is_object() { &json["dataset"] } else { &json["datasets"][0] }
}

fn has_shifted_labels(json: &Value) -> bool {
    dataset(json)["label_shift"].as_f64().is_some_and(|shift| shift != 0.0)
}

fn architecture(model: &Fields) -> Result<Pix2Seq> {
    model.only("name", "encoder_ar_decoder".to_owned())?;
    model.only("custom_sampling", false)?;
    let stack = |layers: &str, suffix: &str| -> Result<Stack> {
        let width: usize = model.required(&format!("dim_att{suffix}"))?;
        // Google's code rounds the MLP's width down to a multiple of the model's.
        let hidden = model.required::<usize>(&format!("dim_mlp{suffix}"))? / width.max(1) * width;
        Ok(Stack {
            layers: model.required(layers)?,
            width,
            hidden,
            heads: model.required(&format!("num_heads{suffix}"))?,
        })
    };
    Ok(Pix2Seq {
        image_size: match model.required("image_size")? {
            ImageSize::Square(side) => [side; 2],
            ImageSize::Sides(sides) => sides,
        },
        backbone: backbone(model)?,
        encoder: stack("num_encoder_layers", "")?,
        decoder: stack("num_decoder_layers", "_dec")?,
        image_positions: positions(model, "pos_encoding", "sin_cos")?,
        token_positions: positions(model, "pos_encoding_dec", "learned")?,
        class_token: model.or("use_cls_token", false)?,
        projection: match model.or("dec_proj_mode", "mlp".to_owned())?.as_str() {
            "linear" => Projection::Linear,
            "linear_p" => Projection::LinearP,
            "mlp" => Projection::Mlp,
            _ => return Err(model.unsupported("dec_proj_mode")),
        },
        shared_embedding: model.or("shared_decoder_embedding", true)?,
        output_bias: model.or("decoder_output_bias", true)?,
        vocabulary: model.required("vocab_size")?,
        max_length: model.required("max_seq_len")?,
    })
}

fn positions(model: &Fields, name: &str, default: &str) -> Result<Positions> {
    match model.or(name, default.to_owned())?.as_str() {
        "sin_cos" => Ok(Positions::SinCos),
        "learned" => Ok(Positions::Learned),
        _ => Err(model.unsupported(name)),
    }
}

fn backbone(model: &Fields) -> Result<Backbone> {
    let groups = match model.required::<String>("resnet_variant")?.as_str() {
        "c1" => return Ok(Backbone::Patches(model.required("patch_size")?)),
        "standard" => 4,
        "c4" => 3,
        _ => return Err(model.unsupported("resnet_variant")),
    };
    model.only("resnet_sk_ratio", 0.0)?;
    let mut resnet =
        ResNet::of_depth(model.or("resnet_depth", 50)?).ok_or_else(|| model.unsupported("resnet_depth"))?;
    resnet.groups.truncate(groups);
    let width = resnet.width as f64 * model.or("resnet_width_multiplier", 1.0)?;
    if width.fract() != 0.0 || width < 1.0 {
        return Err(model.unsupported("resnet_width_multiplier"));
    }
    Ok(Backbone::Resnet(ResNet { width: width as usize, ..resnet }))
}

/// Whatever a task leaves out is as in the published models.
fn recipes(section: &Fields, tasks: &[Fields], model: &Pix2Seq) -> Result<Recipes> {
    let bins = tasks
        .iter()
        .filter_map(|task| task.optional::<u32>("quantization_bins").transpose())
        .collect::<Result<Vec<_>>>()?;
    ensure!(
        bins.windows(2).all(|pair| pair[0] == pair[1]),
        Model,
        "tasks with different quantization_bins are not supported"
    );
    let vocabulary = Vocabulary {
        first_coordinate: section.or("coord_vocab_shift", Vocabulary::PUBLISHED.first_coordinate)?,
        bins: bins.first().copied().unwrap_or(Vocabulary::PUBLISHED.bins),
        first_text: section.or("text_vocab_shift", Vocabulary::PUBLISHED.first_text)?,
    };
    let room = |prompt: usize| model.max_length.saturating_sub(prompt);

    let mut recipes = Recipes { vocabulary, detect: None, segment: None, keypoints: None, caption: None };
    for task in tasks {
        task.only("custom_sampling", false)?;
        match task.or("name", "object_detection".to_owned())?.as_str() {
            "object_detection" => {
                recipes.detect = Some(Detect {
                    recipe: recipe(task, Detect::PUBLISHED.recipe)?,
                    objects: task
                        .or("max_instances_per_image_test", Detect::PUBLISHED.objects)?
                        .min(room(1) / 5),
                    ends: task.or("noise_bbox_weight", 1.0)? == 0.0,
                });
            }
            "instance_segmentation" => {
                recipes.segment = Some(Segment {
                    recipe: recipe(task, Segment::PUBLISHED.recipe)?,
                    points: task.or("max_points_per_object", Segment::PUBLISHED.points)?.min(room(6) / 2),
                    samples: task.or("ensemble_num_samples", Segment::PUBLISHED.samples)?,
                    threshold: task.or("ensemble_threshold", Segment::PUBLISHED.threshold)?,
                });
            }
            "keypoint_detection" => {
                let margin = task.optional("crop_to_bbox_pad_scale")?.or(Keypoints::PUBLISHED.margin);
                recipes.keypoints = Some(Keypoints {
                    recipe: recipe(task, Keypoints::PUBLISHED.recipe)?,
                    points: task.or("max_points_per_object", Keypoints::PUBLISHED.points)?,
                    margin: if task.or("crop_to_bbox", true)? { margin } else { None },
                });
            }
            "captioning" => {
                let length = task.or("max_seq_len", Caption::PUBLISHED.length)?.min(room(0));
                recipes.caption = Some(Caption { recipe: recipe(task, Caption::PUBLISHED.recipe)?, length });
            }
            _ => return Err(task.unsupported("name")),
        }
    }
    Ok(recipes)
}

fn recipe(task: &Fields, published: Recipe) -> Result<Recipe> {
    let sampling = Sampling {
        temperature: task.or("temperature", published.sampling.temperature)?,
        top_k: task.or("top_k", published.sampling.top_k)?,
        top_p: task.or("top_p", published.sampling.top_p)?,
    };
    Ok(Recipe { prompt: task.or("vocab_id", published.prompt)?, sampling })
}
