//! Says beforehand what a plan's drains would run into.
//!
//! What a pod would lose follows from the pod alone. Whether it fits, and whether its budget lets it
//! go, depends on the others and on choices that the scheduler makes by chance. So the drains are
//! rehearsed many times, and only what goes wrong every time is a blocker.

mod board;
mod course;
mod growth;
mod layout;
mod losses;
mod newcomers;
mod overcommit;
mod rehearsal;
#[cfg(test)]
mod scaling_tests;
mod scheduler;
mod slack;
mod storage;
#[cfg(test)]
mod storage_tests;
#[cfg(test)]
mod tests;
mod trouble;
mod verdict;
mod world;

use std::collections::BTreeSet;

use itertools::Itertools;
use poolkeeper_model::workloads::Workloads;
use poolkeeper_model::{Finding, Snapshot};

use self::course::UNDER_WAY;
pub use self::course::{Course, Departure, courses};
pub use self::growth::{Demand, Growth, Offer, demand};
pub use self::slack::{IdleNode, idle_nodes};
use crate::Report;

/// Rolls are taken in the order given. A pool with a blocker is left as it is, so the others are
/// judged without the nodes that it would add or take away. `under_way` are the courses of other
/// changes, which go ahead whatever is found.
pub fn forecast(
    snapshot: &Snapshot,
    workloads: &Workloads,
    courses: &[Course],
    under_way: &[Course],
) -> Vec<Report> {
    let mut going: Vec<&Course> = courses.iter().collect();
    let mut settled = Vec::new();
    while going.iter().any(|course| !course.departures.is_empty()) {
        let mut reports = losses::forecast_for(workloads, &going);
        reports.extend(storage::forecast_for(workloads, &going, under_way));
        reports.extend(rehearse_beside(snapshot, workloads, &going, under_way));
        let blockers = reports.iter().filter(|report| report.finding.is_blocker());
        let held = going.iter().filter(|course| course.is_blocked).map(|course| &course.pool);
        let blocked: BTreeSet<String> =
            blockers.filter_map(|report| report.pool.as_ref()).chain(held).cloned().collect();
        if blocked.is_empty() {
            settled.extend(reports);
            break;
        }
        reports.retain(|report| report.pool.as_ref().is_some_and(|pool| blocked.contains(pool)));
        settled.extend(reports);
        going.retain(|course| !blocked.contains(&course.pool));
    }
    settled
}

/// What goes wrong for another change, and would not without this plan, is held against this plan.
fn rehearse_beside(
    snapshot: &Snapshot,
    workloads: &Workloads,
    own: &[&Course],
    under_way: &[Course],
) -> Vec<Report> {
    let takers = own.iter().filter(|course| !course.departures.is_empty()).collect_vec();
    let others: Vec<Course> = (under_way.iter().filter(|course| !course.departures.is_empty()))
        .filter_map(|course| Some(course.under_way(&takers.first()?.accepted)))
        .collect();
    let others: Vec<&Course> = others.iter().collect();
    let all = verdict::forecast_for(snapshot, workloads, &[&others, own].concat());
    let (mut theirs, mut reports): (Vec<Report>, Vec<Report>) = (all.into_iter())
        .partition(|report| report.pool.as_ref().is_some_and(|pool| pool.starts_with(UNDER_WAY)));
    hold_new_against_settled(snapshot, workloads, own, &others, &mut reports);
    if theirs.is_empty() {
        return reports;
    }
    let alone = verdict::forecast_for(snapshot, workloads, &others);
    let is_known = |new: &Finding| {
        let is_same = |old: &Finding| (old.kind, &old.loss) == (new.kind, &new.loss);
        alone.iter().any(|old| is_same(&old.finding) && old.finding.severity <= new.severity)
    };
    theirs.retain(|report| !is_known(&report.finding));
    for Report { pool, mut finding, .. } in theirs {
        finding.message =
            format!("together with {}, {}", pool.unwrap_or_default(), finding.message);
        for course in &takers {
            reports.push(course.report(course.has_departure(false), finding.clone()));
        }
    }
    reports
}

/// A drain that was decided earlier only warns. But where it goes wrong for want of the nodes that
/// this plan newly takes, taking those is blocked.
fn hold_new_against_settled(
    snapshot: &Snapshot,
    workloads: &Workloads,
    own: &[&Course],
    others: &[&Course],
    reports: &mut Vec<Report>,
) {
    let takers = own.iter().filter(|course| course.has_departure(false)).collect_vec();
    if takers.is_empty() || !own.iter().any(|course| course.has_departure(true)) {
        return;
    }
    let blockers = |keeps| {
        let own: Vec<Course> = own.iter().map(|course| course.afresh(keeps)).collect();
        let all: Vec<&Course> = others.iter().copied().chain(&own).collect();
        let mut found = verdict::forecast_for(snapshot, workloads, &all);
        found.retain(|report| {
            report.finding.is_blocker()
                && own.iter().any(|own| report.pool.as_ref() == Some(&own.pool))
        });
        found
    };
    let is_same = |a: &Finding, b: &Finding| (a.kind, &a.loss) == (b.kind, &b.loss);
    let (mut new, alone) = (blockers(|_| true), blockers(|departure| departure.is_settled));
    new.retain(|new| {
        let mut known = alone.iter().chain(&*reports).map(|report| &report.finding);
        !known.any(|old| old.is_blocker() && is_same(old, &new.finding))
    });
    reports.retain(|old| !new.iter().any(|new| is_same(&old.finding, &new.finding)));
    for Report { finding, .. } in new {
        reports.extend(takers.iter().map(|course| course.report(true, finding.clone())));
    }
}
