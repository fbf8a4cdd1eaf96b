//! What becomes of each pod on a node: kubectl's filters, in kubectl's order.

use std::collections::{BTreeSet, HashMap};

use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use poolkeeper_model::workloads::Harm;
use poolkeeper_model::{Accepted, Finding, FindingKind, Interval, Node, Readiness};
use serde::de::{DeserializeOwned, IgnoredAny};

use super::jobs::Job;
use crate::api::ASKED_AT_ONCE;
use crate::budgets::Budget;
use crate::managers::evident_cover;
use crate::operators;
use crate::pods::Pod;
use crate::{Cluster, Error};

/// How long past its grace period a pod is waited for on a node that cannot stop it.
const OVERDUE: Interval = Interval::seconds(60);
/// The kinds that name each of their ReplicaSets after themselves and the value of this label.
const HASH_LABELS: [(&str, &str); 2] =
    [("pod-template-hash", "Deployment"), ("rollouts-pod-template-hash", "Rollout")];

#[derive(Debug, PartialEq)]
pub(crate) enum Fate {
    /// It belongs to the node, or is as gone as it will get.
    Stay,
    /// It is on its way out.
    Await,
    /// It is left to finish its work. The finding is for when that takes too long.
    Finish(Finding),
    Evict,
    /// Evicting it would lose something that nobody has agreed to lose.
    Refuse(Vec<Finding>),
}

/// What has been looked up of the pods' controllers, by path.
#[derive(Default)]
pub(crate) struct Filter {
    /// Whether each exists.
    daemon_sets: HashMap<String, bool>,
    jobs: HashMap<String, Option<Job>>,
}

