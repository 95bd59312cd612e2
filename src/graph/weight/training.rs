//! Which values of a weight can train, and the way back from them to the checkpoint's tensors.

use std::ops::Range;

use super::{Formula, Stored, Weight};

impl Weight {
    /// The rows that are a checkpoint's own values, only rearranged. Position codes and folded BatchNorms have none.
    pub fn trained_rows(&self) -> Range<usize> {
        match &*self.formula {
            Formula::Stored(_) | Formula::Transposed(_) | Formula::Beside(_) => 0..self.rows,
            Formula::Above(parts) => {
                let is_fixed = |part: &&Self| part.trained_rows().is_empty();
                let before: usize = parts.iter().take_while(is_fixed).map(|part| part.rows).sum();
                let after: usize = parts.iter().rev().take_while(is_fixed).map(|part| part.rows).sum();
                before..self.rows - after
            }
            Formula::Scaled(_) | Formula::Offset(_) | Formula::Codes(_) | Formula::Zeros => 0..0,
        }
    }

    /// For the transpose of a stored matrix, that matrix.
    pub fn untransposed(&self) -> Option<Self> {
        let Formula::Transposed(stored) = &*self.formula else { return None };
        Some(Self::new(self.columns, self.rows, Formula::Stored(stored.clone())))
    }

    /// Undoes [`Weight::values`] for a weight that trains: the tensors that would give these values.
    pub fn take_apart(&self, values: Vec<f32>) -> Vec<(Stored, Vec<f32>)> {
        let mut start = 0;
        match &*self.formula {
            Formula::Stored(stored) => vec![(stored.clone(), values)],
            Formula::Beside(parts) => Vec::from_iter(parts.iter().flat_map(|part| {
                start += part.columns;
                let rows = values.chunks(self.columns).flat_map(|row| &row[start - part.columns..start]);
                part.take_apart(rows.copied().collect())
            })),
            Formula::Above(parts) => Vec::from_iter(parts.iter().flat_map(|part| {
                start += part.rows;
                part.take_apart(values[(start - part.rows) * self.columns..start * self.columns].to_vec())
            })),
            Formula::Codes(_) | Formula::Zeros => vec![],
            _ => unreachable!("{self:?} does not train"),
        }
    }
}
