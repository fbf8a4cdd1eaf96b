//! One pod that is still to leave a node: when to ask for its eviction, and why it has not gone.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use poolkeeper_model::workloads::{self, Cover, Manager, Stance};
use poolkeeper_model::{Finding, FindingKind, Interval, LossKind, names};
use tokio::time::Instant;

use super::surge::Refused;
use super::turns::Queue;
use crate::Error;
use crate::budgets::Budget;
use crate::operators::{self, known_manager};
use crate::pods::Pod;

const BREAKING: [LossKind; 1] = [LossKind::IgnoreBudgets];

/// How often a refused eviction is retried when no watch reports a change.
pub(super) const RETRY_EVERY: Duration = Duration::from_secs(5);

/// What the API server said to a pod's last eviction.
pub(super) enum Answer {
    Accepted,
    Refused(Refusal),
}

pub(super) struct Refusal {
    pub at: Instant,
    /// When the first of these consecutive refusals came.
    pub since: Instant,
    /// The version of the pod's budget then: a newer one is worth another try.
    pub budget_version: Option<String>,
    pub error: Error,
}

pub(super) struct Holdout<'a> {
    pub pod: &'a Pod,
    pub budgets: Vec<&'a Budget>,
    /// The eviction queue of its first budget.
    pub queue: Option<Arc<Queue>>,
    pub refusal: Option<&'a Refusal>,
    /// The Deployment whose second replica it waits for.
    pub awaits: Option<String>,
    /// Set while it is left to finish its Job: the finding to report if that takes too long.
    pub running: Option<Finding>,
    pub is_on_dead_node: bool,
    pub stance: Stance,
    pub cover: Cover,
}

/// Whether a budget refused the eviction: 429 is the usual refusal, 500 means that the pod has
/// several budgets, and 403 that the budget has too many pending disruptions.
pub(super) fn is_budgets_answer(error: &Error) -> bool {
    let text = error.server_message().to_lowercase();
    matches!(error.code(), Some(403 | 429 | 500))
        && !error.is_webhooks_denial()
        && text.contains("disruption")
        && text.contains("budget")
}

pub(super) fn describe(holdouts: &[Holdout]) -> String {
    let left = format!("{} to go", names::count(holdouts.len(), "pod"));
    if let Some(deployment) = holdouts.iter().find_map(|holdout| holdout.awaits.as_ref()) {
        return format!("{left}, waiting for a second replica of {deployment}");
    }
    if let Some(budget) = holdouts.iter().find_map(Holdout::budget_of_a_cut_eviction) {
        return format!(
            "{left}, waiting for budget {} to forget an eviction that was cut off (up to 2m)",
            budget.metadata.full_name()
        );
    }
    let awaited = holdouts.iter().find_map(|holdout| {
        let pod = holdout.pod.metadata.full_name();
        let budget = holdout.refusing_budget().map(|budget| budget.metadata.full_name());
        match (budget, &holdout.cover.manager) {
            (Some(budget), Some(manager)) => {
                Some(format!("budget {budget}, which is up to {}", manager.name))
            }
            (Some(budget), None) => Some(format!("budget {budget}")),
            _ if holdout.running.is_some() => Some(format!("{pod} to finish its Job")),
            _ => holdout.is_held_by_webhook().then(|| format!("a webhook to let {pod} go")),
        }
    });
    match awaited {
        Some(awaited) => format!("{left}, waiting for {awaited}"),
        None => left,
    }
}

/// Removes from `due` the retries beyond what their budgets allow, which would only be refused
/// again. Returns the UID of each pod that was skipped, with its budget's version.
pub(super) fn limit_to_allowance(due: &mut Vec<&Holdout>) -> Vec<(String, String)> {
    let (mut asked, mut passed) = (HashMap::<&str, i32>::new(), Vec::new());
    due.retain(|holdout| {
        // An unready pod may go without using up the budget.
        let counts = holdout.pod.is_serving() && holdout.refusal.is_some_and(Refusal::is_recent);
        let Some(budget) = holdout.refusing_budget().filter(|_| counts) else { return true };
        let asked = asked.entry(&budget.metadata.uid).or_default();
        *asked += 1;
        let is_allowed = *asked <= budget.status.disruptions_allowed;
        if !is_allowed {
            passed
                .push((holdout.pod.metadata.uid.clone(), budget.metadata.resource_version.clone()));
        }
        is_allowed
    });
    passed
}

impl Refusal {
    fn is_recent(&self) -> bool {
        self.at.elapsed() < RETRY_EVERY
    }
}

