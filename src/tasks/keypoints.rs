//! Keypoints: each person is cropped, encoded again, and described as `y x` pairs.

use image::RgbImage;

use super::{Context, INVISIBLE, Keypoints, Object, even_share, finite, rounded, sequence};
use crate::graph::sequence::{Record, Sampler};
use crate::picture::{Frame, Region, letterbox};
use crate::runtime::{Choices, Engine, Request, Shape};
use crate::{Keypoint, Result, Sequence, Task};

pub const PERSON: u32 = 1;

/// Gives each person a pose. `most` is the largest batch of crops.
pub async fn run(
    (engine, choices): (&Engine, Choices),
    most: Shape,
    picture: &RgbImage,
    objects: &mut [Object],
    task: Keypoints,
    context: Context<'_>,
) -> Result<Vec<Sequence>> {
    let mut people: Vec<_> = objects
        .iter_mut()
        .map(|object| &mut object.detection)
        .filter(|found| found.class_id == PERSON)
        .collect();
    let (batch, mut sequences) = (even_share(people.len(), most.batch), vec![]);
    for people in people.chunks_mut(batch) {
        let regions: Vec<_> = people
            .iter()
            .map(|person| crop(person.bounds, picture.dimensions().into(), task.margin))
            .collect();
        let crops: Vec<_> = regions.iter().map(|&region| letterbox(picture, region, most.size)).collect();
        let prompt = |index: usize| {
            let bounds = [0, 1, 2, 3]
                .map(|i| f64::from(people[index].bounds[i]) - f64::from(regions[index].corner[i % 2]));
            task.recipe.for_object(context.vocabulary.corners(bounds, crops[index].1), PERSON, 0)
        };
        let prompts: Vec<_> = (0..batch).map(|index| prompt(index.min(people.len() - 1))).collect();

        let mut session = engine.session(Shape { batch, ..most }, choices).await?;
        session.load(crops.iter().map(|(pixels, _)| &pixels[..]));
        session.encode().await?;
        // A point that the model calls invisible still gets its best guess at a place.
        let sampler = Sampler { banned: INVISIBLE, ..context.sampler(task.recipe) };
        let poses = session
            .generate(Request {
                prompts: &prompts,
                new_tokens: 2 * task.points,
                sampler,
                ending: None,
                window: context.window,
            })
            .await?;

        for (index, person) in people.iter_mut().enumerate() {
            person.keypoints = points(finite(&poses[index])?, regions[index], crops[index].1, context);
            person.keypoints_score =
                Some(person.keypoints.iter().map(|point| point.score).sum::<f32>() / task.points as f32);
            sequences.push(sequence(Task::Keypoints, &prompts[index], &poses[index]));
        }
    }
    Ok(sequences)
}

/// The box's whole pixels, grown by `margin` of their size on every side, within a picture of `size`.
pub fn crop(bounds: [f32; 4], size: [u32; 2], margin: Option<f64>) -> Region {
    let Some(margin) = margin else { return Region { corner: [0, 0], size } };
    let [(x, width), (y, height)] = [0, 1].map(|axis| {
        let pixel = |value: f32| {
            (f64::from(value) / f64::from(size[axis])).clamp(0.0, 1.0) * f64::from(size[axis] - 1)
        };
        let (first, end) = (pixel(bounds[axis]).floor() as u32, pixel(bounds[axis + 2]).ceil() as u32 + 1);
        let growth = (margin * f64::from(end - first)) as u32;
        let first = first.saturating_sub(growth);
        (first, end.saturating_add(growth).min(size[axis]) - first)
    });
    Region { corner: [x, y], size: [width, height] }
}

/// Turns one pose's records into points in the whole picture. `region` is the crop, and `frame` is how it was resized.
pub fn points(records: &[Record], region: Region, frame: Frame, context: Context) -> Vec<Keypoint> {
    let names = context.labels.get(PERSON).map_or(&[][..], |label| &label.keypoints);
    let point = |(index, [y, x]): (usize, &[Record; 2])| {
        let place = context.vocabulary.point([y.reported, x.reported], frame);
        let score = (y.probability + x.probability) / 2.0;
        let [x, y] = [0, 1]
            .map(|axis| rounded(f64::from(region.corner[axis]) + place[axis].min(region.size[axis].into())));
        Keypoint { name: names.get(index).cloned().unwrap_or_else(|| (index + 1).to_string()), x, y, score }
    };
    records.as_chunks().0.iter().enumerate().map(point).collect()
}
