//! Evicting a node's pods, and waiting for them to go.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt, TryFutureExt, stream};
use poolkeeper_model::workloads::{Cover, Manager, Stance};
use poolkeeper_model::{Failure, Finding, FindingKind, LossKind, MachineState, Node, Reporter};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::Instant;

use super::filter::{Fate, Filter};
use super::holdout::{
    Answer, Holdout, RETRY_EVERY, Refusal, describe, is_budgets_answer, limit_to_allowance,
};
use super::surge::Surges;
use super::turns::Queue;
use super::{Drain, PATIENCE, SHORT_PATIENCE, blocked, is_dead};
use crate::Error;
use crate::budgets::Budget;
use crate::managers::{Managers, evident_manager};
use crate::pods::Pod;
use crate::watch::{Kind, Mirror};

/// How soon the node's own state and the clock are looked at again.
const TICK: Duration = Duration::from_secs(1);
const PARALLEL_EVICTIONS: usize = 16;
/// How many replacements of one controller's pods are evicted before it counts as a loop.
const MOST_RETURNS: usize = 3;
/// How long an operator gets to move a pod before a budget that is to be ignored is broken.
const OPERATORS_CHANCE: Duration = Duration::from_mins(1);
/// How long a Job that cannot be retried is waited for, where the run has no time limit of its own.
const JOB_PATIENCE: Duration = Duration::from_mins(30);

/// Which pods are to go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    All,
    /// All but the per-node ones.
    Clients,
}

/// Who manages each budget that has mattered so far, by its UID.
type Managed = HashMap<String, Option<Manager>>;

