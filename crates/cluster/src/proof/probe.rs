//! The probe pod.

use std::time::Duration;

use poolkeeper_model::{Failure, Node, Taint, keys};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Settings;
use crate::pods::Pod;
use crate::watch::Mirror;
use crate::{Cluster, Error};

const LABEL: &str = "poolkeeper.dev/probe";
const NAME_PREFIX: &str = "poolkeeper-probe-";
/// Long enough for the kubelet to try the pull a second time.
const PULL_PATIENCE: Duration = Duration::from_secs(20);

pub(crate) fn is_probe(pod: &Pod) -> bool {
    pod.metadata.labels.contains_key(LABEL) && pod.metadata.name.starts_with(NAME_PREFIX)
}

fn pods_of(settings: &Settings) -> String {
    format!("/api/v1/namespaces/{}/pods", settings.namespace)
}

/// It passes the "restricted" Pod Security Standard, so that any namespace will do.
fn manifest(name: &str, node: &Node, taints: &[Taint], settings: &Settings) -> Value {
    let tolerations: Vec<Value> = (taints.iter().chain([&keys::startup_taint()]))
        .map(|taint| json!({"key": taint.key, "operator": "Exists", "effect": taint.effect}))
        .collect();
    json!({
        "metadata": {
            "name": name,
            "labels": {LABEL: node.uid, "app.kubernetes.io/managed-by": "poolkeeper"},
            "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid}],
        },
        "spec": {
            "nodeName": node.name,
            "tolerations": tolerations,
            "restartPolicy": "Never",
            // Should we be killed, it stops by itself.
            "activeDeadlineSeconds": settings.timeout.0.as_secs() + 60,
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": 65535,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [{
                "name": "probe",
                "image": settings.image,
                "imagePullPolicy": "IfNotPresent",
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        },
    })
}

impl Cluster {
    /// Runs a pod on the node, and removes it whatever the outcome.
    pub async fn probe(
        &self,
        node: &Node,
        taints: &[Taint],
        settings: &Settings,
        deadline: Instant,
    ) -> Result<(), Failure> {
        // A proven node may be verified by several people at once.
        let own = if node.is_unproven() { node.uid.clone() } else { crate::random_text(10) };
        let (name, pods) = (format!("{NAME_PREFIX}{own}"), pods_of(settings));
        let manifest = manifest(&name, node, taints, settings);
        let mut created = self.post(&pods, &manifest).await;
        if created.as_ref().is_err_and(Error::is_conflict) {
            // It is left from a proof that was cut short.
            self.remove_probes(settings, Some(node)).await?;
            created = self.post(&pods, &manifest).await;
        }
        let pod: Pod = created.map_err(|error| match error.code() {
            // That says nothing about the node.
            Some(400 | 403 | 404) => Failure::blocked(format!(
                "{error}; proof.namespace and proof.image in the site file choose where and what \
                 the probe pod runs"
            )),
            _ => error.into(),
        })?;
        let outcome = self.await_start(&pod, settings, deadline).await;
        self.delete_uid(&pod.path(), &pod.metadata.uid).await?;
        outcome
    }

    async fn await_start(
        &self,
        pod: &Pod,
        settings: &Settings,
        mut deadline: Instant,
    ) -> Result<(), Failure> {
        let only = Some(format!("metadata.name={}", pod.metadata.name));
        let mut mirror = Mirror::<Pod>::open(self, &pods_of(settings), only).await?;
        loop {
            let Some(pod) = mirror.iter().next() else {
                return Err(Failure::try_later("someone deleted the probe pod before it ran"));
            };
            let states = || pod.status.container_statuses.iter().flat_map(|status| &status.state);
            if pod.status.phase == "Succeeded" || states().any(|(state, _)| state == "running") {
                return Ok(());
            }
            let mut why = match states().next() {
                Some((_, state)) => format!("{} {}", state.reason, state.message),
                None => format!("{} {}", pod.status.phase, pod.status.message),
            };
            why.truncate(why.trim_end().len());
            if states().any(|(_, state)| state.reason.contains("Image")) {
                deadline = deadline.min(Instant::now() + PULL_PATIENCE);
                why += &format!(
                    "; if nodes cannot pull {}, set proof.image in the site file",
                    settings.image
                );
            } else {
                why += "; check the node's container runtime and network plugin";
            }
            if pod.status.phase == "Failed"
                || tokio::time::timeout_at(deadline, mirror.changed()).await.is_err()
            {
                return Err(Failure::refused(format!("the probe pod did not run: {why}")));
            }
        }
    }

    /// Removes the probe pods that an interrupted proof left, on one Node or on all.
    pub async fn remove_probes(
        &self,
        settings: &Settings,
        node: Option<&Node>,
    ) -> Result<(), Error> {
        let value = node.map(|node| format!("%3D{}", node.uid)).unwrap_or_default();
        self.delete(&format!("{}?labelSelector={LABEL}{value}", pods_of(settings)), json!({})).await
    }
}
