//! The converter: what it keeps, what it refuses, and what it calls things.

use pix2seq_wgpu::ModelFile;
use serde_json::{Value, json};

use crate::support::command::Scratch;
use crate::support::{fixture, saved};

fn edited(folder: &str, edit: impl FnOnce(&mut Value)) -> Scratch {
    let scratch = Scratch::new();
    scratch.copy_folder(folder, "model");
    let mut config: Value = serde_json::from_slice(&scratch.read("model/config.json")).unwrap();
    edit(&mut config);
    scratch.write("model/config.json", config.to_string());
    scratch
}

fn label(scratch: &Scratch, arguments: &str, id: u32) -> String {
    scratch.run(&format!("convert model -o out.safetensors {arguments}")).ok();
    ModelFile::open(scratch.path("out.safetensors")).unwrap().labels().name(id)
}

/// The built-in model is a file of format version 1, so this also shows that such files keep opening.
#[test]
fn the_built_in_model_is_its_checkpoint_bit_for_bit() {
    let built_in = ModelFile::open("assets/shapes.safetensors").unwrap();
    let folder = ModelFile::open(fixture("shapes/checkpoint")).unwrap();
    assert!(saved(&built_in) == saved(&folder));
}

#[test]
fn unsupported_options_are_refused_by_name() {
    let options = [
        ("/model/resnet_depth", json!(18)),
        ("/model/resnet_depth", json!(34)),
        ("/model/resnet_variant", json!("c3")),
        ("/model/resnet_variant", json!("dc5")),
        ("/model/resnet_sk_ratio", json!(0.0625)),
        ("/model/name", json!("panoptic_diffusion")),
        ("/model/pos_encoding", json!("rotary")),
        ("/task/custom_sampling", json!(true)),
        ("/model/image_size", json!(1_000_000)),
        ("/model/vocab_size", json!(1u64 << 40)),
    ];
    for (pointer, value) in options {
        let scratch =
            edited("small/resnet-2022", |config| *config.pointer_mut(pointer).unwrap() = value.clone());
        scratch.run("convert model -o out.safetensors").refused(&[
            "model",
            pointer.rsplit('/').next().unwrap(),
            &value.to_string(),
        ]);
        assert!(!scratch.path("out.safetensors").exists());
    }
}

#[test]
fn a_config_that_does_not_match_names_a_tensor() {
    let mismatches = [
        ("num_decoder_layers", json!(3), ["dec_layers/2", "missing"]),
        ("num_decoder_layers", json!(1), ["dec_layers/1", "not used"]),
        ("vocab_size", json!(3001), ["Soutp_bias", "[3000]"]),
        ("resnet_depth", json!(101), ["block_groups/2/layers/10", "missing"]),
    ];
    for (key, value, words) in mismatches {
        edited("small/resnet-2022", |config| config["model"][key] = value)
            .run("convert model -o out.safetensors")
            .refused(&words);
    }
}

#[test]
fn a_bare_2022_config_gets_the_defaults() {
    let scratch = edited("small/resnet-2022", |config| {
        config.as_object_mut().unwrap().remove("tasks");
        config["model"].as_object_mut().unwrap().remove("name");
        (config["task"]["top_k"], config["model"]["use_cls_token"]) = (Value::Null, Value::Null);
    });
    scratch.write("model/checkpoint", "model_checkpoint_path: \"C:\\\\runs\\\\ckpt-74844\"\r\n");
    assert_eq!(
        saved(&ModelFile::open(scratch.path("model")).unwrap()).manifest,
        saved(&ModelFile::open(fixture("small/resnet-2022")).unwrap()).manifest
    );
}

#[test]
fn labels_come_from_the_flag_the_folder_or_the_dataset() {
    assert_eq!(
        label(&edited("small/resnet-2022", |config| config["dataset"]["tfds_name"] = json!("voc")), "", 17),
        "17"
    );
    let scratch = edited("small/resnet-2022", |_| {});
    assert_eq!(label(&scratch, "", 17), "cat");
    scratch.write("model/labels.json", r#"{"categories": [{"id": 17, "name": "own"}]}"#);
    assert_eq!(label(&scratch, "", 17), "own");
    scratch.write("given.json", r#"{"17": "given"}"#);
    assert_eq!(label(&scratch, "--labels given.json", 17), "given");
    scratch.write("list.json", r#"["from 0 or from 1?"]"#);
    scratch
        .run("convert model -o out.safetensors --labels list.json")
        .refused(&["list.json", "must look like"]);
}

#[test]
fn files_saved_on_windows_read_the_same() {
    let utf16 = |text: String| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for encode in [String::into_bytes as fn(String) -> Vec<u8>, utf16] {
        let scratch = Scratch::new();
        let folder = scratch.copy_folder("shapes/checkpoint", "model");
        for name in ["model/config.json", "model/labels.json", "model/checkpoint"] {
            scratch.write(name, encode(format!("\u{feff}{}", scratch.text(name).replace('\n', "\r\n"))));
        }
        assert_eq!(
            saved(&ModelFile::open(folder).unwrap()).manifest,
            saved(&ModelFile::open(fixture("shapes/checkpoint")).unwrap()).manifest
        );
    }
}

#[test]
fn inputs_are_never_overwritten() {
    let scratch = edited("shapes/checkpoint", |_| {});
    let config = scratch.read("model/config.json");
    scratch.run("convert model -o model/config.json").refused(&["one of the inputs"]);
    assert_eq!(scratch.read("model/config.json"), config);
    (0..2).for_each(|_| _ = scratch.run("convert model -o model/shapes.safetensors").ok());
}

#[test]
fn other_files_and_versions_are_told_apart() {
    let scratch = Scratch::new();
    scratch.scene("01", "a.png");
    let mut bytes = std::fs::read("assets/shapes.safetensors").unwrap();
    let field = br#""format_version":""#;
    let version = bytes.windows(field.len()).position(|window| window == field).unwrap() + field.len();
    bytes[version] = b'2';
    scratch.write("newer.safetensors", bytes);
    scratch.write("other.safetensors", std::fs::read(fixture("detr/photo.safetensors")).unwrap());
    scratch.run("run a.png -m newer.safetensors").refused(&["newer.safetensors", "newer pix2seq-wgpu"]);
    scratch.run("run a.png -m other.safetensors").refused(&["other.safetensors", "convert"]);
    scratch.run("run a.png -m a.png").refused(&["a.png", "safetensors"]);
}
