use clap::{Args, ValueEnum};
use poolkeeper_files::{pools, site};

use super::Global;
use crate::error::Result;

/// Print the JSON Schema of the site file or the pools file, for an editor
///
/// Save it, and begin the YAML file with the line: # yaml-language-server: $schema=PATH
#[derive(Args)]
pub struct Schema {
    /// Which file
    #[arg(value_enum, ignore_case = true)]
    file: File,
}

#[derive(Clone, Copy, ValueEnum)]
enum File {
    Site,
    #[value(alias = "pool", alias = "nodepool")]
    Pools,
}

impl Schema {
    pub fn run(self, global: &Global) -> Result {
        let schema = match self.file {
            File::Site => site::schema(),
            File::Pools => pools::schema(),
        };
        global.output.print(&schema, || format!("{schema:#}"))
    }
}
