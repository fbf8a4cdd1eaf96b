//! Static inventories, read as ansible-core 2.19 reads them and edited without loss.
//!
//! `files` finds and parses the files (`ini`, `yaml`), `graph` makes hosts and groups of them, and
//! `editor` splices their text and checks the result by reading it again.

mod editor;
mod error;
mod files;
mod graph;
mod ini;
mod listing;
mod pattern;
mod text;
mod value;
mod yaml;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use serde_json::Value;

pub use self::editor::{Change, Editor};
pub use self::error::{Error, Fault};
use self::files::{Content, File, Files, VarsFile, yaml_rank};
use self::graph::{ALL, Graph, UNGROUPED};
pub use self::ini::python::typed as typed_value;
use self::value::{Block, Resolved, assignments};

/// Values as `ansible-inventory --list` prints them, with its wrappers for vault and unsafe text.
pub type Vars = serde_json::Map<String, Value>;

/// Which files of a directory are ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// The defaults of ansible-core 2.19.
    Ansible,
    /// The settings in Kubespray's `ansible.cfg`.
    Kubespray,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Owner {
    Group(String),
    Host(String),
}

/// A variable, where it is written.
#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub owner: Owner,
    pub name: String,
    pub value: Value,
    pub file: PathBuf,
    pub line: usize,
}

/// How an edit is made. The ways are tried in turn until one changes only what it should.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    /// What an edit created goes with its last entry.
    Usual,
    /// Keep an emptied section that something else now refers to.
    Unpruned,
    /// In YAML new entries go first, since a line after a block scalar can change its value.
    Prepend,
    /// Declare the group once more, since its own declaration is shared through a YAML alias.
    Afresh,
}

/// How well a file suits a group's new entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Nothing,
    Declares,
    HasHosts,
}

#[derive(Clone, Debug)]
pub struct Inventory {
    files: Arc<Files>,
    graph: Arc<Graph>,
    /// The files of variables that Ansible reads for each group and host, in its order.
    vars_files: Arc<HashMap<Owner, Vec<Arc<VarsFile>>>>,
}

fn owned(vars: Resolved) -> Vars {
    vars.into_iter().map(|(name, value)| (name.to_owned(), value.clone())).collect()
}

fn warn_about(file: &File, graph: &mut Graph) {
    let mut warn = |line, text: &str| graph.warn(&file.path, line, text);
    let faults = match &file.content {
        Content::Vault => return warn(0, "it is encrypted with Ansible Vault, and is left out"),
        Content::Yaml(document) => &document.warnings,
        Content::Ini(document) => {
            if file.text.has_bom {
                let text = "it starts with a byte order mark (BOM), so Ansible will misread its \
                            first line; save it as UTF-8 without BOM";
                warn(1, text);
            } else if yaml_rank(&file.path).is_some() {
                warn(0, "it is not a YAML inventory, and is read as INI");
            }
            &document.warnings
        }
    };
    faults.iter().for_each(|fault| warn(fault.line, &fault.to_string()));
}

/// Of `web`, `web.yml`, `web.yaml` and `web.json`, Ansible reads only the first that exists.
fn vars_files_in_use(files: &Files, graph: &mut Graph) -> HashMap<Owner, Vec<Arc<VarsFile>>> {
    let mut in_use: HashMap<Owner, Vec<Arc<VarsFile>>> = HashMap::new();
    for file in files.vars.iter().sorted_by_cached_key(|file| yaml_rank(&file.top)) {
        let chosen = in_use.entry(file.owner.clone()).or_default();
        match chosen.first().filter(|first| first.top != file.top) {
            Some(first) => {
                let text = format!("Ansible ignores it in favour of {}", first.top.display());
                graph.warn(&file.path, 0, text);
            }
            None => {
                file.file().inspect(|file| warn_about(file, graph));
                chosen.push(file.clone());
            }
        }
    }
    in_use
}

