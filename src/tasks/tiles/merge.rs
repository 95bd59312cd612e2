//! Makes one list of objects from what the tiles, and the look at the whole picture, each saw.
//!
//! A small object is seen whole by some tile, and in pieces by others. A large one is in pieces in every tile, and may
//! be seen whole only in the whole picture. Two views can be compared only where both look, so that is where their
//! boxes must agree. Two boxes from one view are never merged: the model said that they are two objects.

use std::collections::HashMap;

use super::{Grid, edges};
use crate::Detection;
use crate::picture::Region;
use crate::tasks::boxes::{Bounds, area, hull, intersection, overlap};
use crate::tasks::{CONFIDENT, rounded};

/// A box that ends within this much of a tile's side from its edge was probably cut there.
const EDGE: f32 = 0.02;
/// Within this much, it is not to be trusted.
const RIM: f32 = 0.1;
/// The overlap from which two boxes are one object, if their classes are equal and if they are not.
const SAME_CLASS: f32 = 0.5;
const OTHER_CLASS: f32 = 0.75;

/// An object as one view saw it, in the whole picture's pixels.
pub struct Sighting {
    pub view: Region,
    pub detection: Detection,
}

/// The sightings of one object, with the one that speaks for it first.
struct Group {
    members: Vec<Sighting>,
    is_whole: bool,
}

/// Best score first.
pub fn merge(sightings: Vec<Sighting>, grid: &Grid) -> Vec<Detection> {
    // What lies at a tile's rim is a piece of something, or a guess at a sliver. A tile that sees past it knows better.
    let is_seen_better = |Sighting { view, detection }: &Sighting| {
        let (bounds, nearest) = (detection.bounds, grid.nearest(detection.bounds));
        let is_at_rim = grid.gaps(bounds, *view).iter().any(|&gap| gap < RIM * grid.side());
        is_at_rim && nearest != *view && !grid.is_cut(grid.reach(bounds, *view), nearest)
    };
    let mut sightings: Vec<_> = sightings.into_iter().filter(|sighting| !is_seen_better(sighting)).collect();
    // A doubtful sighting never speaks for a confident one, nor a piece for a whole.
    let rank = |Sighting { view, detection }: &Sighting| {
        (detection.score < CONFIDENT, grid.is_cut(detection.bounds, *view), -detection.score)
    };
    sightings.sort_by(|a, b| rank(a).partial_cmp(&rank(b)).expect("scores are finite"));

    let mut merger = Merger { grid, groups: vec![], cells: HashMap::new() };
    sightings.into_iter().for_each(|sighting| merger.add(sighting));
    let mut objects: Vec<_> = merger.groups.iter().filter_map(|group| group.object(grid)).collect();
    objects.sort_by(|a, b| b.score.total_cmp(&a.score));
    objects.iter_mut().enumerate().for_each(|(index, object)| object.index = index);
    objects
}

struct Merger<'a> {
    grid: &'a Grid,
    groups: Vec<Group>,
    /// The groups that reach into each tile-sized cell, so that a sighting is compared only with those near it.
    cells: HashMap<[u32; 2], Vec<usize>>,
}

impl Merger<'_> {
    fn add(&mut self, sighting: Sighting) {
        let (grid, bounds) = (self.grid, sighting.detection.bounds);
        let (is_whole, cells) =
            (!grid.is_cut(bounds, sighting.view), grid.cells(grid.reach(bounds, sighting.view)));
        let mut near: Vec<_> =
            cells.iter().filter_map(|cell| self.cells.get(cell)).flatten().copied().collect();
        near.sort_unstable();
        near.dedup();
        let mut matches: Vec<_> = near
            .into_iter()
            .filter_map(|index| Some((index, self.groups[index].agreement(&sighting, grid)?)))
            .collect();
        matches.sort_by(|a, b| b.1.total_cmp(&a.1));

        let home = matches.first().map_or(self.groups.len(), |best| best.0);
        if home == self.groups.len() {
            self.groups.push(Group { members: vec![], is_whole });
        }
        let mut joined = vec![sighting];
        // A piece can be the link between two others, which then are one object too.
        for &(other, _) in matches.iter().skip(1).filter(|_| !is_whole) {
            let [kept, added] = [home, other].map(|index| &self.groups[index]);
            let mut views = added.members.iter().map(|member| member.view);
            if !kept.is_whole && !added.is_whole && views.all(|view| !kept.has(view)) {
                joined.append(&mut self.groups[other].members);
            }
        }
        for member in joined {
            for cell in grid.cells(member.detection.bounds) {
                self.cells.entry(cell).or_default().push(home);
            }
            self.groups[home].members.push(member);
        }
    }
}

impl Group {
    fn has(&self, view: Region) -> bool {
        self.members.iter().any(|member| member.view == view)
    }

    /// How well a sighting fits, if it does.
    fn agreement(&self, new: &Sighting, grid: &Grid) -> Option<f32> {
        let fit = |old: &Sighting| {
            let common = intersection(grid.grown(old.view), grid.grown(new.view));
            let [a, b] =
                [old, new].map(|seen| intersection(grid.reach(seen.detection.bounds, seen.view), common));
            let needed =
                if old.detection.class_id == new.detection.class_id { SAME_CLASS } else { OTHER_CLASS };
            Some(overlap(a, b)).filter(|&overlap| overlap >= needed)
        };
        // Of a whole object, its best sighting says all there is to know.
        let known = self.members.iter().take(if self.is_whole { 1 } else { usize::MAX });
        known.filter_map(fit).reduce(f32::max).filter(|_| !self.has(new.view))
    }

