//! Longhorn's own records of its volumes, replicas and nodes, and its eviction of a node's replicas.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use poolkeeper_model::workloads::{CopyState, Replicated, ReplicatedVolume};
use poolkeeper_model::{Interval, Labels, MachineState, Readiness, Snapshot};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::error::if_readable;
use crate::pods::{Metadata, Pod};
use crate::{Cluster, Error};

const GROUP: &str = "longhorn.io";
const API: &str = "/apis/longhorn.io/v1beta2";
/// On a Longhorn node that we have closed: whether it allowed scheduling before.
const EVICTED: &str = "poolkeeper.dev/allowed-scheduling";
/// How long Longhorn may take to start on a new node.
const START_UP: Interval = Interval::seconds(10 * 60);

#[derive(Default)]
pub(crate) struct Longhorn {
    volumes: Vec<Volume>,
    replicas: Vec<Replica>,
    nodes: Vec<Node>,
    /// The setting replica-soft-anti-affinity.
    shares_nodes: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Volume {
    metadata: Metadata,
    spec: VolumeSpec,
    status: VolumeStatus,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct VolumeSpec {
    number_of_replicas: usize,
    replica_soft_anti_affinity: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct VolumeStatus {
    state: String,
    robustness: String,
    #[serde(rename = "currentNodeID")]
    attached_to: String,
    kubernetes_status: Claim,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Claim {
    namespace: String,
    pvc_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Replica {
    metadata: Metadata,
    spec: ReplicaSpec,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ReplicaSpec {
    #[serde(rename = "nodeID")]
    node: String,
    volume_name: String,
    /// False for the twin that a migration or an engine upgrade makes of a replica.
    active: Option<bool>,
    desire_state: String,
    healthy_at: String,
    last_healthy_at: String,
    failed_at: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Node {
    metadata: NodeMetadata,
    spec: NodeSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeMetadata {
    name: String,
    namespace: String,
    annotations: Labels,
}

/// A node's spec, or that of one of its disks.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct NodeSpec {
    allow_scheduling: bool,
    eviction_requested: bool,
    disks: Option<BTreeMap<String, NodeSpec>>,
}

impl Replica {
    fn state(&self, snapshot: &Snapshot) -> CopyState {
        let (spec, node) = (&self.spec, snapshot.nodes.get(&self.spec.node));
        // The replica of a detached volume is not marked failed when its node goes.
        let is_sound = spec.failed_at.is_empty()
            && self.metadata.deletion_timestamp.is_none()
            && node.is_some_and(|node| node.readiness == Readiness::Ready);
        if is_sound && !spec.healthy_at.is_empty() {
            CopyState::Good
        } else if is_sound && spec.desire_state != "stopped" {
            CopyState::Building
        } else if !spec.healthy_at.is_empty() || !spec.last_healthy_at.is_empty() {
            CopyState::Stale
        } else {
            CopyState::Empty
        }
    }
}

impl NodeSpec {
    fn takes_replicas(&self) -> bool {
        self.allow_scheduling
            && self.disks.as_ref().is_none_or(|disks| disks.values().any(Self::takes_replicas))
    }
}

impl Node {
    fn path(&self) -> String {
        format!("{API}/namespaces/{}/nodes/{}", self.metadata.namespace, self.metadata.name)
    }
}

impl Longhorn {
    fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.iter().find(|node| node.metadata.name == name)
    }

    pub fn runs_on(&self, node: &str) -> bool {
        self.node(node).is_some()
    }

    pub fn is_detached(&self, volume: &str) -> bool {
        let mut detached = self.volumes.iter().filter(|known| known.status.state == "detached");
        detached.any(|known| known.metadata.name == volume)
    }

    pub fn has_attached_any_to(&self, node: &str) -> bool {
        self.volumes.iter().any(|volume| volume.status.attached_to == node)
    }

    /// The pod that runs a node's engines and replicas.
    pub fn is_instance_manager(pod: &Pod) -> bool {
        let component = pod.metadata.labels.get("longhorn.io/component");
        component.is_some_and(|component| component == "instance-manager")
    }

    pub fn node_names(&self) -> impl Iterator<Item = &str> {
        let holders = self.replicas.iter().map(|replica| replica.spec.node.as_str());
        holders.chain(self.nodes.iter().map(|node| node.metadata.name.as_str()))
    }

    pub fn replicated(&self, snapshot: &Snapshot) -> Replicated {
        let is_placed = |replica: &&Replica| {
            !replica.spec.node.is_empty() && replica.spec.active != Some(false)
        };
        let placed = self.replicas.iter().filter(is_placed).map(|replica| {
            (&*replica.spec.volume_name, (replica.spec.node.clone(), replica.state(snapshot)))
        });
        let mut copies = placed.into_group_map();
        let wanted =
            self.volumes.iter().filter(|volume| volume.metadata.deletion_timestamp.is_none());
        let volumes = wanted.map(|Volume { metadata, spec, status }| {
            let Claim { namespace, pvc_name } = &status.kubernetes_status;
            ReplicatedVolume {
                name: metadata.name.clone(),
                claim: (!pvc_name.is_empty()).then(|| format!("{namespace}/{pvc_name}")),
                wanted: spec.number_of_replicas,
                // Robustness is judged only while a volume is attached.
                is_degraded: status.state == "attached" && status.robustness == "degraded",
                shares_nodes: match spec.replica_soft_anti_affinity.as_str() {
                    "enabled" => true,
                    "disabled" => false,
                    _ => self.shares_nodes,
                },
                copies: copies.remove(metadata.name.as_str()).unwrap_or_default(),
            }
        });
        Replicated { volumes: volumes.collect(), open: self.open_nodes(snapshot) }
    }

    /// Longhorn puts no replica on a cordoned node.
    fn open_nodes(&self, snapshot: &Snapshot) -> BTreeSet<String> {
        let taking = self.nodes.iter().filter(|node| node.spec.takes_replicas());
        let machines = self.node_names().filter_map(|name| snapshot.machines.get(name));
        let pools: BTreeSet<&String> = machines.map(|machine| &machine.spec.pool).collect();
        let is_set_up = |name: &str| {
            let has_disks =
                |node: &Node| node.spec.disks.as_ref().is_none_or(|disks| !disks.is_empty());
            self.nodes.iter().any(|node| node.metadata.name == name && has_disks(node))
        };
        let coming = snapshot.machines.values().filter(|machine| {
            machine.spec.state == MachineState::Active
                && pools.contains(&machine.spec.pool)
                && machine.status.proven_at.is_some_and(|at| snapshot.now < START_UP.after(at))
                && !is_set_up(machine.name())
        });
        let taking = taking.map(|node| node.metadata.name.as_str());
        let names = taking.chain(coming.map(|machine| machine.name()));
        let works = |name: &&str| {
            let node = snapshot.nodes.get(*name);
            node.is_some_and(|node| node.readiness == Readiness::Ready && !node.unschedulable)
        };
        names.filter(works).map(str::to_owned).collect()
    }
}

impl Cluster {
    /// Empty where it is not installed.
    pub(crate) async fn longhorn(&self) -> Result<Longhorn, Error> {
        let [replicas, volumes, nodes] =
            ["replicas", "volumes", "nodes"].map(|kind| format!("{API}/{kind}"));
        let (replicas, nodes): (Vec<Replica>, Vec<Node>) = tokio::try_join!(
            self.list_if_installed(GROUP, &replicas, ""),
            self.list_if_installed(GROUP, &nodes, "")
        )?;
        let Some(namespace) = replicas.first().map(|replica| &replica.metadata.namespace) else {
            return Ok(Longhorn { nodes, ..Longhorn::default() });
        };
        let setting = format!("{API}/namespaces/{namespace}/settings/replica-soft-anti-affinity");
        let (volumes, setting) =
            tokio::try_join!(self.list(&volumes, ""), self.find::<Value>(&setting))?;
        let shares_nodes = setting.is_some_and(|setting| setting["value"] == "true");
        Ok(Longhorn { volumes, replicas, nodes, shares_nodes })
    }

    /// Closes a node to new replicas, and asks Longhorn to move away those that it has, or no longer
    /// to. An eviction that someone else asked for stays. False if Longhorn's webhook refuses, as it
    /// does while the node's disks are being synced.
    pub(crate) async fn close_to_replicas(
        &self,
        longhorn: &Longhorn,
        node: &str,
        evicts: bool,
    ) -> Result<bool, Error> {
        let Some(node) = longhorn.node(node) else { return Ok(true) };
        let (spec, mark) = (&node.spec, node.metadata.annotations.get(EVICTED));
        let is_anothers = spec.eviction_requested && mark.is_none();
        if is_anothers || (spec.eviction_requested == evicts && !spec.allow_scheduling) {
            return Ok(true);
        }
        let before = mark.cloned().unwrap_or_else(|| spec.allow_scheduling.to_string());
        match self.patch::<IgnoredAny>(&node.path(), &eviction(json!(before), evicts, false)).await
        {
            Err(error) if error.is_webhooks_denial() => Ok(false),
            other => other.map(|_| true),
        }
    }

    /// Opens a node that we have closed, if it was open before, and takes back its eviction.
    pub async fn keep_replicas(&self, node: &str) -> Result<(), Error> {
        let named = format!("fieldSelector=metadata.name%3D{node}");
        let found = if_readable(self.list::<Node>(&format!("{API}/nodes"), &named).await)?;
        for node in found.unwrap_or_default() {
            if let Some(before) = node.metadata.annotations.get(EVICTED) {
                let patch = eviction(Value::Null, false, before == "true");
                self.patch::<IgnoredAny>(&node.path(), &patch).await?;
            }
        }
        Ok(())
    }
}

/// One write, as Longhorn refuses a node that both evicts and takes replicas.
fn eviction(mark: Value, evicts: bool, schedules: bool) -> Value {
    json!({
        "metadata": {"annotations": {EVICTED: mark}},
        "spec": {"evictionRequested": evicts, "allowScheduling": schedules},
    })
}
