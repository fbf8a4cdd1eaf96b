//! Replaces a pool's old machines, blue/green or by surge.
//!
//! Where a roll stands is derived afresh from the records. Every replacement is recorded first, and
//! made when the strategy has room for it. A rollback is a roll in which the rejected are the old.

use std::collections::{HashMap, HashSet};

use crate::zones;
use jiff::Timestamp;
use poolkeeper_model::{
    Action, FailureKind, Finding, FindingKind, Hold, Machine, MachineState, NodePool, Revision,
    Snapshot, Soak, Strategy, keys, names,
};

use crate::lifecycle::Directions;
use crate::next::Next;
use crate::sizing::{self, Names};

/// A pool's machines, as a roll sees them. Each list is in the order of names.
pub struct Roll<'a> {
    snapshot: &'a Snapshot,
    pool: &'a NodePool,
    /// Staying for now, and to be replaced.
    pub old: Vec<&'a Machine>,
    /// Staying for good.
    pub new: Vec<&'a Machine>,
    leaving: Vec<&'a Machine>,
    pub strategy: Strategy,
    size: u32,
}

impl<'a> Roll<'a> {
    /// `None` unless the pool has an old machine, staying or leaving, and wants any at all.
    pub fn of(
        snapshot: &'a Snapshot,
        pool: &'a NodePool,
        machines: &[&'a Machine],
    ) -> Option<Self> {
        let named_only = snapshot.replaces_named_only(pool.name());
        let is_old = |machine: &&Machine| {
            pool.is_old(machine, snapshot.node_of(machine)) && (machine.spec.replace || !named_only)
        };
        let outgoing: Vec<&Machine> = machines.iter().copied().filter(is_old).collect();
        if outgoing.is_empty() || pool.spec.size == Some(0) || pool.spec.role.holds_quorum() {
            return None;
        }
        let mut sorted = machines.to_vec();
        sorted.sort_by_key(|machine| names::natural_key(machine.name()));
        let (leaving, staying): (Vec<_>, Vec<_>) = sorted.into_iter().partition(|m| m.is_leaving());
        let size = pool.wanted_size(staying.len() as u32);
        let (old, new) = staying.into_iter().partition(is_old);
        let is_named = |machine: &&Machine| machine.spec.replace && !pool.has_moved_from(machine);
        let strategy = if outgoing.iter().all(is_named) {
            Strategy::Surge
        } else if outgoing.iter().any(|machine| machine.status.roll.soak.is_some()) {
            Strategy::BlueGreen
        } else {
            pool.spec.rollout.strategy()
        };
        Some(Self { snapshot, pool, old, new, leaving, strategy, size })
    }

    /// The same, for one pool of many.
    pub fn in_pool(snapshot: &'a Snapshot, pool: &'a NodePool) -> Option<Self> {
        Self::of(snapshot, pool, &snapshot.machines_of(pool.name()).collect::<Vec<_>>())
    }

    pub(crate) fn advance(&self, names: &mut Names, next: &mut Next) -> Directions<'a> {
        let mut turn = Turn { roll: self, next, directions: Directions::default() };
        let (mut room, mut by_zone) = (turn.decide(names), self.room_by_zone());
        for machine in self.new.iter().filter(|machine| !self.is_begun(machine)) {
            let in_zone =
                zones::zone_of(self.snapshot, machine).and_then(|zone| by_zone.get_mut(zone));
            if room == 0 || in_zone == Some(&mut 0) {
                turn.directions.passed_over.insert(machine.name());
            } else {
                room -= 1;
                in_zone.into_iter().for_each(|room| *room -= 1);
            }
        }
        turn.directions
    }

