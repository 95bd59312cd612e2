//! The sequence builder against the recipe's statistics, and against the code that decodes.

use approx::assert_abs_diff_eq;
use fastrand::Rng;

use crate::graph::sequence::Record;
use crate::graph::training::Position;
use crate::picture::Frame;
use crate::tasks::{Context, Detect, Vocabulary, detect};
use crate::train::sequence::{Object, Sequences};
use crate::{Labels, Options};

const PUBLISHED: Sequences =
    Sequences { vocabulary: Vocabulary::PUBLISHED, task: Detect::PUBLISHED, size: [640; 2] };
const DRAWS: usize = 2000;

fn objects(count: u32) -> Vec<Object> {
    let object = |class| {
        let shift = 2.5 * f64::from(class);
        Object { bounds: [10.0 + shift, 300.0 - shift, 90.0 + 2.0 * shift, 410.0], class }
    };
    (1..=count).map(object).collect()
}

fn built(sequences: Sequences, objects: &[Object]) -> Vec<Vec<Position>> {
    let mut rng = Rng::with_seed(1);
    (0..DRAWS).map(|_| sequences.build(objects.to_vec(), &mut rng)).collect()
}

/// An object's `ymin xmin ymax xmax`, as fractions of the input.
fn corners(object: &[Position]) -> [f64; 4] {
    [0, 1, 2, 3].map(|side| Vocabulary::PUBLISHED.fraction(object[side].target as u32))
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (count, sum) = values.fold((0.0, 0.0), |(count, sum), value| (count + 1.0, sum + value));
    sum / count
}

fn share(flags: impl Iterator<Item = bool>) -> f64 {
    mean(flags.map(f64::from))
}

#[test]
fn a_sequence_decodes_back_to_its_boxes() {
    let (sequences, given) = (Sequences { size: [480, 640], ..PUBLISHED }, objects(7));
    let record = |position: &Position| {
        let (token, is_class) = (position.target as u32, (100.0..1000.0).contains(&position.target));
        let class_token = if is_class { token } else { 101 };
        Record { class_token, class_probability: is_class.into(), ..Record::given(token) }
    };
    let records: Vec<_> = built(sequences, &given)[0].iter().map(record).collect();
    let (labels, options) = (&Labels::default(), &Options::default());
    let context = Context { vocabulary: sequences.vocabulary, labels, options, sequences: 1, window: None };
    let mut found =
        detect::objects(&records, sequences.task, Frame::fitting([640, 480], sequences.size), context);
    found.sort_by_key(|object| object.detection.class_id);
    assert_eq!(found.len(), given.len());
    for (found, given) in found.iter().zip(given) {
        assert_eq!(found.detection.class_id, given.class);
        // Half a bin.
        assert_abs_diff_eq!(found.detection.bounds.map(f64::from)[..], given.bounds[..], epsilon = 0.33);
    }
}

#[test]
fn real_objects_come_first_in_random_order_and_noise_has_only_its_class_to_learn() {
    let all = built(PUBLISHED, &objects(4));
    for sequence in &all {
        assert_eq!((sequence.len(), sequence[0].input), (500, 10.0));
        for (place, object) in sequence.chunks(5).enumerate() {
            let (weights, is_real) =
                (Vec::from_iter(object.iter().map(|position| position.weight)), place < 4);
            assert_eq!(weights, if is_real { [1.0; 5] } else { [0.0, 0.0, 0.0, 0.0, 1.0] });
            assert!(if is_real {
                (101.0..=104.0).contains(&object[4].target)
            } else {
                object[4].target == 30.0
            });
            assert!(object.windows(2).all(|pair| pair[1].input == pair[0].target));
            assert!(object[..4].iter().all(|position| (1000.0..2000.0).contains(&position.target)));
        }
    }
    for class in [101.0, 102.0, 103.0, 104.0] {
        assert_abs_diff_eq!(
            share(all.iter().map(|sequence| sequence[4].target == class)),
            0.25,
            epsilon = 0.03
        );
    }
}

