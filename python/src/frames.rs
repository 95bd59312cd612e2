//! A model over a video's frames. Each is taken only when Python asks for it, so that a live source stays current.

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pix2seq_wgpu::dataset::{Contents, Record};
use pix2seq_wgpu::pipeline::{Source, Stream};
use pix2seq_wgpu::video::{Frame, Origin, Reading, Video};
use pix2seq_wgpu::{Error, Model, Moment, Task};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::background::{self, lock, notify};
use crate::drawing::{Rows, rows};
use crate::errors::raise;
use crate::fork::{self, LeakedInForks};
use crate::options::Request;
use crate::pictures::Given;
use crate::results::Line;

/// A video's path or address, `every` and `reconnect`. None is for frames that Python pushes.
pub type StreamSource = Option<(PathBuf, NonZeroU64, Duration)>;

type AnyFrames = Box<dyn Iterator<Item = Result<Frame, Error>> + Send>;

struct State {
    /// None once it is closed.
    stream: Mutex<Option<Stream<Arc<Model>, AnyFrames>>>,
    /// The frame that Python has pushed, until the stream takes it.
    pushed: Arc<Mutex<Option<Frame>>>,
    stop: Arc<AtomicBool>,
    contents: Contents,
    /// Without any password.
    name: String,
    track: bool,
    is_on_gpu: bool,
}

#[pyclass(frozen, weakref, module = "pix2seq_wgpu._native")]
pub struct Frames(LeakedInForks<Arc<State>>);

fn named(name: &str, error: Error) -> PyErr {
    raise(if let Error::Video(cause) = error { Error::Video(format!("{name}: {cause}")) } else { error })
}

fn open(py: Python, origin: Origin, reading: Reading) -> PyResult<Video> {
    if let Some(path) = origin.file() {
        path.metadata().map_err(|cause| raise(Error::Io { path: path.to_owned(), cause }))?;
    }
    let (name, stop) = (origin.to_string(), reading.stop.clone());
    background::run(py, false, move || Video::open(origin, reading).map_err(|error| named(&name, error)))
        .inspect_err(|_| stop.store(true, Relaxed))
}

impl Frames {
    pub fn new(
        py: Python,
        model: Arc<Model>,
        source: StreamSource,
        request: Request,
        track: bool,
    ) -> PyResult<Self> {
        if request.boxes_file.is_some() || request.has_no_objects {
            return Err(PyValueError::new_err(
                "for a video, `boxes` does not apply, and `box` cannot be empty",
            ));
        }
        if track && request.options.tasks.iter().all(|&task| task == Task::Caption) {
            return Err(PyValueError::new_err("`track` needs a task that finds objects"));
        }
        let (pushed, stop) = (Arc::new(Mutex::new(None)), Arc::new(AtomicBool::new(false)));
        let (name, expected, frames): (_, _, AnyFrames) = match source {
            Some((input, every, reconnect)) => {
                let origin = Origin::new(input).map_err(raise)?;
                let reading = Reading { every, reconnect, stop: stop.clone(), notice: Arc::new(notify) };
                let (name, video) = (origin.to_string(), open(py, origin, reading)?);
                (name, video.expected_frames(), Box::new(video))
            }
            None => {
                let pushed = pushed.clone();
                (String::new(), None, Box::new(std::iter::from_fn(move || lock(&pushed).take().map(Ok))))
            }
        };
        let (contents, is_on_gpu) = (Contents::new(model.file(), &request.options), model.device().is_gpu());
        let stream = Stream::new(model, frames, request.options).expecting(expected);
        let stream = Mutex::new(Some(if track { stream.tracking() } else { stream }));
        Ok(Self(LeakedInForks::new(Arc::new(State {
            stream,
            pushed,
            stop,
            contents,
            name,
            track,
            is_on_gpu,
        }))))
    }
}

impl State {
    fn next(&self) -> PyResult<Option<(Line, Frame)>> {
        let mut stream = lock(&self.stream);
        let next = stream.as_mut().and_then(Iterator::next);
        // `close` cannot take the stream while it is at work here.
        stream.take_if(|_| self.stop.load(Relaxed));
        let Some((frame, prediction)) = next.transpose().map_err(|error| named(&self.name, error))? else {
            return Ok(None);
        };
        let record = Record {
            image: (&self.name).into(),
            prediction,
            moment: Some(frame.moment),
            ..Record::default()
        };
        let mut line = Line::new(&record, &self.contents);
        line.is_tracked = self.track;
        Ok(Some((line, frame)))
    }
}

#[pymethods]
impl Frames {
    #[getter]
    fn name(&self) -> &str {
        &self.0.name
    }

    /// A video's next result and its pixels, or None at its end.
    fn take<'py>(&self, py: Python<'py>, bgr: bool) -> PyResult<Option<(Line, Rows<'py>)>> {
        let state = self.0.clone();
        let next = background::run(py, state.is_on_gpu, move || state.next())?;
        Ok(next.map(|(line, frame)| (line, rows(py, frame.pixels, bgr))))
    }

    /// The result for the caller's next frame.
    fn push(&self, py: Python, picture: Given, frame: u64, time: f64) -> PyResult<Line> {
        let state = self.0.clone();
        background::run(py, state.is_on_gpu, move || {
            let pixels = picture.load().map_err(|error| picture.blame(error))?.pixels.into_rgb8();
            // A live frame is never held back to fill a batch.
            let moment = Moment { frame, time, is_last: false, is_live: true };
            *lock(&state.pushed) = Some(Frame { pixels, moment });
            Ok(state.next()?.ok_or_else(|| PyValueError::new_err("this stream has been closed"))?.0)
        })
    }

    /// Ends ffmpeg, which frees a camera.
    fn close(&self, py: Python) {
        if !fork::is_forked() {
            self.0.stop.store(true, Relaxed);
            py.detach(|| self.0.stream.try_lock().map(|mut stream| drop(stream.take())).is_ok());
        }
    }
}
