//! The `poolkeeper` command.

mod change;
mod commands;
mod error;
mod files;
mod output;
mod session;

use std::process::ExitCode;

use clap::Parser;

use crate::commands::{Cli, DynamicInventory};
use crate::error::Exit;

fn main() -> ExitCode {
    let runtime = match tokio::runtime::Runtime::new() {
        Ok(runtime) => runtime,
        Err(error) => {
            return error::Error::failed(format!("cannot start: {error}")).report().into();
        }
    };
    let result = match DynamicInventory::is_meant() {
        true => runtime.block_on(DynamicInventory::parse().run()),
        false => runtime.block_on(Cli::parse().run()),
    };
    let exit: Exit = result.unwrap_or_else(|error| error.report());
    // A name look-up that hangs must not keep the command from ending.
    runtime.shutdown_timeout(std::time::Duration::from_millis(200));
    exit.into()
}
