//! DETR's input size, normalisation and boxes, as transformers has them.

use super::{CONFIDENT, rounded};
use crate::error::ensure;
use crate::nets::config::{Detr, MAX_SIDE, Resize};
use crate::nets::detr::{BOX_LOGITS, CLASS_LOGITS};
use crate::picture::{Frame, Region, Rgb8, Samples, resize};
use crate::runtime::Session;
use crate::{Batch, Detection, Error, Labels, Options, Result};

/// Refuses the options that only mean something for a model that writes tokens.
pub fn accept(options: &Options) -> Result<()> {
    let used = [
        ("max_objects", options.max_objects.is_some()),
        ("stop_early", options.stop_early),
        ("greedy", options.greedy),
        ("temperature", options.temperature.is_some()),
        ("top_k", options.top_k.is_some()),
        ("top_p", options.top_p.is_some()),
        ("seed", options.seed != 0),
        ("samples", options.samples.is_some()),
        ("boxes", !options.boxes.is_empty()),
    ];
    for (name, is_used) in used {
        ensure!(!is_used, Options, "`{name}` does not apply to DETR, which generates no tokens");
    }
    ensure!(
        !matches!(options.batch, Batch::Exact(2..)),
        Options,
        "batch does not apply to DETR, whose input size follows each picture"
    );
    Ok(())
}

/// The `[width, height]` that a picture of this `size` is resized to.
pub fn input_size(model: &Detr, size: [u32; 2]) -> [u32; 2] {
    match model.resize {
        Resize::Edges { shortest_edge, longest_edge } => {
            by_edges(size, shortest_edge as f64, longest_edge as f64)
        }
        Resize::Within { max_height, max_width } => {
            let scale = (max_width as f64 / f64::from(size[0])).min(max_height as f64 / f64::from(size[1]));
            size.map(|side| ((f64::from(side) * scale) as u32).max(1))
        }
        Resize::Exact { height, width } => [width as u32, height as u32],
        Resize::Never {} => size,
    }
}

fn by_edges(size: [u32; 2], shortest: f64, longest: f64) -> [u32; 2] {
    let (short, long) = (f64::from(size[0].min(size[1])), f64::from(size[0].max(size[1])));
    let exact = if long / short * shortest > longest { longest * short / long } else { shortest };
    let new_short = exact.round_ties_even();
    if new_short == short && long <= 2.0 * longest {
        return size;
    }
    let [short, long] = [new_short, exact * long / short].map(|side| (side as u32).max(1));
    if size[0] < size[1] { [short, long] } else { [long, short] }
}

/// Resizes and normalises a picture. Any padding is left to the graph, and is not in the frame because, as in
/// transformers, boxes are fractions of the unpadded picture.
pub fn prepare(model: &Detr, picture: &Rgb8<impl Samples>, region: Region) -> Result<(Vec<f32>, Frame)> {
    let resized = input_size(model, region.size);
    let room = model.padded.or(matches!(model.resize, Resize::Never {}).then_some([MAX_SIDE; 2]));
    if let ([width, height], Some([most_height, most_width])) = (resized, room) {
        ensure!(
            width as usize <= most_width && height as usize <= most_height,
            Picture,
            "the model would take it at {width}×{height}, and has room for {most_width}×{most_height}; shrink the picture"
        );
    }
    let mut pixels = resize(picture, region, resized);
    for pixel in pixels.chunks_mut(3) {
        (0..3).for_each(|channel| {
            pixel[channel] = (pixel[channel] - model.mean[channel]) / model.deviation[channel]
        });
    }
    Ok((pixels, Frame { original: region.size, resized, padded: resized }))
}

/// The detections that the options keep, best first, from a session that has run, and whether every query found a
/// confident object. Boxes are not clipped.
pub async fn detections(
    session: &mut Session,
    frame: Frame,
    labels: &Labels,
    options: &Options,
) -> Result<(Vec<Detection>, bool)> {
    let classes: Vec<f32> = session.encoder.read(CLASS_LOGITS).await?;
    let boxes: Vec<[f32; 4]> = session.encoder.read(BOX_LOGITS).await?;
    if !classes.iter().chain(boxes.as_flattened()).all(|value| value.is_finite()) {
        return Err(Error::NonFinite);
    }
    let detection = |(index, (logits, shape)): (usize, (&[f32], &[f32; 4]))| {
        let real = logits[..logits.len() - 1].iter().zip(0..);
        let (best, class_id) = real.reduce(|best, next| if next.0 > best.0 { next } else { best })?;
        let score = logits.iter().map(|logit| (logit - best).exp()).sum::<f32>().recip();
        let [x, y, width, height] = shape.map(|logit| 1.0 / (1.0 + f64::from(-logit).exp()));
        let corners = [x - width / 2.0, y - height / 2.0, x + width / 2.0, y + height / 2.0];
        let bounds = [0, 1, 2, 3].map(|i| rounded(corners[i] * frame.extent(i % 2)));
        Some(Detection {
            bounds,
            class_id,
            label: labels.name(class_id),
            score,
            index,
            ..Detection::default()
        })
    };
    let queries = classes.chunks(classes.len() / boxes.len()).zip(&boxes);
    let mut detections: Vec<_> = queries.enumerate().filter_map(detection).collect();
    let is_full = detections.iter().all(|found| found.score >= CONFIDENT);
    detections.retain(|found| options.keeps(found.class_id, found.score));
    detections.sort_by(|a, b| b.score.total_cmp(&a.score));
    Ok((detections, is_full))
}
