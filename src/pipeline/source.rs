//! Where pictures come from.

use std::path::PathBuf;

use image::DynamicImage;

use crate::picture::{self, Header, Picture};
use crate::{Detection, Error, Result};

/// One picture on its way through a [`Pipeline`](super::Pipeline).
pub trait Source: Send + 'static {
    /// Gives the picture. It is called on a worker thread.
    fn load(&self) -> Result<Picture>;

    /// What loading will take, if that is known ahead. A source that knows may be loaded a second time for drawing,
    /// rather than wait in memory.
    fn header(&self) -> Option<Header> {
        None
    }

    /// Objects to use instead of detecting; see [`Input::with_objects`](crate::Input::with_objects).
    fn objects(&self, _picture: &Picture) -> Result<Option<Vec<Detection>>> {
        Ok(None)
    }
}

impl Source for DynamicImage {
    fn load(&self) -> Result<Picture> {
        Ok(self.clone().into())
    }
}

/// Its errors do not repeat the path.
impl Source for PathBuf {
    fn load(&self) -> Result<Picture> {
        Picture::decode(&picture::read(self).map_err(|error| match error {
            Error::Io { cause, .. } => Error::Picture(cause.to_string()),
            other => other,
        })?)
    }

    fn header(&self) -> Option<Header> {
        // A pipe can be read only once.
        self.is_file().then(|| Header::read(self).ok())?
    }
}
