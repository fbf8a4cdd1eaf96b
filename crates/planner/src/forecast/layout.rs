//! Turns selectors into numbers once, so that a rehearsal compares no text.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use itertools::Itertools;
use poolkeeper_model::Labels;
use poolkeeper_model::workloads::{Needs, Placement, Pod, PodTerm, Quantities, Selector, Spread};

use super::world::{World, cordon};

pub(super) const CPU: usize = 0;
pub(super) const MEMORY: usize = 1;
pub(super) const PODS: usize = 2;

pub(super) struct Layout<'a> {
    pub world: &'a World<'a>,
    pub resources: Vec<&'a str>,
    pub classes: Vec<Class<'a>>,
    /// By pod.
    pub class_of: Vec<usize>,
    pub topologies: Vec<Topology>,
    /// The topology of each tally. A tally counts certain pods in each of its domains.
    pub tallies: Vec<usize>,
    candidates: Vec<OnceCell<Vec<Candidate>>>,
}

/// Pods that the scheduler cannot tell apart.
#[derive(Clone)]
pub(super) struct Class<'a> {
    pub needs: &'a Needs,
    /// Classes with the same number have the same candidates.
    pub placement: usize,
    pub requests: Vec<(usize, i64)>,
    pub counted_in: Vec<usize>,
    /// Tallies that must be zero where it goes.
    pub apart_from: Vec<usize>,
    /// Tallies that must not be.
    pub near: Vec<usize>,
    pub spread: Vec<(usize, &'a Spread)>,
}

impl Class<'_> {
    pub fn request(&self, resource: usize) -> Option<i64> {
        self.requests.iter().find(|(asked, _)| *asked == resource).map(|(_, amount)| *amount)
    }
}

/// A way to group hosts into domains, such as zones.
pub(super) struct Topology {
    /// By host. `None` where it does not count.
    pub domain_of: Vec<Option<u32>>,
    pub skips_closed: bool,
}

/// A host that a pod could use if it were open and had room.
#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub host: usize,
    /// A PreferNoSchedule taint makes it a last resort.
    pub is_shunned: bool,
}

/// Numbers things in the order that they are first seen.
struct Numbering<T> {
    numbers: HashMap<T, usize>,
    items: Vec<T>,
}

impl<T> Default for Numbering<T> {
    fn default() -> Self {
        Self { numbers: HashMap::new(), items: Vec::new() }
    }
}

impl<T: Clone + Eq + Hash> Numbering<T> {
    fn of(&mut self, item: T) -> usize {
        *self.numbers.entry(item).or_insert_with_key(|item| {
            self.items.push(item.clone());
            self.items.len() - 1
        })
    }
}

/// Which hosts count, and by which label they are grouped. Each placement has only the part that
/// matters, so that replicas with volumes of their own still share a topology.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Grouping<'a> {
    key: &'a str,
    also_labelled: Vec<&'a str>,
    selected_by: Option<Placement>,
    tolerated_by: Option<Placement>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Counted<'a> {
    /// The pods that match all of these.
    Matching(&'a [PodTerm]),
    /// The pods that have this anti-affinity.
    Repelling(&'a PodTerm),
}

#[derive(Default)]
struct Builder<'a> {
    resources: Numbering<&'a str>,
    placements: Numbering<&'a Placement>,
    groupings: Numbering<Grouping<'a>>,
    tallies: Numbering<(Counted<'a>, usize)>,
}

impl<'a> Layout<'a> {
    pub fn new(world: &'a World<'a>) -> Self {
        let mut builder = Builder::default();
        _ = ["cpu", "memory", "pods"].map(|name| builder.resources.of(name));
        let mut own: HashMap<*const Needs, Class> = HashMap::new();
        for (pod, _) in &world.pods {
            own.entry(Arc::as_ptr(&pod.needs)).or_insert_with(|| builder.class(&pod.needs));
        }

        let index = Index::new(&builder.tallies.items);
        let (mut classes, mut kinds) = (Vec::new(), Numbering::default());
        let class_of = world.pods.iter().map(|(pod, _)| {
            let (needs, matched) = (Arc::as_ptr(&pod.needs), index.matched_by(pod, world));
            let number = kinds.of((needs, matched));
            if number == classes.len() {
                let mut class = own[&needs].clone();
                for &tally in &kinds.items[number].1 {
                    match builder.tallies.items[tally].0 {
                        Counted::Matching(_) => class.counted_in.push(tally),
                        Counted::Repelling(_) => class.apart_from.push(tally),
                    }
                }
                classes.push(class);
            }
            number
        });
        let groupings = &builder.groupings.items;
        Self {
            world,
            class_of: class_of.collect(),
            classes,
            topologies: groupings.iter().map(|grouping| grouping.topology(world)).collect(),
            tallies: builder.tallies.items.iter().map(|(_, topology)| *topology).collect(),
            candidates: vec![OnceCell::new(); builder.placements.items.len()],
            resources: builder.resources.items,
        }
    }

    pub fn class(&self, pod: usize) -> &Class<'a> {
        &self.classes[self.class_of[pod]]
    }

    /// By resource.
    pub fn amounts(&self, room: &Quantities) -> Vec<i64> {
        self.resources.iter().map(|name| room.get(*name).copied().unwrap_or(0)).collect()
    }

    pub fn candidates(&self, class: &Class) -> &[Candidate] {
        let placement = &class.needs.placement;
        self.candidates[class.placement].get_or_init(|| {
            let suitable = self.world.hosts.iter().enumerate().filter(|(_, host)| {
                placement.selects(host.name, &host.labels)
                    && placement.reaches_volumes(host.name, &host.labels)
                    && placement.barred_by(&host.taints).is_none()
            });
            let candidates = suitable.map(|(at, host)| Candidate {
                host: at,
                is_shunned: host.taints.iter().any(|taint| !placement.tolerates(taint)),
            });
            candidates.collect()
        })
    }
}

