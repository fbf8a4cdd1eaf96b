//! What becomes of each pod on a node: kubectl's filters, in kubectl's order.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use jiff::Timestamp;
use poolkeeper_model::{Finding, FindingKind, Interval, Losses, Node, Readiness};
use serde::de::IgnoredAny;

use crate::budgets::Budget;
use crate::pods::Pod;
use crate::{Cluster, Error};

/// How long past its grace period a pod is waited for on a node that cannot stop it.
const OVERDUE: Interval = Interval::seconds(60);

#[derive(Debug, PartialEq)]
pub(crate) enum Fate {
    /// It belongs to the node, or is as gone as it will get.
    Stay,
    /// It is on its way out.
    Await,
    Evict,
    /// Evicting it would lose something that nobody has agreed to lose.
    Refuse(Vec<Finding>),
}

pub(crate) struct Filter {
    losses: Losses,
    /// Whether each DaemonSet exists, by path.
    daemon_sets: HashMap<String, bool>,
}

fn daemon_set_path(pod: &Pod) -> Option<String> {
    let (namespace, owner) = (&pod.metadata.namespace, pod.daemon_set()?);
    Some(format!("/apis/apps/v1/namespaces/{namespace}/daemonsets/{}", owner.name))
}

/// Its replacement may be scheduled right back onto the cordoned node.
pub(crate) fn may_return(pod: &Pod) -> bool {
    pod.controller().is_some()
        && pod.daemon_set().is_none()
        && !pod.is_mirror()
        && pod.tolerates_cordon()
}

impl Filter {
    pub fn new(losses: Losses) -> Self {
        Self { losses, daemon_sets: HashMap::new() }
    }

    pub async fn look_up_daemon_sets(
        &mut self,
        cluster: &Cluster,
        pods: impl Iterator<Item = &Pod>,
    ) -> Result<(), Error> {
        for path in pods.filter_map(daemon_set_path).collect::<Vec<_>>() {
            if let Entry::Vacant(unknown) = self.daemon_sets.entry(path) {
                let exists = cluster.find::<IgnoredAny>(unknown.key()).await?.is_some();
                unknown.insert(exists);
            }
        }
        Ok(())
    }

    pub fn fate(&self, pod: &Pod, node: Option<&Node>, now: Timestamp) -> Fate {
        let daemon_set = daemon_set_path(pod).filter(|_| !pod.is_finished());
        let managed = daemon_set.as_ref().map(|path| self.daemon_sets.get(path) == Some(&true));
        if managed == Some(true) || pod.is_mirror() {
            return Fate::Stay;
        }
        if let Some(grace_ends) = pod.metadata.deletion_timestamp {
            let stuck = node.is_some_and(|node| node.readiness == Readiness::NotReady)
                && now > OVERDUE.after(grace_ends);
            return if super::is_dead(node) || stuck { Fate::Stay } else { Fate::Await };
        }
        if pod.is_finished() || crate::proof::is_probe(pod) {
            return Fate::Evict;
        }

        let mut findings = Vec::new();
        let mut refuse = |kind, text: String| {
            findings.push(Finding::blocker(kind, pod.metadata.full_name(), text));
        };
        let (node, empty_dirs) = (&pod.spec.node_name, pod.empty_dirs());
        if !empty_dirs.is_empty() && !self.losses.delete_empty_dir_data {
            let text = format!(
                "evicting it from {node} loses what is in its emptyDir {}; to accept that, pass \
                 --delete-emptydir-data",
                empty_dirs.join(", ")
            );
            refuse(FindingKind::LocalData, text);
        }
        if (pod.controller().is_none() || managed == Some(false)) && !self.losses.delete_bare_pods {
            let text = format!(
                "no controller will make it again once it is evicted from {node}; move it yourself, \
                 or pass --delete-bare-pods"
            );
            refuse(FindingKind::BarePod, text);
        }
        if findings.is_empty() { Fate::Evict } else { Fate::Refuse(findings) }
    }

    /// A pod that keeps coming back is evicted once, as kubectl does, and its replacement then left
    /// to end with the node: provided that it has no budget to break and no data to lose.
    pub fn goes_with_node<'a>(
        &self,
        pod: &Pod,
        mut budgets: impl Iterator<Item = &'a Budget>,
    ) -> bool {
        may_return(pod)
            && pod.claims().next().is_none()
            && (self.losses.delete_empty_dir_data || pod.empty_dirs().is_empty())
            && (self.losses.ignore_budgets || !budgets.any(|budget| budget.covers(pod)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn fate(losses: Losses, readiness: Readiness, mut pod: Value) -> String {
        pod["metadata"]["namespace"] = "ns".into();
        let mut filter = Filter::new(losses);
        filter.daemon_sets.insert("/apis/apps/v1/namespaces/ns/daemonsets/logs".into(), true);
        let node = Node { readiness, ..Node::default() };
        let now = "2026-01-01T00:10:00Z".parse().unwrap();
        match filter.fate(&serde_json::from_value(pod).unwrap(), Some(&node), now) {
            Fate::Refuse(findings) => {
                findings.iter().map(|f| f.kind.to_string()).collect::<Vec<_>>().join(" ")
            }
            other => format!("{other:?}"),
        }
    }

    fn owned_by(kind: &str, name: &str) -> Value {
        let owner =
            json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "controller": true});
        json!({"ownerReferences": [owner]})
    }

    #[test]
    fn follows_kubectl() {
        let scratch = json!({"volumes": [{"name": "tmp", "emptyDir": {"medium": "Memory"}}]});
        let cases = [
            (json!({"metadata": owned_by("ReplicaSet", "web")}), "Evict"),
            (json!({"metadata": owned_by("DaemonSet", "logs"), "spec": scratch}), "Stay"),
            (json!({"metadata": owned_by("DaemonSet", "deleted")}), "bare-pod"),
            (
                json!({"metadata": owned_by("DaemonSet", "logs"), "status": {"phase": "Failed"}}),
                "Evict",
            ),
            (json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "x"}}}), "Stay"),
            (json!({"spec": scratch}), "local-data bare-pod"),
            (json!({"spec": scratch, "status": {"phase": "Succeeded"}}), "Evict"),
        ];
        for (pod, expected) in cases {
            assert_eq!(fate(Losses::default(), Readiness::Ready, pod.clone()), expected, "{pod}");
        }
    }

    #[test]
    fn each_loss_needs_its_own_flag() {
        let pod = json!({"spec": {"volumes": [{"name": "tmp", "emptyDir": {}}]}});
        let bare = Losses { delete_bare_pods: true, ..Losses::default() };
        assert_eq!(fate(bare, Readiness::Ready, pod.clone()), "local-data");
        assert_eq!(
            fate(Losses { delete_empty_dir_data: true, ..bare }, Readiness::Ready, pod),
            "Evict"
        );
    }

    #[test]
    fn waits_for_a_terminating_pod_only_where_a_kubelet_can_end_it() {
        let ending = |at: &str| json!({"metadata": {"deletionTimestamp": at}});
        let (long_ago, just_now) = (ending("2026-01-01T00:00:00Z"), ending("2026-01-01T00:09:59Z"));
        assert_eq!(fate(Losses::default(), Readiness::Ready, long_ago.clone()), "Await");
        assert_eq!(fate(Losses::default(), Readiness::NotReady, just_now.clone()), "Await");
        assert_eq!(fate(Losses::default(), Readiness::NotReady, long_ago), "Stay");
        assert_eq!(fate(Losses::default(), Readiness::Unreachable, just_now), "Stay");
    }
}
