//! Gradients and AdamW's steps against PyTorch's, from `benches/peers/gradients.py`.

use std::collections::{BTreeMap, BTreeSet};

use super::net;
use crate::ModelFile;
use crate::graph::training::{Part, Position};
use crate::runtime::check::relative_error;
use crate::testing::{Expected, On, assert_close, fixture, scene};
use crate::train::examples::Example;
use crate::train::learner::{Course, Learner, Loss};

const LENGTH: usize = 40;
const LIMIT: f64 = 1e-4;

/// The fixtures hold each large gradient as a few signed sums.
fn folded(gradient: &[f32], sums: usize) -> Vec<f32> {
    let mut folded = vec![0.0; sums];
    for (place, &value) in gradient.iter().enumerate() {
        let mixed = (place as u32).wrapping_mul(0x9E37_79B9);
        let is_negated =
            sums < gradient.len() && (mixed ^ (mixed >> 16)).wrapping_mul(0x85EB_CA6B) >> 31 == 1;
        folded[place % sums] += f64::from(if is_negated { -value } else { value });
    }
    folded.into_iter().map(|sum| sum as f32).collect()
}

/// A model, PyTorch's answers and the three examples that they are for.
fn lesson(name: &str) -> (ModelFile, Expected, Vec<Example>) {
    let folder = std::env::var("PIX2SEQ_TEST_GRADIENTS").unwrap_or("gradients".to_owned());
    let expected = Expected::open(&format!("{folder}/{name}.safetensors"));
    let (file, pictures) = match name {
        "shapes" => (
            ModelFile::shapes(),
            ["04.png", "08.png", "12.png"].map(|name| scene(name).to_rgb32f().into_raw()),
        ),
        _ => {
            let input = Expected::open(&format!("small/{name}/expected.safetensors")).get("input");
            (ModelFile::open(fixture(&format!("small/{name}"))).unwrap(), [(); 3].map(|()| input.clone()))
        }
    };
    let positions = expected.get::<Position>("sequences");
    let example = |(seed, (pixels, positions)): (u8, (_, &[_]))| Example {
        pixels,
        positions: positions.to_vec(),
        seed: seed.into(),
    };
    let examples = (0..).zip(pictures.into_iter().zip(positions.chunks(LENGTH))).map(example).collect();
    (file, expected, examples)
}

/// It runs two pictures at a time, so a batch of three is accumulated, and has a place to spare.
fn learner(file: &ModelFile, on: On, dropout: f32) -> Learner {
    let course = Course { net: net(file), length: LENGTH, dropout };
    Learner::running(2, &on.executor(file.store()), &*file.store(), course).unwrap()
}

fn accumulate(learner: &mut Learner, examples: &[Example]) -> Loss {
    let mut loss = Loss::default();
    examples.chunks(2).for_each(|examples| learner.accumulate(examples, &mut loss).unwrap());
    loss
}

fn total_weight(examples: &[Example]) -> f32 {
    examples.iter().flat_map(|example| &example.positions).map(|position| position.weight).sum()
}

fn matches_pytorch(name: &str) {
    let (file, expected, examples) = lesson(name);
    let all = file.manifest.family.architecture().tensors().unwrap();
    let trained: BTreeSet<_> =
        all.iter().map(|tensor| &tensor.key).filter(|key| !key.contains("/resnet/")).collect();
    for on in [On::Cpu, On::GpuF32] {
        let mut learner = learner(&file, on, 0.0);
        let mut loss = accumulate(&mut learner, &examples);
        let gradients = learner.tensors(Part::Gradient).unwrap().into_iter();
        let gradients: BTreeMap<_, _> = gradients.map(|(tensor, values)| (tensor.key, values)).collect();
        assert_eq!(BTreeSet::from_iter(gradients.keys()), trained);

        let (total, mut worst) = (total_weight(&examples), 0.0f64);
        for (key, gradient) in &gradients {
            // A key's bias moves all of a query's scores alike, so its true gradient is zero and has no relative error.
            // Its error is measured against the size of the query's instead.
            let scale = key
                .contains("_key_dense/bias")
                .then(|| expected.get::<f32>(&key.replace("_key_", "_query_")));
            let shifted = |values: Vec<f32>| -> Vec<f32> {
                (0..)
                    .zip(values)
                    .map(|(at, value)| value + scale.as_ref().map_or(0.0, |scale| scale[at]))
                    .collect()
            };
            let expected = expected.get::<f32>(key);
            let got = folded(gradient, expected.len()).iter().map(|sum| sum / total).collect();
            let error = relative_error(&shifted(got), &shifted(expected));
            assert!(error <= LIMIT, "{key} is off by {error:.1e} on {on:?}");
            worst = worst.max(error);
        }
        println!("{name} on {on:?}: the worst of {} gradients is off by {worst:.1e}", gradients.len());

        let (expected, mut losses) = (expected.get::<f32>("losses"), vec![]);
        for step in 0..expected.len() {
            losses.push(learner.mean(&mut loss).unwrap());
            learner.update(step, 1e-3, &loss).unwrap();
            loss = accumulate(&mut learner, &examples);
        }
        assert_close("the losses of AdamW's steps", &losses, &expected, LIMIT);
    }
}

#[test]
fn shapes() {
    matches_pytorch("shapes");
}

#[test]
fn resnet_2022() {
    matches_pytorch("resnet-2022");
}

#[test]
fn vit_options_2023() {
    matches_pytorch("vit-options-2023");
}

/// PyTorch would drop other values, so this compares the gradient with the loss's own slope along it.
#[test]
fn with_dropout_the_gradient_is_still_the_slope_of_the_loss() {
    // Over a longer distance the loss curves, and over a shorter one its rounding shows.
    const DISTANCE: f32 = 0.003;
    let (file, expected, examples) = lesson("vit-options-2023");
    let mut learner = learner(&file, On::Cpu, 0.3);
    let mean_loss = |learner: &mut Learner| {
        let mut loss = accumulate(learner, &examples);
        learner.mean(&mut loss).unwrap()
    };
    assert!((mean_loss(&mut learner) - expected.get::<f32>("losses")[0]).abs() > 1e-3, "nothing was dropped");
    let places = 0..learner.weights.len();
    let read = |place| [Part::Value, Part::Gradient].map(|part| learner.read(part, place).unwrap());
    let weights: Vec<_> = places.map(read).collect();
    let squares = weights.iter().flat_map(|[_, gradient]| gradient).map(|&slope| f64::from(slope).powi(2));
    let length = squares.sum::<f64>().sqrt() as f32;
    let [ahead, behind] = [DISTANCE, -DISTANCE].map(|distance| {
        for (place, [values, gradient]) in weights.iter().enumerate() {
            let moved = values.iter().zip(gradient).map(|(value, slope)| value + distance * slope / length);
            learner.write(Part::Value, place, &Vec::from_iter(moved)).unwrap();
        }
        mean_loss(&mut learner)
    });
    assert_close(
        "the slope",
        &[(ahead - behind) / (2.0 * DISTANCE)],
        &[length / total_weight(&examples)],
        2e-3,
    );
}
