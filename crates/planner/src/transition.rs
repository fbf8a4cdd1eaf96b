//! How a Step changes a Machine record: before it starts, when it succeeds, and when it fails.

use jiff::Timestamp;
use poolkeeper_model::{
    Action, Checkpoint, Express, FailedAttempt, Failure, FailureKind, Instance, Machine,
    MachineShape, MachineSpec, MachineState, MachineStatus, Meta, Node, NodePool, NodeSpec,
    Revision, Snapshot, Step, Strategy, Taint, Work, keys,
};

/// What a new machine of this pool is made from, with the defaults filled in.
pub fn revision_for(snapshot: &Snapshot, pool: &NodePool) -> Revision {
    if let Some(hold) = pool.hold() {
        return hold.previous.clone();
    }
    let mut machine = pool.spec.machine.clone();
    let provider = snapshot.site.provider_for(pool.spec.provider.as_deref()).ok();
    if let Some(answer) = provider.and_then(|(_, view)| view.answer()) {
        machine.flavor = machine.flavor.or_else(|| answer.catalog.default_flavor.clone());
        machine.image = machine.image.or_else(|| answer.catalog.default_image.clone());
    }
    Revision { version: pool.spec.version.unwrap_or(snapshot.cluster.version), machine }
}

/// The record of a machine that is yet to be made.
pub fn recorded(snapshot: &Snapshot, pool: &NodePool, name: &str, uid: &str, run: &str) -> Machine {
    let (site, spec) = (&snapshot.site, &pool.spec);
    let spec = MachineSpec {
        pool: pool.name().to_owned(),
        uid: uid.to_owned(),
        role: spec.role,
        provider: site.provider_for(spec.provider.as_deref()).ok().map(|(name, _)| name.into()),
        joiner: site.joiner_for(spec.joiner.as_deref()).ok().map(|(name, _)| name.into()),
        revision: revision_for(snapshot, pool),
        created_by: Some(run.to_owned()),
        ..MachineSpec::default()
    };
    Machine { metadata: Meta::named(name), spec, status: MachineStatus::default() }
}

/// The Node that a new machine of this pool would become.
pub fn planned_node(snapshot: &Snapshot, pool: &NodePool, name: &str) -> NodeSpec {
    recorded(snapshot, pool, name, "planned", "").node_spec(pool)
}

/// The record of an existing Node. It takes the Node's UID, so that a plan can name it beforehand.
pub fn imported(pool: &NodePool, node: &Node) -> Machine {
    let flavor = node.labels.get(keys::INSTANCE_TYPE).cloned();
    let spec = MachineSpec {
        pool: pool.name().to_owned(),
        uid: node.uid.clone(),
        role: pool.spec.role,
        external: true,
        revision: Revision {
            version: node.version.unwrap_or_default(),
            machine: MachineShape { flavor, ..MachineShape::default() },
        },
        ..MachineSpec::default()
    };
    let status = MachineStatus {
        created: true,
        join_begun: true,
        joined: true,
        address: node.address.clone(),
        node_uid: Some(node.uid.clone()),
        machine_id: Some(node.machine_id.clone()).filter(|id| !id.is_empty()),
        ..MachineStatus::default()
    };
    Machine { metadata: Meta::named(&node.name), spec, status }
}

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
    use Action::{Adopt, Cordon, Create, Destroy, Discard, Drain, Prove};
    match action {
        Adopt | Create | Cordon | Drain | Destroy | Discard => true,
        // A first proof can leave only its pod, which the next one finds by name.
        Prove => machine.status.failed_attempt.is_some() || !node.is_some_and(Node::is_unproven),
        _ => action.touches_quorum(),
    }
}

