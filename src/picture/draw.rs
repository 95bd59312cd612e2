use image::{DynamicImage, RgbImage};
use tiny_skia::{FillRule, Path, PathBuilder, Rect, Stroke, Transform};

use super::flatten;
use super::text::{Plate, Typeface, blend};
use crate::{Detection, Labels, Prediction};

/// Light enough for black text.
const COLOURS: [[u8; 3]; 10] = [
    [255, 138, 101],
    [79, 195, 247],
    [255, 213, 79],
    [129, 222, 132],
    [244, 143, 177],
    [77, 226, 208],
    [206, 165, 255],
    [255, 171, 64],
    [212, 235, 87],
    [159, 178, 255],
];
const BLACK: [u8; 3] = [16; 3];
const WHITE: [u8; 3] = [255; 3];

/// The picture with its boxes, labels, masks, skeletons and caption, sized to be legible at any resolution.
///
/// ```
/// # use pix2seq_wgpu::{Model, Options, picture};
/// # let model = Model::load("shapes")?;
/// let photo = picture::open("examples/shapes.png")?;
/// let prediction = model.predict(&photo, &Options::default())?;
/// let drawn = picture::draw(&photo, &prediction, model.file().labels());
/// assert_eq!(drawn.width(), photo.width());
/// # Ok::<(), pix2seq_wgpu::Error>(())
/// ```
pub fn draw(picture: &DynamicImage, prediction: &Prediction, labels: &Labels) -> RgbImage {
    paint(picture, prediction, labels, true)
}

/// Like [`draw`], for annotated objects, which have no scores.
#[cfg(feature = "datasets")]
pub fn draw_truth(picture: &DynamicImage, truth: &Prediction, labels: &Labels) -> RgbImage {
    paint(picture, truth, labels, false)
}

fn paint(picture: &DynamicImage, prediction: &Prediction, labels: &Labels, scores: bool) -> RgbImage {
    let mut canvas = flatten(picture).into_owned();
    let side = (canvas.width() as f32 * canvas.height() as f32).sqrt();
    let (typeface, thickness) = (Typeface::new((side / 34.0).max(11.0)), (side / 300.0).ceil());
    let colour = |detection: &Detection| COLOURS[detection.class_id as usize % COLOURS.len()];

    // Worst first, so that the best ends on top.
    for detection in prediction.detections.iter().rev() {
        for (x, y) in detection.mask.iter().flat_map(|mask| mask.pixels()) {
            blend(&mut canvas, x, y, colour(detection), 0.5);
        }
        outline(&mut canvas, detection.bounds, thickness, colour(detection));
        skeleton(&mut canvas, detection, labels, thickness, colour(detection));
    }
    let mut plates =
        prediction.caption.as_deref().map_or(vec![], |text| caption(&mut canvas, text, &typeface));
    let placed: Vec<_> = prediction
        .detections
        .iter()
        .map(|detection| place(&canvas, detection, scores, &typeface, &mut plates))
        .collect();
    for (detection, (text, plate)) in prediction.detections.iter().zip(placed).rev() {
        typeface.write(&mut canvas, &text, plate, [colour(detection), BLACK]);
    }
    canvas
}

/// Drawn inward, so that a box at the picture's edge still shows.
fn outline(canvas: &mut RgbImage, bounds: [f32; 4], thickness: f32, colour: [u8; 3]) {
    let size = [canvas.width(), canvas.height()];
    let [x0, y0, x1, y1] = [0, 1, 2, 3].map(|i| (bounds[i].round() as u32).min(size[i % 2]));
    let width = thickness as u32;
    for y in y0..y1 {
        let is_edge = y < y0 + width || y + width >= y1;
        let gap = if is_edge || x0 + 2 * width >= x1 { x1..x1 } else { x0 + width..x1 - width };
        (x0..gap.start).chain(gap.end..x1).for_each(|x| blend(canvas, x, y, colour, 1.0));
    }
}

