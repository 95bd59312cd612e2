//! Status lines and progress bars, on stderr.

use std::io::Write;
use std::path::Path;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use pix2seq_wgpu::dataset::printable;
use pix2seq_wgpu::{Error, Options, Prediction};

/// Names that appear in the library's messages, and the flags to print in their place.
const FLAGS: [(&str, &str); 23] = [
    ("a `ClassMap`", "--map CATEGORY=CLASS"),
    ("the model `shapes`", "--model shapes"),
    ("the model `detr-resnet-50`", "--model detr-resnet-50"),
    ("`batch`", "--batch"),
    ("`boxes`", "--box"),
    ("`classes`", "--classes"),
    ("`confidence`", "--conf"),
    ("`folder`", "--images"),
    ("`greedy`", "--greedy"),
    ("`max_objects`", "--max-objects"),
    ("`overlap`", "--overlap"),
    ("`overwrite`", "--overwrite"),
    ("`rate`", "--rate"),
    ("`samples`", "--samples"),
    ("`seed`", "--seed"),
    ("`steps`", "--steps"),
    ("`stop_early`", "--stop-early"),
    ("`temperature`", "--temperature"),
    ("`tile`", "--tile"),
    ("`top_k`", "--top-k"),
    ("`top_p`", "--top-p"),
    ("`validate`", "--validate"),
    ("`validate_images`", "--validate-images"),
];

pub fn status(line: impl AsRef<str>) {
    let line = FLAGS.iter().fold(line.as_ref().to_owned(), |line, (name, flag)| line.replace(name, flag));
    // With stderr closed there is nobody to tell.
    _ = writeln!(std::io::stderr(), "{}", printable(&line));
}

/// An error as one line. For a file that was kept, it adds that `--overwrite` replaces it.
pub fn describe(error: &anyhow::Error) -> String {
    // Stop at the library's first error, whose message already includes that of its source.
    let last = error.chain().position(|cause| cause.is::<Error>()).unwrap_or(usize::MAX - 1);
    let causes: Vec<_> = error.chain().take(last + 1).map(ToString::to_string).collect();
    let is_kept = matches!(error.downcast_ref(), Some(Error::Kept { .. }));
    format!("{}{}", causes.join(": "), if is_kept { "; --overwrite replaces it" } else { "" })
}

/// Prints the warnings from saving files as they come, and at the end how many existing files were kept.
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

/// What to say of the first picture that fills the model's list.
pub struct CrowdHint(Option<&'static str>);

impl CrowdHint {
    pub fn new(options: &Options) -> Self {
        Self(Some(match (options.tile, options.max_objects) {
            (_, Some(_)) => "a larger --max-objects, or --tile, would find them",
            (Some(_), None) => "a smaller --tile would find them",
            (None, None) => "--tile SIZE looks at it in parts",
        }))
    }

    pub fn consider(&mut self, image: &Path, found: &Prediction) {
        if let Some(advice) = self.0.take_if(|_| found.is_full) {
            let image = image.display();
            status(format!("{image} fills the model's whole list of objects, so it may have more; {advice}"));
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

pub fn step_bar(done: usize, steps: usize) -> ProgressBar {
    let bar =
        bar(Some(steps as u64), "{wide_bar} {pos}/{len} steps, {msg}, {eta} left").with_position(done as u64);
    // The steps of an earlier run took none of this one's time.
    bar.reset_eta();
    bar
}

pub fn download_bar(bytes: u64) -> ProgressBar {
    bar(Some(bytes), "{wide_bar} {decimal_bytes}/{decimal_total_bytes}, {decimal_bytes_per_sec}, {eta} left")
}

pub fn frame_bar(count: Option<usize>) -> ProgressBar {
    match count {
        Some(count) => bar(Some(count as u64), "{wide_bar} {pos}/{len} frames, {rate}/s, {eta} left"),
        None => bar(None, "{pos} frames, {rate}/s"),
    }
}

pub fn tell_of_scaling(path: &Path, bits_used: Option<u8>) {
    if let Some(bits) = bits_used {
        let (path, white) = (path.display(), (1 << bits) - 1);
        status(format!("{path} uses only {bits} of its 16 bits, so {white} was taken for white"));
    }
}