impl Inventory {
    /// Reads a file or a directory, and the `group_vars` and `host_vars` that go with it.
    pub fn load(path: &Path, dialect: Dialect) -> Result<Self, Error> {
        let files = Files::load(path, dialect)?;
        if files.inventories.iter().all(|file| matches!(file.content, Content::Vault)) {
            let remedy = "decrypt it, or use ansible-inventory";
            return Err(Fault::new("it is encrypted with Ansible Vault", remedy).in_file(path));
        }
        Self::of_files(files)
    }

    fn of_files(files: Files) -> Result<Self, Error> {
        let mut graph = Graph::new();
        for file in &files.inventories {
            warn_about(file, &mut graph);
            match &file.content {
                Content::Ini(document) => document.apply(&file.path, &mut graph),
                Content::Yaml(document) => yaml::groups::apply(document, &file.path, &mut graph),
                Content::Vault => Ok(()),
            }
            .map_err(|fault| fault.in_file(&file.path))?;
        }
        graph.finish(&files.source)?;
        let vars_files = vars_files_in_use(&files, &mut graph);
        for file in &files.vars {
            let Err(error) = &file.read else { continue };
            let is_read = vars_files[&file.owner].iter().any(|used| used.path == file.path);
            let is_populated = |group| !graph.hosts_in(group).is_empty();
            let has_hosts = match &file.owner {
                Owner::Host(name) => graph.hosts.contains_key(name),
                Owner::Group(name) => graph.groups.get_index_of(name).is_some_and(is_populated),
            };
            if is_read && has_hosts {
                return Err(error.clone());
            } else if yaml_rank(&file.path).is_some() {
                graph.warnings.push(format!("{error} (no host uses this file)"));
            }
        }
        Ok(Self { files: files.into(), graph: graph.into(), vars_files: vars_files.into() })
    }

    pub fn warnings(&self) -> Vec<String> {
        [self.misreadings(), &self.graph.name_clashes].concat()
    }

    /// The warnings, except those about names that are both a host and a group. A separate check
    /// reports those, since it can tell a bastion host from a mistake.
    pub(crate) fn misreadings(&self) -> &[String] {
        &self.graph.warnings
    }

    /// In the order in which they are first written.
    pub fn hosts(&self) -> Vec<&str> {
        self.graph.hosts.keys().map(String::as_str).collect()
    }

    pub fn groups(&self) -> Vec<&str> {
        self.graph.groups.keys().map(String::as_str).collect()
    }

    pub fn has_host(&self, host: &str) -> bool {
        self.graph.hosts.contains_key(host)
    }

    pub fn has_group(&self, group: &str) -> bool {
        self.graph.groups.contains_key(group)
    }

    /// In Ansible's order, with its children's hosts. Empty if there is no such group.
    pub fn hosts_in(&self, group: &str) -> Vec<&str> {
        let hosts = self.graph.groups.get_index_of(group).map(|group| self.graph.hosts_in(group));
        hosts.into_iter().flatten().map(|host| self.graph.host_name(host)).collect()
    }

    /// With their ancestors, nearest first.
    pub fn groups_of(&self, host: &str) -> Vec<&str> {
        self.names_with_ancestors(self.graph.hosts.get(host).map_or(&[], |host| &host.groups))
    }

    /// The groups that list the host themselves.
    pub fn own_groups_of(&self, host: &str) -> Vec<&str> {
        let groups = self.graph.hosts.get(host).into_iter().flat_map(|host| &host.groups);
        groups.filter(|group| **group != ALL).map(|group| self.graph.group_name(*group)).collect()
    }

    pub fn ancestors_of(&self, group: &str) -> Vec<&str> {
        self.names_with_ancestors(self.graph.groups.get(group).map_or(&[], |group| &group.parents))
    }

    fn names_with_ancestors(&self, groups: &[usize]) -> Vec<&str> {
        let groups = self.graph.with_ancestors(groups.iter().copied());
        groups.into_iter().map(|group| self.graph.group_name(group)).collect()
    }

