use std::fmt;
use std::path::{Path, PathBuf};

/// Why an inventory cannot be read, edited or saved.
#[derive(Clone, Debug)]
pub struct Error {
    file: PathBuf,
    pub(super) fault: Fault,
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
    pub(super) fn unreadable(file: &Path, error: &std::io::Error) -> Self {
        Fault::new(format!("cannot read it: {error}"), "check the path and its permissions")
            .in_file(file)
    }

    /// Someone else saved a file after it was read. Nothing of theirs was overwritten.
    pub fn is_conflict(&self) -> bool {
        self.fault.kind == Kind::Conflict
    }

    /// The edit was sound, but could not be stored.
    pub fn is_failed_write(&self) -> bool {
        self.fault.kind == Kind::Write
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:", self.file.display())?;
        if self.fault.line > 0 {
            write!(f, "{}:", self.fault.line)?;
        }
        write!(f, " {}", self.fault)
    }
}

impl std::error::Error for Error {}

/// An error in a value, or in a file whose name the caller knows.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub(super) kind: Kind,
    /// Zero where it is about the whole file.
    pub(super) line: usize,
    pub(super) cause: String,
    pub(super) remedy: Option<&'static str>,
}

impl Fault {
    pub(super) fn new(cause: impl Into<String>, remedy: &'static str) -> Self {
        Self { remedy: Some(remedy), ..Self::plain(cause) }
    }

    /// One that has no remedy to offer.
    pub(super) fn plain(cause: impl Into<String>) -> Self {
        Self { kind: Kind::Input, line: 0, cause: cause.into(), remedy: None }
    }

    pub(super) fn at(self, line: usize) -> Self {
        Self { line, ..self }
    }

    pub(super) fn in_file(self, file: &Path) -> Error {
        Error { file: file.into(), fault: self }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        self.remedy.map_or(Ok(()), |remedy| write!(f, "; {remedy}"))
    }
}

impl std::error::Error for Fault {}

/// A name from a file, short enough for a message.
pub(super) fn quoted(name: &str) -> String {
    const LONGEST: usize = 80;
    match name.char_indices().nth(LONGEST) {
        Some((cut, _)) => format!("{:?}...", &name[..cut]),
        None => format!("{name:?}"),
    }
}
