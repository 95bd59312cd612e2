//! The names that pictures go by in datasets and under an output folder.

use std::path::{Component, Path, PathBuf};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// Absolute, with links followed even where what they lead to does not exist yet.
pub fn resolved(path: &Path) -> PathBuf {
    let mut path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    for _ in 0..MAX_LINKS {
        let known = path
            .ancestors()
            .find_map(|base| Some((base.canonicalize().ok()?, path.strip_prefix(base).ok()?)));
        let Some((mut real, rest)) = known else { break };
        let mut parts = rest.components();
        if let Some(target) = parts.next().and_then(|first| real.join(first).read_link().ok()) {
            path = real.join(target).components().chain(parts).collect();
            continue;
        }
        for part in rest.components() {
            if part == Component::ParentDir { _ = real.pop() } else { real.push(part) }
        }
        return real;
    }
    path
}

/// Resolves the folder only, so that a link keeps its own name.
fn located(path: &Path) -> PathBuf {
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => resolved(&parent.join(".")).join(name),
        _ => resolved(path),
    }
}

/// Gives each picture its path from one root folder, so that no two share a name.
#[derive(Clone, Debug)]
pub struct Mirror {
    root: PathBuf,
    /// The deepest folder that holds all the inputs.
    common: PathBuf,
    /// Each folder among the inputs, as given and resolved.
    folders: Vec<(PathBuf, PathBuf)>,
}

impl Mirror {
    /// Its root is the deepest folder that holds all these folders and files.
    pub fn new<'a>(
        folders: impl IntoIterator<Item = &'a Path>,
        files: impl IntoIterator<Item = &'a Path>,
    ) -> Self {
        let folders: Vec<_> =
            folders.into_iter().map(|folder| (folder.to_owned(), resolved(folder))).collect();
        let parents: std::collections::HashSet<_> = files.into_iter().filter_map(Path::parent).collect();
        let parents = parents.into_iter().map(|parent| resolved(&parent.join(".")));
        let shared = |a: PathBuf, b: PathBuf| {
            a.components().zip(b.components()).take_while(|(a, b)| a == b).map(|pair| pair.0).collect()
        };
        let common =
            folders.iter().map(|folder| folder.1.clone()).chain(parents).reduce(shared).unwrap_or_default();
        Self { root: common.clone(), common, folders }
    }

    /// Starts names from another folder.
    #[must_use]
    pub fn with_root(mut self, root: &Path) -> Self {
        // A folder that is reached through a link within the root keeps the link's name.
        self.root = resolved(root);
        self.folders.insert(0, (root.to_owned(), self.root.clone()));
        self
    }

    /// The folder that names start from, resolved.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Whether all the inputs lie within a folder.
    pub fn lies_within(&self, folder: &Path) -> bool {
        self.common.starts_with(resolved(folder))
    }

    /// A picture's path from the root. One outside the root gets its whole path, under `_root`.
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
