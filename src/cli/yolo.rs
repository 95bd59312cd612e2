//! Writes YOLO's label files.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use pix2seq_wgpu::checkpoint::disk::replace;
use pix2seq_wgpu::{ModelFile, Prediction};

use crate::inputs::EXTENSIONS;
use crate::terminal::{printable, status};

const CLASS_LIST: &str = "classes.txt";
/// Left in a folder that began empty. In any other, a label file may be someone's own work, and is never replaced.
const MARKER: &str = ".pix2seq-wgpu";

pub struct Yolo {
    class_list: PathBuf,
    class_ids: Vec<u32>,
    may_replace: bool,
}

impl Yolo {
    /// Writes the class list.
    pub fn start(folder: &Path, file: &ModelFile) -> Result<Self> {
        if folder.read_dir()?.next().is_none() {
            std::fs::File::create(folder.join(MARKER))?;
        }
        let yolo = Self {
            class_list: folder.join(CLASS_LIST),
            class_ids: file.class_ids(),
            may_replace: folder.join(MARKER).exists(),
        };
        let names = yolo.class_ids.iter().map(|&id| printable(&file.labels().name(id)) + "\n");
        yolo.write(&yolo.class_list, &names.collect::<String>())?;
        Ok(yolo)
    }

    /// `1.txt` for `1.jpg`, as YOLO's tools expect, or `1.jpg.txt` if another file could claim that.
    pub fn save(&self, input: &Path, target: &Path, prediction: &Prediction) -> Result<()> {
        let size = [prediction.width, prediction.height].map(|side| side as f32);
        let mut text = String::new();
        for detection in &prediction.detections {
            let Ok(class) = self.class_ids.binary_search(&detection.class_id) else {
                status(format!(
                    "{}: left out an object of class {}, which has no label",
                    input.display(),
                    detection.class_id
                ));
                continue;
            };
            let [x0, y0, x1, y1] = [0, 1, 2, 3].map(|i| (detection.bounds[i] / size[i % 2]).clamp(0.0, 1.0));
            text += &format!(
                "{class} {:.6} {:.6} {:.6} {:.6}\n",
                (x0 + x1) / 2.0,
                (y0 + y1) / 2.0,
                x1 - x0,
                y1 - y0
            );
        }
        let short = target.with_extension("txt");
        let is_free = owns_its_stem(input) && !short.as_os_str().eq_ignore_ascii_case(&self.class_list);
        self.write(&if is_free { short } else { target.with_added_extension("txt") }, &text)
    }

    fn write(&self, path: &Path, text: &str) -> Result<()> {
        let is_free = self.may_replace || !path.exists() || std::fs::read(path)? == text.as_bytes();
        ensure!(
            is_free,
            "this would overwrite {}, in a folder that had other files first; choose another -o",
            path.display()
        );
        Ok(replace(path, |file| file.write_all(text.as_bytes()))?)
    }
}

/// It goes by the folder rather than by the run, so that shards agree and a stream needs no memory.
fn owns_its_stem(input: &Path) -> bool {
    let spellings = EXTENSIONS.iter().flat_map(|extension| [extension.to_string(), extension.to_uppercase()]);
    let namesakes: Vec<_> =
        spellings.chain([String::new()]).map(|extension| input.with_extension(extension)).collect();
    // Where names ignore case, another spelling is the same file.
    let is_other = |path: &PathBuf| {
        let is_respelled = path.as_os_str().eq_ignore_ascii_case(input)
            && path.canonicalize().ok() == input.canonicalize().ok();
        path.is_file() && !is_respelled
    };
    namesakes.iter().any(|path| path == input) && !namesakes.iter().any(is_other)
}
