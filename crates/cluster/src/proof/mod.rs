//! Proof of a node: that it is what was asked for, and that what works on healthy nodes works on it.

mod check;
mod daemons;
mod disks;
mod dns;
mod drivers;
mod essential;
mod network;
mod node;
mod paths;
mod peers;
mod probe;
mod probing;
mod prover;
mod recent;
mod trial;

use poolkeeper_model::Interval;
use schemars::JsonSchema;
use serde::Deserialize;

pub use self::check::{Check, Verdict, failure_of, remarks};
pub(crate) use self::daemons::DaemonSet;
use self::dns::{CoreDns, Dns};
pub use self::node::Expected;
pub use self::peers::Peers;
pub use self::prover::{Candidate, Prover};

/// How nodes are proven.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Settings {
    /// An image that the probe pod must be able to start, without arguments and as any user. Where
    /// the cluster has no CoreDNS, the default is registry.k8s.io/pause:3.10.
    pub image: Option<String>,
    /// The CoreDNS image with which the probe pod tries the network. The default is the cluster's own.
    pub network_image: Option<String>,
    /// Where the probe pod runs.
    pub namespace: String,
    /// How long a node has to pass, from the end of its join or from its last progress.
    pub timeout: Interval,
    /// The longest wait for a node whose DaemonSets go on making progress.
    pub max_wait: Interval,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            image: None,
            network_image: None,
            namespace: crate::SYSTEM_NAMESPACE.into(),
            timeout: Interval::seconds(5 * 60),
            max_wait: Interval::seconds(45 * 60),
        }
    }
}

impl Settings {
    /// What tries the network: the site's own image, or else the cluster's CoreDNS.
    fn network_program(&self, dns: &Dns) -> Option<CoreDns> {
        let named = self.network_image.clone();
        named.map(|image| CoreDns { image, ..CoreDns::default() }).or(dns.program.clone())
    }
}
