//! The `poolkeeper` command.

mod change;
mod commands;
mod error;
mod global;
mod output;
#[cfg(test)]
mod reference;

use std::process::ExitCode;

use crate::commands::{Cli, DynamicInventory, command_line};
use crate::error::Exit;

fn main() -> ExitCode {
    let runtime = match tokio::runtime::Runtime::new() {
        Ok(runtime) => runtime,
        Err(error) => {
            return output::report(&error::Error::failed(format!("cannot start: {error}"))).into();
        }
    };
    let result = match DynamicInventory::is_meant() {
        true => runtime.block_on(command_line::parse::<DynamicInventory>().run()),
        false => runtime.block_on(command_line::parse::<Cli>().run()),
    };
    let result = result.and_then(|exit| output::check_delivery().map(|()| exit));
    let exit: Exit = result.unwrap_or_else(|error| output::report(&error));
    // A name look-up that hangs must not keep the command from ending.
    runtime.shutdown_timeout(std::time::Duration::from_millis(200));
    exit.into()
}
