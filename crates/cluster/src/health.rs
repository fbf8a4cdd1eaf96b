//! Whether the workloads that a roll has moved are as healthy as they were.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt};
use poolkeeper_model::{Workload, names};
use serde::Deserialize;

use crate::pods::{Metadata, Owner, Pod};
use crate::watch::Kind;
use crate::{Cluster, Error};

const KINDS: [&str; 3] = ["Deployment", "ReplicaSet", "StatefulSet"];
const ASKED_AT_ONCE: usize = 8;

/// How a workload stands, by its pods themselves: its own status lags behind an eviction.
#[derive(Clone, Copy, Debug, Default)]
pub struct Health {
    pub wanted: u32,
    pub ready: u32,
    /// Pods that have no node.
    pub pending: u32,
}

impl Health {
    pub fn unready(self) -> u32 {
        self.wanted.saturating_sub(self.ready)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Scale {
    spec: Size,
    status: Size,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Size {
    replicas: u32,
    selector: String,
}

#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
}

fn owned_by(owner: &Owner, namespace: &str) -> Option<Workload> {
    (owner.controller && owner.api_version == "apps/v1" && KINDS.contains(&&*owner.kind)).then(
        || Workload {
            kind: owner.kind.clone(),
            namespace: namespace.into(),
            name: owner.name.clone(),
            unready: 0,
        },
    )
}

/// `None` for what a record may say, and no such object can be called.
fn path_of(Workload { kind, namespace, name, .. }: &Workload) -> Option<String> {
    (KINDS.contains(&kind.as_str()) && names::is_dns_name(namespace) && names::is_dns_name(name))
        .then(|| format!("/apis/apps/v1/namespaces/{namespace}/{}s/{name}", kind.to_lowercase()))
}

impl Cluster {
    /// The workloads with pods on this node, and how they stand now.
    pub async fn workloads_on(&self, node: &str) -> Result<Vec<Workload>, Error> {
        let selector = format!("fieldSelector=spec.nodeName%3D{node}");
        let pods: Vec<Pod> = self.list(Pod::PATH, &selector).await?;
        let owners: BTreeSet<Workload> = (pods.iter().filter(|pod| !pod.is_finished()))
            .filter_map(|pod| owned_by(pod.controller()?, &pod.metadata.namespace))
            .collect();
        let tops: Vec<_> = owners.into_iter().map(|owner| self.topmost(owner)).collect();
        let tops: BTreeSet<Workload> =
            futures::stream::iter(tops).buffered(ASKED_AT_ONCE).try_collect().await?;
        let mut workloads = Vec::from_iter(tops);
        let health = self.health_of(&workloads).await?;
        for (workload, health) in workloads.iter_mut().zip(health) {
            workload.unready = health.unready();
        }
        Ok(workloads)
    }

    /// A ReplicaSet is judged by its Deployment, which may be given another meanwhile.
    async fn topmost(&self, workload: Workload) -> Result<Workload, Error> {
        let Some(path) = path_of(&workload).filter(|_| workload.kind == "ReplicaSet") else {
            return Ok(workload);
        };
        let owners = self.find::<Object>(&path).await?.map(|it| it.metadata.owner_references);
        let above = owners.iter().flatten().find_map(|owner| owned_by(owner, &workload.namespace));
        Ok(above.unwrap_or(workload))
    }

    /// In the same order. One that has been deleted wants nothing.
    pub async fn health_of(&self, workloads: &[Workload]) -> Result<Vec<Health>, Error> {
        let asking: Vec<_> = workloads.iter().map(|workload| self.health(workload)).collect();
        futures::stream::iter(asking).buffered(ASKED_AT_ONCE).try_collect().await
    }

    async fn health(&self, workload: &Workload) -> Result<Health, Error> {
        let Some(path) = path_of(workload) else { return Ok(Health::default()) };
        let Some(scale) = self.find::<Scale>(&format!("{path}/scale")).await? else {
            return Ok(Health::default());
        };
        let selector: String =
            scale.status.selector.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let pods = format!("/api/v1/namespaces/{}/pods", workload.namespace);
        let pods: Vec<Pod> = self.list(&pods, &format!("labelSelector={selector}")).await?;
        let ready = pods.iter().filter(|pod| pod.is_serving()).count() as u32;
        let pending = pods.iter().filter(|pod| pod.spec.node_name.is_empty()).count() as u32;
        Ok(Health { wanted: scale.spec.replicas, ready, pending })
    }
}
