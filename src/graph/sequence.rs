//! The decoding state, which stays on the device between passes. `shaders/common/sequence.wgsl` mirrors it.
//!
//! A *pass* is one run of the decoder. A token is *settled* once it is final, and a *draft* is a guess at a token that
//! is not. A pass takes in a *window* of each sequence, a row for each token: the last settled token, then the drafts
//! after it. It samples the next token for every row. The first row's sample is always settled. A later row's is
//! settled if every draft up to that row equals the sample just drawn for its position, since the row then had the
//! right input. The other samples become the next pass's drafts.
//!
//! Random numbers depend only on the seed, the sequence's sample number and the position, so the tokens are exactly
//! those of decoding one at a time, whatever the drafts. A prompt is a run of drafts that are always right.

use bytemuck::{Pod, Zeroable};

use super::{Graph, Kind, Sample, Tensor};

pub const RECORDS: &str = "records";
pub const CURSORS: &str = "cursors";
pub const SAMPLER: &str = "sampler";

/// Stands where there is no banned token, or no draft yet.
pub const NO_TOKEN: u32 = u32::MAX;
/// The probability recorded when the logits held an infinity or a NaN.
pub const NON_FINITE: f32 = -1.0;
/// The most rows in a window. Longer ones would settle hardly any more tokens, and `embed.wgsl` has one bit for each.
pub const MAX_WINDOW: usize = 32;

/// One position of a sequence. The host fills in the prompt's tokens and any drafts; sampling fills in the rest.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
pub struct Record {
    /// The token that the decoder takes in at this position.
    pub token: u32,
    /// The same as `token`, unless that is the sampler's banned token. Then it is a second draw that excludes it.
    pub reported: u32,
    /// The probability of `reported`, in the softmax of the raw logits without the banned token.
    pub probability: f32,
    /// The most probable class token, whatever was sampled.
    pub class_token: u32,
    pub class_probability: f32,
    /// The pass that settled it, counted from 1. It is 0 in a draft.
    pub settled_in: u32,
}

impl Record {
    /// A token of a prompt, or a draft.
    pub fn given(token: u32) -> Self {
        Self { token, ..Self::default() }
    }
}

/// How far one sequence has been decoded.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
pub struct Cursor {
    /// The position of the last settled token, where the window starts.
    pub position: u32,
    /// The position of the final token. A sequence whose cursor has reached it is finished, and passes leave it alone.
    pub last: u32,
    /// Tokens before this position are given, and never sampled.
    pub prompt_length: u32,
    /// The sample number, which seeds the random numbers together with the seed and the position.
    pub sample: u32,
    /// Passes that the sequence has taken part in.
    pub passes: u32,
    /// A position with no draft copies the token this far before it, which is the same field of the previous object (5)
    /// or point (2).
    pub period: u32,
}

impl Cursor {
    /// At the start of a sequence.
    pub fn new(prompt_length: usize, last: usize) -> Self {
        Self {
            position: 0,
            last: last as u32,
            prompt_length: prompt_length as u32,
            sample: 0,
            passes: 0,
            period: 1,
        }
    }

    /// The token that a pass takes in at a position: its own or its draft, or else the nearest one a whole number of
    /// periods earlier, or else the sequence's first.
    pub fn token_at(self, records: &[Record], position: usize) -> u32 {
        let mut earlier = records[..=position].iter().rev().step_by(self.period as usize);
        earlier.find(|record| record.token != NO_TOKEN).unwrap_or(&records[0]).token
    }

    /// How many rows of a window are live, which means that they come before the sequence's final position.
    pub fn live_rows(self, window: usize) -> usize {
        window.min((self.last - self.position) as usize)
    }

    /// Records what a pass drew for each live row, and moves past the tokens that this settles.
    pub fn settle(&mut self, records: &mut [Record], drawn: &[Record]) {
        let Some((_, checked)) = drawn.split_last() else { return };
        let next = self.position as usize + 1;
        let confirms =
            |(position, record): &(usize, &Record)| record.token == self.token_at(records, *position);
        let settled = 1 + (next..).zip(checked).take_while(confirms).count();
        self.position += settled as u32;
        self.passes += 1;
        for (row, &record) in drawn.iter().enumerate() {
            records[next + row] =
                Record { settled_in: if row < settled { self.passes } else { 0 }, ..record };
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Sampler {
    /// Zero is greedy.
    pub temperature: f32,
    pub top_p: f32,
    /// Zero is off.
    pub top_k: u32,
    pub seed: [u32; 2],
    pub class_start: u32,
    pub class_end: u32,
    /// A token that may be fed back but is never reported, or [`NO_TOKEN`]. Keypoints ban "invisible".
    pub banned: u32,
}

impl Sampler {
    /// The seed of one draw's random numbers: a position's first draw, or its `redraw` without the banned token.
    pub fn stream(&self, sample: u32, position: usize, redraw: bool) -> u32 {
        [self.seed[0], self.seed[1], sample, 2 * position as u32 + u32::from(redraw)]
            .into_iter()
            .fold(0, hash)
    }
}

/// A token's random number for the draw that `stream` seeds, strictly between 0 and 1.
#[inline(always)]
pub fn uniform(stream: u32, token: u32) -> f32 {
    ((hash(stream, token) >> 9) as f32 + 0.5) / (1 << 23) as f32
}

/// MurmurHash3's finaliser, over a golden-ratio counter.
#[inline(always)]
pub fn hash(state: u32, value: u32) -> u32 {
    let mut x = state.wrapping_add(value.wrapping_add(1).wrapping_mul(0x9E37_79B9));
    x = (x ^ (x >> 16)).wrapping_mul(0x85EB_CA6B);
    x = (x ^ (x >> 13)).wrapping_mul(0xC2B2_AE35);
    x ^ (x >> 16)
}

/// The three state tensors of a graph.
#[derive(Clone, Copy)]
pub struct State {
    pub records: Tensor,
    pub cursors: Tensor,
    sampler: Tensor,
}

impl State {
    pub fn new(g: &mut Graph, sequences: usize, length: usize) -> Self {
        Self {
            records: g.named(RECORDS, [sequences, 1, length, size_of::<Record>() / 4], Kind::Raw),
            cursors: g.named(CURSORS, [sequences, 1, 1, size_of::<Cursor>() / 4], Kind::Raw),
            sampler: g.named(SAMPLER, [1, 1, 1, size_of::<Sampler>() / 4], Kind::Raw),
        }
    }

    pub fn sample(self, logits: Tensor) -> Sample {
        Sample { logits, sampler: self.sampler, records: self.records, cursors: self.cursors }
    }
}
