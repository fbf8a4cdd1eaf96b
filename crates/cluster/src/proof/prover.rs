//! Runs all the checks side by side, until they pass or the time is up.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Event;
use poolkeeper_model::{Failure, Node, Readiness};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep_until};

use super::daemons::{self, DaemonSet};
use super::dns::Dns;
use super::drivers::{self, Drivers};
use super::probing::{Probed, Probing};
use super::recent::Recent;
use super::{Check, Expected, Settings, node};
use crate::pods::Pod;
use crate::watch::{Kind, Mirror};
use crate::{Cluster, Error};

/// Bounds the watches that a large batch of proofs holds open.
const AT_ONCE: usize = 64;
/// For what is not watched, such as the drivers and the other nodes' pods.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// The node under proof, as its caller follows it.
pub trait Candidate: Sync {
    /// The Node as it is now.
    fn node(&self) -> impl Future<Output = Result<Arc<Node>, Failure>> + Send;

    /// Returns once the Node is no longer as it was seen.
    fn changed(&self, seen: &Arc<Node>) -> impl Future<Output = ()> + Send;

    fn waiting(&self, what_for: &str);

    /// Whether what fails is given time to pass.
    fn is_awaited(&self) -> bool;
}

pub struct Prover {
    pub(super) cluster: Cluster,
    pub settings: Settings,
    turns: Semaphore,
    daemon_sets: Recent<Vec<DaemonSet>>,
    dns: Recent<Dns>,
    peers_pods: Recent<Vec<Pod>>,
    peers_drivers: Recent<Drivers>,
}

impl Prover {
    pub fn new(cluster: &Cluster, settings: Settings) -> Self {
        Self {
            cluster: cluster.clone(),
            settings,
            turns: Semaphore::new(AT_ONCE),
            daemon_sets: Recent::default(),
            dns: Recent::default(),
            peers_pods: Recent::default(),
            peers_drivers: Recent::default(),
        }
    }

    pub(super) async fn dns(&self) -> Result<Arc<Dns>, Error> {
        self.dns.get("", self.cluster.dns()).await
    }

    /// Every check, passed or not. Its probe pods are removed whatever the outcome.
    pub async fn prove(
        &self,
        candidate: &impl Candidate,
        expected: &Expected,
    ) -> Result<Vec<Check>, Failure> {
        // Before the wait for a turn, so that the candidate can let its DaemonSets in.
        let node = candidate.node().await?;
        let _turn = self.turns.acquire().await;
        // A proven node may be verified by several people at once.
        let proof = if candidate.is_awaited() { node.uid.clone() } else { crate::random_text(10) };
        let (due, probed) = (watch::Sender::default(), watch::Sender::default());
        let probing = Probing {
            cluster: &self.cluster,
            settings: &self.settings,
            dns: &self.dns,
            proof: &proof,
            peers: &expected.peers,
            is_awaited: candidate.is_awaited(),
            due: &due,
            found: &probed,
        };
        let checks = tokio::select! {
            checks = self.follow(candidate, expected, &node.name, &due, probed.subscribe()) => checks,
            failure = probing.run() => Err(failure),
        };
        let removed = self.cluster.remove_probes(&self.settings, Some(&proof)).await;
        let checks = checks?;
        removed?;
        Ok(checks)
    }

