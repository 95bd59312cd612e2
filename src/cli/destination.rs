//! Where files go under `-o`. They mirror the inputs' folders and names, so no two collide and no input is replaced.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::inputs::Inputs;

/// Absolute, with links resolved as far as the path exists.
pub fn resolved(path: &Path) -> PathBuf {
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let known = absolute
        .ancestors()
        .find_map(|base| Some((base.canonicalize().ok()?, absolute.strip_prefix(base).ok()?)));
    let Some((mut resolved, rest)) = known else { return absolute };
    for part in rest.components() {
        if part == Component::ParentDir { _ = resolved.pop() } else { resolved.push(part) }
    }
    resolved
}

/// Resolves the folder only, so that a link keeps its own name.
fn located(path: &Path) -> PathBuf {
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => resolved(&parent.join(".")).join(name),
        _ => resolved(path),
    }
}

/// Gives each input its path from the deepest folder that holds them all.
pub struct Mirror {
    root: PathBuf,
    /// Each folder argument, as given and resolved.
    folders: Vec<(PathBuf, PathBuf)>,
}

impl Mirror {
    pub fn new(inputs: &Inputs) -> Self {
        let (folders, files): (Vec<_>, Vec<_>) = inputs.arguments.iter().partition(|path| path.is_dir());
        let folders: Vec<_> = folders.into_iter().map(|folder| (folder.clone(), resolved(folder))).collect();
        // `-` counts as a file in the current folder.
        let parents = files.into_iter().filter_map(|file| Some(located(file).parent()?.to_owned()));
        let common = |a: PathBuf, b: PathBuf| {
            a.components().zip(b.components()).take_while(|(a, b)| a == b).map(|pair| pair.0).collect()
        };
        let root =
            folders.iter().map(|folder| folder.1.clone()).chain(parents).reduce(common).unwrap_or_default();
        Self { root, folders }
    }

    pub fn relative(&self, path: &Path) -> PathBuf {
        let plain = |rest: &&Path| rest.components().all(|part| matches!(part, Component::Normal(_)));
        let listed = self
            .folders
            .iter()
            .find_map(|(given, real)| Some(real.join(path.strip_prefix(given).ok().filter(plain)?)));
        let path = listed.unwrap_or_else(|| located(path));
        if let Some(inside) = path.strip_prefix(&self.root).ok().filter(plain) {
            return inside.to_owned();
        }
        let name = |part| match part {
            Component::Normal(name) => name.to_owned(),
            Component::Prefix(drive) => safe_name(&drive.as_os_str().to_string_lossy()).into(),
            _ => "_root".into(),
        };
        path.components().map(name).collect()
    }
}

/// Letters and digits only, so that a label cannot steer a path.
pub fn safe_name(text: &str) -> String {
    text.chars().take(40).map(|c| if c.is_alphanumeric() { c } else { '_' }).collect()
}

pub struct Destination {
    pub folder: PathBuf,
    mirror: Mirror,
    /// Files that were named as inputs, and whatever they link to.
    files: HashSet<PathBuf>,
    is_stream: bool,
}

impl Destination {
    pub fn new(folder: &Path, inputs: &Inputs) -> Result<Self> {
        let (given, folder, mirror) = (folder, resolved(folder), Mirror::new(inputs));
        let overlaps = folder == mirror.root || mirror.folders.iter().any(|input| input.1 == folder);
        ensure!(
            !overlaps,
            "-o {} is where the inputs are, and would overwrite them; choose another folder",
            given.display()
        );
        let files = inputs.arguments.iter().flat_map(|path| [located(path), resolved(path)]).collect();
        Ok(Self { folder, mirror, files, is_stream: inputs.is_stream() })
    }

    pub fn create(&self) -> Result<()> {
        std::fs::create_dir_all(&self.folder)
            .with_context(|| format!("cannot create {}", self.folder.display()))
    }

    /// Where an input's picture goes; its other files are named after that.
    pub fn target(&self, input: &Path) -> Result<PathBuf> {
        let (target, source) = (located(&self.folder.join(self.mirror.relative(input))), resolved(input));
        let is_walked = |folder: &PathBuf| {
            target.starts_with(folder)
                && !(self.folder.starts_with(folder) && target.starts_with(&self.folder))
        };
        let is_input = target == source
            || self.files.contains(&target)
            || self.mirror.folders.iter().any(|folder| is_walked(&folder.1));
        ensure!(!is_input, "its output would overwrite an input, {}; choose another -o", target.display());
        ensure!(
            !(self.is_stream && source.starts_with(&self.folder)),
            "it lies inside the output folder; choose another -o"
        );
        Ok(target)
    }
}