impl Drain<'_> {
    /// Returns the pods that stay. If any pod may not go, or there are `objections`, none is evicted.
    pub(super) async fn evict_all(
        &self,
        reach: Reach,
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
        let mut filter = Filter::default();
        let (managers, mut managed) = (Managers::new(cluster), Managed::new());
        let mut recorded: HashSet<String> = HashSet::new();
        let mut answers: HashMap<String, Answer> = HashMap::new();
        let mut returns: HashMap<String, HashSet<String>> = HashMap::new();
        let mut queues: HashMap<String, Arc<Queue>> = HashMap::new();
        let (mut fewest, mut progress, mut last_hopeful) =
            (usize::MAX, Instant::now(), Instant::now());
        let mut surges = Surges::resume(cluster, self.node, self.surging_uid()).await?;
        let (mut has_left_balancers, mut look_at_peers) = (false, Instant::now());

        loop {
            surges.refresh(pods.iter()).await?;
            filter.look_up(cluster, pods.iter()).await?;
            for (pod, budget) in self.budgets_to_look_up(&pods, &budgets, &answers) {
                if let Entry::Vacant(unknown) = managed.entry(budget.metadata.uid.clone()) {
                    unknown.insert(managers.of(budget, pod).await?);
                }
            }
            let node = self.watched_node();
            if node.as_ref().is_some_and(|node| !node.unschedulable) {
                return Err(Failure::try_later("someone has uncordoned it"));
            }
            let (mut staying, mut holdouts) = (Vec::new(), Vec::new());
            for pod in pods.iter() {
                let newcomer = !original.contains(&pod.metadata.uid);
                let fate = filter.fate(pod, node.as_deref(), cluster.now(), &self.accepted);
                let is_per_node = pod.is_per_node();
                // A per-node pod that tolerates the cordon is a DaemonSet's in all but name.
                let stays = (newcomer || (is_per_node && pod.tolerates_cordon()))
                    && filter.goes_with_node(pod, node.as_deref(), budgets.iter(), &self.accepted);
                let running = match fate {
                    _ if stays || fate == Fate::Stay => {
                        staying.push(pod);
                        continue;
                    }
                    Fate::Refuse(findings) => {
                        objections.extend(findings);
                        continue;
                    }
                    _ if is_per_node && reach == Reach::Clients => continue,
                    Fate::Finish(finding) => Some(finding),
                    Fate::Stay | Fate::Await | Fate::Evict => None,
                };
                objections.extend(newcomer.then(|| count_return(&mut returns, pod)).flatten());
                let mut holdout = self.holdout(pod, &budgets, &managed, &mut queues);
                holdout.refusal = match answers.get(&pod.metadata.uid) {
                    Some(Answer::Refused(refusal)) if !pod.is_terminating() => Some(refusal),
                    _ => None,
                };
                let (awaits, is_on_dead_node) = (surges.awaited_by(pod), is_dead(node.as_deref()));
                holdouts.push(Holdout { running, awaits, is_on_dead_node, ..holdout });
            }
            if !objections.is_empty() {
                return Err(blocked(objections));
            }
            let unrecorded =
                holdouts.iter().filter(|holdout| recorded.insert(holdout.pod.metadata.uid.clone()));
            let unrecorded: Vec<&Pod> = unrecorded.map(|holdout| holdout.pod).collect();
            self.record_host_data(&unrecorded, reporter).await?;
            if !std::mem::replace(&mut has_left_balancers, true)
                && let Some(node) = &node
            {
                self.store.edit_node(node, Node::leave_load_balancers).await?;
            }
            if holdouts.is_empty() {
                return Ok(staying.into_iter().cloned().collect());
            }

            if holdouts.len() < fewest {
                fewest = holdouts.len();
                progress = Instant::now();
            }
            keep_next_to_evict(&mut holdouts);
            let refused: Vec<_> =
                holdouts.iter().filter_map(Holdout::refused_by_one_budget).collect();
            if surges.start(refused).await {
                progress = Instant::now();
                continue;
            }
            if !self.others.is_empty() && Instant::now() >= look_at_peers {
                for holdout in &holdouts {
                    let Some(budget) = holdout.awaited_budget() else { continue };
                    look_at_peers = Instant::now() + RETRY_EVERY;
                    if self.evict_a_peer(holdout.pod, budget).await? {
                        progress = Instant::now();
                    }
                }
            }
            // Waiting behind other nodes under the same budget is not being stuck.
            let turns =
                holdouts.iter().filter_map(|holdout| holdout.queue.as_ref()?.last_eviction());
            progress = turns.fold(progress, Instant::max);
            // A pod may take its whole grace period, however long that is.
            let grace_ends =
                holdouts.iter().filter_map(|holdout| holdout.pod.metadata.deletion_timestamp).max();
            if grace_ends.is_some_and(|end| end > cluster.now()) {
                progress = Instant::now();
            }
            if !holdouts.iter().all(Holdout::is_hopeless) {
                last_hopeful = Instant::now();
            }
            let limit = self
                .limit(progress, self.patience_for(&holdouts))
                .min(self.limit(last_hopeful, SHORT_PATIENCE));
            let mut due: Vec<&Holdout> =
                holdouts.iter().filter(|holdout| holdout.is_due(&answers)).collect();
            let all_asked = due.iter().all(|holdout| holdout.refusal.is_some());
            if all_asked && (Instant::now() >= limit || holdouts.iter().all(Holdout::is_overlapped))
            {
                let explain = |holdout: &Holdout| {
                    let finding =
                        holdout.finding(surges.reason_against(holdout.pod), cluster.now());
                    self.with_uncordon_advice(holdout, finding)
                };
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
            let passed = limit_to_allowance(&mut due);
            let evictions: Vec<_> = due.into_iter().map(|holdout| self.evict(holdout)).collect();
            let new: Vec<_> =
                stream::iter(evictions).buffer_unordered(PARALLEL_EVICTIONS).collect().await;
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
            pods.changed().now_or_never();
            budgets.changed().now_or_never();
            surges.changed().now_or_never();
        }
    }

    fn holdout<'a>(
        &self,
        pod: &'a Pod,
        budgets: &'a Mirror<Budget>,
        managed: &Managed,
        queues: &mut HashMap<String, Arc<Queue>>,
    ) -> Holdout<'a> {
        let budgets: Vec<&Budget> = budgets.iter().filter(|budget| budget.covers(pod)).collect();
        let queue = budgets.first().map(|budget| {
            let entry = queues.entry(budget.metadata.uid.clone());
            entry.or_insert_with_key(|uid| Queue::of(uid)).clone()
        });
        let manager = |budget: &Budget| managed.get(&budget.metadata.uid).cloned().flatten();
        let cover =
            Cover::of(budgets.iter().map(|budget| (budget.metadata.full_name(), manager(budget))));
        Holdout { stance: cover.stance(&self.accepted), cover, budgets, queue, ..Holdout::of(pod) }
    }

    /// No flag gets past a guard on stored data, so a plain drain may have to be given up.
    fn with_uncordon_advice(&self, holdout: &Holdout, mut finding: Finding) -> Finding {
        let state = self.store.read(|now| Some(now.machines.get(self.node)?.spec.state));
        let is_guarded = holdout.cover.manager.as_ref().is_some_and(|manager| manager.guards_data);
        if is_guarded && state == Some(MachineState::Drained) {
            let advice = "; or to put the node back in service, run: poolkeeper node uncordon ";
            finding.message.extend([advice, self.node]);
        }
        finding
    }

    /// The budgets whose operator, if they have one, decides what happens next: they have refused
    /// an eviction, or may be ignored. One that only waits for its pods to turn Ready is not worth
    /// the requests.
    fn budgets_to_look_up<'a>(
        &self,
        pods: &'a Mirror<Pod>,
        budgets: &'a Mirror<Budget>,
        answers: &HashMap<String, Answer>,
    ) -> Vec<(&'a Pod, &'a Budget)> {
        let may_break_any = self.accepted.kinds.ignore_budgets
            || self.accepted.named.iter().any(|loss| loss.kind == LossKind::IgnoreBudgets);
        let is_refused =
            |pod: &Pod| matches!(answers.get(&pod.metadata.uid), Some(Answer::Refused(_)));
        let pairs = (pods.iter().filter(|pod| may_break_any || is_refused(pod))).flat_map(|pod| {
            budgets.iter().filter(|budget| budget.covers(pod)).map(move |budget| (pod, budget))
        });
        let matters = |(pod, budget): &(&Pod, &Budget)| {
            may_break_any || budget.never_allows() || evident_manager(budget, pod).is_some()
        };
        pairs.filter(matters).collect()
    }

    fn patience_for(&self, holdouts: &[Holdout]) -> Duration {
        let for_job =
            self.deadline.map_or(JOB_PATIENCE, |deadline| deadline - Instant::now() + JOB_PATIENCE);
        let each = holdouts.iter().filter_map(|holdout| match holdout.running {
            Some(_) => Some(for_job),
            None => holdout.operators_patience(),
        });
        each.max().unwrap_or(PATIENCE)
    }

    fn may_break(&self, holdout: &Holdout) -> bool {
        let chance =
            self.patience.map_or(OPERATORS_CHANCE, |patience| OPERATORS_CHANCE.min(patience / 2));
        match holdout.stance {
            Stance::Break => true,
            Stance::BreakLate => {
                holdout.refusal.is_some_and(|refusal| refusal.since.elapsed() >= chance)
            }
            Stance::Honour | Stance::Wait => false,
        }
    }

    pub(super) async fn evict(&self, holdout: &Holdout<'_>) -> (String, Answer) {
        let (cluster, pod) = (self.store.cluster(), holdout.pod);
        // The UID keeps a retry from hitting a new pod of the same name.
        let mut options = json!({"preconditions": {"uid": pod.metadata.uid}});
        if holdout.is_on_dead_node {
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
        let budget = holdout.budgets.first();
        let by_budget = |error: &Error| budget.is_some() && is_budgets_answer(error);
        if self.may_break(holdout) && result.as_ref().is_err_and(by_budget) {
            result = cluster.delete(&pod.path(), options).await;
        }
        let answer = match result {
            Err(error) if error.code() != Some(404) => Answer::Refused(Refusal {
                at: Instant::now(),
                since: holdout.refusal.map_or_else(Instant::now, |earlier| earlier.since),
                budget_version: budget.map(|budget| budget.metadata.resource_version.clone()),
                error,
            }),
            _ => Answer::Accepted,
        };
        (pod.metadata.uid.clone(), answer)
    }
}

/// A node's own agents go last, and before them the critical pods: the others may need DNS or a
/// storage driver until they have shut down. A pod that waits for its operator holds up no critical one.
fn keep_next_to_evict(holdouts: &mut Vec<Holdout>) {
    if !holdouts.iter().all(|holdout| holdout.pod.is_per_node()) {
        holdouts.retain(|holdout| !holdout.pod.is_per_node());
    }
    let mut ordinary = holdouts.iter().filter(|holdout| !holdout.pod.is_critical());
    if ordinary.any(|holdout| holdout.operators_patience().is_none()) {
        holdouts.retain(|holdout| !holdout.pod.is_critical());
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
