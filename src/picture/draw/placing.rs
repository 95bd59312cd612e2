//! Finds room for labels. Each touches its box's corner and hides neither another label nor much of another object.
//! One that cannot is made smaller, then shorter, and at last left out.

use super::LEAST_TEXT;
use super::text::{Plate, Typeface};
use crate::Detection;

/// The most of the picture that labels may cover together.
const PICTURE_SHARE: f32 = 0.1;
/// The most of an object's box that one label may cover.
const OBJECT_SHARE: f32 = 0.2;
/// A label that is wider than its box may be this much of the picture's width.
const OVERHANG_SHARE: f32 = 0.3;

pub struct Label {
    /// Its place among the objects.
    pub object: usize,
    pub text: String,
    pub typeface: Typeface,
    pub plate: Plate,
}

/// Labels for as many objects as have room, which come best first. `size` is the picture's.
pub fn place(objects: &[Detection], size: [u32; 2], largest_text: f32, scores: bool) -> Vec<Label> {
    let boxes: Vec<_> = objects.iter().map(|object| plate_of(object.bounds, size)).collect();
    let (mut labels, mut room) = (Vec::<Label>::new(), PICTURE_SHARE * area([0, 0, size[0], size[1]]));
    let smallest = (largest_text / 2.0).max(LEAST_TEXT);
    let suited = |own: Plate| (area(own).sqrt() / 5.0).clamp(smallest, largest_text);
    let whole_area = |(object, &own): (&Detection, &Plate)| {
        let typeface = Typeface::new(suited(own));
        area([0, 0, typeface.width(&wordings(object, true)[0]), typeface.line_height()])
    };
    // In a crowd, the first objects' scores would take the room for the others' names.
    let scores = scores && objects.iter().zip(&boxes).map(whole_area).sum::<f32>() <= room;
    for (index, (object, &own)) in objects.iter().zip(&boxes).enumerate() {
        let suited = suited(own);
        let typefaces = [suited, (0.75 * suited).max(smallest)].map(Typeface::new);
        let is_free = |plate: &Plate| {
            let overhangs = plate[2] > own[2];
            let is_spared = |(other, &bounds): (usize, &Plate)| {
                let covered = overlap(*plate, bounds);
                // Over a neighbour, a wide label could be taken for the neighbour's.
                let misleads = || overhangs && other != index && overlap(own, bounds) < 0.9 * area(own);
                covered == 0.0 || (covered <= OBJECT_SHARE * area(bounds) && !misleads())
            };
            area(*plate) <= room
                && (!overhangs || plate[2] as f32 <= OVERHANG_SHARE * size[0] as f32)
                && labels.iter().all(|label| overlap(*plate, label.plate) == 0.0)
                && boxes.iter().enumerate().all(is_spared)
        };
        let label = wordings(object, scores).into_iter().find_map(|text| {
            let (typeface, plate) = typefaces.into_iter().find_map(|typeface| {
                let extent = [typeface.width(&text), typeface.line_height()];
                Some((typeface, positions(own, extent, size).find(is_free)?))
            })?;
            Some(Label { object: index, text, typeface, plate })
        });
        room -= label.as_ref().map_or(0.0, |label| area(label.plate));
        labels.extend(label);
    }
    labels
}

/// What a label can say, from the longest to the shortest.
fn wordings(object: &Detection, scores: bool) -> Vec<String> {
    let name = match Typeface::can_write(&object.label) {
        true => object.label.clone(),
        false => format!("#{}", object.class_id),
    };
    let (whole, short) = match object.track_id {
        Some(id) => (format!("{id} {name}"), vec![id.to_string()]),
        None => {
            let lengths = [12, 7, 4].into_iter().filter(|length| length + 1 < name.chars().count());
            let start = |length| String::from_iter(name.chars().take(length)).trim_end().to_owned() + "…";
            (name.clone(), lengths.map(start).collect())
        }
    };
    scores.then(|| format!("{whole} {:.2}", object.score)).into_iter().chain([whole]).chain(short).collect()
}

/// Plates of this extent that lie within the picture, at a box's corners: above it, inside it, then below it.
fn positions(own: Plate, [width, height]: [u32; 2], size: [u32; 2]) -> impl Iterator<Item = Plate> {
    let [x, y, right, bottom] = [own[0], own[1], own[0] + own[2], own[1] + own[3]];
    let columns = [Some(x), right.checked_sub(width).filter(|_| width > own[2])];
    let rows = [y.checked_sub(height), Some(y), Some(bottom), bottom.checked_sub(height)];
    let corners =
        rows.into_iter().flatten().flat_map(move |y| columns.into_iter().flatten().map(move |x| (x, y)));
    corners
        .filter(move |(x, y)| x + width <= size[0] && y + height <= size[1])
        .map(move |(x, y)| [x, y, width, height])
}

fn plate_of(bounds: [f32; 4], size: [u32; 2]) -> Plate {
    let [x0, y0, x1, y1] = [0, 1, 2, 3].map(|i| (bounds[i].round() as u32).min(size[i % 2]));
    [x0, y0, x1.saturating_sub(x0), y1.saturating_sub(y0)]
}

fn area(plate: Plate) -> f32 {
    plate[2] as f32 * plate[3] as f32
}

fn overlap(a: Plate, b: Plate) -> f32 {
    let shared = |i: usize| (a[i] + a[i + 2]).min(b[i] + b[i + 2]).saturating_sub(a[i].max(b[i])) as f32;
    shared(0) * shared(1)
}
