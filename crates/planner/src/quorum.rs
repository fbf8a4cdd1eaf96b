//! Control-plane and etcd pools: their size, and the order in which their hosts change.
//!
//! This decides from the records alone. Whether etcd can bear a change is asked live, by the step.

use std::collections::{BTreeSet, HashSet};

use itertools::Itertools;
use poolkeeper_model::{
    Action, Finding, FindingKind, Machine, NodePool, Remedy, Role, Snapshot, Step, names,
};

use crate::next::{Next, Wait};
use crate::sizing::{self, Names};

/// Returns the machines whose state is about to change, which take no other step meanwhile.
pub(crate) fn resize<'a>(
    snapshot: &Snapshot,
    pool: &NodePool,
    machines: &[&'a Machine],
    names: &mut Names,
    next: &mut Next,
) -> HashSet<&'a str> {
    let is_old = |machine: &Machine| pool.is_old(machine, None) && !machine.is_leaving();
    let (old, others): (Vec<&Machine>, Vec<&Machine>) =
        machines.iter().partition(|machine| is_old(machine));
    let new = others.iter().copied().filter(|machine| !machine.is_leaving()).collect_vec();
    if new.len() as u32 != pool.wanted_size(new.len() as u32) {
        return sizing::resize(snapshot, pool, &others, names, next);
    }
    let is_available = |machine: &Machine| machine.is_available(snapshot.node_of(machine));
    let relieved =
        new.iter().all(|machine| is_available(machine) && !machine.status.is_unannounced());
    // A dead member goes before its replacement comes, and a live one after.
    let going = old.iter().copied().filter(|machine| relieved || is_down(snapshot, machine));
    let chosen = sizing::choose(snapshot, Action::Retire, going, next);
    let is_stuck = |machine: &&&Machine| {
        let node = snapshot.node_of(machine);
        machine.status.node_uid.is_some()
            && !machine.status.needs_proof
            && !machine.status.owns_cordon()
            && !machine.is_available(node)
    };
    for machine in new.iter().filter(is_stuck).filter(|_| chosen.len() < old.len()) {
        let name = machine.name();
        let text = format!(
            "it is {}, and no other host is replaced meanwhile; run: poolkeeper node rejoin {name}",
            machine.phase(snapshot.node_of(machine))
        );
        next.report(pool.name(), None, Finding::blocker(FindingKind::Quorum, name, text));
    }
    chosen
}

fn is_down(snapshot: &Snapshot, machine: &Machine) -> bool {
    snapshot.node_of(machine).is_none_or(|node| !node.is_ready())
        || snapshot.site.ailing.contains(machine.name())
}

/// Leaves in `next` the steps of just one host that change the control plane or etcd.
pub(crate) fn take_turns(snapshot: &Snapshot, next: &mut Next) {
    for pool in snapshot.pools.values().filter(|pool| pool.spec.role.holds_quorum()) {
        let Some(finding) = objection(snapshot, pool, next) else { continue };
        next.steps.retain(|step| step.pool != pool.name() || !is_for_a_change(snapshot, step));
        next.report(pool.name(), None, finding);
    }

    let hosts = snapshot.machines.values().filter(|machine| {
        machine.spec.role.holds_quorum() && snapshot.pools.contains_key(&machine.spec.pool)
    });
    let ranked = hosts.filter_map(|machine| Some((urgency(snapshot, machine)?, machine)));
    let first = ranked.min_by_key(|(rank, machine)| (*rank, names::natural_key(machine.name())));
    let Some((_, first)) = first else { return };
    let name = first.name();
    let must_wait = |step: &mut Step| step.machine != name && needs_its_turn(snapshot, step);
    let held: Vec<Step> = next.steps.extract_if(.., must_wait).collect();
    let is_moving = is_approved(snapshot, first)
        && (snapshot.busy.contains_key(name)
            || next.steps.iter().any(|step| step.machine == name)
            || next.waits.iter().any(|wait| wait.machine == name));
    let reason = format!("control-plane and etcd hosts change one at a time, and {name} is first");
    for Step { pool, machine, .. } in held {
        if is_moving {
            next.waits.push(Wait { pool, machine, reason: reason.clone(), until: None });
        } else {
            let text = format!("{reason}; to finish with that one, run: poolkeeper apply");
            let finding = Finding::blocker(FindingKind::Quorum, &machine, text);
            next.report(&pool, Some(&machine), finding);
        }
    }
}

pub(crate) fn is_approved(snapshot: &Snapshot, machine: &Machine) -> bool {
    let (pool, name) = (&machine.spec.pool, Some(machine.name()));
    snapshot.acting_runs().any(|run| run.spec.approval.covering(pool, name).is_some())
}

/// The least goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    InFlight,
    Repairing,
    DeadAndLeaving,
    HalfGone,
    HalfJoined,
    InMaintenance,
    Joining,
    Leaving,
}

