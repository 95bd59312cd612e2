//! Prompts in; boxes, masks, keypoints, text and tracks out.

mod boxes;
pub mod caption;
pub mod detect;
pub mod detr;
pub mod keypoints;
mod recipes;
pub mod segment;
#[cfg(test)]
mod tests;
pub mod tiles;
#[cfg(feature = "video")]
pub mod track;

pub use recipes::{Caption, Detect, Keypoints, Recipe, Recipes, Segment, Vocabulary};

use crate::graph::sequence::{NO_TOKEN, NON_FINITE, Record, Sampler};
use crate::runtime::{Prompt, Request, Session};
use crate::{Detection, Error, Labels, Options, Result, Sampling, Sequence, Task};

pub const PADDING: u32 = 0;
pub const NOISE: u32 = 30;
const SEPARATOR: u32 = 40;
const INVISIBLE: u32 = 41;
pub const FIRST_CLASS: u32 = 100;
/// The score from which an object is more likely real than not.
const CONFIDENT: f32 = 0.5;

/// What every task works with.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub vocabulary: Vocabulary,
    pub labels: &'a Labels,
    pub options: &'a Options,
    /// The most sequences to decode together.
    pub sequences: usize,
    pub window: Option<usize>,
}

impl Context<'_> {
    fn sampler(&self, recipe: Recipe) -> Sampler {
        self.vocabulary.sampler(self.options.sampling(recipe.sampling), self.options.seed)
    }
}

/// A detection, with its box as the model's tokens: `ymin xmin ymax xmax`, unclipped.
#[derive(Clone, Debug)]
pub struct Object {
    pub detection: Detection,
    pub corners: [u32; 4],
}

impl Vocabulary {
    pub fn sampler(self, Sampling { temperature, top_k, top_p }: Sampling, seed: u64) -> Sampler {
        let seed = [seed as u32, (seed >> 32) as u32];
        // A lower temperature is the same as greedy except in ties, and dividing by it could overflow.
        let temperature = if temperature < 1e-6 { 0.0 } else { temperature };
        Sampler {
            temperature,
            top_p,
            top_k,
            seed,
            class_start: FIRST_CLASS,
            class_end: self.first_coordinate,
            banned: NO_TOKEN,
        }
    }

    /// A token's kind, and its text for display.
    pub fn spell(self, token: u32, labels: &Labels) -> (&'static str, String) {
        match token {
            NOISE => ("noise", "noise".to_owned()),
            PADDING => ("noise", "pad".to_owned()),
            _ if (FIRST_CLASS..self.first_coordinate).contains(&token) => {
                ("class", labels.name(token - FIRST_CLASS))
            }
            _ if token.wrapping_sub(self.first_coordinate) < self.bins => {
                ("coordinate", (token - self.first_coordinate).to_string())
            }
            _ => ("noise", format!("#{token}")),
        }
    }
}

impl Recipe {
    /// The prompt of a task that is about the whole picture.
    pub fn for_picture(self) -> Prompt {
        Prompt::new(vec![self.prompt], 0)
    }

    /// The prompt of a task that answers with `y x` pairs. The box's top left corner is the first guess at each point.
    pub fn for_object(self, corners: [u32; 4], class_id: u32, sample: u32) -> Prompt {
        let tokens = [&[self.prompt][..], &corners, &[FIRST_CLASS + class_id]].concat();
        Prompt { tokens, sample, drafts: corners[..2].to_vec(), period: 2 }
    }
}

pub fn finite(records: &[Record]) -> Result<&[Record]> {
    if records.iter().any(|record| record.probability == NON_FINITE) {
        Err(Error::NonFinite)
    } else {
        Ok(records)
    }
}

/// Decodes any number of prompts about one picture, at most `together` at a time.
pub async fn generate_all(
    session: &mut Session,
    request: Request<'_>,
    together: usize,
) -> Result<Vec<Vec<Record>>> {
    let mut sequences = vec![];
    for prompts in request.prompts.chunks(even_share(request.prompts.len(), together)) {
        sequences.extend(session.generate(Request { prompts, ..request }).await?);
    }
    sequences.iter().try_for_each(|records| finite(records).map(drop))?;
    Ok(sequences)
}

/// The size that splits `count` into the fewest, and most even, groups of at most `most`.
pub fn even_share(count: usize, most: usize) -> usize {
    count.div_ceil(count.div_ceil(most).max(1)).max(1)
}

pub fn tokens(records: &[Record]) -> Vec<u32> {
    records.iter().map(|record| record.token).collect()
}

pub fn probabilities(records: &[Record]) -> Vec<f32> {
    records.iter().map(|record| record.probability).collect()
}

/// The passes that it took to settle these records.
pub fn passes(records: &[Record]) -> usize {
    records.last().map_or(0, |record| record.settled_in as usize)
}

fn sequence(task: Task, prompt: &Prompt, records: &[Record]) -> Sequence {
    Sequence {
        task,
        prompt: prompt.tokens.clone(),
        tokens: tokens(records),
        probabilities: probabilities(records),
    }
}

/// Rounds to a thousandth of a pixel. Masks and keypoints are prompted from rounded boxes, so that a box read back from
/// printed output gives the same results.
fn rounded(pixels: f64) -> f32 {
    ((pixels * 1000.0).round() / 1000.0) as f32
}
