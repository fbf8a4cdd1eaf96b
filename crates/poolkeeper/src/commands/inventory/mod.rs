mod add_host;
mod edit;
mod join;
mod list;
mod remove_host;

use std::path::PathBuf;

use clap::{Args, Subcommand};
use poolkeeper_ansible::{Dialect, Inventory};

use super::Global;
use crate::error::Result;
use crate::output::{self, Stream};

#[derive(Subcommand)]
pub enum Command {
    #[command(visible_alias = "ls")]
    List(list::List),
    AddHost(add_host::AddHost),
    RemoveHost(remove_host::RemoveHost),
    Join(join::Join),
}

impl Command {
    pub async fn run(self, global: &Global) -> Result {
        match self {
            Self::List(command) => command.run(global),
            Self::AddHost(command) => command.run(global),
            Self::RemoveHost(command) => command.run(global),
            Self::Join(command) => command.run(global).await,
        }
    }
}

#[derive(Args)]
struct Source {
    /// An INI, YAML or JSON file, or a folder of them [default: the site's inventory]
    #[arg(long, short, value_name = "PATH")]
    inventory: Option<PathBuf>,
}

impl Source {
    fn locate(&self, global: &Global) -> Result<(PathBuf, Dialect)> {
        if let Some(path) = &self.inventory {
            return Ok((path.clone(), Dialect::Ansible));
        }
        let site = global.site()?;
        let is_kubespray = !site.kubespray_inventories().is_empty();
        Ok((site.inventory()?, if is_kubespray { Dialect::Kubespray } else { Dialect::Ansible }))
    }
}

fn remark(kind: &str, text: &str) {
    let head = Stream::Progress.style().yellow().bold().apply_to(format!("{kind}:"));
    output::tell(Stream::Progress.wrap(&format!("{head} {}", output::inert(text)), kind.len() + 2));
}

fn warn_about(inventory: &Inventory) {
    const MOST_WARNINGS: usize = 20;
    let warnings = inventory.warnings();
    warnings.iter().take(MOST_WARNINGS).for_each(|warning| remark("warning", warning));
    if let Some(more @ 1..) = warnings.len().checked_sub(MOST_WARNINGS) {
        output::tell(format!("and {more} more warnings"));
    }
}
