//! The decoding loop. A pass settles a varying number of tokens, so the number of passes is not known in advance. The
//! host queues some, and reads the records back to see how far they got. On a GPU it keeps more passes queued during
//! each read-back, so that the GPU does not idle.

use std::collections::VecDeque;

use super::Program;
use crate::Result;
use crate::error::ensure;
use crate::graph::sequence::{CURSORS, Cursor, MAX_WINDOW, NO_TOKEN, RECORDS, Record, SAMPLER, Sampler};
use crate::nets::config::Pix2Seq;
use crate::nets::decoder::Decoding;

/// On a GPU, about how many tokens are decoded between read-backs that check whether sequences have ended early. More
/// frequent read-backs would leave the GPU idle.
const TOKENS_PER_LOOK: f64 = 10.0;
/// The fewest passes to queue at once, unless fewer are likely to be needed. A GPU would finish a shorter run before
/// the host could queue more.
const LEAST_RUN: usize = 4;

#[derive(Clone, Debug)]
pub struct Prompt {
    pub tokens: Vec<u32>,
    /// Prompts with different sample numbers get different random numbers.
    pub sample: u32,
    /// Guesses at the tokens that follow. Right ones save passes, and wrong ones change nothing.
    pub drafts: Vec<u32>,
    /// Past the drafts, a position is guessed to repeat the token this far before it.
    pub period: u32,
}

impl Prompt {
    /// With no drafts, and the period of a list of objects.
    pub fn new(tokens: Vec<u32>, sample: u32) -> Self {
        Self { tokens, sample, drafts: vec![], period: 5 }
    }
}

/// Given what a sequence has generated so far, how much of it to keep if it has ended.
pub type Ending<'a> = &'a (dyn Fn(&[Record]) -> Option<usize> + Sync);

#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// The prompts, grouped by image in the batch's order. Every image has the same number of them.
    pub prompts: &'a [Prompt],
    pub new_tokens: usize,
    pub sampler: Sampler,
    pub ending: Option<Ending<'a>>,
    /// Tokens of each sequence that a pass takes in; by default, what suits the device and the prompts.
    pub window: Option<usize>,
}

impl Request<'_> {
    pub(super) fn longest_prompt(&self) -> usize {
        self.prompts.iter().map(|prompt| prompt.tokens.len()).max().unwrap_or(0)
    }

    pub(super) fn check(&self, model: &Pix2Seq) -> Result<()> {
        let &Self { prompts, new_tokens, sampler, .. } = self;
        let (longest, most, vocabulary) = (self.longest_prompt(), model.max_length, model.vocabulary as u32);
        ensure!(
            longest > 0 && prompts.iter().all(|prompt| !prompt.tokens.is_empty()) && new_tokens > 0,
            Options,
            "a prompt and its output each need at least one token"
        );
        ensure!(
            longest.saturating_add(new_tokens) <= most,
            Options,
            "{longest} + {new_tokens} tokens exceed the model's longest sequence, {most}"
        );
        let mut tokens = prompts.iter().flat_map(|prompt| prompt.tokens.iter().chain(&prompt.drafts));
        let known = tokens.all(|&token| token < vocabulary);
        ensure!(known, Options, "a prompt has a token outside the model's vocabulary of {vocabulary}");
        assert!(self.window.is_none_or(|window| (1..=MAX_WINDOW).contains(&window)));
        assert!(sampler.class_start < sampler.class_end && sampler.class_end <= vocabulary);
        assert!(sampler.banned < vocabulary || sampler.banned == NO_TOKEN);
        Ok(())
    }

    /// A prompt's cursor at a position, or at its last if that comes sooner.
    fn cursor(&self, prompt: &Prompt, position: usize) -> Cursor {
        let last = prompt.tokens.len() + self.new_tokens - 1;
        let &Prompt { sample, period, .. } = prompt;
        Cursor {
            position: position.min(last) as u32,
            sample,
            period,
            ..Cursor::new(prompt.tokens.len(), last)
        }
    }
}

/// A compiled pass, with the sequences that it decodes.
pub struct Decoder {
    pub decoding: Decoding,
    pub pass: Program,
}

/// What the host last saw of one sequence.
#[derive(Clone, Default)]
struct Progress {
    /// The position of its last settled token.
    position: usize,
    /// Its new records, once it has ended.
    result: Option<Vec<Record>>,
}

