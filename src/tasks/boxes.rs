//! The geometry of boxes, each `[x0, y0, x1, y1]`.

pub type Bounds = [f32; 4];

pub fn area([x0, y0, x1, y1]: Bounds) -> f32 {
    (x1 - x0).max(0.0) * (y1 - y0).max(0.0)
}

/// What two boxes share. It has no area if they lie apart.
pub fn intersection(a: Bounds, b: Bounds) -> Bounds {
    [a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]
}

/// The smallest box that holds both.
pub fn hull(a: Bounds, b: Bounds) -> Bounds {
    [a[0].min(b[0]), a[1].min(b[1]), a[2].max(b[2]), a[3].max(b[3])]
}

/// Intersection over union: 1 for equal boxes, and 0 for those that lie apart.
pub fn overlap(a: Bounds, b: Bounds) -> f32 {
    let shared = area(intersection(a, b));
    if shared > 0.0 { shared / (area(a) + area(b) - shared) } else { 0.0 }
}
