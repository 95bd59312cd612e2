//! A video's frames in order. It numbers them, tells a whole file from a damaged one, and keeps a live source going.

use std::num::NonZeroU64;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::decoder::{Decoded, Decoder, Description};
use super::queue::Taken;
use super::{Frame, Origin, TICKS};
use crate::{Error, Moment, Result};

/// How long a camera or an address may take to open, and then to send its next frame.
const OPENING: Duration = Duration::from_secs(30);
const SILENCE: Duration = Duration::from_secs(10);
/// The wait between tries to reconnect.
const PAUSE: Duration = Duration::from_millis(500);

type Notice = dyn Fn(&str) + Send + Sync;

/// How to read a [`Video`]. Start from the default, and set what differs.
#[derive(Clone)]
pub struct Reading {
    /// Takes frames 0, N, 2N and so on.
    pub every: NonZeroU64,
    /// How long to keep trying when a live source is lost; a minute by default.
    pub reconnect: Duration,
    /// Set it, from any thread, to end the frames early.
    pub stop: Arc<AtomicBool>,
    /// Gets a sentence for the user when a live source is lost, and when it is back.
    pub notice: Arc<Notice>,
}

impl Default for Reading {
    fn default() -> Self {
        Self {
            every: NonZeroU64::MIN,
            reconnect: Duration::from_secs(60),
            stop: Arc::default(),
            notice: Arc::new(|_| {}),
        }
    }
}

/// An iterator over the frames of a file, a stream or a camera. Errors do not repeat its name.
///
/// A damaged file gives the frames that can be read, and then an error. A live source gives its newest frame each time,
/// and is opened again if it is lost.
pub struct Video {
    pub(super) origin: Origin,
    pub(super) description: Description,
    /// When the last frame starts and stops being shown, once the video has ended and was whole.
    pub(super) end: Arc<OnceLock<(f64, f64)>>,
    reading: Reading,
    /// None once it has ended.
    decoder: Option<Decoder>,
    /// What comes next. A file is read one frame ahead, to know which is its last.
    held: Option<Result<Frame>>,
    /// What to add to the numbers and times of this run of ffmpeg, which are from 0 after a reconnection.
    offsets: Option<(u64, f64)>,
    latest: Option<Latest>,
}

#[derive(Clone, Copy)]
struct Latest {
    moment: Moment,
    duration: f64,
    taken: Instant,
}

impl Video {
    /// Starts reading.
    pub fn open(origin: Origin, reading: Reading) -> Result<Self> {
        let decoder = connect(&origin, &reading, &Description::default())?;
        let description = decoder.description.clone();
        let offsets = origin.ends(description.duration.is_some()).then_some((0, 0.0));
        let end = Arc::default();
        Ok(Self {
            origin,
            description,
            end,
            reading,
            decoder: Some(decoder),
            held: None,
            offsets,
            latest: None,
        })
    }

    /// Whether it is a camera or a stream, rather than something with an end.
    pub fn is_live(&self) -> bool {
        !self.origin.ends(self.description.duration.is_some())
    }

    /// About how many frames it will give, if its container says.
    pub fn expected_frames(&self) -> Option<usize> {
        let frames = self.description.duration? * self.description.rate? / self.reading.every.get() as f64;
        Some(frames.round().max(1.0) as usize)
    }

    /// The seconds between the frames that it gives, on average.
    pub(super) fn interval(&self) -> f64 {
        self.reading.every.get() as f64 / self.description.rate.unwrap_or(25.0)
    }

    fn is_stopped(&self) -> bool {
        self.reading.stop.load(Relaxed)
    }

    /// The next frame of this run of ffmpeg. The error is the cause of an end that is not a clean one.
    fn take(&mut self) -> Result<Option<Frame>, String> {
        let patience = SILENCE + Duration::from_secs_f64((2.0 * self.interval()).min(1e6));
        let (since, is_live) = (Instant::now(), self.is_live());
        let end = self.latest.map_or(0.0, |latest| latest.moment.time + latest.duration.max(self.interval()));
        while let Some(decoder) = self.decoder.as_mut().filter(|_| !self.reading.stop.load(Relaxed)) {
            match decoder.take() {
                Taken::Item(decoded) => return Ok(Some(self.place(decoded))),
                Taken::NotYet if !is_live || since.elapsed() < patience => {}
                Taken::NotYet => return Err(format!("no frame came for {} s", patience.as_secs())),
                Taken::Closed => {
                    return decoder.finish(end).map(|()| None).map_err(|cause| self.origin.cleaned(&cause));
                }
            }
        }
        Ok(None)
    }

