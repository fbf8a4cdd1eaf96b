//! Every change to a Machine record, for the engine and the simulators alike.
//!
//! A step changes the record when it [`begin`]s, whenever it has a [`Fact`] to [`note`], and when
//! it [`succeed`]s or [`fail`]s. A person changes it through [`ask_for`] and its like.

mod fact;
mod maintenance;
mod new;

use jiff::Timestamp;
use poolkeeper_model::{
    Action, Carried, Departure, DrainState, FailedAttempt, Failure, FailureKind, Instance, Machine,
    MachineState, MachineStatus, Maintenance, Membership, Node, NodePool, Provisioning, Revision,
    RollProgress, Step, Strategy, Taint, Work,
};

pub use self::fact::{Fact, note};
pub use self::maintenance::ask_to_maintain;
pub use self::new::{imported, planned_node, recorded, revision_for};

/// A person's word on what one machine should be.
pub fn ask_for(machine: &mut Machine, state: MachineState, node: Option<&Node>) {
    maintenance::end_turn(machine);
    if machine.is_rebuilding() {
        // Whatever follows, even another rebuild, must check for itself what this one has done.
        require_drain(&mut machine.status);
        if state != MachineState::Removed {
            machine.status.departure = Departure::NotBegun;
        }
    }
    let (spec, status) = (&mut machine.spec, &mut machine.status);
    if spec.state.is_of_roll() {
        status.roll = RollProgress::default();
    }
    spec.state = state;
    spec.rejoin = None;
    spec.reason.take_if(|_| state != MachineState::Drained);
    if state == MachineState::Active {
        spec.replace = false;
        spec.replace_for = None;
        // Asked for by name, any cordon is lifted, whoever set it, once the node is proven again.
        if node.is_some_and(|node| node.unschedulable) {
            own_cordon(status);
            status.needs_proof = true;
        }
    } else if !status.has_begun_unjoin() {
        // Pods may have come since an earlier drain, and a removal looks at more than a drain does.
        require_drain(status);
    }
}

/// Asks for it to be replaced: by itself, or with its pool while that asks for this revision.
pub fn ask_to_replace(machine: &mut Machine, with_pool: Option<&Revision>) {
    match with_pool {
        Some(revision) => machine.spec.replace_for = Some(revision.clone()),
        None => machine.spec.replace = true,
    }
}

/// Makes it a machine of another pool. What it has from the first is now poolkeeper's to take off.
pub fn ask_to_move(machine: &mut Machine, from: &NodePool, to: &NodePool) {
    machine.status.owned.labels.extend(from.node_labels().into_keys());
    machine.status.owned.taints.extend(from.spec.taints.iter().map(Taint::slot));
    machine.spec.moved_from = Some(from.name().to_owned());
    (machine.spec.pool, machine.spec.role) = (to.name().to_owned(), to.spec.role);
}

fn own_cordon(status: &mut MachineStatus) {
    status.drain = status.drain.max(DrainState::Cordoned);
}

/// An earlier drain no longer counts.
fn require_drain(status: &mut MachineStatus) {
    status.drain = status.drain.min(DrainState::Cordoned);
}

/// Its Node is open again, or gone. To empty it again starts from the beginning.
fn end_cordon(status: &mut MachineStatus) {
    status.drain = DrainState::Untouched;
    status.balancer_asked = false;
}

/// Its Node is deleted, and its host must join again.
fn lose_membership(status: &mut MachineStatus) {
    if status.is_joined() {
        status.membership = Membership::Joining { unannounced: status.is_unannounced() };
    }
}

/// Whether the step is written into the record before it starts. The others are one write.
pub fn is_recorded_first(action: Action, machine: &Machine, node: Option<&Node>) -> bool {
    use Action::*;
    match action {
        Adopt | Create | Join | Announce | Repair | Cordon | Drain | Withdraw | Unjoin
        | Destroy | Discard | Prepare | Upgrade | Maintain | Revert => true,
        // A first proof can leave only its pod, which the next one finds by name.
        Prove => machine.status.failed_attempt.is_some() || !node.is_some_and(Node::is_unproven),
        Record | Import | Recover | Label | Uncordon | Keep | Restore | Reject | Supersede
        | Vacate | Retire | Settle | Soak | Forget | Release | Select | Finish | Move => false,
    }
}

