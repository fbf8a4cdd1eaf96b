//! The volumes that tie data to a node: attached ones that must detach, and local ones that cannot.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use poolkeeper_model::workloads::{NodeTerm, Operator, Requirement};
use poolkeeper_model::{Failure, Finding, FindingKind, Node, Reporter, names};
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::time::Instant;

use super::{Drain, blocked, is_dead};
use crate::Error;
use crate::pods::{Metadata, Pod};
use crate::watch::{Kind, Mirror, kind};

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
    host_path: Option<IgnoredAny>,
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

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Terms {
    pub node_selector_terms: Vec<NodeTerm>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Attachment {
    metadata: Metadata,
    spec: AttachmentSpec,
}
kind!(Attachment, "VolumeAttachment", "/apis/storage.k8s.io/v1/volumeattachments");

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct AttachmentSpec {
    node_name: String,
    source: Source,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Source {
    persistent_volume_name: Option<String>,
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
        self.is_bound() && !self.node_terms().is_empty()
    }

    /// Whether it lives on this node's own disks. CSI drivers for local disks each have a topology
    /// key of their own, whose value is the node's name.
    pub fn is_pinned_to(&self, node: &Node) -> bool {
        let on_disk = self.is_on_disk();
        let hostname = node.labels.get("kubernetes.io/hostname");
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
                rules.all(|r| r.operator != Operator::In || names_node(r))
            } else {
                rules.any(names_node)
            }
        })
    }

    /// A folder on whichever node its pod runs: nothing in the volume says which that is.
    pub fn is_unplaced_folder(&self) -> bool {
        self.spec.host_path.is_some() && self.is_bound() && self.node_terms().is_empty()
    }

    pub fn claim(&self) -> Option<String> {
        self.spec.claim_ref.as_ref().map(Metadata::full_name)
    }

    /// Its name in a Node's status.volumesAttached.
    fn attached_name(&self) -> Option<String> {
        let csi = self.spec.csi.as_ref()?;
        Some(format!("kubernetes.io/csi/{}^{}", csi.driver, csi.volume_handle))
    }
}

/// The volumes still attached to a node, but for those of the pods that stay on it.
fn attached<'a>(
    node: &Node,
    attachments: impl Iterator<Item = &'a Attachment>,
    volumes: &[Volume],
    staying: &[&Pod],
) -> BTreeSet<String> {
    let by_status = node.volumes_attached.iter().map(|name| {
        let volume = volumes.iter().find(|volume| volume.attached_name().as_ref() == Some(name));
        volume.map_or(name, |volume| &volume.metadata.name)
    });
    let by_attachment = attachments.filter(|a| a.spec.node_name == node.name).map(|attachment| {
        attachment.spec.source.persistent_volume_name.as_ref().unwrap_or(&attachment.metadata.name)
    });
    let mut names: BTreeSet<String> = by_status.cloned().chain(by_attachment.cloned()).collect();
    let kept: HashSet<String> = staying.iter().flat_map(|pod| pod.claims()).collect();
    for volume in volumes.iter().filter(|v| v.claim().is_some_and(|claim| kept.contains(&claim))) {
        names.remove(&volume.metadata.name);
    }
    names
}

