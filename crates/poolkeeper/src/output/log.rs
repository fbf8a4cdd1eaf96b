//! Where the progress that the libraries report goes.

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt;
use tracing_subscriber::prelude::*;

/// Other projects' crates are left out, since what they log has not been checked for secrets.
fn ours() -> Targets {
    Targets::new().with_target("poolkeeper", LevelFilter::INFO)
}

/// For a command: each message as a plain line.
pub fn to_terminal() {
    let lines = fmt::layer().without_time().with_level(false).with_target(false);
    let lines = lines.log_internal_errors(false).with_writer(std::io::stderr);
    _ = tracing_subscriber::registry().with(lines).with(ours()).try_init();
}

/// For the server: a JSON object on each line.
pub fn as_json() {
    let lines = fmt::layer().json().flatten_event(true).with_target(false);
    let lines = lines.with_writer(std::io::stderr);
    _ = tracing_subscriber::registry().with(lines).with(ours()).try_init();
}