pub fn begin(machine: &mut Machine, pool: &NodePool, node: Option<&Node>, work: Work) {
    use Action::*;
    match work.action {
        Create => machine.status.unknown_since = Some(work.since),
        Join => begin_join(machine, pool),
        Cordon => {
            machine.status.drain = DrainState::Cordoned;
            machine.status.roll.settled_at = None;
            machine.status.maintenance.keeps_cordon = false;
        }
        // Whoever cordoned the node, it is poolkeeper's to give back once poolkeeper has drained it.
        Drain => {
            maintenance::begin_drain(machine);
            own_cordon(&mut machine.status);
            keep_soak(machine, pool);
        }
        Unjoin => machine.status.departure = machine.status.departure.max(Departure::Begun),
        Maintain => machine.status.kubelet_in_doubt |= machine.next_settings().is_some(),
        Prepare if pool.has_settings_for(machine, node) => {
            machine.status.kubelet_in_doubt |=
                node.is_some_and(|node| machine.has_lost_settings(node));
            ask_to_maintain(machine, Some(&Maintenance::of_settings(&pool.spec.kubelet)));
        }
        // What its pool implies is written down, so that it is finished whatever the pool says next.
        Prepare if machine.spec.maintenance.is_none() => {
            machine.spec.maintenance = pool.spec.version.map(Maintenance::of_kubelet);
        }
        Prepare | Upgrade | Select | Move | Revert | Finish | Record | Import | Adopt | Recover
        | Announce | Repair | Label | Prove | Uncordon | Keep | Restore | Reject | Supersede
        | Vacate | Retire | Settle | Soak | Withdraw | Destroy | Discard | Forget | Release => {}
    }
    machine.status.work = Some(work);
}

/// So that a file which is applied later, and knows of no soak, does not have blue deleted.
fn keep_soak(machine: &mut Machine, pool: &NodePool) {
    let is_blue = machine.spec.state == MachineState::Standby
        && (!machine.spec.replace || pool.has_moved_from(machine))
        && pool.hold().is_none()
        && pool.spec.rollout.strategy() == Strategy::BlueGreen;
    if is_blue {
        machine.status.roll.soak = machine.status.roll.soak.max(pool.spec.rollout.soak);
    }
}

/// From here on the host may become a Node, with the pool's present labels and taints.
fn begin_join(machine: &mut Machine, pool: &NodePool) {
    let labels = machine.node_labels(pool);
    let status = &mut machine.status;
    if status.membership == Membership::Outside {
        status.membership = Membership::Joining { unannounced: false };
    }
    // It may become an etcd member again, so no earlier withdrawal counts.
    status.departure = Departure::NotBegun;
    status.owned.labels.extend(labels.into_keys());
    status.owned.taints.extend(pool.spec.taints.iter().map(Taint::slot));
}

/// What a step found out, beyond that it succeeded.
#[derive(Clone, Debug, Default)]
pub enum Outcome {
    #[default]
    Done,
    Created(Box<Instance>),
    Adopted(Box<Instance>),
    Proven {
        node_uid: String,
        /// What was not checked, or is broken on healthy nodes too.
        remarks: Vec<String>,
    },
    Relabelled(crate::Relabel),
    /// It is repaired in place. Without a Node, its kubelet is about to register one.
    Repaired {
        has_node: bool,
    },
    /// The step has done its part of this maintenance.
    Maintained(Box<Maintenance>),
    /// Its host turns out to need none of this maintenance.
    NeedsNothing(Box<Maintenance>),
    /// Its host is fit for a rebuild, after which its next Node gets this back.
    ReadyToRebuild(Box<Carried>),
    /// Its Node and its etcd member are gone, and its host is ready to join afresh.
    Cleared {
        /// Its provider has to mark the host again.
        lost_its_mark: bool,
    },
}

