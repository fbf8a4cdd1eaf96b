//! What follows from each pod and volume by itself, wherever the others go.

use std::collections::{BTreeSet, HashMap};

use poolkeeper_model::workloads::{Pod, Tie, Workloads};
use poolkeeper_model::{FindingKind, names};

use super::newcomers::Size;
use super::{Course, Departure};
use crate::Report;

/// Messages name no pod, so that the findings of like pods can be shown as one.
struct Point {
    kind: FindingKind,
    harm: String,
    remedy: &'static str,
    is_accepted: bool,
}

impl Point {
    fn report(self, course: &Course, departure: &Departure, object: String) -> Report {
        let Self { kind, harm, remedy, is_accepted } = self;
        let text = if is_accepted { harm } else { format!("{harm}; {remedy}") };
        course.report(!is_accepted && !departure.is_settled, kind, object, text)
    }
}

pub(super) fn foresee(workloads: &Workloads, courses: &[&Course]) -> Vec<Report> {
    let departures = courses.iter().flat_map(|&course| {
        course.departures.iter().map(move |it| (it.node.as_str(), (course, it)))
    });
    let departures: HashMap<&str, (&Course, &Departure)> = departures.collect();
    let (mut reports, mut in_use) = (Vec::new(), BTreeSet::new());
    for pod in workloads.pods.iter().filter(|pod| !pod.stays()) {
        let Some(&(course, departure)) = pod.node.as_deref().and_then(|it| departures.get(it))
        else {
            continue;
        };
        in_use.insert(&course.pool);
        let points = points(pod, workloads, course, departure).into_iter();
        reports.extend(points.map(|point| point.report(course, departure, pod.full_name())));
    }
    for volume in &workloads.local_volumes {
        let found = departures.get(volume.node.as_str()).filter(|(_, it)| it.is_removal);
        reports.extend(found.map(|(course, departure)| {
            let point = Point {
                kind: FindingKind::PinnedVolume,
                harm: format!(
                    "its volume {} is stored on {} and is lost with it",
                    volume.name, volume.node
                ),
                remedy: "move the data and delete the claim, or pass --delete-local-volumes",
                is_accepted: course.losses.delete_local_volumes,
            };
            point.report(course, departure, volume.claim.clone())
        }));
    }
    let is_unsized =
        |course: &&&Course| course.newcomers.iter().any(|it| matches!(it.size, Size::Unknown));
    for course in courses.iter().filter(is_unsized).filter(|course| in_use.contains(&course.pool)) {
        let text = "neither its provider nor a node of the same flavor shows how large its new nodes are, so \
                    they are taken to be large enough; to be sure, first make one in a pool of its own";
        reports.push(course.report(false, FindingKind::Unknown, course.pool.clone(), text.into()));
    }
    reports
}

fn points(pod: &Pod, workloads: &Workloads, course: &Course, departure: &Departure) -> Vec<Point> {
    let (losses, mut points) = (course.losses, Vec::new());
    let mut add = |kind, harm: String, remedy, is_accepted| {
        points.push(Point { kind, harm, remedy, is_accepted })
    };
    if !pod.empty_dirs.is_empty() {
        let harm =
            format!("evicting it loses what is in its emptyDir {}", pod.empty_dirs.join(", "));
        let remedy = "to accept that, pass --delete-emptydir-data";
        add(FindingKind::LocalData, harm, remedy, losses.delete_empty_dir_data);
    }
    if pod.tie == Tie::Bare {
        let harm = "no controller will make it again once it is evicted".into();
        let remedy = "move it yourself, or pass --delete-bare-pods";
        add(FindingKind::BarePod, harm, remedy, losses.delete_bare_pods);
    }
    if pod.budgets.len() > 1 && !pod.is_unstarted {
        let budgets: Vec<&String> =
            pod.budgets.iter().map(|&it| &workloads.budgets[it].name).collect();
        let budgets = names::some_of(&budgets, 4);
        let harm =
            format!("it is under several budgets ({budgets}), and Kubernetes evicts no such pod");
        let remedy = "narrow their selectors, or pass --ignore-budgets";
        add(FindingKind::OverlappingBudgets, harm, remedy, losses.ignore_budgets);
    }
    if let Some(annotation) = pod.stay_request {
        let harm = format!("its annotation {annotation} asks that it not be evicted");
        let remedy =
            "wait until it has finished, remove the annotation, or pass --ignore-do-not-evict";
        add(FindingKind::DoNotEvict, harm, remedy, losses.ignore_do_not_evict || departure.is_down);
    }
    if pod.may_haunt {
        let harm = "it tolerates the cordon, and the drain blocks if its replacements keep coming back; \
                    take away its toleration of node.kubernetes.io/unschedulable";
        add(FindingKind::PodStuck, harm.into(), "", true);
    }
    if let Some(doubt) = pod.doubt.as_ref().filter(|_| pod.tie == Tie::Replaced) {
        let harm =
            format!("whether it fits elsewhere cannot be told, as {doubt}; check that yourself");
        add(FindingKind::Unknown, harm, "", true);
    }
    points
}
