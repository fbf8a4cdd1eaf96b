//! Which nodes a pod's volumes tie it to.

use std::collections::{BTreeSet, HashMap};

use poolkeeper_model::workloads::{LocalVolume, NodeTerm, Operator, Requirement};
use poolkeeper_model::{Node, keys};

use crate::drain::volumes::Volume;
use crate::pods::Pod;

/// Older volumes say where they are by these labels, each under an old and a new name.
const PLACE_LABELS: [[&str; 2]; 2] = [
    ["failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"],
    ["failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"],
];

/// Bound volumes, by their claim.
pub(super) struct Storage<'a>(HashMap<String, &'a Volume>);

impl<'a> Storage<'a> {
    pub fn new(volumes: &'a [Volume]) -> Self {
        let bound = volumes.iter().filter(|volume| volume.is_bound());
        Self(bound.filter_map(|volume| Some((volume.claim()?, volume))).collect())
    }

    /// The volumes that its replacement will use too. An ephemeral one is made anew.
    fn kept_by(&self, pod: &Pod) -> impl Iterator<Item = &'a Volume> {
        pod.lasting_claims().filter_map(|claim| self.0.get(&claim).copied())
    }

    /// Lists of terms, of each of which a node must match one.
    pub fn reach(&self, pod: &Pod) -> Vec<Vec<NodeTerm>> {
        let each = self.kept_by(pod).flat_map(|it| by_labels(it).chain([it.node_terms().to_vec()]));
        each.filter(|terms| !terms.is_empty()).collect()
    }

    pub fn pin(&self, pod: &Pod, node: &Node) -> Option<String> {
        let pin = self.kept_by(pod).find(|it| it.holds_local_data() && it.is_pinned_to(node));
        pin.map(|volume| volume.metadata.name.clone())
    }

    /// The volumes whose data is on these nodes. `pods` are those that run there.
    pub fn local_to<'p>(
        &self,
        nodes: &[&Node],
        pods: impl Iterator<Item = &'p Pod>,
    ) -> Vec<LocalVolume> {
        let names =
            |node: &'_ Node| [Some(node.name.clone()), node.labels.get(keys::HOSTNAME).cloned()];
        let by_name: HashMap<String, &Node> = nodes
            .iter()
            .flat_map(|&node| names(node).into_iter().flatten().map(move |name| (name, node)))
            .collect();
        let mut found: BTreeSet<(String, String)> = BTreeSet::new();
        for (claim, volume) in self.0.iter().filter(|(_, volume)| volume.holds_local_data()) {
            let rules = || {
                volume
                    .node_terms()
                    .iter()
                    .flat_map(|it| it.match_expressions.iter().chain(&it.match_fields))
            };
            // Nearly every local volume names its node, which saves holding it against all.
            let suspects =
                match volume.is_on_disk() && rules().any(|rule| rule.key != keys::HOSTNAME) {
                    true => nodes.to_vec(),
                    false => rules()
                        .flat_map(|rule| &rule.values)
                        .filter_map(|it| by_name.get(it).copied())
                        .collect(),
                };
            let homes = suspects.into_iter().filter(|node| volume.is_pinned_to(node));
            found.extend(homes.map(|node| (claim.clone(), node.name.clone())));
        }
        for pod in pods {
            let folders = pod
                .claims()
                .filter(|claim| self.0.get(claim).is_some_and(|it| it.is_unplaced_folder()));
            found.extend(folders.map(|claim| (claim, pod.spec.node_name.clone())));
        }
        let local = |(claim, node): (String, String)| LocalVolume {
            name: self.0[&claim].metadata.name.clone(),
            claim,
            node,
        };
        found.into_iter().map(local).collect()
    }
}

/// A node with no such label at all is taken to be everywhere.
fn by_labels(volume: &Volume) -> impl Iterator<Item = Vec<NodeTerm>> {
    PLACE_LABELS.into_iter().filter_map(|keys| {
        let places = keys.iter().find_map(|key| volume.metadata.labels.get(*key))?;
        let places: Vec<&str> = places.split("__").collect();
        let there = keys.map(|key| vec![Requirement::new(key, Operator::In, &places)]);
        let all_keys = PLACE_LABELS.as_flattened().iter();
        let nowhere =
            all_keys.map(|key| Requirement::new(key, Operator::DoesNotExist, &[])).collect();
        let term = |match_expressions| NodeTerm { match_expressions, ..NodeTerm::default() };
        Some(there.into_iter().chain([nowhere]).map(term).collect())
    })
}