    /// A host's effective variables, as if it were also in `more_groups`. Neither need exist.
    pub fn vars_with(&self, host: &str, more_groups: &[&str]) -> Result<Vars, Error> {
        let mut groups = self.graph.hosts.get(host).map_or(Vec::new(), |host| host.groups.clone());
        if !more_groups.is_empty() {
            groups.retain(|group| *group != UNGROUPED);
        }
        groups.extend(more_groups.iter().filter_map(|name| self.graph.groups.get_index_of(*name)));
        let undeclared: Vec<_> =
            more_groups.iter().copied().filter(|group| !self.has_group(group)).collect();
        let mut vars = self.inherited(&groups, &undeclared)?;
        vars.extend(self.host_vars(host)?);
        Ok(owned(vars))
    }

    /// The group's own variables: inline, and in `group_vars`.
    pub fn group_vars(&self, group: &str) -> Result<Vars, Error> {
        let inline = self.graph.groups.get(group).into_iter().flat_map(|group| &group.vars);
        let in_files = self.blocks_of(&Owner::Group(group.into()))?;
        Ok(owned(assignments(inline.chain(in_files)).collect()))
    }

    fn blocks_of(&self, owner: &Owner) -> Result<Vec<&Block>, Error> {
        let files = self.vars_files.get(owner).into_iter().flatten();
        files.map(|file| file.read.as_ref().map(|(_, block)| block).map_err(Error::clone)).collect()
    }

    fn host_vars(&self, host: &str) -> Result<Resolved<'_>, Error> {
        let inline = self.graph.hosts.get(host).into_iter().flat_map(graph::Host::vars);
        Ok(assignments(inline.chain(self.blocks_of(&Owner::Host(host.into()))?)).collect())
    }

    /// Every group's file outranks every group's inline variables. Within each kind the deeper
    /// group wins, then the higher priority, then the later name.
    fn inherited(&self, groups: &[usize], undeclared: &[&str]) -> Result<Resolved<'_>, Error> {
        let graph = &self.graph;
        let declared = graph.with_ancestors(groups.iter().copied().chain([ALL])).into_iter();
        let rank =
            |at: usize| (graph.groups[at].depth, graph.groups[at].priority, graph.group_name(at));
        let mut order: Vec<_> = declared.map(rank).collect();
        order.extend(undeclared.iter().map(|name| (1, 1, *name)));
        order.sort_unstable();
        let inline = order.iter().filter_map(|(.., name)| graph.groups.get(*name));
        let mut blocks: Vec<&Block> = inline.flat_map(|group| &group.vars).collect();
        for (.., name) in order {
            blocks.extend(self.blocks_of(&Owner::Group(name.into()))?);
        }
        Ok(assignments(blocks).collect())
    }

    /// Every variable that is written anywhere, even where it has no effect.
    pub fn definitions(&self) -> Vec<Definition> {
        let mut definitions = Vec::new();
        let mut add = |owner: Owner, block: &Block| {
            definitions.extend(block.settings.iter().map(|setting| Definition {
                owner: owner.clone(),
                name: setting.name.clone(),
                value: setting.value.clone(),
                file: block.file.to_path_buf(),
                line: setting.line,
            }));
        };
        for (name, group) in &self.graph.groups {
            group.vars.iter().for_each(|block| add(Owner::Group(name.clone()), block));
        }
        for (name, host) in &self.graph.hosts {
            host.vars().for_each(|block| add(Owner::Host(name.clone()), block));
        }
        for file in &self.files.vars {
            file.read.iter().for_each(|(_, block)| add(file.owner.clone(), block));
        }
        definitions
    }

    /// The files of variables that only Ansible can read, with whose they are.
    pub fn vaults(&self) -> Vec<(&Owner, &Path)> {
        let is_vault = |vars: &&Arc<VarsFile>| {
            vars.file().is_some_and(|file| matches!(file.content, Content::Vault))
        };
        let vaults = self.files.vars.iter().filter(is_vault);
        vaults.map(|vars| (&vars.owner, vars.path.as_path())).collect()
    }

    /// The file and line that first name the host.
    pub fn place_of_host(&self, host: &str) -> Option<(&Path, usize)> {
        let first = self.graph.hosts.get(host)?.mentions.first().filter(|first| first.line > 0)?;
        Some((&first.block.file, first.line))
    }
}