    fn place(&mut self, Decoded { pixels, count, time, duration }: Decoded) -> Frame {
        let (every, latest) = (self.reading.every.get(), self.latest);
        // A live source's time starts at its first frame, and goes on by the clock across a loss.
        let (first, start) = *self.offsets.get_or_insert_with(|| match latest {
            Some(Latest { moment, taken, .. }) => {
                (moment.frame + every, moment.time + taken.elapsed().as_secs_f64() - time)
            }
            None => (0, -time),
        });
        let earliest = latest.map_or(0.0, |latest| latest.moment.time + 1.0 / TICKS);
        let time = ((start + time).max(earliest) * 1e6).round() / 1e6;
        let moment = Moment { frame: first + count * every, time, is_last: false, is_live: self.is_live() };
        self.latest = Some(Latest { moment, duration, taken: Instant::now() });
        Frame { pixels, moment }
    }

    fn next_of_file(&mut self) -> Option<Result<Frame>> {
        let next = self.take();
        if !matches!(next, Ok(Some(_))) {
            self.decoder = None;
        }
        match (next, self.latest) {
            (Ok(Some(frame)), _) => Some(Ok(frame)),
            _ if self.is_stopped() => None,
            (Ok(None), Some(Latest { moment, duration, .. })) => {
                // Only the container knows of frames that were skipped, or of a last one that is held for long. Where it
                // starts late, formats differ in whether that is part of its duration.
                let stated = self.description.duration.filter(|_| self.description.start.abs() < 0.1);
                let own = moment.time + duration;
                _ = self.end.set((moment.time, stated.filter(|&stated| stated > own + 0.05).unwrap_or(own)));
                None
            }
            (Ok(None), None) => Some(Err(Error::Video("it has no frames".into()))),
            (Err(cause), None) => {
                Some(Err(Error::Video(format!("no frame of it can be read (ffmpeg: {cause})"))))
            }
            (Err(cause), Some(Latest { moment, .. })) => Some(Err(Error::Video(format!(
                "it is damaged or cut short; what could be read ends at {:.2} s (ffmpeg: {cause})",
                moment.time
            )))),
        }
    }

    fn next_of_live(&mut self) -> Result<Option<Frame>> {
        let mut lost: Option<Instant> = None;
        loop {
            let cause = match self.take() {
                Ok(Some(frame)) => {
                    lost.inspect(|_| (self.reading.notice)(&format!("{} is back", self.origin)));
                    return Ok(Some(frame));
                }
                _ if self.is_stopped() => return Ok(None),
                Ok(None) => "it ended".to_owned(),
                Err(cause) => cause,
            };
            (self.decoder, self.offsets) = (None, None);
            let patience = self.reading.reconnect;
            if self.latest.is_none() {
                return Err(Error::Video(format!("no frame of it can be read ({cause})")));
            }
            if lost.is_none() && !patience.is_zero() {
                (self.reading.notice)(&format!(
                    "lost {} ({cause}); trying again for {} s",
                    self.origin,
                    patience.as_secs()
                ));
            }
            let since = *lost.get_or_insert_with(Instant::now);
            while self.decoder.is_none() && !self.is_stopped() {
                if since.elapsed() >= patience {
                    return Err(Error::Video(format!(
                        "it was lost, and was not back within {} s",
                        patience.as_secs()
                    )));
                }
                std::thread::sleep(PAUSE);
                self.decoder = connect(&self.origin, &self.reading, &self.description).ok();
            }
        }
    }
}

fn connect(origin: &Origin, reading: &Reading, known: &Description) -> Result<Decoder> {
    if let Some(path) = origin.file() {
        // Unlike ffmpeg's, the system's message is the same in every release.
        path.metadata().map_err(|cause| Error::Video(cause.to_string()))?;
    }
    let since = Instant::now();
    let waits = || !reading.stop.load(Relaxed) && (origin.file().is_some() || since.elapsed() < OPENING);
    Decoder::open(origin, reading.every.get(), known, &waits)
}

impl Iterator for Video {
    type Item = Result<Frame>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.is_live() {
            self.decoder.as_ref()?;
            return self.next_of_live().transpose();
        }
        let current = self.held.take().or_else(|| self.decoder.is_some().then(|| self.next_of_file())?)?;
        self.held = self.decoder.is_some().then(|| self.next_of_file()).flatten();
        let is_last = self.end.get().is_some();
        Some(current.map(|frame| Frame { moment: Moment { is_last, ..frame.moment }, ..frame }))
    }
}

impl std::fmt::Debug for Video {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Video").field("origin", &self.origin).finish_non_exhaustive()
    }
}
