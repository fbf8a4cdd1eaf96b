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
mod rehearsal;
#[cfg(test)]
mod scaling_tests;
mod scheduler;
mod slack;
#[cfg(test)]
mod tests;
mod trouble;
mod verdict;
mod world;

use std::collections::BTreeSet;

use poolkeeper_model::Snapshot;
use poolkeeper_model::workloads::Workloads;

pub use self::course::{Course, Departure, courses};
pub use self::growth::{Demand, Growth, Offer, demand};
pub use self::slack::{IdleNode, idle_nodes};
use crate::Report;

/// Rolls are taken in the order given. A pool with a blocker is left as it is, so the others are
/// judged without the nodes that it would add or take away.
pub fn forecast(snapshot: &Snapshot, workloads: &Workloads, courses: &[Course]) -> Vec<Report> {
    let mut going: Vec<&Course> = courses.iter().collect();
    let mut settled = Vec::new();
    while going.iter().any(|course| !course.departures.is_empty()) {
        let mut reports = losses::foresee(workloads, &going);
        reports.extend(verdict::foresee(snapshot, workloads, &going));
        let blockers = reports.iter().filter(|report| report.finding.is_blocker());
        let blocked: BTreeSet<String> = blockers.filter_map(|it| it.pool.clone()).collect();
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
