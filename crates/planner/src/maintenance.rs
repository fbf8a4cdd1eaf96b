//! Whose turn it is for work in place.
//!
//! Within a run, every host is prepared first. Then the control plane goes as far as the kubelets
//! allow, a host at a time. Then the pools follow one another, each in a sliding window after one
//! canary. What a machine does in its turn is in `lifecycle`.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use poolkeeper_model::{
    Action, Finding, FindingKind, Machine, Maintenance, MaintenanceStage, Node, NodePool, Role,
    Run, Snapshot, Version, names,
};

use crate::next::Next;
use crate::roll::{Roll, hold_on};

/// The decisions about all maintenance, for one round.
#[derive(Default)]
pub(crate) struct Turns<'a> {
    /// The step that begins something, by machine.
    pub steps: HashMap<&'a str, Action>,
    /// By the run that wants it. What no run covers is under `None`.
    pending: BTreeMap<Option<&'a str>, Vec<Pending<'a>>>,
}

struct Pending<'a> {
    machine: &'a Machine,
    pool: &'a NodePool,
    node: Option<&'a Node>,
    asked: Cow<'a, Maintenance>,
}

/// Whether a run is for this maintenance, or none has a say. A resize leaves it alone.
pub(crate) fn is_wanted(snapshot: &Snapshot, machine: &Machine, asked: &Maintenance) -> bool {
    run_for(snapshot, machine, asked).is_some()
}

fn run_for<'a>(
    snapshot: &'a Snapshot,
    machine: &Machine,
    asked: &Maintenance,
) -> Option<Option<&'a str>> {
    let part = |run: &'a Run| {
        Some((run, run.spec.approval.covering(&machine.spec.pool, Some(machine.name()))?))
    };
    let mut covering = snapshot.acting_runs().filter_map(part).peekable();
    match covering.peek() {
        None => Some(None),
        Some(_) => covering
            .find(|(_, part)| part.maintain.contains(asked))
            .map(|(run, _)| Some(run.name())),
    }
}

/// Whether the pool asks for a version that the control plane is still on its way to.
pub(crate) fn awaits_control_plane(pool: &NodePool, next_version: Option<Version>) -> bool {
    !pool.spec.role.holds_quorum() && next_version.is_some() && pool.spec.version >= next_version
}

impl<'a> Turns<'a> {
    pub fn decide(snapshot: &'a Snapshot, next: &mut Next) -> Self {
        let mut turns = Self::default();
        // This runs in every round of every plan, and most have no such work.
        let implies =
            |pool: &NodePool| pool.spec.rollout.is_in_place() || !pool.spec.kubelet.is_empty();
        let (may_be_implied, none) =
            (snapshot.pools.values().any(|pool| implies(pool)), Default::default());
        let may_have = |own: &&Machine| {
            may_be_implied || own.spec.maintenance.is_some() || !own.has_settings(&none)
        };
        let machines = snapshot.machines.values().map(AsRef::as_ref);
        for machine in machines.filter(may_have) {
            let Some(asked) = snapshot.maintenance_of(machine) else { continue };
            let pool = &*snapshot.pools[&machine.spec.pool];
            // One that is to be replaced needs no more work, and a person may have given up on it.
            let node = snapshot.node_of(machine);
            let is_moot = pool.is_old(machine, node)
                && !machine.is_in_maintenance()
                && machine.next_control_plane().is_none();
            if let Some(run) = run_for(snapshot, machine, &asked).filter(|_| !is_moot) {
                turns.pending.entry(run).or_default().push(Pending { machine, pool, node, asked });
            }
        }
        for pending in turns.pending.values_mut() {
            pending.sort_by_key(|Pending { machine, pool, .. }| {
                (!pool.spec.role.holds_quorum(), pool.name(), names::natural_key(machine.name()))
            });
            turns.steps.extend(Queue { snapshot, pending, next }.steps());
        }
        turns
    }

    /// A run must not end well with maintenance left, whatever holds that up.
    pub fn report_stalls(&self, snapshot: &Snapshot, next: &mut Next) {
        for (run, pending) in &self.pending {
            let Some(run) = run.and_then(|run| snapshot.runs.get(run)) else { continue };
            let is_own = |pool: &String| run.spec.approval.pools.contains_key(pool);
            let steps = next.steps.iter().chain(snapshot.busy.values()).map(|step| &step.pool);
            let blockers = next.reports.iter().filter(|report| report.finding.is_blocker());
            let mut accounted_for = steps
                .chain(next.waits.iter().map(|wait| &wait.pool))
                .chain(blockers.filter_map(|report| report.pool.as_ref()));
            if accounted_for.any(is_own) {
                continue;
            }
            let stuck = pending.iter().find(|own| self.steps.contains_key(own.machine.name()));
            let Some(Pending { machine, .. }) = stuck.or(pending.first()) else { continue };
            let (name, phase) = (machine.name(), machine.phase(snapshot.node_of(machine)));
            let text = format!(
                "it is {phase}, and its maintenance cannot go on; bring it back with `poolkeeper node \
                 rejoin {name}`, or give it up with `poolkeeper node remove {name}`"
            );
            block(next, machine, FindingKind::NodeNotReady, text);
        }
    }
}

