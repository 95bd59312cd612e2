//! What the writers take.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::checkpoint::Family;
use crate::{Label, ModelFile, Moment, Options, Prediction, Task};

/// One picture's results, and where the picture is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    /// Its image id.
    pub id: u64,
    /// Its path as the user gave it.
    pub image: PathBuf,
    /// Its path from the dataset's root; see [`Mirror`](crate::files::Mirror).
    pub name: PathBuf,
    /// What was found in it.
    pub prediction: Prediction,
    /// See [`Picture::bits_used`](crate::picture::Picture::bits_used).
    pub bits_used: Option<u8>,
    /// For a video's frame. `id`, `image` and `name` are then the video's.
    pub moment: Option<Moment>,
}

impl Record {
    /// Its picture's path from the dataset's root. Frame 12 of `clip.mp4` is `clip.mp4.frames/000012.jpg`.
    pub fn picture_name(&self) -> PathBuf {
        self.moment
            .map_or_else(|| self.name.clone(), |moment| super::lines::frame_name(&self.name, moment.frame))
    }

    /// Its id among all pictures and frames. A billion frames last a year.
    pub(super) fn image_id(&self) -> u64 {
        self.moment
            .map_or(self.id, |moment| self.id.saturating_mul(1_000_000_000).saturating_add(moment.frame))
    }
}

/// With forward slashes. Bytes that are not UTF-8 become `%XX`, so that names which differ only in them stay apart.
pub(super) fn file_name(name: &Path) -> String {
    let spell = |part: &std::ffi::OsStr| -> String {
        let chunks = part.as_encoded_bytes().utf8_chunks();
        let escaped = |bytes: &[u8]| bytes.iter().map(|byte| format!("%{byte:02X}")).collect::<String>();
        chunks.map(|chunk| chunk.valid().to_owned() + &escaped(chunk.invalid())).collect()
    };
    name.iter().map(spell).collect::<Vec<_>>().join("/")
}

/// What a dataset's records can hold, which a writer must know before the first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Contents {
    /// The tasks that were run.
    pub tasks: Vec<Task>,
    /// All the model's classes, in order of id.
    pub classes: Vec<Label>,
    /// The ids that can appear; all if empty.
    pub kept_classes: Vec<u32>,
    /// How many points a pose has.
    pub keypoints: usize,
    /// Whether some records may be a video's frames.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub frames: bool,
    /// Whether objects may have track ids.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tracks: bool,
}

impl Contents {
    /// Those of a model's predictions.
    pub fn new(file: &ModelFile, options: &Options) -> Self {
        let pose = match &file.manifest.family {
            Family::Pix2Seq(_, recipes) => recipes.keypoints.filter(|_| options.wants(Task::Keypoints)),
            Family::Detr(_) => None,
        };
        Self {
            tasks: Task::ALL.into_iter().filter(|&task| options.wants(task)).collect(),
            classes: file.classes(),
            kept_classes: std::collections::BTreeSet::from_iter(options.classes.clone())
                .into_iter()
                .collect(),
            keypoints: pose.map_or(0, |task| task.points),
            ..Self::default()
        }
    }

    pub(super) fn has(&self, task: Task) -> bool {
        self.tasks.contains(&task)
    }
}

/// With control characters spelled out, so that a file name or a label stays on its line and cannot drive a terminal.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}
