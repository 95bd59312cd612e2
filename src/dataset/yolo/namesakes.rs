//! Which pictures can have `1.txt` for `1.jpg`. It goes by the pictures' folder rather than by the run, so that shards
//! and later runs agree.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::picture::has_common_extension;

#[derive(Default)]
pub struct Namesakes(HashMap<PathBuf, Folder>);

/// Names are held as checksums, since a folder may have a million.
#[derive(Default)]
struct Folder {
    names: HashSet<u64>,
    /// How many files could want each stem for their labels.
    claims: HashMap<u64, u8>,
}

fn key(name: &OsStr) -> u64 {
    crc_fast::crc64_nvme(name.as_encoded_bytes())
}

/// Elsewhere than on Linux, labels whose names differ only in case are as a rule one file.
fn stem_key(stem: &OsStr) -> u64 {
    if cfg!(target_os = "linux") { key(stem) } else { key(&stem.to_ascii_lowercase()) }
}

impl Folder {
    fn add(&mut self, name: &OsStr) {
        let (path, is_picture) = (Path::new(name), has_common_extension(name.as_ref()));
        if self.names.insert(key(name)) && (is_picture || path.extension().is_none()) {
            for stem in path.file_stem().filter(|_| is_picture).into_iter().chain([name]) {
                let claims = self.claims.entry(stem_key(stem)).or_default();
                *claims = claims.saturating_add(1);
            }
        }
    }
}

impl Namesakes {
    /// Makes a picture known. Its folder is listed at first, and again if the picture is newer than that.
    pub fn add(&mut self, picture: &Path) {
        let (parent, name) = (picture.parent().unwrap_or(picture), picture.file_name().unwrap_or_default());
        let folder = self.0.entry(parent.to_owned()).or_default();
        if !folder.names.contains(&key(name)) && picture.exists() {
            let entries = parent.join(".").read_dir().into_iter().flatten().flatten();
            let files = entries.filter(|entry| !entry.file_type().is_ok_and(|kind| kind.is_dir()));
            files.for_each(|entry| folder.add(&entry.file_name()));
        }
        folder.add(name);
    }

    pub fn owns_its_stem(&mut self, picture: &Path) -> bool {
        self.add(picture);
        let claims = &self.0[picture.parent().unwrap_or(picture)].claims;
        picture.file_stem().is_some_and(|stem| claims.get(&stem_key(stem)) == Some(&1))
            && (has_common_extension(picture) || picture.extension().is_none())
    }
}
