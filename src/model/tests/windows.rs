//! Windowed decoding gives the tokens of decoding one at a time, whatever the window and the drafts.

use crate::checkpoint::Family;
use crate::gpu::steps::RowStep;
use crate::gpu::variants::Variant;
use crate::graph::sequence::{Record, hash};
use crate::runtime::{Ending, Executor, Prompt, Request, Session};
use crate::tasks::{Recipes, passes, tokens};
use crate::{Batch, Generation, Model, ModelFile, Options, Prediction, Sampling, Task};
use pollster::block_on;

use super::fixtures::encode;
use crate::testing::{On, fixture, scene};

const VOCABULARY: u32 = 317;

fn model(on: On, window: usize) -> Model {
    on.model(ModelFile::shapes()).with_window(window).unwrap()
}

fn predict(model: &Model, scenes: &[usize], options: &Options) -> Vec<Prediction> {
    let prepare = |number| model.prepare(&scene(&format!("{number:02}.png")), options).unwrap();
    let inputs: Vec<_> = scenes.iter().map(prepare).collect();
    model.predict_batch(&inputs, options).unwrap().into_iter().map(Result::unwrap).collect()
}

fn every_window_gives_the_same_tokens(on: On, scenes: &[usize]) {
    let tasks = Task::ALL.to_vec();
    let greedy = Options { tasks, greedy: true, ..Options::default() };
    let sampled =
        Options { greedy: false, temperature: Some(1.0), seed: 5, samples: Some(2), ..greedy.clone() };
    let run = |window| {
        let model = model(on, window);
        let predictions = [&greedy, &sampled].map(|options| predict(&model, scenes, options)).concat();
        Vec::from_iter(predictions.into_iter().map(|prediction| (prediction.tokens, prediction.sequences)))
    };
    let expected = run(1);
    for task in [Task::Segment, Task::Keypoints, Task::Caption] {
        assert!(expected.iter().flat_map(|(_, sequences)| sequences).any(|sequence| sequence.task == task));
    }
    for window in [2, 5, 8, 16] {
        assert_eq!(run(window), expected, "window {window}");
    }
}

#[test]
fn every_task_on_the_cpu() {
    every_window_gives_the_same_tokens(On::Cpu, &Vec::from_iter(1..=24));
}

#[test]
fn every_task_on_the_gpu() {
    every_window_gives_the_same_tokens(On::GpuF32, &[3, 4]);
}

#[test]
#[ignore = "minutes on a software driver; tools/test drivers"]
fn every_task_and_scene_on_the_gpu() {
    every_window_gives_the_same_tokens(On::GpuF32, &Vec::from_iter(1..=24));
}

#[test]
fn a_window_of_eight_settles_over_two_tokens_a_pass() {
    let predictions = predict(&model(On::Cpu, 8), &Vec::from_iter(1..=24), &Options::default());
    let tokens: usize = predictions.iter().map(|prediction| prediction.tokens.len()).sum();
    let passes: usize = predictions.iter().map(|prediction| prediction.passes).sum();
    assert!(tokens as f64 >= 2.1 * passes as f64, "{tokens} tokens in {passes} passes");
}

#[test]
fn a_batch_whose_sequences_advance_and_end_unevenly() {
    let scenes = [1, 3, 5, 4, 7];
    for on in [On::Cpu, On::GpuF32] {
        let options = |batch| Options { stop_early: true, batch: Batch::Exact(batch), ..Options::default() };
        let single = predict(&model(on, 1), &scenes, &options(1));
        let [alone, together] = [1, 5].map(|batch| predict(&model(on, 5), &scenes, &options(batch)));
        for ((single, alone), together) in single.iter().zip(&alone).zip(&together) {
            assert_eq!((&together.tokens, together.passes), (&single.tokens, alone.passes));
        }
        assert!(together.iter().any(|prediction| prediction.passes != together[0].passes));
        assert!(together.iter().any(|prediction| prediction.tokens.len() != together[0].tokens.len()));
    }
}

