//! What a drain may give up, and who has said that it may.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::is_default;

/// Each is stored under the name of its field in [`Losses`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum LossKind {
    DeleteEmptyDirData,
    DeleteBarePods,
    DeleteLocalVolumes,
    /// It costs only time, and is accepted as the others are.
    WaitForBudgets,
    IgnoreBudgets,
    AllowPendingPods,
    IgnoreDoNotEvict,
    InterruptJobs,
    /// A kind that a newer version wrote.
    #[serde(other)]
    Other,
}
displayed_as_stored!(LossKind);

/// One thing that a drain would give up.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Loss {
    #[schemars(with = "String")]
    pub kind: LossKind,
    /// The workload, volume or budget, such as "Deployment shop/web".
    pub object: String,
    /// The names of the workload's emptyDirs. One that it gains later is another loss.
    #[serde(default, skip_serializing_if = "is_default")]
    pub volumes: BTreeSet<String>,
}

/// The kinds of loss that a command's flags or a pool's fields accept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Losses {
    /// Evict pods with emptyDir volumes, losing what is in them.
    #[serde(skip_serializing_if = "is_default")]
    pub delete_empty_dir_data: bool,
    /// Evict pods that no controller will make again.
    #[serde(skip_serializing_if = "is_default")]
    pub delete_bare_pods: bool,
    /// Remove a node that holds data: local volumes, hostPaths, OSDs or a volume's last copy.
    #[serde(skip_serializing_if = "is_default")]
    pub delete_local_volumes: bool,
    /// Wait for a budget that allows nothing, as for one that an operator manages.
    #[serde(skip_serializing_if = "is_default")]
    pub wait_for_budgets: bool,
    /// Delete pods whose disruption budget refuses their eviction, unless it guards stored data.
    #[serde(skip_serializing_if = "is_default")]
    pub ignore_budgets: bool,
    /// Drain a node although some of its pods will fit nowhere else.
    #[serde(skip_serializing_if = "is_default")]
    pub allow_pending_pods: bool,
    /// Evict pods whose annotations ask not to be.
    #[serde(skip_serializing_if = "is_default")]
    pub ignore_do_not_evict: bool,
    /// Evict the pods of Jobs that cannot be retried, instead of waiting for them.
    #[serde(skip_serializing_if = "is_default")]
    pub interrupt_jobs: bool,
}

/// All that one drain may give up.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Accepted {
    /// Whatever the object.
    pub kinds: Losses,
    pub named: BTreeSet<Loss>,
}

impl LossKind {
    pub const ALL: [Self; 8] = [
        Self::DeleteEmptyDirData,
        Self::DeleteBarePods,
        Self::DeleteLocalVolumes,
        Self::WaitForBudgets,
        Self::IgnoreBudgets,
        Self::AllowPendingPods,
        Self::IgnoreDoNotEvict,
        Self::InterruptJobs,
    ];

    pub fn of(self, object: impl Into<String>) -> Loss {
        Loss { kind: self, object: object.into(), volumes: BTreeSet::new() }
    }

    /// `budget` is its namespace/name.
    pub fn of_budget(self, budget: &str) -> Loss {
        self.of(format!("PodDisruptionBudget {budget}"))
    }

    pub fn in_words(self) -> &'static str {
        match self {
            Self::DeleteEmptyDirData => "emptyDir data",
            Self::DeleteBarePods => "bare pods",
            Self::DeleteLocalVolumes => "local volumes",
            Self::WaitForBudgets => "waiting for budgets",
            Self::IgnoreBudgets => "broken budgets",
            Self::AllowPendingPods => "pending pods",
            Self::IgnoreDoNotEvict => "do-not-evict pods",
            Self::InterruptJobs => "interrupted Jobs",
            Self::Other => "a loss that only a newer poolkeeper knows",
        }
    }
}

impl Loss {
    /// The object without its kind, such as shop/web.
    pub fn name(&self) -> &str {
        self.object.rsplit(' ').next().unwrap_or_default()
    }

    /// Whether these cover all of it, between them.
    pub fn is_within(&self, accepted: &BTreeSet<Self>) -> bool {
        let is_alike = |other: &&Self| other.kind == self.kind && other.object == self.object;
        let alike = || accepted.range(self.kind.of(&self.object)..).take_while(is_alike);
        alike().next().is_some()
            && self.volumes.iter().all(|volume| alike().any(|other| other.volumes.contains(volume)))
    }
}

impl Losses {
    pub fn has(self, kind: LossKind) -> bool {
        match kind {
            LossKind::DeleteEmptyDirData => self.delete_empty_dir_data,
            LossKind::DeleteBarePods => self.delete_bare_pods,
            LossKind::DeleteLocalVolumes => self.delete_local_volumes,
            LossKind::WaitForBudgets => self.wait_for_budgets,
            LossKind::IgnoreBudgets => self.ignore_budgets,
            LossKind::AllowPendingPods => self.allow_pending_pods,
            LossKind::IgnoreDoNotEvict => self.ignore_do_not_evict,
            LossKind::InterruptJobs => self.interrupt_jobs,
            LossKind::Other => false,
        }
    }

    pub fn in_words(self) -> Vec<&'static str> {
        LossKind::ALL.into_iter().filter(|kind| self.has(*kind)).map(LossKind::in_words).collect()
    }

    pub fn or(self, other: Losses) -> Losses {
        Losses {
            delete_empty_dir_data: self.delete_empty_dir_data || other.delete_empty_dir_data,
            delete_bare_pods: self.delete_bare_pods || other.delete_bare_pods,
            delete_local_volumes: self.delete_local_volumes || other.delete_local_volumes,
            wait_for_budgets: self.wait_for_budgets || other.wait_for_budgets,
            ignore_budgets: self.ignore_budgets || other.ignore_budgets,
            allow_pending_pods: self.allow_pending_pods || other.allow_pending_pods,
            ignore_do_not_evict: self.ignore_do_not_evict || other.ignore_do_not_evict,
            interrupt_jobs: self.interrupt_jobs || other.interrupt_jobs,
        }
    }
}

impl Accepted {
    pub fn covers(&self, loss: &Loss) -> bool {
        self.kinds.has(loss.kind) || loss.is_within(&self.named)
    }
}
