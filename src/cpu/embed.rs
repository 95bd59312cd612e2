use super::live::Live;
use super::panels::Panels;
use super::storage::Element;
use crate::graph::Embed;
use crate::graph::sequence::{Cursor, Record};

pub fn embed<E: Element>(
    op: &Embed,
    (records, cursors): (&[Record], &[Cursor]),
    live: &Live,
    table: Panels<E>,
    positions: &[f32],
    out: &mut [f32],
) {
    let width = op.out.channels;
    for ((sequence, position), out) in live.places().zip(out.chunks_mut(width)) {
        let token = cursors[sequence].token_at(&records[sequence * op.records.tokens()..], position);
        let embedding = table.layout.column(token as usize).map(|index| table.values[index].into());
        for ((out, code), value) in out.iter_mut().zip(&positions[position * width..]).zip(embedding) {
            *out = code + value;
        }
    }
}
