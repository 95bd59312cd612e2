//! Writes drawn pictures and crops.

use std::path::Path;

use crate::files::{Outputs, safe_name};
use crate::picture::{Painter, Picture, Style, attention_sheet, flatten};
use crate::{AttentionMaps, Detection, Error, Labels, Prediction, Result};

/// Saves the picture with what was found drawn on it. It returns an [`Error::Kept`] if an edited one stays instead.
pub fn save_drawn(
    outputs: &Outputs,
    path: &Path,
    picture: &Picture,
    prediction: &Prediction,
    labels: &Labels,
    style: Style,
) -> Result<Option<Error>> {
    let bytes = picture.encode(&Painter::new(style).draw(&picture.pixels, prediction, labels), path)?;
    outputs.write_unless_edited(path, &bytes)
}

/// Saves the picture's [`attention_sheet`]. It returns an [`Error::Kept`] if an edited one stays instead.
pub fn save_attention(
    outputs: &Outputs,
    path: &Path,
    picture: &Picture,
    prediction: &Prediction,
    attention: &AttentionMaps,
) -> Result<Option<Error>> {
    let sheet = attention_sheet(&picture.pixels, prediction, attention);
    outputs.write_unless_edited(path, &picture.encode(&sheet, path)?)
}

/// Saves a video's frame with nothing drawn on it. It returns an [`Error::Kept`] if an edited one stays instead.
pub fn save_frame(outputs: &Outputs, path: &Path, frame: &Picture) -> Result<Option<Error>> {
    outputs.write_unless_edited(path, &frame.encode(&flatten(&frame.pixels), path)?)
}

/// Saves each object as `RANK-LABEL` in a folder, and removes an earlier run's other crops. It returns an
/// [`Error::Kept`] for each edited one that stays.
pub fn save_crops(
    outputs: &Outputs,
    folder: &Path,
    picture: &Picture,
    detections: &[Detection],
) -> Result<Vec<Error>> {
    let extension = if picture.format == image::ImageFormat::Jpeg { "jpg" } else { "png" };
    let (mut paths, mut kept, whole) = (vec![], vec![], &picture.pixels);
    for (rank, detection) in (1..).zip(detections) {
        let [x0, y0, x1, y1] = detection.bounds;
        let (x, y) = ((x0 as u32).min(whole.width() - 1), (y0 as u32).min(whole.height() - 1));
        let (width, height) = ((x1.ceil() as u32).saturating_sub(x), (y1.ceil() as u32).saturating_sub(y));
        let path = folder.join(format!("{rank:03}-{}.{extension}", safe_name(&detection.label)));
        let crop = whole.crop_imm(x, y, width.max(1), height.max(1)).into_rgb8();
        kept.extend(outputs.write_unless_edited(&path, &picture.encode(&crop, &path)?)?);
        paths.push(path);
    }
    outputs.remove_others(folder, &paths)?;
    Ok(kept)
}
