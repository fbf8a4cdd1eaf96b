//! Holds a plan's drains against the workloads that they would move.

use std::collections::BTreeSet;

use poolkeeper_model::{Finding, FindingKind, MachineState, NodePool, RunPhase, Snapshot};
use poolkeeper_planner::forecast::{Course, courses, forecast};
use poolkeeper_planner::{Preview, Report, Roll};

use super::Intent;
use crate::session::{Session, explaining_delay};

/// The plan's courses, with the drains marked that the forecast may only warn about.
pub fn chart(
    before: &Snapshot,
    after: &Snapshot,
    intent: &Intent,
    preview: &Preview,
) -> Vec<Course> {
    let mut courses = courses(after, preview, intent.losses);
    let gives_back = intent.machines.iter().any(|(_, state)| *state == MachineState::Active);
    for course in &mut courses {
        let pool = &after.pools[&course.pool];
        let is_rollback = Roll::in_pool(after, pool).is_some_and(|roll| roll.is_rollback());
        let is_as_before =
            before.pools.get(&course.pool).is_some_and(|old| asks_the_same(old, pool));
        let unfinished = last_approval(before, &course.pool);
        for departure in &mut course.departures {
            let (old, new) =
                (before.machines.get(&departure.node), after.machines.get(&departure.node));
            let is_under_way = old.zip(new).is_some_and(|(old, new)| {
                let has_begun = match old.spec.state {
                    MachineState::Active => false,
                    MachineState::Drained => !departure.is_removal,
                    _ => true,
                };
                old.spec == new.spec
                    && (has_begun
                        || (is_as_before && unfinished.is_some_and(|it| it.may_drain(old))))
            });
            departure.is_settled = gives_back || is_rollback || is_under_way;
        }
    }
    courses
}

fn asks_the_same(old: &NodePool, new: &NodePool) -> bool {
    let wish = |pool: &NodePool| {
        (pool.spec.size, pool.spec.lifecycle, pool.asked(), pool.hold().is_some())
    };
    wish(old) == wish(new)
}

/// What the last run that was to drain any of the pool's nodes was allowed, unless it succeeded.
fn last_approval<'a>(
    snapshot: &'a Snapshot,
    pool: &str,
) -> Option<&'a poolkeeper_model::PoolApproval> {
    let parts =
        snapshot.runs.values().filter_map(|run| Some((run, run.spec.approval.pools.get(pool)?)));
    let draining = parts.filter(|(_, part)| !part.drain.is_empty() || !part.remove.is_empty());
    let (run, part) = draining.max_by_key(|(run, _)| run.spec.started_at)?;
    (run.status.phase != RunPhase::Succeeded).then_some(part)
}

/// Reads no pod unless a node is drained.
pub async fn foresee(session: &Session, courses: &[Course]) -> Vec<Report> {
    let departures = courses.iter().flat_map(|course| &course.departures);
    let draining: BTreeSet<&str> = departures.map(|it| it.node.as_str()).collect();
    if draining.is_empty() {
        return Vec::new();
    }
    let reading = session.cluster.workloads(&session.snapshot, &draining);
    match explaining_delay(reading, "Reading the cluster's pods for the forecast.".into()).await {
        Ok(workloads) => forecast(&session.snapshot, &workloads, courses),
        // The drain itself still stops at every budget and loss.
        Err(error) => {
            let text = format!("there is no forecast of the drains: {error}");
            let finding =
                Finding::warning(FindingKind::Unknown, &session.snapshot.cluster.name, text);
            vec![Report { pool: None, machine: None, finding }]
        }
    }
}
