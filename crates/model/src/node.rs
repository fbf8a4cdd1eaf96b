use std::ops::Bound::{Included, Unbounded};

use std::sync::Arc;

use serde::Serialize;

use crate::workloads::Quantities;

use crate::{Effect, KubeletSettings, Labels, Role, Taint, Version, keys};

/// Any value but "false" keeps a node out of load balancers, and this one also says who did it.
const EXCLUDED_BY_US: &str = "poolkeeper";

/// The part of a Kubernetes Node that poolkeeper reads.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    /// It is cordoned, and not only for its proof.
    pub unschedulable: bool,
    /// It is cordoned until its proof passes.
    pub held: bool,
    /// When Kubernetes tainted it for its cordon.
    pub cordoned_at: Option<jiff::Timestamp>,
    /// When Kubernetes began to evict its pods for its not being Ready.
    pub down_at: Option<jiff::Timestamp>,
    pub readiness: Readiness,
    /// The kubelet's or node controller's reason, while the node is not Ready.
    pub not_ready_reason: String,
    pub version: Option<Version>,
    pub address: Option<String>,
    pub machine_id: String,
    pub boot_id: String,
    /// A real kubelet has reported for it, so there is a host to log in to.
    pub has_host: bool,
    /// Kubernetes lets it be set once.
    pub provider_id: Option<String>,
    pub capacity: Resources,
    pub allocatable: Resources,
    /// The same for every resource that the scheduler counts.
    pub room: Arc<Quantities>,
    pub volumes_attached: Vec<String>,
    /// cluster-autoscaler's annotation that asks for the node to be kept.
    pub scale_down_disabled: bool,
    /// Its kubelet's settings at its last proof, as KEY=VALUE words. They outlast its record here.
    pub kubelet_note: String,
    /// A person has set one of its fields, with kubectl or the like.
    pub is_edited: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum Readiness {
    Ready,
    /// The kubelet reports, and says that it cannot run pods.
    #[default]
    NotReady,
    /// The kubelet has stopped reporting.
    Unreachable,
}
displayed_as_stored!(Readiness);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Resources {
    pub cpu_millis: u64,
    pub memory_bytes: u64,
    pub gpus: u64,
}

impl Resources {
    /// As a site file gives a flavor. What it leaves out is unknown.
    pub fn listed(cpus: Option<u32>, memory_gib: Option<u32>, gpus: Option<u32>) -> Self {
        let [cpus, memory_gib, gpus] =
            [cpus, memory_gib, gpus].map(|amount| u64::from(amount.unwrap_or(0)));
        Self { cpu_millis: cpus * 1000, memory_bytes: memory_gib << 30, gpus }
    }
}

/// What draining a node would cost. Fields are in order of weight, so less is better.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Disruption {
    /// Pods that would stop the drain, lose data, or have asked not to be evicted.
    pub obstacles: u32,
    /// Pods under a disruption budget.
    pub budgeted: u32,
    pub pods: u32,
}

impl Node {
    pub fn is_ready(&self) -> bool {
        self.readiness == Readiness::Ready
    }

    pub fn most_pods(&self) -> i64 {
        self.room.get("pods").copied().unwrap_or(0)
    }

    /// The settings that it was given, unless it shows that it no longer has them.
    pub fn noted_settings(&self) -> KubeletSettings {
        let noted = KubeletSettings::from_entries(&self.kubelet_note);
        noted.filter(|own| own.contradicted_by(self).is_none()).unwrap_or_default()
    }

    pub fn is_unproven(&self) -> bool {
        self.taints.iter().any(|taint| taint.key == keys::UNPROVEN)
    }

    /// Whether it is open to ordinary pods, or closed to DaemonSets.
    pub fn needs_hold(&self) -> bool {
        !self.held && (!self.unschedulable || self.is_unproven())
    }

    /// Keeps ordinary pods off it by a cordon, which unlike a taint every DaemonSet tolerates. The
    /// taint stays, with no force, to tell this cordon from a person's.
    pub fn hold(&mut self) {
        if !self.needs_hold() {
            return;
        }
        self.taints.retain(|taint| taint.key != keys::UNPROVEN);
        self.taints.push(Taint { effect: Effect::PreferNoSchedule, ..keys::startup_taint() });
        self.held = true;
    }

    /// Undoes the hold and the start-up taint, and leaves any other cordon.
    pub fn end_hold(&mut self) {
        // Kubernetes would lift its taint for the cordon too, a moment later.
        let is_open = self.held && !self.unschedulable;
        self.taints
            .retain(|taint| taint.key != keys::UNPROVEN && !(is_open && taint.key == keys::CORDON));
        self.held = false;
    }

    /// Takes out of these labels those that a cloud controller manager keeps on this Node.
    pub fn leave_to_the_cloud(&self, labels: &mut Labels) {
        if self.labels.contains_key(keys::BETA_INSTANCE_TYPE) {
            labels.remove(keys::INSTANCE_TYPE);
            labels.retain(|key, _| key != keys::ZONE || !self.labels.contains_key(key));
        }
    }

    /// Drops the labels by which poolkeeper knows it, and the one that a drain has left.
    pub fn disown(&mut self) {
        self.labels.retain(|key, _| key != keys::POOL && key != keys::MACHINE);
        self.rejoin_load_balancers();
    }

    /// A label that is there already is someone else's, and stays as it is.
    pub fn leave_load_balancers(&mut self) {
        self.labels.entry(keys::EXCLUDE_FROM_BALANCERS.into()).or_insert(EXCLUDED_BY_US.into());
    }

    pub fn rejoin_load_balancers(&mut self) {
        self.labels
            .retain(|key, value| key != keys::EXCLUDE_FROM_BALANCERS || value != EXCLUDED_BY_US);
    }

    /// The role that its labels show.
    pub fn role(&self) -> Role {
        let from_prefix = self.labels.range::<str, _>((Included(keys::ROLE_PREFIX), Unbounded));
        let roles = from_prefix.map_while(|(key, _)| key.strip_prefix(keys::ROLE_PREFIX));
        let has = |role: &str| roles.clone().any(|own| own == role);
        if has("control-plane") || has("master") {
            Role::ControlPlane
        } else if has("etcd") {
            Role::Etcd
        } else if has("infra") {
            Role::Infra
        } else {
            Role::Worker
        }
    }
}

impl std::fmt::Display for Resources {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let gibibytes = self.memory_bytes as f64 / f64::from(1 << 30);
        write!(f, "{} CPU and {gibibytes:.1} GiB", self.cpu_millis as f64 / 1000.0)
    }
}
