//! PodDisruptionBudgets.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use poolkeeper_model::{Amount, Labels, workloads};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use crate::pods::{Condition, Metadata, Pod};
use crate::watch::kind;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Budget {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}
kind!(Budget, "PodDisruptionBudget", "/apis/policy/v1/poddisruptionbudgets");

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Spec {
    pub min_available: Option<Amount>,
    pub max_unavailable: Option<Amount>,
    /// `None` matches no pod, and an empty selector the whole namespace.
    #[serde(deserialize_with = "selector")]
    selector: Option<Selector>,
    unhealthy_pod_eviction_policy: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Status {
    observed_generation: i64,
    pub disruptions_allowed: i32,
    pub current_healthy: i32,
    desired_healthy: i32,
    expected_pods: i32,
    conditions: Option<Vec<Condition>>,
    disrupted_pods: Option<BTreeMap<String, IgnoredAny>>,
}

fn selector<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Selector>, D::Error> {
    Ok(Option::<LabelSelector>::deserialize(from)?.and_then(|selector| selector.try_into().ok()))
}

impl Budget {
    pub fn covers(&self, pod: &Pod) -> bool {
        self.metadata.namespace == pod.metadata.namespace && self.selects(&pod.metadata.labels)
    }

    pub fn selects(&self, labels: &Labels) -> bool {
        self.spec.selector.as_ref().is_some_and(|selector| selector.matches(labels))
    }

    /// Whether no number of replicas would let one go.
    fn always_needs_all(&self) -> bool {
        match (&self.spec.max_unavailable, &self.spec.min_available) {
            (Some(most), _) => most.number() == Ok(0),
            (None, Some(least @ Amount::Percent(_))) => least.number() == Ok(100),
            (None, least) => least.is_none(),
        }
    }

    fn is_current(&self) -> bool {
        self.status.observed_generation >= self.metadata.generation
    }

    pub fn allows_one(&self) -> bool {
        self.is_current() && self.status.disruptions_allowed > 0
    }

    /// The API server charges the budget first, and leaves the pod if its caller hangs up just then.
    pub fn counts_as_evicted(&self, pod: &Pod) -> bool {
        let evicted = self.status.disrupted_pods.as_ref();
        evicted.is_some_and(|pods| pods.contains_key(&pod.metadata.name))
    }

    /// Every pod is healthy and still none may go, so waiting cannot help.
    pub fn never_allows(&self) -> bool {
        let Status { current_healthy, desired_healthy, expected_pods, .. } = self.status;
        // A budget that cannot count its pods expects none, and allows nothing.
        let full = current_healthy >= expected_pods && desired_healthy >= current_healthy;
        self.is_current() && (full || expected_pods == 0)
    }

    /// What it asks of the `pods` that it covers. Only its status has their controllers' scale.
    pub fn terms(&self, pods: u32) -> workloads::Budget {
        let Spec { min_available, max_unavailable, .. } = &self.spec;
        let mut conditions = self.status.conditions.iter().flatten();
        let has_failed = conditions.any(|condition| condition.reason == "SyncFailed");
        let scale = match self.is_current() {
            _ if has_failed => 0,
            true => self.status.expected_pods.try_into().unwrap_or(0),
            false => pods,
        };
        let (rule, expected, needed) = match (max_unavailable, min_available) {
            (Some(most), _) => {
                let needed = scale.saturating_sub(most.of(scale, true));
                (format!("maxUnavailable: {most}"), scale, needed)
            }
            (_, Some(least @ Amount::Nodes(count))) => {
                (format!("minAvailable: {least}"), pods, *count)
            }
            (_, Some(least)) => (format!("minAvailable: {least}"), scale, least.of(scale, true)),
            (None, None) => ("neither minAvailable nor maxUnavailable".into(), 0, 0),
        };
        workloads::Budget {
            name: self.metadata.full_name(),
            rule,
            expected,
            needed,
            frees_unhealthy: self.spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
            always_needs_all: self.always_needs_all(),
            manager: None,
        }
    }

    /// With the remedy.
    pub fn why_it_refuses(&self) -> String {
        let Status { current_healthy, desired_healthy, expected_pods, .. } = self.status;
        let remedy = match self.never_allows() {
            false if !self.is_current() => {
                return "its status is out of date; check kube-controller-manager".into();
            }
            true if expected_pods == 0 => {
                return "it cannot tell how many pods there should be; unless their controller \
                        can be scaled, give it a whole number as minAvailable"
                    .into();
            }
            true => workloads::Budget::loosening(self.always_needs_all()),
            false => "find out why not all its pods are Ready",
        };
        format!(
            "{current_healthy} of {expected_pods} pods are healthy and it needs {desired_healthy}; \
             {remedy}"
        )
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn an_empty_selector_covers_the_namespace_and_a_missing_one_nothing() {
        let pod = json!({"metadata": {"namespace": "shop", "labels": {"app": "web"}}});
        let pod: Pod = from_value(pod).unwrap();
        let covers = |namespace: &str, selector: Value| {
            let budget =
                json!({"metadata": {"namespace": namespace}, "spec": {"selector": selector}});
            from_value::<Budget>(budget).unwrap().covers(&pod)
        };
        assert!(covers("shop", json!({})));
        assert!(!covers("other", json!({})));
        assert!(!covers("shop", Value::Null));
        let rule = |operator| json!([{"key": "app", "operator": operator, "values": ["web"]}]);
        assert!(covers("shop", json!({"matchExpressions": rule("In")})));
        assert!(!covers("shop", json!({"matchExpressions": rule("NotIn")})));
    }

    #[test]
    fn a_percentage_is_rounded_up_whichever_way_it_counts() {
        let terms = |spec: Value, status: Value| {
            let budget = json!({"metadata": {"generation": 1}, "spec": spec, "status": status});
            let terms = from_value::<Budget>(budget).unwrap().terms(2);
            (terms.needed, terms.expected)
        };
        let of_three = || json!({"observedGeneration": 1, "expectedPods": 3});
        assert_eq!(terms(json!({"minAvailable": "67%"}), of_three()), (3, 3));
        assert_eq!(terms(json!({"minAvailable": "66%"}), of_three()), (2, 3));
        assert_eq!(terms(json!({"maxUnavailable": "1%"}), of_three()), (2, 3));
        assert_eq!(terms(json!({"maxUnavailable": 1}), json!({})), (1, 2));
        let failed = json!({"conditions": [{"reason": "SyncFailed"}]});
        assert_eq!(terms(json!({"maxUnavailable": 1}), failed), (0, 0));
    }

    #[test]
    fn a_replica_is_advised_only_where_it_could_help() {
        let advises_one = |spec: Value| {
            let status = json!({"currentHealthy": 2, "desiredHealthy": 2, "expectedPods": 2});
            let budget: Budget = from_value(json!({"spec": spec, "status": status})).unwrap();
            budget.why_it_refuses().contains("add a replica")
        };
        assert!(
            advises_one(json!({"minAvailable": 2})) && advises_one(json!({"minAvailable": "90%"}))
        );
        for spec in [
            json!({"maxUnavailable": 0}),
            json!({"maxUnavailable": "0%"}),
            json!({"minAvailable": "100%"}),
        ] {
            assert!(!advises_one(spec.clone()), "{spec}");
        }
    }

    #[test]
    fn a_refusal_has_the_remedy_that_fits() {
        let cases = [
            ([2, 2, 2], 1, true, "2 of 2 pods are healthy and it needs 2; add a replica"),
            ([2, 3, 2], 1, false, "2 of 3 pods are healthy and it needs 2; find out why"),
            ([1, 0, 0], 1, true, "it cannot tell how many pods there should be"),
            ([2, 2, 2], 0, false, "its status is out of date"),
        ];
        for ([current_healthy, expected_pods, desired_healthy], observed, never, why) in cases {
            let status = Status {
                observed_generation: observed,
                disruptions_allowed: 0,
                current_healthy,
                desired_healthy,
                expected_pods,
                ..Status::default()
            };
            let metadata = Metadata { generation: 1, ..Metadata::default() };
            let spec = Spec { min_available: Some(Amount::Nodes(2)), ..Spec::default() };
            let budget = Budget { metadata, spec, status };
            assert_eq!(budget.never_allows(), never, "{why}");
            assert!(budget.why_it_refuses().starts_with(why), "{}", budget.why_it_refuses());
        }
    }
}
