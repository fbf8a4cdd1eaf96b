//! Hosts and groups, built up by Ansible's rules.

use std::path::Path;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use serde_json::Value;

use super::error::{Error, Fault, quoted};
use super::pattern;
use super::value::{Block, Setting};

pub const ALL: usize = 0;
pub const UNGROUPED: usize = 1;

const PRIORITY: &str = "ansible_group_priority";
const MOST_MENTIONS: usize = 1_000_000;
/// Ansible's own listing runs out of stack not far beyond.
const DEEPEST: usize = 900;

/// Groups and hosts refer to each other by their index here.
#[derive(Debug)]
pub struct Graph {
    pub groups: IndexMap<String, Group>,
    pub hosts: IndexMap<String, Host>,
    pub warnings: Vec<String>,
    /// The warnings about names that are both a host and a group.
    pub name_clashes: Vec<String>,
    mentions: usize,
}

#[derive(Debug, Default)]
pub struct Group {
    pub hosts: Vec<usize>,
    /// Each with the file and line that made it a child.
    pub children: IndexMap<usize, (Arc<Path>, usize)>,
    pub parents: Vec<usize>,
    pub vars: Vec<Block>,
    pub depth: usize,
    pub priority: i64,
}

#[derive(Debug, Default)]
pub struct Host {
    /// Those that list it themselves.
    pub groups: Vec<usize>,
    pub mentions: Vec<Listed>,
    pub port: Option<Block>,
}

/// A host's entry in a group.
#[derive(Clone, Debug)]
pub struct Listed {
    pub group: usize,
    pub line: usize,
    pub block: Block,
}

impl Host {
    pub fn vars(&self) -> impl Iterator<Item = &Block> {
        self.port.iter().chain(self.mentions.iter().map(|mention| &mention.block))
    }
}

/// As Python's `int`.
fn priority(value: &Value) -> Option<i64> {
    match value {
        Value::Bool(truth) => Some(i64::from(*truth)),
        Value::Number(number) => number.as_i64().or(number.as_f64().map(|float| float as i64)),
        Value::String(text) => text.trim().parse().ok(),
        _ => None,
    }
}

impl Graph {
    pub fn new() -> Self {
        let (groups, hosts) = (IndexMap::new(), IndexMap::new());
        let mut graph =
            Self { groups, hosts, warnings: Vec::new(), name_clashes: Vec::new(), mentions: 0 };
        let (all, ungrouped) = (graph.add_group("all"), graph.add_group("ungrouped"));
        graph.add_child(all, ungrouped, &Path::new("").into(), 0);
        graph
    }

    pub fn warn(&mut self, file: &Path, line: usize, text: impl Into<String>) {
        self.warnings.push(Fault::plain(text).at(line).in_file(file).to_string());
    }

    pub fn group_name(&self, group: usize) -> &str {
        self.groups.get_index(group).map_or("", |(name, _)| name)
    }

    pub fn host_name(&self, host: usize) -> &str {
        self.hosts.get_index(host).map_or("", |(name, _)| name)
    }

    pub fn add_group(&mut self, name: &str) -> usize {
        self.groups.get_index_of(name).unwrap_or_else(|| {
            self.groups.insert_full(name.into(), Group { priority: 1, ..Group::default() }).0
        })
    }

    /// Cycles are found by [`Self::finish`].
    pub fn add_child(&mut self, parent: usize, child: usize, file: &Arc<Path>, line: usize) {
        if !self.groups[parent].children.contains_key(&child) {
            self.groups[parent].children.insert(child, (file.clone(), line));
            self.groups[child].parents.push(parent);
        }
    }

    pub fn set_group_vars(&mut self, group: usize, mut block: Block) -> Result<(), Fault> {
        if let Some(setting) = block.settings.iter().rfind(|setting| setting.name == PRIORITY) {
            let fault =
                || Fault::plain(format!("{PRIORITY} must be a whole number")).at(setting.line);
            self.groups[group].priority = priority(&setting.value).ok_or_else(fault)?;
            block.settings =
                block.settings.iter().filter(|setting| setting.name != PRIORITY).cloned().collect();
        }
        self.groups[group].vars.push(block);
        Ok(())
    }

    pub fn add_hosts(&mut self, pattern: &str, listed: Listed) -> Result<(), Fault> {
        let hosts = pattern::expand(pattern).map_err(|fault| fault.at(listed.line))?;
        if hosts.names.is_empty() {
            let text = format!("{} stands for no host; check its range", quoted(pattern));
            self.warn(&listed.block.file, listed.line, text);
        }
        hosts.names.into_iter().try_for_each(|name| self.add_host(name, hosts.port, listed.clone()))
    }

