//! Sorts an existing cluster's Nodes into pools, for `import`.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use poolkeeper_model::{Lifecycle, Node, NodePool, PoolSpec, Role, Snapshot, keys, names};

/// Labels that name a node's pool, the most trusted first.
const POOL_KEYS: [&str; 14] = [
    keys::POOL,
    "node.kubernetes.io/pool",
    "ng",
    "magnum.openstack.org/nodegroup",
    "node.cluster.x-k8s.io/nodegroup",
    "kops.k8s.io/instancegroup",
    "doks.digitalocean.com/node-pool",
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "nodepool",
    "node-pool",
    "pool",
    "nodegroup",
    "node-group",
];

#[derive(Debug, Default)]
pub struct Grouping {
    pub pools: Vec<NodePool>,
    /// What the operator should read before applying.
    pub notes: Vec<String>,
}

/// What an inventory knows that the Nodes do not show.
#[derive(Debug, Default)]
pub struct Hints {
    /// A worker's pool, by its Node's name. A record, or poolkeeper's own label, counts for more.
    pub pools: BTreeMap<String, String>,
    /// Keys that the operator chose, however much they look like a component's.
    pub labels: BTreeSet<String>,
}

/// Pools that describe the cluster as it is. A pool that has a record keeps it.
pub fn group_nodes(snapshot: &Snapshot) -> Grouping {
    group_nodes_with(snapshot, &Hints::default())
}

pub fn group_nodes_with(snapshot: &Snapshot, hints: &Hints) -> Grouping {
    let mut notes = Vec::new();
    let mut groups: BTreeMap<String, (Role, Vec<&Node>)> = BTreeMap::new();
    groups.insert(keys::DEFAULT_WORKER.into(), (Role::Worker, Vec::new()));
    for pool in snapshot.pools.values() {
        groups.insert(pool.name().into(), (pool.spec.role, Vec::new()));
    }
    for node in snapshot.nodes.values() {
        let recorded = snapshot.machines.get(&node.name).map(|machine| machine.spec.pool.clone());
        if recorded.as_ref().is_some_and(|pool| snapshot.pools.contains_key(pool)) {
            continue;
        }
        let pool = recorded.unwrap_or_else(|| pool_of(node, hints));
        for key in keys::POOL_LABELS {
            if let Some(old) = node.labels.get(key).filter(|old| **old != pool) {
                notes.push(format!(
                    "{}: applying changes its label {key} from {old:?} to {pool:?}; check that no \
                     workload selects the old value",
                    node.name
                ));
            }
        }
        let (role, nodes) = groups.entry(pool).or_insert((node.role(), Vec::new()));
        if *role == Role::Infra && node.role() == Role::Worker {
            *role = Role::Worker;
        }
        nodes.push(node);
    }

    for pool in snapshot.pools.values().filter(|pool| pool.spec.lifecycle != Lifecycle::Active) {
        let name = pool.name();
        groups.remove(name);
        notes.push(format!("the pool {name} is being deleted or released, and is left out"));
    }

    let pools = groups.into_iter().map(|(name, (role, nodes))| {
        let mut spec = match snapshot.pools.get(&name) {
            // Only commands steer a roll, so a file has no place for that.
            Some(pool) => PoolSpec { roll: Default::default(), ..pool.spec.clone() },
            None => shared_spec(&name, role, &nodes, hints, &mut notes),
        };
        // A pool that lost only its own record goes on making the machines that it made.
        let made = snapshot.machines_of(&name).filter(|machine| !machine.spec.external).last();
        if let Some(made) = made.filter(|_| !snapshot.pools.contains_key(&name)) {
            (spec.provider, spec.joiner) = (made.spec.provider.clone(), made.spec.joiner.clone());
            spec.machine = made.spec.revision.machine.clone();
        }
        let recorded = snapshot.pools.get(&name).map_or(0, |_| snapshot.staying(&name));
        spec.size = Some(spec.size.unwrap_or(recorded) + nodes.len() as u32);
        spec.imported_nodes.extend(nodes.iter().map(|node| node.name.clone()));
        spec.imported_nodes.retain(|node| snapshot.nodes.contains_key(node));
        spec.imported_nodes.sort_by(|a, b| names::natural_key(a).cmp(&names::natural_key(b)));
        spec.imported_nodes.dedup();
        NodePool::new(name, spec)
    });
    Grouping { pools: pools.collect(), notes }
}

