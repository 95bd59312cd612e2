//! Which colour each object gets.

use std::collections::{BTreeMap, BTreeSet};

use image::RgbImage;

use crate::Detection;

pub type Colour = [u8; 3];

pub const BLACK: Colour = [16; 3];
pub const WHITE: Colour = [255; 3];

/// The first `BRIGHT` are the easiest to tell apart. The others are for pictures with many classes.
const PALETTE: [Colour; 20] = [
    [255, 110, 90],
    [64, 196, 255],
    [255, 222, 60],
    [96, 226, 104],
    [255, 130, 220],
    [255, 160, 20],
    [80, 245, 220],
    [160, 140, 255],
    [200, 20, 50],
    [30, 80, 230],
    [10, 125, 60],
    [140, 30, 180],
    [240, 240, 240],
    [140, 85, 30],
    [0, 130, 145],
    [205, 255, 150],
    [255, 200, 180],
    [150, 155, 10],
    [30, 40, 110],
    [140, 145, 150],
];
const BRIGHT: usize = 8;

/// Each class's place in the palette, once it has appeared.
#[derive(Clone, Debug, Default)]
pub struct Colours(BTreeMap<u32, usize>);

impl Colours {
    /// A colour for each object. A class has a usual colour, which it gives up only if another class here has it.
    pub fn assign(&mut self, objects: &[Detection]) -> Vec<Colour> {
        let classes: BTreeSet<_> = objects.iter().map(|object| object.class_id).collect();
        let (mut taken, mut displaced) = (BTreeSet::new(), vec![]);
        // Classes that were drawn before choose first.
        let (known, new): (Vec<_>, Vec<_>) =
            classes.into_iter().partition(|class| self.0.contains_key(class));
        for class in known.into_iter().chain(new) {
            if !taken.insert(*self.0.entry(class).or_insert(class as usize % BRIGHT)) {
                displaced.push(class);
            }
        }
        for class in displaced {
            let free = (0..PALETTE.len()).find(|place| !taken.contains(place));
            let place = free.unwrap_or(class as usize % PALETTE.len());
            taken.insert(place);
            self.0.insert(class, place);
        }
        let place = |object: &Detection| object.track_id.map_or(self.0[&object.class_id], |id| id as usize);
        objects.iter().map(|object| PALETTE[place(object) % PALETTE.len()]).collect()
    }
}

/// Black or white, whichever shows better on a colour.
pub fn ink_for(paper: Colour) -> Colour {
    let [red, green, blue] = paper.map(f32::from);
    if 0.3 * red + 0.59 * green + 0.11 * blue > 125.0 { BLACK } else { WHITE }
}

pub fn blend(picture: &mut RgbImage, x: u32, y: u32, colour: Colour, opacity: f32) {
    if let Some(pixel) = picture.get_pixel_mut_checked(x, y) {
        pixel.0 = [0, 1, 2]
            .map(|i| (f32::from(pixel[i]) * (1.0 - opacity) + f32::from(colour[i]) * opacity + 0.5) as u8);
    }
}
