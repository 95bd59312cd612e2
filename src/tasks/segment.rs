//! Masks: several sampled outlines for each object, filled and put to a vote.

use std::collections::BTreeMap;

use super::{Context, Object, PADDING, SEPARATOR, Segment, Vocabulary, generate_all, sequence, tokens};
use crate::graph::sequence::Record;
use crate::picture::Frame;
use crate::runtime::{Prompt, Request, Session};
use crate::{Mask, Result, Sequence, Task};

/// Gives each object its mask. The session holds the one picture, already encoded.
pub async fn run(
    session: &mut Session,
    objects: &mut [Object],
    task: Segment,
    frame: Frame,
    context: Context<'_>,
) -> Result<Vec<Sequence>> {
    let sampler = context.sampler(task.recipe);
    // Greedy samples would all be the same.
    let samples =
        if sampler.temperature == 0.0 { 1 } else { context.options.samples.unwrap_or(task.samples) };
    let prompts = prompts(objects, task, samples);
    let request = Request {
        prompts: &prompts,
        new_tokens: 2 * task.points,
        sampler,
        ending: Some(&end),
        window: context.window,
    };
    let sequences = generate_all(session, request, context.sequences).await?;

    for (object, samples) in objects.iter_mut().zip(sequences.chunks(samples)) {
        let outlines: Vec<_> =
            samples.iter().map(|records| polygons(&tokens(records), context.vocabulary, frame)).collect();
        object.detection.mask = Some(vote(&outlines, task.threshold, frame.original));
    }
    Ok(prompts
        .iter()
        .zip(&sequences)
        .map(|(prompt, records)| sequence(Task::Segment, prompt, records))
        .collect())
}

fn prompts(objects: &[Object], task: Segment, samples: usize) -> Vec<Prompt> {
    let prompt =
        |object: &Object, sample| task.recipe.for_object(object.corners, object.detection.class_id, sample);
    objects.iter().flat_map(|object| (0..samples as u32).map(move |sample| prompt(object, sample))).collect()
}

fn end(records: &[Record]) -> Option<usize> {
    let (points, _) = records.as_chunks::<2>();
    let last = points.iter().position(|point| point.iter().any(|record| record.token == PADDING))?;
    Some(2 * last + 2)
}

/// Each polygon as `x y` pairs in the picture. Those with fewer than three points are dropped.
pub fn polygons(tokens: &[u32], vocabulary: Vocabulary, frame: Frame) -> Vec<Vec<f64>> {
    let pairs: Vec<_> = tokens.as_chunks().0.iter().take_while(|pair| !pair.contains(&PADDING)).collect();
    let outlines = pairs.split(|pair| pair.contains(&SEPARATOR)).filter(|outline| outline.len() >= 3);
    outlines
        .map(|outline| outline.iter().flat_map(|&&pair| vocabulary.point(pair, frame)).collect())
        .collect()
}

/// The pixels that at least `threshold` of the samples cover. It works on runs, so a large picture costs little.
pub fn vote(samples: &[Vec<Vec<f64>>], threshold: f64, [width, height]: [u32; 2]) -> Mask {
    let mut changes = BTreeMap::<u32, i32>::new();
    for polygons in samples {
        let filled = hotcoco::mask::fr_polys(polygons, height, width)
            .expect("pictures are within the RLE's size limit");
        let mut position = 0;
        for (run, change) in filled.counts.iter().zip([1, -1].into_iter().cycle()) {
            position += run;
            *changes.entry(position).or_default() += change;
        }
    }

    let needed = ((threshold * samples.len() as f64).ceil() as i32).max(1);
    let (mut runs, mut start, mut votes) = (vec![], 0, 0);
    for (&position, change) in changes.range(..width * height) {
        votes += change;
        if (votes >= needed) != (runs.len() % 2 == 1) {
            runs.push(position - start);
            start = position;
        }
    }
    runs.push(width * height - start);
    Mask { width, height, runs }
}
