//! The DaemonSets that select a node, and are healthy elsewhere, must be Ready on it.

use std::sync::Arc;

use itertools::Itertools;
use poolkeeper_model::workloads::Placement;
use poolkeeper_model::{Labels, Node, keys, names};

use super::{Check, Verdict};
use crate::pods::Pod;
use crate::storage::{Controller, Templated};
use crate::{Cluster, Error};

pub(super) const NAME: &str = "daemonsets";

#[derive(Debug, Default)]
pub(crate) struct DaemonSet {
    /// As namespace/name.
    pub name: String,
    pub uid: String,
    pub placement: Placement,
    pub host_paths: Vec<String>,
    pub pod_labels: Labels,
    /// How many of its pods are Ready, on any node.
    pub ready: u32,
}

impl Cluster {
    pub(super) async fn daemon_sets(&self) -> Result<Vec<DaemonSet>, Error> {
        let listed: Vec<Controller> = self.list("/apis/apps/v1/daemonsets", "").await?;
        let live = listed.into_iter().filter(|set| {
            set.metadata.deletion_timestamp.is_none() && set.spec.template.spec.node_name.is_empty()
        });
        let read = |Controller { metadata, spec: Templated { template, .. }, status }| DaemonSet {
            name: metadata.full_name(),
            uid: metadata.uid,
            placement: template.spec.needs(&template.metadata, Vec::new()).placement,
            host_paths: template.host_paths().collect(),
            pod_labels: template.metadata.labels,
            ready: status.ready_replicas,
        };
        Ok(live.map(read).collect())
    }
}

impl DaemonSet {
    pub fn runs_on(&self, node: &Node) -> bool {
        // Its controller adds tolerations for some of these, and the others will be lifted.
        let lasting = node.taints.iter().filter(|taint| keys::reserved_taint(&taint.key).is_none());
        self.placement.selects(&node.name, &node.labels)
            && self.placement.barred_by(&lasting.cloned().collect_vec()).is_none()
    }

    pub fn mounts(&self, folder: &str) -> bool {
        self.host_paths.iter().any(|path| path.ends_with(folder))
    }

    pub fn is_ready_among<'a>(&self, mut pods: impl Iterator<Item = &'a Pod>) -> bool {
        pods.any(|pod| pod.is_of(&self.uid) && pod.is_serving())
    }

    fn is_on_any(&self, peers: &[Arc<Vec<Pod>>]) -> bool {
        peers.iter().flat_map(|pods| pods.iter()).any(|pod| pod.is_of(&self.uid))
    }

    /// `peers` has the pods of each node that it is compared with.
    fn is_healthy_on(&self, peers: &[Arc<Vec<Pod>>]) -> bool {
        let own = peers.iter().flat_map(|pods| pods.iter()).filter(|pod| pod.is_of(&self.uid));
        let (ready, unready): (Vec<&Pod>, Vec<&Pod>) = own.partition(|pod| pod.is_serving());
        match ready.len() + unready.len() {
            0 => self.ready > 0,
            _ => ready.len() > unready.len(),
        }
    }
}

/// `wanted` are those that run on the node, and `pods` are the node's.
pub(super) fn judge(wanted: &[&DaemonSet], pods: &[&Pod], peers: &[Arc<Vec<Pod>>]) -> Check {
    let unready = wanted.iter().filter(|set| !set.is_ready_among(pods.iter().copied()));
    let (healthy, broken): (Vec<&&DaemonSet>, Vec<_>) =
        unready.partition(|set| set.is_healthy_on(peers));
    let described = |sets: &[&&DaemonSet]| {
        let describe = |set: &&&DaemonSet| {
            let pod = pods.iter().find(|pod| pod.is_of(&set.uid));
            format!("{} ({})", set.name, pod.map_or("no pod there yet".into(), |pod| pod.state()))
        };
        names::some_of(&Vec::from_iter(sets.iter().map(describe)), 4)
    };
    if !healthy.is_empty() {
        let detail =
            format!("Ready on other nodes and not on it: DaemonSet {}", described(&healthy));
        Check::fail(NAME, detail)
    } else if !broken.is_empty() {
        // On the first node of its kind, nothing shows yet that it is broken.
        let is_untried = |set: &&&DaemonSet| {
            let own = pods.iter().find(|pod| pod.is_of(&set.uid));
            !set.is_on_any(peers) && own.is_none_or(|pod| pod.is_on_its_way())
        };
        let detail =
            format!("not Ready on it, nor on any other node: DaemonSet {}", described(&broken));
        let pending = broken.iter().any(is_untried);
        Check { pending, ..Check::of(NAME, Verdict::BrokenElsewhere, detail) }
    } else {
        Check::pass(NAME, format!("{0} of {0} Ready", wanted.len()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn pod(ready: bool) -> Pod {
        let conditions = json!([{"type": "Ready", "status": if ready { "True" } else { "False" }}]);
        let metadata = json!({"ownerReferences": [{"uid": "agent"}]});
        from_value(json!({"metadata": metadata, "status": {"conditions": conditions}})).unwrap()
    }

    fn verdict(here: Option<bool>, peers: &[bool], ready_anywhere: u32) -> Verdict {
        let set = DaemonSet { uid: "agent".into(), ready: ready_anywhere, ..DaemonSet::default() };
        let peers: Vec<_> = peers.iter().map(|ready| Arc::new(vec![pod(*ready)])).collect();
        judge(&[&set], &Vec::from_iter(here.map(pod).as_ref()), &peers).verdict
    }

    #[test]
    fn a_node_is_blamed_only_for_what_works_on_most_of_its_peers() {
        assert_eq!(verdict(Some(true), &[false], 1), Verdict::Passed);
        assert_eq!(verdict(Some(false), &[true, true, false], 2), Verdict::Failed);
        assert_eq!(verdict(None, &[true], 1), Verdict::Failed);
        assert_eq!(verdict(Some(false), &[false, false], 9), Verdict::BrokenElsewhere);
        assert_eq!(verdict(Some(false), &[], 1), Verdict::Failed);
        assert_eq!(verdict(Some(false), &[], 0), Verdict::BrokenElsewhere);
    }

    #[test]
    fn one_that_no_other_node_has_tried_is_waited_for() {
        let set = DaemonSet { uid: "agent".into(), ..DaemonSet::default() };
        assert!(judge(&[&set], &[&pod(false)], &[Arc::default()]).pending);
        assert!(!judge(&[&set], &[&pod(false)], &[Arc::new(vec![pod(false)])]).pending);
    }
}
