//! What the cluster shows of how it was installed, which new nodes must agree with.

use poolkeeper_model::{Snapshot, Version, host_in};

use crate::objects::Object;
use crate::{Cluster, Error};

const PUBLIC_REGISTRIES: [&str; 2] = ["registry.k8s.io", "k8s.gcr.io"];
/// Parts of the names of cloud controller managers.
const CLOUD_CONTROLLERS: [&str; 3] = ["cloud-controller", "cloud-provider", "vsphere-cpi"];
/// Programs that move the API's address among its hosts by themselves.
const ADDRESS_KEEPERS: [&str; 2] = ["kube-vip", "keepalived"];

#[derive(Debug, Default)]
pub struct Installation {
    /// The pause image in the cluster's own mirror. `None` where it uses the public registry.
    pub mirrored_pause_image: Option<String>,
    /// Such as "DaemonSet kube-system/openstack-cloud-controller-manager".
    pub cloud_controller: Option<String>,
    pub has_provider_ids: bool,
    pub has_core_dns: bool,
    /// Where nodes reach the API, unless that is one host's own address or each node's own proxy.
    pub load_balancer: Option<String>,
    /// The pod that holds that address, such as kube-vip's.
    pub address_keeper: Option<String>,
}

/// The tag that kubeadm asks for, and so has had mirrored.
fn pause_tag(cluster: Version) -> &'static str {
    match cluster {
        _ if cluster < Version::new(1, 31, 0) => "3.9",
        _ if cluster < Version::new(1, 34, 0) => "3.10",
        _ => "3.10.1",
    }
}

impl Cluster {
    pub async fn installation(&self, snapshot: &Snapshot) -> Result<Installation, Error> {
        let (pods, daemon_sets, deployments, kubeadm) = tokio::try_join!(
            self.list::<Object>(
                "/api/v1/namespaces/kube-system/pods",
                "labelSelector=!controller-revision-hash"
            ),
            self.list::<Object>("/apis/apps/v1/daemonsets", ""),
            self.list::<Object>("/apis/apps/v1/deployments", ""),
            self.kubeadm_settings(),
        )?;
        let named = |parts: &[&str]| {
            // kube-vip's so-called cloud provider only hands out addresses to Services.
            let matches = |name: &str| {
                parts.iter().any(|part| name.contains(part)) && !name.contains("kube-vip-cloud")
            };
            let kinds = [("DaemonSet", &daemon_sets), ("Deployment", &deployments), ("Pod", &pods)];
            kinds.into_iter().find_map(|(kind, objects)| {
                let found = objects.iter().find(|object| matches(&object.metadata.name))?;
                Some(format!("{kind} {}", found.metadata.full_name()))
            })
        };
        let mirror =
            kubeadm["imageRepository"].as_str().filter(|name| !PUBLIC_REGISTRIES.contains(name));

        let endpoint = self.discovery().await.ok().map(|(endpoint, _)| endpoint);
        let is_a_host = |host: &str| {
            let mut nodes = snapshot.nodes.values();
            ["localhost", "127.0.0.1", "::1"].contains(&host)
                || nodes.any(|node| node.name == host || node.address.as_deref() == Some(host))
        };
        Ok(Installation {
            mirrored_pause_image: match mirror {
                Some(mirror) => Some(self.pause_image_in(mirror, snapshot).await?),
                None => None,
            },
            cloud_controller: named(&CLOUD_CONTROLLERS),
            has_provider_ids: snapshot.nodes.values().any(|node| node.provider_id.is_some()),
            has_core_dns: named(&["coredns"]).is_some(),
            load_balancer: endpoint.filter(|endpoint| !is_a_host(host_in(endpoint))),
            address_keeper: named(&ADDRESS_KEEPERS),
        })
    }

    /// The one that a node has pulled, where its short list of images shows that.
    async fn pause_image_in(&self, mirror: &str, snapshot: &Snapshot) -> Result<String, Error> {
        let prefix = format!("{mirror}/pause:");
        for name in snapshot.nodes.keys().take(3) {
            let mut images = self.images_on(name).await?.into_iter();
            if let Some(found) = images.rfind(|image| image.starts_with(&prefix)) {
                return Ok(found);
            }
        }
        Ok(prefix + pause_tag(snapshot.cluster.version))
    }
}
