//! Stands in for a GPU device plugin: where a cluster has one, GPUs appear only once its pod runs.

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::PodSpec;
use kube::api::ListParams;
use kube::{Api, Client};

pub fn is_plugin(spec: &PodSpec) -> bool {
    let mut folders = spec.volumes.iter().flatten().filter_map(|volume| volume.host_path.as_ref());
    folders.any(|folder| folder.path.trim_end_matches('/').ends_with("/device-plugins"))
}

pub async fn is_installed(client: &Client) -> kube::Result<bool> {
    let sets = Api::<DaemonSet>::all(client.clone()).list(&ListParams::default()).await?;
    Ok(sets.iter().filter_map(|set| set.spec.as_ref()?.template.spec.as_ref()).any(is_plugin))
}
