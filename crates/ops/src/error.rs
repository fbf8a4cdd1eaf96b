//! Why an operation did not happen. The command line and the server each map the kind to a status.

use derive_more::Display;
use poolkeeper_model::Failure;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The request is wrong, and would be wrong again.
    Invalid,
    /// Something stands in the way. It is safe to ask again.
    Blocked,
    /// The API server did not answer, or could not reach its etcd.
    Outage,
    Failed,
}

#[derive(Debug, Display)]
#[display("{}", messages.join("\n"))]
pub struct Error {
    pub kind: ErrorKind,
    /// Each says what is wrong, where, and what to do next.
    pub messages: Vec<String>,
}

impl Error {
    fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, messages: vec![message.into()] }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub fn blocked(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Blocked, message)
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    /// Refuses the input if there is anything to say against it.
    pub fn check_input(messages: impl IntoIterator<Item = String>) -> Result<()> {
        let messages = Vec::from_iter(messages);
        if messages.is_empty() { Ok(()) } else { Err(Self { kind: ErrorKind::Invalid, messages }) }
    }

    pub fn is_outage(&self) -> bool {
        self.kind == ErrorKind::Outage
    }

    /// With one more thing to say.
    pub fn and(mut self, message: String) -> Self {
        self.messages.push(message);
        self
    }
}

impl From<poolkeeper_cluster::Error> for Error {
    fn from(error: poolkeeper_cluster::Error) -> Self {
        match &error {
            poolkeeper_cluster::Error::Kubeconfig(_) => Self::invalid(error.to_string()),
            _ if error.is_conflict() => {
                Self::blocked(format!("{error}; run the command again to see a new plan"))
            }
            _ if error.is_transient() => Self::new(ErrorKind::Outage, error.to_string()),
            _ => Self::failed(error.to_string()),
        }
    }
}

impl From<poolkeeper_files::Error> for Error {
    fn from(error: poolkeeper_files::Error) -> Self {
        Self { kind: ErrorKind::Invalid, messages: error.0 }
    }
}

impl From<poolkeeper_ansible::Error> for Error {
    fn from(error: poolkeeper_ansible::Error) -> Self {
        match error.to_string() {
            text if error.is_conflict() => Self::blocked(text),
            text if error.is_failed_write() => Self::failed(text),
            text => Self::invalid(text),
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let kind = if failure.kind.is_blockage() { ErrorKind::Blocked } else { ErrorKind::Failed };
        Self::new(kind, failure.message)
    }
}
