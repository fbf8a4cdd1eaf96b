//! Data that lives on a machine. The forecast and the drain both judge it here, and so agree.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Finding, FindingKind, Loss, LossKind};

/// Nothing in Kubernetes shows that a hostPath's data has been moved.
const ONCE_SAVED: &str = "save it first, if it is needed";

/// What becomes of a node once it is drained.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ending {
    #[default]
    Kept,
    /// Its host is reset and its Node deleted. It returns with its name and its disks.
    Rebuilt,
    Removed,
}

/// A folder or file on a host in which a workload keeps data.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct HostData {
    /// The workload or claim, such as "Deployment shop/db".
    pub owner: String,
    pub path: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stored {
    pub node: String,
    pub data: Data,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Data {
    /// A PersistentVolume on the node's own disks.
    Volume {
        name: String,
        /// As namespace/name. One that was released and retained has none.
        claim: Option<String>,
        /// Its driver deletes it when the Node object is deleted.
        ends_with_node: bool,
    },
    HostPath(HostData),
    /// One of a workload that may have run here, until someone else emptied the node.
    LeftBehind(HostData),
    /// One of Rook's, by its Deployment as namespace/name.
    Osd {
        deployment: String,
        id: String,
    },
    /// Of a Longhorn volume.
    LastCopy {
        volume: String,
        claim: Option<String>,
    },
}

impl Stored {
    /// In order, and without the guesses at what is known.
    pub fn each_once(mut all: Vec<Self>) -> Vec<Self> {
        all.sort();
        let mut seen = BTreeSet::new();
        all.retain(|stored| seen.insert((stored.node.clone(), stored.loss())));
        all
    }

    pub fn is_lost_by(&self, ending: Ending) -> bool {
        match (ending, &self.data) {
            (Ending::Kept, _) | (Ending::Rebuilt, Data::HostPath(_) | Data::LeftBehind(_)) => false,
            (Ending::Rebuilt, Data::Volume { ends_with_node, .. }) => *ends_with_node,
            (Ending::Rebuilt, Data::Osd { .. } | Data::LastCopy { .. }) => true,
            (Ending::Removed, _) => true,
        }
    }

    pub fn loss(&self) -> Loss {
        LossKind::DeleteLocalVolumes.of(match &self.data {
            Data::Volume { claim: Some(claim), .. } => format!("PersistentVolumeClaim {claim}"),
            Data::Volume { name, .. } => format!("PersistentVolume {name}"),
            Data::HostPath(HostData { owner, path })
            | Data::LeftBehind(HostData { owner, path }) => format!("hostPath {path} of {owner}"),
            Data::Osd { deployment, .. } => format!("OSD {deployment}"),
            Data::LastCopy { volume, .. } => format!("Longhorn volume {volume}"),
        })
    }

    /// A blocker with its remedy, or once the loss is accepted a warning with what follows from it.
    pub fn finding(&self, is_accepted: bool) -> Finding {
        let (node, loss) = (&self.node, self.loss());
        let (harm, remedy, sequel) = match &self.data {
            Data::Volume { name, claim: Some(claim), ends_with_node } => {
                let (namespace, claim) = claim.split_once('/').unwrap_or_default();
                let sequel = match ends_with_node {
                    true => "; TopoLVM deletes the claim once the Node is deleted".into(),
                    false => format!(
                        "; the claim then keeps its pods Pending, which no roll waits for, until you \
                         run: kubectl -n {namespace} delete pvc {claim}"
                    ),
                };
                let with = if *ends_with_node { "its Node object" } else { "it" };
                let harm = format!("its volume {name} is stored on {node} and is lost with {with}");
                (harm, "move the data and delete the claim".into(), sequel)
            }
            Data::Volume { name, .. } => (
                format!("it was released with its data retained, on {node}, and is lost with it"),
                format!("save the data and run `kubectl delete pv {name}`"),
                String::new(),
            ),
            Data::HostPath(HostData { owner, path }) => {
                let kind = owner.split(' ').next().unwrap_or_default();
                let harm = format!(
                    "this {kind} keeps data in the hostPath {path} on {node}, which is lost with it"
                );
                (harm, ONCE_SAVED.into(), String::new())
            }
            Data::LeftBehind(HostData { owner, path }) => {
                let kind = owner.split(' ').next().unwrap_or_default();
                let harm = format!(
                    "this {kind} keeps data in the hostPath {path}, and may have left some on {node}, \
                     whose pods went without a drain by poolkeeper"
                );
                (harm, ONCE_SAVED.into(), String::new())
            }
            Data::Osd { deployment, id } => (
                format!("Ceph's OSD {id} is on the disks of {node}"),
                format!(
                    "first take it out of the CephCluster's storage, run `ceph osd out osd.{id}`, wait \
                     for `ceph osd safe-to-destroy osd.{id}`, and purge it with `kubectl rook-ceph -n \
                     {} rook purge-osd {id}`",
                    deployment.split('/').next().unwrap_or_default()
                ),
                "; purge it afterwards, as no other node with an OSD goes while it is down".into(),
            ),
            Data::LastCopy { claim, .. } => {
                let of =
                    claim.as_ref().map_or(String::new(), |name| format!(" (of the claim {name})"));
                (
                    format!("this Longhorn volume{of} has its last good copy on {node}"),
                    "give Longhorn a working node with room to rebuild it on, and bring this one back \
                     if it is down"
                        .into(),
                    "; it is lost unless Longhorn moves it at once".into(),
                )
            }
        };
        let (kind, object) = (FindingKind::PinnedVolume, loss.name().to_owned());
        let finding = match is_accepted {
            true => Finding::warning(kind, object, format!("{harm}{sequel}")),
            false => {
                Finding::blocker(kind, object, format!("{harm}; {remedy}")).offering([loss.kind])
            }
        };
        finding.losing(loss)
    }
}