    /// How many more a surge may make in each zone, where zones have their own hosts. Each has a fixed share
    /// of the surge, so that the hosts which a roll needs do not depend on which node is drained first.
    fn room_by_zone(&self) -> HashMap<&'a str, usize> {
        let Self { snapshot, pool, old, new, leaving, size, .. } = self;
        if self.strategy == Strategy::BlueGreen || !zones::have_own_room(snapshot, pool.name()) {
            return HashMap::new();
        }
        let (rollout, count) = (&pool.spec.rollout, pool.spec.zones.len());
        let (surge, keeps_capacity) =
            (rollout.surge(*size) as usize, rollout.unavailable(*size) == 0);
        let room_in = |(place, zone): (usize, &'a String)| {
            let is_there = |own: &&&Machine| zones::zone_of(snapshot, own) == Some(zone);
            let all = || old.iter().chain(new).chain(leaving).filter(is_there);
            let frees_a_host =
                all().any(|own| own.is_leaving() || own.spec.state == MachineState::Standby);
            let share = match keeps_capacity && frees_a_host {
                true => 0,
                false => ((surge + count - 1 - place) / count).max(surge.min(1)),
            };
            let (wanted, begun) = (
                new.iter().filter(is_there).count(),
                all().filter(|own| self.is_begun(own)).count(),
            );
            (zone.as_str(), (wanted + share).saturating_sub(begun))
        };
        pool.spec.zones.iter().enumerate().map(room_in).collect()
    }

    /// When the last of blue was drained and its workloads were healthy, once all of it has been.
    pub fn soak_began(&self) -> Option<Timestamp> {
        let applies = self.strategy == Strategy::BlueGreen && self.pool.hold().is_none();
        let settled = !self.old.is_empty() && self.old.iter().all(|m| self.is_settled(m));
        let times = self.old.iter().filter_map(|machine| machine.status.roll.settled_at);
        (applies && settled).then(|| times.max().unwrap_or_default())
    }

    /// The pool's, or the one that blue was drained under if that is longer.
    pub fn soak(&self) -> Option<Soak> {
        let promised = self.old.iter().filter_map(|machine| machine.status.roll.soak);
        promised.chain(self.pool.spec.rollout.soak).max()
    }

    /// `None` where only `pool promote` will end it.
    pub fn soak_ends(&self) -> Option<Timestamp> {
        let began = self.soak_began()?;
        match self.soak() {
            _ if self.is_promoted() => Some(began),
            Some(Soak::Manual) => None,
            Some(Soak::For(time)) => Some(time.after(began)),
            None => Some(began),
        }
    }

    pub fn is_promoted(&self) -> bool {
        self.soak_began().is_some_and(|began| self.pool.spec.roll.promoted_at >= Some(began))
    }

    /// Whether none of its new machines needs a person, so that it can run to its end at any pace.
    pub(crate) fn is_steady(&self) -> bool {
        self.new.iter().all(|machine| self.is_available(machine) || self.is_coming(machine))
    }

    /// Whether the pool will end with fewer nodes than the roll set out to give it.
    pub fn shrinks(&self) -> bool {
        let serving = self.old.iter().filter(|machine| self.is_available(machine)).count();
        let had = if self.is_rollback() { serving.max(self.new.len()) } else { self.new.len() };
        (self.size as usize) < had
    }

    /// The size of a pool that states none. Once replacements are recorded, its count is too high.
    pub fn unstated_size(&self) -> u32 {
        let has_begun = self.old.iter().any(|machine| machine.spec.state.is_of_roll());
        let replaced = if has_begun { 0 } else { self.old.len() };
        self.pool.wanted_size((self.new.len() + replaced).max(self.old.len()) as u32)
    }

    pub fn is_rollback(&self) -> bool {
        self.old.iter().any(|machine| self.pool.has_rejected(machine))
    }

    /// What rolling back would record, or why that is not possible.
    pub fn rejection(&self) -> Result<Hold, &'static str> {
        let (pool, rejected) = (self.pool, self.pool.asked());
        let is_blue = |m: &&&Machine| {
            m.can_be_kept() && !m.spec.replace && pool.is_old(m, self.snapshot.node_of(m))
        };
        let blue = || self.old.iter().chain(&self.leaving).filter(is_blue).copied();
        // The oldest that has worked, since an earlier roll that did not finish may have left others.
        let first = blue().min_by_key(|Machine { metadata, status, .. }| {
            let (proven, made) = (status.proven_at, metadata.creation_timestamp);
            (status.node_uid.is_none(), proven.is_some(), made, proven)
        });
        let first = first.ok_or("none of its earlier machines is left to go back to")?;
        let running = self.snapshot.node_of(first).and_then(|node| node.version);
        // What an imported machine was made from is not known, so the pool's own shape is the nearest.
        let shape = if first.spec.external { &rejected } else { &first.spec.revision };
        let version = running.unwrap_or(first.spec.revision.version);
        let previous = Revision { version, machine: shape.machine.clone() };

        let earlier = pool.asking_for(&previous);
        let (kept, later): (Vec<_>, Vec<_>) = blue().partition(|m| {
            first.is_imported() || !earlier.differs_from(m, self.snapshot.node_of(m))
        });
        let mut overtaken = Vec::new();
        for revision in later.iter().map(|machine| &machine.spec.revision) {
            let is_kept =
                *revision == previous || kept.iter().any(|m| m.spec.revision == *revision);
            if !is_kept && !overtaken.contains(revision) {
                overtaken.push(revision.clone());
            }
        }
        Ok(Hold { rejected, previous, overtaken })
    }

    fn is_begun(&self, machine: &Machine) -> bool {
        let status = &machine.status;
        status.is_created()
            || status.provider_id.is_some()
            || status.unknown_since.is_some()
            || self.snapshot.busy.contains_key(machine.name())
    }

    fn is_available(&self, machine: &Machine) -> bool {
        machine.is_available(self.snapshot.node_of(machine))
    }

    /// Whether its own steps will make it available, or say why not.
    fn is_coming(&self, machine: &Machine) -> bool {
        let (status, node) = (&machine.status, self.snapshot.node_of(machine));
        let unproven = node.map_or(status.node_uid.is_none(), |node| !machine.is_proven(node));
        // One that was proven before and is gone gets a mere warning of its own.
        let mut answers = self.snapshot.site.providers.values().filter_map(|view| view.answer());
        let is_lost = (status.provider_id.as_ref().filter(|_| status.proven_at.is_some()))
            .is_some_and(|id| answers.any(|answer| answer.absent.contains(id)));
        machine.spec.state == MachineState::Active
            && !is_lost
            && !machine.is_in_maintenance()
            && (unproven || (status.owns_cordon() && node.is_some()))
    }

    fn is_settled(&self, machine: &Machine) -> bool {
        let node = self.snapshot.node_of(machine);
        machine.spec.state == MachineState::Standby
            && node
                .is_none_or(|node| node.unschedulable && machine.status.roll.settled_at.is_some())
    }
}

