//! Several files of JSON Lines as one dataset.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use super::{Line, Run, is_lines, parse};
use crate::dataset::{Contents, Record};
use crate::error::ensure;
use crate::files::Mirror;
use crate::files::disk::read_text;
use crate::{Error, Label, Prediction, Result, Task};

/// The records of [`Journal`](super::Journal)s, or of plain JSON Lines, in the order and with the ids of one run.
pub struct Merged {
    /// What they hold. Plain lines tell only of the classes that were found.
    pub contents: Contents,
    /// Each picture that succeeded, and where it is.
    pub records: Vec<(PathBuf, Record)>,
    /// Each picture that failed, and why.
    pub failures: Vec<(PathBuf, String)>,
    /// The folder that names start from.
    pub root: PathBuf,
    /// How many of the runs' pictures have no line, at the least, as when a shard is missing or unfinished.
    /// Plain lines cannot tell.
    pub missing: u64,
}

impl Merged {
    /// Reads the files. Where a picture has several lines, the last one that succeeded holds.
    ///
    /// `root` replaces the folder that names start from, and stands for a journal's own if that is not there.
    pub fn open(paths: &[PathBuf], root: Option<&Path>) -> Result<Self> {
        let mut reader = Reader { root, first: None, roots: BTreeMap::new(), listed: 0, lines: vec![] };
        paths
            .iter()
            .try_for_each(|path| reader.read(path, &read_text(path)?).map_err(Error::within(path)))?;
        let Reader { first, roots, lines, .. } = reader;

        let loose = lines.iter().filter(|(_, line)| line.name.is_none()).map(|(path, _)| path.as_path());
        let mirror = Mirror::new(roots.keys().map(PathBuf::as_path), loose);
        let mirror = root.into_iter().fold(mirror, Mirror::with_root);
        let mut named = BTreeMap::new();
        for (path, line) in lines {
            let name = (mirror.relative(&path), line.frame);
            if line.error.is_none() || !named.contains_key(&name) {
                named.insert(name, (path, line));
            }
        }

        // Pictures that were added between two runs shift the ids, and then they are given afresh.
        let owners: HashSet<_> = named.iter().map(|((name, _), (_, line))| (name, line.id)).collect();
        let ids: HashSet<_> = owners.iter().filter_map(|owner| owner.1).collect();
        let names: HashSet<_> = owners.iter().map(|owner| owner.0).collect();
        let keeps_ids = ids.len() == owners.len() && names.len() == owners.len();
        let mut merged = Self {
            contents: first.map(|(_, run)| run.contents).unwrap_or_default(),
            records: Vec::with_capacity(named.len()),
            failures: vec![],
            root: mirror.root().to_owned(),
            missing: roots.values().map(Tally::missing).fold(0, u64::saturating_add),
        };
        let (mut place, mut previous) = (0, PathBuf::new());
        for ((name, _), (path, mut line)) in named {
            // A video's frames share its id.
            place += u64::from(std::mem::replace(&mut previous, name.clone()) != name);
            let image = PathBuf::from(std::mem::take(&mut line.image));
            if let Some(error) = line.error {
                merged.failures.push((image, error));
                continue;
            }
            let (id, moment) = (line.id.filter(|_| keeps_ids).unwrap_or(place), line.moment());
            let prediction = line.into_prediction();
            merged.contents.admit(&prediction).map_err(Error::within(&image))?;
            merged.contents.frames |= moment.is_some();
            merged.records.push((path, Record { id, image, name, prediction, bits_used: None, moment }));
        }
        merged.records.sort_by_key(|(_, record)| record.id);
        Ok(merged)
    }

    /// Drops the masks, poses or captions that are not among these tasks'. Boxes stay.
    pub fn keep_only(&mut self, tasks: &[Task]) -> Result<()> {
        let absent = tasks.iter().find(|&&task| task != Task::Detect && !self.contents.has(task));
        ensure!(
            absent.is_none(),
            Dataset,
            "the files have no results for the {} task",
            serde_json::json!(absent)
        );
        self.contents.tasks.retain(|task| tasks.contains(task));
        let [masks, poses, captions] =
            [Task::Segment, Task::Keypoints, Task::Caption].map(|task| tasks.contains(&task));
        self.contents.keypoints *= usize::from(poses);
        for (_, Record { prediction, .. }) in &mut self.records {
            prediction.caption.take_if(|_| !captions);
            for found in &mut prediction.detections {
                found.mask.take_if(|_| !masks);
                found.keypoints_score.take_if(|_| !poses);
                found.keypoints.retain(|_| poses);
            }
        }
        Ok(())
    }
}

