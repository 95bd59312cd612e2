//! A session: the compiled encoder and decoders, with their buffers, for one input size and batch size.

use serde::{Deserialize, Serialize};

use super::{Decoder, Executor, Program, Request};
use crate::Result;
use crate::gpu::variants::Variant;
use crate::graph::sequence::{MAX_WINDOW, Record};
use crate::nets::Architecture;
use crate::nets::config::Pix2Seq;
use crate::nets::decoder::{self, Decoding};
use crate::nets::detr;
use crate::nets::encoder::{PIXELS, encoder};

/// The most compiled decoders that a session keeps: enough for detection, masks and captions.
const DECODERS: usize = 3;
/// For long prompts, the default window grows until a pass has this many rows (sequences × window).
const MOST_DEFAULT_ROWS: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub batch: usize,
    /// Height and width.
    pub size: [usize; 2],
}

/// What timing on one GPU chose for one model and batch size, in place of the defaults.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Choices {
    /// Whether plain arithmetic beat the tensor cores.
    pub plain: bool,
    /// The window, for requests with one sequence to each picture.
    pub window: Option<usize>,
    /// The plan for those requests' passes. It applies only at that window.
    pub step: Option<Variant>,
}

pub struct Session {
    pub shape: Shape,
    pub choices: Choices,
    pub encoder: Program,
    /// The ids of the pictures that are in the input buffer, if the caller noted them, so that pictures uploaded ahead
    /// of time are not uploaded again.
    pub loaded: Vec<u64>,
    executor: Executor,
    model: Option<Pix2Seq>,
    /// Least recently used first, each with the plan that was forced when it was compiled, if any.
    decoders: Vec<(Option<Variant>, Decoder)>,
}

impl Session {
    pub async fn new(
        executor: &Executor,
        architecture: &Architecture,
        shape: Shape,
        choices: Choices,
    ) -> Result<Self> {
        let (graph, model) = match architecture {
            Architecture::Pix2seq(model) => (encoder(model, shape.batch), Some(model.clone())),
            Architecture::Detr(model) => (detr::detr(model, shape.size), None),
        };
        let executor =
            executor.retargeted(|target| _ = target.capabilities.cooperative.take_if(|_| choices.plain));
        let encoder = executor.compile(&graph, None).await?;
        Ok(Self { shape, choices, encoder, loaded: vec![], executor, model, decoders: vec![] })
    }

    /// Writes the images to the batch's first places. Any other places keep their old pixels, which affect no result
    /// that the caller uses.
    pub fn load<'a>(&mut self, images: impl IntoIterator<Item = &'a [f32]>) {
        self.loaded.clear();
        for (index, pixels) in images.into_iter().enumerate() {
            assert!(index < self.shape.batch && pixels.len() == self.shape.size[0] * self.shape.size[1] * 3);
            self.encoder.write(PIXELS, index * pixels.len(), pixels);
        }
    }

    pub async fn encode(&mut self) -> Result<()> {
        self.encoder.run(1).await
    }

    /// Decodes the request, and returns each sequence's records after its prompt.
    pub async fn generate(&mut self, request: Request<'_>) -> Result<Vec<Vec<Record>>> {
        self.decoder(request).await?.generate(request).await
    }

    /// The decoder for a request, compiled now unless the session already has it.
    pub async fn decoder(&mut self, request: Request<'_>) -> Result<&mut Decoder> {
        let model = self.model.as_ref().expect("only Pix2Seq generates");
        request.check(model)?;
        assert!(request.prompts.len().is_multiple_of(self.shape.batch));
        let (images, length) = (self.shape.batch, request.longest_prompt() + request.new_tokens);
        let window = request.window.unwrap_or_else(|| self.default_window(request)).min(length - 1);
        let decoding = Decoding { images, per_image: request.prompts.len() / images, length, window };
        let step =
            self.choices.step.filter(|_| decoding.per_image == 1 && self.choices.window == Some(window));

        let known = self.decoders.iter().position(|known| (known.0, known.1.decoding) == (step, decoding));
        let entry = match known {
            Some(index) => self.decoders.remove(index),
            None => {
                // A kept decoder with the same sequence length is most likely this task's, compiled for another number
                // of sequences, window or plan. Drop it rather than another task's.
                self.decoders.retain(|known| known.1.decoding.length != length);
                self.decoders.drain(..self.decoders.len().saturating_sub(DECODERS - 1));
                let executor = self.executor.retargeted(|target| target.forced.extend(step));
                let pass = executor.compile(&decoder::pass(model, decoding), Some(&self.encoder)).await?;
                (step, Decoder { decoding, pass })
            }
        };
        Ok(&mut self.decoders.push_mut(entry).1)
    }

    /// The window when the caller sets none. Extra rows are nearly free while a pass is bound by dispatch latency or
    /// memory, but not once it is bound by arithmetic. So more sequences, or a smaller device, mean a shorter window.
    fn default_window(&self, request: Request<'_>) -> usize {
        let sequences = request.prompts.len();
        let is_large = self.executor.gpu().is_some_and(|executor| executor.target.capabilities.large);
        let usual = match (is_large, sequences) {
            (true, ..=4) => 8,
            (true, ..=32) | (false, 1) => 4,
            (true, ..=64) | (false, ..=4) => 2,
            _ => 1,
        };
        let window = self.choices.window.filter(|_| sequences == self.shape.batch).unwrap_or(usual);
        // A prompt's tokens are known, so all their rows settle. A request that is mostly prompt gets a long window.
        match request.longest_prompt() > request.new_tokens.max(window) {
            true => window.max((MOST_DEFAULT_ROWS / sequences).min(MAX_WINDOW)),
            false => window,
        }
    }
}
