use clap::Args;
use poolkeeper_ansible::Inventory;
use poolkeeper_model::names::{nearest, suggest};

use super::Source;
use super::edit::{Assignment, Edit, Outcome, assignment};
use crate::change::Consent;
use crate::commands::Global;
use crate::error::{Error, Result};

/// Remove a host from an inventory, leaving every other byte as it is
///
/// Only files change: the machine and its Node stay. With no terminal to ask on, the edit goes
/// ahead.
#[derive(Args)]
pub struct RemoveHost {
    #[command(flatten)]
    source: Source,
    /// The host's name in the inventory
    host: String,
    /// Take it out of this group only; repeat for more [default: every group, and its host_vars]
    #[arg(long = "group", short, value_name = "GROUP")]
    groups: Vec<String>,
    /// Refuse unless the host has this value; repeat for more
    #[arg(long = "var", value_name = "KEY=VALUE", value_parser = assignment)]
    vars: Vec<Assignment>,
    #[command(flatten)]
    consent: Consent,
}

impl RemoveHost {
    pub fn run(self, global: &Global) -> Result {
        let (host, groups) = (&self.host, Vec::from_iter(self.groups.iter().map(String::as_str)));
        Edit { source: &self.source, host, consent: self.consent }.run(global, |editor| {
            self.check(editor.inventory())?;
            let (removed, from) = match groups[..] {
                [] => (editor.remove_host(host), String::new()),
                _ => {
                    (editor.remove_host_from(host, &groups), format!(" from {}", groups.join(", ")))
                }
            };
            removed?;
            Ok(Outcome {
                notes: Vec::new(),
                done: format!("Removed {host}{from}"),
                needless: format!("{host} is not in {}", groups.join(" or ")),
            })
        })
    }

    fn check(&self, inventory: &Inventory) -> Result<()> {
        let host = &self.host;
        if !inventory.has_host(host) {
            let remedy = match nearest(host, inventory.hosts()) {
                Some(near) => format!("did you mean {near:?}?"),
                None => "`poolkeeper inventory list -o table` shows its hosts".into(),
            };
            return Err(Error::invalid(format!("the inventory has no host {host:?}; {remedy}")));
        }
        let unknown = self.groups.iter().filter(|group| !inventory.has_group(group)).map(|group| {
            format!("the inventory has no group {group:?}; {}", suggest(group, inventory.groups()))
        });
        let vars = inventory.vars_with(host, &[])?;
        let unlike = self.vars.iter().filter(|var| vars.get(&var.name) != Some(&var.value));
        let unlike = unlike.map(|Assignment { name, .. }| {
            format!(
                "{host} does not have that value for {name}; check that it is the host you mean"
            )
        });
        Error::check_input(unknown.chain(unlike))
    }
}
