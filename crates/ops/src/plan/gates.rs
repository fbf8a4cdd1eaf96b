//! What can be told of the site's gates before any node is cordoned for them.

use std::collections::BTreeSet;

use poolkeeper_engine::Gate;
use poolkeeper_model::workloads::Ending;
use poolkeeper_model::{Finding, FindingKind};
use poolkeeper_planner::Report;
use poolkeeper_planner::forecast::Course;

use super::report_on;
use crate::Session;

/// Warns of a gate that applies to no pool, since a misspelt pool name would silently disable it.
pub fn idle_gate(session: &Session, gate: &dyn Gate) -> Option<Finding> {
    let is_idle = !session.snapshot.pools.keys().any(|pool| gate.applies_to(pool));
    let text = "it holds no pool of this cluster; check its `pools` in the site file";
    is_idle.then(|| Finding::warning(FindingKind::GateFailed, gate.name(), text))
}

/// The gates that these courses will wait for, and what is amiss with any gate.
pub(super) async fn preflight(
    session: &Session,
    courses: &[Course],
) -> (BTreeSet<String>, Vec<Report>) {
    let takes_nodes = |course: &&Course| {
        course.departures.iter().any(|node| node.ending != Ending::Kept || node.is_maintained)
    };
    let pools: Vec<&String> =
        courses.iter().filter(takes_nodes).map(|course| &course.pool).collect();
    let (mut names, mut reports) = (BTreeSet::new(), Vec::new());
    for gate in session.site.backends.gates.iter().filter(|_| !pools.is_empty()) {
        let idle = idle_gate(session, gate.as_ref());
        reports.extend(idle.map(|finding| Report { pool: None, machine: None, finding }));
        let held: Vec<&String> =
            pools.iter().copied().filter(|pool| gate.applies_to(pool)).collect();
        if held.is_empty() {
            continue;
        }
        names.insert(gate.name().to_owned());
        if let Some(finding) = gate.examine(&session.cluster).await {
            reports.extend(held.into_iter().map(|pool| report_on(pool, finding.clone())));
        }
    }
    (names, reports)
}
