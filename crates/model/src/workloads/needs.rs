//! What a pod asks of the node that is to take it.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{NodeTerm, Selector};
use crate::{Effect, Labels, Taint};

/// By resource: CPU in thousandths, and any other in its own unit.
pub type Quantities = BTreeMap<String, i64>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Needs {
    /// All that the scheduler counts, but for the pod itself.
    pub requests: Quantities,
    pub placement: Placement,
    pub ports: Vec<HostPort>,
    pub affinity: Vec<PodTerm>,
    pub anti_affinity: Vec<PodTerm>,
    pub spread: Vec<Spread>,
    pub priority: i32,
    pub never_preempts: bool,
}

/// The needs that a node meets or fails by itself, whatever runs on it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Placement {
    pub node_selector: Labels,
    /// One term must match.
    pub node_affinity: Option<Vec<NodeTerm>>,
    /// For each volume that not every node can reach, terms of which one must match.
    pub volumes: Vec<Vec<NodeTerm>>,
    pub tolerations: Vec<Toleration>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Toleration {
    pub key: String,
    pub operator: String,
    pub value: String,
    pub effect: String,
    pub toleration_seconds: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct HostPort {
    /// `None` for all of the node's.
    pub address: Option<String>,
    pub protocol: String,
    pub port: u16,
}

/// Some pods, and the label by which nodes count as one place for them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodTerm {
    /// `None` matches no pod.
    pub selector: Option<Selector>,
    pub namespaces: Vec<String>,
    pub namespace_selector: Option<Selector>,
    pub topology_key: String,
}

/// A topology spread constraint that says DoNotSchedule.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Spread {
    pub term: PodTerm,
    pub max_skew: u32,
    pub min_domains: u32,
    /// Whether only the nodes that the pod selects count.
    pub honours_affinity: bool,
    /// Whether only the nodes whose taints it tolerates count.
    pub honours_taints: bool,
}

impl Placement {
    pub fn selects(&self, node: &str, labels: &Labels) -> bool {
        self.node_selector.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.node_affinity.as_ref().is_none_or(|terms| any_matches(terms, node, labels))
    }

    pub fn reaches_volumes(&self, node: &str, labels: &Labels) -> bool {
        self.volumes.iter().all(|terms| any_matches(terms, node, labels))
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| toleration.covers(taint))
    }

    pub fn tolerates_for_good(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| toleration.covers_for_good(taint))
    }

    /// The first of the taints that keeps it off a node.
    pub fn barred_by<'a>(&self, taints: &'a [Taint]) -> Option<&'a Taint> {
        let mut binding = taints.iter().filter(|taint| taint.effect != Effect::PreferNoSchedule);
        binding.find(|taint| !self.tolerates(taint))
    }
}

fn any_matches(terms: &[NodeTerm], node: &str, labels: &Labels) -> bool {
    terms.iter().any(|term| term.matches(node, labels))
}

impl Toleration {
    pub fn covers(&self, taint: &Taint) -> bool {
        (self.key.is_empty() || self.key == taint.key)
            && (self.operator == "Exists" || self.value == taint.value)
            && (self.effect.is_empty() || self.effect.parse() == Ok(taint.effect))
    }

    pub fn covers_for_good(&self, taint: &Taint) -> bool {
        self.covers(taint) && self.toleration_seconds.is_none()
    }
}

impl HostPort {
    pub fn collides_with(&self, other: &Self) -> bool {
        (self.port, &self.protocol) == (other.port, &other.protocol)
            && (self.address.is_none() || other.address.is_none() || self.address == other.address)
    }
}