fn block(next: &mut Next, machine: &Machine, kind: FindingKind, text: String) {
    let finding = Finding::blocker(kind, machine.name(), text);
    next.report(&machine.spec.pool, Some(machine.name()), finding);
}

/// The maintenance of one run, in the order of its turns.
struct Queue<'q, 'a> {
    snapshot: &'a Snapshot,
    pending: &'q [Pending<'a>],
    next: &'q mut Next,
}

impl<'q, 'a> Queue<'q, 'a> {
    fn steps(mut self) -> Vec<(&'a str, Action)> {
        let open = self.without_held();
        let unprepared = open.iter().filter(|own| own.stage() == MaintenanceStage::Asked);
        let unprepared = unprepared.map(|own| (own.machine.name(), Action::Prepare)).collect_vec();
        if !unprepared.is_empty() {
            return unprepared;
        }
        let has_failed = self.report_failures();
        let version = self.snapshot.next_control_plane();
        if let Some(first) = version.and_then(|version| self.control_plane_turn(&open, version)) {
            // The host that has failed keeps its turn, for its retries or its report.
            let goes = !has_failed || first.status.failed_attempt.is_some();
            return Vec::from_iter(goes.then(|| (first.name(), Action::Upgrade)));
        }
        if has_failed {
            return Vec::new();
        }
        for pool in open.chunk_by(|a, b| a.pool.name() == b.pool.name()) {
            let is_rolled = Roll::in_pool(self.snapshot, pool[0].pool).is_some();
            let due = pool.iter().copied().filter(|own| !is_rolled && self.is_due(own, version));
            let due = due.collect_vec();
            if !due.is_empty() || pool.iter().any(|own| own.machine.is_in_maintenance()) {
                let room = due.first().map_or(0, |first| self.room_for(first));
                return due
                    .iter()
                    .take(room)
                    .map(|own| (own.machine.name(), Action::Select))
                    .collect();
            }
        }
        Vec::new()
    }

    /// A turn that has begun goes on in a pool that is paused, or whose window has closed.
    fn without_held(&mut self) -> Vec<&'q Pending<'a>> {
        let mut open = Vec::new();
        for of_pool in self.pending.chunk_by(|a, b| a.pool.name() == b.pool.name()) {
            let Some(hold) = hold_on(self.snapshot, of_pool[0].pool, "maintenance") else {
                open.extend(of_pool);
                continue;
            };
            let (begun, held): (Vec<_>, Vec<_>) =
                of_pool.iter().partition(|own| own.machine.is_in_maintenance());
            open.extend(begun);
            if let Some(Pending { machine, pool, .. }) = held.first() {
                self.next.report(pool.name(), Some(machine.name()), hold);
            }
        }
        open
    }

    /// Whether any of its machines has failed in a run that is still going. No other begins then.
    fn report_failures(&mut self) -> bool {
        let mut has_failed = false;
        for Pending { machine, pool, .. } in self.pending {
            let status = &machine.status;
            let mut attempts = status.failed_attempt.iter().chain(&status.maintenance.reverted_for);
            has_failed |= attempts.any(|attempt| self.snapshot.acting.contains(&attempt.run));
            let reverted = status.maintenance.reverted_for.as_ref();
            if let Some(attempt) = reverted.filter(|own| self.snapshot.acting.contains(&own.run))
                && status.maintenance.stage != MaintenanceStage::Reverting
            {
                let (cause, pool) = (&attempt.failure, pool.name());
                let text = match machine.next_kubelet() {
                    Some(version) => format!(
                        "it failed with kubelet {version}, and has its old one back: {cause}; to take the \
                         other nodes back too, run: poolkeeper pool rollback {pool}"
                    ),
                    None => format!(
                        "it failed with the new kubelet settings, and has its old ones back: {cause}; \
                         to correct them, or with KEY- to take one back, run: poolkeeper pool update {pool} --kubelet KEY=VALUE"
                    ),
                };
                block(self.next, machine, FindingKind::StepFailed, text);
            }
        }
        has_failed
    }

