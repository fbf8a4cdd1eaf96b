//! Whether a Deployment's only replica may be given a second, so that its budget lets it go. The
//! forecast and the drain both ask here, and so agree.

use crate::Amount;

/// The pod of a Deployment that wants one replica, under exactly one budget, which refuses it.
#[derive(Clone, Debug, Default)]
pub struct LoneReplica {
    pub min_available: Option<Amount>,
    pub max_unavailable: Option<Amount>,
    /// The budget covers another pod that is neither finished nor being deleted.
    pub shares_budget: bool,
    pub unready: bool,
    /// It tolerates the cordon, or its template has a nodeName.
    pub may_return: bool,
    /// A claim of its template whose modes [are exclusive](Self::is_exclusive).
    pub exclusive_claim: Option<String>,
    /// The HorizontalPodAutoscaler that targets the Deployment.
    pub autoscaler: Option<String>,
    /// The kind of the Deployment's own controller.
    pub operator: Option<String>,
    pub recreates: bool,
    pub paused: bool,
    /// The Deployment's status is out of date, or counts a replica of another template.
    pub rolling_out: bool,
}

/// Why no second replica is started. It reads as a clause after "no second replica is started, as".
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub enum SurgeRefusal {
    #[display("the budget would let neither of two go")]
    BudgetStillRefuses,
    #[display("the budget covers other pods, which could go in this one's place")]
    SharedBudget,
    #[display("the HorizontalPodAutoscaler {_0} sets its Deployment's replicas")]
    Autoscaled(String),
    #[display("its Deployment is controlled by a {_0}")]
    Operated(String),
    #[display("its Deployment's Recreate strategy says that two must not run at once")]
    Recreates,
    #[display("its claim {_0} can be mounted on only one node (ReadWriteOnce)")]
    ExclusiveClaim(String),
    #[display("its nodeName or its toleration of the cordon could put that on the same node")]
    MayReturn,
    #[display("its Deployment is paused")]
    Paused,
    #[display("its Deployment is in the middle of a rollout")]
    RollingOut,
    #[display("the first is not Ready")]
    Unready,
}

impl LoneReplica {
    /// Whether a claim with these access modes may be unable to serve two nodes at once.
    pub fn is_exclusive(access_modes: &[String]) -> bool {
        let has = |mode: &str| access_modes.iter().any(|own| own == mode);
        (has("ReadWriteOnce") || has("ReadWriteOncePod")) && !has("ReadWriteMany")
    }

    /// `None` where a second replica is safe, and frees the first. Lasting reasons come first.
    pub fn refusal(&self) -> Option<SurgeRefusal> {
        let reasons = [
            (!self.one_of_two_may_go()).then_some(SurgeRefusal::BudgetStillRefuses),
            self.shares_budget.then_some(SurgeRefusal::SharedBudget),
            self.autoscaler.clone().map(SurgeRefusal::Autoscaled),
            self.operator.clone().map(SurgeRefusal::Operated),
            self.recreates.then_some(SurgeRefusal::Recreates),
            self.exclusive_claim.clone().map(SurgeRefusal::ExclusiveClaim),
            self.may_return.then_some(SurgeRefusal::MayReturn),
            self.paused.then_some(SurgeRefusal::Paused),
            self.rolling_out.then_some(SurgeRefusal::RollingOut),
            self.unready.then_some(SurgeRefusal::Unready),
        ];
        reasons.into_iter().flatten().next()
    }

    /// Kubernetes rounds both percentages up, and a budget with neither bound allows nothing.
    fn one_of_two_may_go(&self) -> bool {
        match (&self.max_unavailable, &self.min_available) {
            (Some(most), _) => most.of(2, true) >= 1,
            (None, Some(fewest)) => fewest.of(2, true) <= 1,
            (None, None) => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn under(min_available: Option<&str>, max_unavailable: Option<&str>) -> LoneReplica {
        LoneReplica {
            min_available: min_available.map(|text| text.parse().unwrap()),
            max_unavailable: max_unavailable.map(|text| text.parse().unwrap()),
            ..LoneReplica::default()
        }
    }

    #[test]
    fn a_second_replica_helps_only_where_one_of_two_may_go() {
        for fewest in ["1", "1%", "50%"] {
            assert_eq!(under(Some(fewest), None).refusal(), None, "{fewest}");
        }
        let hopeless = [
            (Some("2"), None),
            (Some("51%"), None),
            (Some("100%"), None),
            (None, Some("0")),
            (None, Some("0%")),
            (None, None),
        ];
        for (fewest, most) in hopeless {
            let refusal = under(fewest, most).refusal();
            assert_eq!(refusal, Some(SurgeRefusal::BudgetStillRefuses), "{fewest:?} {most:?}");
        }
    }

    #[test]
    fn each_danger_is_refused_by_name() {
        let safe = || under(Some("1"), None);
        let cases = [
            (LoneReplica { shares_budget: true, ..safe() }, "other pods"),
            (LoneReplica { autoscaler: Some("keda-hpa-db".into()), ..safe() }, "keda-hpa-db"),
            (LoneReplica { operator: Some("Grafana".into()), ..safe() }, "by a Grafana"),
            (LoneReplica { recreates: true, ..safe() }, "Recreate"),
            (LoneReplica { exclusive_claim: Some("data".into()), ..safe() }, "claim data"),
            (LoneReplica { may_return: true, ..safe() }, "same node"),
            (LoneReplica { paused: true, ..safe() }, "paused"),
            (LoneReplica { rolling_out: true, ..safe() }, "rollout"),
            (LoneReplica { unready: true, ..safe() }, "not Ready"),
        ];
        for (replica, words) in cases {
            let reason = replica.refusal().unwrap().to_string();
            assert!(reason.contains(words), "{reason}");
        }
    }

    #[test]
    fn a_claim_is_exclusive_unless_many_nodes_may_use_it_as_they_like() {
        let exclusive = |modes: &str| {
            LoneReplica::is_exclusive(&modes.split(' ').map(String::from).collect::<Vec<_>>())
        };
        assert!(exclusive("ReadWriteOnce") && exclusive("ReadWriteOncePod"));
        assert!(exclusive("ReadWriteOnce ReadOnlyMany"));
        assert!(!exclusive("ReadWriteOnce ReadWriteMany") && !exclusive("ReadOnlyMany"));
    }
}
