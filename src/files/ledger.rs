//! A folder's record of the files that were written into it.
//!
//! The record is a hidden text file that only grows. Each line has a file's name and the digests that the file may
//! have, and the last line for a name holds. Its lock lets one writer at a time, of any process, change the folder.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
#[cfg(unix)]
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crc_fast::CrcAlgorithm::Crc64Nvme;

const NAME: &str = ".pix2seq-wgpu";
#[cfg(unix)]
const STICKY: u32 = 0o1000;

/// A folder's ledger. In one like `/tmp`, where people cannot replace each other's files, each has their own.
pub fn path_in(folder: &Path) -> PathBuf {
    #[cfg(unix)]
    if folder.metadata().is_ok_and(|folder| folder.mode() & STICKY != 0) {
        let home = dirs::home_dir().unwrap_or_default();
        return folder.join(format!("{NAME}-{:x}", digest_of(&[home.as_os_str().as_encoded_bytes()])));
    }
    folder.join(NAME)
}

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
    /// For a file that is being written. Only the lock's holder uses it, so the next clears what a killed one left.
    pub partial: PathBuf,
    pub entries: Entries,
}

impl Ledger {
    /// Creates the folder and its ledger if need be.
    pub fn lock(folder: &Path) -> io::Result<Self> {
        let open = |create| {
            let path = path_in(folder);
            File::options().read(true).append(true).create(create).open(&path).map(|file| (file, path))
        };
        let (file, path) = open(false).or_else(|_| {
            std::fs::create_dir_all(folder)?;
            let (file, path) = open(true)?;
            // A team that shares the folder must share its ledger. Some file systems have no permissions.
            #[cfg(unix)]
            if path.ends_with(NAME) {
                _ = file.set_permissions(PermissionsExt::from_mode(folder.metadata()?.mode() & 0o666));
            }
            io::Result::Ok((file, path))
        })?;
        file.lock()?;
        Ok(Self { file, partial: path.with_added_extension("partial"), entries: Entries::default() })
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
