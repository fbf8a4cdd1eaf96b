//! What was set by hand on the Nodes that a plan replaces, and will not be on their successors.

use std::collections::BTreeMap;

use poolkeeper_cluster::Readings;
use poolkeeper_model::{Action, Finding, FindingKind, Snapshot, Step, keys, names};

use super::is_to_be_rebuilt;
use crate::{Result, Session};

pub async fn left_behind(
    session: &Session,
    readings: &Readings,
    after: &Snapshot,
    steps: &[Step],
) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for steps in steps.chunk_by(|a, b| a.pool == b.pool) {
        let pool = &after.pools[&steps[0].pool];
        // A rebuilt node gets back what it had.
        let unjoins = steps.iter().filter(|step| step.action == Action::Unjoin);
        let leaving = unjoins.filter(|step| !is_to_be_rebuilt(after, &step.machine));
        let leaving = Vec::from_iter(leaving.filter_map(|step| after.nodes.get(&step.machine)));
        if leaving.is_empty() || steps.iter().all(|step| step.action != Action::Join) {
            continue;
        }
        let edited = leaving.iter().filter(|node| node.is_edited);
        let names = Vec::from_iter(edited.map(|node| node.name.as_str()));
        let by_hand = readings.hand_set(&session.cluster, pool.name(), &names).await?;
        let of_pool = pool.node_labels();
        // Nodes that lose the same share a line.
        let mut losses: BTreeMap<Vec<String>, Vec<&str>> = BTreeMap::new();
        for node in leaving {
            let (labels, annotations) = by_hand.get(&node.name).cloned().unwrap_or_default();
            let machine = after.machines.get(&node.name);
            let owned = machine.map(|machine| machine.status.owned.clone()).unwrap_or_default();
            let labels = labels.iter().filter(|(key, _)| {
                !of_pool.contains_key(*key) && keys::reserved_label(key).is_none()
            });
            let taints = node.taints.iter().filter(|taint| {
                keys::reserved_taint(&taint.key).is_none()
                    && !taint.key.starts_with(keys::ROLE_PREFIX)
                    && !pool.spec.taints.contains(taint)
                    && !owned.taints.contains(&taint.slot())
            });
            let lost = (labels.map(|(key, value)| format!("the label {key}={value}")))
                .chain(taints.map(|taint| format!("the taint {taint}")))
                .chain(annotations.keys().map(|key| format!("the annotation {key}")));
            losses.entry(lost.collect()).or_default().push(&node.name);
        }
        losses.remove(&Vec::new());
        findings.extend(losses.iter().map(|(lost, nodes)| {
            let text = format!(
                "its replacement will not have what was set by hand: {}; set that again afterwards, or \
                 give it to the whole pool with `poolkeeper pool update {} --label` or `--taint`",
                lost.join(", "),
                pool.name()
            );
            Finding::warning(FindingKind::HandSetting, names::some_of(nodes, 3), text)
        }));
    }
    Ok(findings)
}
