//! Changing the Kubernetes version of a host in place.

use std::collections::BTreeMap;

use async_trait::async_trait;

use crate::{Context, Disk, Failure, Host, Job, Machine, NodeSpec, Role, Snapshot, Version};

/// The part of a joiner that upgrades. Any call may be dropped at any moment, and then repeated.
#[async_trait]
pub trait Upgrader: Send + Sync {
    /// The add-ons that kubeadm will write anew, as of this control-plane host's version. None if it is
    /// at `next` already. Changes nothing.
    async fn stock_add_ons(
        &self,
        _host: &NodeHost,
        _next: Version,
    ) -> Result<StockAddOns, Failure> {
        Ok(StockAddOns::default())
    }

    /// The newest release of this one's minor version that the host can get. Changes nothing.
    async fn latest_patch(
        &self,
        context: &Context,
        host: &NodeHost,
        minor: Version,
    ) -> Result<Version, Failure>;

    /// What each host runs, and whether it can get all that it needs. Changes nothing.
    async fn survey(
        &self,
        context: &Context,
        requests: &[UpgradeRequest],
    ) -> Vec<Result<Installed, Failure>>;

    /// Does the same part on each host.
    async fn upgrade(
        &self,
        context: &Context,
        part: UpgradePart,
        jobs: Vec<Job<UpgradeRequest, ()>>,
    );
}

/// What one step of an upgrade does on a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UpgradePart {
    /// Fetches programs and images, and changes nothing that runs.
    Stage,
    /// Takes its etcd and control plane to the first of the request's versions. The last host to get
    /// there also moves the add-ons.
    ControlPlane,
    /// Restarts the kubelet of a drained host at the first of the request's versions.
    Kubelet,
    /// Puts back the kubelet that this has replaced, if it got that far.
    Revert,
}

/// A node's host, and how to tell that it is the right one.
#[derive(Clone, Debug, Default)]
pub struct NodeHost {
    /// Its name is the Node's. A simulated machine has no address.
    pub host: Host,
    /// As its Node reports it.
    pub machine_id: String,
}

#[derive(Clone, Debug)]
pub struct UpgradeRequest {
    pub on: NodeHost,
    pub node: NodeSpec,
    /// The versions that its control plane has yet to go through, in order.
    pub control_plane: Vec<Version>,
    /// The same for its kubelet.
    pub kubelet: Vec<Version>,
    /// The API server's version now.
    pub cluster: Version,
    pub settings: KubeadmSettings,
    /// Another control-plane host that has reached this one's next version.
    pub ahead: Option<String>,
    /// No other control-plane host has yet to reach that version.
    pub is_last: bool,
    /// What an earlier attempt checkpointed.
    pub handle: Option<String>,
    /// The name of the run that is at work on it, if one is.
    pub run: String,
}

impl UpgradeRequest {
    /// For what is left of the machine's maintenance, if it has any.
    pub fn new(
        snapshot: &Snapshot,
        machine: &Machine,
        on: NodeHost,
        settings: KubeadmSettings,
    ) -> Result<Self, Failure> {
        let pool = snapshot.pools.get(&machine.spec.pool);
        let (pool, asked) =
            pool.zip(snapshot.maintenance_of(machine)).ok_or_else(no_longer_asked)?;
        let progress = &machine.status.maintenance;
        let control_plane = asked.control_plane_after(progress).to_vec();
        let peers = snapshot.machines.values().filter(|other| {
            !control_plane.is_empty()
                && other.spec.role == Role::ControlPlane
                && other.name() != machine.name()
                && !other.is_leaving()
        });
        let (behind, ahead): (Vec<_>, Vec<_>) =
            peers.partition(|other| other.next_control_plane() == control_plane.first().copied());
        Ok(Self {
            on,
            node: machine.node_spec(pool),
            control_plane,
            kubelet: asked.kubelet_after(progress).to_vec(),
            cluster: snapshot.cluster.version,
            settings,
            ahead: ahead.first().map(|other| other.name().to_owned()),
            is_last: behind.is_empty(),
            handle: machine.status.handle.clone(),
            run: machine.status.work.as_ref().map(|work| work.run.clone()).unwrap_or_default(),
        })
    }

