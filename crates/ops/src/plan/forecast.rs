//! Holds a plan's drains against the workloads that they would move.

use std::collections::BTreeSet;
use std::sync::Arc;

use poolkeeper_cluster::{Cluster, Error, is_live};
use poolkeeper_model::workloads::{Ending, Workloads};
use poolkeeper_model::{
    Approval, Finding, FindingKind, MachineState, NodePool, PoolApproval, Run, RunPhase, Snapshot,
};
use poolkeeper_planner::forecast::{Course, courses, forecast};
use poolkeeper_planner::{Preview, Report, Roll, Scope, preview};

use super::report_on;
use crate::Intent;
use crate::session::explaining_delay;

/// For each pool, the order in which the plan adds and drains nodes. Drains that were decided
/// earlier are marked as settled, and the forecast may only warn about those.
pub fn chart(
    before: &Snapshot,
    after: &Snapshot,
    intent: &Intent,
    planned: &Preview,
) -> Vec<Course> {
    let mut courses = match past_the_waits(after, planned) {
        Some(later) => {
            let mut ahead = intent.preview(&later);
            ahead.reports.extend(planned.reports.iter().cloned());
            courses(&later, &ahead)
        }
        None => courses(after, planned),
    };
    let gives_back = intent.machines.iter().any(|(_, state)| *state == MachineState::Active);
    for course in &mut courses {
        let pool = &after.pools[&course.pool];
        let roll = Roll::in_pool(after, pool);
        let is_rollback = roll.as_ref().is_some_and(Roll::is_rollback);
        let shrinks = roll.as_ref().is_some_and(Roll::shrinks);
        let is_as_before =
            before.pools.get(&course.pool).is_some_and(|old| asks_the_same(old, pool));
        // A size that was lowered by editing the record is in `before` already, but the earlier run
        // may never have approved it.
        let unfinished = last_approval(before, &course.pool)
            .filter(|(run, _)| is_as_before && (!shrinks || run.took_up(pool)));
        for departure in &mut course.departures {
            let (old, new) =
                (before.machines.get(&departure.node), after.machines.get(&departure.node));
            let unchanged =
                old.zip(new).filter(|(old, new)| old.spec == new.spec).map(|(old, _)| old);
            let has_begun = unchanged.is_some_and(|machine| match machine.spec.state {
                MachineState::Active => machine.is_in_maintenance(),
                MachineState::Drained => !departure.is_removal(),
                _ => true,
            });
            let was_approved = unchanged
                .zip(unfinished)
                .is_some_and(|(machine, (_, part))| part.may_drain(machine));
            departure.is_settled =
                gives_back || was_approved || (!shrinks && (is_rollback || has_begun));
        }
    }
    courses
}

/// A pool that is made smaller while its roll is paused or soaks loses those nodes only later. This
/// is the Snapshot in which it does so now, if there is such a pool.
fn past_the_waits(after: &Snapshot, planned: &Preview) -> Option<Snapshot> {
    let waiting = planned.reports.iter().filter(|report| report.finding.is_gate());
    let pools = waiting.filter_map(|report| after.pools.get(report.pool.as_ref()?));
    let mut later = None;
    for pool in pools.filter(|pool| Roll::in_pool(after, pool).is_some_and(|roll| roll.shrinks())) {
        let later = later.get_or_insert_with(|| after.clone());
        let spec = &mut Arc::make_mut(later.pools.get_mut(pool.name())?).spec;
        spec.roll.paused = false;
        spec.roll.promoted_at = Some(jiff::Timestamp::MAX);
    }
    later
}

fn asks_the_same(old: &NodePool, new: &NodePool) -> bool {
    let wish = |pool: &NodePool| {
        (pool.spec.size, pool.spec.lifecycle, pool.asked(), pool.hold().is_some())
    };
    wish(old) == wish(new)
}

/// The last run that was to drain any of the pool's nodes, unless it succeeded.
fn last_approval<'a>(snapshot: &'a Snapshot, pool: &str) -> Option<(&'a Run, &'a PoolApproval)> {
    let parts =
        snapshot.runs.values().filter_map(|run| Some((&**run, run.spec.approval.pools.get(pool)?)));
    let last =
        parts.filter(|(_, part)| part.takes_nodes()).max_by_key(|(run, _)| run.spec.started_at);
    last.filter(|(run, _)| run.status.phase != RunPhase::Succeeded)
}

/// What other runs are doing, and what earlier ones have left half done, outside of `own`.
fn under_way(snapshot: &Snapshot, own: &Approval) -> Vec<Course> {
    let live = snapshot.runs.values().filter(|run| is_live(run, snapshot.now));
    let parts = live.flat_map(|run| &run.spec.approval.pools);
    let whole = parts.filter(|(_, part)| part.takes_nodes() && part.only.is_none());
    let whole: BTreeSet<&String> = whole.map(|(pool, _)| pool).collect();
    let is_emptying = |name: &String| {
        snapshot.machines.get(name).is_some_and(|machine| {
            (machine.spec.state != MachineState::Active || machine.is_in_maintenance())
                && !machine.status.is_drained()
        })
    };
    let emptying = snapshot.machines.iter().filter(|(name, _)| is_emptying(name));
    let pools = whole.iter().copied().chain(emptying.map(|(_, machine)| &machine.spec.pool));
    let pools: BTreeSet<String> =
        pools.filter(|pool| own.covering(pool, None).is_none()).cloned().collect();
    if pools.is_empty() {
        return Vec::new();
    }
    let mut theirs = preview(snapshot, &Scope::Pools(pools));
    theirs.steps.retain(|step| {
        (whole.contains(&step.pool) || is_emptying(&step.machine))
            && own.covering(&step.pool, Some(&step.machine)).is_none()
    });
    courses(snapshot, &theirs)
}

async fn read(
    cluster: &Cluster,
    snapshot: &Snapshot,
    own: &[Course],
    others: &[Course],
) -> Result<Workloads, Error> {
    let departures = own.iter().chain(others).flat_map(|course| &course.departures);
    let drained = departures.map(|departure| departure.node.as_str()).collect();
    let mut workloads = cluster.workloads(snapshot, &drained).await?;
    let departures = own.iter().flat_map(|course| &course.departures);
    let going = departures.filter(|departure| departure.ending != Ending::Kept);
    let going: BTreeSet<&str> = going.map(|departure| departure.node.as_str()).collect();
    cluster.add_storage_systems(&mut workloads, snapshot, &going).await?;
    Ok(workloads)
}

/// Reads no pod unless a node is drained. `scope` says which pools and machines are the plan's own.
pub async fn preflight(
    cluster: &Cluster,
    snapshot: &Snapshot,
    scope: &Approval,
    courses: &[Course],
) -> Vec<Report> {
    let draining = || courses.iter().filter(|course| !course.departures.is_empty());
    if draining().next().is_none() {
        return Vec::new();
    }
    let others = under_way(snapshot, scope);
    let reading = read(cluster, snapshot, courses, &others);
    match explaining_delay(reading, "Reading the cluster's pods for the forecast.").await {
        Ok(workloads) => forecast(snapshot, &workloads, courses, &others),
        Err(error) => {
            let unmade = |course: &Course| {
                let text = format!("there is no forecast of its drains: {error}");
                let finding = Finding::blocker(FindingKind::Unknown, &course.pool, text);
                // What was decided before goes on, and its drain stops at every budget and loss.
                let is_decided = course.departures.iter().all(|departure| departure.is_settled);
                let finding = if is_decided { finding.into_warning() } else { finding };
                report_on(&course.pool, finding)
            };
            draining().map(unmade).collect()
        }
    }
}
