//! What a simulated kubelet says about a pod. Nothing here does I/O.

use std::net::Ipv4Addr;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, Pod, PodCondition, PodSpec, PodStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde_json::{Value, json};

const STOP_SECONDS: &str = "sandbox.poolkeeper.dev/stop-seconds";
const NEVER_READY: &str = "sandbox.poolkeeper.dev/never-ready";
const MISSING_IMAGE: &str = "does-not-exist";
const ENDED_BY_SIGTERM: i32 = 143;

/// What the kubelet knows about a pod, beyond the API object.
pub struct Runtime {
    pub address: Ipv4Addr,
    pub node_address: Ipv4Addr,
    pub started_at: Timestamp,
    pub running_for: Duration,
    /// The time since the kubelet saw that the pod is to be deleted.
    pub stopping_for: Option<Duration>,
    pub restarts: i32,
}

#[derive(Default)]
pub struct Next {
    /// A strategic merge patch of the status, where the reported one is out of date.
    pub status: Option<Value>,
    pub remove: bool,
    pub again_in: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Unpullable,
    Running { ready: bool },
    Exited(i32),
}

impl Stage {
    fn phase(self) -> &'static str {
        match self {
            Self::Unpullable => "Pending",
            Self::Running { .. } => "Running",
            Self::Exited(0) => "Succeeded",
            Self::Exited(_) => "Failed",
        }
    }
}

pub fn next(pod: &Pod, runtime: &Runtime) -> Next {
    let (Some(spec), Some(reported)) = (&pod.spec, &pod.status) else { return Next::default() };
    let has_ended = matches!(reported.phase.as_deref(), Some("Succeeded" | "Failed"));
    let report = |stage| Report { spec, reported, runtime, stage }.patch();

    if let Some(stopping_for) = runtime.stopping_for {
        let seconds = pod.annotations().get(STOP_SECONDS).and_then(|text| text.parse().ok());
        let needs = Duration::try_from_secs_f64(seconds.unwrap_or(0.0)).unwrap_or_default();
        if stopping_for < needs && !has_ended {
            return Next { again_in: Some(needs - stopping_for), ..Next::default() };
        }
        // A pod that a finalizer keeps must show that it has ended; for others nobody would see it.
        let lingers = !pod.finalizers().is_empty() && !has_ended;
        return Next {
            status: lingers.then(|| report(Stage::Exited(ENDED_BY_SIGTERM))).flatten(),
            remove: pod.metadata.deletion_grace_period_seconds != Some(0),
            again_in: None,
        };
    }
    if has_ended {
        return Next::default();
    }

    let containers = || spec.containers.iter().chain(spec.init_containers.iter().flatten());
    let delays = containers()
        .filter_map(|container| container.readiness_probe.as_ref()?.initial_delay_seconds);
    let delay = Duration::from_secs(delays.max().unwrap_or(0).try_into().unwrap_or(0));
    let again_in = delay.checked_sub(runtime.running_for).filter(|left| !left.is_zero());
    let never_ready = pod.annotations().get(NEVER_READY).is_some_and(|value| value != "false");
    let ready = again_in.is_none() && !never_ready;
    let is_job = pod.owner_references().iter().any(|owner| owner.kind == "Job")
        && matches!(spec.restart_policy.as_deref(), Some("Never" | "OnFailure"));

    let stage = if containers().any(is_unpullable) {
        Stage::Unpullable
    } else if is_job && ready {
        Stage::Exited(0)
    } else {
        Stage::Running { ready }
    };
    Next { status: report(stage), remove: false, again_in }
}

fn is_unpullable(container: &Container) -> bool {
    container.image.as_ref().is_some_and(|image| image.contains(MISSING_IMAGE))
}

struct Report<'a> {
    spec: &'a PodSpec,
    reported: &'a PodStatus,
    runtime: &'a Runtime,
    stage: Stage,
}

