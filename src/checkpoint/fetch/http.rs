//! HTTP downloads that retry, and that resume where the connection broke.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, BodyReader};

use crate::{Error, Result};

/// How long to wait for a server that has never answered.
const FIRST_CONTACT: Duration = Duration::from_secs(4);
/// Failures in a row, with no byte gained, before giving up.
const ATTEMPTS: u32 = 6;
const MAX_SMALL_FILE: u64 = 64 << 20;

enum Failure {
    /// The network or the server may recover.
    Passing(String),
    Final(Error),
}

impl From<ureq::Error> for Failure {
    fn from(error: ureq::Error) -> Self {
        match error {
            ureq::Error::StatusCode(status @ 400..500) if ![408, 429].contains(&status) => {
                Self::Final(Error::Download(format!("the server answered {status}")))
            }
            other => Self::Passing(other.to_string()),
        }
    }
}

/// A response, and the part of the file that it has still to deliver.
struct Stream {
    body: BodyReader<'static>,
    rest: Range<u64>,
}

pub struct Client {
    agent: Agent,
    token: Option<String>,
    started: Instant,
    answered: bool,
    /// The status with which the server refused the last request.
    pub refusal: Option<u16>,
    /// Whether to retry after a failure that may be temporary.
    pub insists: bool,
}

impl Client {
    /// `patience` bounds each wait for more bytes. The bearer `token` is not passed on to redirects.
    pub fn new(patience: Duration, token: Option<String>) -> Self {
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, which public files do not need")]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("pix2seq-wgpu/", env!("CARGO_PKG_VERSION")))
            .timeout_resolve(Some(FIRST_CONTACT))
            .timeout_connect(Some(FIRST_CONTACT))
            .timeout_per_read(Some(patience));
        Self {
            agent: config.build().into(),
            token,
            started: Instant::now(),
            answered: false,
            refusal: None,
            insists: true,
        }
    }

    fn get(&mut self, url: &str, range: Option<&Range<u64>>) -> Result<Response<Body>, Failure> {
        let mut request = self.agent.get(url);
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        if let Some(range) = range {
            request = request.header("Range", format!("bytes={}-{}", range.start, range.end - 1));
        }
        let response = request.call();
        self.refusal = if let Err(ureq::Error::StatusCode(status)) = response { Some(status) } else { None };
        self.answered |= response.is_ok() || self.refusal.is_some();
        Ok(response?)
    }

    /// Pauses before another attempt, or gives the error if there should be none.
    fn recover(&self, url: &str, failure: Failure, failures: u32) -> Result<()> {
        let hopeless = failures >= ATTEMPTS
            || !self.insists
            || !self.answered && (failures >= 3 || self.started.elapsed() >= FIRST_CONTACT);
        let cause = match failure {
            Failure::Passing(_) if !hopeless => {
                std::thread::sleep(Duration::from_millis(50 << failures));
                return Ok(());
            }
            Failure::Passing(cause) | Failure::Final(Error::Download(cause)) => cause,
            Failure::Final(error) => return Err(error),
        };
        // A mirror's address may carry a password.
        let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
        let credentials =
            rest.split('/').next().and_then(|authority| authority.rfind('@')).map_or(0, |at| at + 1);
        Err(Error::Download(format!("{scheme}://{}: {cause}", &rest[credentials..])))
    }

    /// Fetches a small file whole, and also saves it at `path`.
    pub fn save(&mut self, url: &str, path: &Path) -> Result<Vec<u8>> {
        let bytes = self.fetch(url)?;
        std::fs::write(path, &bytes).map(|()| bytes).map_err(Error::io(path))
    }

    /// Fetches a small file whole.
    pub fn fetch(&mut self, url: &str) -> Result<Vec<u8>> {
        let mut failures = 0;
        loop {
            let read = |mut response: Response<Body>| {
                Ok(response.body_mut().with_config().limit(MAX_SMALL_FILE).read_to_vec()?)
            };
            match self.get(url, None).and_then(read) {
                Ok(bytes) => return Ok(bytes),
                Err(failure) => {
                    failures += 1;
                    self.recover(url, failure, failures)?;
                }
            }
        }
    }

    /// Copies ascending `ranges` of a remote file to the same offsets in `path`. `gained` gets the size of each write.
    pub fn save_ranges(
        &mut self,
        url: &str,
        path: &Path,
        ranges: &[Range<u64>],
        gained: &mut dyn FnMut(u64),
    ) -> Result<()> {
        let mut file =
            File::options().create(true).truncate(false).write(true).open(path).map_err(Error::io(path))?;
        let (mut stream, mut buffer, mut failures) = (None, vec![0; 1 << 20], 0);
        for mut wanted in ranges.iter().cloned() {
            while !wanted.is_empty() {
                match self.read(url, &mut stream, &wanted, &mut buffer) {
                    Ok(count) => {
                        let written = file
                            .seek(SeekFrom::Start(wanted.start))
                            .and_then(|_| file.write_all(&buffer[..count]));
                        written.map_err(Error::io(path))?;
                        wanted.start += count as u64;
                        failures = 0;
                        gained(count as u64);
                    }
                    Err(failure) => {
                        failures += 1;
                        self.recover(url, failure, failures)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Reads some bytes from the start of `wanted`. It uses the `open` response if that covers them, or else a new
    /// request.
    fn read(
        &mut self,
        url: &str,
        open: &mut Option<Stream>,
        wanted: &Range<u64>,
        buffer: &mut [u8],
    ) -> Result<usize, Failure> {
        let mut stream = match open.take().filter(|stream| stream.rest.contains(&wanted.start)) {
            Some(stream) => stream,
            None => self.open(url, wanted)?,
        };
        let broken = |error: io::Error| Failure::Passing(error.to_string());
        io::copy(&mut stream.body.by_ref().take(wanted.start - stream.rest.start), &mut io::sink())
            .map_err(broken)?;
        let count = stream.body.by_ref().take(wanted.end - wanted.start).read(buffer).map_err(broken)?;
        if count == 0 {
            return Err(Failure::Passing("the file ends early".into()));
        }
        stream.rest.start = wanted.start + count as u64;
        *open = Some(stream);
        Ok(count)
    }

    fn open(&mut self, url: &str, wanted: &Range<u64>) -> Result<Stream, Failure> {
        let response = self.get(url, Some(wanted))?;
        let declared = || {
            let header = response.headers().get("Content-Range")?.to_str().ok()?;
            let (first, last) = header.strip_prefix("bytes ")?.split('/').next()?.split_once('-')?;
            Some(first.parse().ok()?..last.parse::<u64>().ok()?.saturating_add(1))
        };
        // A server that ignores Range sends the whole file, which then serves every range.
        let rest = if response.status() == 206 { declared() } else { Some(0..u64::MAX) };
        let wrong = || Failure::Passing("the server sent a range that was not asked for".into());
        let rest = rest.filter(|rest| rest.contains(&wanted.start)).ok_or_else(wrong)?;
        Ok(Stream { body: response.into_body().into_reader(), rest })
    }
}
