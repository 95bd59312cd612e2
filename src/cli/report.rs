//! Results on stdout. Each picture is written and flushed as it comes.

use std::io::{self, BufWriter, Stdout, Write};
use std::path::Path;

use pix2seq_wgpu::dataset::{Contents, Layout, Record, Writer, printable};
use pix2seq_wgpu::{Detection, Prediction};

use crate::terminal::status;

pub struct Report {
    /// None is the table.
    writer: Option<Writer<BufWriter<Stdout>>>,
    /// Whether the run writes files, and so must go on when nobody reads stdout any more.
    outlives_stdout: bool,
    is_closed: bool,
}

impl Report {
    pub fn start(layout: Option<Layout>, contents: &Contents, outlives_stdout: bool) -> io::Result<Self> {
        let writer =
            layout.map(|layout| Writer::start(BufWriter::new(io::stdout()), layout, contents)).transpose()?;
        Ok(Self { writer, outlives_stdout, is_closed: false })
    }

    pub fn add(&mut self, record: &Record) -> io::Result<()> {
        self.attempt(|writer| match writer {
            Some(writer) => writer.add(record).and_then(|()| writer.flush()),
            None => {
                let mut out = BufWriter::new(io::stdout());
                table(&mut out, record).and_then(|()| out.flush())
            }
        })
    }

    pub fn add_error(&mut self, path: &Path, cause: &str) -> io::Result<()> {
        status(format!("error: {}: {cause}", path.display()));
        self.attempt(|writer| {
            writer
                .iter_mut()
                .try_for_each(|writer| writer.add_error(path, cause).and_then(|()| writer.flush()))
        })
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.attempt(|writer| writer.take().map_or(Ok(()), Writer::finish))
    }

    fn attempt(
        &mut self,
        write: impl FnOnce(&mut Option<Writer<BufWriter<Stdout>>>) -> io::Result<()>,
    ) -> io::Result<()> {
        if self.is_closed {
            return Ok(());
        }
        let written = write(&mut self.writer);
        self.is_closed = self.outlives_stdout
            && written.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
        if self.is_closed { Ok(()) } else { written }
    }
}

fn table(out: &mut impl Write, Record { image, prediction, moment, .. }: &Record) -> io::Result<()> {
    let Prediction { width, height, detections, caption, .. } = prediction;
    let plural = if detections.len() == 1 { "" } else { "s" };
    let only_caption = caption.is_some() && detections.is_empty();
    let count = if only_caption { String::new() } else { format!(", {} object{plural}", detections.len()) };
    let when =
        moment.map_or(String::new(), |moment| format!(", frame {} at {:.3} s", moment.frame, moment.time));
    writeln!(out, "{}{when} ({width}×{height}{count})", printable(&image.to_string_lossy()))?;
    if let Some(caption) = caption {
        writeln!(out, "  \"{}\"", printable(caption))?;
    }
    let labels: Vec<_> = detections.iter().map(|detection| printable(&detection.label)).collect();
    let Some(room) = labels.iter().map(|label| label.chars().count().max(5)).max() else { return Ok(()) };
    writeln!(out, "  {:<room$}  score {:>7} {:>7} {:>7} {:>7}", "label", "x0", "y0", "x1", "y1")?;
    for (label, Detection { bounds: [x0, y0, x1, y1], score, track_id, mask, keypoints, .. }) in
        labels.iter().zip(detections)
    {
        let track = track_id.map_or(String::new(), |id| format!("  track {id}"));
        let mask = mask.as_ref().map_or(String::new(), |mask| format!("  mask of {} pixels", mask.area()));
        let pose =
            if keypoints.is_empty() { String::new() } else { format!("  {} keypoints", keypoints.len()) };
        writeln!(
            out,
            "  {label:<room$}  {score:.3} {x0:>7.1} {y0:>7.1} {x1:>7.1} {y1:>7.1}{track}{mask}{pose}"
        )?;
    }
    Ok(())
}
