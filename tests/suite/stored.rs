//! Models on disk: those of earlier releases, those with a bad part, and those that change while they are open.

use std::collections::{BTreeMap, HashMap};

use pix2seq_wgpu::{Labels, ModelFile, Options, Task};
use safetensors::tensor::TensorView;
use serde_json::{Value, json};

use crate::support::command::Scratch;
use crate::support::{On, checksum, fixture, json_fixture, saved, scene};

#[test]
fn a_resnet_of_format_version_1_opens() {
    let folder = saved(&ModelFile::open(fixture("small/resnet-2022")).unwrap());
    let manifest = std::fs::read_to_string(fixture("format-1/resnet-2022.json")).unwrap();
    let (mut checksums, mut views) = (BTreeMap::from([("manifest", checksum(manifest.as_bytes()))]), vec![]);
    for (key, (shape, bytes)) in &folder.weights {
        checksums.insert(key, checksum(bytes));
        views.push((key, TensorView::new(safetensors::Dtype::F32, shape.clone(), bytes).unwrap()));
    }
    let checksums = json!(checksums).to_string();
    let fields = [
        ("format", "pix2seq-wgpu"),
        ("format_version", "1"),
        ("manifest", &manifest),
        ("checksums", &checksums),
    ];
    let fields = HashMap::from(fields.map(|(name, value)| (name.to_owned(), value.to_owned())));
    let file = ModelFile::from_bytes(safetensors::serialize(views, Some(fields)).unwrap()).unwrap();
    assert!(saved(&file) == folder);
    assert_eq!(folder.manifest, serde_json::from_str::<Value>(&manifest).unwrap());
}

#[test]
fn a_detr_of_format_version_1_opens() {
    let path = fixture("format-1/detr.safetensors");
    let (_, header) = safetensors::SafeTensors::read_metadata(&std::fs::read(&path).unwrap()).unwrap();
    let file = ModelFile::open(path).unwrap();
    assert_eq!(
        saved(&file).manifest,
        serde_json::from_str::<Value>(&header.metadata().as_ref().unwrap()["manifest"]).unwrap()
    );
    let found =
        On::Cpu.model(file).predict(&scene("01.png"), &Options { confidence: 0.0, ..Options::default() });
    assert_eq!(found.unwrap().detections.len(), 3);
}

#[test]
fn a_model_stays_right_when_its_files_are_written_over() {
    let scratch = Scratch::new();
    let (folder, converted) =
        (scratch.copy_folder("shapes/checkpoint", "model"), scratch.path("model/converted"));
    ModelFile::shapes().save(&converted).unwrap();
    let models = [folder, converted].map(|path| On::Cpu.model(ModelFile::open(path).unwrap()));
    for name in scratch.files("model") {
        scratch.write(format!("model/{name}"), [0; 100]);
    }
    let options = Options { tasks: vec![Task::Segment], ..Options::default() };
    let masks = |model: &pix2seq_wgpu::Model| {
        format!("{:?}", model.predict(&scene("03.png"), &options).unwrap().detections)
    };
    let expected = masks(&On::Cpu.model(ModelFile::shapes()));
    assert!(models.iter().all(|model| masks(model) == expected));
}

#[test]
fn a_bad_tokenizer_only_stops_captions() {
    let scratch = Scratch::new();
    scratch.copy_folder("shapes/checkpoint", "model");
    scratch.write("model/tokenizer.model", "<html>");
    scratch.scene("03", "a.png");
    let run = |flags| scratch.run(&format!("run a.png -m model --device cpu --json {flags}"));
    assert_eq!(run("").json()["detections"].as_array().unwrap().len(), 3);
    run("--task caption").refused(&["captions", "not a SentencePiece model"]);
}

#[test]
#[ignore = "needs Hugging Face; tools/test"]
fn a_real_tokenizer_spells_as_sentencepiece_does() {
    let bytes =
        std::fs::read(std::env::var_os("PIX2SEQ_TEST_T5").expect("PIX2SEQ_TEST_T5 names T5's spiece.model"));
    let tokenizer = sentencepiece_rs::SentencePieceProcessor::from_serialized_model(&bytes.unwrap()).unwrap();
    let expected = json_fixture("t5-tokenizer.json");
    for text in expected["texts"].as_array().unwrap() {
        let ids: Vec<usize> = serde_json::from_value(text["ids"].clone()).unwrap();
        assert_eq!(tokenizer.decode_ids(&ids).unwrap(), text["text"]);
    }
    let pieces = Vec::from_iter((0..32_000).map(|id| tokenizer.decode_ids(&[9, id]).unwrap())).join("\n");
    assert_eq!(crc_fast::crc32_iso_hdlc(pieces.as_bytes()), expected["crc32_of_every_piece"]);
}

#[test]
fn pickled_detr_weights_get_a_way_to_convert_them() {
    let scratch = Scratch::new();
    scratch.write("model/config.json", r#"{"model_type": "detr"}"#);
    scratch.write("model/pytorch_model.bin", "");
    scratch.run("convert model -o out.safetensors").refused(&["pytorch_model.bin", "save_pretrained"]);
}

#[test]
fn labels_may_be_read_in_any_order() {
    let read = |ids: &[u32]| {
        let labels = ids.iter().map(|id| json!({ "id": id, "name": format!("class {id}") }));
        serde_json::from_value::<Labels>(Value::from_iter(labels))
    };
    let labels = read(&[7, 2, 5]).unwrap();
    assert_eq!([7, 2, 5].map(|id| labels.name(id)), ["class 7", "class 2", "class 5"]);
    assert!(read(&[2, 2]).unwrap_err().to_string().contains("two labels"));
}
