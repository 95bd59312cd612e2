//! Turns the command's arguments into a stream of pictures, without ever holding the whole list.

use std::io::{self, BufRead};
use std::iter;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use pix2seq_wgpu::picture::is_picture;

use crate::pipeline::Job;

/// In a folder, a file with one of these is taken for a picture even when its content is not, and so is reported.
pub const EXTENSIONS: [&str; 12] =
    ["jpg", "jpeg", "jfif", "png", "webp", "tif", "tiff", "bmp", "gif", "heic", "heif", "avif"];

type Jobs = Box<dyn Iterator<Item = Job> + Send>;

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
        let closed = Vec::from_iter(self.skipped.clone());
        let expand = move |path: PathBuf| match path.is_dir() {
            true => walk(path, closed.clone()),
            false => Box::new(iter::once(job(path, None))),
        };
        let found: Jobs = match self.is_stream() {
            true => Box::new(stdin_paths()),
            false => Box::new(self.arguments.clone().into_iter().flat_map(expand)),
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

/// `closed` holds the folders not to enter: the output, and those above this one, which a link could lead back to.
fn walk(folder: PathBuf, mut closed: Vec<PathBuf>) -> Jobs {
    // Only the names are held, at some fifty bytes each, since one folder may have a million.
    let list = || {
        folder
            .read_dir()?
            .map(|entry| Ok(entry?.file_name().into_boxed_os_str()))
            .collect::<io::Result<Vec<_>>>()
    };
    let (real, mut names) = match folder.canonicalize().and_then(|real| Ok((real, list()?))) {
        Ok((real, _)) if closed.contains(&real) => return Box::new(iter::empty()),
        Ok(listing) => listing,
        Err(error) => return Box::new(iter::once(job(folder, Some(error.to_string())))),
    };
    closed.push(real);
    names.sort_unstable();
    Box::new(names.into_iter().map(move |name| folder.join(&*name)).flat_map(move |path| {
        match path.metadata() {
            Ok(kind) if kind.is_dir() && !is_hidden(&path) => walk(path, closed.clone()),
            // A broken link with a picture's name is taken, so that it is reported. Opening a pipe would block.
            kind => Box::new(
                (kind.map_or(true, |kind| kind.is_file()) && is_candidate(&path))
                    .then(|| job(path, None))
                    .into_iter(),
            ),
        }
    }))
}

fn is_candidate(path: &Path) -> bool {
    let is_named = path
        .extension()
        .is_some_and(|extension| EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)));
    // macOS leaves `._photo.jpg` beside each photo on a foreign disk, and an interrupted run a `.partial`.
    match is_hidden(path) {
        true => is_named && is_picture(path),
        false => is_named || is_picture(path),
    }
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}
