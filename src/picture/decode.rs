//! From a file's bytes to an upright picture.

use std::io::{BufRead, Cursor, Seek};

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader};

use super::depth::{bits_used, flatten};
use super::{jpeg, tiff};
use crate::error::ensure;
use crate::{Error, Result};

/// Larger pictures are refused from their headers.
pub const MAX_PIXELS: u64 = 250_000_000;
/// The largest picture at 16-bit RGBA, uncompressed, with room to spare.
pub(super) const MAX_BYTES: u64 = 9 * MAX_PIXELS;

const CONVERT: &str = "convert it first, as with `magick INPUT photo.jpg`";
const FORMATS: &str = "JPEG, PNG, WebP, TIFF, BMP, GIF or PPM";

/// A decoded picture, with what it takes to save it again.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Picture {
    /// Upright 8-bit RGB, with transparency over white.
    pub pixels: DynamicImage,
    /// That of its file.
    pub format: ImageFormat,
    /// Its ICC profile, if it has one for RGB.
    pub profile: Option<Vec<u8>>,
    /// For a 16-bit file that uses only its low 8, 10, 12 or 14 bits: how many. They were stretched to full range.
    pub bits_used: Option<u8>,
}

/// A picture as its file stores it.
pub(super) struct Stored {
    pub pixels: DynamicImage,
    pub orientation: Orientation,
    pub profile: Option<Vec<u8>>,
}

impl Picture {
    /// Decodes JPEG, PNG, WebP, TIFF, BMP, GIF or PPM, by content.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let format = format_of(bytes)?;
        let Stored { pixels, orientation, profile } = match format {
            ImageFormat::Jpeg => jpeg::decode(bytes)?,
            ImageFormat::Tiff if tiff::needs_own_decoding(bytes) => tiff::decode(bytes)?,
            _ => decode_other(bytes, format)?,
        };
        let mut picture = Self::from(pixels);
        picture.pixels.apply_orientation(orientation);
        // A profile for grey or for inks does not describe these pixels any more.
        let profile = profile.filter(|profile| profile.get(16..20) == Some(b"RGB "));
        Ok(Self { format, profile, ..picture })
    }
}

impl From<DynamicImage> for Picture {
    fn from(pixels: DynamicImage) -> Self {
        let bits_used = bits_used(&pixels);
        let pixels = if pixels.as_rgb8().is_some() { pixels } else { flatten(&pixels).into_owned().into() };
        Self { pixels, format: ImageFormat::Png, profile: None, bits_used }
    }
}

/// The pixels of [`Picture::decode`].
pub fn decode(bytes: &[u8]) -> Result<DynamicImage> {
    Ok(Picture::decode(bytes)?.pixels)
}

pub(super) fn format_of(bytes: &[u8]) -> Result<ImageFormat> {
    let known = image::guess_format(bytes).ok().filter(ImageFormat::reading_enabled);
    known.or(tiff::is_big(bytes).then_some(ImageFormat::Tiff)).ok_or_else(|| unsupported(bytes))
}

fn unsupported(bytes: &[u8]) -> Error {
    Error::Picture(match infer::get(bytes).map(|kind| kind.extension().to_uppercase()).as_deref() {
        Some(name @ ("HEIF" | "AVIF")) => {
            let name = name.replace("HEIF", "HEIC/HEIF");
            format!("{name} is not supported; {CONVERT}")
        }
        Some(name) => format!("{name} is not supported; use {FORMATS}"),
        None if bytes.is_empty() => "the file is empty".to_owned(),
        None => format!("not in a supported format: {FORMATS}"),
    })
}

pub(super) fn undecodable(format: ImageFormat, cause: impl std::fmt::Display) -> Error {
    let (name, cause) = (format!("{format:?}").to_uppercase(), cause.to_string());
    Error::Picture(format!(
        "cannot decode this {name}: {}",
        cause.split_whitespace().collect::<Vec<_>>().join(" ")
    ))
}

pub(super) fn unsupported_kind(format: ImageFormat, kind: impl std::fmt::Display) -> Error {
    undecodable(format, format!("it is of an unsupported kind ({kind}); {CONVERT}"))
}

pub(crate) fn check_size((width, height): (u32, u32)) -> Result<()> {
    let pixels = u64::from(width) * u64::from(height);
    ensure!(pixels > 0, Picture, "the picture has no pixels");
    ensure!(
        pixels <= MAX_PIXELS,
        Picture,
        "{width}×{height} is over the limit of {} megapixels",
        MAX_PIXELS / 1_000_000
    );
    Ok(())
}

fn failure(format: ImageFormat) -> impl FnOnce(ImageError) -> Error {
    move |error| match error {
        ImageError::Unsupported(kind) => unsupported_kind(format, kind),
        other => undecodable(format, other),
    }
}

/// Reads only the header.
pub(super) fn start_decoder<'a>(
    file: impl BufRead + Seek + 'a,
    format: ImageFormat,
) -> Result<(impl ImageDecoder + 'a, Orientation)> {
    let mut reader = ImageReader::with_format(file, format);
    let mut limits = image::Limits::default();
    limits.max_alloc = Some(2 * MAX_BYTES);
    reader.limits(limits);
    let mut decoder = reader.into_decoder().map_err(failure(format))?;
    check_size(decoder.dimensions())?;
    // Some writers keep JPEG's marker before a WebP's EXIF data, which `orientation` does not expect.
    let exif = decoder.exif_metadata().ok().flatten().unwrap_or_default();
    let marked = exif.strip_prefix(b"Exif\0\0").and_then(Orientation::from_exif_chunk);
    let orientation = marked.or(decoder.orientation().ok()).unwrap_or(Orientation::NoTransforms);
    Ok((decoder, orientation))
}

fn decode_other(bytes: &[u8], format: ImageFormat) -> Result<Stored> {
    let (mut decoder, orientation) = start_decoder(Cursor::new(bytes), format)?;
    let profile = match format {
        // `image` limits a tag's size by the picture's, and so loses a small picture's profile.
        ImageFormat::Tiff => tiff::profile(bytes),
        _ => decoder.icc_profile().ok().flatten(),
    };
    Ok(Stored { pixels: DynamicImage::from_decoder(decoder).map_err(failure(format))?, orientation, profile })
}
