//! The files under `-o`. They mirror the inputs' folders and names, so no two collide and no input is replaced.

use std::collections::{HashMap, HashSet};
use std::io::{BufWriter, Write};
use std::path::{Component, Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use pix2seq_wgpu::checkpoint::disk::replace;
use pix2seq_wgpu::image::codecs::jpeg::JpegEncoder;
use pix2seq_wgpu::image::{DynamicImage, ImageFormat, RgbImage};
use pix2seq_wgpu::{Detection, Prediction};

use crate::inputs::{Inputs, is_candidate};
use crate::terminal::{printable, status};

const CLASS_LIST: &str = "classes";
const JPEG_QUALITY: u8 = 92;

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
fn safe_name(text: &str) -> String {
    text.chars().take(40).map(|c| if c.is_alphanumeric() { c } else { '_' }).collect()
}

pub struct Destination {
    folder: PathBuf,
    mirror: Mirror,
    /// Files that were named as inputs, and whatever they link to.
    files: HashSet<PathBuf>,
    is_stream: bool,
    /// For recent folders, the lower-case stems that more than one picture would claim.
    shared_stems: Mutex<HashMap<PathBuf, HashSet<String>>>,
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
        Ok(Self { folder, mirror, files, is_stream: inputs.is_stream(), shared_stems: Mutex::default() })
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

    /// `1.txt` for `1.jpg`, as YOLO's tools expect, or `1.jpg.txt` if there is also a `1.png`.
    pub fn save_yolo(&self, input: &Path, prediction: &Prediction, class_ids: &[u32]) -> Result<()> {
        let target = self.target(input)?;
        let stem = lower_stem(input);
        let is_list = stem == CLASS_LIST && target.parent() == Some(&self.folder);
        let path = if is_list || self.is_shared(input, &stem) {
            target.with_added_extension("txt")
        } else {
            target.with_extension("txt")
        };
        let size = [prediction.width, prediction.height].map(|side| side as f32);
        let mut text = String::new();
        for detection in &prediction.detections {
            let Ok(class) = class_ids.binary_search(&detection.class_id) else {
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
        Ok(replace(&path, |file| file.write_all(text.as_bytes()))?)
    }

    pub fn save_class_list(&self, names: impl Iterator<Item = String>) -> Result<()> {
        let text: String = names.map(|name| printable(&name) + "\n").collect();
        Ok(replace(&self.folder.join(CLASS_LIST).with_extension("txt"), |file| {
            file.write_all(text.as_bytes())
        })?)
    }

    /// It goes by the folder's listing rather than by the run's order, so that shards agree.
    fn is_shared(&self, input: &Path, stem: &str) -> bool {
        let folder = input.parent().unwrap_or(Path::new("")).join(".");
        let mut known = self.shared_stems.lock().expect("nothing panics under this lock");
        if known.len() > 64 {
            known.clear();
        }
        let list = |folder: &PathBuf| {
            let (mut seen, mut shared) = (HashSet::new(), HashSet::new());
            for path in folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
                if path.is_file() && is_candidate(&path) {
                    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
                    shared.extend(
                        HashSet::from([lower_stem(&path), name])
                            .into_iter()
                            .filter(|claim| !seen.insert(claim.clone())),
                    );
                }
            }
            shared
        };
        known.entry(folder).or_insert_with_key(list).contains(stem)
    }
}

fn lower_stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// In the format that the name promises, or else in the input's own.
pub fn save_picture(path: &Path, picture: &RgbImage, original: ImageFormat) -> Result<()> {
    let format = ImageFormat::from_path(path).ok().filter(ImageFormat::writing_enabled).unwrap_or(original);
    Ok(replace(path, |file| {
        let mut out = BufWriter::new(file);
        let written = match format {
            ImageFormat::Jpeg => {
                picture.write_with_encoder(JpegEncoder::new_with_quality(&mut out, JPEG_QUALITY))
            }
            other => picture.write_to(&mut out, other),
        };
        written.map_err(std::io::Error::other)?;
        out.flush()
    })?)
}

/// Saves each object as `PICTURE.crops/RANK-LABEL`, replacing an earlier run's crops.
pub fn save_crops(
    target: &Path,
    picture: &DynamicImage,
    detections: &[Detection],
    original: ImageFormat,
) -> Result<()> {
    let folder = target.with_added_extension("crops");
    let is_crop = |name: &str| {
        name.split_once('-').is_some_and(|(rank, _)| rank.len() >= 3 && rank.parse::<u32>().is_ok())
    };
    for stale in folder
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| is_crop(&entry.file_name().to_string_lossy()))
    {
        std::fs::remove_file(stale.path())
            .with_context(|| format!("cannot replace {}", stale.path().display()))?;
    }
    let extension = if original == ImageFormat::Jpeg { "jpg" } else { "png" };
    for (rank, detection) in (1..).zip(detections) {
        let [x0, y0, x1, y1] = detection.bounds;
        let (x, y) = ((x0 as u32).min(picture.width() - 1), (y0 as u32).min(picture.height() - 1));
        let crop = picture.crop_imm(
            x,
            y,
            (x1.ceil() as u32).saturating_sub(x).max(1),
            (y1.ceil() as u32).saturating_sub(y).max(1),
        );
        save_picture(
            &folder.join(format!("{rank:03}-{}.{extension}", safe_name(&detection.label))),
            &crop.into_rgb8(),
            original,
        )?;
    }
    Ok(())
}
