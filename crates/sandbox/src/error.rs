use std::io;
use std::path::{Path, PathBuf};

/// Why the sandbox could not do what was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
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
    /// For `map_err` on a file operation.
    pub(crate) fn file(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { action, path: path.to_owned(), cause }
    }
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
