//! Putting a surged Deployment back as it was. All that this needs is on the Deployment itself, so
//! anyone can take it up at any point.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::join_all;
use poolkeeper_model::{Action, Machine, keys};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::deployment::Deployment;
use crate::api::retry_on_conflict;
use crate::budgets::Budget;
use crate::error::if_found;
use crate::pods::Pod;
use crate::watch::Kind;
use crate::{Cluster, Error};

const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(50);
/// How long the controllers are given to catch up. One that is down reads afresh when it starts.
const CONTROLLER_LAG: Duration = Duration::from_secs(10);
/// For an eviction whose caller has just been stopped, and which may yet take effect.
const EVICTION_LAG: Duration = Duration::from_secs(1);
const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

impl Cluster {
    /// Puts back the Deployments that were surged for the Node with this UID, or for any.
    pub async fn end_surges(&self, node_uid: Option<&str>) -> Result<(), Error> {
        let surged = self.surged(node_uid).await?;
        let ending = surged.iter().map(|deployment| self.end_surge(deployment, None));
        join_all(ending).await.into_iter().collect()
    }

    /// The same for the drains of a run whose process has died.
    pub async fn end_surges_of_run(&self, run: &str) -> Result<(), Error> {
        for machine in self.records::<Machine>().await? {
            let work = machine.status.work.as_ref();
            if work.is_some_and(|work| work.action == Action::Drain && work.run == run)
                && let Some(node) = self.node(machine.name()).await?
            {
                self.end_surges(Some(&node.uid)).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn surged(&self, node_uid: Option<&str>) -> Result<Vec<Deployment>, Error> {
        let value = node_uid.map(|uid| format!("%3D{uid}")).unwrap_or_default();
        self.list(Deployment::PATH, &format!("labelSelector={}{value}", keys::SURGED_FOR)).await
    }

    /// `successor` is the UID of the second pod, where the first is known to have gone. The label
    /// goes last, so that it outlives a crash at any earlier point.
    pub(super) async fn end_surge(
        &self,
        surged: &Deployment,
        successor: Option<&str>,
    ) -> Result<(), Error> {
        self.lower_count(surged, successor).await?;
        let began = Instant::now();
        let unmark = |_| async move {
            while let Some((live, pods)) = self.still_surged(surged).await? {
                if began.elapsed() < CONTROLLER_LAG && self.counts_a_spare(&live, &pods).await? {
                    sleep(LOOK_AGAIN_AFTER).await;
                } else {
                    if_found(self.patch_deployment(&live, live.unmark_patch()).await)?;
                    break;
                }
            }
            Ok(())
        };
        retry_on_conflict(unmark).await
    }

    async fn lower_count(&self, surged: &Deployment, successor: Option<&str>) -> Result<(), Error> {
        let (began, eviction_may_land) = (Instant::now(), &AtomicBool::new(successor.is_none()));
        let lower = |_| async move {
            while let Some((live, pods)) = self.still_surged(surged).await?
                && live.has_our_count()
            {
                let serving = pods.iter().filter(|pod| pod.is_serving()).count();
                if began.elapsed() < CONTROLLER_LAG && live.status.replicas > pods.len() {
                    // A ReplicaSet that has not heard of the eviction would delete the second pod too.
                    sleep(LOOK_AGAIN_AFTER).await;
                } else if serving > 1 && eviction_may_land.swap(false, Ordering::Relaxed) {
                    sleep(EVICTION_LAG).await;
                } else {
                    self.mark_spares_for_deletion(pods, successor).await;
                    if_found(self.patch_deployment(&live, json!({"spec": {"replicas": 1}})).await)?;
                    break;
                }
            }
            Ok(())
        };
        retry_on_conflict(lower).await
    }

    /// The Deployment and then its pods, afresh, unless someone else has finished putting it back.
    async fn still_surged(
        &self,
        known: &Deployment,
    ) -> Result<Option<(Deployment, Vec<Pod>)>, Error> {
        let live = self.find::<Deployment>(&known.path()).await?;
        let Some(live) = live.filter(|live| live.surged_for() == known.surged_for()) else {
            return Ok(None);
        };
        let pods = self.replicas_of(&live).await?;
        Ok(Some((live, pods)))
    }

    /// Until its budget has stopped counting the spare pod, it would let the only other be evicted.
    async fn counts_a_spare(&self, deployment: &Deployment, pods: &[Pod]) -> Result<bool, Error> {
        if deployment.spec.replicas > 1 {
            return Ok(false);
        } else if pods.len() > deployment.spec.replicas {
            return Ok(true);
        }
        let namespace = deployment.namespace();
        let path = format!("/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets");
        let budgets: Vec<Budget> = self.list(&path, "").await?;
        let mut with_a_spare = budgets.iter().filter(|budget| budget.status.current_healthy > 1);
        Ok(with_a_spare.any(|budget| pods.iter().any(|pod| budget.covers(pod))))
    }

    /// Gives the spare pods a low deletion cost, so that the ReplicaSet deletes those. Even without
    /// that it keeps a Ready pod, so a failure here does no harm.
    async fn mark_spares_for_deletion(&self, mut pods: Vec<Pod>, successor: Option<&str>) {
        pods.sort_by_key(|pod| {
            let is_successor = Some(pod.metadata.uid.as_str()) == successor;
            (!pod.is_serving(), !is_successor, pod.metadata.creation_timestamp)
        });
        let set_of = |pod: &Pod| pod.controller().map(|owner| owner.uid.clone());
        for spare in pods.iter().skip(1).filter(|spare| set_of(spare) == set_of(&pods[0])) {
            let note = json!({"metadata": {"annotations": {DELETION_COST: "-2147483647"}}});
            _ = self.patch::<IgnoredAny>(&spare.path(), &note).await;
        }
    }
}
