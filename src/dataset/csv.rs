//! A row for each object.

use std::io;

use crate::{Detection, Prediction};

pub fn header(captions: bool) -> String {
    format!("image,width,height,class_id,label,score,x0,y0,x1,y1{}\n", if captions { ",caption" } else { "" })
}

/// A leading apostrophe stops a spreadsheet from reading the cell as a formula.
fn as_text(cell: &str) -> String {
    let is_formula =
        cell.starts_with(['\t', '\r', '\n']) || cell.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula { format!("'{cell}") } else { cell.to_owned() }
}

/// A picture with no objects gets one row, with their columns empty.
pub fn rows(image: &str, prediction: &Prediction, captions: bool) -> io::Result<Vec<u8>> {
    let cells = |found: &Detection| {
        let numbers = [found.score].into_iter().chain(found.bounds).map(|number| number.to_string());
        [found.class_id.to_string(), as_text(&found.label)].into_iter().chain(numbers).collect()
    };
    let mut objects: Vec<Vec<_>> = prediction.detections.iter().map(cells).collect();
    if objects.is_empty() {
        objects.push(vec![String::new(); 7]);
    }
    let mut rows = csv::Writer::from_writer(vec![]);
    for object in objects {
        let picture = [as_text(image), prediction.width.to_string(), prediction.height.to_string()];
        let caption = captions.then(|| as_text(prediction.caption.as_deref().unwrap_or("")));
        rows.write_record(picture.into_iter().chain(object).chain(caption))?;
    }
    rows.into_inner().map_err(|error| error.into_error())
}
