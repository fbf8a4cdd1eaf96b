//! Which of an inventory's groups are pools.

use std::collections::{BTreeMap, BTreeSet};

use poolkeeper_ansible::Owner;
use poolkeeper_ansible::checks::is_kubesprays;
use poolkeeper_ansible::kubespray::{CONTROL_PLANE, Cluster, ETCD, NODES, group_of_pool};
use poolkeeper_model::{Node, Snapshot, keys, names};
use poolkeeper_planner::Hints;

use crate::doctor::agreement::{Pairing, labels_of};

/// The last two do nothing in Kubespray, but show what their group was meant to be.
const LABEL_VARIABLES: [&str; 4] =
    ["node_labels", "node_taints", "kubelet_node_labels", "kubelet_node_taints"];

#[derive(Default)]
pub struct Choice {
    pub hints: Hints,
    /// The group that stands for each pool, by the pool's name.
    pub groups: BTreeMap<String, String>,
    pub notes: Vec<String>,
}

/// `known`: the pool of each group that the site file names.
pub fn choose(pairing: &Pairing, snapshot: &Snapshot, known: &BTreeMap<&str, &str>) -> Choice {
    let mut choice = Choice::default();
    let mut taken: BTreeMap<&str, &str> = BTreeMap::new();
    for (group, hosts) in candidates(pairing, known) {
        let nodes: Vec<&Node> =
            hosts.iter().filter_map(|host| Some(pairing.pairs.get(host)?.1)).collect();
        if nodes.is_empty() {
            continue;
        }
        let name = known.get(group).map(|pool| (*pool).to_owned());
        let name = name.or_else(|| pool_name(group, &nodes, snapshot));
        let name = name.filter(|name| !choice.groups.contains_key(name));
        match (hosts.iter().find_map(|host| taken.get(host)), name) {
            (None, Some(name)) => {
                taken.extend(hosts.iter().map(|host| (*host, group)));
                let homes = nodes.iter().map(|node| (node.name.clone(), name.clone()));
                choice.hints.pools.extend(homes);
                choice.groups.insert(name, group.to_owned());
            }
            (Some(other), _) => choice
                .notes
                .push(format!("the group {group} is not imported as a pool, since it shares hosts with {other}")),
            (None, None) => choice.notes.push(format!(
                "the group {group} is not imported as a pool, since no free pool name can be made of its name; rename it"
            )),
        }
    }
    let members = pairing.pairs.values();
    choice.hints.labels = members.flat_map(|(member, _)| labels_of(member).into_keys()).collect();
    choice.notes.extend(etcd_workers(pairing));
    choice
}

/// Groups of workers, the likeliest pools first: a host can be in only one.
fn candidates<'a>(
    pairing: &Pairing<'a>,
    known: &BTreeMap<&str, &str>,
) -> Vec<(&'a str, Vec<&'a str>)> {
    let (survey, cluster) = (pairing.survey, Cluster(pairing.survey.inventory));
    let control_plane = cluster.hosts_in(CONTROL_PLANE);
    let mut workers: BTreeSet<&str> = cluster.hosts_in(NODES).into_iter().collect();
    workers.retain(|host| !control_plane.contains(host));
    let owners = LABEL_VARIABLES.iter().flat_map(|name| survey.definitions_of(name));
    let labelled: BTreeSet<&str> = owners
        .filter_map(|definition| match &definition.owner {
            Owner::Group(group) => Some(group.as_str()),
            Owner::Host(_) => None,
        })
        .collect();
    let rank = |group: &str| {
        let above = survey.inventory.ancestors_of(group);
        let is_below = above.contains(&NODES) || above.contains(&cluster.own_name(NODES));
        let is_named_so = group.starts_with("pool_");
        let reasons = [known.contains_key(group), is_named_so, labelled.contains(group), is_below];
        reasons.iter().position(|holds| *holds)
    };
    // The site file takes no other name.
    let is_plain = |group: &str| {
        !group.starts_with('-')
            && group.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
    };
    let groups = survey.inventory.groups().into_iter();
    let mut ranked: Vec<_> = groups
        .filter(|group| !is_kubesprays(group) && is_plain(group))
        .filter_map(|group| Some((rank(group)?, group, survey.inventory.hosts_in(group))))
        .filter(|(_, _, hosts)| hosts.iter().all(|host| workers.contains(host)))
        .collect();
    // A group of every worker holds what they share, and is a pool only if no other is.
    ranked.sort_by_key(|(rank, group, hosts)| {
        (hosts.len() == workers.len(), *rank, hosts.len(), *group)
    });
    ranked.into_iter().map(|(_, group, hosts)| (group, hosts)).collect()
}

/// Where a pool label already marks just these Nodes, its value is kept: workloads may select it.
fn pool_name(group: &str, nodes: &[&Node], snapshot: &Snapshot) -> Option<String> {
    let labelled = keys::POOL_LABELS.iter().find_map(|key| {
        let value = nodes.first()?.labels.get(*key)?;
        let has_it = |node: &Node| node.labels.get(*key) == Some(value);
        let only_these = group_of_pool(value) == group
            || snapshot.nodes.values().filter(|node| has_it(node)).count() == nodes.len();
        (only_these && nodes.iter().all(|node| has_it(node))).then_some(value.as_str())
    });
    let mut names = labelled.into_iter().chain([group.strip_prefix("pool_").unwrap_or(group)]);
    let is_free = |name: &String| name != keys::CONTROL_PLANE && name != ETCD;
    names.find_map(|name| names::to_pool_name(name).filter(is_free))
}

fn etcd_workers(pairing: &Pairing) -> Option<String> {
    let hosts = pairing.survey.inventory.hosts_in(ETCD);
    let nodes = hosts.iter().filter_map(|host| Some(pairing.pairs.get(host)?.1));
    let workers: Vec<&str> =
        nodes.filter(|node| !node.role().holds_quorum()).map(|node| node.name.as_str()).collect();
    let listed = (!workers.is_empty()).then(|| names::some_of(&workers, 5))?;
    Some(format!("these workers are etcd members too, so do not scale them away: {listed}"))
}
