//! The site's own conditions for taking a node.

use async_trait::async_trait;
use poolkeeper_cluster::Cluster;
use poolkeeper_model::{Failure, Finding, Interval};

#[async_trait]
pub trait Gate: Send + Sync {
    fn name(&self) -> &str;

    fn applies_to(&self, pool: &str) -> bool;

    /// How long it may keep failing before the run is blocked.
    fn timeout(&self) -> Interval;

    /// How long it must keep passing, since a system takes a while to notice that a node has gone.
    fn steady_for(&self) -> Interval;

    /// What is amiss with it now, as far as that can be told without running anything.
    async fn examine(&self, cluster: &Cluster) -> Option<Finding>;

    /// Asks once, before this node is taken. The error says what was seen instead.
    async fn check(&self, cluster: &Cluster, pool: &str, node: &str) -> Result<(), Failure>;
}
