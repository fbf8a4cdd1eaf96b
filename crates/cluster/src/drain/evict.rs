//! Evicting a node's pods, and waiting for them to go.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt, TryFutureExt};
use poolkeeper_model::{Failure, Finding, FindingKind, Node, Reporter};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::Instant;

use super::filter::{Fate, Filter};
use super::holdout::{Answer, Holdout, Refusal, describe, is_budgets_answer, is_ending, ration};
use super::surge::Surges;
use super::turns::Queue;
use super::{Drain, blocked, is_dead};
use crate::Error;
use crate::budgets::Budget;
use crate::pods::Pod;
use crate::watch::{Kind, Mirror};

/// How soon the node's own state and the clock are looked at again.
const TICK: Duration = Duration::from_secs(1);
const PARALLEL_EVICTIONS: usize = 16;
/// How many replacements of one controller's pods are evicted before it counts as a loop.
const MOST_RETURNS: usize = 3;

impl Drain<'_> {
    /// Returns the pods that stay. If any pod may not go, or there are `objections`, none is evicted.
    pub(super) async fn evict_all(
        &self,
        mut objections: Vec<Finding>,
        reporter: &dyn Reporter,
    ) -> Result<Vec<Pod>, Failure> {
        let cluster = self.store.cluster();
        let on_node = Some(format!("spec.nodeName={}", self.node));
        let (mut pods, mut budgets) = tokio::try_join!(
            Mirror::<Pod>::open(cluster, Pod::PATH, on_node),
            Mirror::<Budget>::open(cluster, Budget::PATH, None)
        )?;
        let original: HashSet<String> = pods.iter().map(|pod| pod.metadata.uid.clone()).collect();
        let mut filter = Filter::new(self.losses);
        let mut answers: HashMap<String, Answer> = HashMap::new();
        let mut returns: HashMap<String, HashSet<String>> = HashMap::new();
        let mut queues: HashMap<String, Arc<Queue>> = HashMap::new();
        let (mut fewest, mut progress, mut hope) = (usize::MAX, Instant::now(), Instant::now());
        let surging = self.surging_uid().filter(|_| !self.losses.ignore_budgets);
        let mut surges = Surges::resume(cluster, self.node, surging).await?;
        let mut has_left_balancers = false;

        loop {
            surges.tend(pods.iter()).await?;
            filter.look_up_daemon_sets(cluster, pods.iter()).await?;
            let node = self.watched_node();
            if node.as_ref().is_some_and(|node| !node.unschedulable) {
                return Err(Failure::try_later("someone has uncordoned it"));
            }
            let (mut staying, mut holdouts) = (Vec::new(), Vec::new());
            for pod in pods.iter() {
                let newcomer = !original.contains(&pod.metadata.uid);
                match filter.fate(pod, node.as_deref(), cluster.now()) {
                    Fate::Stay => staying.push(pod),
                    _ if newcomer && filter.goes_with_node(pod, budgets.iter()) => {
                        staying.push(pod)
                    }
                    Fate::Refuse(findings) => objections.extend(findings),
                    Fate::Await | Fate::Evict => {
                        objections
                            .extend(newcomer.then(|| count_return(&mut returns, pod)).flatten());
                        let budgets: Vec<_> = budgets.iter().filter(|b| b.covers(pod)).collect();
                        let queue = budgets.first().map(|budget| {
                            let entry = queues.entry(budget.metadata.uid.clone());
                            entry.or_insert_with_key(|uid| Queue::of(uid)).clone()
                        });
                        let refusal = match answers.get(&pod.metadata.uid) {
                            Some(Answer::Refused(refusal)) if !is_ending(pod) => Some(refusal),
                            _ => None,
                        };
                        let awaits = surges.awaited_by(pod);
                        holdouts.push(Holdout { pod, budgets, queue, refusal, awaits });
                    }
                }
            }
            if !objections.is_empty() {
                return Err(blocked(objections));
            }
            if !std::mem::replace(&mut has_left_balancers, true)
                && let Some(node) = &node
            {
                self.store.edit_node(node, Node::leave_load_balancers).await?;
            }
            if holdouts.is_empty() {
                return Ok(staying.into_iter().cloned().collect());
            }

            if holdouts.len() < fewest {
                (fewest, progress) = (holdouts.len(), Instant::now());
            }
            // The others may need DNS or a storage driver until they have shut down.
            if !holdouts.iter().all(|holdout| holdout.pod.is_critical()) {
                holdouts.retain(|holdout| !holdout.pod.is_critical());
            }
            let refused: Vec<_> =
                holdouts.iter().filter_map(Holdout::refused_by_one_budget).collect();
            if surges.start(refused).await {
                progress = Instant::now();
                continue;
            }
            // Waiting behind other nodes under the same budget is not being stuck.
            let turns = holdouts.iter().filter_map(|h| h.queue.as_ref()?.last_eviction());
            progress = turns.fold(progress, Instant::max);
            // A pod may take its whole grace period, however long that is.
            let grace_ends =
                holdouts.iter().filter_map(|h| h.pod.metadata.deletion_timestamp).max();
            if grace_ends.is_some_and(|end| end > cluster.now()) {
                progress = Instant::now();
            }
            if !holdouts.iter().all(Holdout::is_hopeless) {
                hope = Instant::now();
            }
            let limit = self.limit(progress, false).min(self.limit(hope, true));
            let mut due: Vec<&Holdout> = holdouts.iter().filter(|h| h.is_due(&answers)).collect();
            let all_asked = due.iter().all(|holdout| holdout.refusal.is_some());
            if all_asked && (Instant::now() >= limit || holdouts.iter().all(Holdout::is_overlapped))
            {
                let explain = |h: &Holdout| h.finding(surges.reason_against(h.pod), cluster.now());
                return Err(blocked(holdouts.iter().map(explain).collect()));
            }
            reporter.progress(&describe(&holdouts));

            if due.is_empty() {
                tokio::select! {
                    () = pods.changed() => {}
                    () = budgets.changed() => {}
                    () = surges.changed() => {}
                    () = tokio::time::sleep_until(limit.min(Instant::now() + TICK)) => {}
                }
                continue;
            }
            let passed = ration(&mut due);
            let dead = is_dead(node.as_deref());
            let evictions: Vec<_> =
                due.into_iter().map(|holdout| self.evict(holdout, dead)).collect();
            let new: Vec<_> = futures::stream::iter(evictions)
                .buffer_unordered(PARALLEL_EVICTIONS)
                .collect()
                .await;
            if new.iter().any(|(_, answer)| matches!(answer, Answer::Accepted)) {
                progress = Instant::now();
            }
            answers.extend(new);
            for (uid, version) in passed {
                if let Some(Answer::Refused(refusal)) = answers.get_mut(&uid) {
                    refusal.budget_version = Some(version);
                }
            }
            // After a slow round some retry is always due, and the watches would never be read.
            _ = (pods.changed().now_or_never(), budgets.changed().now_or_never());
            surges.changed().now_or_never();
        }
    }

    async fn evict(&self, holdout: &Holdout<'_>, dead: bool) -> (String, Answer) {
        let (cluster, pod) = (self.store.cluster(), holdout.pod);
        // The UID keeps a retry from hitting a new pod of the same name.
        let mut options = json!({"preconditions": {"uid": pod.metadata.uid}});
        if dead {
            options["gracePeriodSeconds"] = 1.into();
        }
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.metadata.name, "namespace": pod.metadata.namespace},
            "deleteOptions": options,
        });
        let path = format!("{}/eviction", pod.path());
        let request =
            cluster.send::<IgnoredAny>(http::Method::POST, &path, Some(&eviction)).map_ok(drop);
        let mut result = match &holdout.queue {
            Some(queue) => queue.in_turn(request).await,
            None => request.await,
        };
        let by_budget = |error: &Error| !holdout.budgets.is_empty() && is_budgets_answer(error);
        if self.losses.ignore_budgets && result.as_ref().is_err_and(by_budget) {
            result = cluster.delete(&pod.path(), options).await;
        }
        let answer = match result {
            Err(error) if error.code() != Some(404) => Answer::Refused(Refusal {
                at: Instant::now(),
                budget_version: holdout
                    .budgets
                    .first()
                    .map(|b| b.metadata.resource_version.clone()),
                error,
            }),
            _ => Answer::Accepted,
        };
        (pod.metadata.uid.clone(), answer)
    }
}

fn count_return(returns: &mut HashMap<String, HashSet<String>>, pod: &Pod) -> Option<Finding> {
    let owner = pod.controller()?;
    let seen = returns.entry(owner.uid.clone()).or_default();
    seen.insert(pod.metadata.uid.clone());
    (seen.len() > MOST_RETURNS).then(|| {
        let text = format!(
            "{} {} keeps putting pods on {} although it is cordoned; take away their nodeName, or \
             their toleration of node.kubernetes.io/unschedulable",
            owner.kind, owner.name, pod.spec.node_name
        );
        Finding::blocker(FindingKind::PodStuck, pod.metadata.full_name(), text)
    })
}
