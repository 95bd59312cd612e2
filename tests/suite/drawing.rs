//! What is drawn hides little, and tells classes apart.

use image::{DynamicImage, RgbImage};
use pix2seq_wgpu::picture::{Painter, Style, draw};
use pix2seq_wgpu::{Labels, Prediction};
use serde_json::json;

use crate::support::command::Scratch;

fn found(objects: impl IntoIterator<Item = (u32, [u32; 4])>) -> Prediction {
    let object = |(id, bounds)| json!({ "box": bounds, "class_id": id, "label": "motorcycle", "score": 0.9 });
    let detections = Vec::from_iter(objects.into_iter().map(object));
    serde_json::from_value(json!({ "width": 0, "height": 0, "detections": detections })).unwrap()
}

/// Where the labels are, on a black picture.
fn label_pixels([width, height]: [u32; 2], prediction: &Prediction) -> Vec<(u32, u32)> {
    let [with, without] = [false, true].map(|hide_labels| {
        let mut painter = Painter::new(Style { hide_labels, ..Style::default() });
        painter.draw_on(RgbImage::new(width, height), prediction, &Labels::default())
    });
    with.enumerate_pixels()
        .filter(|&(x, y, pixel)| *pixel != without[(x, y)])
        .map(|(x, y, _)| (x, y))
        .collect()
}

#[test]
fn labels_leave_a_crowd_visible() {
    let boxes = Vec::from_iter(
        (0..60).map(|i| [20 + i % 20 * 28, 150 + i / 20 * 45, 50 + i % 20 * 28, 220 + i / 20 * 45]),
    );
    let pixels = label_pixels([640, 480], &found(boxes.iter().map(|&bounds| (1, bounds))));
    assert!(!pixels.is_empty());
    for [x0, y0, x1, y1] in boxes {
        let hidden = pixels.iter().filter(|(x, y)| (x0..x1).contains(x) && (y0..y1).contains(y)).count();
        assert!(hidden < 30 * 70 / 3, "{hidden} pixels");
    }
}

#[test]
fn labels_suit_a_panorama_and_a_tiny_picture() {
    let pixels = label_pixels([7680, 480], &found([(1, [3000, 200, 3100, 400])]));
    assert!(
        !pixels.is_empty()
            && pixels.iter().all(|&(x, y)| (3000..3170).contains(&x) && (170..200).contains(&y))
    );
    let pixels = label_pixels([128, 96], &found((0..3).map(|i| (1, [4 + 42 * i, 30, 40 + 42 * i, 66]))));
    assert!((300..128 * 96 / 10).contains(&pixels.len()), "{} pixels", pixels.len());
    assert_eq!(label_pixels([8, 8], &found([(1, [0, 0, 8, 8])])), []);
}

#[test]
fn classes_that_appear_together_differ_and_keep_their_colours() {
    let mut painter = Painter::new(Style { hide_labels: true, ..Style::default() });
    let mut colours = |classes: &[u32]| {
        let objects = (0..).zip(classes).map(|(i, &id)| (id, [20 * i, 0, 20 * i + 15, 15]));
        let drawn = painter.draw_on(RgbImage::new(400, 20), &found(objects), &Labels::default());
        Vec::from_iter((0..classes.len() as u32).map(|i| drawn[(20 * i, 0)].0))
    };
    let handbag = colours(&[33])[0];
    let all = colours(&[33, 1, 31, 51, 41, 81, 9, 17, 25, 2, 3, 4, 5, 6, 7, 8]);
    assert_eq!((all[0], std::collections::HashSet::<_>::from_iter(&all).len()), (handbag, 16));
    assert_eq!(colours(&[81])[0], all[5]);
}

#[test]
fn a_caption_goes_below_the_picture() {
    let (picture, mut prediction) = (RgbImage::from_pixel(100, 60, [90; 3].into()), found([]));
    prediction.caption =
        Some("a caption that takes more than one line, with anunbreakablylongwordinit".into());
    let drawn = draw(&DynamicImage::from(picture.clone()), &prediction, &Labels::default());
    assert!(drawn.width() == 100 && drawn.height() > 90 && drawn.starts_with(&picture));
    assert!(drawn.as_raw()[picture.len()..].iter().any(|&value| value > 200));
}

#[test]
fn flags_choose_what_is_drawn() {
    let scratch = Scratch::new();
    let plain = image::open(crate::support::fixture("../../examples/shapes.png")).unwrap().into_rgb8();
    plain.save(scratch.path("a.png")).unwrap();
    let changed = [
        "--hide-labels --line-width 1",
        "--hide-labels --line-width 3",
        "--hide-scores --line-width 3",
        "--line-width 3",
    ]
    .map(|flags| {
        scratch.shapes(&format!("a.png -o out {flags}")).ok();
        let drawn = image::open(scratch.path("out/a.png")).unwrap().into_rgb8();
        drawn.pixels().zip(plain.pixels()).filter(|(a, b)| a != b).count()
    });
    assert!(changed.is_sorted_by(|a, b| a < b), "{changed:?}");
}
