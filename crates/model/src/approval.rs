use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Machine, NodePool, is_default};

/// What a person said yes to. The engine does nothing that no approval covers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Approval {
    pub pools: BTreeMap<String, PoolApproval>,
    #[serde(skip_serializing_if = "is_default")]
    pub losses: Losses,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PoolApproval {
    /// Limits the run to this one machine.
    #[serde(skip_serializing_if = "is_default")]
    pub only: Option<String>,
    /// How many new machines may be recorded and made.
    #[serde(skip_serializing_if = "is_default")]
    pub create: u32,
    /// The machines that may be drained: Machine UID by name, since names are reused.
    #[serde(skip_serializing_if = "is_default")]
    pub drain: BTreeMap<String, String>,
    /// The machines that may be drained, unjoined and destroyed: Machine UID by name.
    #[serde(skip_serializing_if = "is_default")]
    pub remove: BTreeMap<String, String>,
    /// The imported machines that may be taken over: provider ID by name.
    #[serde(skip_serializing_if = "is_default")]
    pub adopt: BTreeMap<String, String>,
    /// It is for a roll, and has failed if that is rolled back.
    #[serde(skip_serializing_if = "is_default")]
    pub roll: bool,
    /// It may roll back by itself: remove the machines of the rejected revision, and make others.
    #[serde(skip_serializing_if = "is_default")]
    pub rollback: bool,
    /// The duplicates that may be destroyed, by provider ID.
    #[serde(skip_serializing_if = "is_default")]
    pub discard: BTreeSet<String>,
    /// Whether the pool's machines may be let go.
    #[serde(skip_serializing_if = "is_default")]
    pub release: bool,
    /// Whether the pool's record may be deleted once it has no machine.
    #[serde(skip_serializing_if = "is_default")]
    pub delete: bool,
}

/// What a drain may give up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Losses {
    /// Evict pods with emptyDir volumes, losing what is in them.
    #[serde(skip_serializing_if = "is_default")]
    pub delete_empty_dir_data: bool,
    /// Evict pods that no controller will make again.
    #[serde(skip_serializing_if = "is_default")]
    pub delete_bare_pods: bool,
    /// Remove a node that holds local persistent volumes, losing what is in them.
    #[serde(skip_serializing_if = "is_default")]
    pub delete_local_volumes: bool,
    /// Delete pods whose disruption budget refuses their eviction.
    #[serde(skip_serializing_if = "is_default")]
    pub ignore_budgets: bool,
    /// Drain a node although some of its pods will fit nowhere else.
    #[serde(skip_serializing_if = "is_default")]
    pub allow_pending_pods: bool,
    /// Evict pods whose annotations ask not to be.
    #[serde(skip_serializing_if = "is_default")]
    pub ignore_do_not_evict: bool,
}

impl Losses {
    pub fn in_words(self) -> Vec<&'static str> {
        let all = [
            (self.delete_empty_dir_data, "emptyDir data"),
            (self.delete_bare_pods, "bare pods"),
            (self.delete_local_volumes, "local volumes"),
            (self.ignore_budgets, "broken budgets"),
            (self.allow_pending_pods, "pending pods"),
            (self.ignore_do_not_evict, "do-not-evict pods"),
        ];
        all.into_iter().filter_map(|(accepted, words)| accepted.then_some(words)).collect()
    }

    pub fn or(self, other: Losses) -> Losses {
        Losses {
            delete_empty_dir_data: self.delete_empty_dir_data || other.delete_empty_dir_data,
            delete_bare_pods: self.delete_bare_pods || other.delete_bare_pods,
            delete_local_volumes: self.delete_local_volumes || other.delete_local_volumes,
            ignore_budgets: self.ignore_budgets || other.ignore_budgets,
            allow_pending_pods: self.allow_pending_pods || other.allow_pending_pods,
            ignore_do_not_evict: self.ignore_do_not_evict || other.ignore_do_not_evict,
        }
    }
}

impl Approval {
    /// The part that speaks of this machine, or with `None` of the whole pool.
    pub fn covering(&self, pool: &str, machine: Option<&str>) -> Option<&PoolApproval> {
        self.pools.get(pool).filter(|part| part.only.is_none() || part.only.as_deref() == machine)
    }

    /// Whether a yes to this is a yes to all that `other` would make, drain or destroy.
    pub fn includes(&self, other: &Approval) -> bool {
        other.pools.iter().all(|(pool, part)| {
            self.pools.get(pool).is_some_and(|own| {
                let named = |(name, uid): (&String, &String)| own.remove.get(name) == Some(uid);
                part.create <= own.create
                    && part.remove.iter().all(named)
                    && part.drain.iter().all(|it| named(it) || own.drain.get(it.0) == Some(it.1))
                    && part.discard.is_subset(&own.discard)
                    && part.adopt.iter().all(|(name, id)| own.adopt.get(name) == Some(id))
                    && part.rollback <= own.rollback
            })
        })
    }
}

impl PoolApproval {
    pub fn may_remove(&self, machine: &Machine) -> bool {
        self.remove.get(machine.name()) == Some(&machine.spec.uid)
    }

    pub fn may_undo(&self, pool: &NodePool, machine: &Machine) -> bool {
        self.rollback && pool.has_rejected(machine)
    }

    pub fn may_drain(&self, machine: &Machine) -> bool {
        self.may_remove(machine) || self.drain.get(machine.name()) == Some(&machine.spec.uid)
    }
}
