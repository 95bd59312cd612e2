//! The programs for one input size and batch size, and the loop that decodes with them.

use super::{Executor, Program};
use crate::Result;
use crate::error::ensure;
use crate::graph::config::{Architecture, Pix2Seq};
use crate::graph::decoder::{self, Decoding};
use crate::graph::detr;
use crate::graph::encoder::{PIXELS, encoder};
use crate::graph::sequence::{CURSORS, Cursor, NO_TOKEN, RECORDS, Record, SAMPLER, Sampler};

/// One decoder for each task.
const DECODERS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub batch: usize,
    /// Height and width.
    pub size: [usize; 2],
}

#[derive(Clone, Debug)]
pub struct Prompt {
    pub tokens: Vec<u32>,
    /// Prompts with different sample numbers get different random numbers.
    pub sample: u32,
}

/// Given what a sequence has generated so far, how much of it to keep if it has ended.
pub type Ending<'a> = &'a (dyn Fn(&[Record]) -> Option<usize> + Sync);

#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// The same number for each image of the batch, in order.
    pub prompts: &'a [Prompt],
    pub new_tokens: usize,
    pub sampler: Sampler,
    /// Without one, nothing is read back until the last token.
    pub ending: Option<Ending<'a>>,
}

struct Decoder {
    decoding: Decoding,
    /// Tokens that the prompt's pass takes in. Each prompt's last token goes through a step.
    lead: usize,
    prompt: Option<Program>,
    step: Program,
}

pub struct Session {
    pub shape: Shape,
    pub encoder: Program,
    executor: Executor,
    model: Option<Pix2Seq>,
    /// Least recently used first.
    decoders: Vec<Decoder>,
}

impl Session {
    pub async fn new(executor: &Executor, architecture: &Architecture, shape: Shape) -> Result<Self> {
        let (graph, model) = match architecture {
            Architecture::Pix2seq(model) => (encoder(model, shape.batch), Some(model.clone())),
            Architecture::Detr(model) => (detr::detr(model, shape.size), None),
        };
        let encoder = executor.compile(&graph, None).await?;
        Ok(Self { shape, encoder, executor: executor.clone(), model, decoders: vec![] })
    }

    /// Fills the batch's first places. The others keep what they held, which affects no result.
    pub fn load<'a>(&mut self, images: impl IntoIterator<Item = &'a [f32]>) {
        for (index, pixels) in images.into_iter().enumerate() {
            assert!(index < self.shape.batch && pixels.len() == self.shape.size[0] * self.shape.size[1] * 3);
            self.encoder.write(PIXELS, index * pixels.len(), pixels);
        }
    }

    pub async fn encode(&mut self) -> Result<()> {
        self.encoder.run(1).await
    }

    /// Each sequence's new records.
    pub async fn generate(&mut self, request: Request<'_>) -> Result<Vec<Vec<Record>>> {
        let Request { prompts, new_tokens, ending, .. } = request;
        // Looking costs a GPU a round trip, and a CPU nothing.
        let stride = if self.executor.gpu().is_some() { 20 } else { 1 };
        let Decoder { decoding, lead, step, .. } = self.begin(request).await?;
        let mut filled = *lead + 1;
        loop {
            let steps = (decoding.length - filled).min(if ending.is_some() { stride } else { usize::MAX });
            step.run(steps).await?;
            filled += steps;
            let records: Vec<Record> = step.read(RECORDS).await?;
            let finished = records.chunks(decoding.length).zip(prompts).map(|(records, prompt)| {
                let start = prompt.tokens.len();
                let new = &records[start..filled.clamp(start, start + new_tokens)];
                let kept = ending
                    .and_then(|ending| ending(new))
                    .or((new.len() == new_tokens).then_some(new_tokens))?;
                Some(&new[..kept])
            });
            if let Some(sequences) = finished.collect::<Option<Vec<_>>>() {
                return Ok(sequences.into_iter().map(<[Record]>::to_vec).collect());
            }
        }
    }

    /// Takes in the prompts, and returns the program that makes one more token on each run.
    pub async fn start(&mut self, request: Request<'_>) -> Result<&mut Program> {
        Ok(&mut self.begin(request).await?.step)
    }

    async fn begin(
        &mut self,
        Request { prompts, new_tokens, sampler, .. }: Request<'_>,
    ) -> Result<&mut Decoder> {
        let model = self.model.as_ref().expect("only Pix2Seq generates");
        let lengths = || prompts.iter().map(|prompt| prompt.tokens.len());
        let (shortest, longest) = (lengths().min().unwrap_or(0), lengths().max().unwrap_or(0));
        let (length, most, vocabulary) =
            (longest.saturating_add(new_tokens), model.max_length, model.vocabulary as u32);
        ensure!(
            shortest > 0 && new_tokens > 0,
            Options,
            "a prompt and its output each need at least one token"
        );
        ensure!(
            length <= most,
            Options,
            "{longest} + {new_tokens} tokens exceed the model's longest sequence, {most}"
        );
        let known = prompts.iter().flat_map(|prompt| &prompt.tokens).all(|&token| token < vocabulary);
        ensure!(known, Options, "a prompt has a token outside the model's vocabulary of {vocabulary}");
        assert!(sampler.class_start < sampler.class_end && sampler.class_end <= vocabulary);
        assert!(
            prompts.len().is_multiple_of(self.shape.batch)
                && (sampler.banned < vocabulary || sampler.banned == NO_TOKEN)
        );

        let decoding =
            Decoding { images: self.shape.batch, per_image: prompts.len() / self.shape.batch, length };
        let Decoder { lead, prompt, step, .. } = self.decoder(decoding, shortest - 1).await?;
        let mut records = vec![Record::default(); prompts.len() * length];
        for (records, prompt) in records.chunks_mut(length).zip(prompts) {
            records.iter_mut().zip(&prompt.tokens).for_each(|(record, &token)| record.token = token);
        }
        let cursors = |position: usize| -> Vec<_> {
            let cursor = |p: &Prompt| Cursor {
                position: position as u32,
                prompt_length: p.tokens.len() as u32,
                sample: p.sample,
            };
            prompts.iter().map(cursor).collect()
        };
        step.write(RECORDS, 0, &records);
        step.write(SAMPLER, 0, &[sampler]);
        if let Some(prompt) = prompt {
            prompt.write(CURSORS, 0, &cursors(0));
            prompt.run(1).await?;
        }
        step.write(CURSORS, 0, &cursors(*lead));
        Ok(self.decoders.last_mut().expect("just used"))
    }

    async fn decoder(&mut self, decoding: Decoding, lead: usize) -> Result<&mut Decoder> {
        let model = self.model.as_ref().expect("only Pix2Seq generates");
        let decoder =
            match self.decoders.iter().position(|known| (known.decoding, known.lead) == (decoding, lead)) {
                Some(index) => self.decoders.remove(index),
                None => {
                    // One of the same length served the same task, for another number of objects.
                    self.decoders.retain(|known| known.decoding.length != decoding.length);
                    self.decoders.drain(..self.decoders.len().saturating_sub(DECODERS - 1));
                    let step =
                        self.executor.compile(&decoder::step(model, decoding), Some(&self.encoder)).await?;
                    let prompt = match lead {
                        0 => None,
                        _ => Some(
                            self.executor
                                .compile(&decoder::prompt(model, decoding, lead), Some(&step))
                                .await?,
                        ),
                    };
                    Decoder { decoding, lead, prompt, step }
                }
            };
        Ok(self.decoders.push_mut(decoder))
    }
}
