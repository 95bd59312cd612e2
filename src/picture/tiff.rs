//! The TIFFs that `image` cannot read: those with a palette, and grey ones with alpha.

use std::io::{Cursor, Read, Seek};

use image::metadata::Orientation;
use image::{DynamicImage, ImageBuffer, ImageFormat, Rgb, RgbImage};
use tiff::decoder::{Decoder, DecodingResult, Limits};
use tiff::tags::{PhotometricInterpretation, Tag};
use tiff::{ColorType, TiffError};

use super::decode::{MAX_BYTES, Stored, check_size, undecodable, unsupported_kind};
use crate::{Error, Result};

const PALETTE: u16 = PhotometricInterpretation::RGBPalette.to_u16();
const GREY: u16 = PhotometricInterpretation::BlackIsZero.to_u16();

pub fn is_big(bytes: &[u8]) -> bool {
    bytes.starts_with(b"II+\0\x08\0") || bytes.starts_with(b"MM\0+\0\x08")
}

fn failed(error: TiffError) -> Error {
    match error {
        TiffError::UnsupportedError(kind) => unsupported_kind(ImageFormat::Tiff, kind),
        other => undecodable(ImageFormat::Tiff, other),
    }
}

fn number(decoder: &mut Decoder<impl Read + Seek>, tag: Tag) -> Option<u16> {
    decoder.find_tag_unsigned_vec(tag).ok()??.first().copied()
}

fn start<R: Read + Seek>(file: R) -> Result<(Decoder<R>, (u32, u32), Orientation)> {
    let mut limits = Limits::default();
    (limits.decoding_buffer_size, limits.intermediate_buffer_size) = (MAX_BYTES as usize, MAX_BYTES as usize);
    let mut decoder = Decoder::new(file).map_err(failed)?.with_limits(limits);
    let size = decoder.dimensions().map_err(failed)?;
    check_size(size)?;
    let orientation =
        number(&mut decoder, Tag::Orientation).and_then(|tag| Orientation::from_exif(tag as u8));
    Ok((decoder, size, orientation.unwrap_or(Orientation::NoTransforms)))
}

/// The stored size, the orientation, and the bytes of one pixel.
pub fn header(file: impl Read + Seek) -> Result<((u32, u32), Orientation, usize)> {
    let (mut decoder, size, orientation) = start(file)?;
    let [bits, samples] = [Tag::BitsPerSample, Tag::SamplesPerPixel]
        .map(|tag| usize::from(number(&mut decoder, tag).unwrap_or(1)));
    Ok((size, orientation, (bits * samples).div_ceil(8)))
}

pub fn profile(bytes: &[u8]) -> Option<Vec<u8>> {
    Decoder::new(Cursor::new(bytes)).ok()?.get_tag_u8_vec(Tag::IccProfile).ok()
}

pub fn needs_own_decoding(bytes: &[u8]) -> bool {
    Decoder::new(Cursor::new(bytes)).is_ok_and(|mut decoder| {
        let kind =
            [Tag::PhotometricInterpretation, Tag::SamplesPerPixel].map(|tag| number(&mut decoder, tag));
        matches!(kind, [Some(PALETTE), _] | [Some(GREY), Some(2)])
    })
}

pub fn decode(bytes: &[u8]) -> Result<Stored> {
    let (mut decoder, size, orientation) = start(Cursor::new(bytes))?;
    let pixels = match number(&mut decoder, Tag::PhotometricInterpretation) {
        Some(PALETTE) => {
            let colours = decoder.get_tag_u16_vec(Tag::ColorMap).map_err(failed)?;
            let directory = decoder.ifd_pointer().map_or(0, |pointer| pointer.0 as usize);
            let grey = relabelled_as_grey(bytes, directory).ok_or_else(damaged)?;
            look_up(start(Cursor::new(grey))?.0, size, &colours)?.into()
        }
        _ => grey_with_alpha(decoder, size)?,
    };
    Ok(Stored { pixels, orientation, profile: profile(bytes) })
}

fn damaged() -> Error {
    undecodable(ImageFormat::Tiff, "its tags do not fit its pixels")
}

