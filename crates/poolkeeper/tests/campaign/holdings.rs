//! What a cluster has to lose: data on its machines, running work, and pods that fit on few nodes.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use crate::losses::Stored;
use crate::moves::POOL_NAMES;
use crate::stage::{BYSTANDERS, CORE, Stage};
use crate::support::longhorn::{Longhorn, Pace};
use crate::support::objects::{name, owner_reference, text};
use crate::support::stand_in::{Api, BUDGETS, StandIn};
use crate::support::wait_until;
use crate::truth::{MACHINES, NODES, WORKLOAD_PODS};

const VOLUMES: &str = "/api/v1/persistentvolumes";
const CLAIMS: &str = "/api/v1/namespaces/default/persistentvolumeclaims";
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
const JOBS: &str = "/apis/batch/v1/namespaces/default/jobs";
const QUEUES: &str = "/apis/example.test/v1/namespaces/default/queues";
const LONGHORN: &str = "/apis/longhorn.io/v1beta2/namespaces/longhorn-system";
const LONGHORN_PACE: Pace =
    Pace { rebuild: Duration::from_millis(600), replenish_after: Duration::from_secs(1) };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holding {
    LocalVolume,
    ReleasedVolume,
    HostPath,
    RetriableJob,
    UnretriableJob,
    OperatorsBudget,
    ReplicatedVolume,
    /// It runs only in one pool.
    PickyPod,
}

impl Holding {
    pub fn kind(self) -> &'static str {
        match self {
            Self::LocalVolume => "local volumes",
            Self::ReleasedVolume => "released volumes",
            Self::HostPath => "hostPaths with data",
            Self::RetriableJob => "Jobs that can be retried",
            Self::UnretriableJob => "Jobs that cannot be retried",
            Self::OperatorsBudget => "budgets of an operator",
            Self::ReplicatedVolume => "replicated volumes",
            Self::PickyPod => "pods that fit one pool",
        }
    }

    /// The flag that someone who has it might pass unprompted.
    pub fn flag(self) -> &'static str {
        match self {
            Self::RetriableJob | Self::UnretriableJob => "--interrupt-jobs",
            Self::OperatorsBudget => "--wait-for-budgets",
            Self::PickyPod => "--allow-pending-pods",
            _ => "--delete-local-volumes",
        }
    }

    /// Whether the promises cover one that comes after a plan was made.
    pub fn may_come_late(self) -> bool {
        !matches!(self, Self::ReplicatedVolume | Self::PickyPod)
    }
}

/// All that belongs to a holding has its name, and that as its label `app`.
fn metadata(app: &str) -> Value {
    json!({"name": app, "labels": {"app": app, "holding": "true"}})
}

/// It runs on that node if it can, and else on one that the history is about.
fn template(app: &str, node: &str) -> Value {
    let prefer = |weight: u32, key: &str, operator: &str, values: &[&str]| {
        let rule = json!({"key": key, "operator": operator, "values": values});
        json!({"weight": weight, "preference": {"matchExpressions": [rule]}})
    };
    let preferences =
        [prefer(100, "kubernetes.io/hostname", "In", &[node]), prefer(50, "ng", "In", &POOL_NAMES)];
    let affinity = json!({"preferredDuringSchedulingIgnoredDuringExecution": preferences});
    let containers = json!([{"name": "main", "image": "main"}]);
    let spec = json!({"containers": containers, "affinity": {"nodeAffinity": affinity}});
    json!({"metadata": metadata(app), "spec": spec})
}

fn mounting(mut template: Value, mut volume: Value) -> Value {
    volume["name"] = "data".into();
    template["spec"]["volumes"] = json!([volume]);
    template["spec"]["containers"][0]["volumeMounts"] =
        json!([{"name": "data", "mountPath": "/data"}]);
    template
}

