//! From a picture's objects to the tokens that the decoder is given and asked for.
//!
//! The real objects come first, in random order. *Noise objects* fill the rest of the list. The model is asked only for
//! their class, which is "noise". That teaches it to keep proposing boxes, and to give the bad ones a low score.

use fastrand::Rng;

use crate::graph::training::Position;
use crate::picture::Frame;
use crate::tasks::{Detect, FIRST_CLASS, NOISE, PADDING, Vocabulary};

/// The weight of the token that ends a list, for a model that has no noise objects.
const END_WEIGHT: f32 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Object {
    /// `[x0, y0, x1, y1]`.
    pub bounds: [f64; 4],
    pub class: u32,
}

#[derive(Clone, Copy)]
pub struct Sequences {
    pub vocabulary: Vocabulary,
    pub task: Detect,
    /// The height and width of the model's input.
    pub size: [usize; 2],
}

impl Sequences {
    pub fn length(self) -> usize {
        5 * self.task.objects
    }

    /// `objects` are in the pixels of the model's input. If there are too many, a random few are left out.
    pub fn build(self, mut objects: Vec<Object>, rng: &mut Rng) -> Vec<Position> {
        let input = [self.size[1] as u32, self.size[0] as u32];
        let frame = Frame::fitting(input, self.size);
        rng.shuffle(&mut objects);
        objects.truncate(self.task.objects);
        let spare = if self.task.ends { 0 } else { self.task.objects - objects.len() };
        let noise = noise(&objects, spare, input.map(f64::from), rng);
        let real = objects.iter().map(|object| (object.bounds, FIRST_CLASS + object.class));

        let (mut positions, mut input) = (vec![], self.task.recipe.prompt);
        let mut ask = |target: u32, weight: f32, fed_back: u32| {
            positions.push(Position { input: input as f32, target: target as f32, weight });
            input = fed_back;
        };
        for (bounds, class) in real.chain(noise.into_iter().map(|bounds| (bounds, NOISE))) {
            for corner in self.vocabulary.corners(bounds, frame) {
                ask(corner, f32::from(class != NOISE), corner);
            }
            // The model never sees the true class again, so a wrong one in its own output cannot mislead it later.
            let any_class = rng.u32(FIRST_CLASS..self.vocabulary.first_coordinate);
            ask(class, 1.0, if rng.bool() { NOISE } else { any_class });
        }
        ask(PADDING, END_WEIGHT, PADDING);
        positions.resize(self.length(), Position::default());
        positions
    }
}

/// A normal variate, drawn again until it is within two deviations.
fn cut_normal(deviation: f64, rng: &mut Rng) -> f64 {
    loop {
        let (x, height) = (4.0 * rng.f64() - 2.0, rng.f64());
        if height < (-0.5 * x * x).exp() {
            return deviation * x;
        }
    }
}

/// Boxes that may reach past the input, whose `[width, height]` is `input`. Quantising clips them.
fn noise(real: &[Object], count: usize, input: [f64; 2], rng: &mut Rng) -> Vec<[f64; 4]> {
    let size = |bounds: [f64; 4]| [bounds[2] - bounds[0], bounds[3] - bounds[1]];
    let duplicates = rng.usize(0..=count);
    let make = |index: usize| {
        let model = rng.choice(real).map(|object| object.bounds);
        if let Some(bounds) = model.filter(|_| index < duplicates) {
            return [0, 1, 2, 3].map(|side| bounds[side] + size(bounds)[side % 2] * cut_normal(0.05, rng));
        }
        let [width, height] = match model.filter(|_| rng.bool()) {
            Some(bounds) => size(bounds),
            None => input.map(|side| side * cut_normal(0.5, rng).abs()),
        };
        let [x, y] = input.map(|side| side * rng.f64());
        [x - width / 2.0, y - height / 2.0, x + width / 2.0, y + height / 2.0]
    };
    let mut boxes: Vec<_> = (0..count).map(make).collect();
    rng.shuffle(&mut boxes);
    boxes
}
