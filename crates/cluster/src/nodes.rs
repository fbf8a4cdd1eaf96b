//! Reading Nodes, and changing their labels, taints and cordon.

use std::collections::BTreeMap;

use itertools::Itertools;
use k8s_openapi::api::core::v1::ContainerImage;
use poolkeeper_model::{
    Effect, Labels, Node, Readiness, Resources, Snapshot, Taint, Version, keys, quantity,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::retry_on_conflict;
use crate::hand_set::has_editor;
use crate::patch::difference;
use crate::watch::{Kind, Stored, kind};
use crate::{Cluster, Error};

/// The value of a held node's taint, where its cordon is to outlast its proof.
const ALSO_CORDONED: &str = "cordoned";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct WireNode {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}
kind!(WireNode, "Node", "/api/v1/nodes");

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Metadata {
    name: String,
    uid: String,
    resource_version: String,
    labels: Labels,
    annotations: Annotations,
    #[serde(rename = "managedFields", deserialize_with = "has_editor")]
    is_edited: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Annotations {
    #[serde(rename = "cluster-autoscaler.kubernetes.io/scale-down-disabled")]
    scale_down_disabled: Option<String>,
    #[serde(rename = "poolkeeper.dev/kubelet", default)]
    kubelet_note: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    unschedulable: bool,
    #[serde(rename = "providerID")]
    provider_id: String,
    taints: Vec<WireTaint>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireTaint {
    key: String,
    #[serde(default)]
    value: String,
    effect: Effect,
    #[serde(skip_serializing_if = "Option::is_none")]
    time_added: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Status {
    conditions: Vec<Condition>,
    addresses: Vec<Address>,
    node_info: Info,
    capacity: BTreeMap<String, String>,
    allocatable: BTreeMap<String, String>,
    volumes_attached: Vec<Named>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    message: String,
}

#[derive(Clone, Debug, Deserialize)]
struct Address {
    r#type: String,
    address: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Info {
    kubelet_version: String,
    container_runtime_version: String,
    #[serde(rename = "machineID")]
    machine_id: String,
    #[serde(rename = "bootID")]
    boot_id: String,
}

#[derive(Clone, Debug, Deserialize)]
struct Named {
    name: String,
}

impl WireTaint {
    fn plain(&self) -> Taint {
        let value = if self.is_hold() { String::new() } else { self.value.clone() };
        Taint { key: self.key.clone(), value, effect: self.effect }
    }

    fn is_hold(&self) -> bool {
        self.key == keys::UNPROVEN && self.effect == Effect::PreferNoSchedule
    }
}

fn resources(quantities: &BTreeMap<String, String>) -> Resources {
    let units = |name: &str| quantities.get(name).and_then(|text| quantity::units(text));
    let cpu = quantities.get("cpu").and_then(|text| quantity::millis(text)?.try_into().ok());
    let gpus =
        [keys::GPU, "amd.com/gpu"].into_iter().filter_map(units).fold(0, u64::saturating_add);
    Resources { cpu_millis: cpu.unwrap_or(0), memory_bytes: units("memory").unwrap_or(0), gpus }
}

impl From<WireNode> for Node {
    fn from(WireNode { metadata, spec, status }: WireNode) -> Self {
        let ready = status.conditions.into_iter().find(|condition| condition.r#type == "Ready");
        let (readiness, not_ready_reason) = match ready {
            Some(ready) if ready.status == "True" => (Readiness::Ready, String::new()),
            Some(ready) if ready.status == "Unknown" => (Readiness::Unreachable, ready.message),
            Some(ready) => (Readiness::NotReady, ready.message),
            None => (Readiness::NotReady, "its kubelet has not reported yet".into()),
        };
        let address = |kind| status.addresses.iter().find(|address| address.r#type == kind);
        let address = address("InternalIP").or(address("ExternalIP"));
        let attached = status.volumes_attached.into_iter().map(|volume| volume.name);
        let runtime = status.node_info.container_runtime_version.split("://").next();
        let tainted_at = |reasons: &[&str]| {
            let added = |taint: &WireTaint| {
                let reason = taint.key.strip_prefix("node.kubernetes.io/")?;
                taint.time_added.as_ref().filter(|_| reasons.contains(&reason))?.parse().ok()
            };
            spec.taints.iter().filter_map(added).min()
        };
        let hold = spec.taints.iter().find(|taint| taint.is_hold() && spec.unschedulable);
        let unschedulable =
            spec.unschedulable && hold.is_none_or(|hold| hold.value == ALSO_CORDONED);
        Self {
            held: hold.is_some(),
            cordoned_at: tainted_at(&["unschedulable"]).filter(|_| unschedulable),
            down_at: tainted_at(&["not-ready", "unreachable"]),
            has_host: !matches!(runtime, None | Some("" | "simulated")),
            name: metadata.name,
            uid: metadata.uid,
            labels: metadata.labels,
            taints: spec.taints.iter().map(WireTaint::plain).collect(),
            unschedulable,
            readiness,
            not_ready_reason,
            version: Version::reported(&status.node_info.kubelet_version),
            address: address.map(|found| found.address.clone()),
            provider_id: Some(spec.provider_id).filter(|id| !id.is_empty()),
            machine_id: status.node_info.machine_id,
            boot_id: status.node_info.boot_id,
            room: crate::pods::spec::quantities(&status.allocatable).into(),
            is_edited: metadata.is_edited,
            capacity: resources(&status.capacity),
            allocatable: resources(&status.allocatable),
            volumes_attached: attached.collect(),
            scale_down_disabled: metadata.annotations.scale_down_disabled.as_deref()
                == Some("true"),
            kubelet_note: metadata.annotations.kubelet_note,
        }
    }
}

impl WireNode {
    /// The merge patch that makes the edit. `None` if it changes nothing.
    fn patch_for(&self, edit: &dyn Fn(&mut Node)) -> Option<Value> {
        let old = Node::from(self.clone());
        let mut new = old.clone();
        edit(&mut new);
        if new == old {
            return None;
        }
        // Taints are one list, so the version guards against losing someone else's.
        let mut patch = json!({
            "metadata": {
                "resourceVersion": self.metadata.resource_version,
                "labels": difference(&json!(old.labels), &json!(new.labels)),
            },
            "spec": {"unschedulable": new.unschedulable || new.held},
        });
        if new.kubelet_note != old.kubelet_note {
            let note = Some(&new.kubelet_note).filter(|note| !note.is_empty());
            patch["metadata"]["annotations"] = json!({"poolkeeper.dev/kubelet": note});
        }
        if new.provider_id != old.provider_id {
            patch["spec"]["providerID"] = json!(new.provider_id);
        }
        if new.taints != old.taints || new.held {
            let as_stored = |Taint { key, value, effect }: Taint| {
                let same = |known: &&WireTaint| {
                    (&known.key, &known.value, known.effect) == (&key, &value, effect)
                };
                let time_added =
                    self.spec.taints.iter().find(same).and_then(|known| known.time_added.clone());
                let mut taint = WireTaint { key, value, effect, time_added };
                if taint.is_hold() && new.unschedulable {
                    taint.value = ALSO_CORDONED.into();
                }
                taint
            };
            patch["spec"]["taints"] = json!(new.taints.into_iter().map(as_stored).collect_vec());
        }
        Some(patch)
    }
}

impl Stored for WireNode {
    fn store(self, snapshot: &mut Snapshot) -> bool {
        let node = Node::from(self);
        // Most updates are heartbeats, which are no reason to plan again.
        let changed = snapshot.nodes.get(&node.name).is_none_or(|known| **known != node);
        if changed {
            snapshot.nodes.insert(node.name.clone(), node.into());
        }
        changed
    }

    fn unstore(snapshot: &mut Snapshot, name: &str) {
        snapshot.nodes.remove(name);
    }
}

pub(crate) fn path_of(name: &str) -> String {
    format!("{}/{name}", WireNode::PATH)
}

impl Cluster {
    /// The Node as it is this moment, whatever a watch says.
    pub async fn node(&self, name: &str) -> Result<Option<Node>, Error> {
        Ok(self.find::<WireNode>(&path_of(name)).await?.map(Node::from))
    }

    /// Every name of the images that the Node reports. Its kubelet lists only the largest.
    pub(crate) async fn images_on(&self, name: &str) -> Result<Vec<String>, Error> {
        let node = self.find::<Value>(&path_of(name)).await?.unwrap_or_default();
        let images =
            Vec::<ContainerImage>::deserialize(&node["status"]["images"]).unwrap_or_default();
        Ok(images.into_iter().filter_map(|image| image.names).flatten().collect())
    }

    /// Changes only the labels, taints, cordon, provider ID or kubelet note, and only of the Node with this UID.
    pub(crate) async fn edit_node(
        &self,
        node: &Node,
        edit: impl Fn(&mut Node),
    ) -> Result<WireNode, Error> {
        let (path, edit) = (&path_of(&node.name), &edit);
        let edited = retry_on_conflict(|_| async move {
            let live = self.find::<WireNode>(path).await?;
            let Some(live) = live.filter(|live| live.metadata.uid == node.uid) else {
                return Ok(None);
            };
            match live.patch_for(edit) {
                Some(patch) => self.patch(path, &patch).await.map(Some),
                None => Ok(Some(live)),
            }
        });
        edited.await?.ok_or_else(|| Error::Changed(format!("the Node {}", node.name)))
    }
}
