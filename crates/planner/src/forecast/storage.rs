//! What is stored on the machines that go.

use std::collections::HashSet;

use poolkeeper_model::workloads::{
    Data, Ending, HostData, Pod, ReplicatedVolume, Stored, Tie, Workloads,
};
use poolkeeper_model::{Finding, FindingKind, names};

use super::losses::by_node;
use super::{Course, Departure};
use crate::Report;

pub(super) fn forecast_for(
    workloads: &Workloads,
    courses: &[&Course],
    under_way: &[Course],
) -> Vec<Report> {
    let departures = by_node(courses);
    let mut reports = Vec::new();
    for stored in &workloads.stored {
        let found = departures.get(stored.node.as_str());
        let lost = found.filter(|(_, departure)| stored.is_lost_by(departure.ending));
        reports.extend(lost.map(|(course, departure)| loss(stored, course, departure)));
        let kept = found.filter(|(_, departure)| departure.ending == Ending::Kept);
        reports.extend(kept.and_then(|(course, departure)| {
            Some(course.report(false, parting(workloads, stored, departure)?))
        }));
    }

    let all = courses.iter().copied().chain(under_way).flat_map(|course| &course.departures);
    let going: HashSet<&str> = all
        .filter(|departure| departure.ending != Ending::Kept)
        .map(|departure| departure.node.as_str())
        .collect();
    for course in courses {
        for volume in &workloads.replicated.volumes {
            reports.extend(copies(workloads, volume, course, &going));
            reports.extend(guarded_copy(volume, course));
        }
    }
    reports
}

fn loss(stored: &Stored, course: &Course, departure: &Departure) -> Report {
    // A rebuild is a repair, which its pods' troubles do not hinder. A loss of data does.
    let may_block = !departure.is_settled || departure.ending == Ending::Rebuilt;
    course.report(may_block, stored.finding(course.accepted.covers(&stored.loss())))
}

/// A drain that keeps the machine loses nothing, and still parts a pod from its hostPath.
fn parting(workloads: &Workloads, stored: &Stored, departure: &Departure) -> Option<Finding> {
    let Data::HostPath(HostData { owner, path }) = &stored.data else { return None };
    let is_here = |pod: &&Pod| pod.workload == *owner && pod.node.as_ref() == Some(&stored.node);
    let moves =
        |pod: &&Pod| pod.tie == Tie::Replaced && !pod.names_its_node && departure.evicts(pod);
    let pod = workloads.pods.iter().filter(is_here).find(moves)?;
    let text = format!(
        "its data stays in the hostPath {path} on {}, and a replacement on another node starts without it",
        stored.node
    );
    Some(Finding::warning(FindingKind::PinnedVolume, pod.full_name(), text))
}

/// A plain drain moves no copy, and Longhorn's default policy holds the node of a volume's last one.
fn guarded_copy(volume: &ReplicatedVolume, course: &Course) -> Option<Report> {
    let drained = course.departures.iter().filter(|departure| departure.taints.is_empty());
    let mut kept = drained.filter(|departure| departure.ending == Ending::Kept);
    let Departure { node, .. } =
        kept.find(|departure| volume.has_last_copy_on(&departure.node, |_| false))?;
    let text = format!(
        "its last good copy is on {node}, so Longhorn holds the drain until it has another, or its \
         setting node-drain-policy allows less"
    );
    Some(course.report(false, Finding::warning(FindingKind::VolumeCopies, &volume.name, text)))
}

/// What becomes of the copies that a volume has on one pool's nodes.
fn copies(
    workloads: &Workloads,
    volume: &ReplicatedVolume,
    course: &Course,
    going: &HashSet<&str>,
) -> Vec<Report> {
    let goes = |node: &str| going.contains(node);
    let holders: Vec<&Departure> = (course.departures.iter())
        .filter(|departure| departure.ending != Ending::Kept && volume.is_on(&departure.node))
        .collect();
    if holders.is_empty() {
        return Vec::new();
    }
    let has_newcomers = !course.newcomers.is_empty() && volume.good_copies() > 0;
    let can_copy = has_newcomers || workloads.replicated.can_copy(volume, goes);
    let at_stake = holders.iter().filter(|holder| volume.has_last_copy_on(&holder.node, goes));
    // A flag gives up only what has one copy now, or cannot be saved: Longhorn moves the rest.
    let lost =
        at_stake.map(|holder| (volume.last_copy(&holder.node), holder)).filter(|(stored, _)| {
            !can_copy || (volume.good_copies() == 1 && course.accepted.covers(&stored.loss()))
        });
    let lost: Vec<Report> = lost.map(|(stored, holder)| loss(&stored, course, holder)).collect();
    if !lost.is_empty() {
        return lost;
    }
    let nodes = names::some_of(&Vec::from_iter(holders.iter().map(|holder| &holder.node)), 4);
    let last = holders.iter().find(|holder| volume.has_last_copy_on(&holder.node, |_| false));
    let text = match last {
        _ if !can_copy => format!(
            "no other node can take its copies from {nodes}, so it is left with fewer than the {} \
             that it should have",
            volume.wanted
        ),
        Some(Departure { node, .. }) => format!(
            "its last good copy is on {node}, which does not go until Longhorn has built another"
        ),
        None => format!("Longhorn is asked to move its copies off {nodes} first, a node at a time"),
    };
    let kind = if can_copy { FindingKind::VolumeCopies } else { FindingKind::StorageUnhealthy };
    vec![course.report(false, Finding::warning(kind, &volume.name, text))]
}
