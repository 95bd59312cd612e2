//! DETR's trained weights against transformers. `tools/test` fetches them, and names their file in `PIX2SEQ_TEST_DETR`.

use pix2seq_wgpu::graph::config::Architecture;
use pix2seq_wgpu::graph::detr::{BOX_LOGITS, CLASS_LOGITS, detr};
use pix2seq_wgpu::runtime::{Choices, Session, Shape};
use pix2seq_wgpu::{Device, Model, ModelFile, Precision, picture, tasks};
use pollster::block_on;
use safetensors::tensor::TensorView;
use serde_json::json;

use crate::support::command::Scratch;
use crate::support::{Expected, On, adapter, assert_close, fixture, json_fixture};

fn file() -> ModelFile {
    ModelFile::open(
        std::env::var_os("PIX2SEQ_TEST_DETR").expect("PIX2SEQ_TEST_DETR names the converted model"),
    )
    .unwrap()
}

fn tensors_match(on: On) {
    let (file, expected) = (file(), Expected::open("detr/photo.safetensors"));
    let Architecture::Detr(model) = &file.manifest().architecture else { panic!("not DETR") };
    let (pixels, frame) =
        tasks::detr::prepare(model, &picture::open(fixture("full-size/photo.png")).unwrap().into_rgb8())
            .unwrap();
    assert_eq!([frame.padded[1], frame.padded[0]][..], expected.get::<u32>("input_size"));

    let (executor, size) = (on.executor(file.store()), [frame.padded[1] as usize, frame.padded[0] as usize]);
    let mut session = block_on(Session::new(
        &executor,
        &file.manifest().architecture,
        Shape { batch: 1, size },
        Choices::default(),
    ))
    .unwrap();
    session.encoder = block_on(executor.compile(&detr(model, size).with_landmarks(), None)).unwrap();
    session.load([&pixels[..]]);
    block_on(session.encode()).unwrap();
    let mut read = |name| block_on(session.encoder.read::<f32>(name)).unwrap();
    assert_close("encoder", &read("encoder")[..8 * 256], &expected.get("encoder"), 1e-3);
    assert_close("logits", &read(CLASS_LOGITS), &expected.get("logits"), 1e-3);
    let boxes: Vec<_> = read(BOX_LOGITS).iter().map(|logit| 1.0 / (1.0 + (-logit).exp())).collect();
    assert_close("boxes", &boxes, &expected.get("boxes"), 1e-3);
}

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
    tensors_match(On::Cpu);
    detections_match(&On::Cpu.model(file()));
}

#[test]
#[ignore = "needs Hugging Face; tools/test"]
fn gpu_f32() {
    tensors_match(On::GpuF32);
}

#[test]
#[ignore = "needs Hugging Face; tools/test"]
fn gpu_f16() {
    detections_match(&On::GpuF16.model(file()));
}

/// A folder as a fine-tuning would leave it: other labels, other sizes, and a counter that is no weight.
fn fine_tuned(shortest_edge: u32, longest_edge: u32) -> Scratch {
    let (scratch, file) = (Scratch::new(), file());
    let (store, tensors) = (file.store(), file.manifest().architecture.tensors().unwrap());
    let values: Vec<_> = tensors.iter().map(|tensor| store.values(tensor)).collect();
    let view = |(tensor, values): (&pix2seq_wgpu::graph::Stored, _)| {
        (tensor.key.clone(), TensorView::new(safetensors::Dtype::F32, tensor.shape.clone(), values).unwrap())
    };
    let counter = (
        "model.bn.num_batches_tracked".to_owned(),
        TensorView::new(safetensors::Dtype::I64, vec![], &[0; 8]).unwrap(),
    );
    let views = tensors
        .iter()
        .zip(values.iter().map(|values| bytemuck::cast_slice(values)))
        .map(view)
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

#[test]
#[ignore = "needs Hugging Face; tools/test"]
fn mixed_sizes_neither_compile_nor_grow() {
    let (scratch, adapter) = (fine_tuned(64, 128), adapter());
    let device =
        Device::from_wgpu(&adapter, block_on(adapter.request_device(&Default::default())).unwrap()).unwrap();
    let model =
        Model::new(ModelFile::open(scratch.path("model")).unwrap(), &device, Precision::Auto).unwrap();
    let photo = picture::open(fixture("full-size/photo.png")).unwrap();
    let counts = [[400, 200], [200, 400], [300, 200], [9, 300], [200, 250], [200, 200], [230, 200]].map(
        |[width, height]| {
            model.detect(&photo.thumbnail_exact(width, height)).unwrap();
            device.target(true).unwrap().0.counts()
        },
    );
    assert!(
        counts.iter().all(|later| later.pipelines == counts[0].pipelines && later.bytes <= counts[1].bytes)
    );
}
