//! Pairs one file's classes and pictures with another's, by name.

mod classes;
mod pictures;

pub use classes::{Categories, ClassMap};
pub use pictures::{Fit, pair_pictures};

use crate::Result;
use crate::error::ensure;

/// The first few, quoted, for a message.
pub fn listed(names: impl IntoIterator<Item = String>) -> String {
    const SHOWN: usize = 12;
    let names: Vec<_> = names.into_iter().map(|name| format!("{name:?}")).collect();
    let rest = names.len().checked_sub(SHOWN + 1).map(|more| format!(" and {} more", more + 1));
    names[..names.len().min(SHOWN)].join(", ") + &rest.unwrap_or_default()
}

/// Other sizes leave open which pixels the annotations count in: some tools measure before turning a picture upright
/// and draw after, and others do both before.
pub fn check_size(annotated: Option<[u32; 2]>, actual: Option<[u32; 2]>) -> Result<()> {
    let Some(([width, height], [real_width, real_height])) = annotated.zip(actual) else { return Ok(()) };
    let advice = match [height, width] == [real_width, real_height] {
        true => {
            "the annotations may not follow its EXIF orientation; put their sizes and shapes in the upright frame"
        }
        false => "use the pictures that were annotated, or correct the annotations",
    };
    ensure!(
        annotated == actual,
        Dataset,
        "it is {real_width}×{real_height} upright, but annotated as {width}×{height}; {advice}"
    );
    Ok(())
}
