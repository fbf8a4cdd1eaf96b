//! What a roll does next: which replacements are made, and which old machines are drained or retired.

use std::collections::HashMap;

use poolkeeper_model::{
    Action, FailureKind, Finding, FindingKind, Machine, MachineState, Strategy, keys,
};

use super::{Roll, hold_on};
use crate::lifecycle::Directions;
use crate::next::Next;
use crate::sizing::{self, Names};
use crate::zones;

impl<'a> Roll<'a> {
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
