//! Changing the Kubernetes version of a host in place.

use std::collections::BTreeMap;

use async_trait::async_trait;

use crate::{Disk, Failure, Host, Maintenance, MaintenanceProgress, Progress, Version};

/// The part of a joiner that upgrades. Any call may be dropped at any moment, and then repeated.
#[async_trait]
pub trait Upgrader: Send + Sync {
    /// The newest release of this one's minor version that the host can get. Changes nothing.
    async fn latest_patch(&self, host: &NodeHost, minor: Version) -> Result<Version, Failure>;

    /// What the host runs, and whether it can get all that it needs. Changes nothing.
    async fn survey(&self, request: &UpgradeRequest) -> Result<Installed, Failure>;

    /// Fetches programs and images, and changes nothing that runs.
    async fn stage(&self, request: &UpgradeRequest, progress: Progress<'_>) -> Result<(), Failure>;

    /// Takes the host's etcd and control plane to the first of the request's versions. The last
    /// host to get there also moves the add-ons.
    async fn upgrade_control_plane(
        &self,
        request: &UpgradeRequest,
        progress: Progress<'_>,
    ) -> Result<(), Failure>;

    /// Restarts the kubelet of a drained host at the first of the request's versions.
    async fn upgrade_kubelet(
        &self,
        request: &UpgradeRequest,
        progress: Progress<'_>,
    ) -> Result<(), Failure>;

    /// Puts back the kubelet that the last call replaced, if it got that far.
    async fn revert_kubelet(&self, request: &UpgradeRequest) -> Result<(), Failure>;
}

/// A node's host, and how to tell that it is the right one.
#[derive(Clone, Debug, Default)]
pub struct NodeHost {
    /// Its name is the Node's. A simulated machine has no address.
    pub host: Host,
    /// As its Node reports it.
    pub machine_id: String,
}

#[derive(Clone, Debug, Default)]
pub struct UpgradeRequest {
    pub on: NodeHost,
    /// The versions that its control plane has yet to go through, in order.
    pub control_plane: Vec<Version>,
    /// The same for its kubelet.
    pub kubelet: Vec<Version>,
    /// The API server's version now.
    pub cluster: Version,
    pub settings: KubeadmSettings,
}

impl UpgradeRequest {
    /// For what is left of this maintenance.
    pub fn new(
        on: NodeHost,
        (asked, progress): (&Maintenance, &MaintenanceProgress),
        cluster: Version,
        settings: KubeadmSettings,
    ) -> Self {
        let control_plane = asked.control_plane_after(progress).to_vec();
        Self {
            on,
            control_plane,
            kubelet: asked.kubelet_after(progress).to_vec(),
            cluster,
            settings,
        }
    }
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
    /// `None` where it has no etcd that kubeadm runs.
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
