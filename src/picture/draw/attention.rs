//! Draws where the model looked.

use image::{DynamicImage, Rgb, RgbImage, Rgba, RgbaImage};

use super::colours::{BLACK, Colour, WHITE, blend};
use super::shapes::outline;
use super::text::Typeface;
use crate::picture::{Frame, Region, flatten, resize};
use crate::{AttentionMap, AttentionMaps, Prediction};

/// From no weight to a map's greatest. Each is brighter than the last, so the order also shows without colour.
const HEAT: [Colour; 5] = [[8, 6, 30], [95, 25, 125], [205, 55, 85], [250, 150, 30], [255, 250, 190]];
/// Leaves enough of the picture to tell what lies under the heat.
const OPACITY: u8 = 190;
/// The longer side of each of the sheet's pictures, and the space around them, in pixels.
const TILE: usize = 240;
const GAP: u32 = 8;
const FIELDS: [&str; 5] = ["ymin", "xmin", "ymax", "xmax", "class"];

/// One of the `attention`'s maps as a translucent layer to lay over its picture, whose `[width, height]` is given. The
/// layer has the picture's shape, at 240 pixels on its longer side. The map's greatest weight is the brightest.
pub fn heat(attention: &AttentionMaps, map: &AttentionMap, picture_size: [u32; 2]) -> RgbaImage {
    let (size, grid) = (tile_size(picture_size), [attention.columns, attention.rows]);
    let greatest = map.weights.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
    // Where a pixel's centre lies along an axis, counted in cells from the first cell's centre.
    let place = |axis: usize, pixel: u32| {
        let in_picture = (pixel as f32 + 0.5) / size[axis] as f32 * picture_size[axis] as f32;
        between(in_picture / attention.cell_size[axis] - 0.5, grid[axis])
    };
    RgbaImage::from_fn(size[0], size[1], |x, y| {
        let along = |row: usize| mix(place(0, x), |column| map.weights[row * grid[0] + column]);
        let level = between(mix(place(1, y), along) / greatest * (HEAT.len() - 1) as f32, HEAT.len());
        let [red, green, blue] = [0, 1, 2].map(|i| mix(level, |step| HEAT[step][i].into()).round() as u8);
        Rgba([red, green, blue, OPACITY])
    })
}

/// The two of `count` whole places that lie around a position, and how far it is toward the second.
fn between(position: f32, count: usize) -> ([usize; 2], f32) {
    let position = position.clamp(0.0, (count - 1) as f32);
    ([position.floor() as usize, position.ceil() as usize], position.fract())
}

fn mix(([first, second], share): ([usize; 2], f32), value: impl Fn(usize) -> f32) -> f32 {
    value(first) * (1.0 - share) + value(second) * share
}

fn tile_size(picture_size: [u32; 2]) -> [u32; 2] {
    Frame::fitting(picture_size, [TILE; 2]).resized
}

/// A row for each object, in the model's order, with the [`heat`] of each of its five tokens over the picture. Under
/// each is the token and its probability. Objects whose tokens are not among the `attention`'s are left out.
pub fn attention_sheet(
    picture: &DynamicImage,
    prediction: &Prediction,
    attention: &AttentionMaps,
) -> RgbImage {
    let picture = flatten(picture);
    let picture_size: [u32; 2] = picture.dimensions().into();
    let (size @ [width, height], typeface) = (tile_size(picture_size), Typeface::new(15.0));
    let small = resize(&picture, Region::of(&picture), size);
    let small = small.into_iter().map(|value| (255.0 * value).round() as u8).collect();
    let small = RgbImage::from_raw(width, height, small).expect("it was resized to this");

    let known = attention.maps.len().min(prediction.probabilities.len()) / FIELDS.len();
    let mut objects = Vec::from_iter(prediction.detections.iter().filter(|object| object.index < known));
    objects.sort_by_key(|object| object.index);
    let line = typeface.line_height();
    let (column_step, row_step) = (TILE as u32 + GAP, height + line + 2 * GAP);
    let sheet_height = (GAP + objects.len() as u32 * row_step).max(line + 2 * GAP);
    let mut sheet = RgbImage::from_pixel(GAP + FIELDS.len() as u32 * column_step, sheet_height, Rgb(BLACK));
    if objects.is_empty() {
        typeface.write(&mut sheet, "no objects", [GAP, GAP, column_step, line], [BLACK, WHITE]);
    }

    for (top, object) in (GAP..).step_by(row_step as usize).zip(objects) {
        let bounds = [0, 1, 2, 3].map(|i| object.bounds[i] * size[i % 2] as f32 / picture_size[i % 2] as f32);
        for (left, (offset, field)) in (GAP..).step_by(column_step as usize).zip(FIELDS.iter().enumerate()) {
            let position = FIELDS.len() * object.index + offset;
            let (map, mut tile) = (&attention.maps[position], small.clone());
            for (x, y, &Rgba([red, green, blue, alpha])) in
                heat(attention, map, picture_size).enumerate_pixels()
            {
                blend(&mut tile, x, y, [red, green, blue], f32::from(alpha) / 255.0);
            }
            outline(&mut tile, bounds, 1.0, WHITE);
            image::imageops::replace(&mut sheet, &tile, left.into(), top.into());

            let token = if Typeface::can_write(&map.text) { &map.text } else { &format!("#{}", map.token) };
            let (name, chance) =
                (format!("{field} {token}"), format!("(p {:.2})", prediction.probabilities[position]));
            // A long name is cut short to leave room for the probability.
            let (below, chance_width) = (top + height + GAP / 2, typeface.width(&chance));
            let name_width = typeface.width(&name).min(TILE as u32 - chance_width);
            typeface.write(&mut sheet, &name, [left, below, name_width, line], [BLACK, WHITE]);
            typeface.write(
                &mut sheet,
                &chance,
                [left + name_width, below, chance_width, line],
                [BLACK, WHITE],
            );
        }
    }
    sheet
}
