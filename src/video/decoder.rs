//! One run of ffmpeg over a source. Its log describes the source, and its output has the frames.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ffmpeg_sidecar::log_parser::try_parse_duration;
use image::RgbImage;

use super::ffmpeg::{Ffmpeg, Level, keeping_times};
use super::filters::{self, Hdr};
use super::queue::{Queue, Taken};
use super::{Origin, TICKS};
use crate::picture::check_size;
use crate::{Error, Result};

/// Raw video has no timestamps, and no container that ffmpeg can write to a pipe is both exact and simple. So it writes
/// each frame twice to the one pipe: first a line of text with the time and the length, and then the pixels.
const OUTPUT: &str = r"[f=framehash:hash=murmur3:flush_packets=1]pipe\:1|[f=rawvideo:flush_packets=1]pipe\:1";
/// How often a wait asks whether to go on.
const GLANCE: Duration = Duration::from_millis(50);

/// What ffmpeg says of a source.
#[derive(Clone, Debug, Default)]
pub struct Description {
    /// In seconds.
    pub duration: Option<f64>,
    /// The container's first timestamp, which times are counted from.
    pub start: f64,
    /// Frames a second, on average.
    pub rate: Option<f64>,
    pub hdr: Option<Hdr>,
    /// Whether it leaves players to guess how its colours are coded.
    pub is_untagged: bool,
    /// Each sound track's codec.
    pub sounds: Vec<String>,
    has_video: bool,
    /// Whether this ffmpeg is older than 5.1.
    pub is_old: bool,
}

impl Description {
    /// Lines are like `  Stream #0:0(und): Video: hevc (Main 10), yuv420p10le(tv, bt2020nc/bt2020/smpte2084), 1920x1080, 30 fps`.
    /// A file's own tags are indented further.
    fn learn(&mut self, line: &str) {
        if line.starts_with("  Duration:") {
            self.duration = try_parse_duration(line).filter(|&seconds| seconds > 0.0);
            self.start =
                line.split(", ").find_map(|part| part.strip_prefix("start: ")?.parse().ok()).unwrap_or(0.0);
        }
        let stream = line
            .trim_start()
            .strip_prefix("Stream #0:")
            .and_then(|rest| rest.split_once(": ")?.1.split_once(": "));
        match stream {
            Some(("Audio", details)) => {
                self.sounds.extend(details.split([' ', ',']).next().map(String::from))
            }
            Some(("Video", details)) if !self.has_video && !details.contains("(attached pic)") => {
                let number =
                    |unit| details.split(", ").find_map(|part| part.strip_suffix(unit)?.parse().ok());
                let curves = [("smpte2084", Hdr::Perceptual), ("arib-std-b67", Hdr::Hybrid)];
                self.hdr = curves.into_iter().find(|curve| details.contains(curve.0)).map(|curve| curve.1);
                self.rate = number(" fps").or(number(" tbr"));
                self.is_untagged = details.contains(", yuv")
                    && !["bt709", "bt470", "bt2020", "smpte"].iter().any(|tag| details.contains(tag));
                self.has_video = true;
            }
            _ => {}
        }
    }
}

/// A frame as ffmpeg gave it.
pub struct Decoded {
    pub pixels: RgbImage,
    /// How many came before it in this run.
    pub count: u64,
    /// In seconds, as is its duration.
    pub time: f64,
    pub duration: f64,
}

/// The first signs of damage in the log.
#[derive(Default)]
struct Complaints {
    /// Before the first frame. A recording that was cut from a stream starts with data that cannot be decoded.
    early: OnceLock<String>,
    late: OnceLock<String>,
}

pub struct Decoder {
    pub description: Description,
    ffmpeg: Ffmpeg,
    queue: Arc<Queue<Decoded>>,
    reader: Option<JoinHandle<Result<()>>>,
    complaints: Arc<Complaints>,
}

impl Decoder {
    /// Starts ffmpeg and waits for its description, for as long as `waits` says. The arguments depend on that
    /// description, so it starts again if the `known` one proves wrong.
    pub fn open(origin: &Origin, every: u64, known: &Description, waits: &dyn Fn() -> bool) -> Result<Self> {
        let (complaints, (sender, described)) = (Arc::<Complaints>::default(), mpsc::channel());
        let (heard, mut has_frames) = (complaints.clone(), false);
        let mut learning = Some(Description { is_old: known.is_old, ..Description::default() });
        let mut ffmpeg =
            Ffmpeg::start(arguments(origin, every, known)?, |_| {})?.listening(move |level, line| {
                if level == Level::Error || (level == Level::Warning && line.contains("corrupt")) {
                    _ = if has_frames { &heard.late } else { &heard.early }.set(line.to_owned());
                }
                has_frames |= line.starts_with("Output #0");
                // What follows describes the output, in the same words.
                if let Some(description) =
                    learning.take_if(|_| has_frames || line.starts_with("Stream mapping:"))
                {
                    _ = sender.send(description);
                }
                learning.iter_mut().for_each(|description| description.learn(line));
            });
        let description = loop {
            match described.recv_timeout(GLANCE) {
                Ok(description) => break description,
                Err(RecvTimeoutError::Timeout) if waits() => {}
                Err(RecvTimeoutError::Timeout) => return Err(Error::Video("it did not answer".into())),
                Err(RecvTimeoutError::Disconnected) => {
                    let cause = ffmpeg.wait().err().unwrap_or_default();
                    if cause.contains("option 'fps_mode'") && !known.is_old {
                        return Self::open(
                            origin,
                            every,
                            &Description { is_old: true, ..known.clone() },
                            waits,
                        );
                    }
                    return Err(unopened(&origin.cleaned(&cause)));
                }
            }
        };
        if description.hdr.is_some() && known.hdr.is_none() {
            drop(ffmpeg);
            return Self::open(origin, every, &description, waits);
        }

        let is_live = !origin.ends(description.duration.is_some());
        let queue = Arc::new(if is_live { Queue::dropping() } else { Queue::waiting(4) });
        let (output, filled) = (ffmpeg.child.stdout.take().expect("it is piped"), queue.clone());
        let reader = thread::spawn(move || {
            let read = read_frames(output, &filled);
            filled.close();
            read
        });
        Ok(Self { description, ffmpeg, queue, reader: Some(reader), complaints })
    }

