//! From a mask to one polygon, working on its runs so that a large picture costs little.

use std::collections::{BTreeSet, HashMap};

use crate::Mask;

/// How far an outline may stray, in pixels, for the sake of fewer points.
const TOLERANCE: f32 = 0.5;

type Point = [f32; 2];

/// Separate parts and holes are joined to the rest by an edge there and back, which encloses nothing.
pub fn outline(mask: &Mask) -> Vec<Point> {
    let mut rings: Vec<_> = rings(mask).into_iter().map(smoothed).collect();
    rings.sort_by_key(Vec::len);
    let mut whole = rings.pop().unwrap_or_default();
    for mut ring in rings.into_iter().rev() {
        let nearest = |points: &[Point], to: Point| {
            let distance = |&place: &usize| (points[place][0] - to[0]).hypot(points[place][1] - to[1]);
            (0..points.len()).min_by(|a, b| distance(a).total_cmp(&distance(b))).unwrap_or(0)
        };
        let from = nearest(&whole, ring[0]);
        let to = nearest(&ring, whole[from]);
        ring.rotate_left(to);
        ring.extend([ring[0], whole[from]]);
        whole.splice(from + 1..from + 1, ring);
    }
    whole
}

/// The closed paths along the pixels' edges.
fn rings(mask: &Mask) -> Vec<Vec<Point>> {
    // Each run is a rectangle. A point is a corner of their union if it is one of an odd number of them.
    let mut corners = BTreeSet::new();
    for (x, rows) in mask.columns() {
        for corner in [[x, rows.start], [x + 1, rows.start], [x, rows.end], [x + 1, rows.end]] {
            if !corners.insert(corner) {
                corners.remove(&corner);
            }
        }
    }
    // Along any column or row, edges join the first corner to the second, the third to the fourth, and so on.
    let partners = |axis: usize| {
        let mut sorted = Vec::from_iter(corners.iter().copied());
        sorted.sort_unstable_by_key(|corner| [corner[axis], corner[1 - axis]]);
        sorted.as_chunks().0.iter().flat_map(|&[a, b]| [(a, b), (b, a)]).collect::<HashMap<_, _>>()
    };
    let (partners, mut rings) = ([0, 1].map(partners), vec![]);
    while let Some(mut corner) = corners.first().copied() {
        let mut ring = vec![];
        while corners.remove(&corner) {
            ring.push(corner.map(|value| value as f32));
            corner = partners[ring.len() % 2][&corner];
        }
        rings.push(ring);
    }
    rings
}

/// Steps of one pixel are a slope, which passes through their middles. Corners between longer edges are real.
fn smoothed(ring: Vec<Point>) -> Vec<Point> {
    let is_step = |a: Point, b: Point| (a[0] - b[0]).abs() + (a[1] - b[1]).abs() == 1.0;
    let point = |place: usize| {
        let [before, corner, after] = [ring.len() - 1, 0, 1].map(|ahead| ring[(place + ahead) % ring.len()]);
        let middle = [0, 1].map(|axis| corner[axis].midpoint(after[axis]));
        if is_step(corner, after) { Some(middle) } else { (!is_step(before, corner)).then_some(corner) }
    };
    let points = simplified(&Vec::from_iter((0..ring.len()).filter_map(point)));
    if points.len() < 3 { ring } else { points }
}

/// Douglas and Peucker's method: a stretch becomes one edge unless a point strays from it, and is else split there.
fn simplified(ring: &[Point]) -> Vec<Point> {
    let (mut kept, mut stretches) = (BTreeSet::from([0]), vec![[0, ring.len()]]);
    while let Some([start, end]) = stretches.pop() {
        let ([x0, y0], [x1, y1]) = (ring[start], ring[end % ring.len()]);
        let (dx, dy) = (x1 - x0, y1 - y0);
        let stray = |place: usize| {
            let (x, y) = (ring[place][0] - x0, ring[place][1] - y0);
            let along = ((x * dx + y * dy) / (dx * dx + dy * dy).max(1.0)).clamp(0.0, 1.0);
            (place, (x - along * dx).hypot(y - along * dy))
        };
        let farthest = (start + 1..end).map(stray).max_by(|a, b| a.1.total_cmp(&b.1));
        if let Some((place, _)) = farthest.filter(|farthest| farthest.1 > TOLERANCE) {
            kept.insert(place);
            stretches.extend([[start, place], [place, end]]);
        }
    }
    kept.into_iter().map(|place| ring[place]).collect()
}