pub fn succeed(machine: &mut Machine, step: &Step, outcome: &Outcome, now: Timestamp) {
    use Action::*;
    if matches!(step.action, Supersede | Vacate | Retire) {
        maintenance::end_turn(machine);
    }
    let status = &mut machine.status;
    // These may renew its certificates, so its host is to be read again.
    if matches!(step.action, Upgrade | Maintain | Repair | Unjoin) {
        status.host.certificate = None;
    }
    let abandoned = status.work.take().filter(|_| step.action.is_choice());
    // Its request may have left at any time until now, so the wait for its machine starts now.
    if abandoned.is_some_and(|work| work.action == Create) {
        status.unknown_since = Some(now);
    }
    // Looking for a lost machine is part of the same attempt to create it.
    if step.action != Recover {
        status.failed_attempt = None;
    }
    match step.action {
        Recover if step.instance.is_some() => {
            status.provider_id.clone_from(&step.instance);
            status.unknown_since = None;
        }
        Recover => status.unknown_since = Some(now),
        Join if machine.spec.role.holds_quorum() => status.membership = Membership::Unannounced,
        Join | Announce => status.membership = Membership::Member,
        Repair => status.needs_proof = true,
        Uncordon => end_cordon(status),
        Keep | Restore => {
            status.needs_proof |= step.action == Restore || status.roll.workloads.is_some();
            status.roll = RollProgress::default();
            machine.spec.state = MachineState::Active;
        }
        Supersede => machine.spec.state = MachineState::Outgoing,
        Vacate => {
            machine.spec.state = MachineState::Standby;
            require_drain(status);
        }
        Retire => {
            machine.spec.state = MachineState::Surplus;
            require_drain(status);
        }
        Drain => status.drain = DrainState::Drained,
        Settle => status.roll.settled_at = Some(now),
        Soak => status.roll.soaked_at = Some(now),
        Withdraw => status.departure = Departure::Withdrawn,
        Unjoin => status.departure = Departure::Unjoined { withdrawn: status.is_withdrawn() },
        Destroy => {
            status.provisioning = Provisioning::Destroyed { was_created: status.is_created() }
        }
        Select => maintenance::select(machine),
        Move => machine.spec.moved_from = None,
        // These change nothing in the record but what their outcome says.
        Record | Import | Adopt | Create | Label | Prove | Reject | Cordon | Discard | Forget
        | Release | Prepare | Upgrade | Maintain | Revert | Finish => {}
    }
    take_in(machine, step.action, outcome, now);
}

fn take_in(machine: &mut Machine, action: Action, outcome: &Outcome, now: Timestamp) {
    let status = &mut machine.status;
    match outcome {
        Outcome::Done => {}
        Outcome::Created(instance) => {
            let host = instance.host.as_ref();
            status.provisioning = Provisioning::Created;
            status.unknown_since = None;
            status.provider_id = Some(instance.id.clone());
            status.node_provider_id.clone_from(&instance.node_provider_id);
            status.address = host.map(|host| host.address.clone());
            status.host_key = host.and_then(|host| host.host_key.clone());
        }
        Outcome::Adopted(instance) => {
            let spec = &mut machine.spec;
            let Some(adopting) = spec.adopting.take() else { return };
            spec.external = false;
            spec.provider = Some(adopting.provider);
            spec.revision.machine = adopting.machine;
            status.adopted = true;
            status.provider_id = Some(instance.id.clone());
            status.node_provider_id.clone_from(&instance.node_provider_id);
        }
        Outcome::Proven { node_uid, .. } => {
            status.node_uid = Some(node_uid.clone());
            status.proven_at = Some(now);
            status.needs_proof = false;
            status.carried = None;
            status.express = None;
        }
        Outcome::Repaired { has_node } => {
            machine.spec.rejoin = None;
            status.node_uid.take_if(|_| !has_node);
        }
        Outcome::Maintained(asked) => maintenance::advance(machine, action, asked, now),
        Outcome::NeedsNothing(asked) => {
            if machine.spec.maintenance.as_ref() == Some(asked) {
                ask_to_maintain(machine, None);
            }
        }
        Outcome::ReadyToRebuild(carried) => {
            status.carried = Some(Carried::clone(carried));
            require_drain(status);
        }
        Outcome::Cleared { lost_its_mark } => {
            machine.spec.rejoin = None;
            lose_membership(status);
            end_cordon(status);
            status.departure = Departure::NotBegun;
            status.needs_proof = true;
            status.has_user_data = false;
            (status.kubelet, status.kubelet_in_doubt) = Default::default();
            status.node_uid = None;
            if *lost_its_mark {
                status.provisioning = Provisioning::Pending;
            }
        }
        Outcome::Relabelled(relabel) => relabel.disclaim(&mut status.owned),
    }
}

pub fn fail(machine: &mut Machine, action: Action, failure: Failure, run: &str, now: Timestamp) {
    let status = &mut machine.status;
    if action == Action::Create {
        status.unknown_since = (failure.kind == FailureKind::OutcomeUnknown).then_some(now);
    }
    // A refusal is final, and must not hold up the pool's later runs.
    if action == Action::Adopt && failure.kind == FailureKind::Refused {
        machine.spec.adopting = None;
    }
    // Only a Recover may close a create that was abandoned.
    status.work = status.work.take().filter(|w| w.action == Action::Create && action != w.action);
    let earlier = status.failed_attempt.take().filter(|s| s.action == action && s.run == run);
    let attempts = earlier.map_or(0, |earlier| earlier.attempts) + 1;
    let attempt = FailedAttempt { action, run: run.to_owned(), at: now, attempts, failure };
    maintenance::fail(machine, &attempt);
    machine.status.failed_attempt = Some(attempt);
}
