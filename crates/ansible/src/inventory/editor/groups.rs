//! Adding and removing groups, and setting their variables.

use std::sync::Arc;

use serde_json::Value;

use super::Editor;
use super::draft::{Draft, Step};
use super::verify::Scope;
use crate::inventory::error::quoted;
use crate::inventory::files::{File, VarsFile};
use crate::inventory::text::Text;
use crate::inventory::value::Block;
use crate::inventory::{Error, Inventory, Owner, Way};

/// The file for a group's new variables, where `group_vars` has a folder for the group.
const IN_FOLDER: &str = "poolkeeper.yml";

fn defines(block: &Block, name: &str) -> bool {
    block.settings.iter().any(|setting| setting.name == name)
}

/// The index of the file that takes the group's new variables, which is made if need be.
fn file_for(inventory: &Inventory, draft: &mut Draft, group: &str) -> usize {
    let owner = Owner::Group(group.into());
    let top = match inventory.vars_files.get(&owner).and_then(|files| files.first()) {
        Some(first) => first.top.clone(),
        None => draft.files.folder.join("group_vars").join(format!("{group}.yml")),
    };
    let path = if top.is_dir() { top.join(IN_FOLDER) } else { top.clone() };
    let vars = &mut draft.files.vars;
    vars.iter().position(|file| file.path == path).unwrap_or_else(|| {
        let read = File::of_vars(&path, None, Text::default());
        vars.push(Arc::new(VarsFile { owner, top, path, read }));
        vars.len() - 1
    })
}

fn set_var(
    inventory: &Inventory,
    draft: &mut Draft,
    group: &str,
    name: &str,
    value: Option<&Value>,
) -> Result<(), Error> {
    let in_use = inventory.vars_files.get(&Owner::Group(group.into())).into_iter().flatten();
    let files =
        in_use.filter(|file| file.read.as_ref().is_ok_and(|(_, block)| defines(block, name)));
    let files: Vec<usize> = files
        .filter_map(|file| draft.files.vars.iter().position(|other| other.path == file.path))
        .collect();
    let inline = inventory.graph.groups.get(group).into_iter().flat_map(|group| &group.vars);
    let inline = inline
        .filter(|block| defines(block, name))
        .filter_map(|block| draft.index_of(&block.file))
        .next_back();
    let step = Step::SetVar { group, name, value };
    match (value, files.last(), inline) {
        (None, ..) => {
            for index in files.into_iter().rev() {
                draft.set_in_file(index, name, None)?;
                if draft.files.vars[index].file().is_some_and(|file| file.text.body.is_empty()) {
                    draft.files.vars.remove(index);
                }
            }
            draft.apply_everywhere(step)
        }
        (_, Some(index), _) => draft.set_in_file(*index, name, value),
        (_, None, Some(index)) => draft.apply(index, step).map(drop),
        (_, None, None) => {
            let index = file_for(inventory, draft, group);
            draft.set_in_file(index, name, value)
        }
    }
}

impl Editor {
    /// Declares the group, as a child of each parent. Parents are declared where they are missing.
    pub fn add_group(&mut self, group: &str, parents: &[&str]) -> Result<(), Error> {
        parents.iter().chain([&group]).try_for_each(|name| self.check_group_name(name))?;
        let above = self.inventory.ancestors_of(group);
        let is_new = |parent: &&str| *parent != "all" && !above.contains(parent);
        let parents: Vec<&str> = parents.iter().copied().filter(is_new).collect();
        if self.inventory.has_group(group) && parents.is_empty() {
            return Ok(());
        } else if let Some(host) = self.inventory.hosts_in(group).first() {
            return Err(self.refusal(format!(
                "making {group} a child of {} would change its hosts, such as {host}; edit it by hand",
                parents.join(" and ")
            )));
        }
        self.edit(
            Scope::Group(group),
            &[Way::Prepend, Way::Afresh],
            |_, draft| {
                for parent in &parents {
                    draft.add_child(parent, group)?;
                }
                if parents.is_empty() {
                    draft.apply(draft.home_of(group), Step::Declare { group })?;
                }
                Ok(())
            },
            |after| {
                let above = after.ancestors_of(group);
                let missing =
                    parents.iter().chain(&["all"]).find(|parent| !above.contains(parent))?;
                Some(format!("not make {group} a child of {missing}"))
            },
        )
    }

    /// An empty group: its sections, its mentions as a child, and its `group_vars`.
    pub fn remove_group(&mut self, group: &str) -> Result<(), Error> {
        let refuse = |problem| Err(self.refusal(format!("{} {problem}", quoted(group))));
        let Some(found) = self.inventory.graph.groups.get(group) else {
            return refuse("is not a group of this inventory");
        };
        if ["all", "ungrouped"].contains(&group) {
            return refuse("is a group of every inventory");
        } else if !found.hosts.is_empty() {
            return refuse("still has hosts; remove them first");
        } else if !found.children.is_empty() {
            return refuse("still has children; remove them first");
        }
        self.edit(
            Scope::Group(group),
            &[Way::Unpruned],
            |_, draft| {
                draft.remove_vars_files(&Owner::Group(group.into()));
                draft.apply_everywhere(Step::RemoveGroup { group })
            },
            |after| after.has_group(group).then(|| "leave the group in the inventory".into()),
        )
    }

    /// Sets a variable where it is defined now, or else in `group_vars`. `None` removes it.
    pub fn set_group_var(
        &mut self,
        group: &str,
        name: &str,
        value: Option<&Value>,
    ) -> Result<(), Error> {
        if !super::is_plain_name(group) {
            return Err(self.refusal(format!("{} cannot name a file in group_vars", quoted(group))));
        }
        self.check_variable_name(name)?;
        let mut wanted = self.inventory.group_vars(group)?;
        let old = match value {
            Some(value) => wanted.insert(name.into(), value.clone()),
            None => wanted.shift_remove(name),
        };
        if old.as_ref() == value {
            return Ok(());
        }
        self.edit(
            Scope::GroupVars(group),
            &[Way::Prepend],
            |inventory, draft| set_var(inventory, draft, group, name, value),
            |after| {
                let is_exact = after.group_vars(group).is_ok_and(|vars| vars == wanted);
                (!is_exact)
                    .then(|| format!("not change {name}, and only that, in the group {group}"))
            },
        )
    }
}
