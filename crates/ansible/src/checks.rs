//! Finds the settings in a Kubespray inventory that silently have no effect. Needs no cluster.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use serde_json::Value;

use crate::kubespray::{CLUSTER, Cluster, ETCD, IMPLIED, Member, is_template};
use crate::{Definition, Inventory, Owner, Vars};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlawKind {
    /// Ansible reads the file otherwise than its author meant.
    Misread,
    /// Kubespray has no such variable, or skips it in this shape.
    IgnoredVariable,
    /// No host gets them.
    UnusedVariables,
    GroupAsHost,
    OldGroupName,
    UnpinnedVersion,
    NoClusterHosts,
}

#[derive(Clone, Debug)]
pub struct Flaw {
    pub kind: FlawKind,
    /// The group, host or variable.
    pub object: String,
    /// `FILE:LINE: what is the matter; what to do`
    pub message: String,
}

/// An inventory with what every check needs of it.
pub struct Survey<'a> {
    pub inventory: &'a Inventory,
    pub path: &'a Path,
    /// With the variables that a run gives them.
    pub members: Vec<Member>,
    definitions: Vec<Definition>,
}

impl<'a> Survey<'a> {
    /// `extra` are the extra variables of every run, which outrank the inventory's.
    pub fn new(
        inventory: &'a Inventory,
        path: &'a Path,
        extra: &Vars,
    ) -> Result<Self, crate::Error> {
        let mut members = Cluster(inventory).members()?;
        members.iter_mut().for_each(|member| member.vars.extend(extra.clone()));
        let mut definitions = inventory.definitions();
        // Stable, so that within a name they stay in the order that Ansible reads them.
        definitions.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Self { inventory, path, members, definitions })
    }

    pub fn flaws(&self) -> Vec<Flaw> {
        let checks = [
            Self::misread,
            Self::no_cluster_hosts,
            Self::groups_as_hosts,
            Self::old_group_names,
            Self::ignored_variables,
            Self::unused_variables,
            Self::unpinned_version,
        ];
        checks.into_iter().flat_map(|check| check(self)).collect()
    }

    /// As `FILE:LINE`.
    pub fn place_of_host(&self, host: &str) -> String {
        match self.inventory.place_of_host(host) {
            Some((file, line)) => format!("{}:{line}", file.display()),
            None => self.path.display().to_string(),
        }
    }

    /// Where the value that the host has is written, as `FILE:LINE`.
    pub fn place_of_variable(&self, member: &Member, name: &str) -> String {
        let groups = self.inventory.groups_of(&member.name);
        let applies = |owner: &Owner| match owner {
            Owner::Host(host) => *host == member.name,
            Owner::Group(group) => groups.contains(&group.as_str()) || is_kubesprays(group),
        };
        let gave = |definition: &&Definition| {
            Some(&definition.value) == member.vars.get(name) && applies(&definition.owner)
        };
        let found = self.definitions_of(name).iter().rfind(gave);
        found.map_or_else(|| self.place_of_host(&member.name), place)
    }

    pub fn definitions_of(&self, name: &str) -> &[Definition] {
        let from = self.definitions.partition_point(|known| known.name.as_str() < name);
        let to = self.definitions.partition_point(|known| known.name.as_str() <= name);
        &self.definitions[from..to]
    }

    fn misread(&self) -> Vec<Flaw> {
        let file = self.path.display().to_string();
        let flaw = |warning: &String| Flaw {
            kind: FlawKind::Misread,
            object: file.clone(),
            message: warning.clone(),
        };
        self.inventory.misreadings().iter().map(flaw).collect()
    }

    fn no_cluster_hosts(&self) -> Vec<Flaw> {
        let text = "no host is in kube_control_plane or kube_node, so Kubespray would do nothing; \
                    put the cluster's hosts in those groups";
        let file = self.path.display().to_string();
        let flaw = || flaw(FlawKind::NoClusterHosts, CLUSTER, &file, text);
        Vec::from_iter(self.members.is_empty().then(flaw))
    }

    fn groups_as_hosts(&self) -> Vec<Flaw> {
        let inventory = self.inventory;
        // A real host may share its name with its own group, as a bastion usually does.
        let mistaken = |host: &&str| {
            (inventory.has_group(host)
                || (is_kubesprays(host) && !["etcd", "bastion"].contains(host)))
                && !inventory.groups_of(host).contains(host)
        };
        let flaws = inventory.hosts().into_iter().filter(mistaken).map(|host| {
            let text = format!(
                "the group {host} is listed as a host, so Ansible looks for a machine of that name \
                 and leaves the group's hosts out; list it under the parent's children"
            );
            flaw(FlawKind::GroupAsHost, host, &self.place_of_host(host), &text)
        });
        flaws.collect()
    }

    fn old_group_names(&self) -> Vec<Flaw> {
        let flaws = IMPLIED.iter().filter_map(|(new, sources)| {
            let old = sources[0];
            let first = *self.inventory.hosts_in(old).first()?;
            let text = format!(
                "{old} is an old name, which Kubespray at best maps for the hosts inside --limit; \
                 rename the group and its group_vars to {new}"
            );
            let unmapped = self.inventory.hosts_in(new).is_empty();
            unmapped.then(|| flaw(FlawKind::OldGroupName, old, &self.place_of_host(first), &text))
        });
        flaws.collect()
    }

    fn ignored_variables(&self) -> Vec<Flaw> {
        const MAP: &str = "node_labels as a map, like {tier: web}";
        const LIST: &str = "node_taints as a list, like [\"gpu=true:NoSchedule\"]";
        let flaws = self.definitions.iter().filter_map(|definition| {
            let name = definition.name.as_str();
            let (wanted, form) = match name {
                "node_labels" | "kubelet_node_labels" => ("map", MAP),
                "node_taints" | "kubelet_node_taints" => ("list", LIST),
                _ => return None,
            };
            let text = if name.starts_with("kubelet_") {
                format!("Kubespray never reads {name}; write {form}")
            } else {
                let shape = shape(&definition.value).filter(|shape| *shape != wanted)?;
                format!("{name} is a {shape}, which Kubespray skips without a word; write {form}")
            };
            let owner = name_of(&definition.owner);
            Some(flaw(FlawKind::IgnoredVariable, owner, &place(definition), &text))
        });
        flaws.collect()
    }

    fn unused_variables(&self) -> Vec<Flaw> {
        let mut owners: BTreeMap<(bool, &str), Vec<&Definition>> = BTreeMap::new();
        for definition in &self.definitions {
            let key = (matches!(definition.owner, Owner::Host(_)), name_of(&definition.owner));
            owners.entry(key).or_default().push(definition);
        }
        let members: HashSet<&str> =
            self.members.iter().map(|member| member.name.as_str()).collect();
        let flaws = owners.into_iter().filter_map(|((is_host, name), definitions)| {
            let text = match is_host {
                true if self.inventory.has_host(name) || name == "localhost" => return None,
                true => format!(
                    "there is no host {name}, so these variables do nothing; correct the name, or remove them"
                ),
                false => self.unused_by_group(name, &definitions, &members)?,
            };
            let first = definitions.into_iter().min_by_key(|definition| (&definition.file, definition.line))?;
            Some(flaw(FlawKind::UnusedVariables, name, &place(first), &text))
        });
        flaws.collect()
    }

    fn unused_by_group(
        &self,
        group: &str,
        definitions: &[&Definition],
        members: &HashSet<&str>,
    ) -> Option<String> {
        let cluster = Cluster(self.inventory);
        let hosts = cluster.hosts_in(group);
        let mut names = definitions.iter().map(|definition| definition.name.as_str());
        let sets_labels = names.any(|name| matches!(name, "node_labels" | "node_taints"));
        let respelt = [group.replace('-', "_"), group.replace('_', "-")];
        let meant = respelt.iter().find(|other| !cluster.hosts_in(other).is_empty());
        Some(match (hosts.is_empty(), meant) {
            _ if group == "all" => return None,
            (true, Some(meant)) => format!(
                "the group {group} has no hosts, so its variables do nothing; give them to {meant}"
            ),
            (true, None) => format!(
                "the group {group} has no hosts, so its variables do nothing; add its hosts, correct \
                 the name, or remove them"
            ),
            _ if sets_labels && !hosts.iter().any(|host| members.contains(host)) => format!(
                "no host of the group {group} is in the cluster, so its labels and taints do \
                 nothing; make it a child of kube_node"
            ),
            _ => return None,
        })
    }

    fn unpinned_version(&self) -> Vec<Flaw> {
        let pinned = |member: &Member| {
            member.vars.get("kube_version").is_some_and(|version| !version.is_null())
        };
        let loose: Vec<&Member> = self.members.iter().filter(|member| !pinned(member)).collect();
        let Some(first) = loose.first() else { return Vec::new() };
        let who = match loose.len() {
            1 => first.name.clone(),
            all if all == self.members.len() => "any host".into(),
            some => format!("{} and {} more", first.name, some - 1),
        };
        let text = format!(
            "kube_version is not set for {who}, so a run installs whatever the checkout defaults \
             to; set it to the cluster's version in group_vars/k8s_cluster"
        );
        let place = self.place_of_host(&first.name);
        vec![flaw(FlawKind::UnpinnedVersion, "kube_version", &place, &text)]
    }
}

/// Whether the group has a meaning to Ansible or Kubespray, by its old or new name.
pub fn is_kubesprays(group: &str) -> bool {
    ["all", "ungrouped", ETCD, "bastion", "broken_etcd", "broken_kube_control_plane"]
        .contains(&group)
        || IMPLIED.iter().any(|(new, sources)| *new == group || sources[0] == group)
}

/// `None` where it is empty, or only Ansible can tell.
fn shape(value: &Value) -> Option<&'static str> {
    match value {
        Value::Null => None,
        Value::String(text) if text.is_empty() || is_template(text) => None,
        Value::Array(items) => (!items.is_empty()).then_some("list"),
        Value::Object(map) => map.keys().any(|key| !key.starts_with("__ansible_")).then_some("map"),
        _ => Some("string"),
    }
}

fn name_of(owner: &Owner) -> &str {
    let (Owner::Group(name) | Owner::Host(name)) = owner;
    name
}

fn place(definition: &Definition) -> String {
    format!("{}:{}", definition.file.display(), definition.line)
}

fn flaw(kind: FlawKind, object: &str, place: &str, text: &str) -> Flaw {
    Flaw { kind, object: object.to_owned(), message: format!("{place}: {text}") }
}
