//! `image`'s own JPEG decoder, called directly: through `image`, a truncated file becomes half a picture.

use std::io::{BufRead, Cursor, Seek};

use image::metadata::Orientation;
use image::{ImageFormat, RgbImage};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::{ZByteReaderTrait, ZCursor};
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::decode::{Stored, check_size, undecodable};
use crate::{Error, Result};

const START_OF_SCAN: u8 = 0xda;
const FIRST_RESTART: u8 = 0xd0;
const END_OF_IMAGE: u8 = 0xd9;

fn failed(cause: impl std::fmt::Display) -> Error {
    undecodable(ImageFormat::Jpeg, cause)
}

/// A decoder that has read the headers, and the stored size.
fn start<T: ZByteReaderTrait>(file: T) -> Result<(JpegDecoder<T>, (u32, u32))> {
    let options = DecoderOptions::default().set_strict_mode(false).jpeg_set_out_colorspace(ColorSpace::RGB);
    let mut decoder =
        JpegDecoder::new_with_options(file, options.set_max_width(usize::MAX).set_max_height(usize::MAX));
    // Unlike strict mode, this reports an early end and still accepts cameras' harmless quirks.
    decoder.set_incremental_mode(true);
    decoder.decode_headers().map_err(failed)?;
    let size = decoder.dimensions().map_or((0, 0), |(width, height)| (width as u32, height as u32));
    check_size(size)?;
    Ok((decoder, size))
}

fn orientation<T: ZByteReaderTrait>(decoder: &JpegDecoder<T>) -> Orientation {
    decoder.exif().and_then(|exif| Orientation::from_exif_chunk(exif)).unwrap_or(Orientation::NoTransforms)
}

pub fn header(file: impl BufRead + Seek) -> Result<((u32, u32), Orientation)> {
    start(file).map(|(decoder, size)| (size, orientation(&decoder)))
}

pub fn decode(bytes: &[u8]) -> Result<Stored> {
    let (mut decoder, (width, height)) = start(ZCursor::new(bytes))?;
    let pixels = match decoder.decode() {
        Err(error) if error.is_recoverable_eof() => {
            without_end_marker(bytes, decoder.info().map_or(0, |info| info.components.into()))
                .ok_or_else(|| failed("the file is truncated"))?
        }
        decoded => decoded.map_err(failed)?,
    };
    let pixels = RgbImage::from_raw(width, height, pixels).ok_or_else(|| failed("unsupported colours"))?;
    Ok(Stored { pixels: pixels.into(), orientation: orientation(&decoder), profile: decoder.icc_profile() })
}

/// The pixels, if the file has them all. It has if no scan is missing, and the picture comes out the same whichever
/// bytes are made up to follow the last one.
fn without_end_marker(bytes: &[u8], components: usize) -> Option<Vec<u8>> {
    // Zeros also stand for what an interrupted copy never wrote, so only the one that escapes 0xff is trusted.
    let last = bytes.iter().rposition(|&byte| byte != 0)?;
    let bytes = &bytes[..bytes.len().min(last + 1 + usize::from(bytes[last] == 0xff))];
    let bytes = bytes.strip_suffix(&[0xff]).unwrap_or(bytes);
    let restart = next_restart_if_no_scan_is_missing(bytes, components)?;
    let continued = |filler: u8| {
        let more = [filler; 32];
        let resumed = restart.map_or(vec![], |marker| [&[0xff, marker][..], &more].concat());
        let file = [bytes, &more, &resumed, &[0xff, END_OF_IMAGE]].concat();
        start(Cursor::new(file)).ok()?.0.decode().ok()
    };
    let pixels = continued(0x00)?;
    [0x5a, 0xa7].into_iter().all(|filler| continued(filler).as_ref() == Some(&pixels)).then_some(pixels)
}

/// Walks the markers. The inner option is the restart marker that would come next, in a file that uses them.
fn next_restart_if_no_scan_is_missing(mut rest: &[u8], components: usize) -> Option<Option<u8>> {
    const RESTART_INTERVAL: u8 = 0xdd;
    let (mut finished, mut restarts, mut uses_restarts) = (0, 0, false);
    while let Some(at) = rest.windows(2).position(|pair| pair[0] == 0xff && !matches!(pair[1], 0 | 0xff)) {
        let marker = rest[at + 1];
        rest = &rest[at + 2..];
        if (FIRST_RESTART..=END_OF_IMAGE).contains(&marker) {
            restarts += 1;
            continue;
        }
        let (segment, after) = rest.split_at_checked(u16::from_be_bytes(*rest.first_chunk()?).into())?;
        match (marker, segment) {
            // A scan carries a band of the 64 coefficients, for some components, down to some bit.
            (START_OF_SCAN, &[_, _, scanned, .., first, last, bits]) => {
                let band = usize::from(last.saturating_sub(first)) + 1;
                finished += if bits & 0xf == 0 { usize::from(scanned) * band } else { 0 };
                restarts = 0;
            }
            (RESTART_INTERVAL, &[_, _, high, low]) => uses_restarts = [high, low] != [0, 0],
            _ => {}
        }
        rest = after;
    }
    (finished >= 64 * components)
        .then_some(uses_restarts.then_some(FIRST_RESTART + (restarts % 8_usize) as u8))
}
