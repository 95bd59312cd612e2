//! Turns the command's arguments into a stream of pictures, without ever holding the whole list.

use std::io::{self, BufRead};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use pix2seq_wgpu::picture::is_picture;
use walkdir::{DirEntry, WalkDir};

use crate::pipeline::Job;

/// In a folder, a file with one of these is taken for a picture even when its content is not, and so is reported.
const EXTENSIONS: [&str; 12] =
    ["jpg", "jpeg", "jfif", "png", "webp", "tif", "tiff", "bmp", "gif", "heic", "heif", "avif"];

#[derive(Clone)]
pub struct Inputs {
    pub arguments: Vec<PathBuf>,
    /// The output folder, which is never read back in.
    pub skipped: Option<PathBuf>,
    /// K and N.
    pub shard: (usize, usize),
}

impl Inputs {
    pub fn is_stream(&self) -> bool {
        self.arguments.iter().any(|argument| argument.as_os_str() == "-")
    }

    pub fn check(&self) -> Result<()> {
        ensure!(
            !self.is_stream() || self.arguments.len() == 1,
            "- reads paths from stdin, and cannot be mixed with other inputs"
        );
        Ok(())
    }

    /// Numbered from 1 before sharding, so that shards never reuse a number.
    pub fn jobs(&self) -> impl Iterator<Item = Job> + Send + use<> {
        let skipped = self.skipped.clone();
        let found: Box<dyn Iterator<Item = Job> + Send> = match self.is_stream() {
            true => Box::new(stdin_paths()),
            false => Box::new(
                self.arguments.clone().into_iter().flat_map(move |path| expand(path, skipped.clone())),
            ),
        };
        found.zip(1..).map(|(job, id)| Job { id, ..job }).skip(self.shard.0 - 1).step_by(self.shard.1)
    }
}

fn job(path: PathBuf, fault: Option<String>) -> Job {
    Job { id: 0, path, fault }
}

fn stdin_paths() -> impl Iterator<Item = Job> {
    let to_job = |line: io::Result<Vec<u8>>| match line {
        Ok(line) => {
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            (!line.is_empty()).then(|| job(path_from_bytes(line), None))
        }
        Err(error) => Some(job("-".into(), Some(error.to_string()))),
    };
    // A stream that fails once would go on failing.
    let lines = io::BufReader::new(io::stdin()).split(b'\n');
    lines
        .scan(false, |failed, line| (!std::mem::replace(failed, line.is_err())).then_some(line))
        .filter_map(to_job)
}

#[cfg(unix)]
fn path_from_bytes(bytes: &[u8]) -> PathBuf {
    <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into()
}

#[cfg(not(unix))]
fn path_from_bytes(bytes: &[u8]) -> PathBuf {
    String::from_utf8_lossy(bytes).into_owned().into()
}

fn expand(argument: PathBuf, skipped: Option<PathBuf>) -> Box<dyn Iterator<Item = Job> + Send> {
    if !argument.is_dir() {
        return Box::new([job(argument, None)].into_iter());
    }
    let is_wanted = move |entry: &DirEntry| {
        !(entry.file_type().is_dir() && skipped.is_some() && entry.path().canonicalize().ok() == skipped)
    };
    let entries =
        WalkDir::new(&argument).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_wanted);
    Box::new(entries.filter_map(move |entry| match entry {
        Ok(entry) => {
            (entry.file_type().is_file() && is_candidate(entry.path())).then(|| job(entry.into_path(), None))
        }
        // A link back to a parent leads only to pictures that are listed anyway.
        Err(error) => {
            Some(job(error.path().unwrap_or(&argument).to_owned(), Some(error.io_error()?.to_string())))
        }
    }))
}

pub fn is_candidate(path: &Path) -> bool {
    // macOS leaves `._photo.jpg` beside each photo on a foreign disk.
    let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let is_named = path
        .extension()
        .is_some_and(|extension| EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)));
    (is_named && !is_hidden) || is_picture(path)
}
