use clap::Args;
use poolkeeper_model::names::nearest;

use super::Source;
use super::edit::{Assignment, Edit, Outcome, assignment};
use crate::change::Consent;
use crate::commands::Global;
use crate::error::{Error, Result};

/// Add a host to an inventory, leaving every other byte as it is
///
/// A host that is there already gets the groups and variables that it lacks. With no terminal to
/// ask on, the edit goes ahead.
#[derive(Args)]
pub struct AddHost {
    #[command(flatten)]
    source: Source,
    /// The host's name in the inventory
    host: String,
    /// A group to put it in, which is created if it is missing; repeat for more
    #[arg(long = "group", short, value_name = "GROUP")]
    groups: Vec<String>,
    /// A variable, typed as on an INI host line: 22 is a number, '"22"' is text; repeat for more
    #[arg(long = "var", value_name = "KEY=VALUE", value_parser = assignment)]
    vars: Vec<Assignment>,
    #[command(flatten)]
    consent: Consent,
}

impl AddHost {
    pub fn run(self, global: &Global) -> Result {
        let (host, groups) = (&self.host, Vec::from_iter(self.groups.iter().map(String::as_str)));
        let mut vars = poolkeeper_ansible::Vars::new();
        for Assignment { name, value, .. } in &self.vars {
            if vars.insert(name.clone(), value.clone()).is_some_and(|earlier| earlier != *value) {
                return Err(Error::invalid(format!("--var gives {name} two values; keep one")));
            }
        }
        Edit { source: &self.source, host, consent: self.consent }.run(global, |editor| {
            let before = editor.inventory().clone();
            editor.add_host(host, &groups, &vars)?;
            let created = groups.iter().filter(|group| !before.has_group(group)).map(|group| {
                let near = nearest(group, before.groups());
                let hint = near.map(|near| format!("; did you mean {near}?")).unwrap_or_default();
                format!("there was no group {group}, so it is created{hint}")
            });
            Ok(Outcome {
                notes: created.chain(self.vars.iter().filter_map(Assignment::surprise)).collect(),
                done: format!("Added {host}"),
                needless: format!("{host} is there already"),
            })
        })
    }
}
