//! Emptying a cordoned node, with kubectl's rules, driven by watches.

mod deployment;
mod evict;
pub(crate) mod filter;
mod holdout;
mod restore;
mod surge;
mod taint;
mod turns;
pub(crate) mod volumes;

use std::time::Duration;

use poolkeeper_model::{Failure, Finding, Losses, Node, Readiness, Reporter, names};
use tokio::time::Instant;

use self::filter::{Fate, Filter};
use crate::budgets::Budget;
use crate::pods::Pod;
use crate::watch::Kind;
use crate::{Error, Store};

/// How long a drain may make no progress.
const PATIENCE: Duration = Duration::from_mins(5);
/// The same where every pod is healthy and a budget still says no. Only an operator that reacts to
/// the cordon, by a switch-over say, can change that.
const SHORT_PATIENCE: Duration = Duration::from_secs(20);

pub struct Drain<'a> {
    pub store: &'a Store,
    pub node: &'a str,
    pub losses: Losses,
    /// The node is to be removed, so what is stored on it will be lost.
    pub removal: bool,
    /// A Deployment's only replica may be given a second, where its budget needs that.
    pub surge: bool,
    /// The pool's own limit on making no progress.
    pub patience: Option<Duration>,
    /// When to give up, progress or not.
    pub deadline: Option<Instant>,
}

impl Drain<'_> {
    /// Evicts the pods, and waits for them and their volumes to go. Being blocked is a failure whose
    /// findings name each pod, budget and volume.
    pub async fn run(&self, reporter: &dyn Reporter) -> Result<(), Failure> {
        let pinned = self.pinned_volumes().await?;
        let evicted = self.evict_all(pinned, reporter).await;
        self.end_surges().await?;
        self.await_volumes(&evicted?, reporter).await
    }

    /// Puts back the Deployments that a drain of this node has surged. A [`run`](Self::run) that is
    /// dropped leaves that to its caller.
    pub async fn end_surges(&self) -> Result<(), Error> {
        match self.surging_uid() {
            Some(uid) => self.store.cluster().end_surges(Some(&uid)).await,
            None => Ok(()),
        }
    }

    /// The Node's UID, if its pool allows surges.
    fn surging_uid(&self) -> Option<String> {
        self.watched_node().filter(|_| self.surge).map(|node| node.uid.clone())
    }

    /// Asks the API server itself, and says why the node may not be taken away after all.
    pub async fn objection(&self) -> Result<Option<String>, Error> {
        let cluster = self.store.cluster();
        let (node, pods) = tokio::try_join!(cluster.node(self.node), self.live_pods())?;
        if node.as_ref().is_some_and(|node| !node.unschedulable) {
            return Ok(Some("someone has uncordoned it".into()));
        }
        let budgets: Vec<Budget> = match pods.iter().any(filter::may_return) {
            true => cluster.list(Budget::PATH, "").await?,
            false => Vec::new(),
        };
        let mut filter = Filter::new(self.losses);
        filter.look_up_daemon_sets(cluster, pods.iter()).await?;
        let stays = |pod: &&Pod| {
            matches!(filter.fate(pod, node.as_ref(), cluster.now()), Fate::Stay)
                || filter.goes_with_node(pod, budgets.iter())
        };
        let (staying, left): (Vec<&Pod>, Vec<&Pod>) = pods.iter().partition(stays);
        if !left.is_empty() {
            let left: Vec<String> = left.iter().map(|pod| pod.metadata.full_name()).collect();
            return Ok(Some(format!("it has pods again: {}", names::some_of(&left, 3))));
        }
        self.volume_objection(node.as_ref(), &staying).await
    }

    async fn live_pods(&self) -> Result<Vec<Pod>, Error> {
        let selector = format!("fieldSelector=spec.nodeName%3D{}", self.node);
        self.store.cluster().list(Pod::PATH, &selector).await
    }

    fn watched_node(&self) -> Option<std::sync::Arc<Node>> {
        self.store.read(|snapshot| snapshot.nodes.get(self.node).cloned())
    }

    /// When to give up, counting from the last progress.
    fn limit(&self, progress: Instant, hopeless: bool) -> Instant {
        let default = if hopeless { SHORT_PATIENCE } else { PATIENCE };
        let limit = progress + self.patience.unwrap_or(default);
        self.deadline.map_or(limit, |deadline| deadline.min(limit))
    }
}

/// No kubelet will ever confirm that a pod has stopped or a volume is unmounted.
pub fn is_dead(node: Option<&Node>) -> bool {
    node.is_none_or(|node| node.readiness == Readiness::Unreachable)
}

fn blocked(mut findings: Vec<Finding>) -> Failure {
    const MOST_FINDINGS: usize = 100;
    findings.sort();
    let mut objects: Vec<&str> = findings.iter().map(|finding| finding.object.as_str()).collect();
    objects.dedup();
    let message = format!("held up by {}; the node stays cordoned", names::some_of(&objects, 3));
    findings.truncate(MOST_FINDINGS);
    Failure { findings, ..Failure::blocked(message) }
}
