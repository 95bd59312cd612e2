//! The *live* rows of a decoder's pass: those that come before their sequence's final position. They are packed at the
//! start of each tensor, so that a finished sequence costs nothing. No result depends on where a row is packed.

use std::ops::Range;

use crate::graph::sequence::Cursor;

pub struct Live {
    cursors: Vec<Cursor>,
    /// Each sequence's first row, and then the number of rows.
    starts: Vec<usize>,
}

impl Live {
    pub fn new(cursors: &[Cursor], window: usize) -> Self {
        let mut starts = vec![0];
        cursors.iter().for_each(|cursor| starts.push(starts[starts.len() - 1] + cursor.live_rows(window)));
        Self { cursors: cursors.to_vec(), starts }
    }

    pub fn count(&self) -> usize {
        self.starts[self.cursors.len()]
    }

    pub fn rows(&self, sequences: Range<usize>) -> Range<usize> {
        self.starts[sequences.start]..self.starts[sequences.end]
    }

    /// The position, within its sequence, of a sequence's first live row.
    pub fn position(&self, sequence: usize) -> usize {
        self.cursors[sequence].position as usize
    }

    /// Each row's sequence and position.
    pub fn places(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.cursors.len()).flat_map(move |sequence| {
            (0..self.rows(sequence..sequence + 1).len())
                .map(move |row| (sequence, self.position(sequence) + row))
        })
    }
}
