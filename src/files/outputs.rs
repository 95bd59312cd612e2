//! The one policy for every output.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::ledger::{self, Digest, Entries, Ledger, digest_of, digest_of_file};
use super::resolved;
use crate::error::ensure;
use crate::{Error, Result};

/// Shorter ledgers are read again at each use, so that a folder of crops for each picture costs no memory.
const REMEMBERED_BYTES: u64 = 4096;

/// Writes files without losing anyone's work: a file is replaced or removed only if it was written through this
/// type and has not changed since. Each folder has a hidden `.pix2seq-wgpu` file that tells.
///
/// A file appears whole or not at all, and any number of threads and processes can share a folder. A link is followed
/// and stays a link. A pipe or a device is written to.
pub struct Outputs {
    overwrite: bool,
    is_input: Box<dyn Fn(&Path) -> bool + Send + Sync>,
    ledgers: Mutex<HashMap<PathBuf, Entries>>,
}

impl Outputs {
    /// With `overwrite`, other files are replaced too. They are still never removed.
    pub fn new(overwrite: bool) -> Self {
        Self { overwrite, is_input: Box::new(|_| false), ledgers: Mutex::default() }
    }

    /// Refuses, even with `overwrite`, the paths that pass `is_input`. It is given them [`resolved`].
    #[must_use]
    pub fn sparing(self, is_input: impl Fn(&Path) -> bool + Send + Sync + 'static) -> Self {
        Self { is_input: Box::new(is_input), ..self }
    }

    /// Writes the parts as one file, or fails with [`Error::Kept`]. A file that already holds them is left alone.
    pub fn write(&self, path: &Path, parts: &[&[u8]]) -> Result<()> {
        let Some(real) = self.regular_file(path)? else {
            let send = |mut pipe: File| parts.iter().try_for_each(|part| pipe.write_all(part));
            return File::options().write(true).open(path).and_then(send).map_err(Error::io(path));
        };
        self.replace(path, &real, digest_of(parts), |partial| fill(partial, &real, parts))
    }

    /// Like [`Outputs::write`], for a file too large to hold. `write` fills another file beside it, which then takes
    /// its place.
    #[cfg(feature = "video")]
    pub(crate) fn write_through(&self, path: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let real = self.regular_file(path)?;
        let real = real.ok_or_else(|| Error::Options(format!("{} is not a regular file", path.display())))?;
        let partial = tempfile::Builder::new()
            .suffix(".partial")
            .make_in(real.parent().unwrap_or(&real), |path| File::create_new(path))
            .and_then(|file| keep_permissions(file.as_file(), &real).map(|()| file.into_temp_path()))
            .map_err(Error::io(path))?;
        write(&partial)?;
        let new = digest_of_file(&partial).map_err(Error::io(path))?;
        self.replace(path, &real, new, |ours| fs::rename(&partial, ours))
    }

    /// Has `make` create the file whose digest is `new`, and puts that in the place of `real`, if the policy allows.
    fn replace(
        &self,
        path: &Path,
        real: &Path,
        new: Digest,
        make: impl FnOnce(&Path) -> io::Result<()>,
    ) -> Result<()> {
        let attempt = |ledger: &mut Ledger| {
            let old = current(real)?;
            if old == Some(new) {
                return Ok(Ok(()));
            }
            let verdict = self.verdict(ledger, path, real, old)?;
            if verdict.is_ok() {
                put(ledger, real, make, [old.unwrap_or(new), new])?;
            }
            Ok(verdict)
        };
        self.locked(real, attempt).map_err(Error::io(path))?
    }

    /// An output that the user has worked on stands for this one, so keeping it is only a remark. Any other file in
    /// its place leaves the job undone.
    pub(crate) fn write_unless_edited(&self, path: &Path, bytes: &[u8]) -> Result<Option<Error>> {
        match self.write(path, &[bytes]) {
            Err(kept @ Error::Kept { edited: true, .. }) => Ok(Some(kept)),
            written => written.map(|()| None),
        }
    }

    /// Fails as [`Outputs::write`] would, for use before a long job.
    pub fn check(&self, path: &Path) -> Result<()> {
        let Some(real) = self.regular_file(path)? else { return Ok(()) };
        self.locked(&real, |ledger| self.verdict(ledger, path, &real, current(&real)?))
            .map_err(Error::io(path))?
    }

    /// Writes a file only if there is none. Of several writers that try at once, one does.
    pub(crate) fn create(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let Some(real) = self.regular_file(path)? else { return Ok(()) };
        let attempt = |ledger: &mut Ledger| match real.exists() {
            true => Ok(()),
            false => put(ledger, &real, |partial| fill(partial, &real, &[bytes]), [digest_of(&[bytes]); 2]),
        };
        self.locked(&real, attempt).map_err(Error::io(path))
    }

