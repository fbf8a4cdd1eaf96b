//! Whether the pods that can run nowhere else still fit on a node that gets other kubelet settings.

use itertools::Itertools;
use poolkeeper_model::workloads::{Pod, Tie};
use poolkeeper_model::{Finding, FindingKind, names};

use super::world::{Host, World};
use crate::Report;

pub(super) fn forecast_for(world: &World) -> Vec<Report> {
    let bound = world.pods.iter().filter_map(|&(pod, at)| {
        let at = at.filter(|&at| world.hosts[at].reconfigured.is_some())?;
        is_bound(pod, &world.hosts[at]).then_some((at, pod))
    });
    let by_host = bound.into_group_map().into_iter().sorted_by_key(|(at, _)| *at);
    by_host.filter_map(|(at, pods)| shortage(&world.hosts[at], &pods)).collect()
}

fn is_bound(pod: &Pod, host: &Host) -> bool {
    match pod.tie {
        // A node that changes pools loses the old one's DaemonSets.
        Tie::Daemon => pod.needs.placement.selects(host.name, &host.labels),
        Tie::Static | Tie::PerNode => true,
        Tie::Replaced => pod.needs_its_node(),
        Tie::Bare => false,
    }
}

fn shortage(host: &Host, pods: &[&Pod]) -> Option<Report> {
    let (course, departure) = host.departure?;
    let asked = |resource: &str| {
        let requests = pods.iter().map(|pod| match resource {
            "pods" => 1,
            _ => pod.needs.requests.get(resource).copied().unwrap_or(0),
        });
        requests.fold(0, i64::saturating_add)
    };
    let (resource, _) = host.reconfigured.as_ref()?.iter().find(|&(resource, &room)| {
        host.allocatable.get(resource).is_some_and(|&before| room < before)
            && room < asked(resource)
    })?;
    let (lack, remedy) = match resource.as_str() {
        "pods" => ("too few places".into(), "raise maxPods"),
        name => (format!("too little {name}"), "reserve less, or lower their requests"),
    };
    let pods = pods.iter().map(|pod| pod.full_name()).sorted().collect_vec();
    let text = format!(
        "its new kubelet settings leave {lack} for the pods that can run nowhere else ({}); {remedy}",
        names::some_of(&pods, 3)
    );
    let finding = Finding::blocker(FindingKind::WillNotFit, host.name, text);
    Some(course.report(!departure.is_settled, finding))
}
