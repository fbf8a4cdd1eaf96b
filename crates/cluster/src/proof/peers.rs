//! The healthy nodes that a node is compared with.

use std::sync::Arc;

use poolkeeper_model::{Machine, Node, Readiness, Role, Snapshot};

/// Enough for one odd node to be outvoted, and few enough to ask about each.
const MOST: usize = 5;

#[derive(Clone, Debug, Default)]
pub struct Peers {
    /// The most alike first.
    pub(super) nodes: Vec<Arc<Node>>,
    /// They are of its own pool.
    pub(super) are_siblings: bool,
}

impl Peers {
    pub(super) fn of(machine: &Machine, has_gpus: bool, snapshot: &Snapshot) -> Self {
        let others = || healthy(snapshot).filter(|(node, _)| node.name != machine.name());
        let is_sibling =
            |own: Option<&Machine>| own.is_some_and(|own| own.spec.pool == machine.spec.pool);
        let is_alike = |node: &Node| {
            (node.capacity.gpus > 0) == has_gpus
                && node.role().holds_quorum() == machine.spec.role.holds_quorum()
        };
        let first = |chosen: &dyn Fn(&Node, Option<&Machine>) -> bool| {
            let found = others().filter(|(node, own)| chosen(node, *own)).take(MOST);
            Some(Vec::from_iter(found.map(|(node, _)| node.clone())))
                .filter(|nodes| !nodes.is_empty())
        };
        let siblings = first(&|_, own| is_sibling(own));
        let are_siblings = siblings.is_some();
        let nodes = siblings
            .or_else(|| first(&|node, _| is_alike(node)))
            .or_else(|| first(&|node, _| node.role() != Role::ControlPlane))
            .or_else(|| first(&|_, _| true));
        Self { nodes: nodes.unwrap_or_default(), are_siblings }
    }

    pub(super) fn siblings(&self) -> &[Arc<Node>] {
        if self.are_siblings { &self.nodes } else { &[] }
    }
}

/// The nodes that are Ready and proven, and not on their way out, each with its record.
pub(super) fn healthy(snapshot: &Snapshot) -> impl Iterator<Item = (&Arc<Node>, Option<&Machine>)> {
    let ready = snapshot.nodes.values();
    let ready = ready.filter(|node| node.readiness == Readiness::Ready && !node.is_unproven());
    let recorded = ready.map(|node| (node, snapshot.machines.get(&node.name).map(AsRef::as_ref)));
    recorded.filter(|(node, own): &(_, Option<&Machine>)| {
        own.is_none_or(|own| own.is_proven(node) && !own.is_leaving())
    })
}
