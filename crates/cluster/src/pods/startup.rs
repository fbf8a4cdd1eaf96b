//! How far a pod has got with starting.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Event;
use serde::Deserialize;
use serde_json::json;

use super::{Metadata, Pod};
use crate::{Cluster, Error};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct ContainerStatus {
    name: String,
    image: String,
    ready: bool,
    /// Its startup probe has passed.
    started: bool,
    restart_count: u32,
    state: State,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct State {
    waiting: Option<Detail>,
    running: Option<Detail>,
    terminated: Option<Detail>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Detail {
    reason: String,
    message: String,
    started_at: Option<Timestamp>,
}

impl Pod {
    pub fn is_of(&self, daemon_set_uid: &str) -> bool {
        self.metadata.owner_references.iter().any(|owner| owner.uid == daemon_set_uid)
    }

    pub fn is_daemon(&self) -> bool {
        self.metadata.owner_references.iter().any(|owner| owner.kind == "DaemonSet")
    }

    /// Whether a container has failed to start or to keep running, and waits for another try.
    pub fn is_backing_off(&self) -> bool {
        let containers = self.status.container_statuses.iter();
        let mut waiting = containers.filter_map(|container| container.state.waiting.as_ref());
        waiting.any(|state| state.reason.contains("BackOff") || state.reason.contains("Err"))
    }

    fn statuses(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.status.init_container_statuses.iter().chain(&self.status.container_statuses)
    }

    /// Whether each of its containers runs, or has run to a good end.
    pub fn has_run(&self) -> bool {
        let has_run = |container: &ContainerStatus| {
            let ended = container.state.terminated.as_ref();
            container.state.running.is_some() || ended.is_some_and(|end| end.reason == "Completed")
        };
        !self.status.container_statuses.is_empty() && self.statuses().all(has_run)
    }

    /// Whether nothing has gone wrong with it so far.
    pub fn is_on_its_way(&self) -> bool {
        self.unpullable_image().is_none() && self.statuses().all(|status| status.restart_count == 0)
    }

    /// Whether a container is at work on its start, as a driver that is being compiled is.
    pub fn is_starting(&self, now: Timestamp) -> bool {
        let running = |container: &ContainerStatus| {
            container.state.running.clone().filter(|_| container.restart_count == 0)
        };
        let prepares = |init: &ContainerStatus| running(init).is_some() && !init.ready;
        let warms_up = |container: &ContainerStatus| {
            let spec = self.spec.containers.iter().find(|spec| spec.name == container.name);
            let delay = spec.map_or(0, |spec| spec.readiness_probe.initial_delay_seconds);
            running(container).is_some_and(|state| {
                let age = now.duration_since(state.started_at.unwrap_or(now));
                !container.started || age < SignedDuration::from_secs(delay)
            })
        };
        !self.is_serving()
            && (self.status.init_container_statuses.iter().any(prepares)
                || self.status.container_statuses.iter().any(warms_up))
    }

    pub fn unpullable_image(&self) -> Option<&str> {
        let is_pull = |waiting: &Detail| waiting.reason.contains("Image");
        let stuck =
            self.statuses().find(|status| status.state.waiting.as_ref().is_some_and(is_pull));
        stuck.map(|container| container.image.as_str())
    }

    /// The image of a container whose program has ended badly, or could not be run.
    pub fn crashed_image(&self) -> Option<&str> {
        let is_bad = |end: &Detail| {
            ["StartError", "Error", "ContainerCannotRun"].contains(&end.reason.as_str())
        };
        let crashed =
            self.statuses().find(|status| status.state.terminated.as_ref().is_some_and(is_bad));
        crashed.map(|container| container.image.as_str())
    }

    /// Why it is not Ready, in the kubelet's words.
    pub fn state(&self) -> String {
        let stopped =
            self.statuses().flat_map(|status| [&status.state.waiting, &status.state.terminated]);
        let stopped = stopped.flatten().filter(|state| state.reason != "Completed");
        // The other containers only wait for the one that has something to say.
        let words = match stopped.min_by_key(|state| state.message.is_empty()) {
            Some(state) => format!("{} {}", state.reason, state.message),
            None if self.status.phase == "Running" => "Running, and not Ready".into(),
            None => format!("{} {}", self.status.phase, self.status.message),
        };
        words.trim_end().to_owned()
    }
}

impl Cluster {
    /// Deletes the DaemonSets' pods in the host's network, of a Node that no longer exists. Kubernetes
    /// would do so itself within a minute, and makes them anew once that Node is back.
    pub async fn delete_network_daemons(&self, node: &str) -> Result<(), Error> {
        for pod in self.pods_on::<Pod>(node).await? {
            if pod.is_daemon() && pod.spec.host_network {
                self.delete(&pod.path(), json!({"gracePeriodSeconds": 0})).await?;
            }
        }
        Ok(())
    }

    /// Only an Event tells a slow pull from a pod that cannot be made.
    pub(crate) async fn last_event(&self, pod: &Pod) -> Option<Event> {
        let Metadata { namespace, uid, .. } = &pod.metadata;
        let path = format!("/api/v1/namespaces/{namespace}/events");
        let only = format!("fieldSelector=involvedObject.uid%3D{uid}");
        let events: Vec<Event> = self.list(&path, &only).await.ok()?;
        events.into_iter().max_by_key(|event| event.last_timestamp.clone())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_pod_makes_progress_until_it_crashes_or_merely_fails_its_readiness_probe() {
        let now: Timestamp = "2026-01-01T00:10:00Z".parse().unwrap();
        let is_starting = |list: &str, started: bool, restarts: u32, delay: u32| {
            let state = json!({"running": {"startedAt": "2026-01-01T00:00:00Z"}});
            let status =
                json!({"name": "a", "started": started, "restartCount": restarts, "state": state});
            let spec = json!({"containers": [{"name": "a", "readinessProbe": {"initialDelaySeconds": delay}}]});
            from_value::<Pod>(json!({"spec": spec, "status": {list: [status]}}))
                .unwrap()
                .is_starting(now)
        };
        assert!(is_starting("initContainerStatuses", true, 0, 0));
        assert!(is_starting("containerStatuses", false, 0, 0), "its startup probe has not passed");
        assert!(is_starting("containerStatuses", true, 0, 1200));
        assert!(!is_starting("containerStatuses", true, 0, 60));
        assert!(!is_starting("initContainerStatuses", true, 1, 0));
    }
}
