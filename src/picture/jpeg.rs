//! `image`'s own JPEG decoder, called directly: through `image`, a truncated file becomes half a picture.

use std::io::{BufRead, Seek};

use image::metadata::Orientation;
use image::{ImageFormat, RgbImage};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::{ZByteReaderTrait, ZCursor};
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::decode::{Stored, check_size, undecodable};
use crate::{Error, Result};

const FRAMES: std::ops::RangeInclusive<u8> = 0xc0..=0xc2;
const RESTARTS: std::ops::RangeInclusive<u8> = 0xd0..=0xd7;
const END_OF_IMAGE: u8 = 0xd9;
const START_OF_SCAN: u8 = 0xda;
const RESTART_INTERVAL: u8 = 0xdd;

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
        // A file that was cut inside a header and padded with zeros decodes without error, so it is checked further.
        Ok(pixels) if !bytes.ends_with(&[0]) || reach(bytes) == Some(Reach::EndMarker) => pixels,
        Err(error) if !error.is_recoverable_eof() => return Err(failed(error)),
        _ => without_end_marker(bytes).ok_or_else(|| failed("the file is truncated"))?,
    };
    let pixels = RgbImage::from_raw(width, height, pixels).ok_or_else(|| failed("unsupported colours"))?;
    Ok(Stored { pixels: pixels.into(), orientation: orientation(&decoder), profile: decoder.icc_profile() })
}

/// The pixels, if the file has them all. It has if it reaches its last stretch of data, and the picture comes out
/// the same whichever bytes are made up to follow that.
fn without_end_marker(bytes: &[u8]) -> Option<Vec<u8>> {
    // Trailing zeros may be space that an interrupted copy never filled. They are dropped, except for the one that
    // JPEG puts after a data byte of 0xff.
    let last = bytes.iter().rposition(|&byte| byte != 0)?;
    let bytes = &bytes[..bytes.len().min(last + 1 + usize::from(bytes[last] == 0xff))];
    let bytes = bytes.strip_suffix(&[0xff]).unwrap_or(bytes);
    reach(bytes).filter(|reach| *reach == Reach::LastStretch)?;
    let continued = |filler: &[u8]| {
        start(ZCursor::new([bytes, filler, &[0xff, END_OF_IMAGE]].concat())).ok()?.0.decode().ok()
    };
    // If data runs out, the decoder paints the rest grey whatever the filler was, and all fillers would agree. So one
    // of them is too long to run out.
    let pixels = continued(&vec![0; 1 << 20])?;
    [[0x5a; 64], [0xa7; 64]]
        .iter()
        .all(|filler| continued(filler).as_ref() == Some(&pixels))
        .then_some(pixels)
}

#[derive(PartialEq)]
enum Reach {
    EndMarker,
    /// The last scan and, if it has restarts, its last interval.
    LastStretch,
}

/// How far the markers show a file to go, unless it stops short of both.
fn reach(bytes: &[u8]) -> Option<Reach> {
    let (mut rest, mut frame) = (bytes.get(2..)?, &[][..]);
    let (mut coefficients, mut units, mut interval, mut restarts) = (0, 0, 0, 0);
    while let Some(at) = rest.windows(2).position(|pair| pair[0] == 0xff && !matches!(pair[1], 0 | 0xff)) {
        let marker = rest[at + 1];
        rest = &rest[at + 2..];
        if marker == END_OF_IMAGE {
            return Some(Reach::EndMarker);
        } else if RESTARTS.contains(&marker) {
            restarts += 1;
            continue;
        }
        let (segment, after) = rest.split_at_checked(u16::from_be_bytes(*rest.first_chunk()?).into())?;
        match (marker, segment) {
            // A scan carries a band of the 64 coefficients, for some components, down to some bit.
            (START_OF_SCAN, &[_, _, components, first_component, .., first, last, bits]) => {
                let band = usize::from(last.saturating_sub(first)) + 1;
                coefficients += if bits & 0xf == 0 { usize::from(components) * band } else { 0 };
                (units, restarts) = (coded_units(frame, (components == 1).then_some(first_component))?, 0);
            }
            (RESTART_INTERVAL, &[_, _, high, low]) => interval = usize::from(u16::from_be_bytes([high, low])),
            _ if FRAMES.contains(&marker) => frame = segment,
            _ => {}
        }
        rest = after;
    }
    let has_all_scans = coefficients >= 64 * usize::from(*frame.get(7)?);
    (has_all_scans && (interval == 0 || (restarts + 1) * interval >= units)).then_some(Reach::LastStretch)
}

/// How many units a scan has, which restart intervals count: blocks of its only component, or else groups of blocks.
fn coded_units(frame: &[u8], only_component: Option<u8>) -> Option<usize> {
    // The frame has its height and width at bytes 3 and 5, and from byte 8 each component's id, sampling and table.
    let components = frame.get(8..)?.as_chunks::<3>().0;
    let along = |at: usize, shift: u8| {
        let sampling = |component: &[u8; 3]| usize::from((component[1] >> shift) & 0xf);
        let own =
            components.iter().find(|component| Some(component[0]) == only_component).map_or(1, sampling);
        let pixels = usize::from(u16::from_be_bytes([frame[at], frame[at + 1]]));
        Some((pixels * own).div_ceil(8 * components.iter().map(sampling).max()?.max(1)))
    };
    Some(along(3, 0)? * along(5, 4)?)
}
