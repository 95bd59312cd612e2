//! Writes frames as an MP4, with the timing and the sound of the video that they came from.

use std::ffi::OsString;
use std::fs::File;
use std::io::Seek;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use image::RgbImage;

use super::decoder::{Description, using_all_tracks};
use super::encoder::Encoder;
use super::ffmpeg::Ffmpeg;
use super::origin::EXTENSIONS;
use super::{Origin, Video};
use crate::files::{Outputs, resolved};
use crate::{Error, Result};

/// Sound that browsers play in an MP4. Any other is coded again, as AAC.
const PLAYABLE: [&str; 2] = ["aac", "mp3"];
/// Tracks that ffmpeg cannot decode, such as the spatial one that an iPhone records beside its stereo.
const UNREADABLE: [&str; 3] = ["none", "unknown", "apple_apac"];

/// Writes an MP4 that browsers play. Frames of an odd size gain a row or a column.
///
/// A file's recording appears, with its sound, at [`Recorder::finish`]. That of a live source has no sound, and is
/// playable as it grows. It cannot be made again, so it never replaces a file: it takes the first free name of
/// `name.mp4`, `name-2.mp4` and so on.
pub struct Recorder {
    outputs: Arc<Outputs>,
    path: PathBuf,
    origin: Origin,
    source: Description,
    is_live: bool,
    interval: f64,
    end: Arc<OnceLock<(f64, f64)>>,
    running: Option<Running>,
}

struct Running {
    encoder: Encoder,
    file: File,
    /// The times of the first frame and the last.
    times: [f64; 2],
    frames: u64,
}

/// What to call the recording of a video that goes by `name`: `clip.mp4` for `clip.mov`, or `clip.mov.mp4` if another
/// video beside its `file` could claim that.
pub fn recording_name(file: Option<&Path>, name: &Path) -> PathBuf {
    let has_namesake = |file: &Path| {
        let is_other =
            |extension: &&str| !file.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension));
        let mut others = EXTENSIONS.into_iter().chain(["ts", "mts"]).filter(is_other);
        others.any(|other| {
            [other, &other.to_uppercase()].iter().any(|other| file.with_extension(other).exists())
        })
    };
    match name.extension() {
        Some(extension) if extension.eq_ignore_ascii_case("mp4") => name.to_owned(),
        _ if file.is_some_and(has_namesake) => name.with_added_extension("mp4"),
        _ => name.with_extension("mp4"),
    }
}

impl Recorder {
    /// Fails now if the file could not be replaced later.
    pub fn new(outputs: Arc<Outputs>, path: &Path, video: &Video) -> Result<Self> {
        if !video.is_live() {
            outputs.check(path)?;
        }
        Ok(Self {
            outputs,
            path: path.to_owned(),
            origin: video.origin.clone(),
            source: video.description.clone(),
            is_live: video.is_live(),
            interval: video.interval(),
            end: video.end.clone(),
            running: None,
        })
    }

    /// Adds a frame, at the [`time`](crate::Moment::time) of the one that it was drawn from.
    pub fn add(&mut self, pixels: RgbImage, time: f64) -> Result<()> {
        if self.running.is_none() {
            let file = self.create().map_err(Error::io(&self.path))?;
            let copy = file.try_clone().map_err(Error::io(&self.path))?;
            let encoder = Encoder::start(copy, pixels.dimensions(), self.interval, &self.source)
                .map_err(unwritten(&self.path))?;
            self.running = Some(Running { encoder, file, times: [time; 2], frames: 0 });
        }
        let running = self.running.as_mut().expect("it was just started");
        (running.times[1], running.frames) = (time, running.frames + 1);
        running.encoder.add(pixels, time - running.times[0]).map_err(unwritten(&self.path))
    }

