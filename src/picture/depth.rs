//! From any kind of pixel to 8-bit RGB.

use std::borrow::Cow;

use image::{DynamicImage, RgbImage};

/// Sensors store 8 to 14 bits in the low end of 16. A viewer shows that as black, and a model finds nothing in it.
pub fn bits_used(picture: &DynamicImage) -> Option<u8> {
    let (samples, colours) = (picture.as_flat_samples_u16()?.samples, colours(picture));
    let pixels = samples.chunks_exact(picture.color().channel_count().into());
    let brightest =
        pixels.fold(0, |bits, pixel| pixel[..colours].iter().fold(bits, |bits, value| bits | value));
    [8, 10, 12, 14].into_iter().find(|bits| brightest > 0 && brightest >> bits == 0)
}

fn colours(picture: &DynamicImage) -> usize {
    if picture.color().has_color() { 3 } else { 1 }
}

/// 8-bit RGB at full range, with transparency over white.
pub fn flatten(picture: &DynamicImage) -> Cow<'_, RgbImage> {
    if let Some(rgb) = picture.as_rgb8() {
        return Cow::Borrowed(rgb);
    }
    if let Some((bits, samples)) = bits_used(picture).zip(picture.as_flat_samples_u16()) {
        return Cow::Owned(stretch(picture, samples.samples, bits));
    }
    if !picture.has_alpha() {
        return Cow::Owned(picture.to_rgb8());
    }
    let rgba = picture.as_rgba8().map_or_else(|| Cow::Owned(picture.to_rgba8()), Cow::Borrowed);
    let mut rgb = RgbImage::new(picture.width(), picture.height());
    for (out, pixel) in rgb.pixels_mut().zip(rgba.pixels()) {
        out.0 = [0, 1, 2].map(|channel| over_white(pixel[channel], pixel[3]));
    }
    Cow::Owned(rgb)
}

fn over_white(value: u8, alpha: u8) -> u8 {
    255 - ((u32::from(255 - value) * u32::from(alpha) + 127) / 255) as u8
}

fn stretch(picture: &DynamicImage, samples: &[u16], bits: u8) -> RgbImage {
    let (channels, colours, top) =
        (picture.color().channel_count().into(), colours(picture), (1 << bits) - 1);
    let narrow =
        |value: u16, top: u16| ((u32::from(value) * 255 + u32::from(top / 2)) / u32::from(top)) as u8;
    let table: Vec<_> = (0..=top).map(|value| narrow(value, top)).collect();
    // Alpha may have been stored at either range.
    let alpha_top = if samples.iter().all(|&value| value <= top) { top } else { u16::MAX };
    let mut rgb = RgbImage::new(picture.width(), picture.height());
    for (out, pixel) in rgb.pixels_mut().zip(samples.chunks_exact(channels)) {
        let alpha = pixel.get(colours).map_or(255, |&alpha| narrow(alpha, alpha_top));
        out.0 =
            [0, 1, 2].map(|channel| over_white(table[usize::from(pixel[channel.min(colours - 1)])], alpha));
    }
    rgb
}
