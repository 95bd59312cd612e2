//! From a picture to a model's input, in floating point: rounding to 8 bits would move the logits.

use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::F32x3;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};
use image::{ImageBuffer, Rgb};
use rayon::prelude::*;

const PADDING: f32 = 0.3;
/// Rows that are widened to f32 at a time, so that a large photo is never held that way whole.
const STRIP: usize = 32;

/// An `RgbImage`, or one that borrows its samples.
pub type Rgb8<S> = ImageBuffer<Rgb<u8>, S>;
pub trait Samples: std::ops::Deref<Target = [u8]> + Sync {}
impl<S: std::ops::Deref<Target = [u8]> + Sync> Samples for S {}

/// Part of a picture; both fields are `[x, y]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    pub corner: [u32; 2],
    pub size: [u32; 2],
}

impl Region {
    pub fn of(picture: &Rgb8<impl Samples>) -> Self {
        Self { corner: [0, 0], size: picture.dimensions().into() }
    }
}

/// How a picture lies in a model's input. Each size is `[width, height]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    pub original: [u32; 2],
    pub resized: [u32; 2],
    pub padded: [u32; 2],
}

impl Frame {
    /// Fits a picture of `original` size within an input of `[height, width]`.
    pub fn fitting(original: [u32; 2], [height, width]: [usize; 2]) -> Self {
        let padded = [width as u32, height as u32];
        let scale = (padded[0] as f32 / original[0] as f32).min(padded[1] as f32 / original[1] as f32);
        let resized = [0, 1]
            .map(|axis| ((original[axis] as f32 * scale).round_ties_even() as u32).clamp(1, padded[axis]));
        Self { original, resized, padded }
    }

    /// The padded input's length along an axis, in the picture's pixels.
    pub fn extent(self, axis: usize) -> f64 {
        f64::from(self.padded[axis]) / f64::from(self.resized[axis]) * f64::from(self.original[axis])
    }
}

/// Scales a region to fit `[height, width]`, and pads below and to the right.
pub fn letterbox(picture: &Rgb8<impl Samples>, region: Region, size: [usize; 2]) -> (Vec<f32>, Frame) {
    let frame = Frame::fitting(region.size, size);
    (pad(&resize(picture, region, frame.resized), frame.resized[0] as usize, size), frame)
}

/// Pads rows of `width` pixels to `[height, width]`, below and to the right.
pub fn pad(resized: &[f32], width: usize, size: [usize; 2]) -> Vec<f32> {
    let mut pixels = vec![PADDING; size[0] * size[1] * 3];
    for (out, row) in pixels.chunks_mut(size[1] * 3).zip(resized.chunks(width * 3)) {
        out[..row.len()].copy_from_slice(row);
    }
    pixels
}

/// Bilinear with antialiasing, to `[width, height]` values from 0 to 1.
pub fn resize(picture: &Rgb8<impl Samples>, region: Region, size: [u32; 2]) -> Vec<f32> {
    let ([x, y], [width, height]) = (region.corner.map(|n| n as usize), region.size.map(|n| n as usize));
    let [new_width, new_height] = size.map(|n| n as usize);
    let mut narrowed = vec![0.0; height * new_width * 3];
    narrowed.par_chunks_mut(STRIP * new_width * 3).enumerate().for_each_init(
        Vec::new,
        |strip, (index, out)| {
            let rows = out.len() / (new_width * 3);
            strip.clear();
            for row in (y + index * STRIP..).take(rows) {
                let bytes = &picture.as_raw()[(row * picture.width() as usize + x) * 3..][..width * 3];
                strip.extend(bytes.iter().map(|&byte| f32::from(byte)));
            }
            scale(strip, [width, rows], out, [new_width, rows]);
        },
    );
    let mut resized = vec![0.0; new_height * new_width * 3];
    scale(&narrowed, [new_width, height], &mut resized, [new_width, new_height]);
    resized.iter_mut().for_each(|value| *value /= 255.0);
    resized
}

fn scale(source: &[f32], from: [usize; 2], out: &mut [f32], to: [usize; 2]) {
    const SIZED: &str = "the buffers were sized for these images";
    let source =
        TypedImageRef::<F32x3>::from_buffer(from[0] as u32, from[1] as u32, bytemuck::cast_slice(source))
            .expect(SIZED);
    let mut out = TypedImage::<F32x3>::from_buffer(to[0] as u32, to[1] as u32, bytemuck::cast_slice_mut(out))
        .expect(SIZED);
    let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(FilterType::Bilinear));
    Resizer::new().resize_typed(&source, &mut out, &options).expect(SIZED);
}
