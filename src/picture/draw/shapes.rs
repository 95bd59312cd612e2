//! Boxes and skeletons.

use image::RgbImage;
use tiny_skia::{FillRule, Path, PathBuilder, Rect, Stroke, Transform};

use super::colours::{BLACK, WHITE, blend};
use crate::{Detection, Labels};

/// Drawn inward, so that a box at the picture's edge still shows.
pub fn outline(canvas: &mut RgbImage, bounds: [f32; 4], thickness: f32, colour: [u8; 3]) {
    let size = [canvas.width(), canvas.height()];
    let [x0, y0, x1, y1] = [0, 1, 2, 3].map(|i| (bounds[i].round() as u32).min(size[i % 2]));
    let width = thickness as u32;
    for y in y0..y1 {
        let is_edge = y < y0 + width || y + width >= y1;
        let gap = if is_edge || x0 + 2 * width >= x1 { x1..x1 } else { x0 + width..x1 - width };
        (x0..gap.start).chain(gap.end..x1).for_each(|x| blend(canvas, x, y, colour, 1.0));
    }
}

pub fn skeleton(
    canvas: &mut RgbImage,
    detection: &Detection,
    labels: &Labels,
    thickness: f32,
    colour: [u8; 3],
) {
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
