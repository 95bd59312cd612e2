//! The layout of a product's right-hand matrix. Its columns are cut into *panels*, two or four SIMD vectors wide, and
//! each panel is contiguous and row-major, so that the inner loop reads it straight through.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use rayon::prelude::*;

use super::machine::lanes;
use super::storage::{Aligned, Element};

#[derive(Clone, Copy)]
pub struct Layout {
    pub depth: usize,
    /// Padded with zeros to whole pairs of vectors.
    columns: usize,
    /// Columns in each panel but the last, which may be one pair of vectors.
    pub panel: usize,
}

impl Layout {
    pub fn new(depth: usize, columns: usize) -> Self {
        // Six rows of sums fill 24 of the 32 registers of AVX-512 and NEON, or 12 of the others' 16.
        let vectors = if lanes() == 16 || cfg!(target_arch = "aarch64") { 4 } else { 2 };
        Self { depth, columns: columns.next_multiple_of(2 * lanes()), panel: vectors * lanes() }
    }

    pub fn values(self) -> usize {
        self.depth * self.columns
    }

    /// The width of the panel that starts at column `first`.
    pub fn width(self, first: usize) -> usize {
        self.panel.min(self.columns - first)
    }

    /// Where some rows of the panel that starts at column `first` lie.
    pub fn span(self, first: usize, rows: Range<usize>) -> Range<usize> {
        let (start, width) = (first * self.depth, self.width(first));
        start + rows.start * width..start + rows.end * width
    }

    /// Where each value of a column lies.
    pub fn column(self, column: usize) -> impl Iterator<Item = usize> {
        let first = column / self.panel * self.panel;
        self.span(first, 0..self.depth).skip(column - first).step_by(self.width(first))
    }

    pub fn set_row<E: Element>(self, packed: &mut [E], row: usize, values: &[E]) {
        for (first, values) in (0..).step_by(self.panel).zip(values.chunks(self.panel)) {
            packed[self.span(first, row..row + 1)][..values.len()].copy_from_slice(values);
        }
    }
}

/// A matrix in that layout.
#[derive(Clone, Copy)]
pub struct Panels<'a, E> {
    pub values: &'a [E],
    pub layout: Layout,
}

/// A packed weight, in f32 or f16.
pub struct Matrix {
    values: Aligned,
    layout: Layout,
}

impl Matrix {
    /// `values` are row-major.
    pub fn new<E: Element>(values: &[f32], columns: usize) -> Self {
        let layout = Layout::new(values.len() / columns, columns);
        let mut packed = Aligned::holding::<E>(layout.values());
        let panels = cast_slice_mut::<_, E>(&mut packed).par_chunks_mut(layout.depth * layout.panel);
        panels.enumerate().for_each(|(index, panel)| {
            let first = index * layout.panel;
            let used = layout.panel.min(columns - first);
            for (out, row) in panel.chunks_mut(layout.width(first)).zip(values.chunks(columns)) {
                E::narrow(&row[first..][..used], &mut out[..used]);
            }
        });
        Self { values: packed, layout }
    }

    /// `E` is the type that it was made with.
    pub fn panels<E: Element>(&self) -> Panels<'_, E> {
        Panels { values: cast_slice(&self.values), layout: self.layout }
    }
}
