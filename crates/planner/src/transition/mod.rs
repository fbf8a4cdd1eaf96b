//! Every change to a Machine record, for the engine and the simulators alike.
//!
//! A step changes the record when it [`begin`]s, whenever it has a [`Fact`] to [`note`], and when
//! it [`succeed`]s or [`fail`]s. A person changes it through [`ask_for`] and [`ask_to_replace`].

mod fact;
mod new;

use jiff::Timestamp;
use poolkeeper_model::{
    Action, FailedAttempt, Failure, FailureKind, Instance, Machine, MachineState, MachineStatus,
    Node, NodePool, Revision, Step, Strategy, Taint, Work,
};

pub use self::fact::{Fact, note};
pub use self::new::{imported, planned_node, recorded, revision_for};

/// A person's word on what one machine should be.
pub fn ask_for(machine: &mut Machine, state: MachineState, node: Option<&Node>) {
    if state == MachineState::Active {
        (machine.spec.replace, machine.spec.replace_for) = (false, None);
    }
    if machine.spec.state.is_of_roll() {
        forget_roll(&mut machine.status);
    }
    (machine.spec.state, machine.spec.rejoin) = (state, None);
    let status = &mut machine.status;
    match state {
        // Asked for by name, any cordon is lifted, whoever set it, once the node is proven again.
        MachineState::Active => {
            let is_cordoned = node.is_some_and(|node| node.unschedulable);
            status.cordoned |= is_cordoned;
            status.needs_proof |= is_cordoned;
        }
        // Pods may have come since an earlier drain, and a removal looks at more than a drain does.
        _ => status.drained &= status.unjoin_begun,
    }
}

/// Asks for it to be replaced: by itself, or with its pool while that asks for this revision.
pub fn ask_to_replace(machine: &mut Machine, with_pool: Option<&Revision>) {
    match with_pool {
        Some(revision) => machine.spec.replace_for = Some(revision.clone()),
        None => machine.spec.replace = true,
    }
}

fn forget_roll(status: &mut MachineStatus) {
    (status.workloads, status.settled_at, status.soaked_at) = (None, None, None);
    (status.awaited, status.soak) = (None, None);
}

/// Whether the step is written into the record before it starts. The others are one write.
pub fn is_recorded_first(action: Action, machine: &Machine, node: Option<&Node>) -> bool {
    use Action::*;
    match action {
        Adopt | Create | Join | Announce | Repair | Cordon | Drain | Withdraw | Unjoin
        | Destroy | Discard => true,
        // A first proof can leave only its pod, which the next one finds by name.
        Prove => machine.status.failed_attempt.is_some() || !node.is_some_and(Node::is_unproven),
        Record | Import | Recover | Label | Uncordon | Keep | Restore | Reject | Supersede
        | Vacate | Retire | Settle | Soak | Forget | Release => false,
    }
}

pub fn begin(machine: &mut Machine, pool: &NodePool, work: Work) {
    use Action::*;
    match work.action {
        Create => machine.status.unknown_since = Some(work.since),
        Join => begin_join(machine, pool),
        Cordon => {
            (machine.status.cordoned, machine.status.drained) = (true, false);
            machine.status.settled_at = None;
        }
        // Whoever cordoned the node, it is poolkeeper's to give back once poolkeeper has drained it.
        Drain => {
            machine.status.cordoned = true;
            keep_soak(machine, pool);
        }
        Unjoin => machine.status.unjoin_begun = true,
        Record | Import | Adopt | Recover | Announce | Repair | Label | Prove | Uncordon | Keep
        | Restore | Reject | Supersede | Vacate | Retire | Settle | Soak | Withdraw | Destroy
        | Discard | Forget | Release => {}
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
        machine.status.soak = machine.status.soak.max(pool.spec.rollout.soak);
    }
}

/// From here on the host may become a Node, with the pool's present labels and taints.
fn begin_join(machine: &mut Machine, pool: &NodePool) {
    let labels = machine.node_labels(pool);
    let status = &mut machine.status;
    status.join_begun = true;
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
    /// Its Node and its etcd member are gone, and its host is ready to join afresh.
    Cleared {
        /// Its provider has to mark the host again.
        lost_its_mark: bool,
    },
}

pub fn succeed(machine: &mut Machine, step: &Step, outcome: &Outcome, now: Timestamp) {
    use Action::*;
    let status = &mut machine.status;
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
            (status.provider_id, status.unknown_since) = (step.instance.clone(), None);
        }
        Recover => status.unknown_since = Some(now),
        Join => {
            (status.joined, status.unannounced) = (true, machine.spec.role.holds_quorum());
        }
        Announce => status.unannounced = false,
        Repair => (machine.spec.rejoin, status.needs_proof) = (None, true),
        Withdraw => (status.unjoin_begun, status.withdrawn) = (true, true),
        Uncordon => {
            (status.cordoned, status.drained, status.balancer_asked) = (false, false, false);
        }
        Keep | Restore => {
            status.needs_proof |= step.action == Restore || status.workloads.is_some();
            forget_roll(status);
            machine.spec.state = MachineState::Active;
        }
        Supersede => machine.spec.state = MachineState::Outgoing,
        Vacate => (machine.spec.state, status.drained) = (MachineState::Standby, false),
        Settle => status.settled_at = Some(now),
        Soak => status.soaked_at = Some(now),
        Retire => (machine.spec.state, status.drained) = (MachineState::Surplus, false),
        Drain => status.drained = true,
        Unjoin => status.unjoined = true,
        Destroy => status.destroyed = true,
        // These change nothing in the record but what their outcome says.
        Record | Import | Adopt | Create | Label | Prove | Reject | Cordon | Discard | Forget
        | Release => {}
    }
    match outcome {
        Outcome::Done => {}
        Outcome::Created(instance) => {
            let host = instance.host.as_ref();
            (status.created, status.unknown_since) = (true, None);
            status.provider_id = Some(instance.id.clone());
            status.node_provider_id.clone_from(&instance.node_provider_id);
            status.address = host.map(|host| host.address.clone());
            status.host_key = host.and_then(|host| host.host_key.clone());
        }
        Outcome::Adopted(instance) => {
            let spec = &mut machine.spec;
            let Some(adopting) = spec.adopting.take() else { return };
            (spec.external, spec.provider) = (false, Some(adopting.provider));
            spec.revision.machine = adopting.machine;
            (status.adopted, status.provider_id) = (true, Some(instance.id.clone()));
            status.node_provider_id.clone_from(&instance.node_provider_id);
        }
        Outcome::Proven { node_uid, .. } => {
            (status.node_uid, status.proven_at) = (Some(node_uid.clone()), Some(now));
            (status.needs_proof, status.carried, status.express) = (false, None, None);
        }
        Outcome::Repaired { has_node } => drop(status.node_uid.take_if(|_| !has_node)),
        Outcome::Cleared { lost_its_mark } => {
            (status.joined, status.has_user_data, status.node_uid) = (false, false, None);
            (status.cordoned, status.drained, status.balancer_asked) = (false, false, false);
            status.created &= !lost_its_mark;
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
    status.failed_attempt =
        Some(FailedAttempt { action, run: run.to_owned(), at: now, attempts, failure });
}
