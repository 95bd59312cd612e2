//! Labels: text on a coloured plate, kept inside the picture.

use ab_glyph::{Font, FontRef, ScaleFont};
use image::RgbImage;

/// A rectangle as `[x, y, width, height]`.
pub type Plate = [u32; 4];

pub struct Typeface {
    font: FontRef<'static>,
    size: f32,
}

pub fn blend(picture: &mut RgbImage, x: u32, y: u32, colour: [u8; 3], opacity: f32) {
    if let Some(pixel) = picture.get_pixel_mut_checked(x, y) {
        pixel.0 = [0, 1, 2]
            .map(|i| (f32::from(pixel[i]) * (1.0 - opacity) + f32::from(colour[i]) * opacity + 0.5) as u8);
    }
}

impl Typeface {
    pub fn new(size: f32) -> Self {
        Self {
            font: FontRef::try_from_slice(epaint_default_fonts::HACK_REGULAR).expect("a valid font"),
            size,
        }
    }

    /// The font is monospaced.
    fn advance(&self) -> f32 {
        self.font.as_scaled(self.size).h_advance(self.font.glyph_id('0')).round()
    }

    pub fn can_write(&self, text: &str) -> bool {
        text.chars().all(|character| self.font.glyph_id(character).0 != 0)
    }

    pub fn line_height(&self) -> u32 {
        (1.15 * self.size).ceil() as u32
    }

    /// The characters that fit on a plate of this width.
    pub fn columns(&self, width: u32) -> usize {
        ((width as f32 / self.advance() - 0.6) as usize).max(1)
    }

    pub fn width(&self, text: &str) -> u32 {
        ((text.chars().count() as f32 + 0.6) * self.advance()) as u32
    }

    pub fn write(
        &self,
        picture: &mut RgbImage,
        text: &str,
        [x, y, width, height]: Plate,
        [paper, ink]: [[u8; 3]; 2],
    ) {
        for row in y..y + height {
            (x..x + width).for_each(|column| blend(picture, column, row, paper, 1.0));
        }
        let baseline = (y as f32 + 0.075 * self.size + self.font.as_scaled(self.size).ascent()).round();
        for (index, character) in text.chars().take(self.columns(width + 1)).enumerate() {
            let left = (x as f32 + (index as f32 + 0.3) * self.advance()).round();
            let glyph = self.font.glyph_id(character).with_scale_and_position(self.size, (left, baseline));
            let Some(outline) = self.font.outline_glyph(glyph) else { continue };
            let corner = outline.px_bounds().min;
            // The square root thickens thin strokes, which small text needs.
            outline.draw(|dx, dy, cover| {
                blend(picture, corner.x as u32 + dx, corner.y as u32 + dy, ink, cover.clamp(0.0, 1.0).sqrt())
            });
        }
    }
}
