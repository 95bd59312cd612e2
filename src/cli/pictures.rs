//! Writes drawn pictures and crops.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use pix2seq_wgpu::Detection;
use pix2seq_wgpu::checkpoint::disk::{read, replace};
use pix2seq_wgpu::image::codecs::{png::PngEncoder, webp::WebPEncoder};
use pix2seq_wgpu::image::{DynamicImage, ImageEncoder, ImageFormat, RgbImage};

use crate::destination::safe_name;

/// The highest at which the encoder halves the colour resolution, as cameras do.
const JPEG_QUALITY: u8 = 89;
/// EXIF data with one tag, Software. It tells an earlier run's picture from one of the user's own.
const SIGNATURE: &[u8] = b"II*\0\x08\0\0\0\x01\0\x31\x01\x02\0\x0d\0\0\0\x1a\0\0\0\0\0\0\0pix2seq-wgpu\0\0";

fn is_signed(path: &Path) -> bool {
    let has_signature = |bytes: &[u8]| bytes.windows(SIGNATURE.len()).any(|window| window == SIGNATURE);
    // WebP, and the formats without EXIF, have it at the end.
    read(path).is_ok_and(|file| file.chunks(512).take(1).chain(file.rchunks(512).take(1)).any(has_signature))
}

/// In the format that the name promises, or else in the input's own.
pub fn save_picture(path: &Path, picture: &RgbImage, original: ImageFormat) -> Result<()> {
    let is_free = !path.exists() || is_signed(path);
    ensure!(
        is_free,
        "its output would overwrite {}, which this program did not draw; choose another -o",
        path.display()
    );
    let format = ImageFormat::from_path(path).ok().filter(ImageFormat::writing_enabled).unwrap_or(original);
    Ok(replace(path, |file| {
        let mut out = BufWriter::new(file);
        encode(picture, format, &mut out).map_err(io::Error::other)?;
        out.flush()
    })?)
}

fn encode(picture: &RgbImage, format: ImageFormat, out: &mut (impl Write + io::Seek)) -> Result<()> {
    fn signed(picture: &RgbImage, mut encoder: impl ImageEncoder) -> Result<()> {
        encoder.set_exif_metadata(SIGNATURE.to_vec())?;
        Ok(picture.write_with_encoder(encoder)?)
    }
    match format {
        // Several times faster than `image`'s encoder, which would be most of a large photo's time.
        ImageFormat::Jpeg => {
            let [width, height] = [picture.width(), picture.height()]
                .map(|side| u16::try_from(side).context("too large for JPEG"));
            let mut encoder = jpeg_encoder::Encoder::new(out, JPEG_QUALITY);
            encoder.add_exif_metadata(SIGNATURE)?;
            Ok(encoder.encode(picture, width?, height?, jpeg_encoder::ColorType::Rgb)?)
        }
        ImageFormat::Png => signed(picture, PngEncoder::new(out)),
        ImageFormat::WebP => signed(picture, WebPEncoder::new_lossless(out)),
        other => {
            picture.write_to(out, other)?;
            out.seek(io::SeekFrom::End(0))?;
            Ok(out.write_all(SIGNATURE)?)
        }
    }
}

/// Saves each object as `PICTURE.crops/RANK-LABEL`, replacing an earlier run's crops.
pub fn save_crops(
    target: &Path,
    picture: &DynamicImage,
    detections: &[Detection],
    original: ImageFormat,
) -> Result<()> {
    let folder = target.with_added_extension("crops");
    let earlier = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    for stale in earlier.filter(|path| is_signed(path)) {
        std::fs::remove_file(&stale).with_context(|| format!("cannot replace {}", stale.display()))?;
    }
    let extension = if original == ImageFormat::Jpeg { "jpg" } else { "png" };
    for (rank, detection) in (1..).zip(detections) {
        let [x0, y0, x1, y1] = detection.bounds;
        let (x, y) = ((x0 as u32).min(picture.width() - 1), (y0 as u32).min(picture.height() - 1));
        let crop = picture.crop_imm(
            x,
            y,
            (x1.ceil() as u32).saturating_sub(x).max(1),
            (y1.ceil() as u32).saturating_sub(y).max(1),
        );
        save_picture(
            &folder.join(format!("{rank:03}-{}.{extension}", safe_name(&detection.label))),
            &crop.into_rgb8(),
            original,
        )?;
    }
    Ok(())
}
