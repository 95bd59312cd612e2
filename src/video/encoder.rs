//! One run of ffmpeg that turns frames into H.264, in an MP4 that is playable wherever it is cut off.

use std::fs::File;
use std::io::{self, Write};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::{self, JoinHandle};

use image::RgbImage;
use image::imageops::{FilterType, resize};
use yuv::{YuvChromaSubsampling, YuvConversionMode, YuvPlanarImageMut, YuvRange, YuvStandardMatrix};

use super::TICKS;
use super::decoder::Description;
use super::ffmpeg::{Ffmpeg, keeping_times};

/// H.264 allows no more.
const LONGEST_SIDE: u32 = 16384;

pub struct Encoder {
    ffmpeg: Ffmpeg,
    frames: Option<SyncSender<(RgbImage, f64)>>,
    writer: Option<JoinHandle<io::Result<()>>>,
}

impl Encoder {
    /// `size` is that of the first frame, and `interval` the usual seconds between two.
    pub fn start(file: File, size: (u32, u32), interval: f64, source: &Description) -> Result<Self, String> {
        if size.0.max(size.1) > LONGEST_SIDE {
            return Err(format!("H.264 holds at most {LONGEST_SIDE} pixels on a side"));
        }
        // ffmpeg decodes untagged colours as BT.601, where a player may guess otherwise. Coding them back the same way,
        // with no tag, makes the player show both files alike.
        let (matrix, tags) = match source.is_untagged {
            true => (YuvStandardMatrix::Bt601, ""),
            false => (YuvStandardMatrix::Bt709, ":colormatrix=bt709:colorprim=bt709:transfer=bt709"),
        };
        // x264 chooses the level, which phones check, from the rate. Without B-frames, uneven times stay exact.
        let settings = format!("fps={:.3}:bframes=0{tags}", 1.0 / interval);
        // Fragments of a second or two, so that little is lost if the machine goes down.
        let arguments = "-probesize 32 -f ivf -i pipe:0 -c:v libx264 -preset veryfast -crf 21 -f mp4 \
                         -movflags empty_moov+default_base_moof -frag_duration 2000000 -flush_packets 1 -x264-params";
        let arguments = arguments.split_whitespace().map(String::from).chain([settings]);
        let arguments = arguments.chain(keeping_times(source.is_old)).chain(["pipe:1".to_owned()]);
        let ffmpeg = Ffmpeg::start(arguments, |command| _ = command.stdout(file));
        let mut ffmpeg = ffmpeg.map_err(|error| error.to_string())?.listening(|_, _| {});

        let (input, (frames, received)) = (ffmpeg.child.stdin.take().expect("it is piped"), sync_channel(2));
        let writer = thread::spawn(move || write_frames(input, size, matrix, received));
        Ok(Self { ffmpeg, frames: Some(frames), writer: Some(writer) })
    }

    /// `time` is in seconds from the first frame.
    pub fn add(&mut self, pixels: RgbImage, time: f64) -> Result<(), String> {
        match self.frames.as_ref().is_some_and(|frames| frames.send((pixels, time)).is_ok()) {
            true => Ok(()),
            false => self.finish().and(Err("ffmpeg stopped taking frames".to_owned())),
        }
    }

    pub fn finish(&mut self) -> Result<(), String> {
        self.frames = None;
        let written = self.writer.take().map(|writer| writer.join().expect("it does not panic"));
        self.ffmpeg.wait().map_err(|cause| {
            match cause.contains("libx264") || cause.contains("Unrecognized option") {
                true => {
                    format!("this ffmpeg seems to lack the libx264 encoder; install a full build ({cause})")
                }
                false => cause,
            }
        })?;
        written.transpose().map(drop).map_err(|cause| cause.to_string())
    }
}

/// Writes IVF, the simplest container with a timestamp for each frame.
fn write_frames(
    mut out: impl Write,
    size: (u32, u32),
    matrix: YuvStandardMatrix,
    frames: impl IntoIterator<Item = (RgbImage, f64)>,
) -> io::Result<()> {
    // Browsers play only video whose colour has half the resolution, which takes even sides.
    let (width, height) = (size.0.next_multiple_of(2), size.1.next_multiple_of(2));
    let (sides, ticks) =
        ([width, height].map(|side| (side as u16).to_le_bytes()), (TICKS as u32).to_le_bytes());
    // The mark, the version and this header's length, the codec, the size, the time base, and an unknown length.
    out.write_all(
        &[b"DKIF", &[0, 0, 32, 0], b"I420", sides.as_flattened(), &ticks, &[1, 0, 0, 0], &[0; 8]].concat(),
    )?;

    let mut planes = YuvPlanarImageMut::alloc(width, height, YuvChromaSubsampling::Yuv420);
    for (mut pixels, time) in frames {
        // A camera can come back with another size.
        if pixels.dimensions() != size {
            pixels = resize(&pixels, size.0, size.1, FilterType::Triangle);
        }
        if size != (width, height) {
            pixels = RgbImage::from_fn(width, height, |x, y| pixels[(x.min(size.0 - 1), y.min(size.1 - 1))]);
        }
        yuv::rgb_to_yuv420(
            &mut planes,
            &pixels,
            3 * width,
            YuvRange::Limited,
            matrix,
            YuvConversionMode::Balanced,
        )
        .map_err(io::Error::other)?;
        let (length, time) = (width * height / 2 * 3, (time * TICKS).round() as u64);
        out.write_all(&[&length.to_le_bytes()[..], &time.to_le_bytes()].concat())?;
        [&planes.y_plane, &planes.u_plane, &planes.v_plane]
            .iter()
            .try_for_each(|plane| out.write_all(plane.borrow()))?;
    }
    Ok(())
}
