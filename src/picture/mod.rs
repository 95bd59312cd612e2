//! Reading pictures as a viewer shows them, and drawing on them.

mod decode;
mod draw;
#[doc(hidden)]
pub mod resize;
mod text;

pub use decode::{MAX_PIXELS, decode};
pub(crate) use decode::{check_size, flatten};
#[cfg(not(target_family = "wasm"))]
pub use decode::{is_picture, open, read};
pub use draw::draw;
pub(crate) use resize::{Frame, Region, letterbox, resize};
