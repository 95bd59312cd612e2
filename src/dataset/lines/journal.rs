//! A file of JSON Lines that a run can be resumed from.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{File, TryLockError};
use std::io::{BufRead, BufReader, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::write::{Place, spell};
use crate::dataset::record::file_name;
use crate::dataset::{Contents, Record};
use crate::error::ensure;
use crate::{Error, Model, Moment, Options, Prediction, Result};

/// How every line that is written starts.
const LINE_START: &[u8] = b"{\"image\":";

/// What decides a run's results. A journal's first line has it, under `run`, as does a line where it changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// A checksum.
    model: String,
    /// Only those that are not the default, so that a later release can add some.
    settings: Map<String, Value>,
    #[serde(flatten)]
    pub(super) contents: Contents,
    /// The folder that names start from.
    pub(super) root: String,
    /// How many pictures it has in all its shards, unless they came as a stream.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) pictures: Option<u64>,
    /// The kinds of file that it saves for each picture.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    saves: Vec<String>,
}

impl Run {
    /// `root` is that of the [`Mirror`](crate::files::Mirror) that names the pictures.
    pub fn new(model: &Model, options: &Options, root: &Path) -> Self {
        let contents = Contents::new(model.file(), options);
        let options = Options {
            tasks: contents.tasks.clone(),
            classes: contents.kept_classes.clone(),
            ..options.clone()
        };
        // Through text, so that an f32 keeps its short form.
        let [mut settings, defaults] = [options, Options::default()].map(|options| {
            serde_json::to_string(&options)
                .and_then(|text| serde_json::from_str::<Map<_, _>>(&text))
                .expect("plain data")
        });
        settings.retain(|name, value| name != "batch" && defaults.get(name) != Some(value));
        let (model, root) =
            (format!("{:016x}", model.file().fingerprint()), root.to_string_lossy().into_owned());
        Self { model, settings, contents, root, pictures: None, saves: vec![] }
    }

    /// Says how many pictures all its shards have together, so that [`Merged`](super::Merged) can tell if some lack results.
    #[must_use]
    pub fn with_pictures(self, count: usize) -> Self {
        Self { pictures: Some(count as u64), ..self }
    }

    /// Says that it saves a kind of file for each picture, such as "crops". It cannot resume a run that saved none,
    /// whose pictures would be skipped and left without.
    #[must_use]
    pub fn saving(mut self, kind: &str) -> Self {
        self.saves.push(kind.to_owned());
        self
    }

    /// Adds a setting of the caller's own, unless it is null or false.
    #[must_use]
    pub fn with_setting(mut self, name: &str, value: impl Into<Value>) -> Self {
        let value = Some(value.into()).filter(|value| !matches!(value, Value::Null | Value::Bool(false)));
        self.settings.extend(value.map(|value| (name.to_owned(), value)));
        self
    }

    /// How this run was made, where that is not how `other` was.
    pub(super) fn difference(&self, other: &Self) -> Option<String> {
        if self.model != other.model {
            return Some("another model".to_owned());
        }
        let mut names = self.settings.keys().chain(other.settings.keys());
        let name = names.find(|&name| self.settings.get(name) != other.settings.get(name))?;
        let [this, that] =
            [self, other].map(|run| run.settings.get(name).map_or("the default".into(), Value::to_string));
        Some(format!("other settings ({name} is {this} there, not {that})"))
    }
}

/// JSON Lines that are appended to, by one process at a time, so that a run can go on where it stopped.
/// Its lines are those of [`Layout::Lines`](crate::dataset::Layout), with each record's `id` and `name`.
pub struct Journal {
    path: PathBuf,
    file: File,
    /// Its pictures, and the videos whose last frame it has.
    names: Arc<HashSet<Box<str>>>,
    /// The other videos, with where each frame's line starts.
    unfinished: HashMap<Box<str>, BTreeMap<u64, u64>>,
    /// That of the lines that it holds.
    run: Option<Run>,
    /// Where the whole lines end, if a torn one follows.
    torn_at: Option<u64>,
    lacks_line_break: bool,
}