fn job_path(pod: &Pod) -> Option<String> {
    let owner = pod.controller().filter(|owner| owner.kind == "Job" && !owner.is_custom())?;
    Some(format!("/apis/batch/v1/namespaces/{}/jobs/{}", pod.metadata.namespace, owner.name))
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

async fn find_each<T: DeserializeOwned>(
    cluster: &Cluster,
    paths: BTreeSet<String>,
) -> Result<Vec<(String, Option<T>)>, Error> {
    let find = |path: String| async move { cluster.find(&path).await.map(|found| (path, found)) };
    let asking: Vec<_> = paths.into_iter().map(find).collect();
    futures::stream::iter(asking).buffer_unordered(ASKED_AT_ONCE).try_collect().await
}

impl Filter {
    pub async fn look_up(
        &mut self,
        cluster: &Cluster,
        pods: impl Iterator<Item = &Pod>,
    ) -> Result<(), Error> {
        let (mut daemon_sets, mut jobs) = (BTreeSet::new(), BTreeSet::new());
        for pod in pods {
            daemon_sets
                .extend(daemon_set_path(pod).filter(|path| !self.daemon_sets.contains_key(path)));
            let matters = !pod.is_finished() || pod.has_host_path();
            jobs.extend(job_path(pod).filter(|path| matters && !self.jobs.contains_key(path)));
        }
        let found = find_each::<IgnoredAny>(cluster, daemon_sets).await?;
        self.daemon_sets.extend(found.into_iter().map(|(path, set)| (path, set.is_some())));
        self.jobs.extend(find_each(cluster, jobs).await?);
        Ok(())
    }

    fn job(&self, pod: &Pod) -> Option<&Job> {
        self.jobs.get(&job_path(pod)?)?.as_ref()
    }

    /// `None` unless it is a running pod of a DaemonSet.
    fn has_its_daemon_set(&self, pod: &Pod) -> Option<bool> {
        let path = daemon_set_path(pod).filter(|_| !pod.is_finished());
        path.map(|path| self.daemon_sets.get(&path) == Some(&true))
    }

    /// The name under which a loss of this pod is accepted, such as "Deployment shop/db". It stays
    /// the same when the pod, its ReplicaSet or its CronJob's Job is replaced.
    pub fn workload(&self, pod: &Pod) -> String {
        let namespace = &pod.metadata.namespace;
        let Some(owner) = pod.controller().filter(|_| !pod.is_mirror()) else {
            return format!("Pod {}", pod.metadata.full_name());
        };
        let hashed = HASH_LABELS.into_iter().find_map(|(label, kind)| {
            let hash = pod.metadata.labels.get(label).filter(|_| owner.kind == "ReplicaSet")?;
            Some((kind, owner.name.strip_suffix(hash)?.strip_suffix('-')?))
        });
        let scheduled = || Some(("CronJob", self.job(pod)?.cron_job()?));
        let (kind, name) = hashed.or_else(scheduled).unwrap_or((&owner.kind, &owner.name));
        format!("{kind} {namespace}/{name}")
    }

    /// What evicting it would cost.
    pub fn harms(&self, pod: &Pod, node: Option<&Node>) -> Vec<Harm> {
        let daemon_set = self.has_its_daemon_set(pod);
        let is_the_nodes = daemon_set == Some(true)
            || pod.is_mirror()
            || pod.is_probe()
            || (pod.is_per_node() && pod.tolerates_cordon());
        if is_the_nodes || pod.is_finished() || pod.is_terminating() {
            return Vec::new();
        }
        let empty_dirs: Vec<String> = pod.empty_dirs().into_iter().map(Into::into).collect();
        let is_bare = pod.controller().is_none() || daemon_set == Some(false);
        let mut harms =
            Vec::from_iter((!empty_dirs.is_empty()).then_some(Harm::EmptyDirs(empty_dirs)));
        harms.extend(is_bare.then_some(Harm::Bare));
        // On a node that is down, its work has been interrupted already.
        if node.is_some_and(|node| node.readiness == Readiness::Ready) {
            harms.extend(pod.stay_request().map(Harm::AsksToStay));
            let outcome =
                |job: &Job| if job.retries(pod) { Harm::JobRestarts } else { Harm::JobFails };
            harms.extend(self.job(pod).map(outcome));
        }
        harms
    }

    /// A blocker for each of its harms that nobody has accepted.
    pub fn objections(&self, pod: &Pod, node: Option<&Node>, accepted: &Accepted) -> Vec<Finding> {
        let workload = self.workload(pod);
        let harms =
            self.harms(pod, node).into_iter().filter(|harm| !harm.is_accepted(&workload, accepted));
        harms.map(|harm| harm.finding(pod.metadata.full_name(), &workload, accepted)).collect()
    }

    pub fn fate(
        &self,
        pod: &Pod,
        node: Option<&Node>,
        now: Timestamp,
        accepted: &Accepted,
    ) -> Fate {
        // Longhorn never lifts its budget on a dead node, where its own records say what is at stake.
        let is_dead_agent = super::is_dead(node)
            && operators::of(&pod.metadata.labels).is_some_and(|project| project.is_per_node);
        if self.has_its_daemon_set(pod) == Some(true) || pod.is_mirror() || is_dead_agent {
            return Fate::Stay;
        }
        if let Some(grace_ends) = pod.metadata.deletion_timestamp {
            let stuck = node.is_some_and(|node| node.readiness == Readiness::NotReady)
                && now > OVERDUE.after(grace_ends);
            return if super::is_dead(node) || stuck { Fate::Stay } else { Fate::Await };
        }
        let objections = self.objections(pod, node, accepted);
        match objections.iter().find(|finding| finding.kind == FindingKind::JobRunning) {
            Some(running) => Fate::Finish(running.clone()),
            None if objections.is_empty() => Fate::Evict,
            None => Fate::Refuse(objections),
        }
    }

    /// A pod that keeps coming back is evicted once, as kubectl does, and its replacement then left
    /// to end with the node: provided that it has no budget to break and no data to lose.
    pub fn goes_with_node<'a>(
        &self,
        pod: &Pod,
        node: Option<&Node>,
        budgets: impl Iterator<Item = &'a Budget>,
        accepted: &Accepted,
    ) -> bool {
        let is_per_node = pod.is_per_node();
        let holds_it =
            |budget: &&Budget| budget.covers(pod) && !(is_per_node && budget.allows_one());
        let holding: Vec<&Budget> = budgets.filter(holds_it).collect();
        (is_per_node || may_return(pod))
            && pod.claims().next().is_none()
            && self.objections(pod, node, accepted).is_empty()
            && (holding.is_empty() || evident_cover(&holding, pod).stance(accepted).breaks())
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use poolkeeper_model::Losses;
    use serde_json::{Value, json};

    use super::*;

    fn fate(kinds: Losses, readiness: Readiness, pod: Value) -> String {
        fate_under(&Accepted { kinds, ..Accepted::default() }, readiness, pod)
    }

    fn fate_under(accepted: &Accepted, readiness: Readiness, mut pod: Value) -> String {
        pod["metadata"]["namespace"] = "ns".into();
        let mut filter = Filter::default();
        filter.daemon_sets.insert("/apis/apps/v1/namespaces/ns/daemonsets/logs".into(), true);
        let node = Node { readiness, ..Node::default() };
        let now = "2026-01-01T00:10:00Z".parse().unwrap();
        match filter.fate(&serde_json::from_value(pod).unwrap(), Some(&node), now, accepted) {
            Fate::Refuse(findings) => findings.iter().map(|finding| finding.kind).join(" "),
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
        let scratch = json!({"volumes": [{"name": "tmp", "emptyDir": {}}]});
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
    fn a_named_loss_covers_its_workloads_later_pods_and_no_other() {
        let named =
            Harm::EmptyDirs(vec!["tmp".into()]).loss("Deployment ns/web").into_iter().collect();
        let accepted = Accepted { named, ..Accepted::default() };
        let of_set = |name: &str| {
            let mut metadata = owned_by("ReplicaSet", name);
            metadata["labels"] = json!({"pod-template-hash": name.rsplit('-').next()});
            let spec = json!({"volumes": [{"name": "tmp", "emptyDir": {}}]});
            fate_under(&accepted, Readiness::Ready, json!({"metadata": metadata, "spec": spec}))
        };
        assert_eq!([of_set("web-5d8f"), of_set("web-77c4")], ["Evict", "Evict"]);
        assert_eq!(of_set("web-admin-5d8f"), "local-data");
    }

    #[test]
    fn a_pod_that_asks_to_stay_does_unless_its_node_is_down() {
        let mut metadata = owned_by("ReplicaSet", "train");
        metadata["annotations"] = json!({"karpenter.sh/do-not-disrupt": "true"});
        let on = |readiness| fate(Losses::default(), readiness, json!({"metadata": metadata}));
        assert_eq!([on(Readiness::Ready), on(Readiness::Unreachable)], ["do-not-evict", "Evict"]);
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
