//! Changes to a YAML inventory. Each returns the splices of one step, or none if it has none to make.

use serde_json::Value;

use super::Document;
use super::render::New;
use super::tree::{Entry, Node, Shape};
use crate::inventory::text::{Splice, Text};
use crate::inventory::{Fit, Vars, Way, pattern};

pub struct Edit<'a> {
    pub text: &'a Text,
    pub document: &'a Document,
    pub way: Way,
}

fn written<'a>(map: &'a Node, key: &str) -> Option<&'a Entry> {
    map.written().iter().rfind(|entry| entry.key.text() == Some(key))
}

fn inside<'a>(group: &'a Entry, key: &str) -> impl DoubleEndedIterator<Item = &'a Entry> + use<'a> {
    group.value.get(key).map(|part| part.value.entries()).unwrap_or_default().into_values()
}

impl<'a> Edit<'a> {
    /// Every declaration of a group, in the order in which Ansible meets them.
    fn declarations(&self) -> Vec<&'a Entry> {
        let top = self.document.root.iter().flat_map(|root| root.entries().into_values());
        let (mut found, mut ahead) = (Vec::new(), top.rev().collect::<Vec<_>>());
        while let Some(group) = ahead.pop() {
            found.push(group);
            ahead.extend(inside(group, "children").rev());
        }
        found
    }

    fn declarations_of(&self, group: &str) -> Vec<&'a Entry> {
        self.declarations().into_iter().filter(|entry| entry.key.text() == Some(group)).collect()
    }

    pub fn fit(&self, group: &str) -> Fit {
        let has_hosts =
            |group: &Entry| group.value.get("hosts").is_some_and(|hosts| !hosts.value.is_falsy());
        let fit = |group| if has_hosts(group) { Fit::HasHosts } else { Fit::Declares };
        self.declarations_of(group).into_iter().map(fit).max().unwrap_or(Fit::Nothing)
    }

    /// The last declaration with some of this part, or else the fullest and shallowest.
    fn home(&self, group: &str, part: &str) -> Option<&'a Entry> {
        self.declarations_of(group).into_iter().max_by_key(|entry| {
            let part = entry.value.get(part).map(|part| !part.value.is_falsy());
            let depth =
                if part == Some(true) { 0 } else { self.text.indent(entry.key.start).len() };
            (part, !entry.value.is_falsy(), std::cmp::Reverse(depth))
        })
    }

    /// Follows the keys as far as they exist, and adds the rest.
    fn add_below(&self, mut holder: Option<&'a Entry>, mut new: New) -> Option<Vec<Splice>> {
        while let Some((key, keys)) = new.keys.split_first() {
            let map = holder.map(|holder| &*holder.value).or(self.document.root.as_deref());
            let Some(entry) = map.and_then(|map| written(map, key)) else {
                return self.put(holder, new);
            };
            holder = Some(entry);
            new.keys = keys;
        }
        None
    }

    /// Adds `keys` to the group, declaring it where the file has its other groups.
    fn add_to(&self, group: &str, keys: &[&str], value: Option<&Value>) -> Option<Vec<Splice>> {
        let home = self.home(group, keys.first().copied().unwrap_or_default());
        if let Some(home) = home.filter(|_| self.way != Way::Afresh) {
            return self.add_below(Some(home), New { keys, value });
        }
        let top = |name| self.document.root.as_deref().and_then(|root| written(root, name));
        let all_children = top("all").and_then(|all| written(&all.value, "children"));
        let is_below_all = match home {
            Some(_) => top(group).is_some(),
            None => all_children.is_some_and(|children| !children.value.is_falsy()),
        };
        let above: &[&str] =
            if is_below_all && group != "all" { &["all", "children"] } else { &[] };
        self.add_below(None, New { keys: &[above, &[group], keys].concat(), value })
    }

    pub fn add_host(&self, group: &str, host: &str, vars: &Vars) -> Option<Vec<Splice>> {
        // An alias may have brought it here with another group.
        let has_it = |home| inside(home, "hosts").any(|entry| entry.key.text() == Some(host));
        if vars.is_empty() && self.home(group, "hosts").is_some_and(has_it) {
            return None;
        }
        let vars = (!vars.is_empty()).then(|| Value::Object(vars.clone()));
        self.add_to(group, &["hosts", host], vars.as_ref())
    }

    /// In the entry on the line of this number, if it is the host's alone.
    pub fn set_host_vars(&self, line: usize, host: &str, vars: &Vars) -> Option<Vec<Splice>> {
        let mut hosts = self.declarations().into_iter().flat_map(|group| inside(group, "hosts"));
        let entry =
            hosts.find(|entry| entry.key.line == line && pattern::is_only(&entry.name(), host))?;
        vars.iter().find_map(|(name, value)| self.set(Some(entry), name, Some(value)))
    }

    pub fn remove_host(&self, host: &str, group: Option<&str>) -> Option<Vec<Splice>> {
        let groups = group.map_or_else(|| self.declarations(), |group| self.declarations_of(group));
        groups.into_iter().find_map(|group| {
            let hosts = &group.value.get("hosts")?.value;
            if let Some(single) = hosts.text() {
                let others =
                    pattern::covers(single, host).then(|| pattern::without(single, host))?;
                let (hosts, style) = (hosts.target(), self.style(None));
                let others = others.into_iter().map(|other| (other, Value::Null)).collect();
                return Some(vec![Splice(hosts.start..hosts.end, style.inline(&others, true))]);
            }
            let entry =
                inside(group, "hosts").find(|entry| pattern::covers(&entry.name(), host))?;
            match &pattern::without(&entry.name(), host)[..] {
                [] => self.take(&entry.key),
                others => self.rekey(entry, others),
            }
        })
    }

    pub fn declare(&self, group: &str) -> Option<Vec<Splice>> {
        self.add_to(group, &[], None)
    }

    pub fn add_child(&self, parent: &str, child: &str) -> Option<Vec<Splice>> {
        self.add_to(parent, &["children", child], None)
    }

    pub fn remove_group(&self, group: &str) -> Option<Vec<Splice>> {
        if let Some(declaration) = self.declarations_of(group).first() {
            return self.take(&declaration.key);
        }
        let mut children =
            self.declarations().into_iter().filter_map(|parent| parent.value.get("children"));
        let single = children.find(|children| children.value.text() == Some(group))?.value.target();
        Some(vec![Splice(single.start..single.end, "{}".into())])
    }

    /// Changes or removes a variable that the file has.
    pub fn set_var(&self, group: &str, name: &str, value: Option<&Value>) -> Option<Vec<Splice>> {
        let declarations = self.declarations_of(group).into_iter();
        let mut vars = declarations.filter_map(|declaration| declaration.value.get("vars"));
        self.set(Some(vars.rfind(|vars| vars.value.get(name).is_some())?), name, value)
    }

    /// In a file of variables.
    pub fn set_top_var(&self, name: &str, value: Option<&Value>) -> Option<Vec<Splice>> {
        let root = self.document.root.as_deref();
        if let Some(root @ Node { shape: Shape::Scalar(_) | Shape::List(_), .. }) = root
            && root.start < root.end
        {
            return value.map(|_| vec![Splice::delete(root.start..root.end)]);
        }
        self.set(None, name, value)
    }
}
