use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use super::{Global, command_line};
use crate::error::{Error, Result};
use crate::output::file::write_atomically;

/// Write a man page for each command
///
/// With ~/.local/share/man/man1 as the folder, `man poolkeeper-pool-roll` finds them.
#[derive(Args)]
pub struct Man {
    /// The folder, which is made if need be
    dir: PathBuf,
}

impl Man {
    pub fn run(self, global: &Global) -> Result {
        let mut files = Vec::new();
        for command in command_line::documented() {
            let source = concat!("poolkeeper ", env!("CARGO_PKG_VERSION"));
            let (page, mut text) = (clap_mangen::Man::new(command).source(source), Vec::new());
            page.render(&mut text).map_err(|error| Error::failed(error.to_string()))?;
            let path = self.dir.join(page.get_filename());
            write_atomically(&path, &String::from_utf8_lossy(&text), true)?;
            files.push(path.display().to_string());
        }
        let told = || format!("Wrote {} pages to {}.", files.len(), self.dir.display());
        global.output.print(&json!({"files": files}), told)
    }
}
