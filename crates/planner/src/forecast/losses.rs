//! What follows from each pod by itself, wherever the others go.

use std::collections::{BTreeSet, HashMap};

use poolkeeper_model::workloads::{Budget, Harm, Pod, Stance, Tie, Workloads};
use poolkeeper_model::{Accepted, Finding, FindingKind, LossKind, names};

use super::newcomers::Size;
use super::{Course, Departure};
use crate::Report;

pub(super) fn by_node<'a>(courses: &[&'a Course]) -> HashMap<&'a str, (&'a Course, &'a Departure)> {
    let departures = courses.iter().flat_map(|&course| {
        course.departures.iter().map(move |it| (it.node.as_str(), (course, it)))
    });
    departures.collect()
}

pub(super) fn foresee(workloads: &Workloads, courses: &[&Course]) -> Vec<Report> {
    let departures = by_node(courses);
    let (mut reports, mut in_use) = (Vec::new(), BTreeSet::new());
    for pod in workloads.pods.iter().filter(|pod| !matches!(pod.tie, Tie::Daemon | Tie::Static)) {
        let found = pod.node.as_deref().and_then(|node| departures.get(node));
        let Some(&(course, departure)) = found.filter(|(_, it)| it.evicts(pod)) else { continue };
        in_use.insert(&course.pool);
        let budgets: Vec<&Budget> = pod.budgets.iter().map(|&it| &workloads.budgets[it]).collect();
        let findings = (harms(pod, &course.accepted, departure).into_iter())
            .chain(unasked_budgets(pod, &budgets, &course.accepted, departure))
            .chain(doubts(pod, departure));
        reports.extend(findings.map(|finding| course.report(!departure.is_settled, finding)));
    }
    let is_unsized =
        |course: &&&Course| course.newcomers.iter().any(|it| matches!(it.size, Size::Unknown));
    for course in courses.iter().filter(is_unsized).filter(|course| in_use.contains(&course.pool)) {
        let text = "neither its provider nor a node of the same flavor shows how large its new nodes are, so \
                    they are taken to be large enough; to be sure, first make one in a pool of its own";
        reports
            .push(course.report(false, Finding::warning(FindingKind::Unknown, &course.pool, text)));
    }
    reports
}

fn harms(pod: &Pod, accepted: &Accepted, departure: &Departure) -> Vec<Finding> {
    let finding = |harm: &Harm| harm.finding(pod.full_name(), &pod.workload, accepted);
    // A taint waits for nothing.
    if departure.taints.is_empty() && Harm::is_awaited(&pod.harms, &pod.workload, accepted) {
        let message = format!(
            "{} has no retry left, so the drain waits for this pod to finish; to evict it instead, \
             pass --interrupt-jobs",
            pod.workload
        );
        return vec![Finding { message, ..finding(&Harm::JobFails).into_warning() }];
    }
    pod.harms.iter().map(finding).collect()
}

/// The budgets that get no say in the usual way: a taint asks none, and Kubernetes no two.
fn unasked_budgets(
    pod: &Pod,
    budgets: &[&Budget],
    accepted: &Accepted,
    departure: &Departure,
) -> Vec<Finding> {
    let (kind, harm, remedy) = if !departure.taints.is_empty() {
        let harm = "the taint would evict it without asking its budget";
        (
            FindingKind::BudgetBlocks,
            harm,
            format!("first run `poolkeeper node drain {}`", departure.node),
        )
    } else if budgets.len() > 1 && !pod.is_unstarted {
        let harm = "Kubernetes evicts no pod that is under several budgets, as it is under";
        (FindingKind::OverlappingBudgets, harm, "narrow their selectors".into())
    } else {
        return Vec::new();
    };
    let all = names::some_of(&Vec::from_iter(budgets.iter().map(|budget| &budget.name)), 4);
    let finding = |budget: &&Budget| {
        let (pod, loss) = (pod.full_name(), LossKind::IgnoreBudgets.of_budget(&budget.name));
        let is_guard = budget.manager.as_ref().is_some_and(|manager| manager.guards_data);
        match budget.stance(accepted) {
            Stance::Break | Stance::BreakLate => {
                Finding::warning(kind, pod, format!("{harm} {all}")).losing(loss)
            }
            Stance::Wait if departure.taints.is_empty() => {
                let text = format!("{harm} {all}; the drain waits for that to change");
                Finding::warning(FindingKind::BudgetWaits, pod, text)
            }
            _ if is_guard => Finding::blocker(kind, pod, format!("{harm} {all}; {remedy}")),
            _ => {
                let text = format!("{harm} {all}; {remedy}, or pass --ignore-budgets");
                Finding::blocker(kind, pod, text).losing(loss)
            }
        }
    };
    budgets.iter().map(finding).collect()
}

fn doubts(pod: &Pod, departure: &Departure) -> impl Iterator<Item = Finding> {
    let returning = (pod.may_haunt && departure.taints.is_empty()).then(|| {
        let text = "it tolerates the cordon, and the drain blocks if its replacements keep coming back; \
                    take away its toleration of node.kubernetes.io/unschedulable";
        Finding::warning(FindingKind::PodStuck, pod.full_name(), text)
    });
    let unknown = pod.doubt.as_ref().filter(|_| pod.tie == Tie::Replaced).map(|doubt| {
        let text =
            format!("whether it fits elsewhere cannot be told, as {doubt}; check that yourself");
        Finding::warning(FindingKind::Unknown, pod.full_name(), text)
    });
    returning.into_iter().chain(unknown)
}
