//! Raw generation, for tasks of the caller's own.

use image::DynamicImage;

use super::predict::shape;
use super::{Input, Model};
use crate::checkpoint::Family;
use crate::graph::sequence::Record;
use crate::runtime::{Choices, Ending, Engine, Lease, Prompt, Request};
use crate::tasks::{Vocabulary, generate_all};
use crate::{Error, Generation, Options, Result, Token};

/// A picture that has been through the encoder, ready for any number of prompts.
pub struct Encoded<'a> {
    model: &'a Model,
    vocabulary: Vocabulary,
    input: Input,
    session: Lease<'a>,
}

impl Model {
    /// Encodes a picture once, for [`Encoded::generate`].
    pub async fn encode_async(&self, picture: &DynamicImage) -> Result<Encoded<'_>> {
        let Family::Pix2Seq(_, recipes) = self.family() else {
            return Err(Error::Options("DETR generates no tokens".into()));
        };
        let input = self.prepare(picture, &Options::default())?;
        let session = encode(&self.engine, &input, self.choices(1).await?).await?;
        Ok(Encoded { model: self, vocabulary: recipes.vocabulary, input, session })
    }
}

async fn encode<'a>(engine: &'a Engine, input: &Input, choices: Choices) -> Result<Lease<'a>> {
    let mut session = engine.session(shape(input, 1), choices).await?;
    session.load([&input.pixels[..]]);
    session.encode().await?;
    Ok(session)
}

impl Encoded<'_> {
    /// Continues each prompt. They are decoded together, over the one copy of the picture's keys and values.
    pub async fn generate_async(
        &mut self,
        prompts: &[Vec<u32>],
        options: &Generation,
    ) -> Result<Vec<Vec<Token>>> {
        options.sampling.validate()?;
        let prompts: Vec<_> =
            (0..).zip(prompts).map(|(sample, tokens)| Prompt::new(tokens.clone(), sample)).collect();
        let longest = prompts.iter().map(|prompt| prompt.tokens.len()).max().unwrap_or(0);
        let together = self.model.most_sequences(longest.saturating_add(options.tokens));
        let stops = |records: &[Record]| {
            Some(records.iter().position(|record| options.stop_tokens.contains(&record.token))? + 1)
        };
        let request = Request {
            prompts: &prompts,
            new_tokens: options.tokens,
            sampler: self.vocabulary.sampler(options.sampling, options.seed),
            ending: (!options.stop_tokens.is_empty()).then_some::<Ending>(&stops),
            window: self.model.window,
        };

        let mut sequences = generate_all(&mut self.session, request, together).await;
        if let Some(wide) = matches!(sequences, Err(Error::NonFinite)).then(|| self.model.wide()).flatten() {
            self.session = encode(wide, &self.input, Choices::default()).await?;
            sequences = generate_all(&mut self.session, request, together.div_ceil(2)).await;
        }
        let token = |record: Record| Token { id: record.token, probability: record.probability };
        Ok(sequences?.into_iter().map(|records| records.into_iter().map(token).collect()).collect())
    }

    /// The `y x` tokens for a point in the picture's pixels.
    pub fn point_to_tokens(&self, [x, y]: [f32; 2]) -> [u32; 2] {
        let [y, x, ..] = self.vocabulary.corners([x, y, x, y].map(f64::from), self.input.frame);
        [y, x]
    }

    /// The `[x, y]` in the picture's pixels for a `y x` pair of tokens.
    pub fn tokens_to_point(&self, tokens: [u32; 2]) -> [f32; 2] {
        self.vocabulary.point(tokens, self.input.frame).map(|value| value as f32)
    }
}

impl std::fmt::Debug for Encoded<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Encoded")
            .field("model", self.model)
            .field("input", &self.input)
            .finish_non_exhaustive()
    }
}
