//! COCO's evaluation of boxes, masks and keypoints.
//!
//! Open [`Annotations`]. Read [`Results`] from a file, or gather a model's with [`Results::for_model`] and
//! [`Results::add`]: both are matched to the annotations in the same way. Then call [`Annotations::score`].

mod annotations;
#[cfg(feature = "train")]
mod examples;
mod mistakes;
mod results;
mod score;

pub use annotations::Annotations;
pub use mistakes::{Mistakes, Threshold};
pub use results::{Results, result};
pub use score::Scores;

use crate::Task;

fn field(task: Task) -> &'static str {
    match task {
        Task::Detect => "bbox",
        Task::Segment => "segmentation",
        Task::Keypoints => "keypoints",
        Task::Caption => "caption",
    }
}