pub fn begin(machine: &mut Machine, pool: &NodePool, work: Work) {
    match work.action {
        Action::Create => machine.status.unknown_since = Some(work.since),
        Action::Join => begin_join(machine, pool),
        Action::Cordon => {
            (machine.status.cordoned, machine.status.drained) = (true, false);
            machine.status.settled_at = None;
        }
        // Whoever cordoned the node, it is poolkeeper's to give back once poolkeeper has drained it.
        Action::Drain => {
            machine.status.cordoned = true;
            keep_soak(machine, pool);
        }
        Action::Unjoin => machine.status.unjoin_begun = true,
        _ => {}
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
pub fn begin_join(machine: &mut Machine, pool: &NodePool) {
    let labels = machine.node_labels(pool);
    let status = &mut machine.status;
    status.join_begun = true;
    status.owned.labels.extend(labels.into_keys());
    status.owned.taints.extend(pool.spec.taints.iter().map(Taint::slot));
}

pub fn checkpoint(machine: &mut Machine, checkpoint: Checkpoint) {
    let status = &mut machine.status;
    match checkpoint {
        Checkpoint::HostData(found) => status.host_data.extend(found),
        Checkpoint::ProviderId(id) => status.provider_id = Some(id),
        Checkpoint::HostKey(key) => status.host_key = status.host_key.take().or(Some(key)),
        Checkpoint::MachineId(id) => status.machine_id = Some(id),
        Checkpoint::Handle(handle) => status.handle = handle,
        Checkpoint::Express(is_express) => status.express = is_express.then_some(Express::Begun),
    }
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
    let status = &mut machine.status;
    let abandoned = status.work.take().filter(|_| step.action.is_choice());
    // Its request may have left at any time until now, so the wait for its machine starts now.
    if abandoned.is_some_and(|work| work.action == Action::Create) {
        status.unknown_since = Some(now);
    }
    // Looking for a lost machine is part of the same attempt to create it.
    if step.action != Action::Recover {
        status.failed_attempt = None;
    }
    match step.action {
        Action::Recover if step.instance.is_some() => {
            (status.provider_id, status.unknown_since) = (step.instance.clone(), None);
        }
        Action::Recover => status.unknown_since = Some(now),
        Action::Join => {
            (status.joined, status.unannounced) = (true, machine.spec.role.holds_quorum());
        }
        Action::Announce => status.unannounced = false,
        Action::Mend => (machine.spec.rejoin, status.needs_proof) = (None, true),
        Action::Withdraw => (status.unjoin_begun, status.withdrawn) = (true, true),
        Action::Uncordon => {
            (status.cordoned, status.drained, status.balancer_asked) = (false, false, false);
        }
        Action::Keep | Action::Restore => {
            status.needs_proof |= step.action == Action::Restore || status.workloads.is_some();
            forget_roll(status);
            machine.spec.state = MachineState::Active;
        }
        Action::Supersede => machine.spec.state = MachineState::Outgoing,
        Action::Vacate => (machine.spec.state, status.drained) = (MachineState::Standby, false),
        Action::Settle => status.settled_at = Some(now),
        Action::Soak => status.soaked_at = Some(now),
        Action::Retire => (machine.spec.state, status.drained) = (MachineState::Surplus, false),
        Action::Drain => status.drained = true,
        Action::Unjoin => status.unjoined = true,
        Action::Destroy => status.destroyed = true,
        _ => {}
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
    // Only a Recover may close a create that was abandoned.
    status.work = status.work.take().filter(|w| w.action == Action::Create && action != w.action);
    let earlier = status.failed_attempt.take().filter(|s| s.action == action && s.run == run);
    let attempts = earlier.map_or(0, |earlier| earlier.attempts) + 1;
    status.failed_attempt =
        Some(FailedAttempt { action, run: run.to_owned(), at: now, attempts, failure });
}

/// Its express join has failed and its Node is deleted, so it is to join again by the slower way.
pub fn abandon_express(machine: &mut Machine) {
    (machine.status.express, machine.status.joined) = (Some(Express::Failed), false);
}

/// The check just before an unjoin or destroy found pods again.
pub fn undrain(machine: &mut Machine) {
    (machine.status.drained, machine.status.unjoined) = (false, false);
}
