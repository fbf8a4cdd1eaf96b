//! What Kubespray makes of an inventory: its groups under their old and new names, and its hosts'
//! Nodes and addresses.

use itertools::Itertools;
use serde_json::Value;

use crate::{Error, Inventory, Vars};

pub const CONTROL_PLANE: &str = "kube_control_plane";
pub const NODES: &str = "kube_node";
pub const ETCD: &str = "etcd";
pub const ROUTE_REFLECTORS: &str = "calico_rr";
pub const CLUSTER: &str = "k8s_cluster";

/// The groups that Kubespray fills at run time, each with the groups that it fills it from.
pub const IMPLIED: [(&str, &[&str]); 5] = [
    (CONTROL_PLANE, &["kube-master"]),
    (NODES, &["kube-node"]),
    (ROUTE_REFLECTORS, &["calico-rr"]),
    ("no_floating", &["no-floating"]),
    (CLUSTER, &["k8s-cluster", CONTROL_PLANE, NODES, ROUTE_REFLECTORS]),
];

/// The group that poolkeeper makes for a pool. The prefix keeps a pool named `etcd` out of that group.
pub fn group_of_pool(pool: &str) -> String {
    format!("pool_{}", pool.replace(['-', '.'], "_"))
}

pub(crate) fn is_template(text: &str) -> bool {
    text.contains("{{") || text.contains("{%")
}

/// A variable's text, unless only Ansible can tell what it is.
pub fn literal(vars: &Vars, names: &[&str]) -> Option<String> {
    match names.iter().find_map(|name| vars.get(*name))? {
        Value::String(text) if !is_template(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

pub const ADDRESS: [&str; 2] = ["ansible_ssh_host", "ansible_host"];
pub const PORT: [&str; 2] = ["ansible_ssh_port", "ansible_port"];
pub const USER: [&str; 2] = ["ansible_ssh_user", "ansible_user"];

#[derive(Clone, Copy)]
pub struct Cluster<'a>(pub &'a Inventory);

/// A host of the cluster, with its variables.
#[derive(Clone, Debug)]
pub struct Member {
    pub name: String,
    pub vars: Vars,
}

impl<'a> Cluster<'a> {
    /// In Ansible's order, with those that Kubespray adds at run time last.
    pub fn hosts_in(self, group: &str) -> Vec<&'a str> {
        let sources = IMPLIED.iter().filter(|(name, _)| *name == group).flat_map(|(_, from)| *from);
        let added = sources.flat_map(|source| self.hosts_in(source));
        self.0.hosts_in(group).into_iter().chain(added).unique().collect()
    }

    /// The name by which this inventory knows one of Kubespray's groups.
    pub fn own_name(self, group: &'a str) -> &'a str {
        let old = IMPLIED.iter().find(|(name, _)| *name == group).map(|(_, from)| from[0]);
        old.filter(|old| !self.0.hosts_in(old).is_empty()).unwrap_or(group)
    }

    pub fn member(self, host: &str) -> Result<Member, Error> {
        let mut groups = self.0.groups_of(host);
        let declared = groups.len();
        for (group, sources) in IMPLIED {
            if !groups.contains(&group) && sources.iter().any(|source| groups.contains(source)) {
                groups.push(group);
            }
        }
        Ok(Member { name: host.to_owned(), vars: self.0.vars_with(host, &groups[declared..])? })
    }

    /// The hosts that are meant to be Nodes.
    pub fn members(self) -> Result<Vec<Member>, Error> {
        self.hosts_in(CLUSTER).into_iter().map(|host| self.member(host)).collect()
    }
}

impl Member {
    pub fn node_name(&self) -> String {
        let chosen =
            literal(&self.vars, &["kube_override_hostname"]).filter(|name| !name.is_empty());
        chosen.as_ref().unwrap_or(&self.name).to_ascii_lowercase()
    }

    /// Where Ansible logs in, unless that is a template.
    pub fn address(&self) -> Option<String> {
        match ADDRESS.iter().any(|name| self.vars.contains_key(*name)) {
            true => literal(&self.vars, &ADDRESS),
            false => Some(self.name.clone()),
        }
    }

    pub fn has_address(&self, address: &str) -> bool {
        let own = ["ip", "access_ip"].into_iter().map(|name| literal(&self.vars, &[name]));
        own.chain([self.address()]).flatten().any(|own| own == address)
    }
}

/// The host of a Node: by name, or else by address if just one host has it.
pub fn host_of_node<'a>(
    members: &'a [Member],
    name: &str,
    address: Option<&str>,
) -> Option<&'a Member> {
    let by_address = |address| members.iter().filter(move |member| member.has_address(address));
    let by_name = members.iter().find(|member| member.node_name() == name);
    by_name.or_else(|| by_address(address?).exactly_one().ok())
}
