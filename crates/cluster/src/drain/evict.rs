//! Evicting a node's pods, and waiting for them to go.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt, TryFutureExt};
use poolkeeper_model::{Failure, Finding, FindingKind, Interval, Reporter, names};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::Instant;

use super::filter::{Fate, Filter};
use super::turns::Queue;
use super::{Drain, blocked, is_dead};
use crate::Error;
use crate::budgets::Budget;
use crate::pods::Pod;
use crate::watch::{Kind, Mirror};

/// For refusals that no watch reports the end of.
const RETRY_EVERY: Duration = Duration::from_secs(5);
/// How soon the node's own state and the clock are looked at again.
const TICK: Duration = Duration::from_secs(1);
const PARALLEL_EVICTIONS: usize = 16;
/// How many replacements of one controller's pods are evicted before it counts as a loop.
const MOST_RETURNS: usize = 3;

/// What the API server said to a pod's last eviction.
enum Answer {
    Accepted,
    Refused(Refusal),
}

struct Refusal {
    at: Instant,
    /// The version of the pod's budget then: a newer one is worth another try.
    budget_version: Option<String>,
    error: Error,
}

/// One pod that is still to go.
struct Holdout<'a> {
    pod: &'a Pod,
    budgets: Vec<&'a Budget>,
    /// Its first budget's.
    queue: Option<Arc<Queue>>,
    refusal: Option<&'a Refusal>,
}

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

        loop {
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
                        holdouts.push(Holdout { pod, budgets, queue, refusal });
                    }
                }
            }
            if !objections.is_empty() {
                return Err(blocked(objections));
            }
            if holdouts.is_empty() {
                return Ok(staying.into_iter().cloned().collect());
            }

            if holdouts.len() < fewest {
                (fewest, progress) = (holdouts.len(), Instant::now());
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
            let due: Vec<&Holdout> = holdouts.iter().filter(|h| h.is_due(&answers)).collect();
            let all_asked = due.iter().all(|holdout| holdout.refusal.is_some());
            if all_asked && (Instant::now() >= limit || holdouts.iter().all(Holdout::is_overlapped))
            {
                return Err(blocked(holdouts.iter().map(|h| h.finding(cluster.now())).collect()));
            }
            reporter.progress(&describe(&holdouts));

            if due.is_empty() {
                tokio::select! {
                    () = pods.changed() => {}
                    () = budgets.changed() => {}
                    () = tokio::time::sleep_until(limit.min(Instant::now() + TICK)) => {}
                }
                continue;
            }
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
            // After a slow round some retry is always due, and the watches would never be read.
            _ = (pods.changed().now_or_never(), budgets.changed().now_or_never());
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

fn is_ending(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_some()
}

/// 429 is the usual no, 500 means several budgets, and 403 one that is overdrawn.
fn is_budgets_answer(error: &Error) -> bool {
    let text = error.to_string().to_lowercase();
    matches!(error.code(), Some(403 | 429 | 500))
        && text.contains("disruption")
        && text.contains("budget")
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

fn describe(holdouts: &[Holdout]) -> String {
    let left = format!("{} to go", names::count(holdouts.len(), "pod"));
    match holdouts.iter().find_map(Holdout::refusing_budget) {
        Some(budget) => format!("{left}, waiting for budget {}", budget.metadata.full_name()),
        None => left,
    }
}

impl Holdout<'_> {
    fn is_due(&self, answers: &HashMap<String, Answer>) -> bool {
        match answers.get(&self.pod.metadata.uid) {
            _ if is_ending(self.pod) => false,
            None => true,
            Some(Answer::Accepted) => false,
            Some(Answer::Refused(refusal)) => {
                let budget = self.budgets.first();
                let changed =
                    budget.map(|b| &b.metadata.resource_version) != refusal.budget_version.as_ref();
                refusal.at.elapsed() >= RETRY_EVERY
                    || (changed && budget.is_none_or(|b| b.allows_one()))
            }
        }
    }

    fn refusing_budget(&self) -> Option<&Budget> {
        self.budgets
            .first()
            .copied()
            .filter(|_| self.refusal.is_some_and(|r| is_budgets_answer(&r.error)))
    }

    fn is_overlapped(&self) -> bool {
        self.budgets.len() > 1 && self.refusing_budget().is_some()
    }

    /// Nothing that is under way will let this pod go.
    fn is_hopeless(&self) -> bool {
        match self.refusing_budget() {
            Some(budget) => budget.never_allows() || self.is_overlapped(),
            None => self.refusal.is_some_and(|refusal| !refusal.error.is_passing()),
        }
    }

    fn finding(&self, now: jiff::Timestamp) -> Finding {
        let (pod, node) = (self.pod.metadata.full_name(), &self.pod.spec.node_name);
        let (kind, text) = match (self.refusing_budget(), self.refusal) {
            (Some(_), _) if self.is_overlapped() => {
                let mut names: Vec<_> =
                    self.budgets.iter().map(|b| b.metadata.full_name()).collect();
                names.sort();
                let text = format!(
                    "it is under several budgets ({}), and Kubernetes evicts no such pod; narrow \
                     their selectors, or pass --ignore-budgets",
                    names.join(", ")
                );
                (FindingKind::OverlappingBudgets, text)
            }
            (Some(budget), _) => {
                let text = format!(
                    "budget {} does not let it leave {node}: {}, or pass --ignore-budgets",
                    budget.metadata.full_name(),
                    budget.why_it_refuses()
                );
                (FindingKind::BudgetBlocks, text)
            }
            (None, Some(refusal)) => (FindingKind::PodStuck, refusal.error.to_string()),
            (None, None) => {
                let overdue = self.pod.metadata.deletion_timestamp.filter(|end| *end < now);
                let text = match overdue.map(|end| Interval::between(end, now)) {
                    Some(late) => format!(
                        "it is still on {node}, {late} past its grace period; check its finalizers \
                         and that node's kubelet"
                    ),
                    None => format!("it is still shutting down on {node}; give it more time"),
                };
                (FindingKind::PodStuck, text)
            }
        };
        Finding::blocker(kind, pod, text)
    }
}
