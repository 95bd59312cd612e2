//! Augmentation, the schedule and the classes' tokens.

use approx::assert_relative_eq;
use image::{Rgb, RgbImage};

use super::net;
use crate::ModelFile;
use crate::tasks::{Detect, Vocabulary};
use crate::train::Settings;
use crate::train::classes::Classes;
use crate::train::data::Picture;
use crate::train::examples::Examples;
use crate::train::recipe::Recipe;
use crate::train::sequence::{Object, Sequences};

fn recipe(model: &ModelFile, pictures: usize) -> Recipe {
    Recipe::new(&Settings::new("", "", ""), net(model), pictures).unwrap()
}

#[test]
fn boxes_follow_the_pixels_through_scaling_cropping_and_flipping() {
    // A red box on black, left of the middle, in a picture that is larger than any view of it.
    let (folder, bounds) = (tempfile::tempdir().unwrap(), [60u32, 90, 210, 330]);
    let is_inside = |x, y| (bounds[0]..bounds[2]).contains(&x) && (bounds[1]..bounds[3]).contains(&y);
    let path = folder.path().join("a.png");
    RgbImage::from_fn(600, 400, |x, y| Rgb([255 * u8::from(is_inside(x, y)), 0, 0])).save(&path).unwrap();
    let pictures = [Picture {
        path,
        size: [600, 400],
        objects: vec![Object { bounds: bounds.map(f64::from), class: 1 }],
    }];
    let (recipe, size) = (recipe(&ModelFile::generated("resnet-640").unwrap(), 1), [80, 100]);
    let sequences = Sequences { vocabulary: Vocabulary::PUBLISHED, task: Detect::PUBLISHED, size };
    let examples = Examples::new(&pictures, &recipe, sequences);

    let (mut widths, mut flipped, mut whole) = (vec![], 0, 0);
    for place in 0..600 {
        let example = examples.example(place, 0).unwrap();
        let pixel = |at: usize| &example.pixels[3 * at..][..3];
        let red: Vec<_> = (0..8000).filter(|&at| pixel(at)[0] > 0.5).map(|at| [at / 100, at % 100]).collect();
        if example.positions[4].target == 30.0 {
            assert!(red.is_empty());
            continue;
        }
        let sides = [0, 1, 2, 3].map(|side| {
            sequences.vocabulary.fraction(example.positions[side].target as u32) * size[side % 2] as f64
        });
        for axis in [0, 1].into_iter().filter(|_| sides[3] - sides[1] > 2.0) {
            let along = || red.iter().map(|at| at[axis] as f64);
            let seen = [along().fold(f64::MAX, f64::min), along().fold(0.0, f64::max) + 1.0];
            assert!(
                (seen[0] - sides[axis]).abs() < 1.0 && (seen[1] - sides[axis + 2]).abs() < 1.0,
                "{sides:?} {seen:?}"
            );
        }
        // The padding is grey, so the first row's pixels without green are the picture's.
        let shown = (0..100).filter(|&at| pixel(at)[1] == 0.0).count();
        assert!((shown..100).all(|at| pixel(at) == [0.3; 3]));
        if shown < 100 {
            (whole, flipped) = (whole + 1, flipped + usize::from(sides[1] > shown as f64 / 2.0));
            widths.push(shown);
        }
    }
    // Factors are even from 0.3 to 2, so 41% are below 1.
    assert!((210..285).contains(&whole) && (30..=33).contains(widths.iter().min().unwrap()), "{whole}");
    assert!((0.4..0.6).contains(&(flipped as f64 / whole as f64)));
}

#[test]
fn the_published_models_get_googles_rate_and_schedule() {
    let recipe = recipe(&ModelFile::generated("resnet-640").unwrap(), 3200);
    assert_eq!((recipe.steps, recipe.batch, recipe.dropout), (2000, 32, 0.1));
    for (step, rate) in [(0, 3e-7), (49, 1.5e-5), (99, 3e-5), (1049, 1.515e-5), (1999, 3e-7)] {
        assert_relative_eq!(recipe.rate_at(step), rate, max_relative = 1e-4, epsilon = 0.0);
    }
    assert_eq!(Recipe { steps: 1, ..recipe }.rate_at(0), 3e-5);
}

#[test]
fn known_names_keep_their_tokens_and_new_ones_take_unused_ones_first() {
    let names = |names: &[&str]| Vec::from_iter(names.iter().map(|&name| name.to_owned()));
    let coco = ModelFile::generated("resnet-640").unwrap();
    assert_eq!(
        Classes::assign(&names(&["12", " Dog", "bolt", "person"]), &coco).unwrap().ids,
        [26, 18, 12, 1]
    );

    let mut many: Vec<_> = (0..26).map(|number| format!("sign {number}")).chain(names(&["circle"])).collect();
    let ids = Classes::assign(&many, &ModelFile::shapes()).unwrap().ids;
    assert_eq!(ids, Vec::from_iter((4..28).chain([1, 3, 2])));
    many.push("one more".to_owned());
    let refusal = Classes::assign(&many, &ModelFile::shapes()).err().unwrap().to_string();
    assert!(refusal.contains("28 classes") && refusal.contains("only 27"), "{refusal}");
}
