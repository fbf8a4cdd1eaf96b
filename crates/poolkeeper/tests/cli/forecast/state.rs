//! What is in the sandbox once it has come to rest.

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde_json::Value;

use super::generator::{Cluster, DAEMON, NEVER_READY};
use crate::support::drain::is_serving;
use crate::support::objects::text;
use crate::support::{Sandbox, wait_until};

pub fn node_of(pod: &Value) -> Option<&str> {
    pod["spec"]["nodeName"].as_str()
}

pub fn app_of(pod: &Value) -> &str {
    text(&pod["metadata"]["labels"]["app"])
}

pub fn never_turns_ready(pod: &Value) -> bool {
    pod["metadata"]["annotations"][NEVER_READY] == "true"
}

/// When a pod under two budgets changes, Kubernetes recounts only one of them.
fn have_recounted(sandbox: &Sandbox, budget: &Value) {
    let [namespace, name, version] =
        ["namespace", "name", "resourceVersion"].map(|key| text(&budget[key]));
    sandbox.kubectl(&format!("annotate pdb {name} -n {namespace} --overwrite seen={version}"));
}

/// The sandbox's nodes and workloads.
pub struct State(Vec<Value>);

impl State {
    /// Once every controller and the scheduler have had their say.
    pub fn at_rest(sandbox: &Sandbox) -> Self {
        let mut state = Self(Vec::new());
        let waited = catch_unwind(AssertUnwindSafe(|| {
            wait_until("the cluster is at rest", || {
                state =
                    Self(sandbox.list("nodes,pv,deployments,statefulsets,daemonsets,pdb,pods -A"));
                let restless = || state.0.iter().filter(|object| !state.is_at_rest(object));
                if restless().all(|object| object["kind"] == "PodDisruptionBudget") {
                    restless().for_each(|budget| have_recounted(sandbox, &budget["metadata"]));
                }
                restless().next().is_none()
            });
        }));
        let restless =
            || state.0.iter().find(|object| !state.is_at_rest(object)).unwrap_or(&Value::Null);
        assert!(waited.is_ok(), "not at rest: {}", restless());
        state
    }

    fn is_at_rest(&self, object: &Value) -> bool {
        let (metadata, spec, status) = (&object["metadata"], &object["spec"], &object["status"]);
        let app = &spec["selector"]["matchLabels"]["app"];
        let pods = || {
            let near = self
                .of_kind("Pod")
                .filter(|pod| pod["metadata"]["namespace"] == metadata["namespace"]);
            near.filter(|pod| app.is_null() || *app == app_of(pod))
        };
        let is_seen = status["observedGeneration"] == metadata["generation"];
        match text(&object["kind"]) {
            "PersistentVolume" => status["phase"] == "Bound",
            "Deployment" | "StatefulSet" => spec["replicas"] == pods().count(),
            "DaemonSet" => {
                is_seen && status["desiredNumberScheduled"].as_u64() <= Some(pods().count() as u64)
            }
            "PodDisruptionBudget" => {
                is_seen
                    && status["currentHealthy"].as_u64()
                        >= Some(pods().filter(|pod| is_serving(pod)).count() as u64)
            }
            "Pod" if self.is_orphan(object) => app_of(object) == DAEMON,
            "Pod" => {
                let status = status.to_string();
                // Every claim here gets its volume, and the scheduler then looks again.
                let awaits_claim = status.to_lowercase().contains("persistentvolumeclaim");
                let is_stuck = !awaits_claim
                    && ["Unschedulable", "ImagePull"].iter().any(|reason| status.contains(reason));
                let is_up =
                    is_serving(object) || (never_turns_ready(object) && status.contains("Running"));
                metadata["deletionTimestamp"].is_null() && (is_up || is_stuck)
            }
            _ => true,
        }
    }

    /// Kubernetes takes a minute to clear away the pods of a deleted Node.
    fn is_orphan(&self, pod: &Value) -> bool {
        node_of(pod).is_some_and(|node| {
            !self.of_kind("Node").any(|found| found["metadata"]["name"] == node)
        })
    }

    pub fn of_kind(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |object| object["kind"] == kind)
    }

    /// Those that a drain would move.
    pub fn pods_of(&self, cluster: &Cluster) -> impl Iterator<Item = &Value> {
        self.of_kind("Pod")
            .filter(|pod| pod["metadata"]["namespace"] == cluster.name && app_of(pod) != DAEMON)
    }

    /// Which nodes there are, and which pods on them.
    pub fn seating(&self) -> Vec<String> {
        let placed =
            self.of_kind("Pod").filter(|pod| node_of(pod).is_some() && !self.is_orphan(pod));
        self.of_kind("Node")
            .chain(placed)
            .map(|object| object["metadata"]["uid"].to_string())
            .collect()
    }

    pub fn describe(&self, cluster: &Cluster) -> Vec<String> {
        let nodes = self
            .of_kind("Node")
            .filter(|node| node["metadata"]["labels"]["cluster"] == cluster.name);
        let nodes = nodes.map(|node| {
            format!(
                "{} cordoned: {}",
                text(&node["metadata"]["name"]),
                node["spec"]["unschedulable"]
            )
        });
        let pods = self
            .of_kind("Pod")
            .filter(|pod| pod["metadata"]["namespace"] == cluster.name)
            .map(|pod| {
                let place =
                    node_of(pod).unwrap_or(text(&pod["status"]["conditions"][0]["message"]));
                format!("{} on {place}", text(&pod["metadata"]["name"]))
            });
        nodes.chain(pods).collect()
    }
}