    pub fn next_control_plane(&self) -> Result<Version, Failure> {
        self.control_plane.first().copied().ok_or_else(no_longer_asked)
    }

    pub fn next_kubelet(&self) -> Result<Version, Failure> {
        self.kubelet.first().copied().ok_or_else(no_longer_asked)
    }
}

fn no_longer_asked() -> Failure {
    Failure::try_later("its record no longer asks for that")
}

#[derive(Clone, Debug, Default)]
pub struct StockAddOns {
    /// The joiner brings the cluster's DNS itself, so kubeadm writes only kube-proxy.
    pub has_own_dns: bool,
    /// Those of CoreDNS and kube-proxy as kubeadm writes them, where that can be told.
    pub objects: Vec<serde_json::Value>,
}

/// What kubeadm keeps in the cluster.
#[derive(Clone, Debug, Default)]
pub struct KubeadmSettings {
    /// The ClusterConfiguration, as YAML. Empty where kubeadm did not make the cluster.
    pub configuration: String,
    /// The KubeletConfiguration for nodes that join, as YAML.
    pub kubelet: String,
    /// kubeadm runs kube-proxy here, and the network add-on has not taken its place.
    pub has_proxy: bool,
}

/// What a host runs, as far as an upgrade must know.
#[derive(Clone, Debug, Default)]
pub struct Installed {
    /// The words on the command line of `kubelet`, and of `kube-apiserver`,
    /// `kube-controller-manager`, `kube-scheduler` and `etcd` where it has them.
    pub arguments: BTreeMap<String, Vec<String>>,
    /// The kubelet's configuration file. Null where it could not be read.
    pub kubelet_configuration: serde_json::Value,
    pub has_cgroup_v1: bool,
    /// `None` under another runtime.
    pub containerd: Option<Version>,
    /// `None` where it runs no etcd.
    pub etcd: Option<Version>,
    /// The version that the cluster's configuration holds etcd at, whatever kubeadm would choose.
    pub pinned_etcd: Option<Version>,
    /// The size of etcd's data, of which kubeadm makes a copy.
    pub etcd_bytes: u64,
    /// Those that get programs, images or that copy.
    pub disks: Vec<Disk>,
    /// The lines of its API server's metric `apiserver_requested_deprecated_apis`. `None` where it
    /// has no API server, or that could not be asked.
    pub deprecated_requests: Option<Vec<String>>,
    /// What was edited by hand in its static pods and is carried over, a line each.
    pub edits: Vec<String>,
    /// What was edited and cannot be carried over, a line each, with what to do about it.
    pub uncarried: Vec<String>,
    /// The programs, packages and images that it cannot get.
    pub missing: Vec<Missing>,
    /// What a plan should say of the way in which it is upgraded, a line each.
    pub notes: Vec<String>,
    /// Where its settings are written anew from an inventory: the text of all that they come from.
    /// A setting that is not named in it goes by itself.
    pub written_from: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Missing {
    pub version: Version,
    /// An address, a package or an image.
    pub what: String,
    pub cause: MissingCause,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MissingCause {
    /// The source of programs or packages answers, and has no such release.
    NoRelease,
    /// With what the source, or the network, said.
    Unavailable(String),
    /// The joiner itself does not know the release, with what to do about that.
    Unsupported(String),
    /// Only a real download would tell, as from a registry that wants a login.
    Unchecked(String),
}

/// An API version in which a stored resource is no longer served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemovedApi {
    pub api_version: &'static str,
    /// Its plural, as in a path.
    pub resource: &'static str,
    pub removed_in: Version,
}
