use crate::Placement;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One thing that the engine does to one machine. Each can be repeated safely after a crash, but
/// for Create, whose lost outcome the planner looks into first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    // Plain comments: doc comments here would turn the schema's enum into a oneOf.
    // Write the record of a machine that is to be made.
    Record,
    // Write the record of an existing Node.
    Import,
    // Put this cluster's mark on the machine behind an imported Node.
    Adopt,
    // Record the ID of a machine whose create was cut short.
    Recover,
    Create,
    Join,
    // Tell the API servers, proxies and load balancer of a new control-plane or etcd host.
    Announce,
    // Repair a node in place, or examine it and save what must outlast its rebuild.
    #[serde(rename = "mend")]
    Repair,
    // Make the pools' records and the joiner's files agree with its move to another pool.
    Move,
    // Put the Node's labels and taints right.
    Label,
    Prove,
    Uncordon,
    // Fetch all that its maintenance needs, and change nothing that runs.
    Prepare,
    // Take its etcd and control plane to their next version.
    Upgrade,
    // Record that its turn for maintenance has come.
    Select,
    // Do the work on its host: a new kubelet, packages, a script, a reboot or certificates.
    Maintain,
    // Put its old kubelet back.
    Revert,
    // Wait until the workloads that it ran are healthy, and end its turn.
    Finish,
    // Take back a scale-down's choice.
    Keep,
    // Take back a roll's choice.
    Restore,
    // Hold the revision that the pool asks for, as its workloads have turned unhealthy.
    Reject,
    // Record that a roll is to cordon this machine.
    Supersede,
    // Record that a roll is to drain this machine.
    Vacate,
    // Record that a scale-down or a roll chose this machine to leave.
    Retire,
    Cordon,
    Drain,
    // Wait until the workloads that were drained from it are healthy.
    Settle,
    // Watch all that the roll has moved, until the soak ends.
    Soak,
    // Point everything away from a control-plane or etcd host, and remove its etcd member.
    Withdraw,
    // Have the joiner take the host out of the cluster, or reset it for a rebuild.
    Unjoin,
    Destroy,
    // Destroy a second machine with the same mark, which never joined.
    Discard,
    // Delete the Node and the record of a machine that has left.
    Forget,
    // Delete the record, and leave the machine and its Node running.
    Release,
}
displayed_as_stored!(Action);

/// What an action works on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    /// Only what the record says that a machine should be.
    Choice,
    /// The host's part in the cluster, and so in the control plane and etcd if it has those.
    Membership,
    Other,
}

impl Action {
    fn effect(self) -> Effect {
        use Action::*;
        match self {
            Keep | Restore | Supersede | Vacate | Retire | Select => Effect::Choice,
            Join | Announce | Repair | Withdraw | Unjoin | Upgrade | Maintain => Effect::Membership,
            Record | Import | Adopt | Recover | Create | Label | Prove | Uncordon | Reject
            | Cordon | Drain | Settle | Soak | Destroy | Discard | Forget | Release | Prepare
            | Revert | Finish | Move => Effect::Other,
        }
    }

    /// Whether it changes the control plane or etcd, when done to one of their hosts.
    pub fn touches_quorum(self) -> bool {
        self.effect() == Effect::Membership
    }

    /// Whether pods lose their node by it. Such a step is forecast, and may need a person's approval.
    pub fn is_disruptive(self) -> bool {
        use Action::*;
        match self {
            Drain | Unjoin | Destroy => true,
            Record | Import | Adopt | Recover | Create | Join | Announce | Repair | Label
            | Prove | Uncordon | Keep | Restore | Reject | Supersede | Vacate | Retire | Cordon
            | Settle | Soak | Withdraw | Discard | Forget | Release | Prepare | Upgrade
            | Select | Maintain | Revert | Finish | Move => false,
        }
    }

    /// Whether it only writes down what a machine should be.
    pub fn is_choice(self) -> bool {
        self.effect() == Effect::Choice
    }

    /// Its name in a message. `Display` gives the stored name, which can never change.
    pub fn verb(self) -> String {
        let renamed = [
            (Self::Repair, "repair"),
            (Self::Label, "label or taint"),
            (Self::Forget, "finish its removal"),
        ];
        let found = renamed.into_iter().find(|(action, _)| *action == self);
        found.map_or_else(|| self.to_string(), |(_, verb)| verb.into())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Step {
    pub action: Action,
    pub pool: String,
    /// The Node's name.
    pub machine: String,
    /// The provider ID that a Recover or Discard is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance: Option<String>,
    /// Where the machine of a Record is to be made.
    #[serde(flatten)]
    pub placement: Placement,
}

impl Step {
    pub fn new(action: Action, pool: &str, machine: &str) -> Self {
        let (pool, machine) = (pool.to_owned(), machine.to_owned());
        Self { action, pool, machine, instance: None, placement: Placement::default() }
    }
}

/// A step whose target is a pool or the whole cluster, and no one machine. Each variant names its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WideStep {
    /// Delete the record of a pool that was being deleted or released, and has no machine left.
    DeletePool(String),
}

impl WideStep {
    /// Whether its target is this pool, or includes it.
    pub fn concerns(&self, pool: &str) -> bool {
        match self {
            Self::DeletePool(own) => own == pool,
        }
    }
}