#[test]
fn every_class_that_is_fed_back_is_noise_or_any_class() {
    for places in [5..10, 10..500] {
        let all = built(PUBLISHED, &objects(1));
        let fed_back =
            || all.iter().flat_map(|sequence| sequence[places.clone()].iter().step_by(5)).map(|at| at.input);
        assert_abs_diff_eq!(share(fed_back().map(|token| token == 30.0)), 0.5, epsilon = 0.03);
        let classes = || fed_back().filter(|&token| token != 30.0).map(f64::from);
        assert!(classes().all(|token| (100.0..1000.0).contains(&token)));
        assert_abs_diff_eq!(mean(classes()), 549.5, epsilon = 25.0);
    }
}

#[test]
fn noise_is_duplicates_and_random_boxes_in_the_recipes_shares() {
    // A fifth of the input on each side, in its middle.
    let real = [0.4, 0.4, 0.6, 0.6];
    let all = built(PUBLISHED, &[Object { bounds: real.map(|side| 640.0 * side), class: 1 }]);
    let noise: Vec<Vec<_>> =
        all.iter().map(|sequence| sequence[5..].chunks(5).map(corners).collect()).collect();
    let is_duplicate =
        |sides: &[f64; 4]| sides.iter().zip(real).all(|(side, real)| (side - real).abs() < 0.0206);

    // Evenly from none to all, in any place of the list.
    let shares: Vec<_> = noise.iter().map(|boxes| share(boxes.iter().map(is_duplicate))).collect();
    for quarter in [0.25, 0.5, 0.75] {
        assert_abs_diff_eq!(share(shares.iter().map(|&share| share < quarter)), quarter, epsilon = 0.035);
    }
    assert_abs_diff_eq!(share(noise.iter().map(|boxes| is_duplicate(&boxes[0]))), 0.5, epsilon = 0.035);
    // A normal that is cut at two deviations keeps 0.88 of its deviation.
    let (duplicates, others): (Vec<_>, Vec<_>) = noise.into_iter().flatten().partition(is_duplicate);
    let moves =
        duplicates.iter().flat_map(|sides| sides.iter().zip(real).map(|(side, real)| (side - real) / 0.2));
    assert_abs_diff_eq!(mean(moves.map(|moved| moved * moved)).sqrt(), 0.88 * 0.05, epsilon = 0.001);

    // A box of the real size escapes clipping on both axes with a chance of 0.8².
    let has_real_size =
        |sides: &[f64; 4]| [0, 1].iter().all(|&axis| (sides[axis + 2] - sides[axis] - 0.2).abs() < 0.002);
    assert_abs_diff_eq!(share(others.iter().map(has_real_size)), 0.5 * 0.64, epsilon = 0.01);
    assert_abs_diff_eq!(mean(others.iter().flatten().copied()), 0.5, epsilon = 0.005);
}

#[test]
fn a_picture_with_no_objects_is_all_noise_of_random_sizes() {
    let all = built(PUBLISHED, &[]);
    let objects = || all.iter().flat_map(|sequence| sequence.chunks(5));
    assert!(
        objects()
            .all(|object| object[4].target == 30.0 && object[4].weight == 1.0 && object[0].weight == 0.0)
    );
    // A side s loses s²/4 to clipping on average. For |normal(0, 0.5)| cut at 1, s has a mean of 0.3614 and s² of 0.1934.
    let heights = objects().map(corners).map(|sides| sides[2] - sides[0]);
    assert_abs_diff_eq!(mean(heights), 0.3614 - 0.1934 / 4.0, epsilon = 0.003);
}

#[test]
fn a_full_list_takes_a_different_few_each_time() {
    let all =
        built(Sequences { task: Detect { objects: 3, ..Detect::PUBLISHED }, ..PUBLISHED }, &objects(12));
    assert!(all.iter().all(|sequence| sequence.len() == 15 && sequence.iter().all(|at| at.weight == 1.0)));
    let has_last = |sequence: &Vec<Position>| sequence.iter().any(|position| position.target == 112.0);
    assert_abs_diff_eq!(share(all.iter().map(has_last)), 0.25, epsilon = 0.03);
}

#[test]
fn a_model_without_noise_ends_its_list() {
    let sequences = Sequences { task: Detect { ends: true, ..Detect::PUBLISHED }, ..PUBLISHED };
    let sequence = sequences.build(objects(2), &mut Rng::with_seed(0));
    assert_eq!((sequence.len(), sequence[10].target, sequence[10].weight), (500, 0.0, 0.1));
    assert!(
        sequence[..10].iter().all(|at| at.weight == 1.0) && sequence[11..].iter().all(|at| at.weight == 0.0)
    );
}
