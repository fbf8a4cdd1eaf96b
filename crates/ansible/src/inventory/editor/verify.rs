//! Checks that an edit changed only what it should, by comparing the inventory before and after.

use std::collections::HashMap;

use crate::inventory::error::quoted;
use crate::inventory::graph::{ALL, Graph, Group};
use crate::inventory::value::{Block, Resolved, assignments};
use crate::inventory::{Inventory, Vars};

/// What an edit may change.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    Host(&'a str),
    /// Its place among the other groups.
    Group(&'a str),
    GroupVars(&'a str),
}

fn differ<'a>(
    old: impl IntoIterator<Item = &'a Block>,
    new: impl IntoIterator<Item = &'a Block>,
) -> bool {
    assignments(old).collect::<Resolved>() != assignments(new).collect::<Resolved>()
}

/// The first thing outside the scope that differs, as in "it would ...".
pub fn side_effect(before: &Inventory, after: &Inventory, scope: Scope) -> Option<String> {
    let is_target = |name: &str| matches!(scope, Scope::Host(host) if host == name);
    let (old, new) = (&*before.graph, &*after.graph);
    for (name, host) in old.hosts.iter().filter(|(name, _)| !is_target(name)) {
        match new.hosts.get(name) {
            None => return Some(format!("also remove the host {}", quoted(name))),
            Some(other) if differ(host.vars(), other.vars()) => {
                return Some(format!("also change the variables of the host {}", quoted(name)));
            }
            Some(_) => {}
        }
    }
    if let Some(name) = new.hosts.keys().find(|name| !is_target(name) && !before.has_host(name)) {
        return Some(format!("also add the host {}", quoted(name)));
    }
    let is_moved = |name: &str| matches!(scope, Scope::Group(group) if group == name);
    let absent = Group { priority: 1, ..Group::default() };
    for name in old.groups.keys().chain(new.groups.keys().filter(|name| !before.has_group(name))) {
        let [was, is] = [old, new].map(|graph| graph.groups.get(name).unwrap_or(&absent));
        let hosts = |graph: &'_ Graph, group: &Group| -> Vec<String> {
            let names = group.hosts.iter().map(|host| graph.host_name(*host));
            names.filter(|name| !is_target(name)).map(str::to_owned).collect()
        };
        let children = |graph: &'_ Graph, group: &Group| -> Vec<String> {
            let names = group.children.keys().map(|child| graph.group_name(*child));
            names.filter(|name| !is_moved(name)).map(str::to_owned).collect()
        };
        let may_change_vars = matches!(scope, Scope::GroupVars(group) if group == name)
            || is_moved(name) && !after.has_group(name)
            // A host's variables go to a group of its name.
            || is_target(name) && before.hosts_in(name).iter().all(|host| is_target(host));
        let part = if hosts(old, was) != hosts(new, is) {
            "other hosts"
        } else if may_change_vars {
            continue;
        } else if was.priority != is.priority || differ(&was.vars, &is.vars) {
            "variables"
        } else if name != old.group_name(ALL) && children(old, was) != children(new, is) {
            "children"
        } else {
            continue;
        };
        return Some(format!("also change the {part} of the group {}", quoted(name)));
    }
    shared_file(after)
}

/// A changed file that is read under another name too.
fn shared_file(after: &Inventory) -> Option<String> {
    let mut first_of = HashMap::new();
    for file in after.files.all() {
        let Some(identity) = file.identity else { continue };
        let first = first_of.entry(identity).or_insert(file);
        if first.text.body != file.text.body {
            let (one, other) = (first.path.display(), file.path.display());
            return Some(format!("change both {one} and {other}, which are one file"));
        }
    }
    None
}

/// The variables that the inventory's own files give the host.
pub fn inline_vars(inventory: &Inventory, host: &str) -> Vars {
    let blocks = inventory.graph.hosts.get(host).into_iter().flat_map(|host| host.vars());
    assignments(blocks).map(|(name, value)| (name.to_owned(), value.clone())).collect()
}