    pub fn take(&self) -> Taken<Decoded> {
        self.queue.take(GLANCE)
    }

    /// After the last frame, which ended at `end` seconds: what was wrong with the source, if anything. ffmpeg itself
    /// reports success for a file that is cut short.
    pub fn finish(&mut self, end: f64) -> Result<(), String> {
        let read = self.reader.take().and_then(|reader| reader.join().ok()).unwrap_or(Ok(()));
        read.map_err(|error| error.to_string())?;
        self.ffmpeg.wait()?;
        let is_short = self.description.duration.is_some_and(|duration| end < duration - 0.2);
        let early = self.complaints.early.get().filter(|_| is_short);
        self.complaints.late.get().or(early).map_or(Ok(()), |complaint| Err(complaint.clone()))
    }
}

impl Drop for Decoder {
    fn drop(&mut self) {
        self.queue.close();
    }
}

fn unopened(cause: &str) -> Error {
    Error::Video(match cause {
        _ if cause.contains("matches no streams") => "it has no video track".to_owned(),
        _ if cause.contains("moov atom not found") => {
            "its index is missing, so it was cut short or is not a video (ffmpeg: moov atom not found)"
                .to_owned()
        }
        _ => format!("ffmpeg cannot open it: {cause}"),
    })
}

fn arguments(origin: &Origin, every: u64, known: &Description) -> Result<Vec<std::ffi::OsString>> {
    let mut arguments = Vec::<std::ffi::OsString>::new();
    // Building the filters anew, where the size changes midway, would restart their count of frames.
    arguments.extend(["-reinit_filter", "0"].map(Into::into).into_iter().filter(|_| every > 1));
    // Each of a decoder's threads holds a frame back.
    arguments.extend(["-threads", "4"].map(Into::into).into_iter().filter(|_| origin.is_surely_live()));
    arguments.extend(origin.arguments()?);
    arguments.extend(
        ["-map", "0:V:0", "-vf", &filters::chain(every, known.hdr), "-c:v", "rawvideo"].map(Into::into),
    );
    arguments.extend(keeping_times(known.is_old).map(Into::into));
    arguments.extend(["-f", "tee", OUTPUT].map(Into::into));
    if origin.file().is_some() {
        arguments.extend(using_all_tracks(0).map(Into::into));
    }
    Ok(arguments)
}

/// An output that does nothing with an input's picture and sound. In a transport stream, ffmpeg counts time from the
/// first track that is used, so a run that used only one of the two would put them out of step.
pub fn using_all_tracks(input: usize) -> [String; 9] {
    ["-map", &format!("{input}:V:0"), "-map", &format!("{input}:a:0?"), "-c", "copy", "-f", "null", "-"]
        .map(String::from)
}

/// The text is `#dimensions 0: WxH` among other headings, and then for each frame `0, dts, pts, duration, bytes, hash`.
fn read_frames(output: impl Read, queue: &Queue<Decoded>) -> Result<()> {
    let garbled =
        |cause: &dyn std::fmt::Display| Error::Video(format!("ffmpeg's output cannot be read: {cause}"));
    let (mut output, mut size, mut count) = (BufReader::new(output), (0, 0), 0);
    while let Some(line) = output.by_ref().lines().next() {
        let line = line.map_err(|cause| garbled(&cause))?;
        if let Some((width, height)) =
            line.strip_prefix("#dimensions 0: ").and_then(|size| size.split_once('x'))
        {
            size = width.parse().ok().zip(height.parse().ok()).ok_or_else(|| garbled(&line))?;
            check_size(size)?;
        }
        if line.starts_with('#') {
            continue;
        }
        let numbers: Vec<i64> =
            line.split(',').take(5).map_while(|field| field.trim().parse().ok()).collect();
        let mut bytes = vec![0; 3 * size.0 as usize * size.1 as usize];
        let (time, duration) = match numbers[..] {
            [_, _, time, duration, length] if length == bytes.len() as i64 => (time, duration),
            _ => return Err(garbled(&line)),
        };
        match output.read_exact(&mut bytes) {
            // Its exit status says why.
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => break,
            read => read.map_err(|cause| garbled(&cause))?,
        }
        let pixels = RgbImage::from_raw(size.0, size.1, bytes).expect("the bytes were counted");
        if !queue.put(Decoded { pixels, count, time: time as f64 / TICKS, duration: duration as f64 / TICKS })
        {
            break;
        }
        count += 1;
    }
    Ok(())
}
