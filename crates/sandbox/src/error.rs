use std::io;
use std::path::{Path, PathBuf};

use poolkeeper_model::names::shell_word;

/// Why the sandbox could not do what was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("there is no sandbox in {}; start one with `{}`", dir.display(), up_command(dir))]
    NotASandbox { dir: PathBuf },

    /// `reason` is empty, or lines that tell why it stopped.
    #[error(
        "the sandbox in {} is not running; start it afresh with `{}`{reason}",
        dir.display(),
        up_command(dir)
    )]
    NotRunning { dir: PathBuf, reason: String },

    #[error(
        "{} is not a sandbox's, and will not be replaced; choose another folder for the sandbox",
        path.display()
    )]
    Occupied { path: PathBuf },

    /// An option or a machine's name is wrong.
    #[error("{0}")]
    Input(String),

    #[error(
        "there is no pinned {program} for {} on {}; put one in a folder, and name that with \
         --binaries or $POOLKEEPER_SANDBOX_BIN",
        std::env::consts::OS,
        std::env::consts::ARCH
    )]
    Unpinned { program: &'static str },

    #[error("{name} {problem}\n{log_tail}")]
    Component { name: &'static str, problem: String, log_tail: String },

    /// What the daemon reported, or what became of it.
    #[error("{0}")]
    Daemon(String),

    #[error(
        "the sandbox in {} did not answer: {cause}; its logs are in {}",
        dir.display(),
        logs.display()
    )]
    NoAnswer { dir: PathBuf, logs: PathBuf, cause: String },

    #[error("cannot {action} {}: {cause}", path.display())]
    File { action: &'static str, path: PathBuf, cause: io::Error },

    #[error(
        "cannot download {package}: {cause}; check the network and $HTTPS_PROXY, or name a conda \
         mirror in $CONDA_CHANNEL_ALIAS"
    )]
    Download { package: String, cause: String },

    #[error(
        "the download of {package} has the SHA-256 {found}, not the pinned {expected}; check any \
         proxy or mirror in between"
    )]
    Checksum { package: String, expected: &'static str, found: String },

    #[error("cannot unpack {package} in {}: {cause}", cache.display())]
    Unpack { package: String, cache: PathBuf, cause: String },
}

impl Error {
    /// Whether the caller's input was wrong, so that trying again unchanged cannot help.
    pub fn is_usage(&self) -> bool {
        matches!(self, Self::NotASandbox { .. } | Self::Occupied { .. } | Self::Input(_))
    }

    /// For `map_err` on a file operation.
    pub(crate) fn file(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { action, path: path.to_owned(), cause }
    }
}

fn up_command(dir: &Path) -> String {
    format!("poolkeeper sandbox up {}", shell_word(&dir.to_string_lossy()))
}

/// Whether the error says that nothing is at the path.
pub(crate) fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

/// An error with its causes, which HTTP clients keep out of their own message.
pub(crate) fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
