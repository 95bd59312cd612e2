//! A folder's class numbers. They are settled by its first list of names and never change, since labels that are
//! already there, and may have been corrected, count on them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::config::{self, Config};
use crate::dataset::collection::Class;
use crate::dataset::matching::{Categories, ClassMap, listed};
use crate::dataset::{Contents, printable};
use crate::error::ensure;
use crate::files::disk::read_text;
use crate::files::{Outputs, resolved};
use crate::{Error, Result};

pub const CLASS_LIST: &str = "classes.txt";

pub struct Numbering {
    pub names: Vec<String>,
    /// By the model's class id.
    pub numbers: HashMap<u32, usize>,
}

pub fn class_list(names: &[String]) -> String {
    names.iter().map(|name| printable(name) + "\n").collect()
}

pub fn read_class_list(path: &Path) -> Result<Vec<String>> {
    Ok(read_text(path)?.trim_end().lines().map(|line| line.trim().to_owned()).collect())
}

impl Numbering {
    /// Takes the folder's own numbers, or gives it the model's classes in order.
    pub fn settle(outputs: &Outputs, folder: &Path, contents: &Contents, map: &ClassMap) -> Result<Self> {
        let own: Vec<_> = contents.classes.iter().map(|label| printable(&label.name)).collect();
        if lists(folder)?.is_empty() {
            // The list is looked for again, since another run may have just written it, and then these labels.
            if let Some(label) = some_label(folder).filter(|_| !folder.join(CLASS_LIST).exists()) {
                return Err(Error::Dataset(format!(
                    "{} has class numbers that nothing names; list them in {}, or use another folder",
                    label.display(),
                    folder.join(CLASS_LIST).display()
                )));
            }
            ensure!(!own.is_empty(), Dataset, "there are no classes to number");
            outputs.create(&folder.join(CLASS_LIST), class_list(&own).as_bytes())?;
        }
        let (source, names) = agreed(outputs, lists(folder)?)?;

        // A line's number is no id of the model's, so only names can match.
        let categories = names.iter().map(|name| Class { id: Value::Null, name: Some(printable(name)) });
        let classes = contents
            .classes
            .iter()
            .zip(&own)
            .map(|(label, name)| Class::new(label.id.into(), Some(name.clone())));
        let pairs = Categories::new(categories.collect(), map)
            .and_then(|categories| categories.pair(&classes.collect::<Vec<_>>(), false))
            .map_err(Error::within(&source))?;
        let (mut numbers, mut missing) = (HashMap::new(), vec![]);
        for (place, (label, pair)) in contents.classes.iter().zip(pairs).enumerate() {
            // Classes that share a name keep their own lines.
            let is_in_place =
                map.is_empty() && names.get(place).map(|name| name.trim()) == Some(own[place].trim());
            match is_in_place.then_some(place).or(pair) {
                Some(number) => _ = numbers.insert(label.id, number),
                None if contents.kept_classes.is_empty() || contents.kept_classes.contains(&label.id) => {
                    missing.push(label.name.clone());
                }
                None => {}
            }
        }
        ensure!(
            missing.is_empty(),
            Dataset,
            "{} numbers this folder's classes, and lacks {}; add them at its end, leave them out with `classes`, \
             rename them with a `ClassMap`, or use another folder",
            source.display(),
            listed(missing)
        );
        Ok(Self { names, numbers })
    }
}

/// The lists of names in the folder. Under a `labels` folder, those above count too, up to the dataset's own folder.
fn lists(folder: &Path) -> Result<Vec<(PathBuf, Vec<String>)>> {
    let real = resolved(folder);
    let levels = real.iter().rev().take(2).position(|part| part == "labels").map_or(0, |below| below + 1);
    let mut lists = vec![];
    for folder in [folder].into_iter().chain(real.ancestors().skip(1).take(levels)) {
        let [text, yaml] =
            [CLASS_LIST, config::NAME].map(|name| Some(folder.join(name)).filter(|path| path.is_file()));
        lists.extend(text.map(|path| read_class_list(&path).map(|names| (path, names))).transpose()?);
        lists.extend(yaml.map(|path| Config::open(&path).map(|config| (path, config.names))).transpose()?);
    }
    Ok(lists)
}

/// The user may have renamed classes or added some in one list, which then holds. A name that moved is a conflict.
fn agreed(outputs: &Outputs, mut lists: Vec<(PathBuf, Vec<String>)>) -> Result<(PathBuf, Vec<String>)> {
    lists.sort_by_cached_key(|(path, names)| (!outputs.owns(path), names.len()));
    let (source, names) = lists.pop().ok_or_else(|| Error::Dataset(format!("{CLASS_LIST} is not a file")))?;
    let is_same = |a: &str, b: &str| a.trim().to_lowercase() == b.trim().to_lowercase();
    for (other, others) in &lists {
        let has_moved = |&(number, name): &(usize, &String)| {
            names.get(number).is_none_or(|there| !is_same(there, name))
                && names.iter().any(|known| is_same(known, name))
        };
        if let Some((_, name)) = others.iter().enumerate().find(has_moved) {
            let (source, other) = (source.display(), other.display());
            return Err(Error::Dataset(format!(
                "{source} and {other} number {name:?} differently; correct one, or remove it"
            )));
        }
    }
    Ok((source, names))
}

/// A file in the folder that starts like a label.
fn some_label(folder: &Path) -> Option<PathBuf> {
    let is_label = |path: &PathBuf| {
        let starts_with_row = |text: String| {
            let words: Vec<_> =
                text.trim_start().lines().next().unwrap_or_default().split_whitespace().collect();
            words.len() >= 5 && words.iter().all(|word| word.parse::<f64>().is_ok())
        };
        path.extension().is_some_and(|end| end.eq_ignore_ascii_case("txt"))
            && read_text(path).is_ok_and(starts_with_row)
    };
    // A folder that has a list of its own is a dataset of its own.
    let is_apart =
        |entry: &walkdir::DirEntry| entry.file_type().is_dir() && entry.path().join(CLASS_LIST).exists();
    let entries = walkdir::WalkDir::new(folder).into_iter().filter_entry(|entry| !is_apart(entry)).flatten();
    entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path).find(is_label)
}