impl Decoder {
    /// Writes the prompts, and puts every cursor at `position`.
    pub fn start(&mut self, request: Request<'_>, position: usize) {
        let length = self.decoding.length;
        let mut records = vec![Record::given(NO_TOKEN); request.prompts.len() * length];
        for (records, prompt) in records.chunks_mut(length).zip(request.prompts) {
            let tokens = prompt.tokens.iter().chain(&prompt.drafts);
            records.iter_mut().zip(tokens).for_each(|(record, &token)| record.token = token);
        }
        let cursors: Vec<_> = request.prompts.iter().map(|prompt| request.cursor(prompt, position)).collect();
        self.pass.write(RECORDS, 0, &records);
        self.pass.write(CURSORS, 0, &cursors);
        self.pass.write(SAMPLER, 0, &[request.sampler]);
    }

    /// Decodes until every sequence has ended, and returns each one's records after its prompt.
    pub async fn generate(&mut self, request: Request<'_>) -> Result<Vec<Vec<Record>>> {
        self.start(request, 0);
        let most_queued = if self.pass.gpu().is_some() { 2 } else { 1 };
        let (mut sequences, mut queued) = (vec![Progress::default(); request.prompts.len()], VecDeque::new());
        let (mut passes_queued, mut passes_seen) = (0, 0);
        while sequences.iter().any(|sequence| sequence.result.is_none()) {
            while queued.len() < most_queued {
                let passes =
                    self.passes_to_queue(request, &sequences, passes_seen, passes_queued - passes_seen);
                if passes == 0 {
                    break;
                }
                self.pass.run(passes).await?;
                passes_queued += passes;
                queued.push_back((passes_queued, self.pass.snapshot(RECORDS)));
            }
            let (passes, snapshot) = queued.pop_front().expect("an unfinished sequence needs a pass");
            let records = self.pass.receive(RECORDS, snapshot).await?;
            passes_seen = passes;
            self.review(request, &records, &mut sequences, passes_seen)?;
        }
        queued.into_iter().for_each(|(_, snapshot)| self.pass.discard(snapshot));
        Ok(sequences.into_iter().flat_map(|sequence| sequence.result).collect())
    }

    /// Notes how far each sequence has come, and takes those that have ended out of later passes.
    fn review(
        &mut self,
        request: Request<'_>,
        records: &[Record],
        sequences: &mut [Progress],
        passes: usize,
    ) -> Result<()> {
        let all = sequences.iter_mut().zip(request.prompts).zip(records.chunks(self.decoding.length));
        for (index, ((sequence, prompt), records)) in all.enumerate() {
            if sequence.result.is_some() {
                continue;
            }
            let finished = request.cursor(prompt, usize::MAX);
            let unseen = &records[sequence.position + 1..=finished.last as usize];
            sequence.position += unseen.iter().take_while(|record| record.settled_in > 0).count();
            // Each pass settles at least one token. Without this check, a driver that drops work would loop for ever.
            let has_advanced = sequence.position >= passes.min(finished.last as usize);
            ensure!(has_advanced, Device, "the GPU did not do the work that it was given; try the CPU");

            let new = records.get(prompt.tokens.len()..=sequence.position).unwrap_or_default();
            let is_whole = new.len() == request.new_tokens;
            let kept = request.ending.and_then(|ending| ending(new)).or(is_whole.then_some(new.len()));
            sequence.result = kept.map(|kept| new[..kept].to_vec());
            if kept.is_some() && !is_whole {
                self.pass.write(CURSORS, index * size_of::<Cursor>() / 4, &[finished]);
            }
        }
        Ok(())
    }

    /// How many passes to queue now: all that are sure to be needed, or half of those that probably are if that is
    /// more, so that few are wasted. `seen` passes have been read back, and `unseen` more are already queued.
    fn passes_to_queue(
        &self,
        request: Request<'_>,
        sequences: &[Progress],
        seen: usize,
        unseen: usize,
    ) -> usize {
        let open = sequences.iter().zip(request.prompts).filter(|(sequence, _)| sequence.result.is_none());
        let left = open.map(|(sequence, prompt)| {
            (request.cursor(prompt, 0).last as usize - sequence.position, sequence.position)
        });
        let (tokens_left, tokens_done) = left.max().expect("some sequence is unfinished");
        let window = self.decoding.window;
        // Tokens per pass so far, in the sequence with the most left to do. The window's square root is the first
        // guess.
        let pace = (tokens_done as f64 + (window as f64).sqrt()) / (seen + 1) as f64;
        let sure = tokens_left.div_ceil(window).saturating_sub(unseen);
        let likely = ((tokens_left as f64 / pace).ceil() as usize).saturating_sub(unseen);
        let passes = sure.max(likely / 2).max(likely.min(LEAST_RUN));
        match (request.ending, self.pass.gpu()) {
            (None, _) => passes,
            (Some(_), Some(_)) => passes.min(((TOKENS_PER_LOOK / pace) as usize).max(LEAST_RUN)),
            (Some(_), None) => 1,
        }
    }
}
