//! The nodes that there are and will be, and the pods on them.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use poolkeeper_model::workloads::{Budget, Health, Pod, Quantities, Tie, Workloads};
use poolkeeper_model::{Effect, Labels, Node, Snapshot, Taint, keys};

use super::course::Wave;
use super::newcomers::{Newcomer, reconfigured};
use super::{Course, Departure};
use crate::Relabel;

/// How to settle what cannot be known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outlook {
    /// Starting pods turn Ready, and each new node is like an old one.
    Hopeful,
    /// They do not, and new nodes have only what their pool and flavor promise.
    Lean,
    /// A pool's new nodes are all like the same old one: in one zone, say.
    Uniform,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Presence {
    Absent,
    /// A Node that takes no pods, and still counts as a place to spread them over.
    Closed,
    Open,
}

pub(super) struct Host<'a> {
    pub name: &'a str,
    pub labels: Cow<'a, Labels>,
    pub taints: Vec<Taint>,
    pub allocatable: Cow<'a, Quantities>,
    /// What it has for pods once it is back with other kubelet settings.
    pub reconfigured: Option<Quantities>,
    /// Before the plan begins.
    pub presence: Presence,
    pub departure: Option<(&'a Course, &'a Departure)>,
}

pub(super) struct World<'a> {
    pub workloads: &'a Workloads,
    pub outlook: Outlook,
    pub hosts: Vec<Host<'a>>,
    /// Each with its host. A DaemonSet's is here once more for each new node.
    pub pods: Vec<(&'a Pod, Option<usize>)>,
    pub waves: Vec<Wave<usize>>,
}

pub(super) fn cordon() -> Taint {
    Taint { key: keys::CORDON.into(), value: String::new(), effect: Effect::NoSchedule }
}

/// Each budget, with how many of its pods are Ready.
pub(super) fn ready_by_budget(workloads: &Workloads) -> impl Iterator<Item = (&Budget, u32)> {
    let mut ready = vec![0; workloads.budgets.len()];
    for pod in workloads.pods.iter().filter(|pod| pod.health == Health::Ready) {
        pod.budgets.iter().for_each(|&budget| ready[budget] += 1);
    }
    workloads.budgets.iter().zip(ready)
}

impl<'a> World<'a> {
    pub fn new(
        snapshot: &'a Snapshot,
        workloads: &'a Workloads,
        courses: &[&'a Course],
        outlook: Outlook,
    ) -> Self {
        let relabels = courses.iter().flat_map(|course| &course.relabels);
        let relabels: HashMap<_, _> = relabels.map(|(name, relabel)| (name, relabel)).collect();
        let opening: HashSet<&String> =
            courses.iter().flat_map(|course| &course.waves).flat_map(|wave| &wave.opens).collect();
        let existing = snapshot.nodes.iter().map(|(name, node)| {
            Host::existing(node, workloads, relabels.get(name).copied(), opening.contains(name))
        });
        let mut hosts: Vec<Host> = existing.collect();
        let mut places: HashMap<&str, usize> =
            hosts.iter().enumerate().map(|(at, host)| (host.name, at)).collect();

        // A pod whose Node has gone is about to be deleted.
        let placed = |pod: &'a Pod| match &pod.node {
            Some(node) => Some((pod, Some(*places.get(node.as_str())?))),
            None => Some((pod, None)),
        };
        let mut pods: Vec<_> = workloads.pods.iter().filter_map(placed).collect();
        let static_pods = workloads.pods.iter().filter(|pod| pod.tie == Tie::Static);
        let static_pods = static_pods.into_group_map_by(|pod| pod.node.as_ref());
        for &course in courses {
            for newcomer in &course.newcomers {
                let host = Host::coming(newcomer, &course.newcomers[0], workloads, outlook);
                let daemons = workloads.daemons.iter().filter(|pod| {
                    let placement = &pod.needs.placement;
                    placement.selects(host.name, &host.labels)
                        && placement.barred_by(&host.taints).is_none()
                });
                let inherited =
                    static_pods.get(&newcomer.model.as_ref()).into_iter().flatten().copied();
                pods.extend(daemons.chain(inherited).map(|pod| (pod, Some(hosts.len()))));
                places.insert(host.name, hosts.len());
                hosts.push(host);
            }
            for departure in &course.departures {
                if let Some(&at) = places.get(departure.node.as_str()) {
                    hosts[at].departure = Some((course, departure));
                    hosts[at].reconfigure(snapshot, departure);
                }
            }
        }
        Self { workloads, outlook, hosts, pods, waves: waves(courses, &places) }
    }
}