impl Report<'_> {
    fn patch(&self) -> Option<Value> {
        let changed = self.conditions().into_iter().filter(|(kind, holds)| {
            self.condition(kind).is_none_or(|condition| (condition.status == "True") != *holds)
        });
        let conditions: Vec<_> =
            changed.map(|(kind, holds)| self.transition(kind, holds)).collect();
        if conditions.is_empty() && self.containers_are_current() {
            return None;
        }

        let (runtime, node) = (self.runtime, self.runtime.node_address);
        let address = if self.spec.host_network == Some(true) { node } else { runtime.address };
        let containers =
            self.spec.containers.iter().map(|container| self.container(container, self.stage));
        let init = self.spec.init_containers.iter().flatten();
        let init = init.map(|container| self.container(container, self.init_stage(container)));
        Some(json!({
            "phase": self.stage.phase(),
            "conditions": conditions,
            "hostIP": node,
            "hostIPs": [{"ip": node}, {"$patch": "replace"}],
            "podIP": address,
            "podIPs": [{"ip": address}, {"$patch": "replace"}],
            "startTime": self.reported.start_time.clone().unwrap_or(Time(runtime.started_at)),
            "containerStatuses": containers.collect::<Vec<_>>(),
            "initContainerStatuses": init.collect::<Vec<_>>(),
        }))
    }

    fn conditions(&self) -> [(&'static str, bool); 5] {
        let containers_ready = self.stage == Stage::Running { ready: true };
        let mut gates = self.spec.readiness_gates.iter().flatten();
        let gates_open = gates.all(|gate| {
            self.condition(&gate.condition_type).is_some_and(|condition| condition.status == "True")
        });
        [
            ("PodScheduled", true),
            ("PodReadyToStartContainers", !matches!(self.stage, Stage::Exited(_))),
            ("Initialized", !self.spec.init_containers.iter().flatten().any(is_unpullable)),
            ("ContainersReady", containers_ready),
            ("Ready", containers_ready && gates_open),
        ]
    }

    fn condition(&self, kind: &str) -> Option<&PodCondition> {
        self.reported.conditions.iter().flatten().find(|condition| condition.type_ == kind)
    }

    fn transition(&self, kind: &str, holds: bool) -> Value {
        let reason = match self.stage {
            _ if holds => None,
            Stage::Exited(0) => Some("PodCompleted"),
            Stage::Exited(_) => Some("PodFailed"),
            Stage::Running { ready: true } => Some("ReadinessGatesNotReady"),
            _ => Some("ContainersNotReady"),
        };
        let status = if holds { "True" } else { "False" };
        let now = Time(Timestamp::now());
        json!({"type": kind, "status": status, "reason": reason, "lastTransitionTime": now})
    }

    fn containers_are_current(&self) -> bool {
        let reported = self.reported.container_statuses.iter().flatten();
        let reported = reported.map(|status| (Some(&status.image), status.restart_count));
        let containers = self.spec.containers.iter();
        let wanted = containers.map(|container| (container.image.as_ref(), self.runtime.restarts));
        self.reported.phase.as_deref() == Some(self.stage.phase()) && reported.eq(wanted)
    }

    /// Init containers finish at once, except sidecars, which live as long as the others.
    fn init_stage(&self, container: &Container) -> Stage {
        let is_sidecar = container.restart_policy.as_deref() == Some("Always");
        if is_sidecar || is_unpullable(container) { self.stage } else { Stage::Exited(0) }
    }

    fn container(&self, container: &Container, stage: Stage) -> Value {
        let image = container.image.as_deref().unwrap_or_default();
        let started = Time(self.runtime.started_at);
        let state = match stage {
            Stage::Unpullable if is_unpullable(container) => json!({"waiting": {
                "reason": "ErrImagePull",
                "message": format!("failed to pull image {image:?}: not found"),
            }}),
            Stage::Unpullable => json!({"waiting": {"reason": "ContainerCreating"}}),
            Stage::Running { .. } => json!({"running": {"startedAt": started}}),
            Stage::Exited(code) => json!({"terminated": {
                "exitCode": code,
                "reason": if code == 0 { "Completed" } else { "Error" },
                "startedAt": started,
                "finishedAt": Time(Timestamp::now()),
            }}),
        };
        json!({
            "name": container.name,
            "image": image,
            "imageID": "",
            "state": state,
            "ready": stage == Stage::Running { ready: true },
            "started": matches!(stage, Stage::Running { .. }),
            "restartCount": self.runtime.restarts,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(metadata: Value, image: &str) -> Pod {
        let container = |name, delay| json!({"name": name, "image": image, "readinessProbe": {"initialDelaySeconds": delay}});
        let spec =
            json!({"restartPolicy": "Never", "containers": [container("a", 2), container("b", 5)]});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": {}})).unwrap()
    }

    fn after(running: u64, stopping: Option<u64>) -> Runtime {
        Runtime {
            address: Ipv4Addr::new(240, 0, 0, 1),
            node_address: Ipv4Addr::new(198, 18, 0, 1),
            started_at: Timestamp::UNIX_EPOCH,
            running_for: Duration::from_secs(running),
            stopping_for: stopping.map(Duration::from_secs),
            restarts: 0,
        }
    }

    fn phase_and_readiness(pod: &Pod, seconds: u64) -> String {
        let status = next(pod, &after(seconds, None)).status.unwrap();
        let ready = status["conditions"]
            .as_array()
            .unwrap()
            .iter()
            .find(|condition| condition["type"] == "Ready");
        format!("{} {}", status["phase"], ready.unwrap()["status"]).replace('"', "")
    }

    #[test]
    fn is_ready_after_the_longest_delay() {
        let pod = pod(json!({}), "web");
        assert_eq!(phase_and_readiness(&pod, 3), "Running False");
        assert_eq!(next(&pod, &after(3, None)).again_in, Some(Duration::from_secs(2)));
        assert_eq!(phase_and_readiness(&pod, 5), "Running True");
    }

    #[test]
    fn follows_annotations_images_and_owners() {
        let job = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "1"});
        for (metadata, image, expected) in [
            (json!({"annotations": {NEVER_READY: "true"}}), "web", "Running False"),
            (json!({}), "example/does-not-exist:1", "Pending False"),
            (json!({"ownerReferences": [job]}), "web", "Succeeded False"),
        ] {
            assert_eq!(phase_and_readiness(&pod(metadata, image), 60), expected);
        }
    }

    #[test]
    fn says_nothing_twice() {
        let mut pod = pod(json!({}), "web");
        let mut status = next(&pod, &after(9, None)).status.unwrap();
        status.as_object_mut().unwrap().retain(|key, _| !key.ends_with("IPs"));
        pod.status = Some(serde_json::from_value(status).unwrap());
        assert!(next(&pod, &after(10, None)).status.is_none());
    }

    #[test]
    fn stops_at_once_unless_asked_to_take_time() {
        assert!(next(&pod(json!({}), "web"), &after(9, Some(0))).remove);
        let slow = pod(json!({"annotations": {STOP_SECONDS: "4"}}), "web");
        assert!(!next(&slow, &after(9, Some(3))).remove);
        assert!(next(&slow, &after(9, Some(4))).remove);
    }
}
