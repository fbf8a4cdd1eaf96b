//! What a Machine records of a node that is being brought back.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Labels, Node, Taint, Version, is_default};

/// What a person has said of a node that is to be brought back.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Rejoin {
    /// The repairs that the plan showed. No other is made.
    pub repairs: BTreeSet<Repair>,
    /// Where its host was examined.
    pub address: String,
    /// The SSH host key that it showed there.
    pub host_key: String,
}

/// What a Node had when it was deleted for a rejoin, which its next Node gets back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Carried {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    #[serde(skip_serializing_if = "is_default")]
    pub annotations: Labels,
    /// Its kubelet's, which someone may have upgraded since the machine was made.
    #[serde(skip_serializing_if = "is_default")]
    pub version: Option<Version>,
    /// The address that it is to report again.
    #[serde(skip_serializing_if = "is_default")]
    pub address: Option<String>,
}

impl Carried {
    /// What the new Node has of its own comes first.
    pub fn restore(&self, node: &mut Node) {
        node.labels =
            self.labels.clone().into_iter().chain(std::mem::take(&mut node.labels)).collect();
        let lacking =
            self.taints.iter().filter(|old| !node.taints.iter().any(|new| new.same_slot(old)));
        node.taints.extend(lacking.cloned().collect::<Vec<_>>());
    }
}

/// In the order in which they are made.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Repair {
    TrustKey,
    Readdress,
    Repoint,
    ReissueCertificates,
    RenewCredentials,
    StartServices,
    RestartKubelet,
    RestartControlPlane,
    // Takes the place of every repair in place.
    Rebuild,
    Uncordon,
}

impl Repair {
    /// Whether it changes only the host.
    pub fn is_in_place(self) -> bool {
        !matches!(self, Self::TrustKey | Self::Rebuild | Self::Uncordon)
    }

    pub fn under_way(self) -> &'static str {
        match self {
            Self::Readdress => "giving the kubelet its new address",
            Self::Repoint => "pointing it at the present control plane",
            Self::ReissueCertificates => "reissuing its certificates",
            Self::RenewCredentials => "renewing the kubelet's credentials",
            Self::StartServices => "starting what is stopped",
            Self::RestartKubelet => "restarting the kubelet",
            Self::RestartControlPlane => "restarting its etcd and control plane",
            Self::TrustKey | Self::Rebuild | Self::Uncordon => self.in_words(),
        }
    }

    pub fn in_words(self) -> &'static str {
        match self {
            Self::TrustKey => "pin its new SSH host key",
            Self::Readdress => "give the kubelet, and any inventory, the new address",
            Self::Repoint => "point it at the present control plane",
            Self::ReissueCertificates => "reissue those certificates, and restart what uses them",
            Self::RenewCredentials => "have the kubelet get new credentials; its pods keep running",
            Self::StartServices => "start what is stopped",
            Self::RestartKubelet => "restart the kubelet",
            Self::RestartControlPlane => "restart its etcd and control plane",
            Self::Rebuild => {
                "drain it unless it is wiped, reset it, delete its Node, and join it afresh"
            }
            Self::Uncordon => "uncordon it",
        }
    }
}