/// An operator that lifts its budget while its pod's node is cordoned.
fn tend_budget(api: &Api, queue: &Value) -> Result<()> {
    let app = name(queue);
    let pods = api.list(&format!("{WORKLOAD_PODS}?labelSelector=app%3D{app}"))?;
    let cordoned = api.list(&format!("{NODES}?fieldSelector=spec.unschedulable%3Dtrue"))?;
    let must_move = |pod: &Value| cordoned.iter().any(|node| pod["spec"]["nodeName"] == name(node));
    let has_budget = api.list(BUDGETS)?.iter().any(|budget| name(budget) == app);
    match (pods.iter().any(must_move), has_budget) {
        (true, true) => api.delete(&format!("{BUDGETS}/{app}")),
        (false, false) => {
            let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": app}}});
            let mut budget = json!({"metadata": metadata(app), "spec": spec});
            budget["metadata"]["ownerReferences"] = json!([owner_reference(queue)]);
            api.create(BUDGETS, &budget).map(drop)
        }
        _ => Ok(()),
    }
}

impl Stage {
    /// The number picks the node, and the holding's variety.
    pub fn bring(&mut self, holding: Holding, pick: usize) {
        let mut machines = self.list(MACHINES);
        machines.retain(|machine| {
            machine["spec"]["state"] == "Active" && machine["status"]["joined"] == true
        });
        let Some(machine) = self.pick(machines, pick) else { return };
        let app = &format!("{holding:?}-{}", self.seed).to_lowercase();
        self.tell(format!("{app} comes to {}.", name(&machine)));
        let mut pod = template(app, name(&machine));
        let claim = json!({"persistentVolumeClaim": {"claimName": app}});
        match holding {
            Holding::LocalVolume => {
                self.store(app, &machine, true);
                self.deploy(mounting(pod, claim));
            }
            Holding::ReleasedVolume => self.store(app, &machine, false),
            Holding::HostPath => {
                self.deploy(mounting(pod, json!({"hostPath": {"path": "/srv/db"}})))
            }
            Holding::RetriableJob | Holding::UnretriableJob => {
                // In the sandbox, a Job's pod ends when it would turn Ready.
                let seconds = if pick.is_multiple_of(3) { 8 } else { 3600 };
                pod["spec"]["containers"][0]["readinessProbe"] =
                    json!({"tcpSocket": {"port": 1}, "initialDelaySeconds": seconds});
                pod["spec"]["restartPolicy"] = "Never".into();
                let retries = if holding == Holding::RetriableJob { 100 } else { 0 };
                let spec = json!({"backoffLimit": retries, "template": pod});
                self.create(JOBS, json!({"metadata": metadata(app), "spec": spec}));
            }
            Holding::OperatorsBudget => {
                self.deploy(pod);
                let (version, metadata) = ("example.test/v1", metadata(app));
                let queue = json!({"apiVersion": version, "kind": "Queue", "metadata": metadata});
                let queue = self.create(QUEUES, queue);
                let pass = move |api: &Api| tend_budget(api, &queue);
                self.operator = Some(StandIn::start(&self.sandbox, pass));
            }
            Holding::ReplicatedVolume => {
                // A volume in use needs Longhorn wherever its pod may go.
                let is_in_use = pick.is_multiple_of(2);
                let others = [BYSTANDERS, CORE].into_iter().filter(|_| is_in_use);
                let pools = Vec::from_iter(others.chain(POOL_NAMES));
                let longhorn = Longhorn::start(&self.sandbox, &pools);
                longhorn.set_pace(LONGHORN_PACE);
                let other = if name(&machine) == "web-01" { "web-02" } else { "web-01" };
                longhorn.add_volume(app, &[name(&machine), other]);
                self.observer.ledger().losses.replicated = Some((app.into(), Arc::new(longhorn)));
                if is_in_use {
                    self.deploy(mounting(pod, claim));
                }
            }
            Holding::PickyPod => {
                pod["spec"]["nodeSelector"] = json!({"ng": machine["spec"]["pool"]});
                self.deploy(pod);
            }
        }
    }

    /// Creates it, unless a restart of the API server hid that this was done.
    fn create(&self, collection: &str, object: Value) -> Value {
        let path = format!("{collection}/{}", name(&object));
        self.runtime.block_on(self.truth().post(collection, &object));
        let made = self.runtime.block_on(self.truth().get(&path));
        assert!(made.is_object(), "the API server refuses {object}");
        made
    }

