use kube::core::Status;
use poolkeeper_model::Failure;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The kubeconfig cannot be used.
    #[error("{0}")]
    Kubeconfig(String),
    #[error(
        "cannot reach the API server at {server}: {cause}; check the address and your VPN or \
         tunnel, and try: kubectl get --raw /readyz; if the control plane is down, run: poolkeeper doctor"
    )]
    Unreachable { server: String, cause: String },
    #[error("the API server refused to {doing}: {}{}", .status.message, advice(.status))]
    Refused { doing: String, status: Box<Status> },
    /// The object is not the one, or not in the state, that the change was meant for.
    #[error("{0} was changed or deleted by someone else meanwhile")]
    Changed(String),
    /// The cluster lacks something, or answered with something, that poolkeeper cannot work with.
    #[error("{0}")]
    Unusable(String),
}

fn advice(status: &Status) -> &'static str {
    match status.code {
        401 => {
            "; check that the kubeconfig's credentials are for this cluster and have not expired"
        }
        403 if status.message.contains("cannot") => "; use a kubeconfig with cluster-admin rights",
        _ => "",
    }
}

impl Error {
    /// The HTTP status of a refusal.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { status, .. } => Some(status.code),
            _ => None,
        }
    }

    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::Changed(_)) || self.code() == Some(409)
    }

    /// The API server's own words in a refusal, which are all that tells some causes apart.
    pub(crate) fn server_message(&self) -> &str {
        match self {
            Self::Refused { status, .. } => &status.message,
            _ => "",
        }
    }

    /// Whether an admission webhook said no.
    pub(crate) fn is_webhooks_denial(&self) -> bool {
        self.server_message().contains("admission webhook")
    }

    /// Whether the same request may well succeed soon.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable { .. })
            || self.is_conflict()
            || matches!(self.code(), Some(429 | 500..))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let make = if error.is_transient() { Failure::try_later } else { Failure::refused };
        make(error.to_string())
    }
}

/// The innermost cause: the layers above it only name HTTP libraries.
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

/// Turns "not found" and "not allowed" into `None`, for what only ever makes a drain more lenient.
pub(crate) fn if_readable<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.code() == Some(403) => Ok(None),
        other => if_found(other),
    }
}

/// Turns "not found" into `None`.
pub(crate) fn if_found<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.code() == Some(404) => Ok(None),
        other => other.map(Some),
    }
}
