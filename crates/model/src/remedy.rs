//! Ways past a finding that are asked for differently in each place: by a flag, a parameter of the
//! API, a control on the dashboard, or a field of the pool.

use derive_more::From;
use serde::{Deserialize, Serialize};

use crate::LossKind;

/// Each is stored under the name of the pool's field that grants it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, From)]
#[serde(rename_all = "camelCase")]
pub enum Remedy {
    AllowEvenSize,
    #[serde(untagged)]
    #[from]
    Accept(LossKind),
}

impl Remedy {
    /// The first half of a piece of advice. The second says how to ask for it.
    pub fn purpose(self) -> &'static str {
        match self {
            Self::AllowEvenSize => "to have that number anyway",
            Self::Accept(kind) => match kind {
                LossKind::DeleteEmptyDirData | LossKind::Other => "to accept that",
                LossKind::DeleteLocalVolumes => "to give up the data on this machine",
                LossKind::WaitForBudgets => "if something lifts it once the node is cordoned",
                LossKind::IgnoreBudgets => "to break the budget",
                LossKind::AllowPendingPods => "to go on with pods left Pending",
                LossKind::DeleteBarePods | LossKind::IgnoreDoNotEvict | LossKind::InterruptJobs => {
                    "to evict it anyway"
                }
            },
        }
    }

    /// How a pool's record asks for it.
    pub fn as_field(self) -> String {
        match self {
            Self::AllowEvenSize => "set the pool's spec.allowEvenSize".into(),
            Self::Accept(kind) => format!("set the pool's spec.drain.{kind}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{Finding, FindingKind};

    #[test]
    fn an_event_advises_a_field_and_passes_over_what_only_a_newer_version_knows() {
        let mut stored = json!(Finding::blocker(FindingKind::BarePod, "a/b", "it is bare"));
        stored["remedies"] = json!(["deleteBarePods", "somethingNew", "allowEvenSize"]);
        let finding: Finding = serde_json::from_value(stored).unwrap();
        assert_eq!(finding.remedies[2], Remedy::AllowEvenSize);
        assert_eq!(
            finding.in_words(),
            "a/b: it is bare; to evict it anyway, set the pool's spec.drain.deleteBarePods; to have \
             that number anyway, set the pool's spec.allowEvenSize"
        );
    }
}