/// The decoder refuses a palette, but reads the same indices if the file calls them greys.
fn relabelled_as_grey(bytes: &[u8], directory: usize) -> Option<Vec<u8>> {
    let encoded =
        |value: u16| if bytes.starts_with(b"II") { value.to_le_bytes() } else { value.to_be_bytes() };
    // A directory is a count, and then entries of a tag, a type, a count and a value.
    let (count_bytes, entry_bytes, value_at) = if is_big(bytes) { (8, 20, 12) } else { (2, 12, 8) };
    let (mut copy, tag) = (bytes.to_vec(), encoded(Tag::PhotometricInterpretation.to_u16()));
    let mut entries = copy.get_mut(directory + count_bytes..)?.chunks_exact_mut(entry_bytes);
    let value =
        entries.find(|entry| entry.starts_with(&tag))?[value_at..].iter_mut().find(|byte| **byte != 0)?;
    *value = GREY as u8;
    Some(copy)
}

/// `colours` has all the reds, then the greens, then the blues.
fn look_up(
    mut indices: Decoder<Cursor<Vec<u8>>>,
    (width, height): (u32, u32),
    colours: &[u16],
) -> Result<RgbImage> {
    let bits = match indices.colortype().map_err(failed)? {
        ColorType::Gray(bits @ (1 | 2 | 4 | 8 | 16)) => usize::from(bits),
        other => return Err(unsupported_kind(ImageFormat::Tiff, format!("a palette of {other:?}"))),
    };
    let (count, row_bytes) = (1 << bits, (width as usize * bits).div_ceil(8));
    if colours.len() < 3 * count {
        return Err(damaged());
    }
    // Entries have 16 bits, but some writers fill in 8.
    let shift = if colours.iter().all(|&value| value < 256) { 0 } else { 8 };
    let colour =
        |index: usize| Rgb([0, 1, 2].map(|channel| (colours[channel * count + index] >> shift) as u8));
    match indices.read_image().map_err(failed)? {
        DecodingResult::U8(packed) => Ok(RgbImage::from_fn(width, height, |x, y| {
            let bit = x as usize * bits;
            colour(
                usize::from(packed[y as usize * row_bytes + bit / 8] >> (8 - bits - bit % 8)) & (count - 1),
            )
        })),
        DecodingResult::U16(wide) => {
            Ok(RgbImage::from_fn(width, height, |x, y| colour(wide[(y * width + x) as usize].into())))
        }
        _ => Err(damaged()),
    }
}

fn grey_with_alpha(mut decoder: Decoder<Cursor<&[u8]>>, (width, height): (u32, u32)) -> Result<DynamicImage> {
    // 1 is alpha that the greys were multiplied by, 2 is plain alpha, and 0 is a band of something else.
    let extra = number(&mut decoder, Tag::ExtraSamples).unwrap_or(2);
    let mut samples = DecodingResult::U8(vec![]);
    let is_planar = decoder.read_image_to_buffer(&mut samples).map_err(failed)?.planes > 1;
    let layout = (is_planar, extra);
    match (decoder.colortype().map_err(failed)?.bit_depth(), samples) {
        (8, DecodingResult::U8(samples)) => {
            ImageBuffer::from_raw(width, height, pairs(&samples, u8::MAX, layout))
                .map(DynamicImage::ImageLumaA8)
        }
        (16, DecodingResult::U16(samples)) => {
            ImageBuffer::from_raw(width, height, pairs(&samples, u16::MAX, layout))
                .map(DynamicImage::ImageLumaA16)
        }
        (bits, _) => return Err(unsupported_kind(ImageFormat::Tiff, format!("two bands of {bits} bits"))),
    }
    .ok_or_else(damaged)
}

/// Each pixel's grey and its plain alpha.
fn pairs<T: Copy + Into<u32> + TryFrom<u32>>(
    samples: &[T],
    opaque: T,
    (is_planar, extra): (bool, u16),
) -> Vec<T> {
    let count = samples.len() / 2;
    let pair = |index: usize| {
        let [grey, alpha] =
            if is_planar { [index, count + index] } else { [2 * index, 2 * index + 1] }.map(|at| samples[at]);
        match extra {
            0 => [grey, opaque],
            1 => [T::try_from(grey.into() * opaque.into() / alpha.into().max(1)).unwrap_or(opaque), alpha],
            _ => [grey, alpha],
        }
    };
    (0..count).flat_map(pair).collect()
}
