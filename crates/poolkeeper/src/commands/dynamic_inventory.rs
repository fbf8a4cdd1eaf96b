//! The binary as an inventory script, which Ansible calls with `--list` or `--host NAME`.

use std::ffi::OsStr;

use clap::{ArgGroup, Parser};
use poolkeeper_ops::dynamic_inventory::listing;
use serde_json::{Value, json};

use super::Global;
use crate::error::Result;
use crate::output::Format;

/// Print the cluster's Nodes as an Ansible inventory, with a group for each pool
///
/// Give this program to Ansible: ansible-inventory -i "$(command -v poolkeeper)" --graph
#[derive(Parser)]
#[command(name = "poolkeeper", max_term_width = 100, group = ArgGroup::new("question").required(true))]
pub struct DynamicInventory {
    /// Every group and host
    #[arg(long, group = "question")]
    list: bool,
    /// One host's variables
    #[arg(long, group = "question", value_name = "NAME")]
    host: Option<String>,
    #[command(flatten)]
    global: Global,
}

impl DynamicInventory {
    /// Whether the command line is for this, and not for one of the commands.
    pub fn is_meant() -> bool {
        let asks = |word: &OsStr| word == "--list" || word == "--host";
        std::env::args_os().nth(1).is_some_and(|first| asks(&first)) || Self::try_parse().is_ok()
    }

    pub async fn run(self) -> Result {
        let mut listing = listing(&self.global.session().await?.snapshot);
        let answer = match &self.host {
            // Ansible expects no error for a host that is unknown.
            Some(host) => listing["_meta"]["hostvars"].get_mut(host).map_or(json!({}), Value::take),
            None => listing,
        };
        let format = if self.global.output == Format::Yaml { Format::Yaml } else { Format::Json };
        format.print(&answer, String::new)
    }
}
