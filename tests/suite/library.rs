//! The library's promises: repeatable results, independent batches, threads, and raw generation.

use pix2seq_wgpu::image::{DynamicImage, RgbImage};
use pix2seq_wgpu::{Batch, Generation, Model, ModelFile, Options, Prediction, Sampling, Task};

use crate::support::{On, json_fixture, scene};

fn batch(model: &Model, names: &[&str], options: &Options) -> Vec<Prediction> {
    let inputs: Vec<_> =
        names.iter().map(|name| model.prepare(&scene(&format!("{name}.png")), options).unwrap()).collect();
    model.predict_batch(&inputs, options).unwrap().into_iter().map(Result::unwrap).collect()
}

#[test]
fn a_result_depends_on_the_seed_and_not_on_its_neighbours() {
    for on in [On::Cpu, On::GpuF16] {
        let model = on.model(ModelFile::shapes());
        let options =
            Options { top_p: Some(1.0), confidence: 0.0, batch: Batch::Exact(3), ..Options::default() };
        let results = batch(&model, &["03", "10", "17", "08", "01", "03", "03"], &options);
        assert_eq!([&results[0], &results[0]], [&results[5], &results[6]]);
        assert_ne!(
            batch(&model, &["03"], &Options { seed: 1 << 40, ..options })[0].tokens,
            results[0].tokens
        );
    }
}

#[test]
fn threads_share_a_model() {
    for on in [On::Cpu, On::GpuF16] {
        let (model, names) = (on.model(ModelFile::shapes()), ["03", "04", "10"]);
        let detect = |name: &str| model.detect(&scene(&format!("{name}.png"))).unwrap();
        let together = std::thread::scope(|scope| {
            names.map(|name| scope.spawn(move || detect(name))).map(|thread| thread.join().unwrap())
        });
        assert_eq!(together, names.map(detect));
    }
}

#[test]
fn prompts_of_different_lengths_continue_one_picture() {
    let expected: Vec<u32> =
        serde_json::from_value(json_fixture("shapes/expected.json")["03.png"]["tokens"].clone()).unwrap();
    for on in [On::Cpu, On::GpuF32] {
        let model = on.model(ModelFile::shapes());
        let mut encoded = model.encode(&scene("03.png")).unwrap();
        let prompts = [3, 7, 4].map(|given| [&[10], &expected[..given]].concat());
        let ids = |tokens: &Vec<pix2seq_wgpu::Token>| tokens.iter().map(|token| token.id).collect::<Vec<_>>();
        let sequences = encoded.generate(&prompts, &Generation::new(6)).unwrap();
        assert_eq!(
            sequences.iter().map(ids).collect::<Vec<_>>(),
            [&expected[3..9], &expected[7..13], &expected[4..10]]
        );
        assert!(sequences[2][0].probability > 0.99 && sequences[0][0].probability < 0.9);

        let stopping = Generation { stop_tokens: vec![102], ..Generation::new(40) };
        assert_eq!(ids(&encoded.generate(&[vec![10]], &stopping).unwrap()[0]), expected[..10]);
        let sampling = Generation {
            sampling: Sampling { temperature: 1.0, top_k: 0, top_p: 1.0 },
            ..Generation::new(15)
        };
        let samples = encoded.generate(&[vec![10], vec![10]], &sampling).unwrap();
        assert_ne!(samples[0], samples[1]);
        assert_eq!(encoded.point_to_tokens(encoded.tokens_to_point([133, 183])), [133, 183]);

        for (prompt, tokens) in
            [(vec![], 1), (vec![317], 1), (vec![10], 0), (vec![10], 48), (vec![10], usize::MAX)]
        {
            assert!(encoded.generate(&[prompt], &Generation::new(tokens)).is_err());
        }
    }
}

#[test]
fn a_printed_box_prompts_the_same_mask_and_pose() {
    let model = On::Cpu.model(ModelFile::shapes());
    let options = Options { tasks: vec![Task::Segment, Task::Keypoints], ..Options::default() };
    let detected = model.predict(&scene("04.png"), &options).unwrap();
    let boxes = detected.detections.iter().map(|found| (found.bounds, found.class_id)).collect();
    let prompted = model.predict(&scene("04.png"), &Options { boxes, ..options }).unwrap();
    assert_eq!((prompted.sequences.len(), prompted.tokens.len()), (3 * 8 + 2, 0));
    assert_eq!(prompted.sequences, detected.sequences);
}

#[test]
fn every_task_copes_with_edges_and_emptiness() {
    let options =
        Options { tasks: vec![Task::Segment, Task::Keypoints, Task::Caption], ..Options::default() };
    for on in [On::Cpu, On::GpuF16] {
        let model = on.model(ModelFile::shapes());
        let empty = model.predict(&scene("05.png"), &options).unwrap();
        assert_eq!((empty.detections.len(), empty.caption.as_deref()), (0, Some("nothing")));

        for (width, height) in [(1, 1), (10_000, 3), (2, 900)] {
            let picture = DynamicImage::from(RgbImage::new(width, height));
            let boxes = vec![([-5.0, -5.0, 1e6, 1e6], 1)];
            let found = model
                .predict(&picture, &Options { boxes, samples: Some(2), ..options.clone() })
                .unwrap()
                .detections
                .remove(0);
            assert_eq!(found.bounds, [0.0, 0.0, width as f32, height as f32]);
            assert_eq!(found.mask.unwrap().runs.iter().sum::<u32>(), width * height);
            assert!(found.keypoints.iter().all(|point| point.x <= width as f32 && point.y <= height as f32));
        }
        assert!(model.predict(&DynamicImage::from(RgbImage::new(0, 5)), &options).is_err());
    }
}

#[test]
fn stopping_early_keeps_the_objects_and_saves_tokens() {
    for on in [On::Cpu, On::GpuF16] {
        let model = on.model(ModelFile::shapes());
        let [whole, early] = [false, true].map(|stop_early| {
            batch(&model, &["01", "03"], &Options { stop_early, greedy: true, ..Options::default() })
        });
        assert_eq!([early[0].tokens.len(), early[1].tokens.len(), whole[0].tokens.len()], [20, 30, 40]);
        assert!(whole.iter().zip(&early).all(|(whole, early)| whole.detections == early.detections));
    }
}

#[test]
fn pictures_sent_ahead_change_no_result() {
    let (model, options) =
        (On::GpuF16.model(ModelFile::shapes()), Options { batch: Batch::Exact(2), ..Options::default() });
    let inputs = ["01", "02", "03", "04", "06"]
        .map(|name| model.prepare(&scene(&format!("{name}.png")), &options).unwrap());
    let predict = |now: &[_], upcoming: &[_]| -> Vec<_> {
        model.predict_batch_before(now, upcoming, &options).unwrap().into_iter().map(Result::unwrap).collect()
    };
    let expected: Vec<_> = inputs.chunks(1).flat_map(|input| predict(input, &[])).collect();
    assert_eq!(predict(&inputs, &[]), expected);
    assert_eq!(predict(&inputs[..2], &inputs[2..]), expected[..2]);
    assert_eq!(predict(&inputs[2..4], &inputs[..2]), expected[2..4]);
    // Other pictures than were promised, and then the promised ones after all.
    assert_eq!(predict(&inputs[3..], &[]), expected[3..]);
    assert_eq!(predict(&inputs[..2], &[]), expected[..2]);
}
