//! Captions: SentencePiece ids, shifted past the other tokens.

use sentencepiece_rs::SentencePieceProcessor;

use super::{Caption, Context, Vocabulary, sequence};
use crate::graph::sequence::Record;
use crate::runtime::{Request, Session};
use crate::{Error, Result, Sampling, Sequence, Task};

const END_OF_TEXT: u32 = 1;

/// The records of every picture in the session's batch.
pub async fn generate(
    session: &mut Session,
    mut task: Caption,
    context: Context<'_>,
) -> Result<Vec<Vec<Record>>> {
    // Configs say to sample, but only greedy decoding reaches the paper's quality.
    if !context.options.overrides_sampling() {
        task.recipe.sampling = Sampling::GREEDY;
    }
    let last = context.vocabulary.first_text.saturating_add(END_OF_TEXT);
    let request = Request {
        prompts: &vec![task.recipe.for_picture(); session.shape.batch],
        new_tokens: task.length - 1,
        sampler: context.sampler(task.recipe),
        ending: Some(&|records| {
            records.iter().position(|record| record.token == last).map(|index| index + 1)
        }),
        // Each word depends on the last, so drafts of text are hardly ever right.
        window: context.window.or(Some(1)),
    };
    session.generate(request).await
}

pub fn read(
    records: &[Record],
    task: Caption,
    vocabulary: Vocabulary,
    tokenizer: &SentencePieceProcessor,
) -> Result<(String, Sequence)> {
    let ids = records.iter().filter_map(|record| record.token.checked_sub(vocabulary.first_text));
    let ids = ids.take_while(|&id| id != END_OF_TEXT).map(|id| id as usize);
    let ids: Vec<_> = ids.filter(|&id| id < tokenizer.model().vocab_size()).collect();
    let text =
        tokenizer.decode_ids(&ids).map_err(|error| Error::Model(format!("the tokenizer failed: {error}")))?;
    Ok((text, sequence(Task::Caption, &task.recipe.for_picture(), records)))
}
