//! Emptying a cordoned node, with kubectl's rules, driven by watches.

mod deployment;
mod evict;
pub(crate) mod filter;
mod holdout;
mod jobs;
mod peers;
mod replicas;
mod restore;
mod stored;
mod surge;
mod taint;
mod turns;
mod volumes;

use std::collections::BTreeSet;
use std::time::Duration;

use itertools::Itertools;
use poolkeeper_model::workloads::Ending;
use poolkeeper_model::{Accepted, Failure, Finding, Node, Readiness, Reporter, names};
use tokio::time::Instant;

use self::evict::Reach;
use self::filter::{Fate, Filter};
pub use self::replicas::{Healing, STORAGE_PATIENCE};
use crate::budgets::Budget;
use crate::pods::Pod;
use crate::{Error, Store};

/// How long a drain may make no progress.
const PATIENCE: Duration = Duration::from_mins(5);
/// The limit where waiting is unlikely to help: every pod is healthy, a budget still refuses, and
/// no operator is known to lift it.
const SHORT_PATIENCE: Duration = Duration::from_secs(20);

pub struct Drain<'a> {
    pub store: &'a Store,
    pub node: &'a str,
    /// The nodes of its pool that the same run is to take away too.
    pub others: BTreeSet<String>,
    pub accepted: Accepted,
    pub ending: Ending,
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
        let staying = self.empty(reporter).await;
        self.end_surges().await?;
        self.await_volumes(&staying?, reporter).await
    }

    /// Returns the pods that stay.
    async fn empty(&self, reporter: &dyn Reporter) -> Result<Vec<Pod>, Failure> {
        if self.ending == Ending::Kept {
            return self.evict_all(Reach::All, Vec::new(), reporter).await;
        }
        let (pods, systems) =
            tokio::try_join!(self.live_pods(), self.store.cluster().storage_systems())?;
        let copies = self.copies(&systems.longhorn);
        let lost =
            [self.data_at_stake(&pods, &systems).await?, copies.stuck_last_copies()].concat();
        let mut objections = lost.iter().map(|stored| stored.finding(false)).collect();
        if copies.has_any() {
            // Longhorn reads the copies through its own pod on the node, which therefore goes last.
            self.evict_all(Reach::Clients, std::mem::take(&mut objections), reporter).await?;
            self.move_copies(reporter).await?;
        }
        self.evict_all(Reach::All, objections, reporter).await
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
        let may_stay = pods.iter().any(|pod| filter::may_return(pod) || pod.is_per_node());
        let budgets = if may_stay { cluster.list_all::<Budget>().await? } else { Vec::new() };
        let mut filter = Filter::default();
        filter.look_up(cluster, pods.iter()).await?;
        let stays = |pod: &&Pod| {
            matches!(filter.fate(pod, node.as_ref(), cluster.now(), &self.accepted), Fate::Stay)
                || filter.goes_with_node(pod, node.as_ref(), budgets.iter(), &self.accepted)
        };
        let (staying, left): (Vec<&Pod>, Vec<&Pod>) = pods.iter().partition(stays);
        if !left.is_empty() {
            let left: Vec<String> = left.iter().map(|pod| pod.metadata.full_name()).collect();
            return Ok(Some(format!("it has pods again: {}", names::some_of(&left, 3))));
        }
        if let Some(stored) = self.losses_now(&pods).await?.first() {
            return Ok(Some(format!("it holds data ({})", stored.loss().object)));
        }
        self.volume_objection(node.as_ref(), &staying).await
    }

    async fn live_pods(&self) -> Result<Vec<Pod>, Error> {
        self.store.cluster().pods_on(self.node).await
    }

    fn watched_node(&self) -> Option<std::sync::Arc<Node>> {
        self.store.read(|snapshot| snapshot.nodes.get(self.node).cloned())
    }

    /// When to give up, counting from the last progress.
    fn limit(&self, progress: Instant, default: Duration) -> Instant {
        let limit = progress + self.patience.unwrap_or(default);
        self.deadline.map_or(limit, |deadline| deadline.min(limit))
    }
}

/// No kubelet will ever confirm that a pod has stopped or a volume is unmounted.
pub fn is_dead(node: Option<&Node>) -> bool {
    node.is_none_or(|node| node.readiness == Readiness::Unreachable)
}

fn some_objects(findings: &[Finding]) -> String {
    names::some_of(&findings.iter().map(|finding| &finding.object).dedup().collect_vec(), 3)
}

pub fn blocked(mut findings: Vec<Finding>) -> Failure {
    const MOST_FINDINGS: usize = 100;
    findings.sort();
    findings.dedup();
    let message = format!("held up by {}; the node stays cordoned", some_objects(&findings));
    findings.truncate(MOST_FINDINGS);
    Failure { findings, ..Failure::blocked(message) }
}
