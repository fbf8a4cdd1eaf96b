//! Adding and removing hosts.

use std::path::Path;

use itertools::Itertools;

use super::draft::{Draft, Step};
use super::verify::{Scope, inline_vars};
use super::{Editor, is_plain_name};
use crate::inventory::error::quoted;
use crate::inventory::graph::{ALL, UNGROUPED};
use crate::inventory::{Error, Inventory, Owner, Vars, Way, pattern};

/// The file and the group (`all` or `ungrouped`) where most hosts have their variables, in an
/// inventory that describes its hosts apart from grouping them.
fn roster(inventory: &Inventory) -> Option<(&Path, &str)> {
    let mentions = inventory.graph.hosts.values().flat_map(|host| &host.mentions);
    let described = mentions.filter(|mention| !mention.block.settings.is_empty());
    let counts = described.counts_by(|mention| {
        matches!(mention.group, ALL | UNGROUPED).then(|| (&*mention.block.file, mention.group))
    });
    let (file, group) = counts.into_iter().max_by_key(|(place, count)| (*count, *place))?.0?;
    Some((file, inventory.graph.group_name(group)))
}

fn is_in(inventory: &Inventory, host: &str, group: &str) -> bool {
    match group {
        "all" => inventory.has_host(host),
        _ => inventory.own_groups_of(host).contains(&group),
    }
}

/// What is wrong with an edit that was to add these variables to the host's.
fn wrong_vars(before: &Inventory, after: &Inventory, host: &str, vars: &Vars) -> Option<String> {
    let mut wanted = inline_vars(before, host);
    wanted.extend(vars.clone());
    (inline_vars(after, host) != wanted).then(|| "not give the host exactly these variables".into())
}

fn add_entries(
    inventory: &Inventory,
    draft: &mut Draft,
    host: &str,
    groups: &[&str],
    vars: &Vars,
) -> Result<(), Error> {
    let none = Vars::new();
    let mut places: Vec<_> = groups.iter().map(|group| (draft.home_of(group), *group)).collect();
    let roster = roster(inventory).and_then(|(file, group)| Some((draft.index_of(file)?, group)));
    if let Some(roster) = roster.filter(|_| !vars.is_empty() || groups.is_empty()) {
        places.retain(|(_, group)| *group != roster.1);
        places.insert(0, roster);
    } else if groups.is_empty() {
        let group = if inventory.graph.groups[ALL].hosts.is_empty() { "ungrouped" } else { "all" };
        places.push((draft.home_of(group), group));
    }
    for (number, (file, group)) in places.into_iter().enumerate() {
        let vars = if number == 0 { vars } else { &none };
        draft.apply(file, Step::AddHost { group, host, vars })?;
    }
    Ok(())
}

/// The variables go in the host's last entry that has any, since that one takes precedence. If that
/// entry is a range, the host gets an entry of its own beside it.
fn set_vars(
    inventory: &Inventory,
    draft: &mut Draft,
    host: &str,
    vars: &Vars,
) -> Result<(), Error> {
    let mentions = inventory.graph.hosts.get(host).map_or(&[][..], |host| &host.mentions);
    let described = mentions.iter().rfind(|mention| !mention.block.settings.is_empty());
    let Some(mention) = described.or(mentions.first()) else { return Ok(()) };
    let Some(file) = draft.index_of(&mention.block.file) else { return Ok(()) };
    if draft.way == Way::Afresh
        || !draft.apply(file, Step::SetHostVars { line: mention.line, host, vars })?
    {
        let group = inventory.graph.group_name(mention.group);
        draft.apply(file, Step::AddHost { group, host, vars })?;
    }
    Ok(())
}

impl Editor {
    fn check_host_name(&self, host: &str) -> Result<(), Error> {
        let problem = if self.inventory.has_group(host) {
            "is a group, so it cannot name a host too; choose another name"
        } else if self.inventory.has_host(host)
            || is_plain_name(host)
            || pattern::is_ipv6(host) && !host.contains('[')
        {
            return Ok(());
        } else {
            "cannot name a host; use one name or address, with no range, and a port as the \
             variable ansible_port"
        };
        Err(self.refusal(format!("{} {problem}", quoted(host))))
    }

    /// A host that exists gets only the groups and variables that it lacks. Missing groups are made.
    pub fn add_host(&mut self, host: &str, groups: &[&str], vars: &Vars) -> Result<(), Error> {
        self.check_host_name(host)?;
        vars.keys().try_for_each(|name| self.check_variable_name(name))?;
        let mut missing: Vec<&str> = Vec::new();
        for group in groups {
            self.check_group_name(group)?;
            if *group == host {
                let cause = format!("{} cannot name both a host and a group", quoted(host));
                return Err(self.refusal(cause));
            } else if !missing.contains(group) && !is_in(&self.inventory, host, group) {
                missing.push(group);
            }
        }
        let is_new = !self.inventory.has_host(host);
        let mut lacking = vars.clone();
        for (name, present) in self.inventory.host_vars(host)? {
            if vars.get(name).is_some_and(|wanted| wanted != present) {
                return Err(self.refusal(format!(
                    "the host {} already has another value for {name}, in the inventory or in \
                     host_vars; change it there, or remove the host first",
                    quoted(host)
                )));
            }
            lacking.shift_remove(name);
        }
        self.together(|editor| {
            if is_new {
                return editor.enter(host, &missing, &lacking);
            } else if !missing.is_empty() {
                editor.enter(host, &missing, &Vars::new())?;
            }
            editor.describe(host, &lacking)
        })
    }