    pub fn add_host(
        &mut self,
        name: String,
        port: Option<u64>,
        mut listed: Listed,
    ) -> Result<(), Fault> {
        let line = listed.line;
        self.mentions += 1;
        if name.is_empty() {
            return Err(Fault::new("a host has an empty name", "name it or remove it").at(line));
        } else if self.mentions > MOST_MENTIONS {
            let cause = format!("hosts are listed over {MOST_MENTIONS} times");
            return Err(Fault::new(cause, "narrow the ranges").at(line));
        }
        // Ansible gives a host's variables to a group of the same name.
        if let Some(namesake) = self.groups.get_index_of(&name) {
            self.set_group_vars(namesake, listed.block.clone())?;
            listed.block.settings = Arc::default();
        }
        let entry = self.hosts.entry(name);
        let index = entry.index();
        let host = entry.or_insert_with(|| {
            let port = port.filter(|port| *port != 0).map(|port| {
                let setting = Setting { name: "ansible_port".into(), value: port.into(), line };
                Block { file: listed.block.file.clone(), settings: [setting].into() }
            });
            Host { port, ..Host::default() }
        });
        if !host.groups.contains(&listed.group) {
            host.groups.push(listed.group);
            self.groups[listed.group].hosts.push(index);
        }
        host.mentions.push(listed);
        Ok(())
    }

    /// Puts what has no parent under `all`, and what has no group in `ungrouped`.
    pub fn finish(&mut self, source: &Path) -> Result<(), Error> {
        let source: Arc<Path> = source.into();
        for group in UNGROUPED..self.groups.len() {
            if self.groups[group].parents.is_empty() {
                self.add_child(ALL, group, &source, 0);
            }
        }
        self.measure_depths()?;
        let is_grouped = |host: &Host| host.groups.iter().any(|group| *group > UNGROUPED);
        let mut ungrouped = std::mem::take(&mut self.groups[UNGROUPED].hosts);
        ungrouped.retain(|host| !is_grouped(&self.hosts[*host]));
        for (index, host) in self.hosts.values_mut().enumerate() {
            if is_grouped(host) {
                host.groups.retain(|group| *group != UNGROUPED);
            } else if !host.groups.contains(&UNGROUPED) {
                host.groups.push(UNGROUPED);
                ungrouped.push(index);
            }
        }
        self.groups[UNGROUPED].hosts = ungrouped;
        for name in self.groups.keys() {
            if let Some(first) = self.hosts.get(name).and_then(|host| host.mentions.first()) {
                let cause = format!("{} is both a host and a group", quoted(name));
                let fault = Fault::new(cause, "a group goes in another's children");
                let warning = fault.at(first.line).in_file(&first.block.file);
                self.name_clashes.push(warning.to_string());
            }
        }
        Ok(())
    }

    /// A group's depth is its longest way up to `all`.
    fn measure_depths(&mut self) -> Result<(), Error> {
        let mut waiting: Vec<usize> =
            self.groups.values().map(|group| group.parents.len()).collect();
        let mut ready = if waiting[ALL] == 0 { vec![ALL] } else { Vec::new() };
        while let Some(parent) = ready.pop() {
            let depth = self.groups[parent].depth + 1;
            for (child, (file, line)) in self.groups[parent].children.clone() {
                if depth > DEEPEST {
                    let cause = format!("groups are nested over {DEEPEST} deep");
                    return Err(Fault::new(cause, "flatten them").at(line).in_file(&file));
                }
                self.groups[child].depth = self.groups[child].depth.max(depth);
                waiting[child] -= 1;
                ready.extend((waiting[child] == 0).then_some(child));
            }
        }
        let stuck = waiting.iter().position(|parents| *parents > 0);
        stuck.map_or(Ok(()), |stuck| Err(self.cycle_above(stuck, &waiting)))
    }

    fn cycle_above(&self, stuck: usize, waiting: &[usize]) -> Error {
        const MOST_SHOWN: usize = 8;
        let (mut way, mut group) = (IndexSet::new(), stuck);
        while way.insert(group) {
            let parents = &self.groups[group].parents;
            group = parents.iter().copied().find(|parent| waiting[*parent] > 0).unwrap_or(group);
        }
        let mut cycle: Vec<usize> = way.into_iter().skip_while(|other| *other != group).collect();
        cycle.push(group);
        cycle.reverse();
        let links = cycle.windows(2).filter_map(|pair| self.groups[pair[0]].children.get(&pair[1]));
        let mut names: Vec<&str> = cycle.iter().map(|group| self.group_name(*group)).collect();
        if names.len() > MOST_SHOWN {
            names.splice(MOST_SHOWN - 1..names.len() - 1, ["..."]);
        }
        let cause = format!("groups contain each other in a cycle, {}", names.join(" > "));
        let fault = Fault::new(cause, "take one out of its parent's children");
        match links.max_by_key(|(_, line)| *line) {
            Some((file, line)) => fault.at(*line).in_file(file),
            None => fault.in_file(Path::new("")),
        }
    }

    /// These groups and all that `next` leads to, nearest first.
    fn reach<I: Iterator<Item = usize>>(
        &self,
        from: impl IntoIterator<Item = usize>,
        next: impl Fn(usize) -> I,
    ) -> IndexSet<usize> {
        let mut found: IndexSet<usize> = from.into_iter().collect();
        let mut done = 0;
        while let Some(group) = found.get_index(done).copied() {
            found.extend(next(group));
            done += 1;
        }
        found
    }

    pub fn with_ancestors(&self, groups: impl IntoIterator<Item = usize>) -> IndexSet<usize> {
        self.reach(groups, |group| self.groups[group].parents.iter().copied())
    }

    pub fn hosts_in(&self, group: usize) -> Vec<usize> {
        let groups = self.reach([group], |group| self.groups[group].children.keys().copied());
        groups.into_iter().flat_map(|group| &self.groups[group].hosts).copied().unique().collect()
    }
}
