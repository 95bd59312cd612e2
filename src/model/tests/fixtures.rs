//! Whole models against the answers of Google's own code.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::checkpoint::folder::google;
use crate::checkpoint::{Family, Manifest, catalog};
use crate::graph::Stored;
use crate::graph::sequence::{CURSORS, Cursor, Sampler};
use crate::nets::config::Pix2Seq;
use crate::nets::decoder::LOGITS;
use crate::nets::encoder::encoder;
use crate::picture::{Region, letterbox};
use crate::runtime::cases::GREEDY;
use crate::runtime::{Choices, Executor, Prompt, Request, Session, Shape};
use crate::{ModelFile, picture};
use pollster::block_on;

use crate::testing::StandIn;
use crate::testing::{Expected, On, assert_close, fixture, json_fixture};

fn pix2seq(manifest: &Manifest) -> &Pix2Seq {
    let Family::Pix2Seq(model, _) = &manifest.family else { panic!("not Pix2Seq") };
    model
}

/// A session that has encoded the photo, and has kept its intermediate results.
pub fn encode(executor: &Executor, manifest: &Manifest, photo: &std::path::Path) -> (Session, Vec<f32>) {
    let (model, photo) = (pix2seq(manifest), picture::open(photo).unwrap().into_rgb8());
    let (pixels, _) = letterbox(&photo, Region::of(&photo), model.image_size);
    let mut session = block_on(Session::new(
        executor,
        &manifest.family.architecture(),
        Shape { batch: 1, size: model.image_size },
        Choices::default(),
    ))
    .unwrap();
    session.encoder = block_on(executor.compile(&encoder(model, 1).with_landmarks(), None)).unwrap();
    session.load([&pixels[..]]);
    block_on(session.encode()).unwrap();
    (session, pixels)
}

/// The logits at ascending `positions`, with `tokens` forced a window at a time.
pub fn forced_logits(session: &mut Session, tokens: &[u32], positions: &[u32], window: usize) -> Vec<f32> {
    let prompts = [Prompt { drafts: tokens[1..].to_vec(), ..Prompt::new(vec![tokens[0]], 0) }];
    let request = Request {
        prompts: &prompts,
        new_tokens: tokens.len(),
        sampler: GREEDY,
        ending: None,
        window: Some(window),
    };
    let decoder = block_on(session.decoder(request)).unwrap();
    decoder.start(request, 0);
    decoder.pass.write(CURSORS, 0, &[Cursor::new(tokens.len(), tokens.len())]);
    let (mut logits, mut done) = (vec![], 0);
    for position in positions.iter().map(|&position| position as usize) {
        block_on(decoder.pass.run(position / window + 1 - done)).unwrap();
        done = position / window + 1;
        let rows = block_on(decoder.pass.read::<f32>(LOGITS)).unwrap();
        logits.extend(rows.chunks(rows.len() / window).nth(position % window).unwrap());
    }
    logits
}

fn small(name: &str) {
    let folder = tempfile::tempdir().unwrap();
    let converted = folder.path().join("model.safetensors");
    ModelFile::open(fixture(&format!("small/{name}"))).unwrap().save(&converted).unwrap();
    let (file, expected) =
        (ModelFile::open(converted).unwrap(), Expected::open(&format!("small/{name}/expected.safetensors")));
    for on in On::ALL {
        let (mut session, pixels) =
            encode(&on.executor(file.store()), &file.manifest, &fixture("full-size/photo.png"));
        assert_close("input", &pixels, &expected.get("input"), 1e-5);
        let landmarks = if name.starts_with("resnet") {
            &["backbone", "encoder", "memory"][..]
        } else {
            &["encoder", "memory"]
        };
        for landmark in landmarks {
            let got = block_on(session.encoder.read(landmark)).unwrap();
            assert_close(&format!("{name} {on:?} {landmark}"), &got, &expected.get(landmark), on.limit());
        }
        let tokens = expected.get::<u32>("tokens");
        for window in [1, 5] {
            let logits =
                forced_logits(&mut session, &tokens, &Vec::from_iter(0..tokens.len() as u32), window);
            assert_close(
                &format!("{name} {on:?} logits by {window}"),
                &logits,
                &expected.get("logits"),
                on.limit(),
            );
        }
    }
}

#[test]
fn small_resnet_2022() {
    small("resnet-2022");
}

#[test]
fn small_vit_with_every_option_2023() {
    small("vit-options-2023");
}