fn urgency(snapshot: &Snapshot, machine: &Machine) -> Option<Urgency> {
    let status = &machine.status;
    let is_busy =
        snapshot.busy.get(machine.name()).is_some_and(|step| step.action.touches_quorum());
    if is_busy || status.handle.is_some() {
        Some(Urgency::InFlight)
    } else if !machine.is_leaving() {
        if machine.spec.rejoin.is_some() && is_approved(snapshot, machine) {
            Some(Urgency::Repairing)
        } else if machine.is_rebuilding() && status.has_begun_unjoin() {
            Some(Urgency::HalfGone)
        } else if machine.spec.replace && status.has_begun_join() && is_down(snapshot, machine) {
            // It is about to be retired, and its replacement must not get in ahead of that.
            Some(Urgency::DeadAndLeaving)
        } else if status.is_unannounced() || (status.has_begun_join() && !status.is_joined()) {
            Some(Urgency::HalfJoined)
        } else if machine.is_in_maintenance() {
            Some(Urgency::InMaintenance)
        } else {
            (!status.is_joined()).then_some(Urgency::Joining)
        }
    } else if !status.has_begun_join() || status.is_unjoined() {
        None
    } else if is_down(snapshot, machine) {
        Some(Urgency::DeadAndLeaving)
    } else {
        Some(if machine.can_be_kept() { Urgency::Leaving } else { Urgency::HalfGone })
    }
}

fn needs_its_turn(snapshot: &Snapshot, step: &Step) -> bool {
    snapshot.machines.get(&step.machine).is_some_and(|machine| {
        let empties = matches!(step.action, Action::Cordon | Action::Drain)
            && (machine.is_leaving() || machine.is_rebuilding());
        machine.spec.role.holds_quorum()
            && (step.action.touches_quorum() || empties || step.action == Action::Select)
    })
}

/// Whether the step begins to add or remove a host. What is past recall is always finished.
fn is_for_a_change(snapshot: &Snapshot, step: &Step) -> bool {
    let machine = snapshot.machines.get(&step.machine);
    matches!(step.action, Action::Record | Action::Retire)
        || is_for_a_rebuild(snapshot, step)
        || machine.is_some_and(|machine| {
            machine.is_leaving() && machine.status.has_begun_join() && machine.can_be_kept()
        })
}

fn is_for_a_rebuild(snapshot: &Snapshot, step: &Step) -> bool {
    let machine = snapshot.machines.get(&step.machine);
    !step.action.is_choice() && machine.is_some_and(|machine| machine.is_to_be_rebuilt())
}

/// Why the pool may not change as its record asks.
fn objection(snapshot: &Snapshot, pool: &NodePool, next: &Next) -> Option<Finding> {
    let changes = |step: &&Step| step.pool == pool.name() && is_for_a_change(snapshot, step);
    let changing: BTreeSet<&str> =
        next.steps.iter().filter(changes).map(|step| &*step.machine).collect();
    let (name, role) = (pool.name(), pool.spec.role);
    if changing.is_empty() {
        return None;
    }
    let alike = snapshot.pools.values().filter(|other| other.spec.role == role);
    let total: u32 = alike.map(|pool| pool.wanted_size(snapshot.staying(pool.name()))).sum();
    let only_replaces = snapshot.machines_of(name).any(|machine| machine.spec.replace)
        && !snapshot.machines_of(name).any(|machine| machine.is_leaving() && !machine.spec.replace);
    let unfit_joiner = changing.iter().find_map(|machine| {
        let named = snapshot.machines.get(*machine).and_then(|machine| machine.joiner(pool));
        let (joiner, traits) =
            snapshot.site.joiner_for(named.or(pool.spec.joiner.as_deref())).ok()?;
        (!traits.serves(role)).then_some(joiner)
    });
    let blocker = |text: String| Some(Finding::blocker(FindingKind::Quorum, name, text));
    if let Some(joiner) = unfit_joiner {
        let fit = if role == Role::Etcd { "kubespray" } else { "kubeadm or kubespray" };
        blocker(format!(
            "the joiner {joiner} does not add or remove {role} hosts; give the pool a {fit} joiner, \
             or leave its hosts as they are"
        ))
    } else if role != Role::ControlPlane
        || next.steps.iter().filter(changes).all(|step| is_for_a_rebuild(snapshot, step))
    {
        None
    } else if total == 0 {
        blocker("the cluster would have no control plane; keep at least one host".into())
    } else {
        (total.is_multiple_of(2) && !pool.spec.allow_even_size && !only_replaces)
            .then(|| even_size(name, total as usize, "control-plane host"))
    }
}

/// The objection to an even number of these.
pub fn even_size(pool: &str, count: usize, what: &str) -> Finding {
    let text = format!(
        "{} would survive no more failures than {}; choose an odd number, or replace a host with \
         `poolkeeper node replace`",
        names::count(count, what),
        count - 1
    );
    Finding::blocker(FindingKind::Quorum, pool, text).offering([Remedy::AllowEvenSize])
}

/// A worker that has joined the control plane behind its record's back would go with none of the guards.
pub(crate) fn spare_the_promoted(snapshot: &Snapshot, next: &mut Next) {
    let takes_one = |step: &mut Step| {
        use Action::{Cordon, Destroy, Retire, Supersede, Unjoin, Vacate};
        let Some(machine) = snapshot.machines.get(&step.machine) else { return false };
        let takes = matches!(step.action, Retire | Supersede | Vacate | Unjoin | Destroy)
            || (step.action == Cordon && machine.is_leaving());
        takes
            && !machine.spec.role.holds_quorum()
            && snapshot.node_of(machine).is_some_and(|node| node.role().holds_quorum())
    };
    for Step { pool, machine, .. } in next.steps.extract_if(.., takes_one).collect::<Vec<_>>() {
        let text = format!(
            "its Node is labelled as a control-plane or etcd host, and the pool {pool} has none of \
             their guards; if it is one, run `poolkeeper pool release {pool}` and import it again; \
             if not, remove that node-role label"
        );
        next.report(&pool, Some(&machine), Finding::blocker(FindingKind::Quorum, &machine, text));
    }
}
