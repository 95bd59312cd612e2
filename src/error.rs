use std::io;
use std::path::{Path, PathBuf};

/// Why a call failed. Each message is fit to show to a user, and is one line unless it quotes a shader compiler.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read or written.
    #[error("{}: {cause}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system reported.
        #[source]
        cause: io::Error,
    },
    /// A picture is damaged, too large, or in an unsupported format.
    #[error("{0}")]
    Picture(String),
    /// A video or a stream is damaged or cannot be reached, or ffmpeg is missing or failed.
    #[error("{0}")]
    Video(String),
    /// A model, checkpoint, config or label file is damaged or unsupported.
    #[error("{0}")]
    Model(String),
    /// Annotations, results or a dataset's folder are malformed, or do not fit each other.
    #[error("{0}")]
    Dataset(String),
    /// An output was not written, because it would replace a file that this program did not write, or that has been
    /// edited since.
    #[error("kept {}, which {}", path.display(), if *edited { "has changed since it was written" } else { "this program did not write" })]
    Kept {
        /// The file that is there.
        path: PathBuf,
        /// Whether this program wrote it and it was edited afterwards.
        edited: bool,
    },
    /// An option is out of range, or does not apply to this model.
    #[error("{0}")]
    Options(String),
    /// A published model could not be fetched.
    #[error("{0}")]
    Download(String),
    /// The GPU asked for is absent, or cannot run this model.
    #[error("{0}")]
    Device(String),
    /// The work does not fit in the GPU's memory.
    #[error("too little GPU memory ({0}); try a smaller batch, f16, a smaller model or the CPU")]
    OutOfMemory(String),
    /// The GPU was reset or removed. Open the device again to continue.
    #[error("the GPU was lost ({0}); run again, with a smaller batch or on the CPU if it recurs")]
    DeviceLost(String),
    /// The model's outputs held an infinity or a NaN.
    #[error("the model's outputs are not finite; try f32, or check its weights")]
    NonFinite,
    /// Training diverged.
    #[error("{0}")]
    Training(String),
}

/// The result of any call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// For `map_err`: attaches the path to an I/O error.
    pub(crate) fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }

    /// For `map_err`: names the file that a model or dataset error came from.
    pub(crate) fn within(path: &Path) -> impl FnOnce(Self) -> Self {
        move |error| match error {
            Self::Model(cause) => Self::Model(format!("{}: {cause}", path.display())),
            Self::Dataset(cause) => Self::Dataset(format!("{}: {cause}", path.display())),
            other => other,
        }
    }
}

/// Returns the given kind of [`Error`], with a formatted message, unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::$kind(format!($($message)+)));
        }
    };
}
pub(crate) use ensure;