    /// The host that takes its control plane to this version now, if the kubelets allow that.
    fn control_plane_turn(
        &mut self,
        open: &[&Pending<'a>],
        version: Version,
    ) -> Option<&'a Machine> {
        let snapshot = self.snapshot;
        let hosts = open.iter().map(|own| own.machine);
        let hosts = hosts.filter(|machine| machine.next_control_plane() == Some(version));
        let first = hosts.min_by_key(|machine| {
            machine.status.work.is_none() && machine.status.failed_attempt.is_none()
        })?;
        let mut may_go = open.iter().all(|own| !own.machine.is_in_maintenance());
        let behind = snapshot.nodes.values().filter(|node| {
            node.version.is_some_and(|own| own < version && own.check_skew(version).is_err())
        });
        for node in behind {
            may_go = false;
            let is_next =
                |own: &Pending| own.machine.name() == node.name && own.next_kubelet().is_some();
            if !self.pending.iter().any(is_next) {
                let text = format!(
                    "the kubelet of {} would be more than three minor versions behind {version}; \
                     upgrade or remove that node first",
                    node.name
                );
                block(self.next, first, FindingKind::VersionSkew, text);
            }
        }
        // A command that was killed while it wrote its intent may have reached only some hosts.
        for node in snapshot.nodes.values().filter(|node| node.role() == Role::ControlPlane) {
            let asked =
                snapshot.machines.get(&node.name).and_then(|own| own.spec.maintenance.as_ref());
            let is_leaving = snapshot.machines.get(&node.name).is_some_and(|own| own.is_leaving());
            if node.version < Some(version)
                && !asked.is_some_and(Maintenance::is_upgrade)
                && !is_leaving
            {
                may_go = false;
                let target =
                    first.spec.maintenance.as_ref().and_then(|own| own.control_plane.last());
                let text = format!(
                    "{} would be left behind; run: poolkeeper upgrade {}",
                    node.name,
                    target.unwrap_or(&version)
                );
                block(self.next, first, FindingKind::VersionSkew, text);
            }
        }
        may_go.then_some(first)
    }

    /// `control_plane` is the version that the control plane has yet to reach.
    fn is_due(&mut self, own: &Pending, control_plane: Option<Version>) -> bool {
        let Pending { machine, pool, asked, .. } = own;
        if own.stage() != MaintenanceStage::Prepared {
            return false;
        }
        let Some(version) = own.next_kubelet() else { return !asked.is_upgrade() };
        let (kind, text) = if control_plane.is_some_and(|coming| coming <= version) {
            if self.pending.iter().any(|other| other.machine.next_control_plane() == control_plane)
            {
                return false;
            }
            (FindingKind::VersionSkew, WAITS_FOR_CONTROL_PLANE.to_owned())
        } else if pool.spec.version.is_some_and(|wanted| asked.kubelet.last() != Some(&wanted)) {
            let text = format!(
                "it was to be upgraded in place, and its pool asks for another version now; to give it \
                 that, run: poolkeeper pool roll {} --strategy in-place",
                pool.name()
            );
            (FindingKind::VersionMismatch, text)
        } else if let Err(cause) = version.check_skew(self.snapshot.cluster.version) {
            (FindingKind::VersionSkew, cause.into())
        } else {
            return true;
        };
        block(self.next, machine, kind, text);
        false
    }

    /// How many more may begin their turn, of which this one is the first.
    fn room_for(&mut self, first: &Pending) -> usize {
        let (snapshot, Pending { pool, asked, .. }) = (self.snapshot, first);
        let holds_quorum = pool.spec.role.holds_quorum();
        let is_rival = |other: &&Machine| {
            other.spec.pool == pool.name() || (holds_quorum && other.spec.role.holds_quorum())
        };
        let rivals = || snapshot.machines.values().map(AsRef::as_ref).filter(is_rival);
        let has_passed = |other: &Machine| match first.next_kubelet() {
            _ if other.is_in_maintenance() || other.status.maintained_at.is_none() => false,
            _ if let Some(settings) = &asked.kubelet_settings => other.has_settings(settings),
            Some(version) => {
                snapshot.node_of(other).is_some_and(|own| own.version == Some(version))
            }
            None => other.status.maintained_at >= asked.asked_at,
        };
        let most = match rivals().any(has_passed) {
            true => pool.most_in_maintenance(asked, snapshot.staying(pool.name())) as usize,
            false => 1,
        };
        let out = rivals().filter(|other| other.is_in_maintenance()).collect_vec();
        let is_own =
            |other: &&Machine| self.pending.iter().any(|own| own.machine.name() == other.name());
        if out.len() >= most && !out.iter().any(is_own) {
            let other = out[0].name();
            let text = format!(
                "{other} is still out for maintenance; finish that with `poolkeeper apply`, or end it \
                 with `poolkeeper node uncordon {other}`"
            );
            block(self.next, first.machine, FindingKind::UnfinishedMaintenance, text);
        }
        most.saturating_sub(out.len())
    }
}

pub(crate) const WAITS_FOR_CONTROL_PLANE: &str =
    "it waits for the control plane's upgrade; to finish that, run: poolkeeper apply";

impl Pending<'_> {
    fn stage(&self) -> MaintenanceStage {
        match self.pool.has_settings_for(self.machine, self.node) {
            true => MaintenanceStage::Asked,
            false => self.machine.status.maintenance.stage,
        }
    }

    fn next_kubelet(&self) -> Option<Version> {
        self.asked.kubelet_after(&self.machine.status.maintenance).first().copied()
    }
}
