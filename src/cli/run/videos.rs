//! Runs one video at a time. This thread keeps the model busy, while another draws, saves and reports.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Result;
use pix2seq_wgpu::dataset::Record;
use pix2seq_wgpu::picture::{Painter, Picture, Style};
use pix2seq_wgpu::pipeline::Stream;
use pix2seq_wgpu::video::{Frame, Reading, Recorder, Video, recording_name};
use pix2seq_wgpu::{Error, Moment, Prediction, Seen};

use super::Runner;
use super::results::Results;
use crate::inputs::Job;
use crate::interrupt::Interrupt;
use crate::terminal::{frame_bar, status};

const CAPTION_LINES: u32 = 2;

#[derive(Default)]
pub struct Videos {
    interrupt: Option<Interrupt>,
    /// Each recording so far, and the name of its video.
    recordings: HashMap<PathBuf, PathBuf>,
}

pub enum Outcome {
    /// It ended, or failed and was reported.
    Over,
    /// By Ctrl-C.
    Stopped { is_live: bool },
}

/// Why a video was given up.
enum Failure {
    /// The next input can still be tried.
    Own(Error),
    Run(anyhow::Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Device(_) | Error::DeviceLost(_) | Error::OutOfMemory(_) | Error::Dataset(_) => {
                Self::Run(error.into())
            }
            _ => Self::Own(error),
        }
    }
}

/// What becomes of each frame after the model.
struct Sink<'a> {
    runner: &'a Runner<'a>,
    results: &'a mut Results,
    record: Record,
    /// The journal has the frames up to this one.
    reported: Option<u64>,
    recording: Option<(Recorder, Painter)>,
}

impl Videos {
    pub fn run(&mut self, runner: &Runner, job: Job, results: &mut Results) -> Result<Outcome> {
        let interrupt = self.interrupt.take().map_or_else(Interrupt::install, Ok)?;
        let flags = &runner.args.video;
        let reading = Reading {
            every: flags.every.map_or(Reading::default().every, Into::into),
            reconnect: Duration::from_secs(flags.reconnect),
            stop: interrupt.was_asked.clone(),
            notice: Arc::new(|notice| status(notice)),
        };
        let (mut is_live, bar) = (false, results.bar.clone());
        let (ran, was_stopped) = interrupt.deferred(|| {
            let video = Video::open(*job.video.clone().expect("it is a video"), reading.clone())?;
            is_live = video.is_live();
            bar.suspend(|| {
                results.bar = frame_bar(video.expected_frames());
                self.follow(runner, &job, video, &reading, results)
            })
        });
        (self.interrupt, results.bar) = (Some(interrupt), bar);
        match ran {
            Ok(()) => results.inputs += 1,
            Err(Failure::Own(error)) => results.add_error(&job.path, &error.into())?,
            Err(Failure::Run(error)) => return Err(error),
        }
        Ok(if was_stopped { Outcome::Stopped { is_live } } else { Outcome::Over })
    }

