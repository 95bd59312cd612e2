//! Writes a dataset's folder.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use super::config::{self, Config};
use super::labels_folder;
use super::namesakes::Namesakes;
use super::numbering::{CLASS_LIST, Numbering, class_list, read_class_list};
use super::rows::{self, Rows};
use crate::dataset::record::file_name;
use crate::dataset::{ClassMap, Contents};
use crate::error::ensure;
use crate::files::{Outputs, resolved};
use crate::picture::has_common_extension;
use crate::{Error, Prediction, Result, Task};

/// Ultralytics finds labels only beside their pictures, or in a `labels` beside `images`. For pictures that lie
/// elsewhere, this folder has that layout, made of links.
const LINKED: &str = ".linked";

/// A folder of YOLO labels that mirrors a folder of pictures, with its `classes.txt` and `data.yaml`.
/// Labels that the user made or corrected are kept, and the folder's class numbers never change.
pub struct Yolo {
    outputs: Arc<Outputs>,
    folder: PathBuf,
    real_folder: PathBuf,
    /// The folder of pictures that it was first made for.
    pictures: PathBuf,
    /// The folder that this run's names start from.
    root: PathBuf,
    /// Whether Ultralytics finds the labels of `pictures` without links.
    is_found: bool,
    can_link: AtomicBool,
    numbering: Numbering,
    rows: Rows,
    namesakes: Mutex<Namesakes>,
}

/// Keeping a file is what a folder that people work in is for, so it is only a remark.
fn remark(written: Result<()>) -> Result<Option<Error>> {
    match written {
        Err(kept @ Error::Kept { .. }) => Ok(Some(kept)),
        written => written.map(|()| None),
    }
}

impl Yolo {
    /// The folder of pictures that an existing folder of labels mirrors. With that for their root, the labels of a
    /// few new pictures go where a run over all would put them.
    pub fn pictures_of(folder: &Path) -> Option<PathBuf> {
        let path = Some(folder.join(config::NAME)).filter(|path| path.is_file())?;
        Some(resolved(&folder.join(Config::open(&path).ok()?.pictures?))).filter(|pictures| pictures.is_dir())
    }

    /// Refuses tasks whose results do not fit one file of rows.
    pub fn check_tasks(tasks: &[Task]) -> Result<()> {
        let has_both = tasks.contains(&Task::Segment) && tasks.contains(&Task::Keypoints);
        ensure!(!has_both, Options, "YOLO's labels hold masks or keypoints, but not both");
        ensure!(!tasks.contains(&Task::Caption), Options, "YOLO's labels cannot hold captions");
        Ok(())
    }

    /// Settles the class numbers, and writes the two lists. `root` is that of the [`Mirror`](crate::files::Mirror) that
    /// names the pictures. It also returns an [`Error::Kept`] for each list that stays as the user left it.
    pub fn start(
        outputs: Arc<Outputs>,
        folder: &Path,
        root: &Path,
        contents: &Contents,
        map: &ClassMap,
    ) -> Result<(Self, Vec<Error>)> {
        Self::check_tasks(&contents.tasks)?;
        let (rows, kind, pose) = match (contents.has(Task::Segment), contents.keypoints) {
            (true, _) => (Rows::Polygons, "polygons", None),
            (false, 0) => (Rows::Boxes, "boxes", None),
            (false, points) => (Rows::Poses(points), "poses", Some([points, 3])),
        };
        let [list, yaml] = [CLASS_LIST, config::NAME].map(|name| folder.join(name));
        if !outputs.overwrites() && yaml.is_file() {
            let (known, path) = (Config::open(&yaml)?, yaml.display());
            ensure!(
                known.pose == pose,
                Dataset,
                "{path} is for rows with other keypoints than these; use another folder"
            );
            let known = known.rows.as_deref().unwrap_or(kind);
            ensure!(
                known == kind,
                Dataset,
                "{path} is for {known}, and these are {kind}; use another folder"
            );
        }
        let numbering = Numbering::settle(&outputs, folder, contents, map)?;

        let (real_folder, pictures) =
            (resolved(folder), Self::pictures_of(folder).unwrap_or_else(|| root.to_owned()));
        let from_folder =
            |path: &Path| match pathdiff::diff_paths(path, &real_folder).filter(|way| way.is_relative()) {
                Some(way) if way == Path::new("") => ".".to_owned(),
                Some(way) => file_name(&way),
                None => path.to_string_lossy().into_owned(),
            };
        let is_found = labels_folder(&pictures) == real_folder;
        let needs_links = !is_found || contents.frames || !root.starts_with(&pictures);
        let linked = (needs_links || folder.join(LINKED).exists()).then(|| format!("{LINKED}/images"));
        let config = Config {
            names: numbering.names.clone(),
            val: is_found.then(|| from_folder(&pictures)).into_iter().chain(linked).collect(),
            pose,
            flipped: pose.and_then(|_| flipped(contents)).unwrap_or_default(),
            pictures: Some(from_folder(&pictures)),
            rows: Some(kind.to_owned()),
            path: None,
        };
        let mut kept = Vec::from_iter(remark(outputs.write(&yaml, &[config.to_yaml().as_bytes()]))?);
        if !list.is_file() || read_class_list(&list)? != numbering.names {
            kept.extend(remark(outputs.write(&list, &[class_list(&numbering.names).as_bytes()]))?);
        }
        let (folder, can_link, namesakes) = (folder.to_owned(), AtomicBool::new(true), Mutex::default());
        // Ultralytics refuses a `data.yaml` that names a folder which is not there.
        if needs_links {
            std::fs::create_dir_all(real_folder.join(LINKED).join("images")).map_err(Error::io(&folder))?;
        }
        Ok((
            Self {
                outputs,
                folder,
                real_folder,
                pictures,
                root: root.to_owned(),
                is_found,
                can_link,
                numbering,
                rows,
                namesakes,
            },
            kept,
        ))
    }

