//! Status lines and progress bars, on stderr.

use std::io::Write;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// With control characters spelled out, so that a file name or a label cannot drive the terminal.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

pub fn status(line: impl AsRef<str>) {
    // With stderr closed there is nobody to tell.
    _ = writeln!(std::io::stderr(), "{}", printable(line.as_ref()));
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
