//! Giving a Deployment's only replica a second, so that its budget lets it leave the node.

use std::collections::HashMap;

use futures::future::{join_all, select_all};
use poolkeeper_model::keys;
use serde_json::json;
use tokio::time::Instant;

use super::deployment::{Deployment, is_active};
use crate::budgets::Budget;
use crate::pods::Pod;
use crate::watch::Mirror;
use crate::{Cluster, Error};

/// The surges of one drain.
pub(super) struct Surges<'a> {
    cluster: &'a Cluster,
    node: &'a str,
    /// `None` if the pool does not allow surges.
    node_uid: Option<String>,
    /// This map and the next are keyed by the UID of the pod that is to be evicted.
    going: HashMap<String, Surge>,
    declined: HashMap<String, Declined>,
}

struct Surge {
    deployment: Deployment,
    watch: Mirror<Deployment>,
    /// The UID of the second pod, once that has been available on another node.
    successor: Option<String>,
    /// The second pod is available now, so the first may be evicted.
    first_may_go: bool,
}

struct Declined {
    /// It is considered again only after a later refusal. `None` means never.
    at: Option<Instant>,
    /// `None` for a pod that is no Deployment's only replica.
    reason: Option<String>,
}

/// A pod whose only budget has refused its eviction.
pub(super) struct Refused<'a> {
    pub pod: &'a Pod,
    pub budget: &'a Budget,
    pub at: Instant,
}

enum Start {
    Begun(Box<Surge>),
    Declined(Option<String>),
}

impl<'a> Surges<'a> {
    /// Takes up those that a killed drain of this node began.
    pub async fn resume(
        cluster: &'a Cluster,
        node: &'a str,
        node_uid: Option<String>,
    ) -> Result<Self, Error> {
        let mut going = HashMap::new();
        if let Some(uid) = &node_uid {
            for deployment in cluster.surged(Some(uid)).await? {
                let pods = cluster.replicas_of(&deployment).await?;
                match pods.into_iter().find(|pod| pod.spec.node_name == node) {
                    Some(pod) if deployment.has_our_count() => {
                        going.insert(pod.metadata.uid, Surge::follow(cluster, deployment).await?);
                    }
                    _ => cluster.end_surge(&deployment, None).await?,
                }
            }
        }
        Ok(Self { cluster, node, node_uid, going, declined: HashMap::new() })
    }

    /// Starts a second replica for those that may have one, and says whether any did.
    pub async fn start(&mut self, mut refused: Vec<Refused<'_>>) -> bool {
        let Some(node_uid) = &self.node_uid else { return false };
        let is_news = |Refused { pod, budget, at }: &Refused| {
            let earlier = self.declined.get(&pod.metadata.uid);
            (budget.status.current_healthy <= 1 || budget.never_allows())
                && !self.going.contains_key(&pod.metadata.uid)
                && earlier.is_none_or(|earlier| earlier.at.is_some_and(|then| then < *at))
        };
        refused.retain(is_news);
        let starts = refused.iter().map(|refusal| start(self.cluster, node_uid, refusal));
        let (starts, before) = (join_all(starts).await, self.going.len());
        for (refused, start) in refused.iter().zip(starts) {
            let uid = refused.pod.metadata.uid.clone();
            match start.unwrap_or_else(|error| Start::Declined(Some(error.to_string()))) {
                Start::Begun(surge) => {
                    self.declined.remove(&uid);
                    self.going.insert(uid, *surge);
                }
                Start::Declined(reason) => {
                    self.declined.insert(uid, Declined { at: Some(Instant::now()), reason });
                }
            }
        }
        self.going.len() > before
    }

    /// Notes which second replicas are available, and ends the surges that are over.
    pub async fn refresh(
        &mut self,
        on_node: impl Iterator<Item = &Pod> + Clone,
    ) -> Result<(), Error> {
        let (cluster, mut over) = (self.cluster, Vec::new());
        for (uid, surge) in &mut self.going {
            let first = on_node.clone().find(|pod| pod.metadata.uid == *uid && is_active(pod));
            let live = surge.watch.iter().find(|live| live.has_our_count());
            let (Some(first), Some(live)) = (first, live) else {
                if first.is_some() {
                    // Someone else has changed the count, and raising it again would undo their
                    // change.
                    let reason = Some("someone else has set its Deployment's replicas".into());
                    self.declined.insert(uid.clone(), Declined { at: None, reason });
                }
                over.push(uid.clone());
                continue;
            };
            // Available is more than Ready where the Deployment has minReadySeconds.
            if live.status.available_replicas <= usize::from(first.is_serving()) {
                surge.first_may_go = false;
            } else if !surge.first_may_go {
                let mut pods = cluster.replicas_of(live).await?.into_iter();
                let second = pods.find(|pod| pod.is_serving() && pod.spec.node_name != self.node);
                surge.successor = second.map(|pod| pod.metadata.uid);
                surge.first_may_go = surge.successor.is_some();
            }
        }
        let over = over.iter().filter_map(|uid| self.going.remove(uid));
        join_all(over.map(|surge| surge.end(cluster))).await.into_iter().collect()
    }

    /// The Deployment whose second replica this pod must wait for.
    pub fn awaited_by(&self, pod: &Pod) -> Option<String> {
        let surge = self.going.get(&pod.metadata.uid).filter(|surge| !surge.first_may_go);
        surge.map(|surge| surge.deployment.full_name())
    }

    pub fn reason_against(&self, pod: &Pod) -> Option<String> {
        self.declined.get(&pod.metadata.uid)?.reason.clone()
    }

    /// Waits for a change to a surged Deployment. Safe to cancel.
    pub async fn changed(&mut self) {
        if self.going.is_empty() {
            return std::future::pending().await;
        }
        select_all(self.going.values_mut().map(|surge| Box::pin(surge.watch.changed()))).await;
    }
}

impl Surge {
    async fn follow(cluster: &Cluster, deployment: Deployment) -> Result<Self, Error> {
        let named = Some(format!("metadata.name={}", deployment.metadata.name));
        let watch = Mirror::open(cluster, &deployment.collection(), named).await?;
        Ok(Self { deployment, watch, successor: None, first_may_go: false })
    }

    async fn end(self, cluster: &Cluster) -> Result<(), Error> {
        cluster.end_surge(&self.deployment, self.successor.as_deref()).await
    }
}

async fn start(cluster: &Cluster, node_uid: &str, refused: &Refused<'_>) -> Result<Start, Error> {
    let Some(mut deployment) = cluster.deployment_of(refused.pod).await? else {
        return Ok(Start::Declined(None));
    };
    match deployment.surged_for() {
        // The answer to an earlier try was lost.
        Some(uid) if uid == node_uid => {}
        _ if deployment.spec.replicas != 1 => return Ok(Start::Declined(None)),
        Some(_) => {
            let reason = "the drain of another node has not finished with its Deployment";
            return Ok(Start::Declined(Some(reason.into())));
        }
        None => {
            let replica = cluster.lone_replica(refused.pod, &deployment, refused.budget).await?;
            if let Some(refusal) = replica.refusal() {
                return Ok(Start::Declined(Some(refusal.to_string())));
            }
            // One write, so that the count is never raised without the record of it.
            let label = json!({"labels": {keys::SURGED_FOR: node_uid}});
            let patch = json!({"metadata": label, "spec": {"replicas": 2}});
            deployment = cluster.patch_deployment(&deployment, patch).await?;
        }
    }
    Ok(Start::Begun(Surge::follow(cluster, deployment).await?.into()))
}
