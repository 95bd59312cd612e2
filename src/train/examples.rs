//! Augmented pictures with their sequences, prepared while the device works.
//!
//! A run is one long list of examples, and each depends only on the seed and its place in that list. So a continued
//! run sees what an unbroken one would, whatever the number of threads.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::mpsc::SyncSender;

use fastrand::Rng;
use image::RgbImage;
use rayon::prelude::*;

use super::data::Picture;
use super::recipe::Recipe;
use super::sequence::{Object, Sequences};
use crate::Result;
use crate::error::ensure;
use crate::graph::training::Position;
use crate::picture::{self, Frame, Region, flatten, pad, resize};

/// The most memory for pictures that stay decoded from one use to the next.
const CACHE_BYTES: usize = 1 << 30;

pub struct Example {
    pub pixels: Vec<f32>,
    pub positions: Vec<Position>,
    /// Seeds its dropout.
    pub seed: f32,
}

pub struct Examples<'a> {
    pictures: &'a [Picture],
    recipe: &'a Recipe,
    sequences: Sequences,
    /// For as many of the first pictures as fit.
    cache: Vec<OnceLock<RgbImage>>,
}

/// Unrelated streams of random numbers, one for each list of keys.
fn stream(keys: [u64; 3]) -> Rng {
    Rng::with_seed(keys.iter().fold(0, |seed, key| Rng::with_seed(seed ^ key).u64(..)))
}

impl<'a> Examples<'a> {
    pub fn new(pictures: &'a [Picture], recipe: &'a Recipe, sequences: Sequences) -> Self {
        let (mut examples, mut bytes) = (Self { pictures, recipe, sequences, cache: vec![] }, 0);
        let fits = |picture: &&Picture| {
            bytes += 3 * examples.kept_size(picture).iter().product::<u32>() as usize;
            bytes <= CACHE_BYTES
        };
        examples.cache = pictures.iter().take_while(fits).map(|_| OnceLock::new()).collect();
        examples
    }

    /// Sends the examples of these steps, at most `together` at a time, until nobody listens.
    pub fn send(&self, steps: Range<usize>, together: usize, sender: &SyncSender<Result<Vec<Example>>>) {
        let (batch, count) = (self.recipe.batch, self.pictures.len());
        let shuffled = |epoch: usize| {
            let mut order: Vec<_> = (0..count).collect();
            stream([0, self.recipe.seed, epoch as u64]).shuffle(&mut order);
            order
        };
        let first = steps.start * batch;
        let mut list = (first..).zip((first / count..).flat_map(shuffled).skip(first % count));
        for done in steps.flat_map(|_| (0..batch).step_by(together)) {
            let chosen: Vec<_> = list.by_ref().take(together.min(batch - done)).collect();
            let examples = chosen.into_par_iter().map(|(place, picture)| self.example(place, picture));
            if sender.send(examples.collect()).is_err() {
                return;
            }
        }
    }

    /// The example at this `place` in the run, from the picture with this `index`.
    pub fn example(&self, place: usize, index: usize) -> Result<Example> {
        let (picture, rng) = (&self.pictures[index], &mut stream([1, self.recipe.seed, place as u64]));
        let (pixels, objects) = self.augment(&*self.load(index)?, picture, rng);
        Ok(Example { pixels, positions: self.sequences.build(objects, rng), seed: rng.u32(..1 << 24) as f32 })
    }

    /// The picture's size, or the largest that scale jitter shows it at if that is smaller.
    fn kept_size(&self, picture: &Picture) -> [u32; 2] {
        let largest = self.sequences.size.map(|side| (side as f64 * self.recipe.jitter.end).ceil() as usize);
        let fitted = Frame::fitting(picture.size, largest).resized;
        [0, 1].map(|axis| fitted[axis].min(picture.size[axis]))
    }

    fn load(&self, index: usize) -> Result<Cow<'_, RgbImage>> {
        let (picture, slot) = (&self.pictures[index], self.cache.get(index));
        if let Some(cached) = slot.and_then(OnceLock::get) {
            return Ok(Cow::Borrowed(cached));
        }
        let whole = picture::open(&picture.path)?;
        let (whole, [width, height]) = (flatten(&whole), self.kept_size(picture));
        let is_unchanged = Region::of(&whole).size == picture.size;
        ensure!(
            is_unchanged,
            Picture,
            "{}: its size has changed since training began",
            picture.path.display()
        );
        let kept = match [width, height] == picture.size {
            true => whole.into_owned(),
            false => {
                let values = resize(&whole, Region::of(&whole), [width, height]);
                let bytes = values.iter().map(|value| (255.0 * value + 0.5) as u8).collect();
                RgbImage::from_raw(width, height, bytes).expect("there are three values for each pixel")
            }
        };
        // Decoding is not done under the slot's lock: it uses rayon, which may start this same picture on this thread.
        Ok(match slot {
            Some(slot) => Cow::Borrowed(slot.get_or_init(|| kept)),
            None => Cow::Owned(kept),
        })
    }

    /// Scales, crops, flips and pads. Gives the model's input, and the objects that are left, in its pixels.
    fn augment(&self, image: &RgbImage, picture: &Picture, rng: &mut Rng) -> (Vec<f32>, Vec<Object>) {
        let (jitter, size, whole) = (&self.recipe.jitter, self.sequences.size, Region::of(image).size);
        let (input, source) = ([size[1] as f64, size[0] as f64], whole.map(f64::from));
        let fit = (input[0] / source[0]).min(input[1] / source[1]);
        let scale = fit * (jitter.start + rng.f64() * (jitter.end - jitter.start));

        // The crop is chosen in the source, so that only what survives it is resized.
        let cropped = [0, 1].map(|axis| ((input[axis] / scale).round() as u32).clamp(1, whole[axis]));
        let corner = [0, 1].map(|axis| rng.u32(0..=whole[axis] - cropped[axis]));
        let shown = [0, 1].map(|axis| (f64::from(cropped[axis]) * scale).round().clamp(1.0, input[axis]));
        let mut pixels = resize(image, Region { corner, size: cropped }, shown.map(|side| side as u32));
        let is_flipped = rng.bool() && self.recipe.flip;
        if is_flipped {
            pixels.as_chunks_mut::<3>().0.chunks_mut(shown[0] as usize).for_each(<[_]>::reverse);
        }

        let moved = |object: &Object| {
            let [x0, y0, x1, y1] = [0, 1, 2, 3].map(|side| {
                let axis = side % 2;
                let in_source = object.bounds[side] * source[axis] / f64::from(picture.size[axis]);
                ((in_source - f64::from(corner[axis])) / f64::from(cropped[axis])).clamp(0.0, 1.0)
                    * shown[axis]
            });
            let bounds = if is_flipped { [shown[0] - x1, y0, shown[0] - x0, y1] } else { [x0, y0, x1, y1] };
            (x0 < x1 && y0 < y1).then_some(Object { bounds, ..*object })
        };
        (pad(&pixels, shown[0] as usize, size), picture.objects.iter().filter_map(moved).collect())
    }
}
