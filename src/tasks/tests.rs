//! From token lists to boxes, masks and poses, for what the shapes model never emits.

use crate::checkpoint::catalog;
use crate::graph::sequence::Record;
use crate::nets::Architecture;
use crate::picture::{Frame, Region};
use crate::tasks::{Context, Detect, Vocabulary, detect, detr, keypoints, segment};
use crate::{ModelFile, Options};

/// A picture whose pixels are exactly the bins.
const SQUARE: Frame = Frame { original: [999; 2], resized: [640; 2], padded: [640; 2] };

fn with_context<T>(options: &Options, body: impl FnOnce(Context) -> T) -> T {
    let file = ModelFile::generated("multitask-640").unwrap();
    body(Context {
        vocabulary: Vocabulary::PUBLISHED,
        labels: file.labels(),
        options,
        sequences: 1,
        window: None,
    })
}

/// Class tokens are certain, and noise scores next to nothing.
fn records(tokens: &[u32]) -> Vec<Record> {
    let record = |&token| {
        let (class_token, class_probability) =
            if (100..1000).contains(&token) { (token, 0.99) } else { (117, 0.01) };
        Record { token, reported: token, probability: 0.5, class_token, class_probability, settled_in: 1 }
    };
    tokens.iter().map(record).collect()
}

fn boxes(tokens: &[u32], task: Detect, frame: Frame, confidence: f32) -> Vec<(String, [f32; 4])> {
    let options = Options { confidence, ..Options::default() };
    let objects = with_context(&options, |context| detect::objects(&records(tokens), task, frame, context));
    objects
        .into_iter()
        .map(|object| (object.detection.label, object.detection.bounds.map(f32::round)))
        .collect()
}

#[test]
fn the_published_models_sequence_for_two_cats() {
    let tokens = [
        [1113, 1063, 1183, 1274, 175],
        [1121, 1521, 1292, 1578, 175],
        [1040, 1540, 1581, 1999, 117],
        [1000, 1000, 1749, 1999, 163],
        [1085, 1013, 1739, 1494, 117],
        [1085, 1013, 1739, 1494, 30],
    ];
    let expected = [
        ("remote", [40.0, 72.0, 176.0, 117.0]),
        ("remote", [334.0, 78.0, 370.0, 187.0]),
        ("cat", [346.0, 26.0, 640.0, 372.0]),
        ("couch", [0.0, 0.0, 640.0, 480.0]),
        ("cat", [8.0, 54.0, 316.0, 473.0]),
    ];
    let found = boxes(tokens.as_flattened(), Detect::PUBLISHED, Frame::fitting([640, 480], [640; 2]), 0.5);
    assert_eq!(found, expected.map(|(label, bounds)| (label.to_owned(), bounds)));
}

#[test]
fn boxes_are_clipped_and_those_without_area_or_class_are_dropped() {
    let tokens = [
        [1500, 1500, 1500, 1600, 117],
        [1600, 1600, 1500, 1500, 117],
        [1900, 1000, 1999, 1999, 117],
        [1000, 1000, 1100, 1100, 100],
        [30, 0, 2999, 2500, 118],
    ];
    let found = boxes(tokens.as_flattened(), Detect::PUBLISHED, Frame::fitting([640, 480], [640; 2]), 0.0);
    assert_eq!(found, [("dog".to_owned(), [0.0, 0.0, 640.0, 480.0])]);
}

#[test]
fn only_a_model_without_noise_ends_at_padding() {
    let tokens = [1000, 1000, 1100, 1100, 117, 0, 1000, 1200, 1200, 118];
    assert_eq!(boxes(&tokens, Detect::PUBLISHED, SQUARE, 0.5).len(), 2);
    assert_eq!(boxes(&tokens, Detect { ends: true, ..Detect::PUBLISHED }, SQUARE, 0.5).len(), 1);
    assert_eq!([true, false].map(|ends| detect::end(&records(&tokens), ends, false)), [Some(6), None]);
}

#[test]
fn stopping_early_takes_three_confident_noise_objects_in_a_row() {
    let list = |classes: &[u32]| {
        records(&classes.iter().flat_map(|&class| [1000, 1000, 1100, 1100, class]).collect::<Vec<_>>())
    };
    assert_eq!(detect::end(&list(&[117, 30, 30, 118, 30, 30]), false, true), None);
    let mut noisy = list(&[117, 30, 30, 30, 30]);
    assert_eq!([true, false].map(|stop| detect::end(&noisy, false, stop)), [Some(20), None]);
    noisy[14].class_probability = 0.3;
    assert_eq!(detect::end(&noisy, false, true), None);
}

