//! Stands in for a cloud controller manager's node controller.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::api::{ListParams, PostParams};
use kube::{Api, Client, ResourceExt};
use poolkeeper_model::keys;

use super::cloud::Cloud;
use super::node_object::UNINITIALIZED;
use crate::faults::CloudController;

const PERIOD: Duration = Duration::from_millis(200);

pub async fn run(cloud: Arc<Cloud>, client: Client) {
    let nodes = Api::<Node>::all(client);
    loop {
        tokio::time::sleep(PERIOD).await;
        if cloud.state().faults.cloud_controller != Some(CloudController::Running) {
            continue;
        }
        for old in nodes.list(&ListParams::default()).await.into_iter().flatten() {
            let mut node = old.clone();
            initialize(&cloud, &mut node);
            if let Some(name) = node.labels().get(keys::BETA_INSTANCE_TYPE).cloned() {
                node.labels_mut().insert(keys::INSTANCE_TYPE.into(), name);
            }
            if node != old {
                // After a conflict, the next round tries again.
                _ = nodes.replace(&node.name_any(), &PostParams::default(), &node).await;
            }
        }
    }
}

/// Like vSphere's, it has its own name for a machine's size.
fn initialize(cloud: &Cloud, node: &mut Node) -> Option<()> {
    let (name, state) = (node.name_any(), cloud.state());
    let machine = state.machines.values().find(|machine| machine.name == name)?;
    let spec = node.spec.as_mut()?;
    let taints = spec.taints.as_mut()?;
    taints.remove(taints.iter().position(|taint| taint.key == UNINITIALIZED)?);
    spec.provider_id.get_or_insert_with(|| machine.node_provider_id());
    let size = format!("sandbox-vm.cpu-{}", machine.hardware.resources.cpu_millis / 1000);
    node.labels_mut().insert(keys::BETA_INSTANCE_TYPE.into(), size);
    node.labels_mut().insert("topology.kubernetes.io/zone".into(), "sandbox-a".into());
    Some(())
}