fn skeleton(canvas: &mut RgbImage, detection: &Detection, labels: &Labels, thickness: f32, colour: [u8; 3]) {
    let mut bones = PathBuilder::new();
    for [from, to] in detection.bones(labels) {
        bones.move_to(from.x, from.y);
        bones.line_to(to.x, to.y);
    }
    // Light on dark, so that it shows on any background.
    let bones = bones.finish();
    for (width, colour) in [(1.8 * thickness, BLACK), (0.9 * thickness, WHITE)] {
        fill(
            canvas,
            bones.as_ref().and_then(|bones| bones.stroke(&Stroke { width, ..Stroke::default() }, 1.0)),
            colour,
        );
    }
    for point in &detection.keypoints {
        fill(canvas, PathBuilder::from_circle(point.x, point.y, 2.4 * thickness), BLACK);
        fill(canvas, PathBuilder::from_circle(point.x, point.y, 1.7 * thickness), colour);
    }
}

/// Fills a path with smooth edges, through a coverage mask no larger than the path.
fn fill(canvas: &mut RgbImage, path: Option<Path>, colour: [u8; 3]) -> Option<()> {
    let (path, whole) = (path?, Rect::from_xywh(0.0, 0.0, canvas.width() as f32, canvas.height() as f32)?);
    let area = path.bounds().intersect(&whole)?.round_out()?;
    let mut cover = tiny_skia::Mask::new(area.width(), area.height())?;
    cover.fill_path(
        &path,
        FillRule::Winding,
        true,
        Transform::from_translate(-area.x() as f32, -area.y() as f32),
    );
    for (index, &cover) in (0..).zip(cover.data()).filter(|(_, cover)| **cover > 0) {
        let (x, y) = (area.x() as u32 + index % area.width(), area.y() as u32 + index / area.width());
        blend(canvas, x, y, colour, f32::from(cover) / 255.0);
    }
    Some(())
}

/// A label's text and plate: above the box if there is room, and clear of the `taken` plates if it can be.
fn place(
    canvas: &RgbImage,
    detection: &Detection,
    has_score: bool,
    typeface: &Typeface,
    taken: &mut Vec<Plate>,
) -> (String, Plate) {
    let name = if typeface.can_write(&detection.label) {
        detection.label.clone()
    } else {
        format!("#{}", detection.class_id)
    };
    let full = format!("{name} {:.2}", detection.score);
    let text = if has_score && typeface.width(&full) <= canvas.width() { full } else { name };
    let (width, height) =
        (typeface.width(&text).min(canvas.width()), typeface.line_height().min(canvas.height()));
    let [x0, y0, x1, y1] = detection.bounds.map(|value| value.round() as u32);
    let (above, right) = (y0.saturating_sub(height), x1.saturating_sub(width));
    let corners =
        [(x0, above), (x0, y0), (right, above), (right, y0), (x0, y1), (x0, y1.saturating_sub(height))];
    let plates =
        corners.map(|(x, y)| [x.min(canvas.width() - width), y.min(canvas.height() - height), width, height]);
    let overlap = |a: &Plate, b: &Plate| (0..2).all(|i| a[i] < b[i] + b[i + 2] && b[i] < a[i] + a[i + 2]);
    let plate = plates
        .into_iter()
        .find(|plate| !taken.iter().any(|other| overlap(plate, other)))
        .unwrap_or(plates[0]);
    taken.push(plate);
    (text, plate)
}

/// Wraps the caption along the bottom, and returns the plates that it covers.
fn caption(canvas: &mut RgbImage, text: &str, typeface: &Typeface) -> Vec<Plate> {
    let mut lines: Vec<String> = vec![];
    for word in text.split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < typeface.columns(canvas.width()) => {
                *line += &format!(" {word}")
            }
            _ => lines.push(word.to_owned()),
        }
    }
    let height = typeface.line_height();
    lines.truncate((canvas.height() / height) as usize);
    let top = canvas.height() - lines.len() as u32 * height;
    let plates: Vec<_> =
        (0..lines.len() as u32).map(|line| [0, top + line * height, canvas.width(), height]).collect();
    lines.iter().zip(&plates).for_each(|(line, &plate)| typeface.write(canvas, line, plate, [BLACK, WHITE]));
    plates
}