    fn enter(&mut self, host: &str, groups: &[&str], vars: &Vars) -> Result<(), Error> {
        let before = self.inventory.clone();
        self.edit(
            Scope::Host(host),
            &[Way::Prepend, Way::Afresh],
            |inventory, draft| add_entries(inventory, draft, host, groups, vars),
            |after| match groups.iter().chain(&["all"]).find(|group| !is_in(after, host, group)) {
                Some(group) => Some(format!("not put the host in the group {}", quoted(group))),
                None => wrong_vars(&before, after, host, vars),
            },
        )?;
        let is_unasked = |group: &&str| {
            *group != "ungrouped" && !groups.contains(group) && !is_in(&before, host, group)
        };
        for group in self.inventory.own_groups_of(host).into_iter().filter(is_unasked) {
            self.notes.push(format!("a YAML alias also puts {host} in the group {group}"));
        }
        if !before.has_host(host) && before.vars_files.contains_key(&Owner::Host(host.into())) {
            self.notes.push(format!("host_vars already has variables for {host}, which now apply"));
        }
        Ok(())
    }

    fn describe(&mut self, host: &str, vars: &Vars) -> Result<(), Error> {
        if vars.is_empty() {
            return Ok(());
        }
        let before = self.inventory.clone();
        self.edit(
            Scope::Host(host),
            &[Way::Prepend, Way::Afresh],
            |inventory, draft| set_vars(inventory, draft, host, vars),
            |after| wrong_vars(&before, after, host, vars),
        )
    }

    fn check_present(&self, host: &str) -> Result<(), Error> {
        match self.inventory.has_host(host) {
            true => Ok(()),
            false => Err(self.refusal(format!("it has no host named {}", quoted(host)))),
        }
    }

    /// Sets variables in the host's own entry, whatever they were.
    pub fn set_host_vars(&mut self, host: &str, vars: &Vars) -> Result<(), Error> {
        self.check_present(host)?;
        vars.keys().try_for_each(|name| self.check_variable_name(name))?;
        self.describe(host, vars)
    }

    /// From every group, and with its `host_vars`.
    pub fn remove_host(&mut self, host: &str) -> Result<(), Error> {
        self.check_present(host)?;
        self.edit(
            Scope::Host(host),
            &[Way::Unpruned],
            |_, draft| {
                draft.remove_vars_files(&Owner::Host(host.into()));
                draft.apply_everywhere(Step::RemoveHost { host, group: None })
            },
            |after| after.has_host(host).then(|| "leave the host in the inventory".into()),
        )
    }

    /// From these groups only. It keeps its variables, unless no entry of it is left.
    pub fn remove_host_from(&mut self, host: &str, groups: &[&str]) -> Result<(), Error> {
        self.check_present(host)?;
        let before = self.inventory.clone();
        let own = before.own_groups_of(host);
        if groups.contains(&"all") || groups == ["ungrouped"] && own == groups {
            return self.remove_host(host);
        }
        for group in groups.iter().filter(|group| !own.contains(group)) {
            let through = own.iter().find(|own| before.ancestors_of(own).contains(group));
            if let Some(child) = through.filter(|child| !groups.contains(child)) {
                return Err(self.refusal(format!(
                    "{host} is in {group} only through the group {child}; take it out of that one"
                )));
            }
        }
        self.together(|editor| {
            editor.edit(
                Scope::Host(host),
                &[Way::Unpruned],
                |_, draft| {
                    let step = |group| Step::RemoveHost { host, group: Some(group) };
                    groups.iter().try_for_each(|group| draft.apply_everywhere(step(*group)))
                },
                |after| {
                    let group = own.iter().find(|group| is_in(after, host, group) == groups.contains(group) && **group != "ungrouped")?;
                    Some(match groups.contains(group) {
                        true => format!("leave the host in the group {group}"),
                        false => format!("also take the host out of the group {group}, which shares its hosts through a YAML alias"),
                    })
                },
            )?;
            editor.keep_vars(host, &before)
        })
    }

    fn keep_vars(&mut self, host: &str, before: &Inventory) -> Result<(), Error> {
        if !self.inventory.has_host(host) {
            self.notes.push(format!("{host} is in no other group, so it leaves the inventory"));
            return Ok(());
        } else if self.inventory.own_groups_of(host) == ["ungrouped"] {
            self.notes.push(format!("{host} stays in the inventory, in no group"));
        }
        let (left, mut lost) = (inline_vars(&self.inventory, host), inline_vars(before, host));
        lost.retain(|name, value| left.get(name) != Some(value));
        if !lost.is_empty() {
            self.notes.push(format!("the variables of {host} move to another of its entries"));
        }
        self.describe(host, &lost)
    }
}
