//! The part of a Pod that drains, proofs and the forecast read.

mod host_paths;
pub mod spec;
mod startup;
mod volumes;

use jiff::Timestamp;
use poolkeeper_model::{Labels, Taint};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer};

pub(crate) use self::spec::Spec;
use self::startup::ContainerStatus;
pub(crate) use self::volumes::HostPath;
use crate::watch::{Kind, kind};
use crate::{Cluster, Error, operators};

pub(crate) const PROBE_LABEL: &str = "poolkeeper.dev/probe";
pub(crate) const PROBE_PREFIX: &str = "poolkeeper-probe-";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Pod {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}
kind!(Pod, "Pod", "/api/v1/pods");

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub labels: Labels,
    pub annotations: Annotations,
    pub owner_references: Vec<Owner>,
    pub creation_timestamp: Option<Timestamp>,
    /// When its grace period ends.
    pub deletion_timestamp: Option<Timestamp>,
    /// Whoever made the pod chose its node.
    #[serde(rename = "managedFields", deserialize_with = "sets_node_name")]
    pub sets_node_name: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct Annotations {
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<IgnoredAny>,
    #[serde(rename = "cluster-autoscaler.kubernetes.io/safe-to-evict")]
    safe_to_evict: Option<String>,
    #[serde(rename = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes")]
    safe_volumes: Option<String>,
    #[serde(rename = "batch.kubernetes.io/job-index-failure-count")]
    pub index_failures: Option<String>,
    #[serde(rename = "karpenter.sh/do-not-disrupt")]
    do_not_disrupt: Option<String>,
    #[serde(rename = "karpenter.sh/do-not-evict")]
    do_not_evict: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Status {
    pub phase: String,
    pub reason: String,
    message: String,
    #[serde(rename = "podIP")]
    pub address: String,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
    conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    message: String,
    last_transition_time: Option<Timestamp>,
}

impl Metadata {
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

impl Owner {
    /// Whether its kind is none of Kubernetes' own.
    pub fn is_custom(&self) -> bool {
        !matches!(self.api_version.as_str(), "v1" | "apps/v1" | "batch/v1")
    }
}

/// The scheduler's binding leaves no entry in managedFields, so any claim on the field is an author's.
fn sets_node_name<'de, D: Deserializer<'de>>(from: D) -> Result<bool, D::Error> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Fields {
        #[serde(rename = "fieldsV1", alias = "f:spec")]
        inner: Option<Box<Fields>>,
        #[serde(rename = "f:nodeName")]
        node_name: Option<IgnoredAny>,
    }
    let entries = Option::<Vec<Fields>>::deserialize(from)?.unwrap_or_default();
    let mut specs = entries.into_iter().filter_map(|entry| entry.inner?.inner);
    Ok(specs.any(|spec| spec.node_name.is_some()))
}

/// The path of a namespace's pods.
pub(crate) fn pods_in(namespace: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/pods")
}

impl Cluster {
    /// For a host that has been reset. Its DaemonSets' pods would pass for Ready on the next Node of
    /// that name, until the new kubelet had said otherwise.
    pub async fn forget_daemon_pods(&self, node: &str) -> Result<(), Error> {
        let pods: Vec<Pod> = self.pods_on(node).await?;
        for pod in pods.iter().filter(|pod| pod.is_daemon()) {
            self.delete(&pod.path(), serde_json::json!({"gracePeriodSeconds": 0})).await?;
        }
        Ok(())
    }

    /// With an empty name, the pods that have no node yet.
    pub(crate) async fn pods_on<T: DeserializeOwned>(&self, node: &str) -> Result<Vec<T>, Error> {
        self.list(Pod::PATH, &format!("fieldSelector=spec.nodeName%3D{node}")).await
    }
}

impl Pod {
    pub fn path(&self) -> String {
        format!("{}/{}", pods_in(&self.metadata.namespace), self.metadata.name)
    }

    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn controller(&self) -> Option<&Owner> {
        self.metadata.owner_references.iter().find(|owner| owner.controller)
    }

    pub fn daemon_set(&self) -> Option<&Owner> {
        self.controller()
            .filter(|owner| owner.kind == "DaemonSet" && owner.api_version == "apps/v1")
    }

    pub fn is_mirror(&self) -> bool {
        self.metadata.annotations.mirror.is_some()
    }

    /// Whether poolkeeper made it, to prove a node.
    pub fn is_probe(&self) -> bool {
        self.metadata.labels.contains_key(PROBE_LABEL)
            && self.metadata.name.starts_with(PROBE_PREFIX)
    }

    pub fn is_critical(&self) -> bool {
        let class = self.spec.priority_class_name.as_str();
        matches!(class, "system-cluster-critical" | "system-node-critical")
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    pub fn is_serving(&self) -> bool {
        let is_ready =
            |condition: &Condition| condition.r#type == "Ready" && condition.status == "True";
        !self.is_terminating() && self.status.conditions.iter().any(is_ready)
    }

    /// One that waits for its volume is called unschedulable too, and no node would help it.
    pub fn is_unschedulable(&self) -> bool {
        let lacks_node = |condition: &Condition| {
            condition.r#type == "PodScheduled"
                && condition.reason == "Unschedulable"
                && !condition.message.to_lowercase().contains("persistentvolumeclaim")
        };
        !self.is_terminating() && self.status.conditions.iter().any(lacks_node)
    }

    /// Since when it has not been Ready.
    pub fn unready_since(&self) -> Option<Timestamp> {
        let is_unready =
            |condition: &&Condition| condition.r#type == "Ready" && condition.status != "True";
        self.status.conditions.iter().find(is_unready)?.last_transition_time
    }

    /// The annotation by which it asks not to be evicted.
    pub fn stay_request(&self) -> Option<&'static str> {
        let notes = &self.metadata.annotations;
        let is_set = |note: &Option<String>| note.as_deref().is_some_and(|value| value != "false");
        if notes.safe_to_evict.as_deref() == Some("false") {
            Some("cluster-autoscaler.kubernetes.io/safe-to-evict")
        } else if is_set(&notes.do_not_disrupt) {
            Some("karpenter.sh/do-not-disrupt")
        } else {
            is_set(&notes.do_not_evict).then_some("karpenter.sh/do-not-evict")
        }
    }

    /// Whether it is meant to keep running, as the pod of a Job or a workflow is not.
    pub fn is_service(&self) -> bool {
        !matches!(self.spec.restart_policy.as_str(), "Never" | "OnFailure")
    }

    /// Whether a controller other than a DaemonSet has made it for this very node.
    pub fn is_per_node(&self) -> bool {
        let is_bound = || {
            self.metadata.sets_node_name
                || self.spec.daemon_node().is_some()
                || (self.spec.named_node().is_some() && self.tolerates_cordon())
        };
        self.controller().is_some_and(|owner| {
            operators::of(&self.metadata.labels).is_some_and(|known| known.is_per_node)
                || (owner.is_custom()
                    && self.is_service()
                    && self.claims().next().is_none()
                    && is_bound())
        })
    }

    pub fn tolerates_for_good(&self, taint: &Taint) -> bool {
        self.spec.tolerations.iter().any(|toleration| toleration.covers_for_good(taint))
    }

    /// Whether the scheduler may put it on a cordoned node.
    pub fn tolerates_cordon(&self) -> bool {
        self.spec.tolerations.iter().any(|toleration| {
            let any_key = toleration.key.is_empty() && toleration.operator == "Exists";
            (any_key || toleration.key == "node.kubernetes.io/unschedulable")
                && matches!(toleration.effect.as_str(), "" | "NoSchedule")
        })
    }
}
