//! Turns `run`'s arguments into numbered pictures and videos.

use std::collections::HashSet;
use std::io::{self, BufRead};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use pix2seq_wgpu::dataset::Prompted;
use pix2seq_wgpu::files::{Mirror, resolved};
use pix2seq_wgpu::picture::{self, Header, Picture};
use pix2seq_wgpu::pipeline::Source;
use pix2seq_wgpu::video::{Origin, is_address, is_video, without_secrets};
use pix2seq_wgpu::{Detection, Error};

use crate::terminal::status;

type Found = Result<PathBuf, (PathBuf, io::Error)>;

pub struct Job {
    /// From 1, before sharding, so that shards never reuse a number.
    pub id: u64,
    /// For an address, its text without passwords.
    pub path: PathBuf,
    /// Unless it is a picture.
    pub video: Option<Box<Origin>>,
    /// What went wrong in finding it.
    fault: Option<Box<io::Error>>,
    pub boxes: Option<Box<Prompted>>,
}

impl Job {
    pub fn new(id: u64, path: PathBuf) -> Self {
        Self { id, path, video: None, fault: None, boxes: None }
    }

    /// A picture, or a video if those are taken.
    fn sorted(id: u64, found: Found, takes_videos: bool) -> Self {
        let failed = |path, cause: io::Error| Self { fault: Some(cause.into()), ..Self::new(id, path) };
        let (path, shown) = match found {
            Err((path, cause)) => return failed(path, cause),
            Ok(path) if is_address(&path) => (path.clone(), without_secrets(&path.to_string_lossy()).into()),
            Ok(path) if is_video(&path) => (path.clone(), path),
            Ok(path) => return Self::new(id, path),
        };
        match Origin::new(path) {
            Ok(origin) if takes_videos => Self { video: Some(origin.into()), ..Self::new(id, shown) },
            Ok(_) => failed(shown, io::Error::other("it is a video, and those on stdin need --videos")),
            Err(error) => failed(shown, io::Error::other(error)),
        }
    }

    /// Its path from the root, or the name of its address.
    pub fn name(&self, mirror: &Mirror) -> PathBuf {
        let address = self.video.as_ref().and_then(|origin| origin.name());
        address.map_or_else(|| mirror.relative(&self.path), PathBuf::from)
    }
}

/// What to call a run's inputs.
pub fn noun(has_videos: bool) -> &'static str {
    if has_videos { "inputs" } else { "pictures" }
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
    /// Whether to take the videos in folders and on stdin.
    videos: bool,
}

impl<'a> Inputs<'a> {
    pub fn new(arguments: &'a [PathBuf], output: Option<&'a Path>, videos: bool) -> Result<Self> {
        let inputs = Self { arguments, output, videos };
        let is_live = |argument: &PathBuf| Origin::new(argument).is_ok_and(|origin| origin.is_surely_live());
        ensure!(
            arguments.len() == 1 || !arguments.iter().any(is_live),
            "a camera or a stream has no end, so it must be the only input; start a run for each"
        );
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
        let videos = self.videos;
        if self.is_stream() {
            return Box::new((1..).zip(stdin_paths()).map(move |(id, found)| Job::sorted(id, found, videos)));
        }
        // Only what was named, or was found as a video, needs another look to tell which it is.
        let (mut unsorted, mut passed_over) = (HashSet::<_>::from_iter(self.arguments.to_vec()), 0);
        let found = picture::find_where(self.arguments, self.output, |path| {
            let is_picture = picture::is_candidate(path);
            let is_video = !is_picture && is_visible_video(path);
            passed_over += usize::from(is_video && !videos);
            unsorted.extend(is_video.then(|| path.to_owned()));
            is_picture || (is_video && videos)
        });
        match passed_over {
            0 => {}
            1 => status("passed over 1 video; --videos takes it"),
            count => status(format!("passed over {count} videos; --videos takes them")),
        }
        Box::new((1..).zip(found).map(move |(id, found)| match found {
            Ok(path) if !unsorted.contains(&path) => Job::new(id, path),
            found => Job::sorted(id, found.map_err(|unlisted| *unlisted), true),
        }))
    }

    /// False if there are only addresses.
    pub fn has_files(&self) -> bool {
        !self.arguments.iter().all(|argument| is_address(argument))
    }

    fn folders_and_files(&self) -> (Vec<&Path>, Vec<&Path>) {
        self.arguments
            .iter()
            .map(PathBuf::as_path)
            .filter(|path| !is_address(path))
            .partition(|path| path.is_dir())
    }

    /// `-` counts as a file in the current folder, as do addresses where there is nothing else.
    pub fn mirror(&self) -> Mirror {
        let (folders, files) = self.folders_and_files();
        Mirror::new(folders, files.into_iter().chain((!self.has_files()).then_some("-".as_ref())))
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
            files.contains(path)
                || (folders.iter().any(is_walked) && (picture::is_candidate(path) || is_video(path)))
        }
    }
}

/// Hidden ones are what macOS leaves beside each file on a foreign disk, or what a killed run left.
fn is_visible_video(path: &Path) -> bool {
    path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b".")) && is_video(path)
}

fn stdin_paths() -> impl Iterator<Item = Found> {
    let to_path = |line: io::Result<Vec<u8>>| match line {
        Ok(line) => {
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            (!line.is_empty()).then(|| Ok(path_from_bytes(line)))
        }
        Err(error) => Some(Err(("-".into(), error))),
    };
    // A stream that fails once would go on failing.
    let as_text = |line: Vec<u8>| match line.contains(&0) {
        true => Err(io::Error::other("this is not a list of paths, one to a line, in UTF-8")),
        false => Ok(line),
    };
    let lines = io::BufReader::new(io::stdin()).split(b'\n').map(move |line| line.and_then(as_text));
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
