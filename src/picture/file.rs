//! Pictures' files.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use image::metadata::Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader};

use super::decode::{MAX_BYTES, check_size, decode, format_of, start_decoder};
use super::{jpeg, tiff};
use crate::{Error, Result};

/// Enough of a file to tell its format and, as a rule, its size.
const START_BYTES: u64 = 4096;

fn stored_size(start: &[u8], format: ImageFormat) -> Option<(u32, u32)> {
    ImageReader::with_format(Cursor::new(start), format).into_dimensions().ok()
}

/// Reads a picture's file, for [`decode`]. If its start shows that it will be refused, the rest is not read.
pub fn read(path: impl AsRef<Path>) -> Result<Vec<u8>> {
    let read = || {
        let (mut file, mut bytes) = (File::open(&path)?, vec![]);
        file.by_ref().take(START_BYTES).read_to_end(&mut bytes)?;
        let fits = |format| stored_size(&bytes, format).is_none_or(|size| check_size(size).is_ok());
        if !format_of(&bytes).is_ok_and(fits) {
            return Ok(bytes);
        }
        let length = file.metadata()?.len();
        if length > MAX_BYTES {
            return Err(io::Error::other("larger than any picture within the pixel limit"));
        }
        bytes.reserve_exact(length as usize);
        file.take(MAX_BYTES).read_to_end(&mut bytes).map(|_| bytes)
    };
    read().map_err(Error::io(path.as_ref()))
}

/// [`read`], then [`decode`].
pub fn open(path: impl AsRef<Path>) -> Result<DynamicImage> {
    decode(&read(&path)?).map_err(|error| Error::Picture(format!("{}: {error}", path.as_ref().display())))
}

/// Whether a file's content is that of some picture, even one in a format that [`decode`] refuses.
pub fn is_picture(path: impl AsRef<Path>) -> bool {
    let mut start = vec![];
    if File::open(path).and_then(|file| file.take(START_BYTES).read_to_end(&mut start)).is_err() {
        return false;
    }
    match image::guess_format(&start) {
        // Their marks are only "BM" and "P1" to "P7", which also start notes.
        Ok(format @ (ImageFormat::Bmp | ImageFormat::Pnm)) => stored_size(&start, format).is_some(),
        Ok(_) => true,
        Err(_) => infer::is_image(&start) || tiff::is_big(&start),
    }
}

/// What a picture's file says of it, read without decoding it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Header {
    /// `[width, height]` when upright.
    pub size: [u32; 2],
    /// About the most memory that reading and decoding it takes, in bytes.
    pub decoding_bytes: usize,
}

impl Header {
    /// Reads it from a regular file.
    pub fn read(path: &Path) -> Result<Self> {
        let length = path.metadata().map_err(Error::io(path))?.len() as usize;
        let mut file = BufReader::new(File::open(path).map_err(Error::io(path))?);
        let format = format_of(file.fill_buf().map_err(Error::io(path))?);
        let parsed = format.and_then(|format| match format {
            ImageFormat::Jpeg => jpeg::header(file).map(|(size, orientation)| (size, orientation, 3)),
            // The decoder fills a buffer of its own, which is then copied.
            ImageFormat::Tiff => {
                tiff::header(file).map(|(size, orientation, bytes)| (size, orientation, 2 * bytes))
            }
            _ => start_decoder(file, format).map(|(decoder, orientation)| {
                (decoder.dimensions(), orientation, decoder.color_type().bytes_per_pixel().into())
            }),
        });
        let ((width, height), orientation, stored_bytes) =
            parsed.map_err(|error| Error::Picture(format!("{}: {error}", path.display())))?;
        let is_turned = matches!(orientation, Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH);
        Ok(Self {
            size: if is_turned { [height, width] } else { [width, height] },
            decoding_bytes: length + width as usize * height as usize * (stored_bytes + 3),
        })
    }
}
