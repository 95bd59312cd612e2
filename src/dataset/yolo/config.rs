//! `data.yaml`.

use std::collections::BTreeMap;
use std::path::Path;

use yaml_rust2::{Yaml, YamlLoader};

use crate::error::ensure;
use crate::files::disk::read_text;
use crate::{Error, Result};

pub const NAME: &str = "data.yaml";

#[derive(Default)]
pub struct Config {
    /// In the order of their numbers.
    pub names: Vec<String>,
    /// The folder that the others start from.
    pub path: Option<String>,
    /// Folders of pictures, or files that list them.
    pub val: Vec<String>,
    /// The points of a pose, and the numbers for each.
    pub pose: Option<[usize; 2]>,
    /// The points in the order that a mirrored picture has them.
    pub flipped: Vec<usize>,
    /// The folder that the labels mirror. Only this program writes and reads it.
    pub pictures: Option<String>,
    /// `boxes`, `polygons` or `poses`. Only this program writes and reads it.
    pub rows: Option<String>,
}

/// A name such as 7 or true is not quoted.
fn text(value: &Yaml) -> Option<String> {
    match value {
        Yaml::String(text) | Yaml::Real(text) => Some(text.clone()),
        Yaml::Integer(number) => Some(number.to_string()),
        Yaml::Boolean(flag) => Some(flag.to_string()),
        _ => None,
    }
}

/// One text, or a list of them.
fn texts(value: &Yaml) -> Vec<String> {
    value.as_vec().map_or(std::slice::from_ref(value), Vec::as_slice).iter().filter_map(text).collect()
}

fn document(source: &str) -> Result<Yaml> {
    let documents =
        YamlLoader::load_from_str(source).map_err(|error| Error::Dataset(format!("bad YAML: {error}")))?;
    Ok(documents.into_iter().next().unwrap_or(Yaml::Null))
}

/// What `train` names: folders of pictures, or files that list them.
#[cfg(feature = "train")]
pub fn training_entries(path: &Path) -> Result<Vec<String>> {
    Ok(texts(&document(&read_text(path)?)?["train"]))
}

fn names(value: &Yaml) -> Option<Vec<String>> {
    let Some(numbered) = value.as_hash() else { return value.as_vec()?.iter().map(text).collect() };
    let entry = |(number, name)| Some((text(number)?.parse().ok()?, text(name)?));
    let sorted: BTreeMap<usize, _> = numbered.iter().map(entry).collect::<Option<_>>()?;
    sorted.keys().copied().eq(0..sorted.len()).then(|| sorted.into_values().collect())
}

/// In double quotes, so that no name or path is read as anything but text.
fn quoted(text: &str) -> String {
    let escaped = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_control() || "\u{2028}\u{2029}\u{feff}\u{fffe}\u{ffff}".contains(c) => {
            format!("\\u{:04x}", c as u32)
        }
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escaped).collect::<String>())
}

impl Config {
    pub fn open(path: &Path) -> Result<Self> {
        Self::parse(&read_text(path)?).map_err(Error::within(path))
    }

    fn parse(source: &str) -> Result<Self> {
        let yaml = document(source)?;
        let names = names(&yaml["names"]).unwrap_or_default();
        ensure!(!names.is_empty(), Dataset, "`names` should list the classes, or number them from 0");
        let val = texts(if yaml["val"].is_badvalue() { &yaml["validation"] } else { &yaml["val"] });
        let pose = match [0, 1].map(|place| yaml["kpt_shape"][place].as_i64()) {
            [Some(points @ 1..=10_000), Some(numbers @ 2..=3)] => Some([points as usize, numbers as usize]),
            _ if yaml["kpt_shape"].is_badvalue() => None,
            _ => return Err(Error::Dataset("`kpt_shape` should be like [17, 3]".into())),
        };
        Ok(Self {
            names,
            path: text(&yaml["path"]),
            val,
            pose,
            flipped: vec![],
            pictures: text(&yaml["pictures"]),
            rows: text(&yaml["rows"]),
        })
    }

    /// Ultralytics requires both `train` and `val`, so they are the same until the user divides the pictures.
    pub fn to_yaml(&self) -> String {
        let val = self.val.iter().map(|folder| quoted(folder)).collect::<Vec<_>>().join(", ");
        let val = if self.val.len() == 1 { val } else { format!("[{val}]") };
        let mut lines = vec![format!("train: {val}"), format!("val: {val}")];
        lines.extend(self.pictures.iter().map(|folder| format!("pictures: {}", quoted(folder))));
        lines.extend(self.rows.iter().map(|rows| format!("rows: {rows}")));
        lines.extend(self.pose.map(|pose| format!("kpt_shape: {pose:?}")));
        lines.extend((!self.flipped.is_empty()).then(|| format!("flip_idx: {:?}", self.flipped)));
        lines.push("names:".into());
        lines.extend(
            self.names.iter().enumerate().map(|(number, name)| format!("  {number}: {}", quoted(name))),
        );
        lines.join("\n") + "\n"
    }
}
