//! Keyword arguments, which are named like the command's flags, as the library's options.

use std::collections::BTreeMap;
use std::path::PathBuf;

use pix2seq_wgpu::{Batch, Labels, Options, Task};
use pyo3::conversion::FromPyObjectOwned;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use crate::errors::raise;

/// What one call asks for.
#[derive(Default)]
pub struct Request {
    pub options: Options,
    /// `box=[]`. There are no objects to describe, whereas the library would take no boxes as a wish to detect.
    pub has_no_objects: bool,
    pub boxes_file: Option<PathBuf>,
    pub class_map: Vec<(String, String)>,
}

impl Request {
    /// A keyword whose value is None keeps its default.
    pub fn parse(keywords: &Bound<PyDict>, labels: &Labels) -> PyResult<Self> {
        let mut request = Self::default();
        for (name, value) in keywords.iter() {
            request.set(&Keyword { name: name.extract()?, value }, labels)?;
        }
        let Options { greedy, temperature, top_k, top_p, boxes, tile, overlap, .. } = &request.options;
        let (has_box, has_file) = (request.has_no_objects || !boxes.is_empty(), request.boxes_file.is_some());
        let conflict = if *greedy && (temperature.is_some() || top_k.is_some() || top_p.is_some()) {
            "`greedy` cannot be used with `temperature`, `top_k` or `top_p`"
        } else if has_box && has_file {
            "`box` cannot be used with `boxes`"
        } else if !request.class_map.is_empty() && !has_file {
            "`map` needs `boxes`"
        } else if tile.is_none() && *overlap != Options::default().overlap {
            "`overlap` needs `tile`"
        } else {
            return Ok(request);
        };
        Err(PyValueError::new_err(conflict))
    }

    fn set(&mut self, keyword: &Keyword, labels: &Labels) -> PyResult<()> {
        const COUNT: &str = "a whole number, 0 or more";
        let options = &mut self.options;
        match keyword.name.as_str() {
            _ if keyword.value.is_none() => {}
            "task" => options.tasks = keyword.each(task)?,
            "conf" => options.confidence = keyword.get("a number")?,
            "classes" => options.classes = keyword.each(|class| class_id(class, labels))?,
            "max_objects" => options.max_objects = keyword.get(COUNT)?,
            "stop_early" => options.stop_early = keyword.get("True or False")?,
            "greedy" => options.greedy = keyword.get("True or False")?,
            "temperature" => options.temperature = keyword.get("a number")?,
            "top_k" => options.top_k = keyword.get(COUNT)?,
            "top_p" => options.top_p = keyword.get("a number")?,
            "seed" => options.seed = keyword.get(COUNT)?,
            "samples" => options.samples = keyword.get(COUNT)?,
            "batch" => options.batch = Batch::Exact(keyword.get(COUNT)?),
            "tile" => options.tile = keyword.get("a number of pixels")?,
            "overlap" => options.overlap = keyword.get("a number")?,
            "box" => {
                options.boxes = keyword.boxes(labels)?;
                self.has_no_objects = options.boxes.is_empty();
            }
            "boxes" => self.boxes_file = keyword.get("a file's path; for corners and classes, use `box`")?,
            "map" => self.class_map = Vec::from_iter(keyword.get::<BTreeMap<_, _>>("a dict of names")?),
            name => return Err(PyTypeError::new_err(format!("unexpected keyword argument '{name}'"))),
        }
        Ok(())
    }
}

struct Keyword<'py> {
    name: String,
    value: Bound<'py, PyAny>,
}

impl<'py> Keyword<'py> {
    fn wrong(&self, expected: &str) -> PyErr {
        PyTypeError::new_err(format!("`{}` is {:?}; it must be {expected}", self.name, self.value))
    }

    fn get<T: FromPyObjectOwned<'py>>(&self, expected: &str) -> PyResult<T> {
        self.value.extract().map_err(|_| self.wrong(expected))
    }

    /// Reads one item, a collection of them, or text with commas between them as on the command line.
    fn each<T>(&self, read: impl Fn(&Bound<PyAny>) -> PyResult<T>) -> PyResult<Vec<T>> {
        let is_text = self.value.is_instance_of::<PyString>();
        let items = if is_text { self.value.call_method1("split", (",",))? } else { self.value.clone() };
        let Ok(items) = items.try_iter() else { return Ok(vec![read(&self.value)?]) };
        let items = items.map(|item| read(&item?)).collect::<PyResult<Vec<_>>>()?;
        if items.is_empty() {
            return Err(PyValueError::new_err(format!(
                "`{}` is empty; leave it out for the default",
                self.name
            )));
        }
        Ok(items)
    }

    /// Reads one `(x0, y0, x1, y1, class)`, or a collection of them.
    fn boxes(&self, labels: &Labels) -> PyResult<Vec<([f32; 4], u32)>> {
        let wrong = |_| self.wrong("(x0, y0, x1, y1, class), or a list of those");
        let mut rows =
            self.value.try_iter().and_then(Iterator::collect::<PyResult<Vec<_>>>).map_err(wrong)?;
        if rows.first().is_some_and(|first| first.try_iter().is_err()) {
            rows = vec![self.value.clone()];
        }
        let read = |row: &Bound<PyAny>| {
            let [x0, y0, x1, y1, class]: [Bound<PyAny>; 5] = row.extract().map_err(wrong)?;
            let number = |value: Bound<PyAny>| value.extract().map_err(wrong);
            Ok(([number(x0)?, number(y0)?, number(x1)?, number(y1)?], class_id(&class, labels)?))
        };
        rows.iter().map(read).collect()
    }
}

fn task(name: &Bound<PyAny>) -> PyResult<Task> {
    serde_json::from_value(name.to_string().trim().into()).map_err(|_| {
        PyValueError::new_err(format!("there is no task {name:?}; use detect, segment, keypoints or caption"))
    })
}

/// A number is an id, even as the float that an array of boxes holds. Text is a name, or an id in digits.
fn class_id(class: &Bound<PyAny>, labels: &Labels) -> PyResult<u32> {
    match class.extract::<f64>() {
        Ok(id) if f64::from(id as u32) == id && !class.is_instance_of::<PyString>() => Ok(id as u32),
        _ => labels.find(&class.to_string()).map_err(raise),
    }
}
