//! What evicting a pod would cost. The forecast and the drain both word it here.

use crate::{Accepted, Finding, FindingKind, Loss, LossKind};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Harm {
    /// With the volumes' names.
    EmptyDirs(Vec<String>),
    /// No controller makes it again.
    Bare,
    /// With the annotation by which it asks not to be evicted.
    AsksToStay(&'static str),
    /// Its Job runs it again from the start.
    JobRestarts,
    /// Its Job has no retry to spare. Unless that is accepted, it is waited for.
    JobFails,
}

impl Harm {
    /// `None` for what needs nobody's leave.
    pub fn loss(&self, workload: &str) -> Option<Loss> {
        let kind = match self {
            Self::EmptyDirs(names) => {
                let volumes = names.iter().cloned().collect();
                return Some(Loss { volumes, ..LossKind::DeleteEmptyDirData.of(workload) });
            }
            Self::Bare => LossKind::DeleteBarePods,
            Self::AsksToStay(_) => LossKind::IgnoreDoNotEvict,
            Self::JobFails => LossKind::InterruptJobs,
            Self::JobRestarts => return None,
        };
        Some(kind.of(workload))
    }

    pub fn is_accepted(&self, workload: &str, accepted: &Accepted) -> bool {
        self.loss(workload).is_none_or(|loss| accepted.covers(&loss))
    }

    /// Whether the pod is left to finish, so that none of its harms comes about.
    pub fn is_awaited(harms: &[Self], workload: &str, accepted: &Accepted) -> bool {
        harms.contains(&Self::JobFails) && !Self::JobFails.is_accepted(workload, accepted)
    }

    /// The message names no pod or node, so that the findings of like pods can be shown as one.
    pub fn finding(&self, pod: String, workload: &str, accepted: &Accepted) -> Finding {
        let is_accepted = self.is_accepted(workload, accepted);
        let (kind, harm, advice) = match self {
            Self::EmptyDirs(names) => (
                FindingKind::LocalData,
                format!("evicting it loses what is in its emptyDir {}", names.join(", ")),
                "",
            ),
            Self::Bare => (
                FindingKind::BarePod,
                "no controller will make it again once it is evicted".into(),
                "; move it yourself",
            ),
            Self::AsksToStay(annotation) => (
                FindingKind::DoNotEvict,
                format!("its annotation {annotation} asks that it not be evicted"),
                "; wait until it has finished, or remove the annotation",
            ),
            Self::JobRestarts => (
                FindingKind::JobInterrupted,
                format!("{workload} is interrupted, and starts this pod's work again"),
                "",
            ),
            Self::JobFails => (
                if is_accepted { FindingKind::JobInterrupted } else { FindingKind::JobRunning },
                format!(
                    "{workload} has no retry to spare for an eviction, and may fail with this pod"
                ),
                "; wait until it has finished",
            ),
        };
        let loss = self.loss(workload);
        if is_accepted {
            return Finding { loss, ..Finding::warning(kind, pod, harm) };
        }
        Finding { loss, ..Finding::blocker(kind, pod, harm + advice) }.offering_its_loss()
    }
}
