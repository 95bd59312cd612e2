use crate::graph::Embed;
use crate::graph::sequence::{Cursor, Record};

pub fn embed(
    op: &Embed,
    records: &[Record],
    cursors: &[Cursor],
    [table, positions]: [&[f32]; 2],
    out: &mut [f32],
) {
    let (tokens, width) = (op.out.tokens(), op.out.channels);
    for (row, out) in out.chunks_mut(width).enumerate() {
        let sequence = row / tokens;
        let position = cursors[sequence].position as usize + row % tokens;
        let token = records[sequence * op.records.tokens() + position].token as usize;
        for (channel, out) in out.iter_mut().enumerate() {
            *out = table[channel * op.table.columns + token] + positions[position * width + channel];
        }
    }
}