#[test]
fn prompts_of_any_length_up_to_the_last_position() {
    let sampling = Sampling { temperature: 1.0, top_k: 0, top_p: 0.9 };
    for on in [On::Cpu, On::GpuF32] {
        let run = |model: Model| {
            let mut encoded = model.encode(&scene("03.png")).unwrap();
            let mut generate = |prompts: &[Vec<u32>], tokens, stop_tokens| {
                let sequences = encoded
                    .generate(prompts, &Generation { sampling, stop_tokens, ..Generation::new(tokens) });
                Vec::from_iter(
                    sequences
                        .unwrap()
                        .iter()
                        .map(|tokens| Vec::from_iter(tokens.iter().map(|token| token.id))),
                )
            };
            // The model's longest sequence is 48 tokens.
            let whole = generate(&[vec![10]], 47, vec![]).remove(0);
            let prompt = |length: usize| [&[10], &whole[..length - 1]].concat();
            let last = generate(&[prompt(47)], 1, vec![]);
            assert_eq!(last, [[whole[46]]]);
            let mixed = generate(&[prompt(1), prompt(30), prompt(7)], 18, vec![whole[4]]);
            assert_eq!(mixed[0], whole[..5]);
            (whole, mixed)
        };
        let expected = run(model(on, 1));
        for other in [model(on, 5), model(on, 32), on.model(ModelFile::shapes())] {
            assert_eq!(run(other), expected, "{on:?}");
        }
    }
}

/// Two samples of a detection, from the same drafts.
fn from_drafts(session: &mut Session, drafts: &[u32], ending: Option<Ending>) -> Vec<Vec<Record>> {
    let Family::Pix2Seq(_, Recipes { vocabulary, .. }) = ModelFile::shapes().manifest.family else {
        panic!()
    };
    let sampler = vocabulary.sampler(Sampling { temperature: 1.0, top_k: 0, top_p: 0.9 }, 3);
    let prompts = [0, 1].map(|sample| Prompt { drafts: drafts.to_vec(), ..Prompt::new(vec![10], sample) });
    let request = Request { prompts: &prompts, new_tokens: 47, sampler, ending, window: Some(8) };
    block_on(session.generate(request)).unwrap()
}

fn drafts_change_no_bit(executor: &Executor) {
    let (mut session, _) = encode(executor, &ModelFile::shapes().manifest, &fixture("shapes/scenes/03.png"));
    let bits = |sequences: &[Vec<Record>]| {
        let records = sequences.iter().flatten().map(|&record| Record { settled_in: 0, ..record });
        bytemuck::cast_slice::<_, u32>(&Vec::from_iter(records)).to_vec()
    };
    let expected = from_drafts(&mut session, &[], None);
    let right = tokens(&expected[0]);
    let with_right = from_drafts(&mut session, &right, None);
    assert_eq!((bits(&with_right), passes(&with_right[0])), (bits(&expected), 6));

    let random = Vec::from_iter((0..47).map(|position| hash(9, position) % VOCABULARY));
    let near = Vec::from_iter(right.iter().zip(0..).map(|(token, index)| token ^ u32::from(index % 7 == 3)));
    for drafts in [random, near, vec![VOCABULARY - 1; 47]] {
        let got = from_drafts(&mut session, &drafts, None);
        assert_eq!(bits(&got), bits(&expected));
        assert!(passes(&got[0]) > 6);
    }
    // The first sequence leaves early, and the second goes on as before.
    let differs = (0..47).find(|&index| right[index] != expected[1][index].token).unwrap();
    let ending = |records: &[Record]| (records.get(differs)?.token == right[differs]).then_some(differs + 1);
    let got = from_drafts(&mut session, &[], Some(&ending));
    assert_eq!(bits(&got), bits(&[expected[0][..=differs].to_vec(), expected[1].clone()]));
}

#[test]
fn wrong_drafts_change_no_bit() {
    On::ALL.into_iter().for_each(|on| drafts_change_no_bit(&on.executor(ModelFile::shapes().store())));
}

#[test]
fn wrong_drafts_change_no_bit_in_other_plans() {
    let unfused = Variant::RowStep(RowStep { rows: 4, fused: false, key_splits: 2, mlp_slices: None });
    for step in [unfused, Variant::MatrixStep] {
        let executor = On::GpuF16.executor(ModelFile::shapes().store());
        drafts_change_no_bit(&executor.retargeted(|target| target.forced = vec![step]));
    }
}
