//! The cluster and its pools, in Magnum's fields.

use std::sync::Arc;

use poolkeeper_model::{Labels, NodePool, PoolProgress, Readiness, Role, Snapshot, keys};
use poolkeeper_planner::views::PoolView;
use serde_json::{Value, json};

use crate::call::Call;
use crate::{Keystone, state};

/// On a pool's record: the JSON of its Magnum labels, which are settings and no node labels.
pub(super) const SETTINGS: &str = "poolkeeper.dev/magnum-labels";
pub(super) const AUTO_SCALING: &str = "auto_scaling_enabled";
pub(super) const AUTO_HEALING: &str = "auto_healing_enabled";
/// The node labels that Magnum's drivers set.
pub(super) const ROLE_LABEL: &str = "magnum.openstack.org/role";
pub(super) const GROUP_LABEL: &str = "magnum.openstack.org/nodegroup";

pub(super) struct Bodies<'a> {
    call: &'a Call,
    snapshot: &'a Snapshot,
    pools: Vec<PoolView>,
}

pub(super) fn is_default(pool: &NodePool) -> bool {
    pool.name() == keys::DEFAULT_WORKER || pool.spec.role.holds_quorum()
}

/// As they were given, but for those that the pool's own fields have the last word on.
pub(super) fn settings(pool: &NodePool) -> Labels {
    let stored =
        pool.metadata.annotations.get(SETTINGS).and_then(|text| serde_json::from_str(text).ok());
    let mut settings: Labels = stored.unwrap_or_default();
    for (key, is_on) in [(AUTO_SCALING, pool.spec.autoscale), (AUTO_HEALING, pool.spec.auto_repair)]
    {
        if is_on || settings.contains_key(key) {
            settings.insert(key.into(), is_on.to_string());
        }
    }
    settings
}

impl<'a> Bodies<'a> {
    pub fn new(call: &'a Call, snapshot: &'a Snapshot) -> Self {
        Self { call, snapshot, pools: state::pools(snapshot) }
    }

    fn project(&self) -> Option<&str> {
        self.call.state.authenticator.keystone.as_ref().map(Keystone::project_id)
    }

    fn links(&self, rest: &str) -> Value {
        let href =
            format!("{}/v1/clusters/{}{rest}", self.call.origin(), self.snapshot.cluster.uid);
        json!([{"href": href, "rel": "self"}])
    }

    fn addresses(&self, belongs: impl Fn(&NodePool) -> bool) -> Vec<&String> {
        let pools = self.snapshot.pools.values().filter(|pool| belongs(pool));
        let machines = pools.flat_map(|pool| self.snapshot.machines_of(pool.name()));
        machines.filter_map(|machine| self.snapshot.node_of(machine)?.address.as_ref()).collect()
    }

    pub fn cluster(&self) -> Value {
        let Snapshot { cluster, nodes, .. } = self.snapshot;
        let count = |belongs: fn(Role) -> bool| -> u32 {
            self.pools.iter().filter(|pool| belongs(pool.role)).map(|pool| pool.size).sum()
        };
        let in_state = |state| self.pools.iter().find(|pool| pool.status.is(state));
        let was_updated = |pool: &Arc<NodePool>| !is_default(pool) || pool.metadata.generation > 1;
        let (status, reason) =
            match (in_state(PoolProgress::InProgress), in_state(PoolProgress::Failed)) {
                (Some(pool), _) => ("UPDATE_IN_PROGRESS", Some(format!("nodegroup {}", pool.name))),
                (_, Some(pool)) => ("UPDATE_FAILED", Some(pool.reason.clone())),
                _ if self.snapshot.pools.values().any(was_updated) => ("UPDATE_COMPLETE", None),
                _ => ("CREATE_COMPLETE", None),
            };
        let unready = nodes.values().filter(|node| node.readiness != Readiness::Ready);
        let mut health: Labels =
            unready.map(|node| (format!("{}.Ready", node.name), "False".into())).collect();
        let health_status = if health.is_empty() { "HEALTHY" } else { "UNHEALTHY" };
        health.insert("api".into(), "ok".into());
        let flavor = |name: &str| self.snapshot.pools.get(name)?.spec.machine.flavor.as_ref();
        json!({
            "uuid": cluster.uid,
            "name": cluster.name,
            "status": status,
            "status_reason": reason,
            "health_status": health_status,
            "health_status_reason": health,
            "node_count": count(|role| !role.holds_quorum()),
            "master_count": count(|role| role == Role::ControlPlane),
            "node_addresses": self.addresses(|pool| !pool.spec.role.holds_quorum()),
            "master_addresses": self.addresses(|pool| pool.spec.role == Role::ControlPlane),
            "flavor_id": flavor(keys::DEFAULT_WORKER),
            "master_flavor_id": flavor(keys::CONTROL_PLANE),
            "api_address": self.call.state.store.cluster().named_server(),
            "coe_version": format!("v{}", cluster.version),
            "project_id": self.project(),
            "created_at": self.pools.iter().filter_map(|pool| pool.created_at).min(),
            "keypair": null,
            "stack_id": null,
            "cluster_template_id": null,
            "labels": {},
            "links": self.links(""),
        })
    }

    pub fn groups(&self) -> Vec<Value> {
        self.pools.iter().map(|view| self.describe(view)).collect()
    }

    pub fn group(&self, name: &str) -> Option<Value> {
        self.pools.iter().find(|view| view.name == name).map(|view| self.describe(view))
    }

    fn describe(&self, view: &PoolView) -> Value {
        let pool = &self.snapshot.pools[&view.name];
        let role = match (view.role, view.settings.labels.get(ROLE_LABEL)) {
            (Role::ControlPlane, _) => "master".to_owned(),
            (role, given) => given.cloned().unwrap_or(role.to_string()),
        };
        let mut node_labels = pool.spec.labels.clone();
        node_labels.retain(|key, _| key != ROLE_LABEL && key != GROUP_LABEL);
        let taints = view.settings.taints.iter();
        let taints = taints
            .map(|taint| json!({"key": taint.key, "value": taint.value, "effect": taint.effect}));
        json!({
            "uuid": pool.metadata.uid,
            "name": view.name,
            "cluster_id": self.snapshot.cluster.uid,
            "project_id": self.project(),
            "role": role,
            "is_default": is_default(pool),
            "status": view.status,
            "status_reason": status_reason(view),
            "node_count": view.size,
            "min_node_count": view.settings.min_size.unwrap_or(0),
            "max_node_count": view.settings.max_size,
            "node_addresses": self.addresses(|other| other.name() == view.name),
            "flavor_id": view.flavor,
            "image_id": view.image,
            "labels": settings(pool),
            "labels_added": settings(pool),
            "labels_overridden": {},
            "labels_skipped": {},
            "node_labels": node_labels,
            "node_taints": taints.collect::<Vec<_>>(),
            "docker_volume_size": null,
            "stack_id": null,
            "created_at": view.created_at,
            "links": self.links(&format!("/nodegroups/{}", pool.metadata.uid)),
        })
    }
}

/// Why it is stuck, or else what it waits for.
fn status_reason(view: &PoolView) -> Option<&String> {
    let waits = view.conditions.iter().filter(|condition| condition.r#type == "Reconciling");
    let messages = waits.map(|condition| &condition.message);
    [&view.reason].into_iter().chain(messages).find(|text| !text.is_empty())
}
