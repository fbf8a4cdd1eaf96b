//! Volumes that Longhorn keeps several copies of, on the nodes' own disks.

use std::collections::BTreeSet;

use super::{Data, Stored};
use crate::{Loss, LossKind};

#[derive(Clone, Debug, Default)]
pub struct Replicated {
    pub volumes: Vec<ReplicatedVolume>,
    /// The nodes that take new copies, or are new and about to.
    pub open: BTreeSet<String>,
}

#[derive(Clone, Debug, Default)]
pub struct ReplicatedVolume {
    pub name: String,
    /// As namespace/name.
    pub claim: Option<String>,
    /// How many good copies it should have.
    pub wanted: usize,
    /// It is attached, and its engine does not call it healthy.
    pub is_degraded: bool,
    /// Two of its copies may be on one node.
    pub shares_nodes: bool,
    /// Each with its node.
    pub copies: Vec<(String, CopyState)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyState {
    /// Whole, and on a node that works.
    Good,
    /// It was whole once, and is what is left to salvage if no copy is good.
    Stale,
    Building,
    /// It holds nothing, and nothing is filling it.
    Empty,
}

impl ReplicatedVolume {
    fn nodes(&self, state: CopyState) -> impl Iterator<Item = &str> {
        self.copies.iter().filter(move |(_, own)| *own == state).map(|(node, _)| node.as_str())
    }

    pub fn good_copies(&self) -> usize {
        self.nodes(CopyState::Good).count()
    }

    pub fn is_on(&self, node: &str) -> bool {
        self.copies.iter().any(|(own, _)| own == node)
    }

    pub fn is_building(&self) -> bool {
        self.nodes(CopyState::Building).next().is_some()
    }

    /// Whether the data would go with this node. A good copy on another that goes too is no help.
    pub fn has_last_copy_on(&self, node: &str, goes: impl Fn(&str) -> bool) -> bool {
        if self.nodes(CopyState::Good).any(|own| own == node) {
            self.nodes(CopyState::Good).all(|own| own == node || goes(own))
        } else {
            self.good_copies() == 0 && self.nodes(CopyState::Stale).any(|own| own == node)
        }
    }

    pub fn last_copy(&self, node: &str) -> Stored {
        let data = Data::LastCopy { volume: self.name.clone(), claim: self.claim.clone() };
        Stored { node: node.to_owned(), data }
    }

    /// Going on with fewer copies than it should have, and at least one.
    pub fn redundancy(&self) -> Loss {
        LossKind::DeleteLocalVolumes.of(format!("spare copies of Longhorn volume {}", self.name))
    }
}

impl Replicated {
    pub fn on<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a ReplicatedVolume> {
        self.volumes.iter().filter(move |volume| volume.is_on(node))
    }

    /// Whether Longhorn has a good copy to build another from, and a node that stays to build it on.
    pub fn can_copy(&self, volume: &ReplicatedVolume, goes: impl Fn(&str) -> bool) -> bool {
        let is_free = |node: &str| {
            volume.shares_nodes || volume.nodes(CopyState::Good).all(|holder| holder != node)
        };
        volume.good_copies() > 0 && self.open.iter().any(|node| !goes(node) && is_free(node))
    }

    /// Whether it lacks a copy that waiting could give it.
    pub fn is_healing(&self, volume: &ReplicatedVolume) -> bool {
        match volume.good_copies() < volume.wanted {
            true => self.can_copy(volume, |_| false),
            false => volume.is_degraded,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::CopyState::{Building, Good, Stale};
    use super::*;

    fn volume(copies: &[(&str, CopyState)]) -> ReplicatedVolume {
        let copies = copies.iter().map(|&(node, state)| (node.to_owned(), state)).collect();
        ReplicatedVolume { wanted: 2, copies, ..ReplicatedVolume::default() }
    }

    #[test]
    fn a_copy_is_the_last_unless_a_good_one_stays() {
        let is_last = |copies| volume(copies).has_last_copy_on("a", |node| node == "leaving");
        assert!(!is_last(&[("a", Good), ("b", Good)]));
        assert!(is_last(&[("a", Good), ("b", Building), ("c", Stale)]));
        assert!(is_last(&[("a", Good), ("leaving", Good)]));
        assert!(is_last(&[("a", Stale), ("b", Stale)]));
        assert!(!is_last(&[("a", Stale), ("leaving", Good)]));
        assert!(!is_last(&[("a", Building), ("b", Stale)]));
    }

    #[test]
    fn a_volume_is_waited_for_only_where_it_has_a_node_to_heal_on() {
        let is_healing = |open: &[&str], volume: ReplicatedVolume| {
            let open = open.iter().map(|&node| node.to_owned()).collect();
            Replicated { open, volumes: Vec::new() }.is_healing(&volume)
        };
        let short = || volume(&[("a", Good), ("gone", Stale)]);
        assert!(is_healing(&["a", "b"], short()));
        assert!(!is_healing(&["a"], short()));
        assert!(is_healing(&["a"], ReplicatedVolume { shares_nodes: true, ..short() }));
        assert!(!is_healing(&["a", "b"], volume(&[("gone", Stale)])));
        let whole = || volume(&[("a", Good), ("b", Good)]);
        assert!(!is_healing(&["c"], whole()));
        assert!(is_healing(&[], ReplicatedVolume { is_degraded: true, ..whole() }));
    }
}
