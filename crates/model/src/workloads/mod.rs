//! What runs in the cluster, as the forecast reads it.

mod budget;
mod harm;
mod needs;
mod replicated;
mod selector;
mod stored;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use self::budget::{Budget, Cover, Manager, Stance};
pub use self::harm::Harm;
pub use self::needs::{HostPort, Needs, Placement, PodTerm, Quantities, Spread, Toleration};
pub use self::replicated::{CopyState, Replicated, ReplicatedVolume};
pub use self::selector::{NodeTerm, Operator, Requirement, Selector};
pub use self::stored::{Data, Ending, HostData, Stored};
use crate::{Labels, SurgeRefusal};

#[derive(Clone, Debug, Default)]
pub struct Workloads {
    /// Those that hold room or wait for it. Finished and terminating pods do neither for long.
    pub pods: Vec<Pod>,
    pub budgets: Vec<Budget>,
    /// The pod that each DaemonSet would put on a new node.
    pub daemons: Vec<Pod>,
    /// By node.
    pub allocatable: BTreeMap<String, Quantities>,
    /// Each namespace's labels.
    pub namespaces: BTreeMap<String, Labels>,
    /// What is on the nodes that were asked about, and has no other copy.
    pub stored: Vec<Stored>,
    pub replicated: Replicated,
}

#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    /// `None` while it waits for one.
    pub node: Option<String>,
    /// Replicas share them.
    pub labels: Arc<Labels>,
    /// Its controller, such as "StatefulSet db".
    pub owner: Option<String>,
    /// What a loss of it is accepted by, such as "Deployment shop/web".
    pub workload: String,
    pub tie: Tie,
    pub health: Health,
    /// Its phase is Pending, so its eviction asks no budget.
    pub is_unstarted: bool,
    /// The scheduler has found no node for it, and another node might help.
    pub is_unschedulable: bool,
    /// Places in [`Workloads::budgets`].
    pub budgets: Vec<usize>,
    pub needs: Arc<Needs>,
    /// What its eviction would cost. Known only for pods that are drained.
    pub harms: Vec<Harm>,
    /// The annotation by which it asks not to be evicted.
    pub stay_request: Option<&'static str>,
    /// A local volume that it cannot leave.
    pub pinned_by: Option<String>,
    /// Its selector or affinity names its node, and no other.
    pub names_its_node: bool,
    /// Its replacement may return to the cordoned node, and could not be left to end with it.
    pub may_haunt: bool,
    /// For a Deployment's only replica under a budget, whether a second could be started first.
    pub second_replica: Option<Result<(), SurgeRefusal>>,
    /// What decides its place that the forecast does not know, as the rest of a sentence.
    pub doubt: Option<String>,
}

/// What becomes of a pod when its node is drained.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tie {
    /// Its controller makes another.
    #[default]
    Replaced,
    /// Nothing makes it again.
    Bare,
    /// A custom controller keeps one on each node, so it needs no replacement.
    PerNode,
    /// It stays, as it is a DaemonSet's.
    Daemon,
    /// It stays, as its kubelet runs it from a file.
    Static,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Health {
    #[default]
    Ready,
    /// Not Ready, and not for long enough to tell whether it will be.
    Starting,
    /// Not Ready for a reason that its replacement will share.
    Failing,
    /// Not Ready for want of a working node.
    Homeless,
}

impl Pod {
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// Whether a local volume or its own selector keeps its replacement off every other node.
    pub fn needs_its_node(&self) -> bool {
        self.pinned_by.is_some() || self.names_its_node
    }

    /// Whether it belongs to its node, and so never needs room on another.
    pub fn stays(&self) -> bool {
        matches!(self.tie, Tie::PerNode | Tie::Daemon | Tie::Static)
    }
}