impl<'a> Holdout<'a> {
    /// With nothing in its way.
    pub fn of(pod: &'a Pod) -> Self {
        Self {
            pod,
            budgets: Vec::new(),
            queue: None,
            refusal: None,
            awaits: None,
            running: None,
            is_on_dead_node: false,
            stance: Stance::Honour,
            cover: Cover::default(),
        }
    }

    fn is_held_by_webhook(&self) -> bool {
        self.refusal.is_some_and(|refusal| refusal.error.is_webhooks_denial())
    }

    /// How long to wait, if it has been refused and an operator is expected to change that.
    pub fn operators_patience(&self) -> Option<Duration> {
        let is_awaited = matches!(self.stance, Stance::Wait | Stance::BreakLate)
            && self.refusing_budget().is_some();
        (is_awaited || self.is_held_by_webhook()).then(|| {
            let manager = known_manager(&self.pod.metadata.labels);
            manager.map_or(operators::PATIENCE, |manager| manager.patience).0
        })
    }

    pub fn is_due(&self, answers: &HashMap<String, Answer>) -> bool {
        match answers.get(&self.pod.metadata.uid) {
            _ if self.pod.is_terminating() || self.awaits.is_some() || self.running.is_some() => {
                false
            }
            None => true,
            Some(Answer::Accepted) => false,
            Some(Answer::Refused(refusal)) => {
                let budget = self.budgets.first();
                let changed = budget.map(|budget| &budget.metadata.resource_version)
                    != refusal.budget_version.as_ref();
                !refusal.is_recent() || (changed && budget.is_none_or(|budget| budget.allows_one()))
            }
        }
    }

    fn refusing_budget(&self) -> Option<&Budget> {
        let error = &self.refusal?.error;
        self.budgets.first().copied().filter(|_| is_budgets_answer(error))
    }

    /// The budget that an operator may be lifting by a switchover.
    pub fn awaited_budget(&self) -> Option<&Budget> {
        self.refusing_budget()
            .filter(|_| self.operators_patience().is_some() && !self.pod.is_per_node())
    }

    fn budget_of_a_cut_eviction(&self) -> Option<&Budget> {
        self.refusing_budget()
            .filter(|budget| budget.counts_as_evicted(self.pod) && !self.pod.is_terminating())
    }

