//! Draws what was found over its picture.

mod attention;
mod colours;
mod placing;
mod shapes;
mod text;

use image::{DynamicImage, Rgb, RgbImage};

use super::flatten;
use crate::{Labels, Prediction};
pub use attention::{attention_sheet, heat};
use colours::{BLACK, Colours, WHITE, blend, ink_for};
use text::Typeface;

/// The smallest text that can be read, in pixels.
const LEAST_TEXT: f32 = 10.0;

/// What to draw. Start from the default, and set what differs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Style {
    /// Draws no text on the objects.
    pub hide_labels: bool,
    /// Leaves the scores out of the labels.
    pub hide_scores: bool,
    /// The boxes' lines, in pixels. By default they suit the picture and the box.
    pub line_width: Option<u32>,
    /// Gives the caption this many lines whatever its length, so that a video's frames are all of one size.
    pub caption_lines: Option<u32>,
}

/// The picture with its boxes, labels, masks and skeletons, sized to be legible at any resolution. A caption makes it
/// taller, since it goes in a band below.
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
    Painter::default().draw(picture, prediction, labels)
}

/// Draws in a [`Style`]. It remembers each class's colour, so use one for all the frames of a video.
#[derive(Clone, Debug, Default)]
pub struct Painter {
    /// It can change between pictures.
    pub style: Style,
    colours: Colours,
}

impl Painter {
    /// One that has given out no colours yet.
    pub fn new(style: Style) -> Self {
        Self { style, colours: Colours::default() }
    }

    /// Like [`draw`]. A tracked object has its track's colour.
    pub fn draw(&mut self, picture: &DynamicImage, prediction: &Prediction, labels: &Labels) -> RgbImage {
        self.draw_on(flatten(picture).into_owned(), prediction, labels)
    }

    /// Like [`Painter::draw`], without a copy of the pixels.
    pub fn draw_on(&mut self, mut canvas: RgbImage, prediction: &Prediction, labels: &Labels) -> RgbImage {
        let (objects, side) = (&prediction.detections, apparent_side(&canvas));
        let (colours, text_size) = (self.colours.assign(objects), (side / 36.0).max(LEAST_TEXT));

        // Worst first, so that the best ends on top.
        for (object, &colour) in objects.iter().zip(&colours).rev() {
            for (x, y) in object.mask.iter().flat_map(|mask| mask.pixels()) {
                blend(&mut canvas, x, y, colour, 0.5);
            }
            let [x0, y0, x1, y1] = object.bounds;
            let suited = (side / 320.0).min((x1 - x0).min(y1 - y0) / 12.0).ceil();
            let thickness = self.style.line_width.map_or(suited, |width| (width as f32).min(side)).max(1.0);
            shapes::outline(&mut canvas, object.bounds, thickness, colour);
            shapes::skeleton(&mut canvas, object, labels, thickness, colour);
        }
        if !self.style.hide_labels {
            let size = canvas.dimensions().into();
            for label in placing::place(objects, size, text_size, !self.style.hide_scores) {
                let colour = colours[label.object];
                label.typeface.write(&mut canvas, &label.text, label.plate, [colour, ink_for(colour)]);
            }
        }
        match &prediction.caption {
            Some(text) => with_caption(canvas, text, &Typeface::new(text_size), self.style.caption_lines),
            None => canvas,
        }
    }
}

/// The side of a square that looks as large as the picture. A panorama is viewed by its height, so its length counts
/// only up to twice that.
fn apparent_side(canvas: &RgbImage) -> f32 {
    let (short, long) =
        (canvas.width().min(canvas.height()) as f32, canvas.width().max(canvas.height()) as f32);
    (short * long.min(2.0 * short)).sqrt()
}

fn with_caption(canvas: RgbImage, text: &str, typeface: &Typeface, lines: Option<u32>) -> RgbImage {
    let ((width, top), line_height) = (canvas.dimensions(), typeface.line_height());
    let wrapped = typeface.wrap(text, width, lines.map_or(usize::MAX, |lines| lines as usize));
    let margin = line_height / 4;
    let height = top + lines.unwrap_or(wrapped.len() as u32) * line_height + 2 * margin;
    let mut taller = RgbImage::from_pixel(width, height, Rgb(BLACK));
    (*taller)[..canvas.len()].copy_from_slice(&canvas);
    for (index, line) in (0..).zip(&wrapped) {
        let plate = [0, top + margin + index * line_height, width, line_height];
        typeface.write(&mut taller, line, plate, [BLACK, WHITE]);
    }
    taller
}