    fn follow(
        &mut self,
        runner: &Runner,
        job: &Job,
        video: Video,
        reading: &Reading,
        results: &mut Results,
    ) -> Result<(), Failure> {
        let name = job.name(&runner.mirror);
        let recording = self.recording(runner, job, &name, &video, results)?;
        let (journal, is_live, expected) =
            (results.journal.as_ref().map(|pair| &pair.0), video.is_live(), video.expected_frames());
        let reported = journal.and_then(|journal| journal.latest_frame(&name));
        // A live source's frames never come again, so its new ones are numbered after the journal's.
        let first = reported.filter(|_| is_live).map_or(0, |latest| latest + 1);
        let renumber = |frame: Frame| Frame {
            moment: Moment { frame: first + frame.moment.frame, ..frame.moment },
            ..frame
        };
        let frames = video.map(|frame| frame.map(renumber));
        let mut stream = Stream::new(&*runner.model, frames, runner.options.clone()).expecting(expected);
        if let Some(journal) = journal {
            stream = stream.recalling(journal.recall(&name)?);
        }
        if runner.args.video.track {
            stream = stream.tracking();
        }

        let record = Record { id: job.id, image: job.path.clone(), name, ..Record::default() };
        let mut sink = Sink { runner, results, record, reported, recording };
        let followed = std::thread::scope(|scope| {
            let (sender, received) = mpsc::sync_channel::<Result<_, Error>>(2);
            let sunk = scope.spawn(|| received.into_iter().try_for_each(|next| sink.add(next?)));
            let mut wanted = stream.by_ref().take_while(|_| !reading.stop.load(Relaxed));
            _ = wanted.try_for_each(move |next| sender.send(next).ok());
            sunk.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        sink.results.bar.finish_and_clear();
        // However it ended, the frames so far make a playable file.
        let finished = sink.finish_recording();
        stream.tracker().iter().for_each(|tracker| tell_of_tracks(&job.path, &tracker.seen()));
        followed.and(finished.map_err(Failure::from))
    }

    fn recording(
        &mut self,
        runner: &Runner,
        job: &Job,
        name: &Path,
        video: &Video,
        results: &mut Results,
    ) -> Result<Option<(Recorder, Painter)>, Error> {
        let Some(saver) = runner.saver.as_ref().filter(|saver| saver.draws()) else { return Ok(None) };
        let path =
            saver.folder.join(recording_name(job.video.as_ref().and_then(|origin| origin.file()), name));
        let owner = self.recordings.entry(path.clone()).or_insert_with(|| name.to_owned());
        if owner != name {
            return Err(Error::Options(format!(
                "{} is already the output of {}",
                path.display(),
                owner.display()
            )));
        }
        match Recorder::new(saver.outputs.clone(), &path, video) {
            Ok(recorder) => Ok(Some((
                recorder,
                Painter::new(Style { caption_lines: Some(CAPTION_LINES), ..saver.style }),
            ))),
            Err(kept @ Error::Kept { edited: true, .. }) => {
                results.remarks.tell(vec![kept]);
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }
}

impl Sink<'_> {
    fn add(&mut self, (Frame { pixels, moment }, prediction): (Frame, Prediction)) -> Result<(), Failure> {
        (self.record.moment, self.record.prediction) = (Some(moment), prediction);
        let (is_new, mut remarks) = (Some(moment.frame) > self.reported, vec![]);
        let mut picture = Picture::from(image::DynamicImage::from(pixels));
        picture.format = image::ImageFormat::Jpeg;
        if let Some(saver) = self.runner.saver.as_ref().filter(|_| is_new) {
            remarks = saver.save_frame(&self.record, &picture)?;
        }
        if let Some((recorder, painter)) = &mut self.recording {
            let labels = self.runner.model.file().labels();
            recorder.add(
                painter.draw_on(picture.pixels.into_rgb8(), &self.record.prediction, labels),
                moment.time,
            )?;
        }
        // Once the journal has a video's last frame, a resumed run passes over it, so its file must be there by then.
        if moment.is_last {
            self.finish_recording()?;
        }
        if !is_new {
            self.results.bar.inc(1);
            return Ok(());
        }
        self.results.add(&self.record, remarks).map_err(Failure::Run)
    }

    fn finish_recording(&mut self) -> Result<(), Error> {
        let path = self.recording.take().map(|(recorder, _)| recorder.finish()).transpose()?.flatten();
        if let Some((path, moment)) = path.zip(self.record.moment).filter(|(_, moment)| !moment.is_last) {
            status(format!("{} has the frames up to {:.2} s", path.display(), moment.time));
        }
        Ok(())
    }
}

fn tell_of_tracks(video: &Path, Seen { classes, fleeting, .. }: &Seen) {
    let mut counts = Vec::from_iter(classes);
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
    let total: u32 = classes.values().sum();
    let mut line =
        format!("{}: {total} distinct object{}", video.display(), if total == 1 { "" } else { "s" });
    if total > 0 {
        line += &format!(
            " ({})",
            Vec::from_iter(counts.iter().map(|(label, count)| format!("{count} {label}"))).join(", ")
        );
    }
    if *fleeting > 0 {
        line += &format!(", {fleeting} of them in one frame only");
    }
    status(line);
}
