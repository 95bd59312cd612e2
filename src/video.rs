//! Reads clips, streams and cameras, and writes clips, through the user's own `ffmpeg`.
//! [`pipeline::Stream`](crate::pipeline::Stream) runs a model over the frames.
//!
//! ```no_run
//! use pix2seq_wgpu::video::{Origin, Reading, Video};
//!
//! for frame in Video::open(Origin::new("clip.mp4")?, Reading::default())? {
//!     let frame = frame?;
//!     println!("{:.3} s: {:?}", frame.moment.time, frame.pixels.dimensions());
//! }
//! # Ok::<(), pix2seq_wgpu::Error>(())
//! ```

mod decoder;
mod encoder;
mod ffmpeg;
mod filters;
mod origin;
mod queue;
mod reader;
mod recorder;
mod secrets;

use image::RgbImage;

pub use origin::{Origin, is_address, is_video};
pub use reader::{Reading, Video};
pub use recorder::{Recorder, recording_name};
pub use secrets::without_secrets;

use crate::Moment;

/// Timestamps pass to and from ffmpeg in this many to the second. The frames of every usual rate, such as 24000/1001,
/// start on a whole one.
const TICKS: f64 = 360_000.0;

/// One picture of a video.
#[derive(Clone, Debug)]
pub struct Frame {
    /// As a player shows it: upright, with square pixels, and in the standard range of brightness.
    pub pixels: RgbImage,
    /// Its number and its time.
    pub moment: Moment,
}

/// Makes frames of pictures that follow each other at a steady `rate` a second.
pub fn frames(
    pictures: impl IntoIterator<Item = impl Into<image::DynamicImage>>,
    rate: f64,
) -> impl Iterator<Item = crate::Result<Frame>> {
    pictures.into_iter().zip(0..).map(move |(picture, frame)| {
        let moment = Moment { frame, time: frame as f64 / rate, ..Moment::default() };
        Ok(Frame { pixels: crate::picture::Picture::from(picture.into()).pixels.into_rgb8(), moment })
    })
}
