//! DETR's trained weights against transformers' detections.

use pix2seq_wgpu::{Model, ModelFile, picture};
use safetensors::tensor::TensorView;
use serde_json::json;

use crate::support::command::Scratch;
use crate::support::{On, fixture, json_fixture, saved, trained_detr};

fn detections_match(model: &Model) {
    let (found, expected) = (
        model.detect(&picture::open(fixture("full-size/photo.png")).unwrap()).unwrap(),
        json_fixture("detr/photo.json"),
    );
    println!("{found:?}");
    assert_eq!(found.len(), expected.as_array().unwrap().len());
    for object in expected.as_array().unwrap() {
        let found = found.iter().find(|found| found.label == object["label"]).unwrap();
        assert!(
            (0..4).all(|i| (f64::from(found.bounds[i]) - object["box"][i].as_f64().unwrap()).abs() <= 1.0)
        );
        assert!((f64::from(found.score) - object["score"].as_f64().unwrap()).abs() <= 0.01);
    }
}

#[test]
#[ignore = "needs Hugging Face; tools/test"]
fn cpu() {
    detections_match(&On::Cpu.model(trained_detr()));
}

#[test]
#[ignore = "needs Hugging Face; tools/test"]
fn gpu_f16() {
    detections_match(&On::GpuF16.model(trained_detr()));
}

/// A folder as a fine-tuning would leave it: other labels, other sizes, and a counter that is no weight.
fn fine_tuned(shortest_edge: u32, longest_edge: u32) -> Scratch {
    let (scratch, weights) = (Scratch::new(), saved(&trained_detr()).weights);
    let counter = (
        "model.bn.num_batches_tracked".to_owned(),
        TensorView::new(safetensors::Dtype::I64, vec![], &[0; 8]).unwrap(),
    );
    let views = weights
        .iter()
        .map(|(key, (shape, bytes))| {
            (key.clone(), TensorView::new(safetensors::Dtype::F32, shape.clone(), bytes).unwrap())
        })
        .chain([counter]);
    scratch.write("model/model.safetensors", safetensors::serialize(views, None).unwrap());
    let labels: serde_json::Map<_, _> =
        (0..91).map(|id| (id.to_string(), json!(format!("own {id}")))).collect();
    scratch.write("model/config.json", json!({ "model_type": "detr", "id2label": labels }).to_string());
    scratch.write(
        "model/preprocessor_config.json",
        json!({ "size": { "shortest_edge": shortest_edge, "longest_edge": longest_edge } }).to_string(),
    );
    scratch
}

#[test]
#[ignore = "needs Hugging Face; tools/test"]
fn a_users_folder_converts_with_its_own_labels() {
    let scratch = fine_tuned(400, 600);
    scratch.run("convert model -o model/model.safetensors").refused(&["one of the inputs"]);
    scratch.run("convert model -o own.safetensors").ok();
    scratch.write("a.png", std::fs::read(fixture("full-size/photo.png")).unwrap());
    let ran = scratch.run("run a.png -m own.safetensors --device cpu --json");
    assert!(ran.stderr.contains("(DETR)"));
    assert_eq!(ran.json()["detections"][0]["label"], "own 1");
}

#[test]
#[ignore = "needs Hugging Face; tools/test"]
fn each_way_to_resize_and_pad_matches_transformers() {
    let scratch = fine_tuned(1, 1);
    scratch.write("a.png", std::fs::read(fixture("full-size/photo.png")).unwrap());
    for case in json_fixture("detr/sizes.json").as_array().unwrap() {
        scratch.write("model/preprocessor_config.json", case["preprocessor"].to_string());
        ModelFile::open(scratch.path("model")).unwrap().save(scratch.path("own.safetensors")).unwrap();
        let found =
            scratch.run("run a.png -m own.safetensors --device cpu --json").json()["detections"].take();
        let [found, expected] = [&found, &case["detections"]].map(|objects| objects.as_array().unwrap());
        assert_eq!(found.len(), expected.len(), "{case}");
        for (found, expected) in found.iter().zip(expected) {
            let gap = |pointer: &str| {
                (found.pointer(pointer).unwrap().as_f64().unwrap()
                    - expected.pointer(pointer).unwrap().as_f64().unwrap())
                .abs()
            };
            let is_near = (0..4).all(|side| gap(&format!("/box/{side}")) < 0.1) && gap("/score") < 1e-3;
            assert!(is_near && gap("/class_id") == 0.0, "{found} in {case}");
        }
    }
    let cramped = json!({ "do_resize": false, "pad_size": { "height": 400, "width": 400 } });
    scratch.write("model/preprocessor_config.json", cramped.to_string());
    scratch.run("run a.png -m model --device cpu").refused(&["451×300", "400×400"]);
}
