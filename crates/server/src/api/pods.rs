//! The routes that need the cluster's pods.

use std::collections::BTreeMap;

use itertools::Itertools;
use poolkeeper_model::workloads::{Health, Pod, Quantities};
use poolkeeper_model::{Machine, Phase, keys, names};
use schemars::JsonSchema;
use serde::Serialize;

use crate::call::{Call, Reply, ok};

/// As many as a person can take in. The rest are counted.
const NODES_SHOWN: usize = 24;
const PODS_SHOWN: usize = 40;

#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Usage {
    /// By pool, and then by `cpu` in thousandths, `memory` in bytes, `gpus` and `pods`.
    pools: BTreeMap<String, BTreeMap<&'static str, Share>>,
    pods: usize,
    /// Pods that have no node.
    pending_pods: usize,
}

#[derive(Default, Serialize, JsonSchema)]
struct Share {
    requested: i64,
    allocatable: i64,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Picture {
    /// The machines that a roll is to replace.
    old: Side,
    new: Side,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Side {
    /// What its machines are made from.
    revisions: Vec<String>,
    node_count: usize,
    pod_count: usize,
    /// Up to 24, with those first that something is happening to.
    nodes: Vec<Tile>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Tile {
    name: String,
    phase: String,
    pod_count: usize,
    /// Up to 40, and none that stays with its node.
    pods: Vec<Dot>,
}

#[derive(Serialize, JsonSchema)]
struct Dot {
    name: String,
    owner: Option<String>,
    ready: bool,
}

fn shown(amounts: &Quantities) -> impl Iterator<Item = (&'static str, i64)> {
    let names = [("cpu", "cpu"), ("memory", "memory"), ("gpus", keys::GPU), ("pods", "pods")];
    names.into_iter().map(|(word, name)| (word, amounts.get(name).copied().unwrap_or(0)))
}

pub(super) async fn usage(call: Call) -> Reply {
    let snapshot = call.state.store.copy();
    let workloads = call.state.workloads(&snapshot).await?;
    let mut usage = Usage { pods: workloads.pods.len(), ..Usage::default() };
    let mut charge = |node: &String, resource, more: Share| {
        if let Some(machine) = snapshot.machines.get(node) {
            let pool = usage.pools.entry(machine.spec.pool.clone()).or_default();
            let share = pool.entry(resource).or_default();
            share.requested = share.requested.saturating_add(more.requested);
            share.allocatable = share.allocatable.saturating_add(more.allocatable);
        }
    };
    for (node, amounts) in &workloads.allocatable {
        for (resource, allocatable) in shown(amounts) {
            charge(node, resource, Share { requested: 0, allocatable });
        }
    }
    for (node, pod) in workloads.pods.iter().filter_map(|pod| Some((pod.node.as_ref()?, pod))) {
        for (resource, requested) in shown(&pod.needs.requests).chain([("pods", 1)]) {
            charge(node, resource, Share { requested, allocatable: 0 });
        }
    }
    usage.pending_pods = workloads.pods.iter().filter(|pod| pod.node.is_none()).count();
    ok(usage)
}

pub(super) async fn picture(call: Call) -> Reply {
    let snapshot = call.state.store.copy();
    let pool = call.pool(&snapshot)?;
    let workloads = call.state.workloads(&snapshot).await?;
    let movable = workloads.pods.iter().filter(|pod| !pod.stays());
    let residents = movable.into_group_map_by(|pod| pod.node.as_deref().unwrap_or_default());
    let pods_on = |machine: &Machine| residents.get(machine.name()).map_or(&[][..], Vec::as_slice);
    let phase = |machine: &Machine| machine.phase(snapshot.node_of(machine));

    let side = |mut machines: Vec<&Machine>| {
        let revisions = machines.iter().map(|machine| machine.spec.revision.to_string());
        let revisions = revisions.sorted().dedup().collect();
        let (node_count, pod_count) =
            (machines.len(), machines.iter().map(|machine| pods_on(machine).len()).sum());
        machines.sort_by_key(|machine| {
            matches!(phase(machine), Phase::Ready | Phase::Cordoned | Phase::Drained)
        });
        machines.truncate(NODES_SHOWN);
        machines.sort_by_key(|machine| names::natural_key(machine.name()));
        let tiles = machines.into_iter().map(|machine| Tile {
            name: machine.name().to_owned(),
            phase: phase(machine).to_string(),
            pod_count: pods_on(machine).len(),
            pods: pods_on(machine).iter().take(PODS_SHOWN).map(|pod| dot(pod)).collect(),
        });
        Side { revisions, node_count, pod_count, nodes: tiles.collect() }
    };
    let (old, new) = snapshot
        .machines_of(pool.name())
        .partition(|machine| pool.is_old(machine, snapshot.node_of(machine)));
    ok(Picture { old: side(old), new: side(new) })
}

fn dot(pod: &Pod) -> Dot {
    Dot { name: pod.full_name(), owner: pod.owner.clone(), ready: pod.health == Health::Ready }
}
