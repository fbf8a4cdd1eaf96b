//! The volumes that are attached to a node, and must detach before it goes.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use poolkeeper_model::{Failure, Finding, FindingKind, Node, Reporter, names};
use serde::Deserialize;
use tokio::time::Instant;

use super::{Drain, PATIENCE, blocked, is_dead};
use crate::Error;
use crate::pods::{Metadata, Pod};
use crate::storage::Volume;
use crate::watch::{Kind, Mirror, kind};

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
    let here = attachments.filter(|attachment| attachment.spec.node_name == node.name);
    let by_attachment = here.map(|Attachment { metadata, spec }| {
        spec.source.persistent_volume_name.as_ref().unwrap_or(&metadata.name)
    });
    let mut names: BTreeSet<String> = by_status.cloned().chain(by_attachment.cloned()).collect();
    let kept: HashSet<String> = staying.iter().flat_map(|pod| pod.claims()).collect();
    let is_kept = |volume: &&Volume| volume.claim().is_some_and(|claim| kept.contains(&claim));
    for volume in volumes.iter().filter(is_kept) {
        names.remove(&volume.metadata.name);
    }
    names
}

impl Drain<'_> {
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
        let limit = self.limit(Instant::now(), PATIENCE);
        loop {
            let Some(node) = &self.watched_node() else { return Ok(()) };
            let left =
                attached(node, attachments.iter(), volumes.as_deref().unwrap_or(&[]), &staying);
            if left.is_empty() {
                return Ok(());
            } else if is_dead(Some(node.as_ref())) {
                reporter.progress("the node is dead, so its volumes detach only once it is gone");
                return Ok(());
            } else if volumes.is_none() {
                volumes = Some(cluster.list_all::<Volume>().await?);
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
        let Some(node) = node.filter(|node| !is_dead(Some(node))) else { return Ok(None) };
        let cluster = self.store.cluster();
        let attachments: Vec<Attachment> = cluster.list_all().await?;
        if attached(node, attachments.iter(), &[], staying).is_empty() {
            return Ok(None);
        }
        let volumes: Vec<Volume> = cluster.list_all().await?;
        let left = attached(node, attachments.iter(), &volumes, staying);
        Ok(left.first().map(|volume| format!("the volume {volume} is attached to it")))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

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
        let node = Node { volumes_attached: in_status.into(), ..Node::default() };
        let claim = json!({"name": "v", "persistentVolumeClaim": {"claimName": "logs"}});
        let pod = json!({"metadata": {"namespace": "ns"}, "spec": {"volumes": [claim]}});
        let left = attached(&node, [].iter(), &volumes, &[&from_value(pod).unwrap()]);
        assert_eq!(Vec::from_iter(left), ["data"]);
    }
}
