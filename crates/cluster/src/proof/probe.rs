//! The probe pod.

use std::time::Duration;

use poolkeeper_model::{Node, keys};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::Settings;
use super::dns::CoreDns;
use crate::pods::{PROBE_LABEL, PROBE_PREFIX, Pod, pods_in};
use crate::watch::Mirror;
use crate::{Cluster, Error};

const COREFILE: &str = "poolkeeper.dev/corefile";
const DEFAULT_IMAGE: &str = "registry.k8s.io/pause:3.10";
pub(super) const NETWORK_CONTAINER: &str = "network";
/// Long enough for the kubelet to try the pull a second time.
const PULL_PATIENCE: Duration = Duration::from_secs(20);
/// After this long without news, the pod's Events are read for the cause.
const QUIET: Duration = Duration::from_secs(5);
/// A kubelet that has just restarted can take this long over a pod, with nothing wrong.
const SLOW_START: Duration = Duration::from_secs(30);
/// Other probes may be using up a quota.
const QUOTA_PATIENCE: Duration = Duration::from_secs(20);

/// A probe pod that is yet to be made.
pub(super) struct Probe<'a> {
    pub settings: &'a Settings,
    /// The value of its label, which all the pods of one proof share.
    pub proof: &'a str,
    pub node: &'a Node,
    /// The program that tries the network, and its Corefile.
    pub network: Option<(&'a CoreDns, String)>,
}

/// Why a probe pod did not run.
#[derive(Debug, thiserror::Error)]
pub(super) enum Unstarted {
    /// The API server would not take it, which says nothing about the node.
    #[error(
        "{0}; proof.namespace and proof.image in the site file choose where and what the probe pod \
         runs"
    )]
    Refused(Error),
    #[error("the node has no room for one more pod")]
    NoRoom,
    #[error(
        "the probe pod did not run: {why}; if nodes cannot pull {image}, set proof.image or \
         proof.networkImage in the site file"
    )]
    Unpullable { image: String, why: String },
    #[error(
        "the probe pod did not run: {why}; if {image} is at fault, note that proof.image must \
         start with no arguments, and proof.networkImage must be a CoreDNS"
    )]
    Crashed { image: String, why: String },
    #[error(
        "the probe pod did not run: {0}; check the node's container runtime and network add-on"
    )]
    Failed(String),
    #[error(transparent)]
    Api(#[from] Error),
}