    /// Completes the file and says where it is, unless there were no frames. If the video was stopped early, the
    /// sound ends with the last frame, and a file that is already there is kept: this one becomes `name.unfinished.mp4`,
    /// until a whole one is made.
    pub fn finish(mut self) -> Result<Option<PathBuf>> {
        let Some(mut running) = self.running.take() else { return Ok(None) };
        running.encoder.finish().map_err(unwritten(&self.path))?;
        if !self.is_live {
            let (is_whole, aside) =
                (self.end_of(&running).is_some(), self.path.with_extension("unfinished.mp4"));
            if !is_whole && self.path.exists() {
                self.path = aside.clone();
            }
            running.file.rewind().map_err(Error::io(&self.path))?;
            self.outputs.write_through(&self.path, |target| {
                let arguments = self.joining(&running, target)?;
                let ffmpeg = Ffmpeg::start(arguments, |command| _ = command.stdin(running.file))?;
                ffmpeg
                    .listening(|_, _| {})
                    .wait()
                    .map_err(|cause| unwritten(&self.path)(self.origin.cleaned(&cause)))
            })?;
            if is_whole && self.outputs.owns(&aside) {
                std::fs::remove_file(&aside).map_err(Error::io(&aside))?;
            }
        }
        Ok(Some(self.path))
    }

    /// The time at which the video ends, if its last frame was added. The reader runs ahead, so it may have come to
    /// the end although not all of its frames were.
    fn end_of(&self, running: &Running) -> Option<f64> {
        self.end.get().filter(|end| end.0 == running.times[1]).map(|end| end.1)
    }

    /// Where the encoder writes. A file with no name leaves nothing behind if the run is killed.
    fn create(&mut self) -> std::io::Result<File> {
        let (real, stem) = (resolved(&self.path), self.path.file_stem().unwrap_or_default().to_owned());
        let folder = real.parent().unwrap_or(&real);
        std::fs::create_dir_all(folder)?;
        if !self.is_live {
            return tempfile::tempfile_in(folder);
        }
        for number in 2.. {
            match File::create_new(&self.path) {
                Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {}
                created => return created,
            }
            self.path.set_file_name(OsString::from_iter([stem.clone(), format!("-{number}.mp4").into()]));
        }
        unreachable!("the numbers do not end")
    }

    /// The arguments that join the encoder's file, on stdin, to the source's sound. The index goes first, so that a
    /// browser can start to play before it has the rest.
    fn joining(&self, running: &Running, target: &Path) -> Result<Vec<OsString>> {
        let words = |text: String| Vec::from_iter(text.split(' ').map(OsString::from));
        let [first, last] = running.times;
        let end = self.end_of(running);
        let sounds =
            self.source.sounds.iter().enumerate().filter(|(_, codec)| !UNREADABLE.contains(&codec.as_str()));
        let has_sound = sounds.clone().next().is_some();

        let mut arguments = words(format!("-y -itsoffset {first:.6} -f mp4 -i pipe:0"));
        if has_sound {
            arguments.extend(self.origin.arguments()?);
        }
        arguments.extend(words("-map 0:v -c:v copy".to_owned()));
        for (place, (track, codec)) in sounds.enumerate() {
            let codec = if PLAYABLE.contains(&codec.as_str()) { "copy" } else { "aac" };
            arguments.extend(words(format!("-map 1:a:{track} -c:a:{place} {codec}")));
        }
        // Each frame lasts until the next, so only the last one's duration has to be said. Older releases cannot.
        let duration = end.map(|end| end - last).filter(|&duration| duration > 0.0).unwrap_or(self.interval);
        if !self.source.is_old {
            let index = running.frames - 1;
            arguments.extend(words(format!(
                r"-bsf:v setts=duration=if(eq(N\,{index})\,{duration:.7}/TB\,DURATION)"
            )));
        }
        let cut = if end.is_some() { vec![] } else { words(format!("-t {:.6}", last + duration)) };
        arguments.extend(cut.iter().cloned().chain(words("-movflags +faststart -f mp4".to_owned())));
        arguments.push(OsString::from_iter(["file:".as_ref(), target.as_os_str()]));
        if has_sound && self.origin.file().is_some() {
            arguments.extend(cut.into_iter().chain(using_all_tracks(1).map(Into::into)));
        }
        Ok(arguments)
    }
}

fn unwritten(path: &Path) -> impl FnOnce(String) -> Error {
    move |cause| Error::Video(format!("cannot write {}: {cause}", path.display()))
}
