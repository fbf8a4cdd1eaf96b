//! Giving a primary somewhere to switch over to.
//!
//! Operators promote only a replica on an uncordoned node. Where a run has cordoned all of those, the
//! primary's node would wait for a replica to move, and the replicas' nodes for their turn.

use poolkeeper_model::Node;

use super::Drain;
use super::filter::{Fate, Filter};
use super::holdout::{Answer, Holdout};
use crate::Error;
use crate::budgets::Budget;
use crate::pods::{Pod, pods_in};
use crate::storage::{Claims, Volume};

impl Drain<'_> {
    /// Evicts one of the primary's replicas ahead of its own node's drain, unless one is on an
    /// uncordoned node or on its way there. The peer's own budget is honoured. Returns whether one
    /// was evicted.
    pub(super) async fn evict_a_peer(&self, primary: &Pod, budget: &Budget) -> Result<bool, Error> {
        let Some(owner) = primary.controller() else { return Ok(false) };
        let cluster = self.store.cluster();
        let mut peers: Vec<Pod> = cluster.list(&pods_in(&primary.metadata.namespace), "").await?;
        peers.retain(|pod| {
            pod.controller().is_some_and(|other| other.uid == owner.uid)
                && !pod.is_finished()
                && !budget.covers(pod)
        });
        let node_of =
            |pod: &Pod| self.store.read(|now| now.nodes.get(&pod.spec.node_name).cloned());
        let serves_on_cordoned_node =
            |pod: &Pod| pod.is_serving() && node_of(pod).is_some_and(|node| node.unschedulable);
        if peers.is_empty() || !peers.iter().all(serves_on_cordoned_node) {
            return Ok(false);
        }

        let volumes: Vec<Volume> = cluster.list_all().await?;
        let (claims, mut filter) = (Claims::new(&volumes), Filter::default());
        filter.look_up(cluster, peers.iter()).await?;
        // One with data on its node could not start elsewhere, or would start empty.
        let is_tied = |pod: &Pod, node: &Node| {
            let mut pinned = volumes.iter().filter(|volume| volume.is_pinned_to(node));
            pinned.any(|volume| pod.claims().any(|claim| volume.claim() == Some(claim)))
                || !claims.host_data(pod, &filter.workload(pod)).is_empty()
        };
        let may_go = |pod: &&Pod| {
            node_of(pod).is_some_and(|node| {
                self.others.contains(&node.name)
                    && filter.fate(pod, Some(&node), cluster.now(), &self.accepted) == Fate::Evict
                    && !is_tied(pod, &node)
            })
        };
        let Some(peer) = peers.iter().find(may_go) else { return Ok(false) };
        Ok(matches!(self.evict(&Holdout::of(peer)).await, (_, Answer::Accepted)))
    }
}
