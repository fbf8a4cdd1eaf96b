//! Replaces a pool's old machines, blue/green or by surge.
//!
//! Where a roll stands is derived afresh from the records. Every replacement is recorded first, and
//! made when the strategy has room for it. A rollback is a roll in which the rejected are the old.

mod turn;

use std::collections::HashSet;

use jiff::Timestamp;
use poolkeeper_model::{
    Action, Finding, FindingKind, Hold, Machine, MachineState, NodePool, Revision, Snapshot, Soak,
    Strategy, names,
};

use crate::next::Next;
use crate::sizing;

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
