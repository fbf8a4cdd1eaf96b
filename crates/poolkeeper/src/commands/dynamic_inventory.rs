//! The binary as an inventory script, which Ansible calls with `--list` or `--host NAME`.

use std::collections::BTreeMap;
use std::ffi::OsStr;

use clap::{ArgGroup, Parser};
use poolkeeper_ansible::checks::is_kubesprays;
use poolkeeper_ansible::kubespray::{CLUSTER, CONTROL_PLANE, ETCD, NODES, group_of_pool};
use poolkeeper_exec::check_address;
use poolkeeper_model::{Node, NodePool, Role, Snapshot, keys, names};
use serde_json::{Map, Value, json};

use super::Global;
use crate::error::{Exit, Result};
use crate::output::Format;

/// Print the cluster's Nodes as an Ansible inventory, with a group for each pool
///
/// Give this program to Ansible: ansible-inventory -i "$(command -v poolkeeper)" --graph
#[derive(Parser)]
#[command(name = "poolkeeper", max_term_width = 100, group = ArgGroup::new("question").required(true))]
pub struct DynamicInventory {
    /// Every group and host
    #[arg(long, group = "question")]
    list: bool,
    /// One host's variables
    #[arg(long, group = "question", value_name = "NAME")]
    host: Option<String>,
    #[command(flatten)]
    global: Global,
}

impl DynamicInventory {
    /// Whether the command line is for this, and not for one of the commands.
    pub fn is_meant() -> bool {
        let asks = |word: &OsStr| word == "--list" || word == "--host";
        std::env::args_os().nth(1).is_some_and(|first| asks(&first)) || Self::try_parse().is_ok()
    }

    pub async fn run(self) -> Result {
        let mut listing = listing(&self.global.session().await?.snapshot);
        let answer = match &self.host {
            // Ansible expects no error for a host that is unknown.
            Some(host) => listing["_meta"]["hostvars"].get_mut(host).map_or(json!({}), Value::take),
            None => listing,
        };
        let format = if self.global.output == Format::Yaml { Format::Yaml } else { Format::Json };
        format.print(&answer, String::new)?;
        Ok(Exit::Done)
    }
}

fn listing(snapshot: &Snapshot) -> Value {
    let mut hosts: BTreeMap<String, Vec<String>> = BTreeMap::new();
    let mut hostvars = Map::new();
    let mut nodes: Vec<&Node> = snapshot.nodes.values().map(AsRef::as_ref).collect();
    nodes.sort_by_key(|node| names::natural_key(&node.name));
    for node in nodes {
        let machine = snapshot.machines.get(&node.name);
        let pool = machine.and_then(|machine| snapshot.pools.get(&machine.spec.pool));
        let name = host_name(&node.name);
        let mut groups =
            vec![role_group(pool.map_or(node.role(), |pool| pool.spec.role)).to_owned()];
        groups.extend(pool.map(|pool| group_of_pool(pool.name())));
        if node.role() == Role::ControlPlane
            && node.labels.contains_key(&keys::role_label(Role::Etcd))
        {
            groups.push(ETCD.into());
        }
        groups.into_iter().for_each(|group| hosts.entry(group).or_default().push(name.clone()));
        hostvars.insert(name.clone(), variables(&name, node, pool.map(AsRef::as_ref)));
    }

    let mut listing = json!({CLUSTER: {"children": [CONTROL_PLANE, NODES]}});
    let pools = snapshot.pools.keys().map(|pool| group_of_pool(pool));
    for group in [CONTROL_PLANE, NODES, ETCD].map(str::to_owned).into_iter().chain(pools) {
        listing[&group] = json!({"hosts": hosts.remove(&group).unwrap_or_default()});
    }
    listing["_meta"] = json!({"hostvars": hostvars});
    listing
}

fn role_group(role: Role) -> &'static str {
    match role {
        Role::ControlPlane => CONTROL_PLANE,
        Role::Etcd => ETCD,
        Role::Worker | Role::Infra => NODES,
    }
}

/// A Node's name has no underscore, so the one made here is nobody else's.
fn host_name(node: &str) -> String {
    let is_special = is_kubesprays(node) || ["localhost", "127.0.0.1"].contains(&node);
    if is_special { format!("node_{node}") } else { node.to_owned() }
}

/// Ansible evaluates what a script gives it as Jinja. Names, labels and taints cannot hold a brace,
/// by the API server's rules and those for a pool. A Node's address can hold anything.
fn variables(host: &str, node: &Node, pool: Option<&NodePool>) -> Value {
    let address = node.address.as_ref().filter(|address| check_address(address).is_ok());
    let mut variables = json!({"ansible_host": address.unwrap_or(&node.name)});
    if host != node.name {
        variables["kube_override_hostname"] = json!(node.name);
    }
    if let Some(pool) = pool.filter(|pool| pool.problems().is_empty()) {
        variables["poolkeeper_pool"] = json!(pool.name());
        variables["node_labels"] = json!(pool.node_labels());
        variables["node_taints"] = json!(pool.spec.taints);
    }
    variables
}
