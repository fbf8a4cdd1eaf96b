//! PodDisruptionBudgets.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::{Deserialize, Deserializer};

use crate::pods::{Metadata, Pod};
use crate::watch::kind;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Budget {
    pub metadata: Metadata,
    spec: Spec,
    status: Status,
}
kind!(Budget, "PodDisruptionBudget", "/apis/policy/v1/poddisruptionbudgets");

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    /// `None` matches no pod, and an empty selector the whole namespace.
    #[serde(deserialize_with = "selector")]
    selector: Option<Selector>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Status {
    observed_generation: i64,
    disruptions_allowed: i32,
    current_healthy: i32,
    desired_healthy: i32,
    expected_pods: i32,
}

fn selector<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Selector>, D::Error> {
    Ok(Option::<LabelSelector>::deserialize(from)?.and_then(|selector| selector.try_into().ok()))
}

impl Budget {
    pub fn covers(&self, pod: &Pod) -> bool {
        self.metadata.namespace == pod.metadata.namespace
            && self.spec.selector.as_ref().is_some_and(|s| s.matches(&pod.metadata.labels))
    }

    fn is_current(&self) -> bool {
        self.status.observed_generation >= self.metadata.generation
    }

    pub fn allows_one(&self) -> bool {
        self.is_current() && self.status.disruptions_allowed > 0
    }

    /// Every pod is healthy and still none may go, so waiting cannot help.
    pub fn never_allows(&self) -> bool {
        let Status { current_healthy, desired_healthy, expected_pods, .. } = self.status;
        self.is_current() && current_healthy >= expected_pods && desired_healthy >= current_healthy
    }

    pub fn numbers(&self) -> String {
        let Status { current_healthy, desired_healthy, expected_pods, .. } = self.status;
        format!(
            "{current_healthy} of {expected_pods} pods are healthy and it needs {desired_healthy}"
        )
    }
}
