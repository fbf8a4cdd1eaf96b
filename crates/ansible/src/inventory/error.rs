use std::fmt;
use std::path::{Path, PathBuf};

/// Why an inventory cannot be read, edited or saved.
#[derive(Clone, Debug)]
pub struct Error {
    pub(super) kind: Kind,
    file: PathBuf,
    line: Option<usize>,
    cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// The files or the request are wrong.
    Input,
    /// A YAML anchor is missing, or defined twice.
    Anchor,
    Conflict,
    Write,
}

impl Error {
    pub(super) fn new(kind: Kind, file: &Path, cause: impl Into<String>) -> Self {
        Self { kind, file: file.into(), line: None, cause: cause.into() }
    }

    pub(super) fn input(file: &Path, cause: impl Into<String>) -> Self {
        Self::new(Kind::Input, file, cause)
    }

    pub(super) fn unreadable(file: &Path, error: &std::io::Error) -> Self {
        Self::input(file, format!("cannot read it: {error}; check the path and its permissions"))
    }

    pub(super) fn cause(&self) -> &str {
        &self.cause
    }

    /// Someone else saved a file after it was read. Nothing of theirs was overwritten.
    pub fn is_conflict(&self) -> bool {
        self.kind == Kind::Conflict
    }

    /// The edit was sound, but could not be stored.
    pub fn is_failed_write(&self) -> bool {
        self.kind == Kind::Write
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:", self.file.display())?;
        if let Some(line) = self.line {
            write!(f, "{line}:")?;
        }
        write!(f, " {}", self.cause)
    }
}

impl std::error::Error for Error {}

/// An error in a file whose name the caller knows.
#[derive(Clone, Debug)]
pub(super) struct Fault {
    pub kind: Kind,
    pub line: usize,
    pub cause: String,
}

impl Fault {
    pub fn at(line: usize, cause: impl Into<String>) -> Self {
        Self { kind: Kind::Input, line, cause: cause.into() }
    }

    pub fn in_file(self, file: &Path) -> Error {
        Error {
            line: Some(self.line).filter(|line| *line > 0),
            ..Error::new(self.kind, file, self.cause)
        }
    }
}

/// A name from a file, short enough for a message.
pub(super) fn quoted(name: &str) -> String {
    const LONGEST: usize = 80;
    match name.char_indices().nth(LONGEST) {
        Some((cut, _)) => format!("{:?}...", &name[..cut]),
        None => format!("{name:?}"),
    }
}