/// One round of decisions.
struct Turn<'r, 'a> {
    roll: &'r Roll<'a>,
    next: &'r mut Next,
    directions: Directions<'a>,
}

impl<'a> Turn<'_, 'a> {
    /// Returns how many of the machines that are only recorded may be made now.
    fn decide(&mut self, names: &mut Names) -> usize {
        let Roll { pool, old, .. } = self.roll;
        let (name, first) = (pool.name(), old.first().map(|machine| machine.name()));
        if pool.spec.size.is_none() && first.is_some() {
            let text = format!(
                "it has machines to replace and states no size; to go on at the size that it has, run: \
                 poolkeeper apply --pool {name}"
            );
            self.next.report(name, None, Finding::blocker(FindingKind::InvalidRecord, name, text));
            return 0;
        }
        if let Some((first, hold)) = first.zip(hold_on(self.roll.snapshot, pool, "roll")) {
            self.next.report(name, Some(first), hold);
            return 0;
        }
        if self.put_records_right(names) {
            return 0;
        }
        let troubled = self.heed_health();
        match self.roll.strategy {
            Strategy::BlueGreen => self.blue_green(troubled),
            Strategy::Surge | Strategy::InPlace => self.surge(troubled),
        }
    }

    fn choose(&mut self, action: Action, machines: impl IntoIterator<Item = &'a Machine>) {
        let chosen = sizing::choose(self.roll.snapshot, action, machines, self.next);
        self.directions.passed_over.extend(chosen);
    }

    /// Sees that there is one new record for each node wanted. Says whether that is still to do.
    fn put_records_right(&mut self, names: &mut Names) -> bool {
        let Roll { snapshot, pool, old, new, leaving, size, .. } = self.roll;
        let reprieved: Vec<_> = new.iter().copied().filter(|m| m.spec.state.is_of_roll()).collect();
        let is_restoring = !reprieved.is_empty();
        self.choose(Action::Restore, reprieved);

        let missing = (*size as usize).saturating_sub(new.len());
        let kept = sizing::keepable(snapshot, pool, leaving, missing);
        sizing::grow(snapshot, pool, missing - kept.len(), names, self.next);
        self.choose(Action::Keep, kept);
        // What has never taken a pod needs no replacement first.
        let is_unused = |machine: &&Machine| machine.status.node_uid.is_none();
        if is_restoring || missing > 0 {
            // Whether such a machine goes at once must not depend on how far it gets meanwhile.
            let undecided =
                old.iter().chain(new.iter().filter(|_| is_restoring)).copied().filter(is_unused);
            self.directions.passed_over.extend(undecided.map(Machine::name));
            return true;
        }
        let excess = new.iter().copied().rev().filter(is_unused).take(new.len() - *size as usize);
        let unused: Vec<_> = old.iter().copied().filter(is_unused).chain(excess).collect();
        let any = !unused.is_empty();
        self.choose(Action::Retire, unused);
        any
    }

    /// Whether moved workloads have turned out unhealthy in this run.
    fn heed_health(&mut self) -> bool {
        let Roll { snapshot, pool, old, .. } = self.roll;
        let has_failed = |machine: &&Machine| {
            machine.status.failed_attempt.as_ref().is_some_and(|failed_attempt| {
                let is_unhealthy = |finding: &Finding| finding.kind == FindingKind::Unhealthy;
                (matches!(failed_attempt.action, Action::Settle | Action::Soak)
                    || failed_attempt.failure.findings.iter().any(is_unhealthy))
                    && failed_attempt.failure.kind == FailureKind::Blocked
                    && snapshot.acting.contains(&failed_attempt.run)
            })
        };
        let failed = old.iter().copied().find(has_failed);
        if pool.spec.rollout.auto_rollback && pool.hold().is_none() && self.roll.rejection().is_ok()
        {
            self.choose(Action::Reject, failed);
        }
        failed.is_some()
    }

    fn blue_green(&mut self, troubled: bool) -> usize {
        let roll @ Roll { snapshot, pool, old, new, size, .. } = self.roll;
        let available = new.iter().filter(|machine| roll.is_available(machine)).count();
        if available < *size as usize {
            self.report_unavailable();
            // One is proven before the rest are made.
            return match new.iter().any(|machine| roll.is_begun(machine)) {
                _ if available > 0 => usize::MAX,
                begun => usize::from(!begun),
            };
        }
        let in_state = |state| old.iter().copied().filter(move |m| m.spec.state == state);
        let is_open = |m: &&Machine| snapshot.node_of(m).is_some_and(|node| !node.unschedulable);
        if old.iter().any(|machine| !machine.spec.state.is_of_roll() || is_open(machine)) {
            // All of blue is closed before any is drained, so that no pod moves twice.
            let unchosen = old.iter().copied().filter(|machine| !machine.spec.state.is_of_roll());
            self.choose(Action::Supersede, unchosen);
        } else if old.iter().all(|machine| roll.is_settled(machine)) {
            self.soak_and_retire();
        } else if !troubled {
            let moving = in_state(MachineState::Standby).filter(|m| !roll.is_settled(m)).count();
            let room = (pool.spec.rollout.drain_batch(*size) as usize).saturating_sub(moving);
            self.choose(Action::Vacate, in_state(MachineState::Outgoing).take(room));
        }
        0
    }

    /// The last machine carries the soak for all, and so is retired last.
    fn soak_and_retire(&mut self) {
        let roll @ Roll { pool, old, .. } = self.roll;
        let Some((&last, others)) = old.split_last() else { return };
        let name = pool.name();
        if roll.soak_began().is_none_or(|began| last.status.roll.soaked_at >= Some(began)) {
            let retired = if others.is_empty() { old } else { others };
            self.choose(Action::Retire, retired.iter().copied());
        } else if roll.soak_ends().is_none() {
            let text = format!(
                "its roll waits once the workloads have moved, and keeps the old machines; to delete \
                 those, run: poolkeeper pool promote {name}; to go back, run: poolkeeper pool rollback {name}"
            );
            let finding = Finding::blocker(FindingKind::AwaitingPromotion, name, text);
            self.next.report(name, Some(last.name()), finding);
        } else {
            self.directions.soaking = Some(last.name());
        }
    }

    fn surge(&mut self, troubled: bool) -> usize {
        let roll @ Roll { snapshot, pool, old, new, leaving, size, .. } = self.roll;
        let (surge, unavailable) =
            (pool.spec.rollout.surge(*size), pool.spec.rollout.unavailable(*size));
        if troubled {
            return 0;
        }
        self.choose(Action::Retire, old.iter().copied().filter(|machine| roll.is_settled(machine)));

        let (vacated, waiting): (Vec<&Machine>, Vec<&Machine>) =
            old.iter().partition(|machine| machine.spec.state == MachineState::Standby);
        // One whose turn for maintenance has come serves until it is cordoned.
        let serves = |machine: &&Machine| {
            let node = snapshot.node_of(machine);
            let is_open = machine.is_working(node) && node.is_some_and(|node| !node.unschedulable);
            roll.is_available(machine) || (machine.is_in_maintenance() && is_open)
        };
        let (working, idle): (Vec<&Machine>, Vec<&Machine>) = waiting.into_iter().partition(serves);
        let available = working.len() + new.iter().filter(|m| roll.is_available(m)).count();
        let spare = available.saturating_sub(size.saturating_sub(unavailable) as usize);
        // Those that do not work cost no capacity, but a network split must not take them all.
        let room = (surge.saturating_add(unavailable) as usize)
            .saturating_sub(vacated.len() + leaving.len());
        let lacks_taint = |machine: &&Machine| {
            let node = snapshot.node_of(machine);
            node.is_some_and(|node| {
                keys::wants_outgoing_taint(pool, machine, node)
                    && !node.taints.contains(&keys::outgoing_taint())
            })
        };
        if !working.iter().any(lacks_taint) {
            let dispensable = idle.into_iter().chain(working.into_iter().take(spare));
            self.choose(Action::Vacate, dispensable.take(room));
        }
        if spare == 0 && !old.is_empty() {
            self.report_unavailable();
        }
        let begun = old.iter().chain(new).chain(leaving).filter(|m| roll.is_begun(m)).count();
        (size.saturating_add(surge) as usize).saturating_sub(begun)
    }

    /// Names the machines that the roll waits for, and that will not recover by themselves.
    fn report_unavailable(&mut self) {
        let roll @ Roll { snapshot, pool, old, new, .. } = self.roll;
        let is_stuck =
            |m: &&&Machine| !roll.is_available(m) && !roll.is_coming(m) && !old.is_empty();
        for machine in new.iter().filter(is_stuck) {
            let (name, node) = (machine.name(), snapshot.node_of(machine));
            let phase = machine.phase(node);
            let is_cordoned = node.is_some_and(|node| node.unschedulable)
                && machine.spec.state == MachineState::Active;
            // Its import waits for this very plan, and until then only kubectl knows the node.
            let is_unrecorded = machine.spec.external && machine.metadata.uid.is_empty();
            let replace = format!("or to have another made, run: poolkeeper node replace {name}");
            let remedy = match (is_cordoned, is_unrecorded) {
                _ if machine.spec.state == MachineState::Drained => {
                    format!("to put it back in service, run: poolkeeper node uncordon {name}")
                }
                (true, true) => format!("run `kubectl uncordon {name}`"),
                (true, false) => format!("run `kubectl uncordon {name}`, {replace}"),
                (false, true) => {
                    format!("repair it, or to give it up, run `kubectl delete node {name}`")
                }
                (false, false) => format!("repair or uncordon it, {replace}"),
            };
            let text = format!(
                "it is {phase}, and the roll takes no old node while the pool is short; {remedy}"
            );
            let finding = Finding::blocker(FindingKind::NodeNotReady, name, text);
            self.next.report(pool.name(), Some(name), finding);
        }
    }
}

/// Why no more of the pool's nodes are taken for this work just now.
pub(crate) fn hold_on(snapshot: &Snapshot, pool: &NodePool, work: &str) -> Option<Finding> {
    let name = pool.name();
    if pool.spec.roll.paused {
        let text = format!("its {work} is paused; to go on, run: poolkeeper pool resume {name}");
        return Some(Finding::blocker(FindingKind::Paused, name, text));
    }
    snapshot.is_outside_window(pool).then(|| {
        let text = format!("its {work} waits for the next maintenance window; to go on now, run: poolkeeper apply --pool {name}");
        Finding::blocker(FindingKind::OutsideWindow, name, text)
    })
}

/// Machines that a roll had set aside, in a pool that has no roll any more.
pub(crate) fn restore<'a>(
    snapshot: &Snapshot,
    pool: &NodePool,
    machines: &[&'a Machine],
    next: &mut Next,
) -> Option<HashSet<&'a str>> {
    let aside = machines.iter().copied().filter(|machine| machine.spec.state.is_of_roll());
    let aside: Vec<_> = aside.filter(|_| pool.wanted_size(1) > 0).collect();
    (!aside.is_empty()).then(|| sizing::choose(snapshot, Action::Restore, aside, next))
}