/// The pictures under one root.
#[derive(Default)]
struct Tally {
    /// The most that any run had.
    listed: u64,
    /// Those that have a line, and the videos that have all of theirs.
    names: HashSet<String>,
}

impl Tally {
    fn missing(&self) -> u64 {
        self.listed.saturating_sub(self.names.len() as u64)
    }
}

struct Reader<'a> {
    root: Option<&'a Path>,
    first: Option<(PathBuf, Run)>,
    roots: BTreeMap<PathBuf, Tally>,
    /// [`Tally::listed`] of the lines that are not settled yet.
    listed: u64,
    /// Each with its picture's path.
    lines: Vec<(PathBuf, Line)>,
}

impl Reader<'_> {
    fn read(&mut self, path: &Path, text: &str) -> Result<()> {
        ensure!(
            text.trim().is_empty() || is_lines(text),
            Dataset,
            "not JSON Lines of results, with a line for each picture; other formats cannot be merged"
        );
        // Lines wait to be settled, since a journal whose pictures have moved states the new root further down.
        let (mut settled, mut root, mut stated) = (self.lines.len(), None, None);
        for line in parse(text) {
            let mut line = line?;
            if let Some(run) = line.run.take() {
                let run: Run = serde_json::from_value(run)
                    .map_err(|error| Error::Dataset(format!("bad `run`: {error}")))?;
                let (first_path, first) = self.first.get_or_insert_with(|| (path.to_owned(), run.clone()));
                if let Some(difference) = run.difference(first) {
                    return Err(Error::Dataset(format!(
                        "made with {difference}, unlike {}",
                        first_path.display()
                    )));
                }
                if let Some(earlier) =
                    root.replace(PathBuf::from(run.root)).filter(|earlier| earlier.is_dir())
                {
                    self.settle(settled, Some(earlier));
                    settled = self.lines.len();
                }
                stated = run.pictures;
            }
            // A stream has no count, but its ids show how far it had come.
            self.listed = self.listed.max(stated.or(line.id).unwrap_or(0));
            self.lines.push((line.image.clone().into(), line));
        }
        self.settle(settled, root);
        Ok(())
    }

    /// Places the lines from `start` on under the root that their names start from.
    fn settle(&mut self, start: usize, root: Option<PathBuf>) {
        let root = root.map(|own| self.root.filter(|_| !own.is_dir()).map_or(own, Path::to_owned));
        let listed = std::mem::take(&mut self.listed);
        for (path, line) in &mut self.lines[start..] {
            match line.name.as_ref().zip(root.as_ref()) {
                Some((name, root)) => {
                    *path = name
                        .strip_prefix("_root/")
                        .filter(|_| !root.join(name).exists())
                        .map_or_else(|| root.join(name), |whole| Path::new("/").join(whole));
                }
                None => line.name = None,
            }
        }
        if let Some(tally) = root.map(|root| self.roots.entry(root).or_default()) {
            tally.listed = tally.listed.max(listed);
            let whole =
                self.lines[start..].iter().filter(|(_, line)| line.frame.is_none() || line.last || line.live);
            tally.names.extend(whole.filter_map(|(_, line)| line.name.clone()));
        }
    }
}

impl Contents {
    /// Adds what a prediction shows, since plain lines come with no description.
    fn admit(&mut self, prediction: &Prediction) -> Result<()> {
        let mut add = |task, is_shown: bool| {
            if is_shown && !self.tasks.contains(&task) {
                self.tasks.push(task);
            }
        };
        add(Task::Caption, prediction.caption.is_some());
        add(Task::Detect, !prediction.detections.is_empty());
        add(Task::Segment, prediction.detections.iter().any(|found| found.mask.is_some()));
        add(Task::Keypoints, prediction.detections.iter().any(|found| !found.keypoints.is_empty()));
        for found in &prediction.detections {
            self.tracks |= found.track_id.is_some();
            let (id, name, points) = (found.class_id, &found.label, found.keypoints.len());
            let place = self.classes.binary_search_by_key(&id, |label| label.id).unwrap_or_else(|place| {
                let keypoints = found.keypoints.iter().map(|point| point.name.clone()).collect();
                self.classes.insert(place, Label { keypoints, ..Label::named(id, name.clone()) });
                place
            });
            let known = &self.classes[place].name;
            ensure!(known == name, Dataset, "class {id} is {name:?} here, and {known:?} elsewhere");
            let fits = points == 0 || [0, points].contains(&self.keypoints);
            ensure!(fits, Dataset, "a pose has {points} points here, and {} elsewhere", self.keypoints);
            self.keypoints = self.keypoints.max(points);
        }
        Ok(())
    }
}