impl Drain<'_> {
    /// The local volumes whose data would go with the node, whether or not a pod is using them.
    pub(super) async fn pinned_volumes(&self) -> Result<Vec<Finding>, Error> {
        let at_stake = self.removal && !self.losses.delete_local_volumes;
        let Some(node) = self.watched_node().filter(|_| at_stake) else { return Ok(Vec::new()) };
        let volumes: Vec<Volume> = self.store.cluster().list(Volume::PATH, "").await?;
        let pods = match volumes.iter().any(Volume::is_unplaced_folder) {
            true => self.live_pods().await?,
            false => Vec::new(),
        };
        let in_use: HashSet<String> = pods.iter().flat_map(Pod::claims).collect();
        let pinned = volumes.iter().filter(|v| {
            (v.holds_local_data() && v.is_pinned_to(&node))
                || (v.is_unplaced_folder() && v.claim().is_some_and(|c| in_use.contains(&c)))
        });
        let findings = pinned.map(|volume| {
            let name = &volume.metadata.name;
            let text = format!(
                "its volume {name} is stored on {} and would be lost with it; move the data and \
                 delete the claim, or pass --delete-local-volumes",
                node.name
            );
            Finding::blocker(
                FindingKind::PinnedVolume,
                volume.claim().unwrap_or(name.clone()),
                text,
            )
        });
        Ok(findings.collect())
    }

    /// A machine destroyed with a volume attached keeps that volume from its pod for minutes.
    pub(super) async fn await_volumes(
        &self,
        staying: &[Pod],
        reporter: &dyn Reporter,
    ) -> Result<(), Failure> {
        let cluster = self.store.cluster();
        let staying: Vec<&Pod> = staying.iter().collect();
        let mut attachments = Mirror::<Attachment>::open(cluster, Attachment::PATH, None).await?;
        let mut volumes: Option<Vec<Volume>> = None;
        let mut changes = self.store.changes();
        let limit = self.limit(Instant::now(), false);
        loop {
            let node = self.watched_node();
            let Some(node) = node.as_deref() else { return Ok(()) };
            let left =
                attached(node, attachments.iter(), volumes.as_deref().unwrap_or(&[]), &staying);
            if left.is_empty() {
                return Ok(());
            } else if is_dead(Some(node)) {
                reporter.progress("the node is dead, so its volumes detach only once it is gone");
                return Ok(());
            } else if volumes.is_none() {
                volumes = Some(cluster.list(Volume::PATH, "").await?);
                continue;
            } else if Instant::now() >= limit {
                let text = format!(
                    "it is still attached to {}; see: kubectl get volumeattachments, and its CSI \
                     driver's log",
                    node.name
                );
                let stuck = |name| Finding::blocker(FindingKind::VolumeAttached, name, &text);
                return Err(blocked(left.into_iter().map(stuck).collect()));
            }
            reporter
                .progress(&format!("waiting for {} to detach", names::count(left.len(), "volume")));
            tokio::select! {
                () = attachments.changed() => {}
                _ = changes.changed() => tokio::time::sleep(Duration::from_millis(50)).await,
                () = tokio::time::sleep_until(limit) => {}
            }
        }
    }

    pub(super) async fn volume_objection(
        &self,
        node: Option<&Node>,
        staying: &[&Pod],
    ) -> Result<Option<String>, Error> {
        if let Some(pinned) = self.pinned_volumes().await?.first() {
            return Ok(Some(format!("it holds the local volume of {}", pinned.object)));
        }
        let Some(node) = node.filter(|node| !is_dead(Some(node))) else { return Ok(None) };
        let cluster = self.store.cluster();
        let attachments: Vec<Attachment> = cluster.list(Attachment::PATH, "").await?;
        if attached(node, attachments.iter(), &[], staying).is_empty() {
            return Ok(None);
        }
        let volumes: Vec<Volume> = cluster.list(Volume::PATH, "").await?;
        let left = attached(node, attachments.iter(), &volumes, staying);
        Ok(left.first().map(|volume| format!("the volume {volume} is attached to it")))
    }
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

    #[test]
    fn a_volume_is_local_to_a_node_that_it_names_but_not_to_a_zone() {
        let pinned = |mut spec: Value, key: &str, value: &str| {
            let term =
                json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
            spec["nodeAffinity"] = json!({"required": {"nodeSelectorTerms": [term]}});
            from_value::<Volume>(json!({"spec": spec})).unwrap().is_pinned_to(&node())
        };
        let local = || json!({"local": {"path": "/data"}});
        let csi = || json!({"csi": {"driver": "disks", "volumeHandle": "1"}});
        assert!(pinned(local(), "kubernetes.io/hostname", "host-1"));
        assert!(!pinned(local(), "kubernetes.io/hostname", "host-2"));
        assert!(pinned(csi(), "lvm/node", "web-01"));
        assert!(!pinned(csi(), "lvm/node", "web-02"));
        assert!(!pinned(csi(), "zone", "a"));
    }

    #[test]
    fn the_volume_of_a_pod_that_stays_is_not_waited_for() {
        let volumes = ["logs", "data"].map(|name| {
            let spec = json!({
                "csi": {"driver": "disks", "volumeHandle": name},
                "claimRef": {"namespace": "ns", "name": name},
            });
            from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap()
        });
        let in_status = ["logs", "data"].map(|name| format!("kubernetes.io/csi/disks^{name}"));
        let node = Node { volumes_attached: in_status.into(), ..node() };
        let claim = json!({"name": "v", "persistentVolumeClaim": {"claimName": "logs"}});
        let pod = json!({"metadata": {"namespace": "ns"}, "spec": {"volumes": [claim]}});
        let left = attached(&node, [].iter(), &volumes, &[&from_value(pod).unwrap()]);
        assert_eq!(Vec::from_iter(left), ["data"]);
    }
}
