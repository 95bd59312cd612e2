//! A row for each object.

use std::io;

use super::{Contents, Record};
use crate::{Detection, Task};

/// Which of the columns that not every dataset needs are there. They come last.
#[derive(Clone, Copy)]
pub struct Columns {
    captions: bool,
    frames: bool,
    tracks: bool,
}

/// A leading apostrophe stops a spreadsheet from reading the cell as a formula.
fn as_text(cell: &str) -> String {
    let is_formula =
        cell.starts_with(['\t', '\r', '\n']) || cell.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula { format!("'{cell}") } else { cell.to_owned() }
}

fn cell(number: Option<impl ToString>) -> String {
    number.map(|number| number.to_string()).unwrap_or_default()
}

impl Columns {
    pub fn of(contents: &Contents) -> Self {
        Self { captions: contents.has(Task::Caption), frames: contents.frames, tracks: contents.tracks }
    }

    /// Those that are there, of the cells for `caption`, `frame`, `time` and `track_id`.
    fn chosen<T>(self, cells: [T; 4]) -> impl Iterator<Item = T> {
        let wanted = [self.captions, self.frames, self.frames, self.tracks];
        cells.into_iter().zip(wanted).filter_map(|(cell, is_wanted)| is_wanted.then_some(cell))
    }

    pub fn header(self) -> String {
        let last = String::from_iter(self.chosen([",caption", ",frame", ",time", ",track_id"]));
        format!("image,width,height,class_id,label,score,x0,y0,x1,y1{last}\n")
    }

    /// A picture with no objects gets one row, with their columns empty.
    pub fn rows(self, Record { image, prediction, moment, .. }: &Record) -> io::Result<Vec<u8>> {
        let cells = |found: &Detection| {
            let numbers = [found.score].into_iter().chain(found.bounds).map(|number| number.to_string());
            (
                [found.class_id.to_string(), as_text(&found.label)].into_iter().chain(numbers).collect(),
                found.track_id,
            )
        };
        let mut objects: Vec<(Vec<_>, _)> = prediction.detections.iter().map(cells).collect();
        if objects.is_empty() {
            objects.push((vec![String::new(); 7], None));
        }
        let mut rows = csv::Writer::from_writer(vec![]);
        for (object, track) in objects {
            let picture = [
                as_text(&image.to_string_lossy()),
                prediction.width.to_string(),
                prediction.height.to_string(),
            ];
            let last = self.chosen([
                as_text(prediction.caption.as_deref().unwrap_or("")),
                cell(moment.map(|moment| moment.frame)),
                cell(moment.map(|moment| moment.time)),
                cell(track),
            ]);
            rows.write_record(picture.into_iter().chain(object).chain(last))?;
        }
        rows.into_inner().map_err(|error| error.into_error())
    }
}