/// Runs the built-in preset, since that is what a published name gets.
fn full_size(name: &str, preset: &str, on: On) {
    let (manifest, weights) = (catalog::find(preset).unwrap().manifest(), StandIn::open(name));
    let config = google::manifest(&json_fixture(&format!("full-size/{name}/config.json"))).unwrap();
    let [Family::Pix2Seq(net, recipes), Family::Pix2Seq(configured, its_recipes)] =
        [&manifest.family, &config.family]
    else {
        panic!("not Pix2Seq")
    };
    assert_eq!((net, recipes.detect), (configured, its_recipes.detect));
    let listed = weights.0.iter().map(|(key, row)| Stored { key: key.clone(), shape: row.shape.clone() });
    assert_eq!(manifest.family.architecture().tensors().unwrap(), listed.collect::<BTreeSet<_>>());

    let (model, expected) =
        (pix2seq(&manifest), Expected::open(&format!("full-size/{name}/expected.safetensors")));
    let (mut session, _) =
        encode(&on.executor(Arc::new(weights)), &manifest, &fixture("full-size/photo.png"));
    for landmark in ["stem", "encoder", "memory"] {
        let all: Vec<f32> = block_on(session.encoder.read(landmark)).unwrap();
        let width = all.len() / model.memory_tokens();
        let rows: Vec<_> = expected
            .get::<u32>("rows")
            .iter()
            .flat_map(|&row| &all[row as usize * width..][..width])
            .copied()
            .collect();
        assert_close(&format!("{name} {on:?} {landmark}"), &rows, &expected.get(landmark), on.limit());
    }
    let logits = forced_logits(&mut session, &expected.get("tokens"), &expected.get("positions"), 8);
    assert_close(&format!("{name} {on:?} logits"), &logits, &expected.get("logits"), on.limit());

    // A near tie may flip in f16. Decoding then goes on from the expected token, so that every position is compared.
    let (tokens, margins) = (expected.get::<u32>("greedy_tokens"), expected.get::<f32>("greedy_margin"));
    let mut records = vec![];
    while records.len() < tokens.len() {
        let request = Request {
            prompts: &[Prompt::new([&[10], &tokens[..records.len()]].concat(), 0)],
            new_tokens: tokens.len() - records.len(),
            sampler: Sampler { class_start: 100, class_end: 1000, ..GREEDY },
            ending: None,
            window: None,
        };
        for record in block_on(session.generate(request)).unwrap().remove(0) {
            let position = records.len();
            records.push(record);
            if record.token != tokens[position] {
                assert!(
                    on.is_half() && margins[position] < 0.05,
                    "{name} {on:?} differs at token {position}"
                );
                break;
            }
        }
    }
    let (classes, scores): (Vec<_>, Vec<_>) =
        records.as_chunks::<5>().0.iter().map(|o| (o[4].class_token - 100, o[4].class_probability)).unzip();
    assert_eq!(classes, expected.get::<u32>("greedy_class"));
    assert_close(&format!("{name} {on:?} scores"), &scores, &expected.get("greedy_score"), on.limit());
}

macro_rules! full_size {
    ($($name:ident $preset:literal $(#[$on_gpu:meta])?,)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn cpu() {
                full_size(stringify!($name), $preset, On::Cpu);
            }

            #[test]
            fn cpu_f16() {
                full_size(stringify!($name), $preset, On::CpuF16);
            }

            #[test]
            $(#[$on_gpu])?
            fn gpu_f32() {
                full_size(stringify!($name), $preset, On::GpuF32);
            }

            #[test]
            $(#[$on_gpu])?
            fn gpu_f16() {
                full_size(stringify!($name), $preset, On::GpuF16);
            }
        }
    )*};
}

mod full_size {
    use super::*;

    full_size! {
        resnet_640x640 "resnet-640",
        resnet_1333x1333 "resnet-1333" #[ignore = "minutes on a software driver; tools/test full-size"],
        resnetc_640x640 "resnetc-640" #[ignore = "minutes on a software driver; tools/test full-size"],
        vit_b_640x640 "vit-b-640" #[ignore = "minutes on a software driver; tools/test full-size"],
        vit_b_1333x1333 "vit-b-1333" #[ignore = "minutes on a software driver; tools/test full-size"],
        vit_l_640x640 "vit-l-640" #[ignore = "minutes on a software driver; tools/test full-size"],
        multi_task_vit_b_640x640 "multitask-640" #[ignore = "minutes on a software driver; tools/test full-size"],
    }
}