fn square(corner: u32, side: u32) -> Vec<u32> {
    [0, 0, 0, side, side, side, side, 0].map(|offset| 1000 + corner + offset).to_vec()
}

fn mask_area(samples: &[Vec<u32>]) -> u32 {
    let outlines: Vec<_> =
        samples.iter().map(|tokens| segment::polygons(tokens, Vocabulary::PUBLISHED, SQUARE)).collect();
    let mask = segment::vote(&outlines, 0.5, SQUARE.original);
    assert_eq!((mask.runs.iter().sum::<u32>(), mask.pixels().count()), (999 * 999, mask.area() as usize));
    mask.area()
}

#[test]
fn separators_start_polygons_and_padding_ends_them() {
    let two = [square(0, 10), vec![40, 40], square(100, 20)].concat();
    assert_eq!(mask_area(std::slice::from_ref(&two)), 500);
    assert_eq!(mask_area(&[[square(0, 10), vec![1500, 40], square(5, 10)].concat()]), 175);
    assert_eq!(mask_area(&[[two, vec![1500, 0], square(500, 50)].concat()]), 500);
}

#[test]
fn degenerate_polygons_fill_nothing() {
    let line = vec![1010, 1010, 1020, 1020, 1030, 1030];
    for tokens in [vec![], vec![0, 0], vec![40; 8], vec![1010, 1010, 1050, 1090, 1070], vec![1010; 8], line] {
        assert_eq!(mask_area(&[tokens]), 0);
    }
    assert_eq!(mask_area(&[square(0, 999)]), 999 * 999);
}

#[test]
fn a_pixel_needs_half_of_the_votes() {
    assert_eq!(mask_area(&[square(0, 10), square(0, 20), square(0, 30), vec![]]), 400);
    assert_eq!(mask_area(&[square(0, 10), square(0, 20), square(0, 30)]), 400);
    assert_eq!(mask_area(&[square(0, 10), vec![], vec![]]), 0);
}

#[test]
fn crops_grow_by_half_and_stay_inside_the_picture() {
    let crop = |bounds, size| keypoints::crop(bounds, size, Some(0.5));
    assert_eq!(crop([55.433, 5.039, 100.787, 54.425], [128, 73]), Region { corner: [31, 0], size: [93, 73] });
    assert_eq!(crop([90.0, 90.0, 100.0, 100.0], [100, 100]), Region { corner: [84, 84], size: [16, 16] });
    assert_eq!(crop([0.0, 0.0, 1.0, 1.0], [1, 1]), Region { corner: [0, 0], size: [1, 1] });
}

#[test]
fn an_invisible_keypoint_takes_its_second_draw() {
    let mut pose = records(&[1100, 1200, 41, 41, 1999, 1999]);
    (pose[2].reported, pose[2].probability, pose[3].reported) = (1300, 0.1, 1400);
    let region = Region { corner: [10, 20], size: [999, 500] };
    let frame = Frame { original: region.size, resized: [999, 500], padded: [999; 2] };
    let points =
        with_context(&Options::default(), |context| keypoints::points(&pose, region, frame, context));
    let found: Vec<_> =
        points.iter().map(|point| (point.name.as_str(), point.x, point.y, point.score)).collect();
    assert_eq!(
        found,
        [("nose", 210.0, 120.0, 0.5), ("left_eye", 410.0, 320.0, 0.3), ("right_eye", 1009.0, 520.0, 0.5)]
    );
}

#[test]
fn detr_sizes_follow_transformers() {
    let Architecture::Detr(model) = catalog::find("detr-resnet-50").unwrap().manifest().family.architecture()
    else {
        panic!()
    };
    let sizes = [
        ([640, 480], [1066, 800]),
        ([451, 300], [1202, 800]),
        ([300, 900], [444, 1333]),
        ([800, 801], [800, 801]),
        ([10_000, 3], [1333, 1]),
    ];
    sizes.into_iter().for_each(|(picture, input)| assert_eq!(detr::input_size(&model, picture), input));
}
