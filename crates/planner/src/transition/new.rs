//! The first record of a machine: one that is yet to be made, or one behind an existing Node.

use poolkeeper_model::{
    Action, Machine, MachineShape, MachineSpec, MachineStatus, Membership, Meta, Node, NodePool,
    NodeSpec, Provisioning, Revision, Snapshot, Step, keys,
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
pub fn recorded(
    snapshot: &Snapshot,
    pool: &NodePool,
    step: &Step,
    uid: &str,
    run: &str,
) -> Machine {
    let (site, spec) = (&snapshot.site, &pool.spec);
    let spec = MachineSpec {
        pool: pool.name().to_owned(),
        uid: uid.to_owned(),
        role: spec.role,
        provider: site.provider_for(spec.provider.as_deref()).ok().map(|(name, _)| name.into()),
        joiner: site.joiner_for(spec.joiner.as_deref()).ok().map(|(name, _)| name.into()),
        revision: revision_for(snapshot, pool),
        placement: step.placement.clone(),
        created_by: Some(run.to_owned()),
        ..MachineSpec::default()
    };
    Machine { metadata: Meta::named(&step.machine), spec, status: MachineStatus::default() }
}

/// The Node that a new machine of this pool would become.
pub fn planned_node(snapshot: &Snapshot, pool: &NodePool, name: &str) -> NodeSpec {
    recorded(snapshot, pool, &Step::new(Action::Record, pool.name(), name), "planned", "")
        .node_spec(pool)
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
        provisioning: Provisioning::Created,
        membership: Membership::Member,
        address: node.address.clone(),
        node_uid: Some(node.uid.clone()),
        machine_id: Some(node.machine_id.clone()).filter(|id| !id.is_empty()),
        kubelet: node.noted_settings(),
        ..MachineStatus::default()
    };
    Machine { metadata: Meta::named(&node.name), spec, status }
}
