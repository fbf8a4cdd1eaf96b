//! What follows from each pod by itself, wherever the others go.

use std::collections::{BTreeSet, HashMap};

use itertools::Itertools;
use poolkeeper_model::workloads::{Budget, Cover, Harm, Pod, Stance, Tie, Workloads};
use poolkeeper_model::{Accepted, Finding, FindingKind, names};

use super::newcomers::Size;
use super::{Course, Departure};
use crate::Report;

pub(super) fn by_node<'a>(courses: &[&'a Course]) -> HashMap<&'a str, (&'a Course, &'a Departure)> {
    let departures = courses.iter().flat_map(|&course| {
        let own = course.departures.iter();
        own.map(move |departure| (departure.node.as_str(), (course, departure)))
    });
    departures.collect()
}

pub(super) fn forecast_for(workloads: &Workloads, courses: &[&Course]) -> Vec<Report> {
    let departures = by_node(courses);
    let (mut reports, mut in_use) = (Vec::new(), BTreeSet::new());
    for pod in workloads.pods.iter().filter(|pod| !matches!(pod.tie, Tie::Daemon | Tie::Static)) {
        let found = pod.node.as_deref().and_then(|node| departures.get(node));
        let Some(&(course, departure)) = found.filter(|(_, departure)| departure.evicts(pod))
        else {
            continue;
        };
        in_use.insert(&course.pool);
        let budgets = pod.budgets.iter().map(|&index| &workloads.budgets[index]).collect_vec();
        let findings = (harms(pod, &course.accepted, departure).into_iter())
            .chain(unasked_budgets(pod, &budgets, &course.accepted, departure))
            .chain(doubts(pod, departure));
        reports.extend(findings.map(|finding| course.report(!departure.is_settled, finding)));
    }
    let is_unsized = |course: &&&Course| {
        course.newcomers.iter().any(|newcomer| matches!(newcomer.size, Size::Unknown))
    };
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
            "{} has no retry to spare for an eviction, so the drain waits for this pod to finish",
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
) -> Option<Finding> {
    let by_taint = !departure.taints.is_empty() && !budgets.is_empty();
    if !by_taint && (budgets.len() < 2 || pod.is_unstarted) {
        return None;
    }
    let cover =
        Cover::of(budgets.iter().map(|budget| (budget.name.clone(), budget.manager.clone())));
    let all = names::some_of(&Vec::from_iter(budgets.iter().map(|budget| &budget.name)), 4);
    let (kind, harm, remedy) = match by_taint {
        true => (
            FindingKind::BudgetBlocks,
            format!("the taint would evict it without asking its budget {all}"),
            format!("first run `poolkeeper node drain {}`", departure.node),
        ),
        false => (
            FindingKind::OverlappingBudgets,
            format!("it is under several budgets ({all}), and Kubernetes evicts no such pod"),
            "narrow their selectors".into(),
        ),
    };
    let (pod, loss) = (pod.full_name(), cover.breaking());
    let finding = match cover.stance(accepted) {
        Stance::Break | Stance::BreakLate => Finding::warning(kind, pod, harm),
        Stance::Wait if !by_taint => {
            let text = format!("{harm}; the drain waits for that to change");
            return Some(Finding::warning(FindingKind::BudgetWaits, pod, text));
        }
        Stance::Wait | Stance::Honour => {
            let breaking = loss.as_ref().map(|loss| loss.kind);
            Finding::blocker(kind, pod, format!("{harm}; {remedy}")).offering(breaking)
        }
    };
    Some(Finding { loss, ..finding })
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
