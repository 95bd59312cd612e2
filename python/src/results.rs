//! Results as lines of JSON, and the masks that are made from such a line.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pix2seq_wgpu::dataset::{Contents, Layout, Record, Writer};
use pix2seq_wgpu::{Prediction, Task};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

use crate::background::{Job, lock};
use crate::fork::{self, LeakedInForks};
use crate::pictures::Given;

pub fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("plain data")
}

pub fn parse<T: serde::de::DeserializeOwned>(text: &str) -> PyResult<T> {
    serde_json::from_str(text).map_err(|error| PyValueError::new_err(error.to_string()))
}

/// One picture's result.
#[derive(IntoPyObject)]
pub struct Line {
    /// What `run --json` prints for it, without and with `--tokens`. Most callers never parse the longer one.
    plain: String,
    with_tokens: String,
    /// These three say what was asked for, which a picture with no objects would not show.
    has_masks: bool,
    pose_points: usize,
    pub is_tracked: bool,
    is_full: bool,
}

impl Line {
    pub fn new(record: &Record, contents: &Contents) -> Self {
        let spell = |tokens| {
            let mut bytes = vec![];
            Writer::start(&mut bytes, Layout::Lines { tokens }, contents)
                .and_then(|mut writer| writer.add(record))
                .expect("writing to memory does not fail");
            String::from_utf8(bytes).expect("JSON is UTF-8")
        };
        Self {
            plain: spell(false),
            with_tokens: spell(true),
            has_masks: contents.tasks.contains(&Task::Segment),
            pose_points: contents.keypoints,
            is_tracked: false,
            is_full: record.prediction.is_full,
        }
    }

    pub fn of_picture(
        given: &Given,
        prediction: Prediction,
        bits_used: Option<u8>,
        contents: &Contents,
    ) -> Self {
        let image = given.path().unwrap_or("".as_ref()).to_owned();
        Self::new(&Record { image, prediction, bits_used, ..Record::default() }, contents)
    }
}

/// Iterates over a running job's lines. A picture that failed gives its exception, and the rest go on.
#[pyclass(frozen, weakref, module = "pix2seq_wgpu._native")]
pub struct Lines {
    job: LeakedInForks<Mutex<Option<Job<PyResult<Line>>>>>,
    is_closed: AtomicBool,
}

impl Lines {
    pub fn new(job: Job<PyResult<Line>>) -> Self {
        Self { job: LeakedInForks::new(Mutex::new(Some(job))), is_closed: AtomicBool::new(false) }
    }

    /// The job is taken out while a thread waits on it, so that the lock is never held without the GIL.
    fn swap(&self, job: Option<Job<PyResult<Line>>>) -> Option<Job<PyResult<Line>>> {
        std::mem::replace(&mut lock(&self.job), job)
    }
}

#[pymethods]
impl Lines {
    fn __iter__(this: Bound<Self>) -> Bound<Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        fork::claim()?;
        let mut job = self.swap(None).ok_or_else(|| PyRuntimeError::new_err("this run has been stopped"))?;
        let next = job.next(py)?;
        self.swap((!self.is_closed.load(Relaxed)).then_some(job));
        next.map(|line| match line {
            Ok(line) => Ok(line.into_pyobject(py)?.into_any()),
            Err(error) => Ok(error.into_value(py).into_bound(py).into_any()),
        })
        .transpose()
    }

    /// Stops the job, after the batch that is running.
    fn close(&self) {
        if !fork::is_forked() {
            self.is_closed.store(true, Relaxed);
            self.swap(None);
        }
    }
}

/// A line's masks, as one byte for each pixel: `[object, y, x]`.
#[pyfunction]
pub fn masks<'py>(py: Python<'py>, line: &str) -> PyResult<Bound<'py, PyByteArray>> {
    let found: Prediction = parse(line)?;
    let (width, area) = (found.width as usize, found.width as usize * found.height as usize);
    PyByteArray::new_with(py, found.detections.len() * area, |bytes| {
        for (plane, object) in bytes.chunks_exact_mut(area).zip(&found.detections) {
            let pixels = object.mask.iter().flat_map(|mask| mask.pixels());
            pixels.for_each(|(x, y)| plane[y as usize * width + x as usize] = 1);
        }
        Ok(())
    })
}
