//! Where a video comes from, and how to name that to ffmpeg and to people.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::ffmpeg::Ffmpeg;
use super::secrets::{self, without_secrets};
use crate::error::ensure;
use crate::picture::{has_common_extension, has_extension, is_picture};
use crate::{Error, Result};

pub const EXTENSIONS: [&str; 22] = [
    "mp4", "m4v", "mov", "mkv", "webm", "avi", "wmv", "asf", "flv", "mpg", "mpeg", "vob", "3gp", "3g2",
    "ogv", "mxf", "y4m", "h264", "h265", "hevc", "m2ts", "dav",
];
/// ffmpeg has others, which read local files or join several inputs.
const SCHEMES: [&str; 10] = ["rtsp", "rtsps", "rtmp", "rtmps", "http", "https", "srt", "tcp", "udp", "rtp"];
/// What those schemes are built on.
const PROTOCOLS: &str = "rtsp,rtsps,rtmp,rtmps,http,https,httpproxy,srt,tcp,udp,rtp,srtp,tls,crypto";

/// A file, an address or a camera. It prints without an address's passwords.
#[derive(Clone)]
pub struct Origin(Kind);

#[derive(Clone)]
enum Kind {
    File(PathBuf),
    Address(String),
    Camera(u32),
}

/// Whether an input is written as `camera:N` or `scheme://…`, and is not a file that happens to be named so.
pub fn is_address(input: &Path) -> bool {
    input.to_str().is_some_and(|text| text.starts_with("camera:") || scheme(text).is_some())
        && !input.exists()
}

/// Whether a regular file is a video, by its extension or its content. An animated picture is not one.
pub fn is_video(path: &Path) -> bool {
    let mut start = vec![];
    if !path.is_file() || File::open(path).and_then(|file| file.take(600).read_to_end(&mut start)).is_err() {
        return false;
    }
    // A transport stream marks each packet of 188 or 192 bytes. Its extensions are also TypeScript's.
    let is_marked =
        |first: usize, step: usize| (0..3).all(|packet| start.get(first + packet * step) == Some(&0x47));
    let has_content = infer::is_video(&start) || is_marked(0, 188) || is_marked(4, 192);
    // Motion JPEG starts as a picture does.
    has_extension(path, &["mjpeg", "mjpg"])
        || ((has_extension(path, &EXTENSIONS) || has_content) && !is_picture(path))
}

/// More than one letter, so that it is not a Windows drive. A mistyped address has one too, or its password would be
/// shown as part of a missing file's name.
fn scheme(text: &str) -> Option<&str> {
    let (scheme, _) = text.trim_start().split_once(":/")?;
    Some(scheme)
        .filter(|scheme| scheme.len() > 1 && scheme.chars().all(|c| c.is_ascii_alphanumeric() || c == '+'))
}

impl Origin {
    /// Takes a file's path, an address such as `rtsp://host/stream`, or `camera:N`. Nothing is opened yet.
    pub fn new(input: impl AsRef<Path>) -> Result<Self> {
        let input = input.as_ref();
        let Some(text) = input.to_str().filter(|_| is_address(input)).map(str::trim) else {
            return Ok(Self(Kind::File(input.to_owned())));
        };
        let Some(scheme) = scheme(text) else {
            let number = text.strip_prefix("camera:").and_then(|number| number.parse().ok());
            let unknown = || Error::Video("a camera is named by its number, as in camera:0".into());
            return number.map(|number| Self(Kind::Camera(number))).ok_or_else(unknown);
        };
        let (rest, scheme) = (&text[scheme.len()..], scheme.to_ascii_lowercase());
        ensure!(
            SCHEMES.contains(&&*scheme) && rest.starts_with("://"),
            Video,
            "{} is not an address that can be read; it must start with one of {}, and then ://",
            without_secrets(text),
            SCHEMES.join(", ")
        );
        Ok(Self(Kind::Address(scheme + rest)))
    }

    /// Its path, if it is a file.
    pub fn file(&self) -> Option<&Path> {
        if let Kind::File(path) = &self.0 { Some(path) } else { None }
    }

