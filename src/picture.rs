//! Reading pictures as a viewer shows them, drawing on them, and encoding them.

mod decode;
mod depth;
mod draw;
#[cfg(feature = "datasets")]
mod encode;
#[cfg(not(target_family = "wasm"))]
mod file;
#[cfg(feature = "datasets")]
mod find;
mod jpeg;
mod resize;
mod tiff;

pub(crate) use decode::check_size;
pub use decode::{MAX_PIXELS, Picture, decode};
pub(crate) use depth::flatten;
pub use draw::{Painter, Style, attention_sheet, draw, heat};
#[cfg(not(target_family = "wasm"))]
pub use file::{Header, is_picture, open, read};
#[cfg(feature = "video")]
pub(crate) use find::has_extension;
#[cfg(feature = "datasets")]
pub(crate) use find::{common_extensions, has_common_extension};
#[cfg(feature = "datasets")]
pub use find::{find, find_where, is_candidate};
#[cfg(feature = "train")]
pub(crate) use resize::pad;
pub(crate) use resize::{Frame, Region, Rgb8, Samples, letterbox, resize};
