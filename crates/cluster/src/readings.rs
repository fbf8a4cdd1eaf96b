//! What a plan reads of the whole cluster for each of its pools, and so reads only once.

use std::collections::{BTreeMap, BTreeSet};

use poolkeeper_model::Labels;
use tokio::sync::OnceCell;

use crate::proof::DaemonSet;
use crate::{Cluster, Error};

/// By Node, its labels and annotations that were set by hand.
pub(crate) type HandSet = BTreeMap<String, (Labels, Labels)>;

#[derive(Default)]
pub struct Readings {
    /// One listing of all Nodes is then cheaper than one for each pool.
    has_many_pools: bool,
    claimed_names: OnceCell<BTreeSet<String>>,
    hand_set: OnceCell<HandSet>,
    /// `None` where they may not be read.
    pub(crate) daemon_sets: OnceCell<Option<Vec<DaemonSet>>>,
}

impl Readings {
    pub fn for_pools(count: usize) -> Self {
        Self { has_many_pools: count > 1, ..Self::default() }
    }

    pub async fn claimed_names(&self, cluster: &Cluster) -> Result<BTreeSet<String>, Error> {
        self.claimed_names.get_or_try_init(|| cluster.claimed_names()).await.cloned()
    }

    /// For these Nodes of that pool.
    pub async fn hand_set(
        &self,
        cluster: &Cluster,
        pool: &str,
        nodes: &[&str],
    ) -> Result<HandSet, Error> {
        if nodes.is_empty() {
            return Ok(HandSet::new());
        }
        if !self.has_many_pools {
            return cluster.hand_set(Some(pool)).await;
        }
        let all = self.hand_set.get_or_try_init(|| cluster.hand_set(None)).await?;
        let found = nodes.iter().filter_map(|node| all.get_key_value(*node));
        Ok(found.map(|(node, set)| (node.clone(), set.clone())).collect())
    }
}