    /// None if it was joined to another.
    fn object(&self, grid: &Grid) -> Option<Detection> {
        let best = &self.members.first()?.detection;
        let sure = self.members.iter().filter(|member| member.detection.score >= best.score / 2.0);
        if !self.is_whole {
            let bounds = sure.map(|member| member.detection.bounds).fold(best.bounds, hull);
            return Some(Detection { bounds, ..best.clone() });
        }
        // Each whole sighting measures the box. Its error grows with the view, which was shrunk to fit the model.
        let (mut sums, mut total) = ([0.0; 4], 0.0);
        for Sighting { view, detection } in
            sure.filter(|member| !grid.is_cut(member.detection.bounds, member.view))
        {
            let weight = f64::from(detection.score.max(f32::MIN_POSITIVE)) / f64::from(area(edges(*view)));
            sums.iter_mut().zip(detection.bounds).for_each(|(sum, edge)| *sum += weight * f64::from(edge));
            total += weight;
        }
        Some(Detection { bounds: sums.map(|sum| rounded(sum / total)), ..best.clone() })
    }
}

impl Grid {
    fn side(&self) -> f32 {
        self.size[0].max(self.size[1]) as f32
    }

    /// How far each side of a box is from the view's edge. The picture's own edges cut nothing, so they do not count.
    fn gaps(&self, bounds: Bounds, view: Region) -> [f32; 4] {
        let (edges, picture) = (edges(view), edges(self.whole()));
        [0, 1, 2, 3].map(|i| match i {
            _ if edges[i] == picture[i] => f32::INFINITY,
            0 | 1 => bounds[i] - edges[i],
            _ => edges[i] - bounds[i],
        })
    }

    /// For each side of a box, whether the view's edge ends it.
    fn cuts(&self, bounds: Bounds, view: Region) -> [bool; 4] {
        self.gaps(bounds, view).map(|gap| gap < EDGE * self.side())
    }

    fn is_cut(&self, bounds: Bounds, view: Region) -> bool {
        self.cuts(bounds, view).contains(&true)
    }

    /// A view and a little more, so that tiles which only touch still have a strip in common.
    fn grown(&self, view: Region) -> Bounds {
        let ([x0, y0, x1, y1], more) = (edges(view), EDGE * self.side());
        [x0 - more, y0 - more, x1 + more, y1 + more]
    }

    /// A box whose cut sides go on to the end of the grown view.
    fn reach(&self, bounds: Bounds, view: Region) -> Bounds {
        let (cuts, grown) = (self.cuts(bounds, view), self.grown(view));
        [0, 1, 2, 3].map(|i| if cuts[i] { grown[i] } else { bounds[i] })
    }

    fn cells(&self, bounds: Bounds) -> Vec<[u32; 2]> {
        let [x0, y0, x1, y1] = [0, 1, 2, 3].map(|i| bounds[i] as u32 / self.size[i % 2]);
        (y0..=y1).flat_map(|y| (x0..=x1).map(move |x| [x, y])).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a faultless detector would report of these objects, in each tile and perhaps in the whole picture.
    fn merged(objects: &[(Bounds, u32)], share: f32, sees_whole: bool) -> Vec<(Bounds, u32)> {
        let grid = Grid::new([1000, 700], 200, share).unwrap();
        let views = grid.tiles().into_iter().chain(sees_whole.then(|| grid.whole()));
        let see = |view| {
            let parts =
                objects.iter().map(move |&(bounds, class_id)| (intersection(bounds, edges(view)), class_id));
            parts.filter(|part| area(part.0) > 0.0).map(move |(bounds, class_id)| Sighting {
                view,
                detection: Detection { bounds, class_id, score: 0.9, ..Detection::default() },
            })
        };
        let found = merge(views.flat_map(see).collect(), &grid).into_iter();
        let mut found = Vec::from_iter(found.map(|found| (found.bounds, found.class_id)));
        found.sort_by(|a, b| a.partial_cmp(b).unwrap());
        found
    }

    #[test]
    fn objects_of_any_size_come_out_once_and_whole() {
        let objects = [
            ([0.0, 0.0, 30.0, 30.0], 1),
            // Over four tiles' corners, and overlapping its neighbour.
            ([170.0, 150.0, 230.0, 215.0], 1),
            ([200.0, 170.0, 260.0, 235.0], 1),
            // Larger than a tile, with a small one in it.
            ([330.0, 260.0, 890.0, 640.0], 2),
            ([590.0, 420.0, 615.0, 450.0], 2),
            ([960.0, 20.0, 1000.0, 690.0], 3),
        ];
        for (share, sees_whole) in [(0.2, true), (0.2, false), (0.0, false), (0.5, true), (0.375, false)] {
            assert_eq!(merged(&objects, share, sees_whole), objects, "overlap {share}, whole {sees_whole}");
        }
    }
}
