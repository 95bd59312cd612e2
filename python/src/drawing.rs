//! A result's picture, as it is or with its objects drawn on it.

use std::io::Cursor;
use std::sync::{Arc, Mutex};

use pix2seq_wgpu::image::{ImageFormat, RgbImage, imageops};
use pix2seq_wgpu::picture::{self, Style};
use pix2seq_wgpu::pipeline::Source;
use pix2seq_wgpu::{Error, Labels, Prediction};
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyTuple};

use crate::arrays::swap_red_and_blue;
use crate::background::{self, lock};
use crate::pictures::Given;
use crate::results::parse;

/// The longest side of the picture that a notebook shows.
const PREVIEW_SIDE: u32 = 1024;
/// As in the command's videos, whose frames must all be of one size.
const CAPTION_LINES: u32 = 2;

/// Three bytes for each pixel, and the width.
pub type Rows<'py> = (Bound<'py, PyByteArray>, u32);

pub fn rows(py: Python, mut image: RgbImage, bgr: bool) -> Rows {
    if bgr {
        swap_red_and_blue(&mut image);
    }
    (PyByteArray::new(py, &image), image.width())
}

fn load(given: &Given, found: &Prediction) -> PyResult<RgbImage> {
    let pixels = given.load().map_err(|error| given.blame(error))?.pixels.into_rgb8();
    if pixels.dimensions() != (found.width, found.height) {
        return Err(given.blame(Error::Picture("its size has changed since the prediction".into())));
    }
    Ok(pixels)
}

/// The picture of a line, as the model saw it.
#[pyfunction]
pub fn upright<'py>(py: Python<'py>, picture: Given, line: &str, bgr: bool) -> PyResult<Rows<'py>> {
    let found = parse(line)?;
    Ok(rows(py, background::run(py, false, move || load(&picture, &found))?, bgr))
}

/// It remembers each class's colour, so the frames of a video share one.
#[pyclass(frozen, module = "pix2seq_wgpu._native")]
pub struct Painter {
    painter: Arc<Mutex<picture::Painter>>,
    /// A JSON list of the classes, with their skeletons.
    labels: String,
    is_for_video: bool,
}

impl Painter {
    /// The work of drawing, to do on another thread.
    fn drawing(
        &self,
        given: Given,
        line: &str,
        style: Style,
    ) -> PyResult<impl FnOnce() -> PyResult<RgbImage> + use<>> {
        let (found, labels): (Prediction, Labels) = (parse(line)?, parse(&self.labels)?);
        let style = Style { caption_lines: self.is_for_video.then_some(CAPTION_LINES), ..style };
        let painter = self.painter.clone();
        Ok(move || {
            let (canvas, mut painter) = (load(&given, &found)?, lock(&painter));
            painter.style = style;
            Ok(painter.draw_on(canvas, &found, &labels))
        })
    }
}

#[pymethods]
impl Painter {
    #[new]
    fn new(labels: String, is_for_video: bool) -> Self {
        Self { painter: Arc::default(), labels, is_for_video }
    }

    fn __getnewargs__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        (&self.labels, self.is_for_video).into_pyobject(py)
    }

    /// `style` is whether to hide the labels, whether to hide the scores, and the width of lines.
    fn draw<'py>(
        &self,
        py: Python<'py>,
        picture: Given,
        line: &str,
        style: (bool, bool, Option<u32>),
        bgr: bool,
    ) -> PyResult<Rows<'py>> {
        let (hide_labels, hide_scores, line_width) = style;
        let style = Style { hide_labels, hide_scores, line_width, ..Style::default() };
        Ok(rows(py, background::run(py, false, self.drawing(picture, line, style)?)?, bgr))
    }

    /// A drawing as a PNG file, made small enough to keep in a notebook.
    fn preview(&self, py: Python, picture: Given, line: &str) -> PyResult<Vec<u8>> {
        let draw = self.drawing(picture, line, Style::default())?;
        background::run(py, false, move || {
            let (canvas, mut file) = (draw()?, Cursor::new(vec![]));
            let longest = canvas.width().max(canvas.height()).max(PREVIEW_SIDE);
            let shrink =
                |side: u32| (u64::from(side) * u64::from(PREVIEW_SIDE)).div_ceil(longest.into()) as u32;
            let small = imageops::thumbnail(&canvas, shrink(canvas.width()), shrink(canvas.height()));
            small.write_to(&mut file, ImageFormat::Png).expect("writing to memory does not fail");
            Ok(file.into_inner())
        })
    }
}
