//! COCO's datasets and lists of results.

mod read;
#[cfg(feature = "datasets")]
mod write;

pub use read::read;
#[cfg(feature = "datasets")]
pub use write::Coco;
