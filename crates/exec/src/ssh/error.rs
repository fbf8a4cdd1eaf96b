use poolkeeper_model::Failure;

/// Names the host, says what went wrong, and gives the next thing to try.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct SshError {
    pub kind: SshErrorKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SshErrorKind {
    /// Nothing answered, or no login came of it. No script was sent.
    Unreachable,
    /// The host did not accept the user or the key.
    Denied,
    /// The host showed a key other than its own.
    HostKey,
    /// The fault is on this side: a bad address, a missing `ssh`, a file that cannot be written.
    Unusable,
    /// A script was sent and its end was not seen, so it may have done any part of its work.
    Interrupted,
}

impl SshError {
    pub(super) fn new(kind: SshErrorKind, message: String) -> Self {
        Self { kind, message }
    }
}

impl From<SshError> for Failure {
    fn from(error: SshError) -> Self {
        match error.kind {
            SshErrorKind::Unreachable => Self::try_later(error.message),
            SshErrorKind::Interrupted => Self::unknown(error.message),
            SshErrorKind::Denied | SshErrorKind::HostKey | SshErrorKind::Unusable => {
                Self::refused(error.message)
            }
        }
    }
}
