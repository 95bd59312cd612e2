//! Text on a coloured plate.

use std::sync::LazyLock;

use ab_glyph::{Font, FontRef, ScaleFont};
use image::RgbImage;

use super::colours::blend;

/// A rectangle as `[x, y, width, height]`.
pub type Plate = [u32; 4];

static FONT: LazyLock<FontRef> =
    LazyLock::new(|| FontRef::try_from_slice(epaint_default_fonts::HACK_REGULAR).expect("a valid font"));

#[derive(Clone, Copy)]
pub struct Typeface {
    size: f32,
}

impl Typeface {
    pub fn new(size: f32) -> Self {
        Self { size }
    }

    /// The font is monospaced.
    fn advance(&self) -> f32 {
        FONT.as_scaled(self.size).h_advance(FONT.glyph_id('0')).round()
    }

    pub fn can_write(text: &str) -> bool {
        text.chars().all(|character| FONT.glyph_id(character).0 != 0)
    }

    pub fn line_height(&self) -> u32 {
        (1.15 * self.size).ceil() as u32
    }

    /// The characters that fit on a plate of this width.
    fn columns(&self, width: u32) -> usize {
        ((width as f32 / self.advance() - 0.6) as usize).max(1)
    }

    pub fn width(&self, text: &str) -> u32 {
        ((text.chars().count() as f32 + 0.6) * self.advance()) as u32
    }

    /// Breaks text into at most `most` lines of this width. An ellipsis stands for what is left over.
    pub fn wrap(&self, text: &str, width: u32, most: usize) -> Vec<String> {
        let (mut lines, columns) = (Vec::<Vec<char>>::new(), self.columns(width));
        for word in text.split_whitespace().map(|word| Vec::from_iter(word.chars())) {
            match lines.last_mut() {
                Some(line) if line.len() + word.len() < columns => line.extend([' '].iter().chain(&word)),
                _ => lines.extend(word.chunks(columns).map(<[char]>::to_vec)),
            }
        }
        let is_cut = lines.len() > most;
        lines.truncate(most);
        if let Some(last) = lines.last_mut().filter(|_| is_cut) {
            last.truncate(columns - 1);
            last.push('…');
        }
        lines.into_iter().map(String::from_iter).collect()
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
        let baseline = (y as f32 + 0.075 * self.size + FONT.as_scaled(self.size).ascent()).round();
        for (index, character) in text.chars().take(self.columns(width + 1)).enumerate() {
            let left = (x as f32 + (index as f32 + 0.3) * self.advance()).round();
            let glyph = FONT.glyph_id(character).with_scale_and_position(self.size, (left, baseline));
            let Some(outline) = FONT.outline_glyph(glyph) else { continue };
            let corner = outline.px_bounds().min;
            // The square root thickens thin strokes, which small text needs.
            outline.draw(|dx, dy, cover| {
                blend(picture, corner.x as u32 + dx, corner.y as u32 + dy, ink, cover.clamp(0.0, 1.0).sqrt())
            });
        }
    }
}
