//! A watch of the pods that have no node, which is small however large the cluster is.

use std::collections::BTreeSet;

use crate::pods::Pod;
use crate::watch::{Kind, Mirror};
use crate::{Cluster, Error};

pub struct Unscheduled(Mirror<Pod>);

impl Unscheduled {
    pub async fn watch(cluster: &Cluster) -> Result<Self, Error> {
        let fields = "spec.nodeName=,status.phase=Pending".to_owned();
        Mirror::open(cluster, Pod::PATH, Some(fields)).await.map(Self)
    }

    /// Safe to cancel.
    pub async fn changed(&mut self) {
        self.0.changed().await;
    }

    /// Those that the scheduler has given up on, as namespace/name.
    pub fn unschedulable(&self) -> BTreeSet<String> {
        let pods = self.0.iter().filter(|pod| pod.is_unschedulable() && pod.daemon_set().is_none());
        pods.map(|pod| pod.metadata.full_name()).collect()
    }
}
