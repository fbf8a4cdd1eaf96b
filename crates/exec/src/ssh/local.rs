use std::io::ErrorKind::UnexpectedEof;
use std::time::Duration;

use super::shell::Shell;
use crate::{Output, ProcessError, Program, Script};

/// Runs a script on this machine, as [`Session::follow`](super::Session::follow) does on a host.
pub async fn run_here(
    script: &Script,
    limit: Duration,
    mut listener: impl FnMut(&str, &str) + Send,
) -> Result<Output, ProcessError> {
    let program = "sh".to_owned();
    let mut shell = Shell::start(Program::new(&program).arg("-s")).await?;
    match tokio::time::timeout(limit, shell.run(script, &mut listener)).await {
        Ok(Some(output)) => Ok(output),
        Ok(None) => Err(ProcessError::Read { program, cause: UnexpectedEof.into() }),
        Err(_) => Err(ProcessError::TimedOut { program, limit }),
    }
}