    /// A file name for what is made from an address or a camera. It has no secret, and other addresses get others.
    pub fn name(&self) -> Option<String> {
        match &self.0 {
            Kind::File(_) => None,
            Kind::Address(address) => Some(secrets::file_name(address)),
            Kind::Camera(number) => Some(format!("camera_{number}")),
        }
    }

    /// Whether it is known before it is opened to be a camera or a stream. A web address may be a stream or a file.
    pub fn is_surely_live(&self) -> bool {
        match &self.0 {
            Kind::File(_) => false,
            Kind::Address(address) => !address.starts_with("http"),
            Kind::Camera(_) => true,
        }
    }

    /// Whether it has an end, given whether ffmpeg found a duration in it. A browser's recordings state none.
    pub(super) fn ends(&self, has_duration: bool) -> bool {
        match &self.0 {
            Kind::File(_) => true,
            Kind::Address(address) if address.starts_with("http") => {
                let path = Path::new(address.split('?').next().unwrap_or_default());
                has_duration || has_extension(path, &["webm", "mkv"]) || has_common_extension(path)
            }
            Kind::Address(_) => has_duration,
            Kind::Camera(_) => false,
        }
    }

    /// The arguments that open it. A file's name gets `file:` before it, so that it is never an option or a protocol.
    pub(super) fn arguments(&self) -> Result<Vec<OsString>> {
        let (options, input): (&[&str], OsString) = match &self.0 {
            Kind::File(path) => {
                (&["-protocol_whitelist", "file"], OsString::from_iter(["file:".as_ref(), path.as_os_str()]))
            }
            // UDP loses packets, which smears the picture.
            Kind::Address(address) if address.starts_with("rtsp") => {
                (&["-protocol_whitelist", PROTOCOLS, "-rtsp_flags", "prefer_tcp"], address.into())
            }
            // In microseconds. Without it, ffmpeg would wait for ever on a dead connection.
            Kind::Address(address) => {
                (&["-protocol_whitelist", PROTOCOLS, "-rw_timeout", "60000000"], address.into())
            }
            Kind::Camera(number) if cfg!(windows) => (&["-f", "dshow"], directshow_camera(*number)?.into()),
            Kind::Camera(number) if cfg!(target_os = "macos") => {
                (&["-f", "avfoundation", "-framerate", "30"], format!("{number}:none").into())
            }
            Kind::Camera(number) => (&["-f", "v4l2"], format!("/dev/video{number}").into()),
        };
        Ok(options.iter().chain(&["-i"]).map(OsString::from).chain([input]).collect())
    }

    /// One of ffmpeg's messages, made fit to show. ffmpeg repeats the address, or parts of it.
    pub(super) fn cleaned(&self, message: &str) -> String {
        match &self.0 {
            Kind::File(path) => message.replace(&format!("file:{}: ", path.display()), ""),
            Kind::Address(address) => {
                secrets::cleaned(&message.replace(&format!("{address}: "), ""), address)
            }
            Kind::Camera(_) => message.to_owned(),
        }
    }
}

/// DirectShow knows cameras by name, and lists them as `"Name" (video)`.
fn directshow_camera(number: u32) -> Result<String> {
    let (sender, names) = std::sync::mpsc::channel();
    let listing = Ffmpeg::start(["-list_devices", "true", "-f", "dshow", "-i", "none"], |_| {})?;
    let _listing = listing.listening(move |_, line| {
        _ = line.strip_suffix("\" (video)").map(|name| sender.send(name.trim_start_matches('"').to_owned()));
    });
    let names = Vec::from_iter(names);
    let name = names.get(number as usize).map(|name| format!("video={name}"));
    name.ok_or_else(|| Error::Video(format!("there is no such camera; {} were found", names.len())))
}

impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.0 {
            Kind::File(path) => path.display().fmt(f),
            Kind::Address(address) => without_secrets(address).fmt(f),
            Kind::Camera(number) => write!(f, "camera:{number}"),
        }
    }
}

impl std::fmt::Debug for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "Origin({self})")
    }
}