impl Journal {
    /// Opens or creates one. Nothing in it changes until the first [`Journal::add`].
    pub fn open(path: &Path) -> Result<Self> {
        let is_other = path.metadata().is_ok_and(|kind| !kind.is_file());
        ensure!(!is_other, Dataset, "{}: only a regular file can be resumed", path.display());
        path.parent().map_or(Ok(()), std::fs::create_dir_all).map_err(Error::io(path))?;
        let file =
            File::options().read(true).append(true).create(true).open(path).map_err(Error::io(path))?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::Dataset(format!(
                "{}: another run is writing it; give each its own file",
                path.display()
            )),
            TryLockError::Error(cause) => Error::io(path)(cause),
        })?;
        let mut journal = Self {
            path: path.to_owned(),
            file,
            names: Arc::default(),
            unfinished: HashMap::new(),
            run: None,
            torn_at: None,
            lacks_line_break: false,
        };
        journal.read().map_err(Error::within(path))?;
        Ok(journal)
    }

    fn read(&mut self) -> Result<()> {
        #[derive(Deserialize)]
        struct Known {
            name: Option<Box<str>>,
            run: Option<Run>,
            frame: Option<u64>,
            #[serde(default)]
            last: bool,
            #[serde(default)]
            live: bool,
        }
        let (mut reader, mut bytes, mut offset) = (BufReader::new(&self.file), vec![], 0);
        for number in 1.. {
            offset += bytes.len() as u64;
            bytes.clear();
            if reader.read_until(b'\n', &mut bytes).map_err(Error::io(&self.path))? == 0 {
                break;
            }
            let line = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
            let (is_last, known) = (!bytes.ends_with(b"\n"), serde_json::from_slice::<Known>(line));
            // A power cut can leave zeros where the end of the file should be.
            let written = line.split(|&byte| byte == 0).next().unwrap_or_default();
            let is_ours = (written.starts_with(LINE_START) || LINE_START.starts_with(written))
                && (number > 1 || !written.is_empty());
            if is_last && known.is_err() && is_ours {
                self.torn_at = Some(offset);
                break;
            }
            self.lacks_line_break = is_last;
            if line.is_empty() {
                continue;
            }
            let Known { name, run, frame, last, live } = known.map_err(|_| {
                Error::Dataset(format!("line {number} is not a picture's results, in UTF-8 JSON"))
            })?;
            let difference =
                self.run.as_ref().zip(run.as_ref()).and_then(|(first, run)| run.difference(first));
            ensure!(
                difference.is_none(),
                Dataset,
                "line {number} was made with {}",
                difference.unwrap_or_default()
            );
            self.run = run.or(self.run.take());
            let unknown =
                || Error::Dataset(format!("line {number} does not say which model and settings made it"));
            let name = name.filter(|_| self.run.is_some()).ok_or_else(unknown)?;
            if let Some(frame) = frame.filter(|_| !last) {
                let frames = self.unfinished.entry(name).or_default();
                // A live source's frames never come again, so only the number of its latest is of use.
                if live {
                    frames.clear();
                }
                frames.insert(frame, offset);
            } else {
                self.unfinished.remove(&name);
                Arc::make_mut(&mut self.names).insert(name);
            }
        }
        Ok(())
    }

    /// The folder that its names start from, unless it is empty or the pictures have moved away.
    pub fn root(&self) -> Option<&Path> {
        self.run.as_ref().map(|run| Path::new(&run.root)).filter(|root| root.is_dir())
    }

    /// A test of whether it held a [`Record::name`] when it was opened, which can be used while it is added to.
    pub fn holds(&self) -> impl Fn(&Path) -> bool + Send + use<> {
        let names = self.names.clone();
        move |name| names.contains(&*file_name(name))
    }

    /// The number of the latest frame that it has of a video that it does not [hold](Journal::holds) whole.
    pub fn latest_frame(&self, name: &Path) -> Option<u64> {
        Some(*self.unfinished.get(&*file_name(name))?.last_key_value()?.0)
    }

    /// Gives the predictions that it has of such a video by their frames' numbers, for
    /// [`Stream::recalling`](crate::pipeline::Stream::recalling). They have no tokens.
    pub fn recall(
        &self,
        name: &Path,
    ) -> Result<impl FnMut(u64) -> Result<Option<Prediction>> + Send + use<>> {
        // On Windows, the lock keeps every other handle from reading.
        let (mut file, path) = (self.file.try_clone().map_err(Error::io(&self.path))?, self.path.clone());
        let offsets = self.unfinished.get(&*file_name(name)).cloned().unwrap_or_default();
        Ok(move |frame| {
            let Some(&offset) = offsets.get(&frame) else { return Ok(None) };
            let mut text = String::new();
            let read =
                file.seek(SeekFrom::Start(offset)).and_then(|_| BufReader::new(&file).read_line(&mut text));
            read.map_err(Error::io(&path))?;
            let line = super::parse(text.trim_start_matches('\u{feff}')).next().transpose();
            Ok(line.map_err(Error::within(&path))?.map(super::Line::into_prediction))
        })
    }

    /// Refuses a run whose results would not belong with those that it holds.
    pub fn check(&self, run: &Run) -> Result<()> {
        let (Some(earlier), path) = (&self.run, self.path.display()) else { return Ok(()) };
        if let Some(difference) = earlier.difference(run) {
            return Err(Error::Dataset(format!(
                "{path} was made with {difference}; use the same, or another file"
            )));
        }
        let Some(kind) = run.saves.iter().find(|kind| !earlier.saves.contains(kind)) else { return Ok(()) };
        Err(Error::Dataset(format!(
            "{path} was made without {kind}, so the pictures in it would get none; use another file"
        )))
    }

    /// Appends a record of this run. It has tokens if the run has a setting called `tokens`.
    pub fn add(&mut self, run: &Run, record: &Record) -> Result<()> {
        self.check(run)?;
        if let Some(length) = self.torn_at.take() {
            // Windows does not let a file be shortened through a handle for appending.
            let shorten = File::options().write(true).open(&self.path).and_then(|file| file.set_len(length));
            shorten.map_err(Error::io(&self.path))?;
        }
        let is_new = self.run.as_ref() != Some(run);
        let Moment { is_last: last, is_live: live, .. } = record.moment.unwrap_or_default();
        let place =
            Place { id: record.id, name: file_name(&record.name), last, live, run: is_new.then_some(run) };
        let mut line = spell(record, run.settings.contains_key("tokens"), Some(place));
        if std::mem::take(&mut self.lacks_line_break) {
            line.insert(0, b'\n');
        }
        self.file.write_all(&line).map_err(Error::io(&self.path))?;
        if is_new {
            self.run = Some(run.clone());
        }
        Ok(())
    }
}