impl Probe<'_> {
    /// Without the network's program, a pod still needs something to run.
    fn plain_image(&self) -> Option<&str> {
        self.settings.image.as_deref().or(self.network.is_none().then_some(DEFAULT_IMAGE))
    }

    pub fn images(&self) -> impl Iterator<Item = &str> {
        let network = self.network.as_ref().map(|(program, _)| program.image.as_str());
        self.plain_image().into_iter().chain(network)
    }

    /// It passes the "restricted" Pod Security Standard, so that any namespace will do.
    fn manifest(&self, states_resources: bool) -> Value {
        let Self { settings, node, .. } = self;
        let container = |name: &str, image: &str| {
            let mut container = json!({
                "name": name,
                "image": image,
                "imagePullPolicy": "IfNotPresent",
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            });
            // A compute quota refuses a pod that states none.
            if states_resources {
                container["resources"] = json!({
                    "requests": {"cpu": "5m", "memory": "16Mi"},
                    "limits": {"cpu": "500m", "memory": "128Mi"},
                });
            }
            container
        };
        let mut taints = node.taints.clone();
        taints.retain(|taint| !taint.key.starts_with("node.kubernetes.io/"));
        taints.extend((!node.is_unproven()).then(keys::startup_taint));
        let tolerations =
            taints.iter().map(|taint| json!({"key": taint.key, "operator": "Exists"}));
        let mut containers =
            Vec::from_iter(self.plain_image().map(|image| container("probe", image)));
        let mut pod = json!({
            "metadata": {
                "generateName": PROBE_PREFIX,
                // A sidecar would answer in the network's place.
                "labels": {PROBE_LABEL: self.proof, "app.kubernetes.io/managed-by": "poolkeeper", "sidecar.istio.io/inject": "false"},
                "annotations": {"linkerd.io/inject": "disabled"},
                "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid}],
            },
            "spec": {
                "nodeName": node.name,
                "tolerations": tolerations.collect::<Value>(),
                "restartPolicy": "Never",
                // Should we be killed, it stops by itself.
                "activeDeadlineSeconds": settings.timeout.max(settings.max_wait).0.as_secs() + 60,
                "terminationGracePeriodSeconds": 0,
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "securityContext": {
                    "runAsNonRoot": true,
                    "runAsUser": 65532,
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
            },
        });
        if let Some((program, corefile)) = &self.network {
            let mut own = container(NETWORK_CONTAINER, &program.image);
            own["command"] = json!(program.command);
            own["args"] = json!(["-conf", "/probe/Corefile"]);
            own["volumeMounts"] = json!([{"name": "corefile", "mountPath": "/probe"}]);
            // The program's file has this capability, and does not start without it.
            own["securityContext"]["capabilities"]["add"] = json!(["NET_BIND_SERVICE"]);
            containers.push(own);
            // Through an annotation, so that there is no ConfigMap to leave behind.
            let field = json!({"fieldPath": format!("metadata.annotations['{COREFILE}']")});
            let files = json!({"items": [{"path": "Corefile", "fieldRef": field}]});
            pod["metadata"]["annotations"][COREFILE] = corefile.as_str().into();
            pod["spec"]["volumes"] = json!([{"name": "corefile", "downwardAPI": files}]);
            pod["spec"]["imagePullSecrets"] = json!(program.pull_secrets);
        }
        pod["spec"]["containers"] = containers.into();
        pod
    }

    /// With `dry_run`, it only asks whether the API server would take it.
    pub async fn create(&self, cluster: &Cluster, dry_run: bool) -> Result<Pod, Unstarted> {
        let path = pods_in(&self.settings.namespace) + if dry_run { "?dryRun=All" } else { "" };
        let (began, mut states_resources) = (Instant::now(), true);
        loop {
            let error = match cluster.post(&path, &self.manifest(states_resources)).await {
                Ok(pod) => return Ok(pod),
                Err(error) if matches!(error.code(), Some(400 | 403 | 404 | 422)) => error,
                Err(error) => return Err(error.into()),
            };
            let says = |words: &str| error.server_message().contains(words);
            if states_resources && (says(" per Container") || says(" per Pod")) {
                // A LimitRange objects to ours, and fills in its own.
                states_resources = false;
            } else if says("exceeded quota") && !dry_run && began.elapsed() < QUOTA_PATIENCE {
                sleep(Duration::from_secs(1)).await;
            } else {
                return Err(Unstarted::Refused(error));
            }
        }
    }

    /// Returns the pod once it runs. Until then `waiting` is told why it does not.
    pub async fn start(
        &self,
        cluster: &Cluster,
        waiting: &(dyn Fn(Unstarted) + Sync),
    ) -> Result<Pod, Unstarted> {
        let name = self.create(cluster, false).await?.metadata.name;
        let only = Some(format!("metadata.name={name}"));
        let mut mirror =
            Mirror::<Pod>::open(cluster, &pods_in(&self.settings.namespace), only).await?;
        let (began, mut first_failed_pull, mut is_quiet) = (Instant::now(), None, false);
        loop {
            let Some(pod) = mirror.iter().next() else {
                return Err(Error::Changed("the probe pod".into()).into());
            };
            if pod.has_run() {
                return Ok(pod.clone());
            } else if pod.status.reason.starts_with("OutOf") {
                return Err(Unstarted::NoRoom);
            } else if let Some(image) = pod.crashed_image() {
                return Err(Unstarted::Crashed { image: image.into(), why: pod.state() });
            } else if pod.status.phase == "Failed" {
                return Err(Unstarted::Failed(pod.state()));
            }
            if let Some(image) = pod.unpullable_image() {
                let unpullable = Unstarted::Unpullable { image: image.into(), why: pod.state() };
                if first_failed_pull.get_or_insert_with(Instant::now).elapsed() >= PULL_PATIENCE {
                    return Err(unpullable);
                }
                waiting(unpullable);
            } else if is_quiet {
                let event = cluster.last_event(pod).await;
                let warning = event.filter(|event| event.type_.as_deref() == Some("Warning"));
                let overdue = (began.elapsed() > SLOW_START).then(|| pod.state());
                let warned = warning.map(|event| event.message.unwrap_or_default());
                if let Some(why) = warned.or(overdue) {
                    waiting(Unstarted::Failed(why));
                }
            }
            is_quiet = timeout(QUIET, mirror.changed()).await.is_err();
        }
    }
}

impl Cluster {
    /// Removes the probe pods of one proof, or of all. A proof that opens a node has that Node's UID.
    pub async fn remove_probes(
        &self,
        settings: &Settings,
        proof: Option<&str>,
    ) -> Result<(), Error> {
        let value = proof.map(|proof| format!("%3D{proof}")).unwrap_or_default();
        let pods = pods_in(&settings.namespace);
        self.delete(&format!("{pods}?labelSelector={PROBE_LABEL}{value}"), json!({})).await
    }
}
