//! Reads a dataset's `val` or `train` pictures, finding them and their labels as Ultralytics does.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::config::Config;
use super::numbering::CLASS_LIST;
use super::{labels_folder, rows};
use crate::dataset::collection::{Class, Collection, Entry, Object};
use crate::dataset::record::file_name;
use crate::error::ensure;
use crate::files::disk::read_text;
use crate::files::resolved;
use crate::picture::{Header, common_extensions, find, has_common_extension};
use crate::{Error, Result};

pub fn read(path: &Path) -> Result<Collection> {
    let config = Config::open(path)?;
    read_split(path, &config, "val", &config.val)
}

#[cfg(feature = "train")]
pub fn read_training(path: &Path) -> Result<Collection> {
    read_split(path, &Config::open(path)?, "train", &super::config::training_entries(path)?)
}

/// `entries` are what `data.yaml` has under the key `split`.
fn read_split(path: &Path, config: &Config, split: &str, entries: &[String]) -> Result<Collection> {
    let home = resolved(&path.with_file_name("."));
    let mut files = pictures(config, split, entries, &home).map_err(Error::within(path))?;
    files.sort_unstable();
    files.dedup();
    let labelled: Vec<_> = files.par_iter().map(|file| objects(file, config)).collect();
    let class = |(number, name): (usize, &String)| Class::new(number.into(), Some(name.clone()));
    let mut collection =
        Collection { classes: config.names.iter().enumerate().map(class).collect(), ..Collection::default() };
    // A list of pictures may well name only some of a folder's.
    let is_listed = entries.iter().any(|entry| entry.ends_with(".txt"));
    let strays = if is_listed { 0 } else { stray_labels(&files) };
    if strays > 0 {
        collection
            .notes
            .push(format!("left out {strays} of `{split}`'s label files, whose pictures are not there"));
    }
    for (picture, (file, labelled)) in files.into_iter().zip(labelled).enumerate() {
        let (size, objects) = labelled?;
        collection.objects.extend(objects.into_iter().map(|object| Object { picture, ..object }));
        // A number could be mistaken for another program's id in a list of results.
        let id = file_name(&pathdiff::diff_paths(&file, &home).unwrap_or_else(|| file.clone())).into();
        let name = file.to_string_lossy().into_owned();
        collection.pictures.push(Entry { id, name, path: Some(file), size: Some(size), error: None });
    }
    Ok(collection)
}

/// `home` is the folder of `data.yaml`.
fn pictures(config: &Config, split: &str, entries: &[String], home: &Path) -> Result<Vec<PathBuf>> {
    ensure!(
        !entries.is_empty(),
        Dataset,
        "`{split}` should name the pictures to {}",
        if split == "val" { "score" } else { "train on" }
    );
    // `path` may be another machine's, and Roboflow starts each folder with a `../` too many.
    let stated = config.path.iter().flat_map(|path| [home.join(path), path.into()]);
    let (roots, mut files): (Vec<_>, _) = (stated.chain([home.to_owned()]).collect(), vec![]);
    for entry in entries.iter().map(|entry| entry.replace('\\', "/")) {
        let places =
            roots.iter().flat_map(|root| [root.join(&entry), root.join(entry.trim_start_matches("../"))]);
        let place = places.into_iter().find(|place| place.exists()).map(|place| resolved(&place));
        let place =
            place.ok_or_else(|| Error::Dataset(format!("`{split}` names {entry}, which is not there")))?;
        if place.is_dir() {
            let found: Result<Vec<_>, _> = find(&[place], None).into_iter().collect();
            files.extend(
                found
                    .map_err(|unlisted| Error::Io { path: unlisted.0, cause: unlisted.1 })?
                    .into_iter()
                    .filter(|file| has_common_extension(file)),
            );
            continue;
        }
        for line in read_text(&place)?.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let (line, folder) = (line.replace('\\', "/"), place.parent().unwrap_or(home));
            files.push(Some(folder.join(&line)).filter(|file| file.exists()).unwrap_or(line.into()));
        }
    }
    Ok(files)
}

/// Whether `1.jpg.txt` is the usual name for the labels of a `1.jpg.png`, say, rather than the long one for `1.jpg`.
fn labels_another(picture: &Path) -> bool {
    common_extensions().any(|extension| picture.with_added_extension(extension).exists())
}

/// The files that could hold a picture's labels. One that shares its stem with another picture is given the second.
pub fn label_files(picture: &Path) -> [PathBuf; 2] {
    [Path::with_extension, Path::with_added_extension].map(|name| name(&labels_folder(picture), "txt"))
}

/// How many files beside these pictures' labels are those of a picture that is not there.
fn stray_labels(pictures: &[PathBuf]) -> usize {
    let used: HashSet<_> = pictures.iter().flat_map(|picture| label_files(picture)).collect();
    let folders: HashSet<_> = used.iter().filter_map(|file| file.parent()).collect();
    let files = folders.into_iter().flat_map(Path::read_dir).flatten().flatten().map(|entry| entry.path());
    let is_label =
        |file: &PathBuf| file.extension().is_some_and(|end| end == "txt") && !file.ends_with(CLASS_LIST);
    files.filter(|file| is_label(file) && !used.contains(file)).count()
}

/// A picture without a label file has no objects.
fn objects(picture: &Path, config: &Config) -> Result<([u32; 2], Vec<Object>)> {
    let size = Header::read(picture)?.size;
    let [short, long] = label_files(picture);
    let is_long = long.exists() && !labels_another(picture);
    ensure!(
        !is_long || !short.exists() || short.ends_with(CLASS_LIST),
        Dataset,
        "{} could be labelled by {} or {}; remove one, or give the picture a name of its own",
        picture.display(),
        short.display(),
        long.display()
    );
    let path = if is_long { long } else { short };
    let text = if path.exists() { read_text(&path)? } else { String::new() };
    let object = |(number, line): (usize, &str)| {
        rows::parse(line, size, config)
            .map_err(|cause| Error::Dataset(format!("{}, line {number}: {cause}", path.display())))
    };
    let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
    Ok((size, lines.map(object).collect::<Result<_>>()?))
}
