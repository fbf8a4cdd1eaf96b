//! What no pool answers for. It is never acted on, only reported.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use poolkeeper_model::{Finding, FindingKind, Machine, Node, Snapshot, keys, names};

use crate::next::{Next, Report};

/// The pool that a Node with no record is labelled for, where that is gone too. A released one has no label.
fn lost_pool<'a>(snapshot: &'a Snapshot, node: &str) -> Option<&'a String> {
    let node = snapshot.nodes.get(node).filter(|_| !snapshot.machines.contains_key(node))?;
    node.labels.get(keys::POOL).filter(|pool| !snapshot.pools.contains_key(*pool))
}

pub(crate) fn report(
    snapshot: &Snapshot,
    orphans: &BTreeMap<&str, Vec<&Machine>>,
    next: &mut Next,
) {
    let mut report = |pool: Option<&String>, finding| {
        next.reports.push(Report { pool: pool.cloned(), machine: None, finding });
    };
    for ((kind, name), bad) in &snapshot.invalid {
        let text = bad.describe(kind, name);
        let make = if bad.pool.is_some() { Finding::blocker } else { Finding::warning };
        report(bad.pool.as_ref(), make(FindingKind::InvalidRecord, name, text));
    }
    for (pool, machines) in orphans {
        if snapshot.invalid.contains_key(&("NodePool", (*pool).to_owned())) {
            continue;
        }
        let machines: Vec<&str> = machines.iter().map(|machine| machine.name()).collect();
        let text = format!(
            "its NodePool is gone and its machines are left running ({}); to manage them again, \
             apply its file, or write one with: poolkeeper import",
            names::some_of(&machines, 5)
        );
        report(None, Finding::warning(FindingKind::OrphanedMachine, *pool, text));
    }

    let recorded: HashSet<&str> = snapshot.machines.values().map(|m| m.spec.uid.as_str()).collect();
    for (provider, view) in &snapshot.site.providers {
        let answer = match &view.observed {
            None => continue,
            Some(Ok(answer)) => answer,
            Some(Err(error)) => {
                let text = format!("its machines cannot be listed: {error}");
                report(None, Finding::warning(FindingKind::ProviderUnreachable, provider, text));
                continue;
            }
        };
        for (host, text) in &answer.listing.unreachable {
            report(None, Finding::warning(FindingKind::ProviderUnreachable, host, text));
        }
        for instance in &answer.listing.instances {
            let mark = instance.mark.as_ref();
            let unrecorded = mark.is_some_and(|mark| {
                mark.cluster == snapshot.cluster.uid && !recorded.contains(mark.machine.as_str())
            });
            let was_recorded = mark.is_some_and(|mark| answer.recorded.contains(&mark.machine));
            // One that is a Node was released or imported again, and is somebody's to keep.
            let is_node = snapshot.nodes.get(&instance.name).is_some_and(|node| {
                let uid = node.labels.get(keys::MACHINE);
                uid.is_none() || uid == mark.map(|mark| &mark.machine)
            });
            let lost_its_record = snapshot.machines.get(&instance.name).is_some_and(|machine| {
                let was_ours = |node: &Node| node.labels.contains_key(keys::MACHINE);
                machine.spec.external && snapshot.node_of(machine).is_some_and(was_ours)
            });
            if unrecorded && is_node && lost_its_record && !view.traits.keeps_hosts {
                let text = format!(
                    "provider {provider} has {} under this cluster's mark, and its record was lost, so \
                     removing the node would leave it running; to take it back, run: poolkeeper node \
                     adopt {}",
                    instance.id, instance.name
                );
                report(None, Finding::warning(FindingKind::OrphanedMachine, &instance.name, text));
            } else if unrecorded
                && is_node
                && let Some(pool) = lost_pool(snapshot, &instance.name)
            {
                let is_member = |node: &&Arc<Node>| node.labels.get(keys::POOL) == Some(pool);
                let size = snapshot.nodes.values().filter(is_member).count();
                let text = format!(
                    "provider {provider} has {} under this cluster's mark, and its record and its pool \
                     are gone; to manage it again, run: poolkeeper pool create {pool} --size {size}",
                    instance.id
                );
                report(None, Finding::warning(FindingKind::OrphanedMachine, &instance.name, text));
            } else if unrecorded && !is_node && !was_recorded {
                let remedy = match view.traits.keeps_hosts {
                    true => "reset Kubernetes on it and delete /var/lib/poolkeeper",
                    false => "destroy it there",
                };
                let text = format!(
                    "provider {provider} has {} under this cluster's mark, and no record of it; \
                     poolkeeper will not touch it; if it is not wanted, {remedy}",
                    instance.id
                );
                report(None, Finding::warning(FindingKind::StrayMachine, &instance.name, text));
            }
        }
    }
}
