//! Disruption budgets, and what a drain does about one that refuses.

use crate::{Accepted, Interval, Loss, LossKind};

#[derive(Clone, Debug, Default)]
pub struct Budget {
    /// As namespace/name.
    pub name: String,
    /// What its spec says, such as "minAvailable: 90%".
    pub rule: String,
    /// How many pods there should be. One that cannot tell expects none, and allows nothing.
    pub expected: u32,
    /// How many must stay healthy.
    pub needed: u32,
    /// Its unhealthyPodEvictionPolicy is AlwaysAllow.
    pub frees_unhealthy: bool,
    /// It needs all of its pods however many there are, as with maxUnavailable: 0.
    pub always_needs_all: bool,
    /// Known only for the budgets of pods that are drained.
    pub manager: Option<Manager>,
}

/// An operator that lifts a budget, or moves its pod, once the node is cordoned or it is asked to.
#[derive(Clone, Debug, PartialEq)]
pub struct Manager {
    /// "CloudNativePG", or "an operator (its owner is the Cluster db)".
    pub name: String,
    /// The budget keeps stored data safe, so it is never broken.
    pub guards_data: bool,
    /// How long it may take to let a pod go.
    pub patience: Interval,
    /// What to look into if it does not.
    pub advice: &'static str,
}

/// What a drain does when a budget refuses an eviction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stance {
    /// It keeps asking, for minutes.
    Wait,
    /// It gives up as soon as nothing under way can change the answer.
    Honour,
    /// It gives the operator a moment, and then deletes the pod.
    BreakLate,
    Break,
}

/// All the budgets over one pod. There is nearly always just one, and several are broken together or not at all.
#[derive(Clone, Debug, Default)]
pub struct Cover {
    /// Each as namespace/name, with commas between.
    pub names: String,
    pub manager: Option<Manager>,
}

impl Cover {
    pub fn of(budgets: impl IntoIterator<Item = (String, Option<Manager>)>) -> Self {
        let (mut names, managers): (Vec<String>, Vec<Option<Manager>>) =
            budgets.into_iter().unzip();
        names.sort();
        let manager = managers.into_iter().flatten().max_by_key(|manager| manager.guards_data);
        Self { names: names.join(","), manager }
    }

    /// `None` where it guards stored data.
    pub fn breaking(&self) -> Option<Loss> {
        let is_guard = self.manager.as_ref().is_some_and(|manager| manager.guards_data);
        (!is_guard).then(|| LossKind::IgnoreBudgets.of_budget(&self.names))
    }

    pub fn stance(&self, accepted: &Accepted) -> Stance {
        let may_break = self.breaking().is_some_and(|loss| accepted.covers(&loss));
        let is_awaited = self.manager.is_some()
            || accepted.covers(&LossKind::WaitForBudgets.of_budget(&self.names));
        match (may_break, is_awaited) {
            (false, false) => Stance::Honour,
            (false, true) => Stance::Wait,
            (true, true) => Stance::BreakLate,
            (true, false) => Stance::Break,
        }
    }
}

impl Stance {
    pub fn breaks(self) -> bool {
        matches!(self, Self::Break | Self::BreakLate)
    }
}

impl Budget {
    /// For a budget that will not allow, the harmless one first.
    pub const REMEDIES: [LossKind; 2] = [LossKind::WaitForBudgets, LossKind::IgnoreBudgets];

    pub fn stance(&self, accepted: &Accepted) -> Stance {
        Cover::of([(self.name.clone(), self.manager.clone())]).stance(accepted)
    }

    /// How to make one that needs all of its pods let one go.
    pub fn loosening(always_needs_all: bool) -> &'static str {
        if always_needs_all { "relax the budget" } else { "add a replica or relax the budget" }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Losses;

    #[test]
    fn no_flag_breaks_a_guard_on_data_and_an_operator_gets_its_chance_first() {
        let stance = |kinds: Losses, guards_data: Option<bool>| {
            let manager = guards_data.map(|guards_data| Manager {
                name: String::new(),
                guards_data,
                patience: Interval::default(),
                advice: "",
            });
            Cover::of([("a/b".into(), manager)]).stance(&Accepted { kinds, ..Accepted::default() })
        };
        let none = Losses::default();
        let (wait, ignore) =
            (Losses { wait_for_budgets: true, ..none }, Losses { ignore_budgets: true, ..none });
        assert_eq!(stance(none, None), Stance::Honour);
        assert_eq!(stance(wait, None), Stance::Wait);
        assert_eq!(stance(none, Some(false)), Stance::Wait);
        assert_eq!(stance(ignore, None), Stance::Break);
        assert_eq!(stance(ignore, Some(false)), Stance::BreakLate);
        assert_eq!(stance(ignore, Some(true)), Stance::Wait);
    }
}
