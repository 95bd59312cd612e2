//! From pixels to a file's bytes.

use std::io::Cursor;
use std::path::Path;

use image::codecs::png::PngEncoder;
use image::codecs::pnm::{PnmEncoder, PnmSubtype, SampleEncoding};
use image::codecs::tiff::TiffEncoder;
use image::codecs::webp::WebPEncoder;
use image::{ImageEncoder, ImageFormat, RgbImage};

use super::Picture;
use crate::{Error, Result};

/// The highest at which the encoder halves the colour resolution, as cameras do.
const JPEG_QUALITY: u8 = 89;

type Failure = Box<dyn std::error::Error>;

impl Picture {
    /// Encodes pixels that were made from this picture's, with its colour profile. The format is the one that
    /// `name` promises, or else this picture's own.
    pub fn encode(&self, pixels: &RgbImage, name: &Path) -> Result<Vec<u8>> {
        let format =
            ImageFormat::from_path(name).ok().filter(ImageFormat::writing_enabled).unwrap_or(self.format);
        let mut bytes = Cursor::new(vec![]);
        self.write(pixels, format, &mut bytes)
            .map_err(|cause| Error::Picture(format!("cannot encode {}: {cause}", name.display())))?;
        Ok(bytes.into_inner())
    }

    fn write(
        &self,
        pixels: &RgbImage,
        format: ImageFormat,
        out: &mut Cursor<Vec<u8>>,
    ) -> Result<(), Failure> {
        match format {
            // Several times faster than `image`'s encoder, which would be most of a large photo's time.
            ImageFormat::Jpeg => {
                let [width, height] = [pixels.width(), pixels.height()]
                    .map(|side| u16::try_from(side).map_err(|_| "too large for JPEG"));
                let mut encoder = jpeg_encoder::Encoder::new(out, JPEG_QUALITY);
                self.profile.iter().try_for_each(|profile| encoder.add_icc_profile(profile))?;
                Ok(encoder.encode(pixels, width?, height?, jpeg_encoder::ColorType::Rgb)?)
            }
            ImageFormat::Png => self.with_profile(pixels, PngEncoder::new(out)),
            ImageFormat::WebP => self.with_profile(pixels, WebPEncoder::new_lossless(out)),
            ImageFormat::Tiff => self.with_profile(pixels, TiffEncoder::new(out)),
            ImageFormat::Pnm => {
                let pixmap = PnmSubtype::Pixmap(SampleEncoding::Binary);
                Ok(pixels.write_with_encoder(PnmEncoder::new(out).with_subtype(pixmap))?)
            }
            other => Ok(pixels.write_to(out, other)?),
        }
    }

    fn with_profile(&self, pixels: &RgbImage, mut encoder: impl ImageEncoder) -> Result<(), Failure> {
        self.profile.iter().try_for_each(|profile| encoder.set_icc_profile(profile.clone()))?;
        Ok(pixels.write_with_encoder(encoder)?)
    }
}
