//! `pix2seq_wgpu._native`, the compiled half of the Python package. It uses only the library's public API.
//!
//! Results cross into Python as the command's own lines of JSON, so the two cannot differ. The Python half, in
//! `../pix2seq_wgpu`, makes arrays of them, and holds the docstrings.

mod arrays;
mod background;
mod drawing;
mod encoded;
mod errors;
mod fork;
mod frames;
mod model;
mod options;
mod pictures;
mod results;
mod training;

use std::ffi::OsString;
use std::path::PathBuf;

use pix2seq_wgpu::{Error, diagnostics, picture, published};
use pyo3::prelude::*;

/// The names that `Model` takes before it looks for a file.
#[pyfunction]
fn model_names() -> Vec<String> {
    published().into_iter().map(|model| model.name).chain(["shapes".to_owned()]).collect()
}

/// A JSON list of the adapters, best first.
#[pyfunction]
fn adapters(py: Python) -> PyResult<String> {
    background::run(py, true, || Ok(results::json(&pollster::block_on(diagnostics::adapters()))))
}

/// The pictures that the command would take from these files and folders.
#[pyfunction]
fn find_pictures(py: Python, paths: Vec<PathBuf>) -> PyResult<Vec<OsString>> {
    let found = py.detach(|| picture::find(&paths, None));
    // A folder that cannot be listed hides pictures. Anything else stays in the list, and fails when it is read.
    let keep = |found: Result<PathBuf, Box<(PathBuf, std::io::Error)>>| match found.map_err(|fault| *fault) {
        Err((path, cause)) if path.is_dir() => Err(errors::raise(Error::Io { path, cause })),
        Ok(path) | Err((path, _)) => Ok(path.into_os_string()),
    };
    found.into_iter().map(keep).collect()
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::background::wait_for_drivers;
    #[pymodule_export]
    use super::drawing::{Painter, upright};
    #[pymodule_export]
    use super::encoded::Encoded;
    #[pymodule_export]
    use super::frames::Frames;
    #[pymodule_export]
    use super::model::Model;
    #[pymodule_export]
    use super::results::{Lines, masks};
    #[pymodule_export]
    use super::training::train;
    #[pymodule_export]
    use super::{adapters, find_pictures, model_names};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
