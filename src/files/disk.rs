//! Reading and writing whole files.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use memmap2::MmapMut;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

use crate::error::ensure;
use crate::{Error, Result};

/// The folder for fetched models, the results of driver checks, tuning results and compiled pipelines.
pub fn cache_root() -> Result<PathBuf> {
    let chosen = std::env::var_os("PIX2SEQ_CACHE_DIR").filter(|path| !path.is_empty()).map(PathBuf::from);
    let root = chosen.or_else(|| Some(dirs::cache_dir()?.join("pix2seq-wgpu")));
    root.ok_or_else(|| Error::Download("there is no cache folder; set PIX2SEQ_CACHE_DIR".into()))
}

/// Copies a file into anonymous memory. A mapping of the file itself would change, or fault, if another program wrote
/// over it.
pub fn read(path: &Path) -> Result<MmapMut> {
    read_range(path, 0..usize::MAX)
}

/// A copy of as much of `range` as the file has, aligned for any type.
pub fn read_range(path: &Path, range: Range<usize>) -> Result<MmapMut> {
    let attempt = || {
        let mut file = File::open(path)?;
        let mut bytes =
            MmapMut::map_anon(range.end.min(file.metadata()?.len() as usize).saturating_sub(range.start))?;
        // With small pages, most of the time would go to page faults.
        #[cfg(target_os = "linux")]
        let _ = bytes.advise(memmap2::Advice::HugePage);
        file.seek(SeekFrom::Start(range.start as u64))?;
        file.read_exact(&mut bytes).map(|()| bytes)
    };
    attempt().map_err(Error::io(path))
}

/// UTF-8, or whatever a byte order mark says.
pub fn read_text(path: &Path) -> Result<String> {
    let bytes = fs::read(path).map_err(Error::io(path))?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!malformed, Model, "{}: not UTF-8 text; save it as UTF-8", path.display());
    Ok(text.into_owned())
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&read_text(path)?)
        .map_err(|error| Error::Model(format!("{}: bad JSON: {error}", path.display())))
}

/// Writes a file beside `path` and renames it into place, so that an interrupted write never passes for whole.
pub fn replace(path: &Path, write: impl FnOnce(&mut NamedTempFile) -> io::Result<()>) -> Result<()> {
    let attempt = || {
        let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        fs::create_dir_all(folder)?;
        // Made like any other file, rather than private to its owner.
        let mut file =
            tempfile::Builder::new().suffix(".partial").make_in(folder, |path| File::create_new(path))?;
        write(&mut file)?;
        file.persist(path).map(drop).map_err(|failure| failure.error)
    };
    attempt().map_err(Error::io(path))
}
