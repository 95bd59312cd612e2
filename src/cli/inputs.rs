//! Turns `run`'s arguments into numbered pictures.

use std::collections::HashSet;
use std::io::{self, BufRead};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use pix2seq_wgpu::dataset::Prompted;
use pix2seq_wgpu::files::{Mirror, resolved};
use pix2seq_wgpu::picture::{self, Header, Picture};
use pix2seq_wgpu::pipeline::Source;
use pix2seq_wgpu::{Detection, Error};

pub struct Job {
    /// From 1, before sharding, so that shards never reuse a number.
    pub id: u64,
    pub path: PathBuf,
    /// What went wrong in finding it.
    fault: Option<Box<io::Error>>,
    pub boxes: Option<Box<Prompted>>,
}

impl Job {
    pub fn new(id: u64, path: PathBuf) -> Self {
        Self { id, path, fault: None, boxes: None }
    }

    fn numbered((id, found): (u64, Result<PathBuf, (PathBuf, io::Error)>)) -> Self {
        found.map_or_else(
            |(path, cause)| Self { fault: Some(cause.into()), ..Self::new(id, path) },
            |path| Self::new(id, path),
        )
    }
}

impl Source for Job {
    fn load(&self) -> Result<Picture, Error> {
        self.fault.as_ref().map_or_else(|| self.path.load(), |fault| Err(Error::Picture(fault.to_string())))
    }

    fn header(&self) -> Option<Header> {
        self.path.header()
    }

    fn objects(&self, picture: &Picture) -> Result<Option<Vec<Detection>>, Error> {
        self.boxes
            .as_ref()
            .map(|boxes| boxes.objects([picture.pixels.width(), picture.pixels.height()]))
            .transpose()
    }
}

pub struct Inputs<'a> {
    arguments: &'a [PathBuf],
    /// The output folder, which is never read back in.
    output: Option<&'a Path>,
}

impl<'a> Inputs<'a> {
    pub fn new(arguments: &'a [PathBuf], output: Option<&'a Path>) -> Result<Self> {
        let inputs = Self { arguments, output };
        ensure!(
            !inputs.is_stream() || arguments.len() == 1,
            "- reads paths from stdin, and cannot be mixed with other inputs"
        );
        Ok(inputs)
    }

    pub fn is_stream(&self) -> bool {
        self.arguments.iter().any(|argument| argument.as_os_str() == "-")
    }

    /// Folders are listed at once, so that a picture that goes away during the run is missed and reported.
    pub fn jobs(&self) -> Box<dyn Iterator<Item = Job> + Send> {
        match self.is_stream() {
            true => Box::new((1..).zip(stdin_paths()).map(Job::numbered)),
            false => {
                let found = picture::find(self.arguments, self.output).into_iter();
                Box::new((1..).zip(found.map(|found| found.map_err(|unlisted| *unlisted))).map(Job::numbered))
            }
        }
    }

    fn folders_and_files(&self) -> (Vec<&Path>, Vec<&Path>) {
        self.arguments.iter().map(PathBuf::as_path).partition(|path| path.is_dir())
    }

    /// `-` counts as a file in the current folder.
    pub fn mirror(&self) -> Mirror {
        let (folders, files) = self.folders_and_files();
        Mirror::new(folders, files)
    }

    /// Whether a resolved path is an input or one of the `others`, or would be an input of the next run.
    pub fn recogniser(&self, others: &[&Path]) -> impl Fn(&Path) -> bool + use<> {
        let (folders, files) = self.folders_and_files();
        let files: HashSet<_> = files.iter().chain(others).map(|file| resolved(file)).collect();
        let (folders, output) =
            (Vec::from_iter(folders.into_iter().map(resolved)), self.output.map(resolved));
        move |path| {
            let is_walked = |folder: &PathBuf| {
                let is_skipped = |output: &PathBuf| path.starts_with(output) && !folder.starts_with(output);
                path.starts_with(folder) && !output.as_ref().is_some_and(is_skipped)
            };
            files.contains(path) || (folders.iter().any(is_walked) && picture::is_candidate(path))
        }
    }
}

fn stdin_paths() -> impl Iterator<Item = Result<PathBuf, (PathBuf, io::Error)>> {
    let to_path = |line: io::Result<Vec<u8>>| match line {
        Ok(line) => {
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            (!line.is_empty()).then(|| Ok(path_from_bytes(line)))
        }
        Err(error) => Some(Err(("-".into(), error))),
    };
    // A stream that fails once would go on failing.
    let lines = io::BufReader::new(io::stdin()).split(b'\n');
    lines
        .scan(false, |failed, line| (!std::mem::replace(failed, line.is_err())).then_some(line))
        .filter_map(to_path)
}

#[cfg(unix)]
fn path_from_bytes(bytes: &[u8]) -> PathBuf {
    <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into()
}

#[cfg(not(unix))]
fn path_from_bytes(bytes: &[u8]) -> PathBuf {
    String::from_utf8_lossy(bytes).into_owned().into()
}