fn pool_of(node: &Node, hints: &Hints) -> String {
    if node.role().holds_quorum() {
        return node.role().to_string();
    }
    let is_labelled = node.labels.contains_key(keys::POOL);
    if let Some(pool) = hints.pools.get(&node.name).filter(|_| !is_labelled) {
        return pool.clone();
    }
    let named = POOL_KEYS.iter().filter_map(|key| node.labels.get(*key)).map(String::as_str);
    let roles = (node.labels.keys().filter_map(|key| key.strip_prefix(keys::ROLE_PREFIX)))
        .filter(|role| !matches!(*role, "worker" | "node" | "compute"));
    match named.chain(roles).find_map(names::to_pool_name) {
        // These two names are taken by the pools that hold quorum.
        Some(name) if name == keys::CONTROL_PLANE || name == "etcd" => format!("{name}-workers"),
        Some(name) => name,
        None => keys::DEFAULT_WORKER.into(),
    }
}

/// What all of the nodes have in common, so that applying it changes none and new ones match.
fn shared_spec(
    pool: &str,
    role: Role,
    nodes: &[&Node],
    hints: &Hints,
    notes: &mut Vec<String>,
) -> PoolSpec {
    let mut spec = PoolSpec { role, ..PoolSpec::default() };
    let Some((first, rest)) = nodes.split_first() else { return spec };
    spec.labels = first.labels.clone();
    spec.labels.retain(|key, value| {
        (is_operators_label(key) || hints.labels.contains(key))
            && keys::reserved_label(key).is_none()
            && *key != keys::role_label(role)
            && rest.iter().all(|node| node.labels.get(key) == Some(value))
    });
    spec.taints = first.taints.clone();
    spec.taints.retain(|taint| {
        keys::reserved_taint(&taint.key).is_none()
            && !taint.key.ends_with("ClusterAutoscaler")
            && rest.iter().all(|node| node.taints.contains(taint))
    });
    let settings = nodes.iter().map(|node| node.noted_settings()).all_equal_value();
    spec.kubelet = settings.unwrap_or_else(|_| {
        notes.push(format!(
            "{pool}: its nodes have differing kubelet settings from an earlier pool, and applying takes \
             those off; to keep some, name them under its kubelet"
        ));
        Default::default()
    });
    // Only a note, since the pool's provider is not known yet, and may name its zones otherwise.
    let zones = BTreeSet::from_iter(nodes.iter().filter_map(|node| node.labels.get(keys::ZONE)));
    if zones.len() > 1 && !role.holds_quorum() {
        notes.push(format!(
            "{pool}: its nodes are in several zones; to keep it even, and each replacement with its \
             predecessor's volumes, add: zones: [{}]",
            zones.iter().join(", ")
        ));
    }
    spec.version = nodes.iter().filter_map(|node| node.version).max();
    if let Some(newest) = spec.version.filter(|_| rest.iter().any(|n| n.version != first.version)) {
        notes.push(format!(
            "{pool}: its nodes differ in version; new ones get the newest, {newest}"
        ));
    }
    spec
}

/// Tells a label that someone chose from one that a component derives from the machine.
fn is_operators_label(key: &str) -> bool {
    const DERIVED: [&str; 8] = [
        "kubernetes.io",
        "k8s.io",
        "x-k8s.io",
        "nvidia.com",
        "openstack.org",
        "projectcalico.org",
        "cilium.io",
        "digitalocean.com",
    ];
    key.starts_with(keys::ROLE_PREFIX)
        || keys::in_domain(key, "node-restriction.kubernetes.io")
        || !(key.starts_with("topology.") || DERIVED.iter().any(|d| keys::in_domain(key, d)))
}