impl<'a> Builder<'a> {
    /// Without what follows from the pod's labels.
    fn class(&mut self, needs: &'a Needs) -> Class<'a> {
        let one = std::slice::from_ref;
        let plain = |term: &'a PodTerm| Grouping { key: &term.topology_key, ..Grouping::default() };
        let requests =
            needs.requests.iter().map(|(name, amount)| (self.resources.of(name), *amount));
        let requests = requests.chain([(PODS, 1)]).collect();
        let mut tally = |counted, grouping| self.tallies.of((counted, self.groupings.of(grouping)));
        let Placement { node_selector, node_affinity, tolerations, .. } = &needs.placement;
        let topology_keys = needs.spread.iter().map(|spread| spread.term.topology_key.as_str());
        let spread = needs.spread.iter().map(|spread| {
            let grouping = Grouping {
                also_labelled: topology_keys.clone().collect(),
                selected_by: spread.honours_affinity.then(|| Placement {
                    node_selector: node_selector.clone(),
                    node_affinity: node_affinity.clone(),
                    ..Placement::default()
                }),
                tolerated_by: spread.honours_taints.then(|| Placement {
                    tolerations: tolerations.clone(),
                    ..Placement::default()
                }),
                ..plain(&spread.term)
            };
            (tally(Counted::Matching(one(&spread.term)), grouping), spread)
        });
        let (apart, near) = (&needs.anti_affinity, &needs.affinity);
        Class {
            needs,
            requests,
            spread: spread.collect(),
            counted_in: apart
                .iter()
                .map(|term| tally(Counted::Repelling(term), plain(term)))
                .collect(),
            apart_from: apart
                .iter()
                .map(|term| tally(Counted::Matching(one(term)), plain(term)))
                .collect(),
            near: near.iter().map(|term| tally(Counted::Matching(near), plain(term))).collect(),
            placement: self.placements.of(&needs.placement),
        }
    }
}

impl Grouping<'_> {
    fn topology(&self, world: &World) -> Topology {
        let mut domains = Numbering::default();
        let (selector, tolerator) = (self.selected_by.as_ref(), self.tolerated_by.as_ref());
        let domain_of = world.hosts.iter().map(|host| {
            let counts = self.also_labelled.iter().all(|key| host.labels.contains_key(*key))
                && selector.is_none_or(|placement| placement.selects(host.name, &host.labels))
                && tolerator.is_none_or(|placement| placement.barred_by(&host.taints).is_none());
            host.labels.get(self.key).filter(|_| counts).map(|value| domains.of(value) as u32)
        });
        let skips_closed = tolerator.is_some_and(|placement| !placement.tolerates(&cordon()));
        Topology { domain_of: domain_of.collect(), skips_closed }
    }
}

/// A namespace and a label, either of which may be any.
type Anchor<'a> = (Option<&'a str>, Option<(&'a str, &'a str)>);

/// Finds the tallies whose terms match a pod, without trying them all.
struct Index<'a>(HashMap<Anchor<'a>, Vec<(usize, &'a [PodTerm])>>);

impl<'a> Index<'a> {
    fn new(tallies: &[(Counted<'a>, usize)]) -> Self {
        let mut index: HashMap<Anchor, Vec<_>> = HashMap::new();
        for (tally, (counted, _)) in tallies.iter().enumerate() {
            let terms = match *counted {
                Counted::Matching(terms) => terms,
                Counted::Repelling(term) => std::slice::from_ref(term),
            };
            let Some(first) = terms.first() else { continue };
            let namespace = match first.namespaces.as_slice() {
                [only] if first.namespace_selector.is_none() => Some(only.as_str()),
                _ => None,
            };
            let labels = match first.selector.as_ref().and_then(Selector::anchor) {
                Some((key, values)) => {
                    values.iter().map(|value| Some((key, value.as_str()))).collect()
                }
                None => vec![None],
            };
            for label in labels {
                index.entry((namespace, label)).or_default().push((tally, terms));
            }
        }
        Self(index)
    }

    fn matched_by(&self, pod: &'a Pod, world: &World) -> Vec<usize> {
        let home = world.workloads.namespaces.get(&pod.namespace);
        let labels = pod.labels.iter().map(|(key, value)| Some((key.as_str(), value.as_str())));
        let anchors = labels
            .chain([None])
            .flat_map(|label| [(Some(pod.namespace.as_str()), label), (None, label)]);
        let near = anchors.filter_map(|anchor| self.0.get(&anchor)).flatten();
        let matched = near.filter(|(_, terms)| terms.iter().all(|term| matches(term, pod, home)));
        matched.map(|(tally, _)| *tally).sorted_unstable().dedup().collect()
    }
}

fn matches(term: &PodTerm, pod: &Pod, home: Option<&Labels>) -> bool {
    let selects_home = |selector: &Selector| home.is_some_and(|home| selector.matches(home));
    (term.namespaces.contains(&pod.namespace) || term.namespace_selector.iter().any(selects_home))
        && term.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
}
