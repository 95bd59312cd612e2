//! Runs the binary as a user would, in a scratch folder, with no way to any real server or cache.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use super::fixture;

/// A loopback port that nothing listens on.
pub const NOWHERE: &str = "http://127.0.0.1:1";

pub struct Scratch {
    folder: TempDir,
    pub bucket: String,
}

pub struct Ran {
    pub succeeded: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Scratch {
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), bucket: NOWHERE.to_owned() }
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, bytes).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }

    /// Copies a shapes scene here under another name.
    pub fn scene(&self, scene: &str, name: impl AsRef<Path>) -> PathBuf {
        self.write(name, std::fs::read(fixture(&format!("shapes/scenes/{scene}.png"))).unwrap())
    }

    pub fn copy_folder(&self, from: &str, to: &str) -> PathBuf {
        for name in self.files(fixture(from).to_str().unwrap()) {
            self.write(Path::new(to).join(&name), std::fs::read(fixture(from).join(name)).unwrap());
        }
        self.path(to)
    }

    /// Every file under a folder, sorted, with forward slashes.
    pub fn files(&self, folder: &str) -> Vec<String> {
        let root = self.path(folder);
        let entries = walkdir::WalkDir::new(&root)
            .sort_by_file_name()
            .into_iter()
            .flatten()
            .filter(|entry| entry.file_type().is_file());
        entries
            .map(|entry| entry.path().strip_prefix(&root).unwrap().to_string_lossy().replace('\\', "/"))
            .collect()
    }

    /// Those files that are neither hidden nor in a hidden folder.
    pub fn visible(&self, folder: &str) -> Vec<String> {
        self.files(folder)
            .into_iter()
            .filter(|name| !name.split('/').any(|part| part.starts_with('.')))
            .collect()
    }

    /// The name and the bytes of each visible file.
    pub fn contents(&self, folder: &str) -> Vec<(String, Vec<u8>)> {
        let read = |name: String| (name.clone(), self.read(&format!("{folder}/{name}")));
        self.visible(folder).into_iter().map(read).collect()
    }

    /// A scratch folder with this many of the scenes, as `in/0/0.png`, `in/1/1.png` and so on in three folders.
    pub fn with_scenes(count: usize) -> Self {
        let scratch = Self::new();
        for index in 0..count {
            scratch.scene(&format!("{:02}", index % 24 + 1), format!("in/{}/{index}.png", index % 3));
        }
        scratch
    }

    /// Starts `run` with the shapes model on the CPU, with its stdout piped.
    pub fn start_shapes(&self, arguments: &str) -> Child {
        let mut command = self.command(&format!("run --model shapes --device cpu {arguments}"));
        command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap()
    }

    /// Kills such a run once it has printed its first line.
    pub fn kill_shapes(&self, arguments: &str) {
        let mut child = self.start_shapes(arguments);
        let mut output = BufReader::new(child.stdout.take().unwrap());
        assert!(output.read_line(&mut String::new()).unwrap() > 0);
        child.kill().unwrap();
        child.wait().unwrap();
    }

    /// `arguments` are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_pix2seq-wgpu"));
        command.args(arguments.split_whitespace()).current_dir(self.path("")).stdin(Stdio::null());
        command
            .env("PIX2SEQ_BUCKET_URL", &self.bucket)
            .env("PIX2SEQ_CACHE_DIR", self.path("cache"))
            .env("NO_PROXY", "127.0.0.1");
        command.env("HF_ENDPOINT", &self.bucket).env("HF_HOME", self.path("hub"));
        for name in ["HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN", "HF_TOKEN_PATH"] {
            command.env_remove(name);
        }
        command
    }

    pub fn run(&self, arguments: &str) -> Ran {
        finish(&mut self.command(arguments))
    }

    /// `run` with the shapes model on the CPU.
    pub fn shapes(&self, arguments: &str) -> Ran {
        self.run(&format!("run --model shapes --device cpu {arguments}"))
    }
}

pub fn finish(command: &mut Command) -> Ran {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(!stderr.contains("panicked"), "{stderr}");
    Ran { succeeded: output.status.success(), stdout, stderr }
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert!(self.succeeded, "{}", self.stderr);
        self
    }

    pub fn lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok().stdout).unwrap()
    }

    /// It succeeded, and said this.
    #[track_caller]
    pub fn said(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "{words:?} is not in {}", self.stderr);
        self.ok()
    }

    /// It failed, with one line of error that has all of `words`.
    #[track_caller]
    pub fn refused(self, words: &[&str]) -> Self {
        let errors: Vec<_> = self.stderr.lines().filter(|line| line.starts_with("error: ")).collect();
        assert!(!self.succeeded && errors.len() == 1, "{}", self.stderr);
        assert!(words.iter().all(|word| errors[0].contains(word)), "{words:?} are not all in {}", errors[0]);
        self
    }
}