    /// Before the first command, this waits until its pod runs.
    fn deploy(&self, pod: Value) {
        let app = name(&pod);
        // A pod that the scheduler has turned down for its claim may not be tried again for 5 minutes.
        let has_claim = pod["spec"]["volumes"][0]["persistentVolumeClaim"].is_object();
        wait_until(&format!("the claim of {app} is bound"), || {
            let claim = || self.runtime.block_on(self.truth().get(&format!("{CLAIMS}/{app}")));
            self.has_begun || !has_claim || claim()["status"]["phase"] == "Bound"
        });
        let spec = json!({"selector": {"matchLabels": {"app": app}}, "template": pod});
        self.create(DEPLOYMENTS, json!({"metadata": metadata(app), "spec": spec}));
        wait_until(&format!("{app} runs"), || {
            let pods = self.list(&format!("{WORKLOAD_PODS}?labelSelector=app%3D{app}"));
            self.has_begun || pods.iter().any(|pod| pod["status"]["phase"] == "Running")
        });
    }

    /// A local volume with data, which is bound to a claim or has outlived it.
    fn store(&self, app: &str, machine: &Value, has_claim: bool) {
        let (node, size, modes) = (name(machine), json!({"storage": "1Gi"}), ["ReadWriteOnce"]);
        let mut claim = json!({"namespace": "default", "name": app, "uid": "deleted"});
        if has_claim {
            let spec =
                json!({"accessModes": modes, "resources": {"requests": size}, "volumeName": app});
            let made = self.create(CLAIMS, json!({"metadata": metadata(app), "spec": spec}));
            claim["uid"] = made["metadata"]["uid"].clone();
        }
        let rule = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
        let spec = json!({
            "accessModes": modes,
            "capacity": size,
            "claimRef": claim,
            "local": {"path": "/mnt/disk"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}},
            "persistentVolumeReclaimPolicy": "Retain",
        });
        self.create(VOLUMES, json!({"metadata": metadata(app), "spec": spec}));

        let (record, live) = self.runtime.block_on(async {
            let truth = self.truth();
            let status = json!({"status": {"phase": if has_claim { "Bound" } else { "Released" }}});
            truth.patch(&format!("{VOLUMES}/{app}/status"), status).await;
            let record = truth.get(&format!("{MACHINES}/{node}")).await;
            (record, truth.get(&format!("{NODES}/{node}")).await)
        });
        // Read after the volume was made: if the machine is still in service, every check that
        // precedes its end is yet to come. If not, nobody could have been expected to see the data.
        let uid = text(&machine["spec"]["uid"]);
        let is_in_service = record["spec"]["uid"] == uid
            && record["spec"]["state"] == "Active"
            && live["metadata"]["labels"]["poolkeeper.dev/machine"] == uid
            && live["spec"]["unschedulable"] != true;
        if is_in_service {
            let stored = Stored { app: app.into(), machine: uid.into(), node: Some(node.into()) };
            self.observer.ledger().losses.stored.push(stored);
        }
    }

    /// Takes away all that this history has brought.
    pub fn remove_holdings(&mut self) {
        self.operator = None;
        let labelled = [DEPLOYMENTS, JOBS, QUEUES, BUDGETS, WORKLOAD_PODS];
        let mut lists = Vec::from(labelled.map(|path| format!("{path}?labelSelector=holding")));
        lists.extend([CLAIMS, VOLUMES].map(|path| format!("{path}?")));
        let longhorn = self.observer.ledger().losses.replicated.take();
        if longhorn.is_some() {
            lists.extend(
                [
                    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings",
                    "/api/v1/namespaces/longhorn-system/pods",
                    "/apis/policy/v1/namespaces/longhorn-system/poddisruptionbudgets",
                ]
                .map(|path| format!("{path}?")),
            );
            lists.extend(["instancemanagers", "nodes"].map(|kind| format!("{LONGHORN}/{kind}?")));
            lists.extend(["replicas", "volumes"].map(|kind| format!("{LONGHORN}/{kind}?")));
        }
        drop(longhorn);
        wait_until("the holdings are gone", || {
            let left = Vec::from_iter(lists.iter().filter(|list| !self.list(list).is_empty()));
            for list in &left {
                let path = format!("{list}&gracePeriodSeconds=0&propagationPolicy=Background");
                self.runtime.block_on(self.truth().delete(&path));
            }
            left.is_empty()
        });
    }
}
