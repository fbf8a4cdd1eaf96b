//! What would keep a plan's new nodes from passing their proof.

use std::collections::BTreeSet;

use poolkeeper_cluster::proof::Prover;
use poolkeeper_model::{Action, Snapshot};
use poolkeeper_planner::transition::recorded;
use poolkeeper_planner::{Preview, Report};

use super::Plan;
use crate::error::Result;
use crate::session::{Session, explaining_delay};

pub async fn foresee(session: &Session, after: &Snapshot, preview: &mut Preview) -> Result<()> {
    let joins = preview.steps.iter().filter(|step| step.action == Action::Join);
    let pools: BTreeSet<&String> = joins.map(|step| &step.pool).collect();
    let mut nodes = Vec::new();
    for pool in pools.into_iter().map(|name| &after.pools[name]) {
        let machine = recorded(after, pool, pool.name(), "planned", "");
        // A provider that does not answer has a finding of its own.
        let view = machine.spec.provider.as_ref().and_then(|name| after.site.providers.get(name));
        let known =
            view.and_then(|view| view.answer()).zip(machine.spec.revision.machine.flavor.as_ref());
        let flavor = known.map(|(answer, flavor)| answer.catalog.resources(flavor));
        nodes.push((machine.node_spec(pool), flavor.unwrap_or_default()));
    }
    if !nodes.is_empty() {
        let findings = session.cluster.obstacles_to_proof(&nodes, after).await?;
        preview.reports.extend(findings.into_iter().map(|finding| Report {
            pool: Some(finding.object.clone()),
            machine: None,
            finding,
        }));
    }
    Ok(())
}

/// It may run a pod, so it comes after the answer, and before anything is recorded.
pub async fn try_settings(session: &Session, plan: &Plan) -> Result<()> {
    let approved = plan.steps.iter().filter(|step| plan.approval.pools.contains_key(&step.pool));
    if approved.into_iter().any(|step| step.action == Action::Record) {
        let prover = Prover::new(&session.cluster, session.site.proof.clone());
        let waiting = "Trying the probe pod on a healthy node.".into();
        explaining_delay(prover.try_settings(&session.snapshot), waiting).await?;
    }
    Ok(())
}
