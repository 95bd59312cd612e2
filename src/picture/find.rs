//! Finds the pictures in folders.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::is_picture;
use crate::files::resolved;

/// Those that datasets are made of.
const COMMON: [&str; 17] = [
    "jpg", "jpeg", "jfif", "png", "webp", "tif", "tiff", "bmp", "gif", "ppm", "pgm", "pbm", "pnm", "pam",
    "heic", "heif", "avif",
];
/// Other pictures, which are reported if they cannot be read. Not all have a mark to know their content by.
const OTHER: [&str; 26] = [
    "jpe", "mpo", "btf", "jxl", "jp2", "j2k", "jxr", "psd", "xcf", "tga", "pcx", "qoi", "exr", "pfm", "sgi",
    "svg", "dcm", "fits", "dng", "cr2", "cr3", "nef", "arw", "orf", "raf", "rw2",
];

pub fn has_extension(path: &Path, known: &[&str]) -> bool {
    path.extension().is_some_and(|extension| known.iter().any(|known| extension.eq_ignore_ascii_case(known)))
}

pub fn common_extensions() -> impl Iterator<Item = &'static str> {
    COMMON.into_iter()
}

pub fn has_common_extension(path: &Path) -> bool {
    has_extension(path, &COMMON)
}

/// Whether [`find`] would take this file: its extension or its content is a picture's.
pub fn is_candidate(path: &Path) -> bool {
    let is_named = has_common_extension(path) || has_extension(path, &OTHER);
    // macOS leaves `._photo.jpg` beside each photo on a foreign disk, and an interrupted run a `.partial`.
    match is_hidden(path) {
        true => is_named && is_picture(path),
        false => is_named || is_picture(path),
    }
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

/// Lists files as they are given, and the pictures in folders in order of name. Links are followed, and each folder
/// is visited once. Hidden folders and `skipped` are left out. What cannot be listed comes in its place, with the cause.
pub fn find(paths: &[PathBuf], skipped: Option<&Path>) -> Vec<Result<PathBuf, Box<(PathBuf, io::Error)>>> {
    find_where(paths, skipped, is_candidate)
}

/// Like [`find`], for the files in folders that `takes` accepts.
pub fn find_where(
    paths: &[PathBuf],
    skipped: Option<&Path>,
    mut takes: impl FnMut(&Path) -> bool,
) -> Vec<Result<PathBuf, Box<(PathBuf, io::Error)>>> {
    let roots: Vec<_> = paths.iter().filter(|path| path.is_dir()).map(|path| resolved(path)).collect();
    let skipped = skipped.map(resolved).filter(|skipped| !roots.iter().any(|root| root.starts_with(skipped)));
    let (mut found, mut visited) = (vec![], HashSet::new());
    let mut enters = |folder: &DirEntry| {
        let real = resolved(folder.path());
        // Where a folder will be reached without a link, that is the name for it to go by.
        let is_reached =
            |root: &PathBuf| real.strip_prefix(root).is_ok_and(|rest| !rest.ancestors().any(is_hidden));
        let is_passed_over = is_hidden(folder.path())
            || skipped.as_ref().is_some_and(|skipped| real.starts_with(skipped))
            || (folder.path_is_symlink() && roots.iter().any(is_reached));
        (folder.depth() == 0 || !is_passed_over) && visited.insert(real)
    };
    for path in paths {
        if !path.is_dir() {
            found.push(Ok(path.clone()));
            continue;
        }
        let walker = WalkDir::new(path)
            .follow_links(true)
            .sort_by(|a, b| a.path().as_os_str().cmp(b.path().as_os_str()));
        let entries = walker.into_iter().filter_entry(|entry| !entry.file_type().is_dir() || enters(entry));
        found.extend(entries.filter_map(|entry| match entry {
            // Opening a pipe would block.
            Ok(entry) => (entry.file_type().is_file() && takes(entry.path())).then(|| Ok(entry.into_path())),
            Err(error) => fault(error, path, &mut takes).map(|error| Err(Box::new(error))),
        }));
    }
    found
}

/// A loop loses nothing, and neither does a broken link that is named like some other kind of file.
fn fault(
    error: walkdir::Error,
    root: &Path,
    mut takes: impl FnMut(&Path) -> bool,
) -> Option<(PathBuf, io::Error)> {
    let path = error.path().unwrap_or(root).to_owned();
    let cause: io::Error = error.into_io_error()?;
    let is_other = path.is_symlink() && (path.extension().is_some() || is_hidden(&path)) && !takes(&path);
    (!is_other).then_some((path, cause))
}
