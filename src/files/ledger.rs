//! A folder's record of the files that were written into it.
//!
//! The record is a hidden text file that only grows. Each line has a file's name and the digests that the file may
//! have, and the last line for a name holds. Its lock lets one writer at a time, of any process, change the folder.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use crc_fast::CrcAlgorithm::Crc64Nvme;

pub const NAME: &str = ".pix2seq-wgpu";

/// A file's CRC-64.
pub type Digest = u64;

pub fn digest_of(parts: &[&[u8]]) -> Digest {
    let mut digest = crc_fast::Digest::new(Crc64Nvme);
    parts.iter().for_each(|part| digest.update(part));
    digest.finalize()
}

pub fn digest_of_file(path: &Path) -> io::Result<Digest> {
    let mut digest = crc_fast::Digest::new(Crc64Nvme);
    io::copy(&mut File::open(path)?, &mut digest)?;
    Ok(digest.finalize())
}

/// What has been read of a ledger. It can be kept between locks, so that only new lines are read.
#[derive(Default)]
pub struct Entries {
    /// By the digest of the name as its line spells it.
    digests: HashMap<Digest, [Digest; 2]>,
    pub bytes_read: u64,
}

/// Holds the folder's lock until it is dropped.
pub struct Ledger {
    file: File,
    pub entries: Entries,
}

impl Ledger {
    pub fn lock(folder: &Path) -> io::Result<Self> {
        let file = File::options().read(true).append(true).create(true).open(folder.join(NAME))?;
        file.lock()?;
        Ok(Self { file, entries: Entries::default() })
    }

    /// The digests that the file had when it was last written, if it ever was.
    pub fn find(&mut self, name: &OsStr) -> io::Result<Option<[Digest; 2]>> {
        if self.file.metadata()?.len() < self.entries.bytes_read {
            self.entries = Entries::default();
        }
        let mut new = vec![];
        self.file.seek(SeekFrom::Start(self.entries.bytes_read))?;
        self.entries.bytes_read += self.file.read_to_end(&mut new)? as u64;
        let entry = |line: &str| {
            let mut fields = line.splitn(3, ' ');
            let mut digest = || Digest::from_str_radix(fields.next()?, 16).ok();
            let digests = [digest()?, digest()?];
            Some((digest_of(&[fields.next()?.as_bytes()]), digests))
        };
        self.entries.digests.extend(String::from_utf8_lossy(&new).lines().filter_map(entry));
        Ok(self.entries.digests.get(&digest_of(&[spelled(name).as_bytes()])).copied())
    }

    pub fn record(&mut self, name: &OsStr, [first, second]: [Digest; 2]) -> io::Result<()> {
        // The line break comes first, so that a line torn by a full disk does not spoil the next.
        self.file.write_all(format!("\n{first:016x} {second:016x} {}", spelled(name)).as_bytes())
    }
}

fn spelled(name: &OsStr) -> String {
    name.as_encoded_bytes().escape_ascii().to_string()
}
