//! The JSON of `ansible-inventory --list`, written and read.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use itertools::{EitherOrBoth, Itertools};
use serde::ser::{Error as _, SerializeMap};
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::error::Fault;
use super::graph::{ALL, Graph, Listed};
use super::value::{Block, Resolved, Setting};
use super::{Error, Inventory};

const META: &str = "_meta";

/// Ansible sets these itself, and leaves them out of its listing.
#[rustfmt::skip]
pub const RESERVED: [&str; 33] = [
    "ansible_async_path", "ansible_collection_name", "ansible_config_file",
    "ansible_dependent_role_names", "ansible_diff_mode", "ansible_facts", "ansible_forks",
    "ansible_inventory_sources", "ansible_limit", "ansible_play_batch", "ansible_play_hosts",
    "ansible_play_hosts_all", "ansible_play_role_names", "ansible_playbook_python",
    "ansible_role_name", "ansible_role_names", "ansible_run_tags", "ansible_skip_tags",
    "ansible_verbosity", "ansible_version", "group_names", "groups", "hostvars", "inventory_dir",
    "inventory_file", "inventory_hostname", "inventory_hostname_short", "play_hosts",
    "playbook_dir", "role_name", "role_names", "role_path", "role_uuid",
];

/// Serializes straight from the parsed files, with keys sorted as Ansible sorts them.
struct Listing<'a>(&'a Inventory);
struct HostVars<'a>(&'a Inventory);
struct Sorted<'a>(&'a Value);

/// A host's own variables over those of its groups.
struct Overlaid<'a>(&'a Resolved<'a>, Resolved<'a>);

#[derive(Serialize)]
#[serde(untagged)]
enum Entry<'a> {
    Group(BTreeMap<&'a str, Vec<&'a str>>),
    Meta { hostvars: HostVars<'a>, profile: &'a str },
}

impl Serialize for Listing<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let graph = &self.0.graph;
        let mut entries = BTreeMap::new();
        for (index, (name, group)) in graph.groups.iter().enumerate() {
            let children = group.children.keys().map(|child| graph.group_name(*child));
            let hosts =
                group.hosts.iter().filter(|_| index != ALL).map(|host| graph.host_name(*host));
            let mut lists: BTreeMap<_, Vec<_>> =
                [("children", children.collect()), ("hosts", hosts.collect())].into();
            lists.retain(|_, names| !names.is_empty());
            if !lists.is_empty() {
                entries.insert(name.as_str(), Entry::Group(lists));
            }
        }
        let meta = Entry::Meta { hostvars: HostVars(self.0), profile: "inventory_legacy" };
        entries.insert(META, meta);
        entries.serialize(serializer)
    }
}

fn listed(vars: Result<Resolved, Error>) -> Result<Resolved, Error> {
    let mut vars = vars?;
    vars.retain(|name, _| RESERVED.binary_search(name).is_err());
    Ok(vars)
}

impl Serialize for HostVars<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let inventory = self.0;
        // Thousands of hosts share a few sets of groups.
        let mut inherited: HashMap<&[usize], Resolved> = HashMap::new();
        let mut map = serializer.serialize_map(None)?;
        for (name, host) in inventory.graph.hosts.iter().sorted_by_key(|(name, _)| *name) {
            let groups = host.groups.as_slice();
            if !inherited.contains_key(groups) {
                let vars = listed(inventory.inherited(groups, &[])).map_err(S::Error::custom)?;
                inherited.insert(groups, vars);
            }
            let own = listed(inventory.host_vars(name)).map_err(S::Error::custom)?;
            if !own.is_empty() || !inherited[groups].is_empty() {
                map.serialize_entry(name, &Overlaid(&inherited[groups], own))?;
            }
        }
        map.end()
    }
}

impl Serialize for Overlaid<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let merged = self.0.iter().merge_join_by(&self.1, |inherited, own| inherited.0.cmp(own.0));
        let vars = merged.map(EitherOrBoth::into_right);
        serializer.collect_map(vars.map(|(name, value)| (name, Sorted(value))))
    }
}

impl Serialize for Sorted<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) => serializer.collect_seq(items.iter().map(Sorted)),
            Value::Object(map) => {
                let entries = map.iter().map(|(key, value)| (key, Sorted(value)));
                serializer.collect_map(entries.sorted_unstable_by_key(|(key, _)| *key))
            }
            scalar => scalar.serialize(serializer),
        }
    }
}

impl Inventory {
    /// What `ansible-inventory --list` prints, to be written out without a copy.
    pub fn listing(&self) -> impl Serialize {
        Listing(self)
    }

    pub fn list(&self) -> Value {
        // Only a broken file of variables can fail it, and loading refuses one that a host uses.
        serde_json::to_value(self.listing()).unwrap_or_default()
    }

    /// From what `ansible-inventory --list` printed, which may be of a dynamic inventory.
    pub fn from_listing(listing: &Value) -> Result<Self, Error> {
        let source: Arc<Path> = Path::new("ansible-inventory --list").into();
        let in_source = |fault: Fault| fault.in_file(&source);
        let malformed = |what: &str| in_source(Fault::plain(format!("{what} has the wrong shape")));
        let names = |list: &Value| -> Option<Vec<String>> {
            serde_json::from_value::<Option<_>>(list.clone()).ok().map(Option::unwrap_or_default)
        };
        let block = |vars: &Value| {
            let setting = |(name, value): (&String, &Value)| Setting {
                name: name.clone(),
                value: value.clone(),
                line: 0,
            };
            let settings = vars.as_object().into_iter().flatten().map(setting).collect();
            Block { file: source.clone(), settings }
        };
        let (mut graph, host_vars) = (Graph::new(), &listing[META]["hostvars"]);
        let groups = listing.as_object().ok_or_else(|| malformed("the listing"))?;
        for (name, entry) in groups.iter().filter(|(name, _)| *name != META) {
            let group = graph.add_group(name);
            let hosts = if entry.is_array() { entry } else { &entry["hosts"] };
            for host in names(hosts).ok_or_else(|| malformed(name))? {
                // A namesake group would be given the variables.
                let listed = Listed { group, line: 0, block: block(&Value::Null) };
                graph.add_host(host, None, listed).map_err(in_source)?;
            }
            for child in names(&entry["children"]).ok_or_else(|| malformed(name))? {
                let child = graph.add_group(&child);
                graph.add_child(group, child, &source, 0);
            }
            graph.set_group_vars(group, block(&entry["vars"])).map_err(in_source)?;
        }
        for (name, host) in &mut graph.hosts {
            if let Some(first) = host.mentions.first_mut() {
                first.block = block(&host_vars[name]);
            }
        }
        graph.finish(&source)?;
        Ok(Self { files: Arc::default(), graph: graph.into(), vars_files: Arc::default() })
    }
}
