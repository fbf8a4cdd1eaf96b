//! Groups and hosts in a YAML document.

use std::path::Path;
use std::sync::Arc;

use super::Document;
use super::tree::{Entry, Node};
use crate::inventory::error::{Fault, quoted};
use crate::inventory::graph::{Graph, Listed};
use crate::inventory::value::{Block, Setting};

struct Reader<'a> {
    file: &'a Arc<Path>,
    graph: &'a mut Graph,
}

pub fn apply(document: &Document, file: &Arc<Path>, graph: &mut Graph) -> Result<(), Fault> {
    let mut reader = Reader { file, graph };
    for entry in document.root.iter().flat_map(|root| root.entries().into_values()) {
        reader.group(entry)?;
    }
    Ok(())
}

fn name_in<'a>(key: &'a Node, what: &str) -> Result<&'a str, Fault> {
    key.text().filter(|name| !name.is_empty()).ok_or_else(|| {
        let cause = format!("a {what}'s name must be text, not {}", key.value());
        Fault::new(cause, "quote it").at(key.line)
    })
}

impl Reader<'_> {
    fn block(&self, settings: Arc<[Setting]>) -> Block {
        Block { file: self.file.clone(), settings }
    }

    fn group(&mut self, entry: &Entry) -> Result<(), Fault> {
        if !entry.value.is_map() && !entry.value.is_null() {
            let text = format!(
                "{} is skipped: a group is a map with hosts, children or vars",
                quoted(&entry.name())
            );
            self.graph.warn(self.file, entry.key.line, text);
            return Ok(());
        }
        let name = name_in(&entry.key, "group")?;
        let group = self.graph.add_group(name);
        for (key, Entry { key: place, value }) in entry.value.entries() {
            let of_group = || format!("the {key} of the group {}", quoted(name));
            // One name in place of a map stands for a map with that key.
            match (&*key, value.text()) {
                _ if value.is_null() => {}
                ("hosts" | "children" | "vars", None) if !value.is_map() => {
                    let cause = format!("{} must be a map, not a list or a number", of_group());
                    let remedy = "write each as `name:`, with no dash";
                    return Err(Fault::new(cause, remedy).at(place.line));
                }
                ("vars", None) => {
                    self.graph.set_group_vars(group, self.block(value.settings(of_group)?))?;
                }
                ("vars", Some(name)) => {
                    let only = Setting { name: name.into(), value: ().into(), line: value.line };
                    self.graph.set_group_vars(group, self.block([only].into()))?;
                }
                ("hosts", None) => {
                    for host in value.entries().into_values() {
                        self.hosts(group, &host.key, Some(&host.value))?;
                    }
                }
                ("hosts", Some(_)) => self.hosts(group, value, None)?,
                ("children", None) => {
                    for child in value.entries().into_values() {
                        self.group(child)?;
                        self.adopt(group, &child.key)?;
                    }
                }
                ("children", Some(_)) => {
                    self.graph.add_group(name_in(value, "group")?);
                    self.adopt(group, value)?;
                }
                _ => {
                    let text = format!(
                        "{} in the group {} is skipped: a group has only hosts, children and vars",
                        quoted(&key),
                        quoted(name)
                    );
                    self.graph.warn(self.file, place.line, text);
                }
            }
        }
        Ok(())
    }

    fn hosts(&mut self, group: usize, key: &Node, vars: Option<&Node>) -> Result<(), Fault> {
        let pattern = name_in(key, "host")?;
        let what = || format!("the variables of the host {}", quoted(pattern));
        let settings = vars.map(|vars| vars.settings(what)).transpose()?.unwrap_or_default();
        self.graph.add_hosts(pattern, Listed { group, line: key.line, block: self.block(settings) })
    }

    /// A child that was skipped must be known from elsewhere, as a group or even as a host.
    fn adopt(&mut self, parent: usize, key: &Node) -> Result<(), Fault> {
        let name = name_in(key, "group")?;
        if let Some(child) = self.graph.groups.get_index_of(name) {
            self.graph.add_child(parent, child, self.file, key.line);
            Ok(())
        } else if self.graph.hosts.contains_key(name) {
            self.hosts(parent, key, None)
        } else {
            let cause = format!("the child {} is not a group", quoted(name));
            let remedy = "give it a map with hosts, children or vars, or nothing";
            Err(Fault::new(cause, remedy).at(key.line))
        }
    }
}
