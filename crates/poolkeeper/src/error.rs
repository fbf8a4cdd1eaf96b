//! Exit statuses, and errors as the operator sees them.

use std::process::ExitCode;

use console::style;
pub use poolkeeper_ops::Error;
use poolkeeper_ops::{ErrorKind, Plan};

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

impl Exit {
    /// For a plan that is only shown, or whose run has done all that it could.
    pub fn of_plan(plan: &Plan) -> Self {
        if plan.is_blocked() || plan.is_at_gate() { Self::Blocked } else { Self::Done }
    }
}

pub fn report(error: &Error) -> Exit {
    const MOST_MESSAGES: usize = 20;
    for message in error.messages.iter().take(MOST_MESSAGES) {
        // The lines after the first quote a file or a log, and keep their shape.
        let message = output::inert(message);
        let (first, rest) = message.split_at(message.find('\n').unwrap_or(message.len()));
        let first = format!("{} {first}", style("error:").for_stderr().red().bold());
        output::tell(output::Stream::Progress.wrap(&first, "error: ".len()) + rest);
    }
    if let Some(more @ 1..) = error.messages.len().checked_sub(MOST_MESSAGES) {
        output::tell(format!("and {more} more errors"));
    }
    match error.kind {
        ErrorKind::Invalid => Exit::Usage,
        ErrorKind::Blocked => Exit::Blocked,
        ErrorKind::Outage | ErrorKind::Failed => Exit::Failed,
    }
}

pub fn of_sandbox(error: poolkeeper_sandbox::Error) -> Error {
    let make = if error.is_usage() { Error::invalid } else { Error::failed };
    make(error.to_string())
}
