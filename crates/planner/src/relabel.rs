//! The difference between the labels and taints that a Node has and those that it should have.

use std::fmt;

use itertools::Itertools;
use poolkeeper_model::{Labels, Machine, Node, NodePool, Owned, PoolLabels, Taint, keys};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Relabel {
    pub set_labels: Labels,
    pub remove_labels: Vec<String>,
    pub set_taints: Vec<Taint>,
    pub remove_taints: Vec<Taint>,
    /// Only for a Node that has none.
    pub set_provider_id: Option<String>,
}

impl Relabel {
    /// Removes only what the record says that poolkeeper set.
    pub fn between(machine: &Machine, pool: &NodePool, node: &Node) -> Self {
        let (owned, mut taints) = (&machine.status.owned, pool.spec.taints.clone());
        taints.extend(keys::wants_outgoing_taint(pool, machine, node).then(keys::outgoing_taint));
        let mut labels = machine.node_labels(pool);
        let remove_labels = (owned.labels.iter())
            .filter(|key| !labels.contains_key(*key) && node.labels.contains_key(*key))
            .cloned()
            .collect();
        node.leave_to_the_cloud(&mut labels);
        // A role label counts by its presence, and installers give it various values.
        let role = keys::role_label(pool.spec.role);
        let any_value = |key: &String| *key == role && !pool.spec.labels.contains_key(key);
        labels.retain(|key, value| {
            node.labels.get(key).is_none_or(|present| present != value && !any_value(key))
        });
        let unwanted = |taint: &&Taint| {
            !taints.iter().any(|wanted| wanted.same_slot(taint))
                && owned.taints.contains(&taint.slot())
        };
        let provider_id = machine.status.node_provider_id.clone();
        Self {
            set_labels: labels,
            remove_labels,
            set_provider_id: provider_id.filter(|_| node.provider_id.is_none()),
            set_taints: taints.iter().filter(|t| !node.taints.contains(t)).cloned().collect(),
            remove_taints: node.taints.iter().filter(unwanted).cloned().collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// `None` where only poolkeeper's own labels change.
    pub fn pool_labels(&self, pool: &NodePool) -> Option<PoolLabels> {
        let sets = self.set_labels.keys().any(|key| pool.spec.labels.contains_key(key));
        let is_pools = |taint: &&Taint| taint.key != keys::OUTGOING;
        let dropped_taints = self.remove_taints.iter().filter(is_pools).cloned().collect_vec();
        let drops = !self.remove_labels.is_empty() || !dropped_taints.is_empty();
        let taints = self.set_taints.iter().any(|taint| is_pools(&taint));
        (sets || drops || taints).then(|| PoolLabels {
            pool: pool.name().to_owned(),
            labels: pool.spec.labels.clone(),
            taints: pool.spec.taints.clone(),
            dropped_labels: self.remove_labels.clone(),
            dropped_taints,
        })
    }

    /// Claims what is about to be set. It is recorded first, so that a crash orphans no key.
    pub fn claim(&self, owned: &mut Owned) {
        owned.labels.extend(self.set_labels.keys().cloned());
        owned.taints.extend(self.set_taints.iter().map(Taint::slot));
    }

    /// Gives up the claim on what has been removed.
    pub fn disclaim(&self, owned: &mut Owned) {
        owned.labels.retain(|key| !self.remove_labels.contains(key));
        owned.taints.retain(|slot| !self.remove_taints.iter().any(|taint| taint.slot() == *slot));
    }

    pub fn apply(&self, node: &mut Node) {
        node.labels.retain(|key, _| !self.remove_labels.contains(key));
        node.labels.extend(self.set_labels.clone());
        let replaced = |old: &Taint| self.set_taints.iter().any(|new| new.same_slot(old));
        node.taints.retain(|taint| !self.remove_taints.contains(taint) && !replaced(taint));
        node.taints.extend(self.set_taints.iter().cloned());
        node.provider_id = node.provider_id.take().or(self.set_provider_id.clone());
    }
}

impl fmt::Display for Relabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels = (self.set_labels.iter().map(|(key, value)| format!("+{key}={value}")))
            .chain(self.remove_labels.iter().map(|key| format!("-{key}")));
        let taints = (self.set_taints.iter().map(|taint| format!("+{taint}")))
            .chain(self.remove_taints.iter().map(|taint| format!("-{taint}")));
        let parts = [
            ("label", Vec::from_iter(labels).join(" ")),
            ("taint", Vec::from_iter(taints).join(" ")),
            ("set providerID", self.set_provider_id.clone().unwrap_or_default()),
        ];
        let changed = parts.iter().filter(|(_, changes)| !changes.is_empty());
        f.write_str(&changed.map(|(verb, changes)| format!("{verb} {changes}")).join(", "))
    }
}
