//! Makes the plan of one intent, up to its forecast.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use poolkeeper_cluster::Readings;
use poolkeeper_cluster::is_attended;
use poolkeeper_model::{
    Action, Approval, Finding, FindingKind, Lifecycle, Machine, MachineState, RunPhase, Snapshot,
    Step, names,
};
use poolkeeper_planner::{Preview, Report, Scope};

use super::diff::change_of;
use super::losses::{Acceptances, OfPool};
use super::quorum::{self, QuorumChange};
use super::warnings::warnings;
use super::{Plan, forecast, is_to_be_rebuilt, orders, report_on, rolls, summary};
use crate::intent::with_intent;
use crate::{Error, Intent, Result, Session, pools};

impl Plan {
    pub(super) async fn draft(
        session: &mut Session,
        intent: &Intent,
        readings: &Readings,
    ) -> Result<Self> {
        session.observe(providers_concerned(&session.snapshot, intent)).await;
        let before = &session.snapshot;
        let mut after = with_intent(before, intent);
        let mut predicted = intent.preview(&after);
        // Pods are listed only where there turns out to be a choice to make. A roll has none.
        let chooses = |step: &Step| {
            let (pool, machine) = (&after.pools[&step.pool], after.machines.get(&step.machine));
            step.action == Action::Retire
                && pool.wanted_size(1) > 0
                && machine.is_none_or(|machine| !pool.is_old(machine, after.node_of(machine)))
        };
        if predicted.steps.iter().any(chooses) {
            after.disruption = match session.cluster.disruption(&after).await {
                // The forecast needs the same rights, and blocks for want of them.
                Err(error) if error.code() == Some(403) => BTreeMap::new(),
                costs => costs?,
            };
            predicted = intent.preview(&after);
        }
        let unnamed =
            avoid_claimed_names(session, readings, &mut after, &mut predicted, intent).await?;

        let (mut quorum, mut control_plane) = Default::default();
        if QuorumChange::is_in(&after, &predicted) {
            let diagnostics = session.diagnostics().await?;
            let etcd = quorum::ask_etcd(&diagnostics).await;
            after.site.ailing =
                etcd.iter().flat_map(|etcd| quorum::ailing(&diagnostics, before, etcd)).collect();
            predicted = intent.preview(&after);
            quorum = QuorumChange::of(&diagnostics, &after, &predicted);
            control_plane =
                quorum.judge(session, (&diagnostics, &after), &etcd, &mut predicted).await?;
            session.snapshot.site.ailing.clone_from(&after.site.ailing);
        }
        session.observe(session.snapshot.providers_of_earlier_claims(&predicted.approval)).await;
        let before = &session.snapshot;

        predicted.reports.extend(unnamed);
        let context = &poolkeeper_engine::context(&after);
        orders::preflight(session, context, &mut predicted).await;
        refuse_unknown_shapes(before, intent, &predicted.findings())?;
        super::proof::preflight(session, readings, &after, &mut predicted).await?;
        let prices = orders::prices(&after, &predicted);
        let preflight =
            super::joiners::preflight(session, (&after, context), &mut predicted).await?;
        refuse_unused_hosts(intent, &predicted)?;
        let mut in_place =
            super::maintenance::preflight(session, (&after, intent), &mut predicted).await?;
        in_place.push(super::scripts::preflight((before, &after), &mut predicted));

        let in_scope =
            after.pools.values().filter(|pool| predicted.approval.pools.contains_key(pool.name()));
        let changes = in_scope
            .filter_map(|pool| change_of(before.pools.get(pool.name()).map(AsRef::as_ref), pool));
        let changes = changes.collect();
        // A rebuild that has begun goes on without another Repair.
        let is_repair =
            |step: &&Step| step.action == Action::Repair || is_to_be_rebuilt(&after, &step.machine);
        let repairing = predicted.steps.iter().filter(is_repair);
        let wishes =
            repairing.filter_map(|step| after.machines.get(&step.machine)?.spec.rejoin.as_ref());
        let repairs = wishes.flat_map(|wish| wish.repairs.iter().copied()).collect();
        let mut findings = [intent.findings.clone(), predicted.findings()].concat();
        let is_apt =
            |finding: &Finding| finding.kind != FindingKind::Outdated || intent.replaced.is_empty();
        findings.extend(
            intent.pools.iter().flat_map(|pool| warnings(before, &after, pool)).filter(is_apt),
        );
        findings.extend(
            super::hand_set::left_behind(session, readings, &after, &predicted.steps).await?,
        );
        findings.extend(intent.named_only.iter().map(|pool| {
            let text = "its roll still waits for approval, and only what is named is replaced now";
            Finding::warning(FindingKind::Outdated, pool, text)
        }));
        findings.extend(unfinished_runs(before, &predicted.approval));

        let of_pool = |pool: &String| {
            let mut by_pool = predicted.steps.chunk_by(|a, b| a.pool == b.pool);
            let steps = by_pool.find(|steps| steps[0].pool == *pool);
            (pool.clone(), OfPool::new(before, &after.pools[pool], steps.unwrap_or_default()))
        };
        let pools = predicted.approval.pools.keys().map(of_pool).collect();
        let acceptances = Acceptances { flags: intent.losses, pools, ..Acceptances::default() };
        let mut approval = Approval { losses: intent.losses, ..predicted.approval.clone() };
        let blocked = predicted.blocked_pools();
        approval.pools.retain(|pool, _| !blocked.contains(pool.as_str()));
        let relabelled = intent.host_labels.iter().map(|(name, _)| name);
        let maintained = intent.maintained.iter().map(|(name, _)| name).chain(relabelled);
        let replaced = intent.replaced.iter().map(|(name, _)| name).chain(maintained);
        let mut edited = intent.machines.iter().map(|(name, _)| name).chain(replaced);
        let edits_machines =
            edited.any(|name| before.machines.get(name) != after.machines.get(name));
        Ok(Self {
            nodes: summary::of_nodes((before, &after), &predicted),
            in_place,
            changes,
            findings,
            preflight,
            prices,
            rolls: rolls::preflight(&after, &predicted.steps),
            notes: intent.notes.clone(),
            repairs,
            control_plane,
            quorum,
            remembers: intent.remembers,
            acceptances,
            scope: predicted.approval.clone(),
            approval,
            edits_machines,
            courses: forecast::chart(before, &after, intent, &predicted),
            steps: predicted.steps,
            ..Self::default()
        })
    }
}