    /// Tells it of pictures that may not be on this machine, so that it can keep their labels apart all the same.
    pub fn expect<'a>(&self, pictures: impl IntoIterator<Item = &'a Path>) {
        let mut namesakes = self.namesakes();
        pictures.into_iter().for_each(|picture| namesakes.add(picture));
    }

    /// Writes the labels of the picture at `path`, whose path from the root is `name`: as `1.txt` for `1.jpg`, or as
    /// `1.jpg.txt` if another file could claim that. It returns remarks, such as [`Error::Kept`].
    pub fn save(&self, path: &Path, name: &Path, prediction: &Prediction) -> Result<Vec<Error>> {
        let (mut text, mut remarks) = (String::new(), vec![]);
        for detection in &prediction.detections {
            let (id, size) = (detection.class_id, [prediction.width, prediction.height]);
            match self.numbering.numbers.get(&id) {
                Some(&class) => text += &rows::spell(class, detection, size, self.rows),
                None => remarks.push(Error::Dataset(format!(
                    "{}: left out an object of class {id}, which has no label",
                    path.display()
                ))),
            }
        }
        // A picture within the folder that the labels mirror has one place, whatever this run's root.
        let whole = [self.root.join(name), resolved(path)];
        let inside = whole
            .iter()
            .skip(name.starts_with("_root").into())
            .find_map(|whole| whole.strip_prefix(&self.pictures).ok());
        let (name, real, images) =
            (inside.unwrap_or(name), &whole[1], self.real_folder.join(LINKED).join("images"));
        // A picture that already has the short name keeps it, and its corrections, when a namesake arrives.
        let is_short = !name.with_extension("txt").as_os_str().eq_ignore_ascii_case(CLASS_LIST)
            && (self.namesakes().owns_its_stem(path) || resolved(&images.join(name)) == *real);
        let label = if is_short { name.with_extension("txt") } else { name.with_added_extension("txt") };
        let link = images.join(&label).with_extension(
            name.extension().filter(|_| has_common_extension(name)).unwrap_or("jpg".as_ref()),
        );

        for owner in
            [self.pictures.join(name), link.clone()].iter().filter(|owner| *owner != real && owner.is_file())
        {
            let is_same =
                || resolved(owner) == *real || std::fs::read(owner).ok() == std::fs::read(path).ok();
            ensure!(
                self.outputs.overwrites() || is_same(),
                Dataset,
                "{} is for another picture, {}; use another folder, or a root that holds both",
                self.folder.join(&label).display(),
                resolved(owner).display()
            );
        }
        remarks.extend(remark(self.outputs.write(&self.folder.join(&label), &[text.as_bytes()]))?);
        // A video's frames are saved beside their labels, where Ultralytics does not look.
        let is_direct = self.is_found && inside.is_some() && resolved(&self.pictures.join(name)) == *real;
        remarks.extend((is_direct && !is_short).then(|| {
            Error::Dataset(format!(
                "Ultralytics will not find {}; give {} a name that no other file shares, with a usual extension",
                self.folder.join(&label).display(),
                path.display()
            ))
        }));
        if !is_direct && self.can_link.load(Relaxed) {
            let linked = make_link(&link, real).and_then(|()| {
                make_link(&images.with_file_name("labels").join(&label), &self.real_folder.join(&label))
            });
            remarks.extend(linked.err().filter(|_| self.can_link.swap(false, Relaxed)).map(|cause| {
                Error::Dataset(format!(
                    "cannot make links in {} ({cause}), so Ultralytics will not find these labels; \
                     it needs none for a `labels` folder beside `images`",
                    self.folder.display()
                ))
            }));
        }
        Ok(remarks)
    }

    fn namesakes(&self) -> MutexGuard<'_, Namesakes> {
        self.namesakes.lock().expect("nothing panics while it is held")
    }
}

/// Each point's partner on the other side, if the points are named for left and right.
fn flipped(contents: &Contents) -> Option<Vec<usize>> {
    let names = &contents.classes.iter().find(|label| label.keypoints.len() == contents.keypoints)?.keypoints;
    let partner = |name: &String| {
        let other =
            if name.contains("left") { name.replace("left", "right") } else { name.replace("right", "left") };
        names.iter().position(|name| *name == other)
    };
    names.iter().map(partner).collect::<Option<Vec<_>>>().filter(|order| !order.is_sorted())
}

/// The link is relative, so that it survives moving the folder that holds both ends. A file in its place stays.
fn make_link(link: &Path, target: &Path) -> io::Result<()> {
    #[cfg(unix)]
    use std::os::unix::fs::symlink;
    #[cfg(windows)]
    use std::os::windows::fs::symlink_file as symlink;

    let folder = link.parent().unwrap_or(link);
    let way = pathdiff::diff_paths(target, folder).unwrap_or_else(|| target.to_owned());
    match symlink(&way, link) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => std::fs::create_dir_all(folder)?,
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => match link.read_link() {
            Ok(earlier) if earlier != way => std::fs::remove_file(link)?,
            _ => return Ok(()),
        },
        made => return made,
    }
    symlink(&way, link).or_else(|error| if link.is_symlink() { Ok(()) } else { Err(error) })
}
