//! The library's errors as Python exceptions.

use pix2seq_wgpu::Error;
use pyo3::exceptions::{
    PyFileExistsError, PyFloatingPointError, PyMemoryError, PyOSError, PyRuntimeError, PyValueError,
};
use pyo3::{PyErr, import_exception};

import_exception!(pix2seq_wgpu._errors, DeviceError);
import_exception!(pix2seq_wgpu._errors, DownloadError);
import_exception!(pix2seq_wgpu._errors, ModelError);
import_exception!(pix2seq_wgpu._errors, PictureError);
import_exception!(pix2seq_wgpu._errors, VideoError);

/// Names that appear in the library's messages, and the keywords to print in their place.
const KEYWORDS: [(&str, &str); 3] =
    [("a `ClassMap`", "`map`"), ("`boxes`", "`box`"), ("`confidence`", "`conf`")];

pub fn with_keywords(message: &str) -> String {
    KEYWORDS.iter().fold(message.to_owned(), |message, (name, keyword)| message.replace(name, keyword))
}

pub fn raise(error: Error) -> PyErr {
    let message = with_keywords(&error.to_string());
    match error {
        Error::Io { path, cause } => match cause.raw_os_error() {
            // From these arguments `OSError` picks a subclass, such as `FileNotFoundError`. Windows' own code comes
            // fourth, and then replaces the first.
            Some(code) => {
                let text = cause.to_string().replace(&format!(" (os error {code})"), "");
                PyOSError::new_err((code, text, path.into_os_string(), cfg!(windows).then_some(code)))
            }
            None => std::io::Error::new(cause.kind(), message).into(),
        },
        Error::Picture(_) => PictureError::new_err(message),
        Error::Video(_) => VideoError::new_err(message),
        Error::Model(_) => ModelError::new_err(message),
        Error::Options(_) | Error::Dataset(_) => PyValueError::new_err(message),
        Error::Download(_) => DownloadError::new_err(message),
        Error::Device(_) | Error::DeviceLost(_) => DeviceError::new_err(message),
        Error::OutOfMemory(_) => PyMemoryError::new_err(message),
        Error::Kept { .. } => PyFileExistsError::new_err(message + "; `overwrite` replaces it"),
        Error::NonFinite | Error::Training(_) => PyFloatingPointError::new_err(message),
        _ => PyRuntimeError::new_err(message),
    }
}

/// An exception that `?` makes from the library's error too, as a pipeline requires.
pub struct Raised(pub PyErr);

impl From<Error> for Raised {
    fn from(error: Error) -> Self {
        Self(raise(error))
    }
}