    async fn follow(
        &self,
        candidate: &impl Candidate,
        expected: &Expected,
        name: &str,
        due: &watch::Sender<Option<Arc<Node>>>,
        mut probed: watch::Receiver<Probed>,
    ) -> Result<Vec<Check>, Failure> {
        let Settings { timeout, max_wait, .. } = self.settings;
        let (began, only) = (Instant::now(), Some(format!("spec.nodeName={name}")));
        let (mut deadline, last_deadline) = (began + timeout.0, began + timeout.max(max_wait).0);
        let mut mirror = Mirror::<Pod>::open(&self.cluster, Pod::PATH, only).await?;
        loop {
            let node = candidate.node().await?;
            let is_ready = node.readiness == Readiness::Ready;
            let pods: Vec<&Pod> = mirror.iter().filter(|pod| pod.is_daemon()).collect();
            let mut checks = node::examine(&node, expected);
            let add_ons = self.compare_add_ons(&node, &pods, expected).await?;
            // A pod that comes before the network add-on fails, and is tried again only much later.
            let on_host = Vec::from_iter(pods.iter().filter(|pod| pod.spec.host_network));
            let has_network = (add_ons[0].passed && !add_ons[0].pending)
                || Instant::now() >= began + timeout.0 / 2
                || !candidate.is_awaited()
                || (!on_host.is_empty() && on_host.iter().all(|pod| pod.is_serving()));
            if is_ready && has_network && due.borrow().is_none() {
                due.send_replace(Some(node.clone()));
            }
            checks.extend(add_ons);

            let found = probed.borrow_and_update().clone();
            // What waits for a broken network only seems to be starting.
            let is_starting = |pod: &&Pod| pod.is_starting(self.cluster.now());
            let has_progress = pods.iter().any(is_starting)
                || (Instant::now() >= deadline && self.any_is_pulling(&pods).await);
            if has_progress && !found.blames_network && candidate.is_awaited() {
                deadline = last_deadline.min(Instant::now() + timeout.0);
            }
            let is_overdue = Instant::now() >= deadline;
            let failed = checks.iter().chain(&found.checks).find(|check| !check.passed).cloned();
            let pending = checks.iter().find(|check| check.pending).cloned();
            let is_over = match candidate.is_awaited() {
                true if failed.is_none() => found.is_complete && pending.is_none(),
                true => checks.iter().chain(&found.checks).any(|check| check.settled),
                false => found.is_complete || !is_ready,
            };
            if is_over || is_overdue {
                let is_explained = failed.is_some() && (is_over || due.borrow().is_none());
                checks.extend(found.concluded(is_explained));
                return Ok(checks);
            }
            candidate.waiting(&match failed.or(pending) {
                None => "running a probe pod".into(),
                Some(check) if check.name == "ready" => "waiting for Ready".into(),
                Some(check) => format!("waiting: {}", check.detail),
            });
            tokio::select! {
                () = candidate.changed(&node) => {}
                () = mirror.changed() => {}
                _ = probed.changed() => {}
                () = sleep_until(deadline.min(Instant::now() + LOOK_AGAIN_AFTER)) => {}
            }
        }
    }

    async fn any_is_pulling(&self, pods: &[&Pod]) -> bool {
        let is_pull = |event: Event| event.reason.as_deref() == Some("Pulling");
        for pod in pods {
            let may_pull = !pod.is_serving() && pod.unpullable_image().is_none();
            if may_pull && self.cluster.last_event(pod).await.is_some_and(is_pull) {
                return true;
            }
        }
        false
    }

    /// The checks of its DaemonSets and of its CSI drivers.
    async fn compare_add_ons(
        &self,
        node: &Node,
        pods: &[&Pod],
        expected: &Expected,
    ) -> Result<[Check; 2], Error> {
        let (cluster, peers) = (&self.cluster, &expected.peers.nodes);
        let or_unchecked = |name, result: Result<Check, Error>| match result {
            Err(error) if error.code() == Some(403) => {
                Ok(Check::not_checked(name, error.to_string()))
            }
            other => other,
        };
        let sets = || self.daemon_sets.get("", cluster.daemon_sets());
        let of_daemons = async {
            let sets = sets().await?;
            let wanted: Vec<&DaemonSet> = sets.iter().filter(|set| set.runs_on(node)).collect();
            let is_whole = wanted.iter().all(|set| set.is_ready_among(pods.iter().copied()));
            let mut theirs = Vec::new();
            for peer in if is_whole { &[][..] } else { peers } {
                theirs.push(self.peers_pods.get(&peer.name, cluster.pods_on(&peer.name)).await?);
            }
            Ok(daemons::judge(&wanted, pods, &theirs))
        };
        let of_drivers = async {
            let mut theirs = Vec::new();
            for peer in peers {
                let drivers = cluster.drivers_on(&peer.name);
                theirs.push(self.peers_drivers.get(&peer.name, drivers).await?);
            }
            let wanted = drivers::wanted(node, &sets().await?, &theirs);
            let own = match wanted.is_empty() {
                true => Drivers::new(),
                false => cluster.drivers_on(&node.name).await?,
            };
            Ok(drivers::judge(&wanted, &own))
        };
        let (of_daemons, of_drivers) = tokio::join!(of_daemons, of_drivers);
        Ok([or_unchecked(daemons::NAME, of_daemons)?, or_unchecked(drivers::NAME, of_drivers)?])
    }
}
