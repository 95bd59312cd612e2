use std::borrow::Cow;
use std::io::Cursor;

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, RgbImage};
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use crate::error::ensure;
use crate::{Error, Result};

/// Larger pictures are refused from their headers.
pub const MAX_PIXELS: u64 = 250_000_000;
/// The largest picture at 16-bit RGBA, uncompressed, with room to spare.
const MAX_BYTES: u64 = 9 * MAX_PIXELS;

/// Enough of a file to tell its format and, as a rule, its size.
const START_BYTES: u64 = 4096;
const CONVERT: &str = "convert it first, as with `magick INPUT photo.jpg`";

/// Reads a picture's file, for [`decode`]. If its start shows that it will be refused, the rest is not read.
#[cfg(not(target_family = "wasm"))]
pub fn read(path: impl AsRef<std::path::Path>) -> Result<Vec<u8>> {
    use std::io::Read;

    let read = || {
        let (mut file, mut bytes) = (std::fs::File::open(&path)?, vec![]);
        file.by_ref().take(START_BYTES).read_to_end(&mut bytes)?;
        let size = |format| ImageReader::with_format(Cursor::new(&bytes), format).into_dimensions().ok();
        if !format_of(&bytes).is_ok_and(|format| size(format).is_none_or(|size| check_size(size).is_ok())) {
            return Ok(bytes);
        }
        if file.metadata()?.len() > MAX_BYTES {
            return Err(std::io::Error::other("larger than any picture within the pixel limit"));
        }
        file.take(MAX_BYTES).read_to_end(&mut bytes).map(|_| bytes)
    };
    read().map_err(Error::io(path.as_ref()))
}

/// [`read`], then [`decode`].
#[cfg(not(target_family = "wasm"))]
pub fn open(path: impl AsRef<std::path::Path>) -> Result<DynamicImage> {
    decode(&read(&path)?).map_err(|error| Error::Picture(format!("{}: {error}", path.as_ref().display())))
}

/// Whether a file's content is that of some picture, even one in a format that [`decode`] refuses.
#[cfg(not(target_family = "wasm"))]
pub fn is_picture(path: impl AsRef<std::path::Path>) -> bool {
    use std::io::Read;

    let mut start = vec![];
    let is_read =
        std::fs::File::open(path).and_then(|file| file.take(START_BYTES).read_to_end(&mut start)).is_ok();
    // BMP's mark is only "BM", which also starts notes about cars.
    let is_bitmap =
        || ImageReader::with_format(Cursor::new(&start), ImageFormat::Bmp).into_dimensions().is_ok();
    is_read && infer::is_image(&start) && (!infer::image::is_bmp(&start) || is_bitmap())
}

/// Decodes JPEG, PNG, WebP, TIFF, BMP or GIF, by content, to upright 8-bit RGB with transparency over white.
pub fn decode(bytes: &[u8]) -> Result<DynamicImage> {
    let format = format_of(bytes)?;
    let (picture, orientation) =
        if format == ImageFormat::Jpeg { decode_jpeg(bytes) } else { decode_other(bytes, format) }?;
    let mut picture =
        if picture.as_rgb8().is_some() { picture } else { flatten(&picture).into_owned().into() };
    picture.apply_orientation(orientation);
    Ok(picture)
}

fn format_of(bytes: &[u8]) -> Result<ImageFormat> {
    image::guess_format(bytes).ok().filter(ImageFormat::reading_enabled).ok_or_else(|| unsupported(bytes))
}

fn unsupported(bytes: &[u8]) -> Error {
    Error::Picture(match infer::get(bytes).map(|kind| kind.extension().to_uppercase()).as_deref() {
        Some(name @ ("HEIF" | "AVIF")) => {
            let name = name.replace("HEIF", "HEIC/HEIF");
            format!("{name} is not supported; {CONVERT}")
        }
        Some(name) => format!("{name} is not supported; use JPEG, PNG, WebP, TIFF, BMP or GIF"),
        None if bytes.is_empty() => "the file is empty".to_owned(),
        None => "not in a supported format: JPEG, PNG, WebP, TIFF (not BigTIFF), BMP or GIF".to_owned(),
    })
}

