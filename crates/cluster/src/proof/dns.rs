//! The cluster's DNS, whose pods and Service the probe calls, and whose image it borrows.

use std::net::IpAddr;

use poolkeeper_model::Labels;
use serde::Deserialize;
use serde_json::Value;

use crate::pods::Pod;
use crate::storage::Controller;
use crate::{Cluster, Error};

const SYSTEM: &str = "/api/v1/namespaces/kube-system";
/// One that is down would otherwise hold up each question.
const MOST_TARGETS: usize = 2;

#[derive(Debug, Default)]
pub(super) struct Dns {
    /// Of the Service `kubernetes`, whose name the probe looks up.
    pub api_service: Option<IpAddr>,
    pub service: Option<IpAddr>,
    /// Each Ready pod's node and address.
    pub pods: Vec<(String, IpAddr)>,
    pub program: Option<CoreDns>,
}

/// How the cluster runs CoreDNS.
#[derive(Clone, Debug, Default)]
pub(super) struct CoreDns {
    pub image: String,
    pub command: Vec<String>,
    pub pull_secrets: Vec<Value>,
}

#[derive(Deserialize)]
struct Service {
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "clusterIP")]
    address: String,
    selector: Labels,
}

impl Cluster {
    pub(super) async fn dns(&self) -> Result<Dns, Error> {
        let services = format!("{SYSTEM}/services");
        let (api, services) = tokio::try_join!(
            self.find::<Service>("/api/v1/namespaces/default/services/kubernetes"),
            self.list::<Service>(&services, "labelSelector=k8s-app%3Dkube-dns"),
        )?;
        let address = |service: &Service| service.spec.address.parse().ok();
        let mut dns = Dns { api_service: api.as_ref().and_then(address), ..Dns::default() };
        let is_whole =
            |service: &&Service| address(service).is_some() && !service.spec.selector.is_empty();
        let Some(service) = services.iter().find(is_whole) else { return Ok(dns) };
        let selector = service.spec.selector.iter().map(|(key, value)| format!("{key}%3D{value}"));
        let selector = format!("labelSelector={}", Vec::from_iter(selector).join(","));
        let mut pods: Vec<Pod> = self.list(&format!("{SYSTEM}/pods"), &selector).await?;
        pods.sort_by_key(|pod| !pod.is_serving());
        // Between an eviction and its replacement there may be no pod at all.
        if pods.is_empty() {
            let path = "/apis/apps/v1/namespaces/kube-system/deployments";
            let deployments: Vec<Controller> = self.list(path, "").await?;
            pods.extend(deployments.into_iter().map(|own| own.spec.template).filter(|pod| {
                let labels = &pod.metadata.labels;
                service.spec.selector.iter().all(|(key, value)| labels.get(key) == Some(value))
            }));
        }

        dns.service = address(service);
        dns.program = pods.iter().find_map(|pod| {
            let own =
                pod.spec.containers.iter().find(|container| container.image.contains("coredns"))?;
            Some(CoreDns {
                image: own.image.clone(),
                command: own.command.clone(),
                pull_secrets: pod.spec.image_pull_secrets.clone(),
            })
        });
        let place =
            |pod: &Pod| Some((pod.spec.node_name.clone(), pod.status.address.parse().ok()?));
        dns.pods = pods.iter().filter(|pod| pod.is_serving()).filter_map(place).collect();
        Ok(dns)
    }
}

impl Dns {
    pub fn has_pod_beyond(&self, node: &str) -> bool {
        self.pods.iter().any(|(own, _)| own != node)
    }

    /// The pods that a probe on this node calls: those on other nodes, if there are any.
    pub fn targets(&self, node: &str) -> Vec<IpAddr> {
        let is_alone = !self.has_pod_beyond(node);
        let chosen = self.pods.iter().filter(|(own, _)| is_alone || own != node);
        chosen.map(|(_, address)| *address).take(MOST_TARGETS).collect()
    }
}
