//! Pictures from Python, in the forms that `_pictures.py` reduces them to.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use pix2seq_wgpu::dataset::Prompted;
use pix2seq_wgpu::picture::{self, Header, Picture};
use pix2seq_wgpu::pipeline::Source;
use pix2seq_wgpu::video::is_video;
use pix2seq_wgpu::{Detection, Error, Result};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyString, PyTuple};

use crate::arrays::Pixels;
use crate::background::lock;
use crate::errors::raise;

enum Content {
    File(PathBuf),
    Encoded(PyBackedBytes),
    Pixels(Pixels),
    /// A function that returns one of the others. A list's pictures are converted only as the model needs them.
    Deferred(Py<PyAny>),
}

/// One picture, and the boxes to prompt it with.
pub struct Given {
    content: Content,
    pub boxes: Boxes,
    /// What a deferred picture's function raised. The library's errors cannot carry it.
    raised: Mutex<Option<PyErr>>,
}

pub enum Boxes {
    /// Those of the options, or else those that the model detects.
    Usual,
    Empty,
    FromFile(Box<Prompted>),
}

impl FromPyObject<'_, '_> for Given {
    type Error = PyErr;

    fn extract(value: Borrowed<PyAny>) -> PyResult<Self> {
        let content = if value.is_instance_of::<PyString>() {
            Content::File(value.extract()?)
        } else if value.is_instance_of::<PyBytes>() {
            Content::Encoded(value.extract()?)
        } else if value.is_instance_of::<PyTuple>() {
            let (array, bgr) = value.extract()?;
            Content::Pixels(Pixels::new(array, bgr)?)
        } else {
            Content::Deferred(value.to_owned().unbind())
        };
        Ok(Self { content, boxes: Boxes::Usual, raised: Mutex::default() })
    }
}

impl Given {
    pub fn path(&self) -> Option<&Path> {
        if let Content::File(path) = &self.content { Some(path) } else { None }
    }

    pub fn pixels(&self) -> Option<&Pixels> {
        if let Content::Pixels(pixels) = &self.content { Some(pixels) } else { None }
    }

    /// The exception for an error that concerns this picture. It names the file, if there is one.
    pub fn blame(&self, error: Error) -> PyErr {
        let raised = lock(&self.raised).take();
        raised.unwrap_or_else(|| {
            raise(match (error, self.path()) {
                (Error::Picture(_), Some(path)) if is_video(path) => {
                    Error::Picture(format!("{}: it is a video, so pass it to `stream`", path.display()))
                }
                (Error::Picture(cause), Some(path)) => Error::Picture(format!("{}: {cause}", path.display())),
                (Error::Dataset(cause), Some(path)) => Error::Dataset(format!("{}: {cause}", path.display())),
                (error, _) => error,
            })
        })
    }
}

impl Source for Given {
    fn load(&self) -> Result<Picture> {
        let unreadable = || Error::Picture("the picture could not be read".into());
        match &self.content {
            Content::File(path) => Picture::decode(&picture::read(path)?),
            Content::Encoded(bytes) => Picture::decode(bytes),
            Content::Pixels(pixels) => pixels.to_image().map(Picture::from).ok_or_else(unreadable),
            Content::Deferred(function) => {
                let given = Python::try_attach(|py| function.call0(py)?.extract::<Self>(py));
                let given = given.ok_or_else(unreadable)?.map_err(|raised| {
                    *lock(&self.raised) = Some(raised);
                    unreadable()
                });
                given?.load()
            }
        }
    }

    fn header(&self) -> Option<Header> {
        if let Content::File(path) = &self.content { path.header() } else { None }
    }

    fn objects(&self, picture: &Picture) -> Result<Option<Vec<Detection>>> {
        match &self.boxes {
            Boxes::Usual => Ok(None),
            Boxes::Empty => Ok(Some(vec![])),
            Boxes::FromFile(boxes) => {
                boxes.objects([picture.pixels.width(), picture.pixels.height()]).map(Some)
            }
        }
    }
}
