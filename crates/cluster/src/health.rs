//! Whether the workloads that a roll has moved are as healthy as they were.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use k8s_openapi::api::autoscaling::v1::Scale;
use poolkeeper_model::{Accepted, LossKind, Workload, names};

use crate::api::{ASKED_AT_ONCE, label_query};
use crate::objects::Object;
use crate::pods::{Owner, Pod, pods_in};
use crate::storage::Volume;
use crate::{Error, ObjectQuery, Store};

const KINDS: [&str; 3] = ["Deployment", "ReplicaSet", "StatefulSet"];

/// How a workload stands, by its pods themselves: its own status lags behind an eviction.
#[derive(Clone, Copy, Debug, Default)]
pub struct Health {
    pub wanted: u32,
    pub ready: u32,
    /// Pods that have no node, or that a custom controller has not made.
    pub pending: u32,
    /// Pods that can never start, as the loss of their volume was accepted.
    pub stranded: u32,
}

impl Health {
    pub fn unready(self) -> u32 {
        self.wanted.saturating_sub(self.ready + self.stranded)
    }
}

fn owned_by(owner: &Owner, namespace: &str) -> Workload {
    Workload {
        kind: owner.kind.clone(),
        namespace: namespace.into(),
        name: owner.name.clone(),
        api_version: if owner.is_custom() { owner.api_version.clone() } else { String::new() },
        ..Workload::default()
    }
}

fn is_scalable(owner: &Owner) -> bool {
    owner.controller && owner.api_version == "apps/v1" && KINDS.contains(&&*owner.kind)
}

/// Its controller, if that is expected to run it again elsewhere.
fn watched_owner(pod: &Pod) -> Option<Workload> {
    let is_watched = |owner: &&Owner| is_scalable(owner) || (owner.is_custom() && pod.is_service());
    let owner =
        pod.controller().filter(is_watched).filter(|_| !pod.is_finished() && !pod.is_per_node());
    Some(owned_by(owner?, &pod.metadata.namespace))
}

/// `None` if the kind or a name is invalid, as it may be in a record that someone has edited.
fn path_of(Workload { kind, namespace, name, .. }: &Workload) -> Option<String> {
    (KINDS.contains(&kind.as_str()) && names::is_dns_name(namespace) && names::is_dns_name(name))
        .then(|| format!("/apis/apps/v1/namespaces/{namespace}/{}s/{name}", kind.to_lowercase()))
}

impl Store {
    /// The workloads with pods on this node, and how they stand now.
    pub async fn workloads_on(&self, node: &str) -> Result<Vec<Workload>, Error> {
        let pods: Vec<Pod> = self.cluster().pods_on(node).await?;
        let owners: BTreeSet<Workload> = pods.iter().filter_map(watched_owner).collect();
        let tops = stream::iter(owners.into_iter().map(|owner| self.topmost(owner)).collect_vec());
        let tops: BTreeSet<Workload> = tops.buffered(ASKED_AT_ONCE).try_collect().await?;
        let mut workloads = Vec::from_iter(tops);
        let health = self.health_of(&workloads, &Accepted::default()).await?;
        for (workload, health) in workloads.iter_mut().zip(health) {
            workload.unready = health.unready();
            workload.pods = if workload.api_version.is_empty() { 0 } else { health.wanted };
        }
        Ok(workloads)
    }

    /// A ReplicaSet is judged by its Deployment, which may be given another meanwhile.
    async fn topmost(&self, workload: Workload) -> Result<Workload, Error> {
        let is_set = workload.kind == "ReplicaSet" && workload.api_version.is_empty();
        let Some(path) = path_of(&workload).filter(|_| is_set) else { return Ok(workload) };
        let object = self.cluster().find::<Object>(&path).await?;
        let owners = object.map(|object| object.metadata.owner_references);
        let above = owners.iter().flatten().find(|owner| is_scalable(owner));
        Ok(above.map(|owner| owned_by(owner, &workload.namespace)).unwrap_or(workload))
    }

    /// In the same order. One that has been deleted wants nothing.
    pub async fn health_of(
        &self,
        workloads: &[Workload],
        accepted: &Accepted,
    ) -> Result<Vec<Health>, Error> {
        let asking = workloads.iter().map(|workload| self.health(workload, accepted));
        stream::iter(asking.collect_vec()).buffered(ASKED_AT_ONCE).try_collect().await
    }