/// Pools that only grow or shrink do so at once, and then the rolls follow one another.
fn waves(courses: &[&Course], places: &HashMap<&str, usize>) -> Vec<Wave<usize>> {
    let mut waves = vec![Wave::default()];
    for wave in courses.iter().flat_map(|course| &course.waves) {
        if wave.is_roll {
            waves.push(Wave { is_roll: true, ..Wave::default() });
        }
        let at = if wave.is_roll { waves.len() - 1 } else { 0 };
        let Wave { closes, opens, drains, removes, reopens, .. } = &mut waves[at];
        let lists = [
            (closes, &wave.closes),
            (opens, &wave.opens),
            (drains, &wave.drains),
            (removes, &wave.removes),
            (reopens, &wave.reopens),
        ];
        for (hosts, names) in lists {
            hosts.extend(names.iter().filter_map(|name| places.get(name.as_str()).copied()));
        }
    }
    waves
}

impl<'a> Host<'a> {
    fn existing(
        node: &'a Node,
        workloads: &'a Workloads,
        relabel: Option<&Relabel>,
        opens: bool,
    ) -> Self {
        let (labels, mut taints) = match relabel {
            Some(relabel) => {
                let mut node = node.clone();
                relabel.apply(&mut node);
                (Cow::Owned(node.labels), node.taints)
            }
            None => (Cow::Borrowed(&node.labels), node.taints.clone()),
        };
        let is_transient =
            |key: &str| key == keys::UNPROVEN || key == "node.kubernetes.io/not-ready";
        taints.retain(|taint| taint.key != keys::CORDON && !(opens && is_transient(&taint.key)));
        let is_open = !opens && !node.unschedulable && node.is_ready();
        let allocatable = workloads.allocatable.get(&node.name).map(Cow::Borrowed);
        Self {
            name: &node.name,
            labels,
            taints,
            allocatable: allocatable.unwrap_or_default(),
            reconfigured: None,
            presence: if is_open { Presence::Open } else { Presence::Closed },
            departure: None,
        }
    }

    fn reconfigure(&mut self, snapshot: &Snapshot, departure: &Departure) {
        let Some((from, to)) = &departure.settings else { return };
        let Some(node) = snapshot.nodes.get(self.name) else { return };
        let room = self.reconfigured.insert(self.allocatable.clone().into_owned());
        reconfigured(room, node.capacity, from, to);
    }

    fn coming(
        newcomer: &'a Newcomer,
        first: &Newcomer,
        workloads: &Workloads,
        outlook: Outlook,
    ) -> Self {
        let mut labels = newcomer.labels.clone();
        match outlook {
            Outlook::Hopeful => labels.extend(newcomer.guessed_labels.clone()),
            Outlook::Uniform => labels.extend(first.guessed_labels.clone()),
            Outlook::Lean => {}
        }
        let allocatable =
            newcomer.allocatable(|node| workloads.allocatable.get(node), outlook == Outlook::Lean);
        Self {
            name: &newcomer.name,
            labels: Cow::Owned(labels),
            taints: newcomer.taints.clone(),
            allocatable: Cow::Owned(allocatable),
            reconfigured: None,
            presence: Presence::Absent,
            departure: None,
        }
    }
}