/// Keeps new machines from taking a node name that stored data still points at. If those names
/// cannot be read, it returns a blocker for each pool that grows.
async fn avoid_claimed_names(
    session: &Session,
    readings: &Readings,
    after: &mut Snapshot,
    predicted: &mut Preview,
    intent: &Intent,
) -> Result<Vec<Report>> {
    let new: Vec<Step> =
        predicted.steps.iter().filter(|step| step.action == Action::Record).cloned().collect();
    if new.is_empty() {
        return Ok(Vec::new());
    }
    match readings.claimed_names(&session.cluster).await {
        Ok(names) => after.claimed_names = names,
        Err(error) if error.code() == Some(403) => {
            let text = format!("cannot tell which node names stored data still points at: {error}");
            let pools: BTreeSet<String> = new.into_iter().map(|step| step.pool).collect();
            let report = |pool: String| {
                report_on(&pool, Finding::blocker(FindingKind::Unknown, &pool, &text))
            };
            return Ok(pools.into_iter().map(report).collect());
        }
        Err(error) => return Err(error.into()),
    }
    if new.iter().any(|step| after.claimed_names.contains(&step.machine)) {
        *predicted = intent.preview(after);
    }
    Ok(Vec::new())
}

/// A flavor or image that this very command names is bad input, rather than something to wait out.
fn refuse_unknown_shapes(before: &Snapshot, intent: &Intent, findings: &[Finding]) -> Result<()> {
    let reshaped = |name: &String| {
        let old = before.pools.get(name).map(|pool| &pool.spec.machine);
        intent.pools.iter().any(|pool| pool.name() == name && old != Some(&pool.spec.machine))
    };
    let blockers = findings.iter().filter(|finding| finding.is_blocker());
    let unknown = blockers.filter(|finding| finding.kind == FindingKind::UnknownShape);
    let named = unknown.filter(|finding| reshaped(&finding.object));
    Error::check_input(named.map(|finding| format!("pool {}: {}", finding.object, finding.message)))
}

fn refuse_unused_hosts(intent: &Intent, predicted: &Preview) -> Result<()> {
    let blocked = predicted.blocked_pools();
    Error::check_input(intent.placements.iter().filter_map(|(pool, placements)| {
        let named = placements.iter().filter(|own| own.host.is_some()).count();
        let new = predicted.approval.pools.get(pool).map_or(0, |part| part.create as usize);
        if let Some((host, node)) = intent.taken_hosts.first().filter(|_| new > named) {
            return Some(format!("{host} is the host of {node} already; choose another"));
        }
        (named > new && !blocked.contains(pool.as_str())).then(|| {
            let (named, new) = (names::count(named, "host"), names::count(new, "new node"));
            format!("this names {named}, and pool {pool} gets {new}; name fewer, or give it a larger size")
        })
    }))
}

/// The providers to ask before planning. A drain or an uncordon asks none, since it must work while
/// a provider is down, and not wait for it either.
fn providers_concerned(snapshot: &Snapshot, intent: &Intent) -> BTreeSet<String> {
    let provider = |machine: &Arc<Machine>| machine.spec.provider.clone();
    match &intent.scope {
        Scope::Everything => snapshot.site.providers.keys().cloned().collect(),
        Scope::Machines(by_pool) => {
            let is_removal =
                intent.machines.iter().any(|(_, state)| *state == MachineState::Removed);
            let machines =
                by_pool.values().flatten().filter_map(|name| snapshot.machines.get(name));
            machines
                .filter(|machine| is_removal || !machine.status.is_joined())
                .filter_map(provider)
                .collect()
        }
        Scope::Pools(names) => {
            let machines = snapshot.machines.values();
            let machines = machines.filter(|machine| names.contains(&machine.spec.pool));
            let growing =
                intent.pools.iter().filter_map(|pool| pools::provider_to_grow(snapshot, pool));
            // The last chance to point out a machine of the pool's that has lost its record.
            let ending =
                intent.pools.iter().filter(|pool| pool.spec.lifecycle == Lifecycle::Deleting);
            let ending = ending.filter_map(|pool| pool.spec.provider.clone());
            machines.filter_map(provider).chain(growing).chain(ending).collect()
        }
    }
}

/// A command that died while writing its intent left a job that `apply` cannot know all of.
fn unfinished_runs(snapshot: &Snapshot, approval: &Approval) -> Vec<Finding> {
    let cut_short = snapshot.runs.values().filter(|run| {
        let concerned =
            |pool: &String| approval.pools.contains_key(pool) || !snapshot.pools.contains_key(pool);
        run.status.phase == RunPhase::Pending
            && !is_attended(run, snapshot.now)
            && run.spec.approval.pools.keys().any(concerned)
    });
    let findings = cut_short.map(|run| {
        let text = format!(
            "it was stopped while recording what it asked for, so some of that may be missing; if \
             still wanted, repeat: {}",
            run.spec.command
        );
        Finding::warning(FindingKind::UnfinishedRun, run.name(), text)
    });
    findings.collect()
}
