//! Whether a Job survives the eviction of one of its pods.

use serde::Deserialize;

use crate::pods::{Condition, Metadata, Pod};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Job {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Spec {
    backoff_limit: u64,
    backoff_limit_per_index: Option<u64>,
    pod_failure_policy: Policy,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Policy {
    rules: Vec<Rule>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Rule {
    action: String,
    on_pod_conditions: Vec<Condition>,
    on_exit_codes: Option<ExitCodes>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ExitCodes {
    operator: String,
    values: Vec<i32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    active: u64,
    failed: u64,
}

/// What a container that SIGTERM or SIGKILL has ended exits with.
const SIGNALLED: [i32; 2] = [143, 137];

impl Rule {
    fn matches_eviction(&self) -> bool {
        let by_code = self.on_exit_codes.as_ref().is_some_and(|codes| {
            let matches = |code: &i32| codes.values.contains(code) == (codes.operator == "In");
            // Either code may come, so only a rule that has both is relied on to spare the Job.
            match self.action == "Ignore" {
                true => SIGNALLED.iter().all(matches),
                false => SIGNALLED.iter().any(matches),
            }
        });
        by_code
            || self.on_pod_conditions.iter().any(|condition| condition.r#type == "DisruptionTarget")
    }
}

impl Job {
    pub fn cron_job(&self) -> Option<&str> {
        let owner = self.metadata.owner_references.iter().find(|owner| owner.kind == "CronJob");
        owner.map(|owner| owner.name.as_str())
    }

    /// An eviction counts as a failure, and a roll may cause one for each pod that is running.
    pub fn retries(&self, pod: &Pod) -> bool {
        let rule = self.spec.pod_failure_policy.rules.iter().find(|rule| rule.matches_eviction());
        let failures =
            pod.metadata.annotations.index_failures.as_ref().and_then(|count| count.parse().ok());
        match rule.map(|rule| rule.action.as_str()) {
            Some("Ignore") => true,
            Some("FailJob" | "FailIndex") => false,
            _ => {
                let per_index = self.spec.backoff_limit_per_index;
                self.status.failed + self.status.active.max(1) <= self.spec.backoff_limit
                    && per_index.is_none_or(|most| failures.unwrap_or(0) < most)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn a_job_is_retried_while_it_has_failures_to_spare_or_forgives_evictions() {
        let retries = |spec: Value, failed: u32| {
            let job = json!({"spec": spec, "status": {"active": 1, "failed": failed}});
            from_value::<Job>(job).unwrap().retries(&Pod::default())
        };
        let on_eviction = |action: &str, limit: u32| {
            let rule = json!({"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]});
            json!({"backoffLimit": limit, "podFailurePolicy": {"rules": [rule]}})
        };
        assert!(retries(json!({"backoffLimit": 6}), 5) && !retries(json!({"backoffLimit": 6}), 6));
        assert!(!retries(json!({"backoffLimit": 0}), 0));
        assert!(retries(on_eviction("Ignore", 0), 0) && !retries(on_eviction("FailJob", 6), 0));
        assert!(!retries(json!({"backoffLimit": i32::MAX, "backoffLimitPerIndex": 0}), 0));
        let any_error =
            json!({"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}});
        assert!(!retries(
            json!({"backoffLimit": 6, "podFailurePolicy": {"rules": [any_error]}}),
            0
        ));
    }
}
