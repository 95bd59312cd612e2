//! Covers a picture with overlapping squares.

mod merge;

pub use merge::{Sighting, merge};

use super::boxes::Bounds;
use crate::error::ensure;
use crate::picture::Region;
use crate::{Options, Result};

const LEAST_SIDE: u32 = 32;
/// The largest picture has 25,000 tiles of 128 pixels.
const MOST_TILES: usize = 200_000;

pub fn accept(options: &Options) -> Result<()> {
    let overlap = options.overlap;
    ensure!((0.0..=0.9).contains(&overlap), Options, "`overlap` is {overlap}; it must be from 0 to 0.9");
    ensure!(
        options.tile.is_none_or(|side| side >= LEAST_SIDE),
        Options,
        "`tile` must be at least {LEAST_SIDE} pixels"
    );
    Ok(())
}

/// Tiles of one size, spread evenly from edge to edge, so that none is padded.
pub struct Grid {
    /// The picture's `[width, height]`.
    picture: [u32; 2],
    /// Each tile's. It is not square where the picture is too narrow.
    size: [u32; 2],
    /// Where the columns and the rows start.
    starts: [Vec<u32>; 2],
}

impl Grid {
    /// Neighbours share at least `overlap` of their side.
    pub fn new(picture: [u32; 2], side: u32, overlap: f32) -> Result<Self> {
        let step = u64::from(side - (side as f32 * overlap).round() as u32);
        let size = picture.map(|length| length.min(side));
        let starts = [0, 1].map(|axis| {
            let last = u64::from(picture[axis] - size[axis]);
            let steps = last.div_ceil(step);
            Vec::from_iter((0..=steps).map(|index| (index * last / steps.max(1)) as u32))
        });
        let count = starts[0].len() * starts[1].len();
        ensure!(
            count <= MOST_TILES,
            Picture,
            "it would have {count} tiles, over the limit of {MOST_TILES}; use a larger `tile` or a smaller `overlap`"
        );
        Ok(Self { picture, size, starts })
    }

    pub fn tiles(&self) -> Vec<Region> {
        let [columns, rows] = &self.starts;
        let tile = |x: u32, y: u32| Region { corner: [x, y], size: self.size };
        rows.iter().flat_map(|&y| columns.iter().map(move |&x| tile(x, y))).collect()
    }

    pub fn whole(&self) -> Region {
        Region { corner: [0, 0], size: self.picture }
    }

    /// Where to look at an object for its mask: the tile that has it most in the middle, if that holds all of it, or
    /// else a square around it.
    pub fn view_of(&self, bounds: Bounds) -> Region {
        let tile = self.nearest(bounds);
        let edges = edges(tile);
        if (0..2).all(|axis| edges[axis] <= bounds[axis] && bounds[axis + 2] <= edges[axis + 2]) {
            return tile;
        }
        let side = (1.5 * (bounds[2] - bounds[0]).max(bounds[3] - bounds[1])).ceil() as u32;
        let size = [0, 1].map(|axis| side.clamp(self.size[axis], self.picture[axis]));
        let corner = [0, 1].map(|axis| {
            let centred = (bounds[axis] + bounds[axis + 2] - size[axis] as f32) / 2.0;
            (centred as u32).min(self.picture[axis] - size[axis])
        });
        Region { corner, size }
    }

    /// The tile whose centre is nearest to a box's.
    fn nearest(&self, bounds: Bounds) -> Region {
        let corner = [0, 1].map(|axis| {
            let (starts, ideal) =
                (&self.starts[axis], (bounds[axis] + bounds[axis + 2] - self.size[axis] as f32) / 2.0);
            let after = starts.partition_point(|&start| (start as f32) < ideal).min(starts.len() - 1);
            let [before, after] = [starts[after.saturating_sub(1)], starts[after]];
            if ideal - before as f32 <= after as f32 - ideal { before } else { after }
        });
        Region { corner, size: self.size }
    }
}

pub fn edges(Region { corner: [x, y], size: [width, height] }: Region) -> Bounds {
    [x, y, x + width, y + height].map(|edge| edge as f32)
}

/// A box in a view's pixels, in those of the whole picture.
pub fn from_view(bounds: Bounds, view: Region) -> Bounds {
    [0, 1, 2, 3].map(|i| super::rounded(f64::from(bounds[i]) + f64::from(view.corner[i % 2])))
}
