//! Status lines and progress bars, on stderr.

use std::io::Write;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use pix2seq_wgpu::Error;
use pix2seq_wgpu::dataset::printable;

pub fn status(line: impl AsRef<str>) {
    // With stderr closed there is nobody to tell.
    _ = writeln!(std::io::stderr(), "{}", printable(line.as_ref()));
}

/// An error's line, with the flag that gets past it.
pub fn describe(error: &anyhow::Error) -> String {
    let is_kept = matches!(error.downcast_ref(), Some(Error::Kept { .. }));
    format!("{error:#}{}", if is_kept { "; --overwrite replaces it" } else { "" })
}

/// Tells what saving had to say, and ends with how many files were kept.
#[derive(Default)]
pub struct Remarks {
    kept: usize,
}

impl Remarks {
    pub fn tell(&mut self, remarks: Vec<Error>) {
        self.kept += remarks.iter().filter(|remark| matches!(remark, Error::Kept { .. })).count();
        remarks.iter().for_each(|remark| status(remark.to_string()));
    }

    pub fn finish(self) {
        match self.kept {
            0 => {}
            1 => status("kept 1 file of yours; --overwrite replaces it"),
            kept => status(format!("kept {kept} files of yours; --overwrite replaces them")),
        }
    }
}

/// indicatif draws only on a terminal.
fn bar(length: Option<u64>, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("a valid template");
    let rate = |state: &indicatif::ProgressState, out: &mut dyn std::fmt::Write| {
        _ = write!(out, "{:.1}", state.per_sec())
    };
    let bar = length.map_or_else(ProgressBar::no_length, ProgressBar::new);
    bar.with_style(style.with_key("rate", rate)).with_finish(ProgressFinish::AndClear)
}

pub fn picture_bar(count: Option<usize>) -> ProgressBar {
    match count {
        Some(0 | 1) => ProgressBar::hidden(),
        Some(count) => bar(Some(count as u64), "{wide_bar} {pos}/{len} pictures, {rate}/s, {eta} left"),
        None => bar(None, "{pos} pictures, {rate}/s"),
    }
}

pub fn download_bar(bytes: u64) -> ProgressBar {
    bar(Some(bytes), "{wide_bar} {decimal_bytes}/{decimal_total_bytes}, {decimal_bytes_per_sec}, {eta} left")
}