    async fn health(&self, workload: &Workload, accepted: &Accepted) -> Result<Health, Error> {
        let (wanted, pods) = match workload.api_version.is_empty() {
            true => self.scaled_pods(workload).await?,
            false => self.custom_pods(workload).await?,
        };
        let ready = pods.iter().filter(|pod| pod.is_serving()).count() as u32;
        let waiting: Vec<&Pod> = pods.iter().filter(|pod| pod.spec.node_name.is_empty()).collect();
        let unmade = if workload.api_version.is_empty() { 0 } else { wanted - pods.len() as u32 };
        let stranded = self.stranded(&waiting, accepted).await?;
        Ok(Health { wanted, ready, pending: waiting.len() as u32 + unmade - stranded, stranded })
    }

    /// How many pods it wants, and those that it has.
    async fn scaled_pods(&self, workload: &Workload) -> Result<(u32, Vec<Pod>), Error> {
        let Some(path) = path_of(workload) else { return Ok(Default::default()) };
        let Some(scale) = self.cluster().find::<Scale>(&format!("{path}/scale")).await? else {
            return Ok(Default::default());
        };
        let selector = scale.status.and_then(|status| status.selector).unwrap_or_default();
        let pods =
            self.cluster().list(&pods_in(&workload.namespace), &label_query(&selector)).await?;
        let wanted = scale.spec.and_then(|spec| spec.replicas?.try_into().ok());
        Ok((wanted.unwrap_or(0), pods))
    }

    /// A custom kind wants as many pods as it had, unless it is seen to be deleted or scaled down.
    async fn custom_pods(&self, workload: &Workload) -> Result<(u32, Vec<Pod>), Error> {
        let Workload { kind, namespace, name, api_version, pods: had, .. } = workload;
        if !names::is_dns_name(namespace) {
            return Ok(Default::default());
        }
        let cluster = self.cluster();
        let mut pods: Vec<Pod> = cluster.list(&pods_in(namespace), "").await?;
        pods.retain(|pod| {
            let is_own =
                watched_owner(pod).is_some_and(|owner| (&owner.kind, &owner.name) == (kind, name));
            is_own && !pod.is_terminating()
        });
        let has = pods.len() as u32;
        if has >= *had {
            return Ok((has, pods));
        }
        let query = ObjectQuery {
            api_version: api_version.clone(),
            kind: kind.clone(),
            namespace: Some(namespace.clone()),
            name: Some(name.clone()),
            ..ObjectQuery::default()
        };
        let stated = match cluster.objects(&query).await {
            Ok(found) => found.first().map_or(Some(0), |owner| {
                owner["spec"]["replicas"].as_u64().or(owner["spec"]["instances"].as_u64())
            }),
            Err(error) if error.is_transient() => return Err(error),
            Err(_) => None,
        };
        let wanted =
            stated.and_then(|count| u32::try_from(count).ok()).unwrap_or(*had).clamp(has, *had);
        Ok((wanted, pods))
    }

    /// How many of these pods claim a local volume that was given up, and that no node will have.
    async fn stranded(&self, waiting: &[&Pod], accepted: &Accepted) -> Result<u32, Error> {
        let is_given_up = |claim: &String| {
            accepted
                .covers(&LossKind::DeleteLocalVolumes.of(format!("PersistentVolumeClaim {claim}")))
        };
        if !waiting.iter().flat_map(|pod| pod.lasting_claims()).any(|claim| is_given_up(&claim)) {
            return Ok(0);
        }
        let volumes: Vec<Volume> = self.cluster().list_all().await?;
        let lost: BTreeSet<String> = self.read(|snapshot| {
            let stays = |name: &String| {
                snapshot.machines.get(name).is_none_or(|machine| !machine.is_going())
            };
            let is_lost = |volume: &&Volume| {
                let mut staying = snapshot.nodes.values().filter(|node| stays(&node.name));
                !staying.any(|node| {
                    volume.node_terms().iter().any(|term| term.matches(&node.name, &node.labels))
                })
            };
            let local =
                volumes.iter().filter(|volume| volume.is_bound() && volume.holds_local_data());
            let given_up =
                local.filter(|volume| volume.claim().is_some_and(|claim| is_given_up(&claim)));
            given_up.filter(is_lost).filter_map(Volume::claim).collect()
        });
        let is_stranded = |pod: &&&Pod| pod.lasting_claims().any(|claim| lost.contains(&claim));
        Ok(waiting.iter().filter(is_stranded).count() as u32)
    }
}
