//! Fixed sine and cosine position codes.

use std::f64::consts::TAU;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Codes {
    /// Sines then cosines, of `[rows, columns]` cells spread over 0 to 2π inclusive.
    Pix2Seq([usize; 2]),
    /// Sines and cosines interleaved, of cells counted from 1.
    Detr([usize; 2]),
}

impl Codes {
    pub fn cells(self) -> usize {
        let (Self::Pix2Seq([rows, columns]) | Self::Detr([rows, columns])) = self;
        rows * columns
    }

    /// `[cells, width]`: each cell has its row's code, then its column's.
    pub fn values(self, width: usize) -> Vec<f32> {
        let (rows, columns) = match self {
            Self::Pix2Seq(grid) if grid.contains(&1) => return self.axis(self.cells(), width).concat(),
            Self::Pix2Seq([rows, columns]) | Self::Detr([rows, columns]) => (rows, columns),
        };
        let (rows, columns) = (self.axis(rows, width / 2), self.axis(columns, width / 2));
        let cells = rows.iter().flat_map(|row| columns.iter().flat_map(move |column| [&row[..], column]));
        cells.collect::<Vec<_>>().concat()
    }

    fn axis(self, cells: usize, width: usize) -> Vec<Vec<f32>> {
        let code = |cell: usize, channel: usize| {
            let (turns, pair, cosine) = match self {
                Self::Pix2Seq(_) => {
                    (cell as f64 / (cells - 1).max(1) as f64, channel % (width / 2), channel >= width / 2)
                }
                Self::Detr(_) => ((cell + 1) as f64 / (cells as f64 + 1e-6), channel / 2, channel % 2 == 1),
            };
            let angle = turns * TAU * 10_000f64.powf(-2.0 * pair as f64 / width as f64);
            (if cosine { angle.cos() } else { angle.sin() }) as f32
        };
        (0..cells).map(|cell| (0..width).map(|channel| code(cell, channel)).collect()).collect()
    }
}
