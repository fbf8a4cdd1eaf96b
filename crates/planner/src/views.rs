//! Pools and nodes as they are listed, by the command line and the HTTP API alike.

use jiff::Timestamp;
use poolkeeper_model::{
    Condition, Machine, MaintenanceStage, Node, PoolPhase, PoolSettings, Revision, Role, Snapshot,
    Strategy, Version, names,
};
use schemars::JsonSchema;
use serde::Serialize;

use crate::plan::machines_by_pool;
use crate::{Next, Roll, pool_statuses};

/// A pool as it is now, which its record's status may not say yet.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolView {
    pub name: String,
    pub role: Role,
    pub size: u32,
    pub ready: u32,
    /// Machines that are on their way out, and count towards neither of those.
    pub leaving: u32,
    #[serde(flatten)]
    pub settings: PoolSettings,
    pub status: PoolPhase,
    pub reason: String,
    pub version: Option<Version>,
    pub flavor: Option<String>,
    pub image: Option<String>,
    /// What the pool asks for and is not given: the three fields above are what it went back to.
    pub rolled_back: Option<Revision>,
    pub paused: bool,
    /// How many of its nodes have an upgrade or maintenance left to do in place.
    pub in_place: u32,
    pub roll: Option<RollView>,
    pub provider: Option<String>,
    pub joiner: Option<String>,
    pub conditions: Vec<Condition>,
    pub created_at: Option<Timestamp>,
}

impl PoolView {
    pub fn status_in_words(&self) -> String {
        match (self.paused, &self.rolled_back) {
            (true, _) => format!("{} (paused)", self.status),
            (_, Some(_)) => format!("{} (rolled back)", self.status),
            _ => self.status.to_string(),
        }
    }
}

pub fn pool_views(snapshot: &Snapshot, next: &Next) -> Vec<PoolView> {
    let members = machines_by_pool(snapshot);
    let views = pool_statuses(snapshot, next).into_iter().map(|(name, status)| {
        let pool = &snapshot.pools[&name];
        let machines = members.get(name.as_str()).map_or(&[][..], Vec::as_slice);
        let staying = machines.iter().filter(|machine| !machine.is_leaving()).count() as u32;
        let spec = pool.without_rejected().spec;
        PoolView {
            role: spec.role,
            size: pool.wanted_size(spec.size.unwrap_or(staying)),
            ready: status.ready,
            leaving: status.size - staying,
            settings: PoolSettings::of(&spec),
            status: status.phase,
            reason: status.reason,
            version: spec.version,
            flavor: spec.machine.flavor,
            image: spec.machine.image,
            rolled_back: pool.hold().map(|hold| hold.rejected.clone()),
            paused: spec.roll.paused,
            in_place: machines.iter().filter(|own| own.spec.maintenance.is_some()).count() as u32,
            roll: Roll::of(snapshot, pool, machines).map(RollView::of),
            provider: spec.provider,
            joiner: spec.joiner,
            conditions: status.conditions,
            created_at: pool.metadata.creation_timestamp,
            name,
        }
    });
    views.collect()
}

/// Where the replacing of a pool's machines stands.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RollView {
    pub strategy: Strategy,
    pub rollback: bool,
    /// How many machines are yet to be replaced.
    pub old: usize,
    pub new: usize,
    /// The old machines are drained, and kept for a rollback.
    pub soaking: bool,
    /// Null where only a promotion ends the soak.
    pub soak_ends_at: Option<Timestamp>,
}

impl RollView {
    fn of(roll: Roll) -> Self {
        Self {
            strategy: roll.strategy,
            rollback: roll.is_rollback(),
            old: roll.old.len(),
            new: roll.new.len(),
            soaking: roll.soak_began().is_some() && !roll.is_promoted(),
            soak_ends_at: roll.soak_ends(),
        }
    }
}

#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeView {
    pub name: String,
    pub pool: Option<String>,
    pub phase: String,
    /// Proven and Ready.
    pub ready: bool,
    pub cordoned: bool,
    /// Why it was drained, if whoever did that said.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// What is left to do to its host in place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub maintenance: Option<MaintenanceView>,
    pub external: bool,
    pub version: Option<Version>,
    pub flavor: Option<String>,
    pub image: Option<String>,
    pub address: Option<String>,
    pub provider: Option<String>,
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
    pub created_at: Option<Timestamp>,
}

#[derive(Serialize, JsonSchema)]
pub struct MaintenanceView {
    pub stage: MaintenanceStage,
    /// Such as "control plane 1.34.3, kubelet 1.34.3".
    pub left: String,
}

impl MaintenanceView {
    fn of(machine: &Machine) -> Option<Self> {
        let (asked, progress) = (machine.spec.maintenance.as_ref()?, &machine.status.maintenance);
        let upgrades = [
            ("control plane", asked.control_plane_after(progress)),
            ("kubelet", asked.kubelet_after(progress)),
        ];
        let upgrades = upgrades
            .into_iter()
            .filter_map(|(part, versions)| Some(format!("{part} {}", versions.last()?)));
        let parts =
            Vec::from_iter(upgrades.chain([asked.system_work()]).filter(|part| !part.is_empty()));
        Some(Self { stage: progress.stage, left: parts.join(", ") })
    }
}

impl NodeView {
    pub fn of_machine(machine: &Machine, node: Option<&Node>) -> Self {
        let (spec, status) = (&machine.spec, &machine.status);
        Self {
            name: machine.name().to_owned(),
            pool: Some(spec.pool.clone()),
            phase: machine.phase(node).to_string(),
            ready: machine.is_working(node),
            cordoned: node.is_some_and(|node| node.unschedulable),
            reason: spec.reason.clone(),
            maintenance: MaintenanceView::of(machine),
            external: spec.external,
            version: node.and_then(|node| node.version).or(Some(spec.revision.version)),
            flavor: spec.revision.machine.flavor.clone(),
            image: spec.revision.machine.image.clone(),
            address: node.and_then(|node| node.address.clone()).or(status.address.clone()),
            provider: spec.provider.clone(),
            provider_id: status.provider_id.clone(),
            created_at: machine.metadata.creation_timestamp,
        }
    }

    pub fn of_unmanaged(node: &Node) -> Self {
        Self {
            name: node.name.clone(),
            phase: "Unmanaged".into(),
            ready: node.is_ready(),
            cordoned: node.unschedulable,
            external: true,
            version: node.version,
            address: node.address.clone(),
            ..Self::default()
        }
    }
}

pub fn node_views(snapshot: &Snapshot) -> Vec<NodeView> {
    let machines = snapshot.machines.values().map(|m| NodeView::of_machine(m, snapshot.node_of(m)));
    let unmanaged =
        snapshot.nodes.values().filter(|node| !snapshot.machines.contains_key(&node.name));
    let mut views: Vec<NodeView> =
        machines.chain(unmanaged.map(|node| NodeView::of_unmanaged(node))).collect();
    views.sort_by(|a, b| {
        (&a.pool, names::natural_key(&a.name)).cmp(&(&b.pool, names::natural_key(&b.name)))
    });
    views
}
