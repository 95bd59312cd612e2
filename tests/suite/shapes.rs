//! The trained shapes model against Google's code, on all four tasks, through the public API.

use pix2seq_wgpu::{Batch, Detection, ModelFile, Options, Prediction, Task};
use serde_json::Value;

use crate::support::{On, json_fixture, scene};

const BINS: f32 = 127.0;

fn numbers<T: serde::de::DeserializeOwned>(value: &Value) -> Vec<T> {
    serde_json::from_value(value.clone()).unwrap()
}

/// The expected objects that score 0.5 or more, each with its place in the model's order.
pub fn confident(expected: &Value) -> Vec<(usize, &Value)> {
    let objects = expected["detections"].as_array().unwrap().iter().enumerate();
    objects.filter(|(_, object)| object["score"].as_f64().unwrap() >= 0.5).collect()
}

/// The same class, within two bins, and within 0.05 in score.
#[track_caller]
pub fn assert_same_objects(name: &str, found: &[Detection], expected: &Value) {
    let size = [&expected["width"], &expected["height"]].map(|side| side.as_f64().unwrap() as f32);
    let two_bins = 2.0 * size[0].max(size[1]) / BINS * 1.01;
    assert_eq!(found.len(), confident(expected).len(), "{name}: {found:?}");
    for (_, object) in confident(expected) {
        let bounds = numbers::<f32>(&object["box"]);
        let matches = |found: &Detection| {
            let near = (0..4).all(|i| (found.bounds[i] - bounds[i].min(size[i % 2])).abs() <= two_bins);
            near && found.class_id == object["class_id"]
                && (f64::from(found.score) - object["score"].as_f64().unwrap()).abs() <= 0.05
        };
        assert!(found.iter().any(matches), "{name}: {object} is not in {found:?}");
    }
}

fn assert_same_sequences(name: &str, prediction: &Prediction, expected: &Value) {
    assert_eq!(prediction.tokens, numbers::<u32>(&expected["tokens"]), "{name}");
    let of = |task| prediction.sequences.iter().filter(move |sequence| sequence.task == task);
    let (mut masks, mut poses) = (of(Task::Segment), of(Task::Keypoints));
    for detection in &prediction.detections {
        let (object, mask) = (&expected["detections"][detection.index], masks.next().unwrap());
        assert_eq!(mask.prompt, numbers::<u32>(&object["segment"]["prompt"]), "{name}");
        let outline = numbers::<u32>(&object["segment"]["tokens"]);
        let end =
            outline.chunks(2).position(|pair| pair.contains(&0)).map_or(outline.len(), |pair| 2 * pair + 2);
        assert_eq!(mask.tokens, outline[..end], "{name}");

        assert_eq!(detection.keypoints.is_empty(), object["keypoints"].is_null());
        let Some(score) = detection.keypoints_score else { continue };
        let (pose, expected) = (poses.next().unwrap(), &object["keypoints"]);
        for (got, wanted) in [(&pose.prompt, &expected["prompt"]), (&pose.tokens, &expected["tokens"])] {
            let wanted = numbers::<u32>(wanted);
            assert!(
                got.len() == wanted.len() && got.iter().zip(&wanted).all(|(a, b)| a.abs_diff(*b) <= 1),
                "{name}: {got:?}"
            );
        }
        let points = detection.keypoints.iter().flat_map(|point| [point.x, point.y]);
        assert!(
            points.zip(numbers::<f32>(&expected["points"])).all(|(got, wanted)| (got - wanted).abs() <= 1.01),
            "{name}"
        );
        assert!((f64::from(score) - expected["score"].as_f64().unwrap()).abs() < 0.01, "{name}");
    }
}

fn scenes(on: On, batch: usize) {
    let (model, expected) = (on.model(ModelFile::shapes()), json_fixture("shapes/expected.json"));
    let tasks = [Task::Detect, Task::Keypoints, Task::Caption]
        .into_iter()
        .chain((batch == 1).then_some(Task::Segment))
        .collect();
    let options = Options { tasks, greedy: true, batch: Batch::Exact(batch), ..Options::default() };
    let scenes = expected.as_object().unwrap();
    let inputs: Vec<_> = scenes.keys().map(|name| model.prepare(&scene(name), &options).unwrap()).collect();
    assert_eq!(inputs.len(), 24);
    for ((name, expected), prediction) in scenes.iter().zip(model.predict_batch(&inputs, &options).unwrap()) {
        let prediction = prediction.unwrap();
        assert_same_objects(name, &prediction.detections, expected);
        assert_eq!(prediction.caption.as_deref(), expected["caption"].as_str(), "{name}");
        match !on.is_half() && name.as_str() < "17" {
            true if batch == 1 => assert_same_sequences(name, &prediction, expected),
            true => assert_eq!(prediction.tokens, numbers::<u32>(&expected["tokens"]), "{name}"),
            false => {}
        }
    }
}

#[test]
fn cpu() {
    scenes(On::Cpu, 1);
}

#[test]
fn cpu_f16() {
    scenes(On::CpuF16, 1);
}

#[test]
fn gpu_f32() {
    scenes(On::GpuF32, 1);
}

#[test]
fn gpu_f16() {
    scenes(On::GpuF16, 1);
}

#[test]
fn in_batches() {
    On::ALL.into_iter().for_each(|on| scenes(on, 13));
}
