//! One ffmpeg process, and its log.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Read};
use std::process::{Child, Command};
use std::thread::{self, JoinHandle};

use ffmpeg_sidecar::command::FfmpegCommand;

use crate::{Error, Result};

const INSTALL: &str = if cfg!(windows) {
    "winget install ffmpeg"
} else if cfg!(target_os = "macos") {
    "brew install ffmpeg"
} else {
    "sudo apt install ffmpeg"
};

/// It is killed when it is dropped.
pub struct Ffmpeg {
    pub child: Child,
    /// Gives the first error in the log.
    listener: Option<JoinHandle<Option<String>>>,
}

/// How serious a line of the log is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Level {
    Info,
    Warning,
    Error,
}

/// The arguments that pass each frame on with its own timestamp, rather than repeat and drop frames for a steady rate.
/// The option has an older name before ffmpeg 5.1.
pub fn keeping_times(is_old: bool) -> [String; 4] {
    let option = if is_old { "-vsync" } else { "-fps_mode" };
    [option, "passthrough", "-enc_time_base", &format!("1:{}", super::TICKS)].map(String::from)
}

impl Ffmpeg {
    /// Starts it with all three of its streams piped, unless `configure` says otherwise.
    pub fn start(
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
        configure: impl FnOnce(&mut Command),
    ) -> Result<Self> {
        let mut command = Command::from(FfmpegCommand::new());
        command.args(["-hide_banner", "-nostats", "-nostdin"]).args(arguments);
        // A report file would hold the address with its password, and colours would garble the log.
        command.env_remove("FFREPORT").env("AV_LOG_FORCE_NOCOLOR", "1");
        // Ctrl-C goes to the terminal's whole group, and would stop ffmpeg before it has all the frames.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        configure(&mut command);
        let child = command.spawn().map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => Error::Video(format!(
                "video needs ffmpeg, which is not on the PATH; install it, as with `{INSTALL}`, or from https://ffmpeg.org"
            )),
            _ => Error::Video(format!("cannot start ffmpeg: {cause}")),
        })?;
        // A frame is megabytes, and at the usual 64 KB both sides would mostly be waking each other.
        #[cfg(target_os = "linux")]
        {
            _ = child.stdin.as_ref().map(|pipe| rustix::pipe::fcntl_setpipe_size(pipe, 1 << 20));
            _ = child.stdout.as_ref().map(|pipe| rustix::pipe::fcntl_setpipe_size(pipe, 1 << 20));
        }
        Ok(Self { child, listener: None })
    }

    /// Reads the log on another thread, since ffmpeg stops when its pipe is full.
    #[must_use]
    pub fn listening(mut self, mut hear: impl FnMut(Level, &str) + Send + 'static) -> Self {
        let log = self.child.stderr.take().expect("it is piped, and read once");
        self.listener = Some(thread::spawn(move || {
            let mut first_error = None;
            for (level, message) in messages(log) {
                hear(level, &message);
                first_error = first_error.or((level == Level::Error).then_some(message));
            }
            first_error
        }));
        self
    }

    /// Waits for its end and that of its log. If it failed, the error is its first complaint.
    pub fn wait(&mut self) -> Result<(), String> {
        let status = self.child.wait().map_err(|cause| cause.to_string())?;
        let complaint = self.listener.take().and_then(|listener| listener.join().ok()?);
        if status.success() {
            Ok(())
        } else {
            Err(complaint.unwrap_or_else(|| format!("ffmpeg ended with {status}")))
        }
    }
}

impl Drop for Ffmpeg {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// A line is `[component @ address] [level] message`, with any number of components.
fn messages(log: impl Read) -> impl Iterator<Item = (Level, String)> {
    BufReader::new(log).split(b'\n').map_while(Result::ok).filter_map(|line| {
        let line = String::from_utf8_lossy(&line);
        let mut rest = line.trim_end();
        loop {
            let (tag, message) = rest.strip_prefix('[')?.split_once("] ")?;
            rest = message;
            match tag {
                "info" => return Some((Level::Info, message.to_owned())),
                "warning" => return Some((Level::Warning, message.to_owned())),
                "error" | "fatal" | "panic" => return Some((Level::Error, message.to_owned())),
                _ => {}
            }
        }
    })
}