fn undecodable(format: ImageFormat, cause: impl std::fmt::Display) -> Error {
    let (name, cause) = (format!("{format:?}").to_uppercase(), cause.to_string());
    Error::Picture(format!(
        "cannot decode this {name}: {}",
        cause.split_whitespace().collect::<Vec<_>>().join(" ")
    ))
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

fn decode_other(bytes: &[u8], format: ImageFormat) -> Result<(DynamicImage, Orientation)> {
    let failed = |error| match error {
        ImageError::Unsupported(kind) => {
            undecodable(format, format!("it is of an unsupported kind ({kind}); {CONVERT}"))
        }
        other => undecodable(format, other),
    };
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    let mut limits = image::Limits::default();
    limits.max_alloc = Some(2 * MAX_BYTES);
    reader.limits(limits);
    let mut decoder = reader.into_decoder().map_err(failed)?;
    check_size(decoder.dimensions())?;
    // Some writers keep JPEG's marker before a WebP's EXIF data, which `orientation` does not expect.
    let exif = decoder.exif_metadata().ok().flatten().unwrap_or_default();
    let marked = exif.strip_prefix(b"Exif\0\0").and_then(Orientation::from_exif_chunk);
    let orientation = marked.or(decoder.orientation().ok()).unwrap_or(Orientation::NoTransforms);
    Ok((DynamicImage::from_decoder(decoder).map_err(failed)?, orientation))
}

/// `image`'s own JPEG decoder, called directly: through `image`, a truncated file becomes half a picture.
fn decode_jpeg(bytes: &[u8]) -> Result<(DynamicImage, Orientation)> {
    let failed = |error| undecodable(ImageFormat::Jpeg, error);
    let options = DecoderOptions::default().set_strict_mode(false).jpeg_set_out_colorspace(ColorSpace::RGB);
    let mut decoder = zune_jpeg::JpegDecoder::new_with_options(
        ZCursor::new(bytes),
        options.set_max_width(usize::MAX).set_max_height(usize::MAX),
    );
    // Unlike strict mode, this reports an early end and still accepts cameras' harmless quirks.
    decoder.set_incremental_mode(true);
    decoder.decode_headers().map_err(failed)?;
    let (width, height) =
        decoder.dimensions().map_or((0, 0), |(width, height)| (width as u32, height as u32));
    check_size((width, height))?;
    let pixels = decoder.decode().map_err(|error| match error.is_recoverable_eof() {
        true => undecodable(ImageFormat::Jpeg, "the file is truncated"),
        false => failed(error),
    })?;
    let picture = RgbImage::from_raw(width, height, pixels)
        .ok_or_else(|| undecodable(ImageFormat::Jpeg, "unsupported colours"))?;
    let orientation = decoder.exif().and_then(|exif| Orientation::from_exif_chunk(exif));
    Ok((picture.into(), orientation.unwrap_or(Orientation::NoTransforms)))
}

/// 8-bit RGB, with transparency over white.
pub(crate) fn flatten(picture: &DynamicImage) -> Cow<'_, RgbImage> {
    if let Some(rgb) = picture.as_rgb8() {
        return Cow::Borrowed(rgb);
    }
    if !picture.has_alpha() {
        return Cow::Owned(picture.to_rgb8());
    }
    let rgba = picture.as_rgba8().map_or_else(|| Cow::Owned(picture.to_rgba8()), Cow::Borrowed);
    let mut rgb = RgbImage::new(picture.width(), picture.height());
    for (out, pixel) in rgb.pixels_mut().zip(rgba.pixels()) {
        out.0 = [0, 1, 2]
            .map(|channel| 255 - ((u32::from(255 - pixel[channel]) * u32::from(pixel[3]) + 127) / 255) as u8);
    }
    Cow::Owned(rgb)
}