    /// Whether a file is an output that has not changed since.
    pub(crate) fn owns(&self, path: &Path) -> bool {
        let real = resolved(path);
        real.parent().is_some_and(|folder| ledger::path_in(folder).exists())
            && self.locked(&real, |ledger| is_unchanged(ledger, &real)).unwrap_or(false)
    }

    /// Removes a folder's unchanged outputs, except for the `wanted` paths.
    pub(crate) fn remove_others(&self, folder: &Path, wanted: &[PathBuf]) -> Result<()> {
        let real = resolved(folder);
        let ledger = ledger::path_in(&real);
        if !ledger.exists() {
            return Ok(());
        }
        let attempt = |ledger: &mut Ledger| {
            for entry in real.read_dir()? {
                let entry = entry?;
                let is_spared =
                    wanted.contains(&folder.join(entry.file_name())) || (self.is_input)(&entry.path());
                if !is_spared && entry.file_type()?.is_file() && is_unchanged(ledger, &entry.path())? {
                    fs::remove_file(entry.path())?;
                }
            }
            Ok(())
        };
        self.locked(&ledger, attempt).map_err(Error::io(folder))
    }

    pub(crate) fn overwrites(&self) -> bool {
        self.overwrite
    }

    /// Where the path leads, or none if that is a pipe or a device.
    fn regular_file(&self, path: &Path) -> Result<Option<PathBuf>> {
        match path.metadata() {
            Ok(kind) if kind.is_dir() => {
                return Err(Error::Options(format!("{} is a folder; name a file", path.display())));
            }
            Ok(kind) if !kind.is_file() => return Ok(None),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(Error::io(path)(error)),
            _ => {}
        }
        let real = resolved(path);
        ensure!(
            !(self.is_input)(&real),
            Options,
            "this would overwrite {}, one of the inputs; choose another output",
            path.display()
        );
        Ok(Some(real))
    }

    /// Whether `real`, whose digest is `old`, may be replaced.
    fn verdict(
        &self,
        ledger: &mut Ledger,
        path: &Path,
        real: &Path,
        old: Option<Digest>,
    ) -> io::Result<Result<()>> {
        let Some(old) = old.filter(|_| !self.overwrite) else { return Ok(Ok(())) };
        Ok(match ledger.find(name(real))? {
            Some(written) if written.contains(&old) => Ok(()),
            written => Err(Error::Kept { path: path.to_owned(), edited: written.is_some() }),
        })
    }

    /// Works under the lock of the folder that `file` is in, or is to be in.
    fn locked<T>(&self, file: &Path, work: impl FnOnce(&mut Ledger) -> io::Result<T>) -> io::Result<T> {
        let folder = file.parent().ok_or(io::ErrorKind::InvalidFilename)?;
        let remembered = || self.ledgers.lock().expect("nothing panics while it is held");
        let mut ledger = Ledger::lock(folder)?;
        ledger.entries = remembered().remove(folder).unwrap_or_default();
        let result = work(&mut ledger);
        if ledger.entries.bytes_read > REMEMBERED_BYTES {
            remembered().insert(folder.to_owned(), std::mem::take(&mut ledger.entries));
        }
        result
    }
}

fn name(path: &Path) -> &std::ffi::OsStr {
    path.file_name().unwrap_or_default()
}

fn current(path: &Path) -> io::Result<Option<Digest>> {
    match digest_of_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        digest => digest.map(Some),
    }
}

fn is_unchanged(ledger: &mut Ledger, path: &Path) -> io::Result<bool> {
    let Some(written) = ledger.find(name(path))? else { return Ok(false) };
    Ok(current(path)?.is_some_and(|digest| written.contains(&digest)))
}

/// Creates the file that is to take the place of `replaced`.
fn fill(path: &Path, replaced: &Path, parts: &[&[u8]]) -> io::Result<()> {
    let mut file = File::create_new(path)?;
    keep_permissions(&file, replaced)?;
    parts.iter().try_for_each(|part| file.write_all(part))
}

fn keep_permissions(file: &File, replaced: &Path) -> io::Result<()> {
    replaced.metadata().map_or(Ok(()), |replaced| file.set_permissions(replaced.permissions()))
}

/// The ledger allows both digests during the rename, so the file is known for an output wherever a kill falls.
/// Afterwards it allows only the new one: a correction that happens to restore the old content is the user's.
fn put(
    ledger: &mut Ledger,
    path: &Path,
    make: impl FnOnce(&Path) -> io::Result<()>,
    [old, new]: [Digest; 2],
) -> io::Result<()> {
    let partial = ledger.partial.clone();
    _ = fs::remove_file(&partial);
    let attempt = || {
        make(&partial)?;
        ledger.record(name(path), [old, new])?;
        fs::rename(&partial, path)?;
        if old == new { Ok(()) } else { ledger.record(name(path), [new; 2]) }
    };
    attempt().inspect_err(|_| _ = fs::remove_file(&partial))
}
