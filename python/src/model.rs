//! A model on a device.

use std::path::PathBuf;
use std::sync::Arc;

use pix2seq_wgpu::dataset::{Contents, Prompts};
use pix2seq_wgpu::pipeline::{Done, Pipeline, Source};
use pix2seq_wgpu::{Device, DeviceChoice, Error, Input, ModelFile, Opener, Options, Precision, Progress};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::Pixels;
use crate::background::{self, Job, Repeated, notify};
use crate::encoded::Encoded;
use crate::errors::{Raised, raise};
use crate::fork::{self, LeakedInForks};
use crate::frames::{Frames, StreamSource};
use crate::options::Request;
use crate::pictures::{Boxes, Given};
use crate::results::{Line, Lines, json};

/// How many of a list's results may wait for Python to take them.
const LINES_AHEAD: usize = 256;

#[pyclass(frozen, module = "pix2seq_wgpu._native")]
pub struct Model {
    model: LeakedInForks<Arc<pix2seq_wgpu::Model>>,
    predictions: Repeated<Options>,
}

#[pymethods]
impl Model {
    /// `checker` is the command, which checks a new driver in a process of its own.
    #[new]
    fn new(
        py: Python,
        model: PathBuf,
        device: &str,
        precision: &str,
        window: Option<usize>,
        checker: Option<PathBuf>,
    ) -> PyResult<Self> {
        let precision = match precision {
            "auto" => Precision::Auto,
            "f16" => Precision::F16,
            "f32" => Precision::F32,
            other => {
                return Err(PyValueError::new_err(format!("`precision` is {other:?}; use auto, f16 or f32")));
            }
        };
        // The device comes first, so that asking for one that is absent does not cost a download.
        let device = open_device(py, device, checker)?;
        let file =
            background::run(py, false, move || ModelFile::resolve(&model, tell_of_loading()).map_err(raise))?;
        let model = pix2seq_wgpu::Model::new(file, &device, precision).map_err(raise)?.with_notices(notify);
        let model = window.into_iter().try_fold(model, pix2seq_wgpu::Model::with_window).map_err(raise)?;
        Ok(Self { model: LeakedInForks::new(Arc::new(model)), predictions: Repeated::default() })
    }

    #[getter]
    fn device(&self) -> String {
        self.model.device().to_string()
    }

    /// A JSON list of the tasks' names.
    #[getter]
    fn tasks(&self) -> String {
        json(&self.model.tasks())
    }

    /// A JSON list of the classes, as in COCO's `categories`.
    #[getter]
    fn labels(&self) -> String {
        json(self.model.file().labels())
    }

    fn spell(&self, token: u32) -> Option<(&'static str, String)> {
        self.model.file().spell(token)
    }

    fn predict(&self, py: Python, picture: Given, options: &Bound<PyDict>) -> PyResult<Line> {
        let (model, request) = (self.model.clone(), self.request(options)?);
        // A path may be a pipe or on a slow disk, and tiles take as long as their picture is large.
        let is_foreseeable = picture.path().is_none() && request.options.tile.is_none();
        let kind = request.options.clone();
        let work = move || {
            let mut pictures = [picture];
            assign_boxes(&mut pictures, &request, model.file())?;
            let [given] = &pictures;
            predict_one(&model, given, &request.options).map_err(|error| given.blame(error))
        };
        match (is_foreseeable, self.model.device().is_gpu()) {
            (true, uses_driver) => self.predictions.run(py, kind, uses_driver, work),
            (false, uses_driver) => background::run(py, uses_driver, work),
        }
    }

