//! PersistentVolumes, and which machine holds the data of a local one.

use poolkeeper_model::workloads::{Data, NodeTerm, Operator, Requirement};
use poolkeeper_model::{Node, Snapshot, keys};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::pods::spec::Terms;
use crate::pods::{HostPath, Metadata};
use crate::watch::kind;

/// Drivers that delete a node's claims and volumes when its Node object is deleted.
const END_WITH_NODE: [&str; 2] = ["topolvm.io", "topolvm.cybozu.com"];

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Volume {
    pub metadata: Metadata,
    spec: VolumeSpec,
    status: VolumeStatus,
}
kind!(Volume, "PersistentVolume", "/api/v1/persistentvolumes");

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct VolumeSpec {
    claim_ref: Option<Metadata>,
    csi: Option<Csi>,
    local: Option<IgnoredAny>,
    host_path: Option<HostPath>,
    #[serde(rename = "persistentVolumeReclaimPolicy")]
    reclaim_policy: String,
    node_affinity: Affinity,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct VolumeStatus {
    phase: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Csi {
    driver: String,
    volume_handle: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Affinity {
    required: Terms,
}

impl Volume {
    pub fn is_bound(&self) -> bool {
        self.status.phase == "Bound"
    }

    pub fn is_on_disk(&self) -> bool {
        self.spec.local.is_some() || self.spec.host_path.is_some()
    }

    /// A node that reaches it matches one of these, if there are any.
    pub fn node_terms(&self) -> &[NodeTerm] {
        &self.spec.node_affinity.required.node_selector_terms
    }

    pub fn holds_local_data(&self) -> bool {
        let is_retained = self.status.phase == "Released" && self.spec.reclaim_policy == "Retain";
        (self.is_bound() || is_retained) && !self.node_terms().is_empty()
    }

    pub fn data(&self) -> Data {
        let driver = self.spec.csi.as_ref().map(|csi| csi.driver.as_str());
        Data::Volume {
            name: self.metadata.name.clone(),
            claim: self.claim().filter(|_| self.is_bound()),
            ends_with_node: driver.is_some_and(|driver| END_WITH_NODE.contains(&driver)),
        }
    }

    pub fn rules(&self) -> impl Iterator<Item = &Requirement> {
        let terms = self.node_terms().iter();
        terms.flat_map(|term| term.match_expressions.iter().chain(&term.match_fields))
    }

    /// The values in its affinity that could be a node's name.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        let is_exact = |rule: &&Requirement| rule.values.len() == 1 || self.is_on_disk();
        let listing = self.rules().filter(|rule| rule.operator == Operator::In);
        listing.filter(is_exact).flat_map(|rule| &rule.values)
    }

    /// Whether it is on a disk, and chooses its node by more than the host's name.
    pub fn goes_by_labels(&self) -> bool {
        let is_name = |key: &str| key == keys::HOSTNAME || key == "metadata.name";
        self.is_on_disk() && self.rules().any(|rule| !is_name(&rule.key))
    }

    /// For a machine whose Node has been deleted, and its labels with it.
    pub fn may_be_on_lost(&self, machine: &str, snapshot: &Snapshot) -> bool {
        let has_home = || snapshot.nodes.values().any(|node| self.is_pinned_to(node));
        self.names().any(|value| is_name_of(machine, value))
            || (self.goes_by_labels() && !has_home())
    }

    /// Whether it lives on this node's own disks. CSI drivers for local disks each have a topology
    /// key of their own, whose value is the node's name.
    pub fn is_pinned_to(&self, node: &Node) -> bool {
        let on_disk = self.is_on_disk();
        let hostname = node.labels.get(keys::HOSTNAME);
        let names_node = |rule: &Requirement| {
            let own = match rule.key.as_str() {
                "metadata.name" => Some(&node.name),
                key => node.labels.get(key),
            };
            let singular = rule.values.len() == 1 && (own == Some(&node.name) || own == hostname);
            rule.operator == Operator::In
                && own.is_some_and(|own| rule.values.contains(own))
                && (singular || on_disk)
        };
        self.node_terms().iter().any(|term| {
            let mut rules = term.match_expressions.iter().chain(&term.match_fields);
            if on_disk {
                rules.all(|rule| rule.operator != Operator::In || names_node(rule))
            } else {
                rules.any(names_node)
            }
        })
    }

    /// A folder on whichever node its pod runs: nothing in the volume says which that is.
    pub fn unplaced_folder(&self) -> Option<&str> {
        let folder = self.spec.host_path.as_ref().filter(|_| self.node_terms().is_empty());
        folder.map(|folder| folder.path.as_str())
    }

    pub fn claim(&self) -> Option<String> {
        self.spec.claim_ref.as_ref().map(Metadata::full_name)
    }

    /// Its name in a Node's status.volumesAttached.
    pub fn attached_name(&self) -> Option<String> {
        let csi = self.spec.csi.as_ref()?;
        Some(format!("kubernetes.io/csi/{}^{}", csi.driver, csi.volume_handle))
    }
}

/// Whether a host name or a label's value stands for this node, with or without a domain.
pub(super) fn is_name_of(node: &str, value: &str) -> bool {
    let extends =
        |long: &str, short| long.strip_prefix(short).is_some_and(|rest| rest.starts_with('.'));
    node == value || extends(node, value) || extends(value, node)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn node() -> Node {
        let labels = [("kubernetes.io/hostname", "host-1"), ("lvm/node", "web-01"), ("zone", "a")];
        let labels = labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        Node { name: "web-01".into(), labels, ..Node::default() }
    }

    fn local() -> Value {
        json!({"local": {"path": "/data"}})
    }

    fn csi() -> Value {
        json!({"csi": {"driver": "disks", "volumeHandle": "1"}})
    }

    fn volume(mut spec: Value, key: &str, value: &str) -> Volume {
        let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
        spec["nodeAffinity"] = json!({"required": {"nodeSelectorTerms": [term]}});
        from_value(json!({"spec": spec})).unwrap()
    }

    #[test]
    fn a_volume_is_local_to_a_node_that_it_names_but_not_to_a_zone() {
        let pinned = |spec, key, value| volume(spec, key, value).is_pinned_to(&node());
        assert!(pinned(local(), "kubernetes.io/hostname", "host-1"));
        assert!(!pinned(local(), "kubernetes.io/hostname", "host-2"));
        assert!(pinned(csi(), "lvm/node", "web-01"));
        assert!(!pinned(csi(), "lvm/node", "web-02"));
        assert!(!pinned(csi(), "zone", "a"));
    }

    #[test]
    fn a_deleted_node_holds_what_names_it_and_what_no_other_node_can() {
        let mut snapshot = Snapshot::default();
        snapshot.nodes.insert("web-01".into(), node().into());
        let held = |spec, key, value| volume(spec, key, value).may_be_on_lost("db-01", &snapshot);
        assert!(held(local(), keys::HOSTNAME, "db-01") && held(csi(), "lvm/node", "db-01"));
        assert!(held(local(), keys::HOSTNAME, "db-01.example.com"));
        assert!(!held(local(), keys::HOSTNAME, "db-011") && !held(csi(), "zone", "b"));
        assert!(held(local(), "rack", "7") && !held(local(), "zone", "a"));
    }

    #[test]
    fn a_released_volume_holds_data_only_if_it_is_retained() {
        let holds = |phase: &str, policy: &str| {
            let mut volume = volume(local(), keys::HOSTNAME, "db-01");
            volume.status.phase = phase.into();
            volume.spec.reclaim_policy = policy.into();
            volume.holds_local_data()
        };
        assert!(holds("Bound", "Delete") && holds("Released", "Retain"));
        assert!(!holds("Released", "Delete") && !holds("Available", "Retain"));
    }
}
