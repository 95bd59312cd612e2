//! The launches at either end of a pass: embedding a window, sampling, and settling.

use super::{Lowering, ROW_THREADS, slot_as};
use crate::gpu::defines::Define;
use crate::gpu::launch::{Element, Launch, Source};
use crate::graph::sequence::Record;
use crate::graph::{Embed, Sample};

/// A bound on the workgroup-wide reductions in sampling one row: up to two draws, each with 32 for top-k and far fewer
/// than 32 for top-p, and three more outside the draws.
const SAMPLING_ROUNDS: usize = 3 + 2 * 64;
/// A generous bound on the loop iterations in one such reduction.
const TALLY_LOOPS: usize = 70;

impl Lowering<'_> {
    /// Embeds the window that a run of passes starts from.
    pub fn embed(&self, op: &Embed) -> Launch {
        self.embedding(op, false)
            .reads("records", slot_as(op.records, Element::Record))
            .reads("cursors", slot_as(op.cursors, Element::Cursor))
    }

    /// Samples each row, and then settles each sequence and embeds its next window.
    pub fn sample(&mut self, op: &Sample, embed: &Embed) {
        let (rows, vocabulary) = (op.logits.rows(), op.logits.channels);
        let drawn = (Source::Slot(self.temporary(rows * size_of::<Record>())), Element::Record);
        let sample = Launch::new("sample", ROW_THREADS, rows)
            .subgroups(self.target.capabilities)
            .define(Define::Vocabulary { vocabulary })
            .params(&[("window", op.logits.tokens()), ("length", op.records.tokens())])
            .reads("logits", slot_as(op.logits, Element::Quad))
            .reads("settings", slot_as(op.sampler, Element::Sampler))
            .reads("records", slot_as(op.records, Element::Record))
            .reads("cursors", slot_as(op.cursors, Element::Cursor))
            .writes("drawn", drawn.clone())
            .work(format!("{rows}x{vocabulary}"), 0, self.bytes(&[op.logits]))
            .loops(SAMPLING_ROUNDS * (vocabulary / (4 * ROW_THREADS) + TALLY_LOOPS));
        let settle = self
            .embedding(embed, true)
            .reads("drawn", drawn)
            .writes("records", slot_as(op.records, Element::Record))
            .writes("cursors", slot_as(op.cursors, Element::Cursor));
        self.plan.body.extend([sample, settle]);
    }

    fn embedding(&self, op: &Embed, settles: bool) -> Launch {
        Launch::new("embed", ROW_THREADS, op.out.batch)
            .define(Define::Vocabulary { vocabulary: op.table.columns })
            .define(Define::Embedding { width: op.out.channels, settles })
            .params(&[("window", op.out.tokens()), ("length", op.records.tokens())])
            .reads("table", self.matrix(&op.table, 1))
            .reads("positions", self.tensor(op.positions))
            .writes("out", self.tensor(op.out))
            .work(format!("{}x{}", op.out.rows(), op.out.channels), 0, self.bytes(&[op.out]))
    }
}