    /// `count` sizes the batches, which decide the rounding.
    fn predict_list(
        &self,
        mut pictures: Vec<Given>,
        options: &Bound<PyDict>,
        count: usize,
    ) -> PyResult<Lines> {
        let (model, request) = (self.model.clone(), self.request(options)?);
        let job = Job::start(model.device().is_gpu(), LINES_AHEAD, move |outbox| {
            assign_boxes(&mut pictures, &request, model.file())?;
            let contents = Contents::new(model.file(), &request.options);
            let emit = |given: Given, done: Result<Done, Error>| {
                let line =
                    done.map(|done| Line::of_picture(&given, done.prediction, done.bits_used, &contents));
                outbox.send(line.map_err(|error| given.blame(error))).map_err(Raised)
            };
            Pipeline::new(model, request.options, Some(count)).run(pictures, emit).map_err(|raised| raised.0)
        });
        job.map(Lines::new)
    }

    fn stream(
        &self,
        py: Python,
        source: StreamSource,
        options: &Bound<PyDict>,
        track: bool,
    ) -> PyResult<Frames> {
        Frames::new(py, self.model.clone(), source, self.request(options)?, track)
    }

    fn encode(&self, py: Python, picture: Given) -> PyResult<Encoded> {
        Encoded::new(py, self.model.clone(), picture)
    }
}

impl Model {
    fn request(&self, keywords: &Bound<PyDict>) -> PyResult<Request> {
        fork::claim()?;
        let request = Request::parse(keywords, self.model.file().labels())?;
        self.model.check(&request.options).map_err(raise)?;
        Ok(request)
    }
}

pub fn open_device(py: Python, device: &str, checker: Option<PathBuf>) -> PyResult<Device> {
    let choice: DeviceChoice =
        device.parse().map_err(|error| PyValueError::new_err(format!("`device` is {device:?}; {error}")))?;
    let opener = checker.into_iter().fold(Opener::default().with_notices(notify), Opener::with_checker);
    background::run(py, choice != DeviceChoice::Cpu, move || {
        pollster::block_on(opener.open(choice)).map_err(raise)
    })
}

/// Tells of each quarter of a download.
pub fn tell_of_loading() -> impl FnMut(Progress) {
    let mut quarters_told = 0;
    move |progress| match progress {
        Progress::Status(line) => notify(line),
        Progress::Downloaded(done, total) if 4 * done / total.max(1) > quarters_told => {
            quarters_told = 4 * done / total.max(1);
            notify(&format!("downloaded {} of {} MB", done / 1_000_000, total / 1_000_000));
        }
        _ => {}
    }
}

fn assign_boxes(pictures: &mut [Given], request: &Request, model: &ModelFile) -> PyResult<()> {
    if request.has_no_objects {
        pictures.iter_mut().for_each(|given| given.boxes = Boxes::Empty);
    }
    let Some(file) = &request.boxes_file else { return Ok(()) };
    let paths: Option<Vec<_>> = pictures.iter().map(Given::path).collect();
    let paths =
        paths.ok_or_else(|| PyValueError::new_err("`boxes` knows pictures by name, so pass their paths"))?;
    let assigned =
        Prompts::open(file).and_then(|prompts| prompts.assign(&paths, model, &request.class_map, notify));
    for (given, boxes) in pictures.iter_mut().zip(assigned.map_err(raise)?) {
        given.boxes = Boxes::FromFile(boxes.into());
    }
    Ok(())
}

/// What a pipeline does for each picture, without the cost of starting its threads.
fn predict_one(model: &pix2seq_wgpu::Model, given: &Given, options: &Options) -> Result<Line, Error> {
    let in_place = given.pixels().and_then(Pixels::as_rgb).filter(|_| matches!(given.boxes, Boxes::Usual));
    let (input, bits_used) = match in_place {
        Some(pixels) => (model.prepare_borrowed(&pixels, options)?, None),
        None => {
            let picture = given.load()?;
            let input = model.prepare(&picture.pixels, options)?;
            (given.objects(&picture)?.into_iter().fold(input, Input::with_objects), picture.bits_used)
        }
    };
    let prediction = model.predict_batch(&[input], options)?.remove(0)?;
    Ok(Line::of_picture(given, prediction, bits_used, &Contents::new(model.file(), options)))
}