    /// Where a second replica might help.
    pub fn refused_by_one_budget(&self) -> Option<Refused<'_>> {
        let budget =
            self.refusing_budget().filter(|_| self.budgets.len() == 1 && !self.stance.breaks())?;
        Some(Refused { pod: self.pod, budget, at: self.refusal?.at })
    }

    pub fn is_overlapped(&self) -> bool {
        self.budgets.len() > 1 && self.refusing_budget().is_some() && self.stance == Stance::Honour
    }

    /// Nothing that is under way will let this pod go.
    pub fn is_hopeless(&self) -> bool {
        match self.refusing_budget() {
            _ if self.awaits.is_some() || self.operators_patience().is_some() => false,
            Some(budget) => budget.never_allows() || self.is_overlapped(),
            None => self.refusal.is_some_and(|refusal| !refusal.error.is_transient()),
        }
    }

    /// `unsurged` is why it was given no second replica.
    pub fn finding(&self, unsurged: Option<String>, now: jiff::Timestamp) -> Finding {
        let finding = self.running.clone().unwrap_or_else(|| self.obstacle(unsurged, now));
        match finding.kind {
            FindingKind::BudgetBlocks | FindingKind::OverlappingBudgets => {
                Finding { loss: self.cover.breaking(), ..finding }
            }
            _ => finding,
        }
    }

    /// Why its budget refuses, and what can be accepted to go on.
    fn advice(&self, budget: &Budget) -> (String, Vec<LossKind>) {
        match (&self.cover.manager, self.stance) {
            (Some(Manager { name, advice, guards_data: true, .. }), _) => {
                let text = format!(
                    "it guards stored data, so no flag breaks it, and {name} has not lifted it; {advice}"
                );
                (text, Vec::new())
            }
            (Some(Manager { name, advice, .. }), _) => {
                (format!("{name} has not lifted it; {advice}"), BREAKING.into())
            }
            (None, _) if self.is_on_dead_node && !budget.never_allows() => {
                let text = "it counts the pods of that dead node until Kubernetes gives up on them, \
                            usually after 5 minutes";
                (text.into(), BREAKING.into())
            }
            (None, Stance::Wait) => (budget.why_it_refuses(), BREAKING.into()),
            (None, _) => (budget.why_it_refuses(), workloads::Budget::REMEDIES.into()),
        }
    }

    fn obstacle(&self, unsurged: Option<String>, now: jiff::Timestamp) -> Finding {
        let (pod, node) = (self.pod.metadata.full_name(), &self.pod.spec.node_name);
        if let Some(deployment) = &self.awaits {
            let text = format!(
                "its budget needs another replica before it leaves {node}, and the one that was \
                 started for {deployment} did not turn Ready in time; to learn why, see: kubectl -n \
                 {} events",
                self.pod.metadata.namespace
            );
            return Finding::blocker(FindingKind::BudgetBlocks, pod, text).offering(BREAKING);
        }
        let (kind, text) = match (self.refusing_budget(), self.refusal) {
            (Some(_), _) if self.is_overlapped() => {
                let names = self.budgets.iter().map(|budget| budget.metadata.full_name());
                let text = format!(
                    "it is under several budgets ({}), and Kubernetes evicts no such pod; narrow \
                     their selectors",
                    names.sorted().join(", ")
                );
                return Finding::blocker(FindingKind::OverlappingBudgets, pod, text)
                    .offering(BREAKING);
            }
            (Some(budget), _) if self.budget_of_a_cut_eviction().is_some() => {
                let text = format!(
                    "an eviction of it was cut off, and budget {} still counts it as gone from \
                     {node}; Kubernetes forgets that within 2 minutes",
                    budget.metadata.full_name()
                );
                (FindingKind::BudgetBlocks, text)
            }
            (Some(budget), _) => {
                let unsurged =
                    unsurged.map(|why| format!("; no second replica is started, as {why}"));
                let (why, remedies) = self.advice(budget);
                let text = format!(
                    "budget {} does not let it leave {node}: {why}{}",
                    budget.metadata.full_name(),
                    unsurged.unwrap_or_default()
                );
                return Finding::blocker(FindingKind::BudgetBlocks, pod, text).offering(remedies);
            }
            (None, Some(refusal)) => {
                let known =
                    known_manager(&self.pod.metadata.labels).filter(|_| self.is_held_by_webhook());
                let advice =
                    known.map(|manager| format!("; {} says so: {}", manager.name, manager.advice));
                (FindingKind::PodStuck, format!("{}{}", refusal.error, advice.unwrap_or_default()))
            }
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

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn refusal() -> Refusal {
        let status = json!({"code": 429, "message": "it would violate the disruption budget"});
        let error = Error::Refused { doing: "evict".into(), status: from_value(status).unwrap() };
        Refusal { at: Instant::now(), since: Instant::now(), budget_version: None, error }
    }

    #[test]
    fn only_the_pod_whose_eviction_was_cut_off_is_said_to_be() {
        let status = json!({"expectedPods": 2, "disruptedPods": {"a": "2026-01-01T00:00:00Z"}});
        let (budget, refusal) = (from_value(json!({"status": status})).unwrap(), refusal());
        let said = |name: &str| {
            let pod = &from_value(json!({"metadata": {"name": name}})).unwrap();
            let (budgets, refusal) = (vec![&budget], Some(&refusal));
            let holdout = Holdout { budgets, refusal, ..Holdout::of(pod) };
            holdout.finding(None, jiff::Timestamp::UNIX_EPOCH).message
        };
        assert!(said("a").starts_with("an eviction of it was cut off"), "{}", said("a"));
        assert!(said("b").contains("find out why not all its pods are Ready"), "{}", said("b"));
    }

    #[test]
    fn no_more_ready_pods_are_retried_than_their_budget_allows() {
        let status = json!({"disruptionsAllowed": 2});
        let budget = json!({"metadata": {"resourceVersion": "7"}, "status": status});
        let budget: Budget = from_value(budget).unwrap();
        let refusal = refusal();
        let pods =
            [("a", "True"), ("b", "True"), ("c", "True"), ("d", "False")].map(|(uid, ready)| {
                let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
                from_value::<Pod>(json!({"metadata": {"uid": uid}, "status": status})).unwrap()
            });
        let holdouts = pods.each_ref().map(|pod| Holdout {
            budgets: vec![&budget],
            refusal: Some(&refusal),
            ..Holdout::of(pod)
        });
        let mut due = Vec::from_iter(&holdouts);
        assert_eq!(limit_to_allowance(&mut due), [("c".to_owned(), "7".to_owned())]);
        let uids = due.iter().map(|holdout| &holdout.pod.metadata.uid);
        assert_eq!(Vec::from_iter(uids), ["a", "b", "d"]);
    }
}
