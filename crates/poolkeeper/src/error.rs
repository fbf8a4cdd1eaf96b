//! Exit statuses, and errors as the operator sees them.

use std::process::ExitCode;

use console::style;

use crate::output;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    /// Safe to run again.
    Blocked = 3,
    /// Only from `plan --exit-code`.
    Changes = 4,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

pub type Result<T = Exit> = std::result::Result<T, Error>;

#[derive(Debug)]
pub struct Error {
    exit: Exit,
    /// Each says what is wrong, where, and what to do next.
    messages: Vec<String>,
    /// The API server did not answer, or could not reach its etcd.
    is_outage: bool,
}

impl Error {
    fn new(exit: Exit, messages: Vec<String>) -> Self {
        Self { exit, messages, is_outage: false }
    }

    pub fn exit(&self) -> Exit {
        self.exit
    }

    pub fn is_outage(&self) -> bool {
        self.is_outage
    }

    /// With one more thing to say.
    pub fn and(mut self, message: String) -> Self {
        self.messages.push(message);
        self
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(Exit::Failed, vec![message.into()])
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(Exit::Usage, vec![message.into()])
    }

    pub fn blocked(message: impl Into<String>) -> Self {
        Self::new(Exit::Blocked, vec![message.into()])
    }

    pub fn of_input(messages: Vec<String>) -> Self {
        Self::new(Exit::Usage, messages)
    }

    /// Refuses the input if there is anything to say against it.
    pub fn check_input(messages: impl IntoIterator<Item = String>) -> Result<()> {
        let messages: Vec<String> = messages.into_iter().collect();
        if messages.is_empty() { Ok(()) } else { Err(Self::of_input(messages)) }
    }

    pub fn report(&self) -> Exit {
        const MOST_MESSAGES: usize = 20;
        for message in self.messages.iter().take(MOST_MESSAGES) {
            // The lines after the first quote a file or a log, and keep their shape.
            let message = output::inert(message);
            let (first, rest) = message.split_at(message.find('\n').unwrap_or(message.len()));
            let first = format!("{} {first}", style("error:").for_stderr().red().bold());
            output::tell(output::Stream::Progress.wrap(&first, "error: ".len()) + rest);
        }
        if let Some(more @ 1..) = self.messages.len().checked_sub(MOST_MESSAGES) {
            output::tell(format!("and {more} more errors"));
        }
        self.exit
    }

    pub fn text(&self) -> String {
        self.messages.join("\n")
    }
}

impl From<poolkeeper_cluster::Error> for Error {
    fn from(error: poolkeeper_cluster::Error) -> Self {
        match &error {
            poolkeeper_cluster::Error::Kubeconfig(_) => Self::usage(error.to_string()),
            _ if error.is_conflict() => {
                Self::blocked(format!("{error}; run the command again to see a new plan"))
            }
            _ => Self { is_outage: error.is_transient(), ..Self::failed(error.to_string()) },
        }
    }
}

impl From<poolkeeper_model::Failure> for Error {
    fn from(failure: poolkeeper_model::Failure) -> Self {
        let make = if failure.kind.is_blockage() { Self::blocked } else { Self::failed };
        make(failure.message)
    }
}

impl From<poolkeeper_sandbox::Error> for Error {
    fn from(error: poolkeeper_sandbox::Error) -> Self {
        let make = if error.is_usage() { Self::usage } else { Self::failed };
        make(error.to_string())
    }
}
