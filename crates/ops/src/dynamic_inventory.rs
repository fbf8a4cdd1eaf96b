//! The cluster's Nodes as an Ansible inventory, with Kubespray's groups and one for each pool.

use std::collections::BTreeMap;

use poolkeeper_ansible::checks::is_kubesprays;
use poolkeeper_ansible::kubespray::{CLUSTER, CONTROL_PLANE, ETCD, NODES, group_of_pool};
use poolkeeper_exec::check_address;
use poolkeeper_model::{Node, NodePool, Role, Snapshot, keys, names};
use serde_json::{Map, Value, json};

/// What an inventory script answers to `--list`.
pub fn listing(snapshot: &Snapshot) -> Value {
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
