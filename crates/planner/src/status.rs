//! A pool's status, derived afresh from the Snapshot.

use std::collections::{BTreeMap, HashMap, HashSet};

use itertools::Itertools;
use poolkeeper_model::{
    Condition, FailedAttempt, Finding, FindingKind, Lifecycle, Machine, NodePool, PoolPhase,
    PoolProgress, PoolStatus, Snapshot, keys,
};

use crate::next::Next;
use crate::plan::machines_by_pool;
use crate::quorum::is_approved;

/// The status of every pool, given what the planner made of the same Snapshot.
pub fn pool_statuses(snapshot: &Snapshot, next: &Next) -> BTreeMap<String, PoolStatus> {
    let members = machines_by_pool(snapshot);
    let gates = next.reports.iter().filter(|report| report.finding.is_gate());
    let gates: HashMap<&str, &Finding> =
        gates.filter_map(|report| Some((report.pool.as_deref()?, &report.finding))).collect();
    let unsettled: HashSet<&str> = (next.steps.iter().chain(snapshot.busy.values()))
        .map(|step| step.pool.as_str())
        .chain(next.waits.iter().map(|wait| wait.pool.as_str()))
        .chain(gates.keys().copied())
        .collect();
    let mut blockers: HashMap<&str, String> = HashMap::new();
    for report in next.reports.iter().filter(|report| report.finding.is_fault()) {
        if let Some(pool) = &report.pool {
            blockers.entry(pool).or_insert_with(|| report.finding.in_words());
        }
    }
    let statuses = snapshot.pools.iter().map(|(name, pool)| {
        let machines = members.get(name.as_str()).map_or(&[][..], Vec::as_slice);
        let settled = !unsettled.contains(name.as_str());
        let held = snapshot.held.get(name).filter(|_| !settled);
        let awaited = held.filter(|finding| finding.kind == FindingKind::AwaitingApproval);
        let blocker = (blockers.remove(name.as_str()).or_else(|| given_up(snapshot, machines)))
            .or_else(|| held.filter(|_| awaited.is_none()).map(Finding::in_words));
        let awaited = awaited.or(gates.get(name.as_str()).copied()).filter(|_| blocker.is_none());
        (name.clone(), status_of(snapshot, pool, machines, settled, blocker, awaited))
    });
    statuses.collect()
}

/// The failure that an ended run left behind, while no run is trying again.
fn given_up(snapshot: &Snapshot, machines: &[&Machine]) -> Option<String> {
    machines.iter().find_map(|machine| {
        let FailedAttempt { action, failure, .. } = machine.status.failed_attempt.as_ref()?;
        let (name, verb) = (machine.name(), action.verb());
        (!is_approved(snapshot, machine)).then(|| format!("{name}: cannot {verb}: {failure}"))
    })
}

fn status_of(
    snapshot: &Snapshot,
    pool: &NodePool,
    machines: &[&Machine],
    settled: bool,
    blocker: Option<String>,
    awaited: Option<&Finding>,
) -> PoolStatus {
    let staying = || machines.iter().filter(|machine| !machine.is_leaving());
    let ready = staying()
        .filter(|m| !m.spec.state.is_of_roll() && m.is_working(snapshot.node_of(m)))
        .count() as u32;
    let wanted = pool.wanted_size(staying().count() as u32);
    let generation = pool.metadata.generation;
    let complete = settled && blocker.is_none() && pool.spec.lifecycle == Lifecycle::Active;
    let created_generation = pool.status.created_generation.or(complete.then_some(generation));

    let verb = match created_generation {
        _ if pool.spec.lifecycle != Lifecycle::Active => "DELETE",
        None => "CREATE",
        Some(created) if created == generation && complete => "CREATE",
        Some(_) => "UPDATE",
    };
    let state = match &blocker {
        Some(_) => PoolProgress::Failed,
        None if complete => PoolProgress::Complete,
        None => PoolProgress::InProgress,
    };
    let unapproved =
        awaited.filter(|finding| !finding.is_gate()).map(|finding| finding.message.as_str());
    let reason = blocker.as_deref().or(unapproved).unwrap_or_default().to_owned();
    let remains = match awaited.map(|finding| finding.kind) {
        Some(FindingKind::AwaitingPromotion) => "AwaitingPromotion",
        Some(FindingKind::Paused) => "Paused",
        Some(_) => PoolStatus::AWAITING_APPROVAL,
        None => "WorkRemains",
    };
    let unready = match &blocker {
        _ if ready != wanted => "NodesNotReady",
        Some(_) => "NeedsAttention",
        None => remains,
    };

    let condition = |kind: &str, holds: bool, reasons: [&str; 2], message: &str| {
        let status = if holds { "True" } else { "False" };
        let before = pool.status.conditions.iter().find(|c| c.r#type == kind && c.status == status);
        Condition {
            r#type: kind.into(),
            status: status.into(),
            reason: reasons[usize::from(!holds)].into(),
            message: message.into(),
            observed_generation: generation,
            last_transition_time: before.map_or(snapshot.now, |before| before.last_transition_time),
        }
    };
    let count = match ready > wanted {
        true => format!("{ready} nodes are proven and Ready, and it is to have {wanted}"),
        false => format!("{ready} of {wanted} nodes are proven and Ready"),
    };
    let mut conditions = vec![
        condition("Ready", complete && ready == wanted, ["NodesReady", unready], &count),
        condition(
            "Reconciling",
            !complete && blocker.is_none(),
            [remains, "NoWork"],
            awaited.map_or("", |finding| &finding.message),
        ),
        condition(
            "Stalled",
            blocker.is_some(),
            ["NeedsAttention", "NothingStuck"],
            blocker.as_deref().unwrap_or_default(),
        ),
    ];
    // Those of a newer poolkeeper, or of another controller.
    let is_foreign =
        |condition: &&Condition| conditions.iter().all(|own| own.r#type != condition.r#type);
    conditions.extend(pool.status.conditions.iter().filter(is_foreign).cloned().collect_vec());
    PoolStatus {
        phase: PoolPhase::new(verb, state),
        reason,
        size: machines.len() as u32,
        ready,
        selector: format!("{}={}", keys::POOL, pool.name()),
        observed_generation: generation,
        created_generation,
        conditions,
    }
}
