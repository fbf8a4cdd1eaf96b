use clap::Args;
use jiff::Timestamp;
use poolkeeper_model::{Machine, Node, Snapshot, Version, names};
use serde::Serialize;

use super::Global;
use crate::error::{Exit, Result};
use crate::output::table::{fitted, table};
use crate::output::{age, or_blank};

/// List the machines of all pools, and the Nodes that are in none
#[derive(Args)]
pub struct List {
    /// Only this pool's
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeView {
    pub name: String,
    pub pool: Option<String>,
    pub phase: String,
    /// Proven and Ready.
    pub ready: bool,
    pub cordoned: bool,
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

impl NodeView {
    pub fn of_machine(machine: &Machine, node: Option<&Node>) -> Self {
        let (spec, status) = (&machine.spec, &machine.status);
        Self {
            name: machine.name().to_owned(),
            pool: Some(spec.pool.clone()),
            phase: machine.phase(node).to_string(),
            ready: machine.is_working(node),
            cordoned: node.is_some_and(|node| node.unschedulable),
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
            ready: node.readiness == poolkeeper_model::Readiness::Ready,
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

pub fn node_table(nodes: &[NodeView], now: Timestamp) -> String {
    let rows = nodes.iter().map(|node| {
        [
            node.name.clone(),
            or_blank(&node.pool),
            node.phase.clone(),
            or_blank(&node.version),
            or_blank(&node.flavor),
            or_blank(&node.address),
            if node.external { "external".into() } else { or_blank(&node.provider) },
            age(node.created_at, now),
        ]
    });
    let header = ["NAME", "POOL", "PHASE", "VERSION", "FLAVOR", "ADDRESS", "PROVIDER", "AGE"];
    fitted(table(header, rows))
}

impl List {
    pub async fn run(self, global: &Global) -> Result {
        let session = global.session().await?;
        let mut nodes = node_views(&session.snapshot);
        if let Some(pool) = &self.pool {
            nodes.retain(|node| node.pool == self.pool);
            if nodes.is_empty() {
                session.pool(pool)?;
            }
        }
        global.output.print(&nodes, || node_table(&nodes, session.snapshot.now))?;
        Ok(Exit::Done)
    }
}
