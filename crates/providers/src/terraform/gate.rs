//! Decides whether a plan does what was asked, and nothing else.
//!
//! A resource is a machine's if it is keyed by its name *and* changes because its entry does. A
//! second plan, in which no entry changes, shows which would change anyway.

use std::collections::BTreeSet;

use poolkeeper_model::{Failure, FindingKind};

use super::address;
use super::plan::{Action, Change, Plan};
use super::root::Root;
use super::run::PlanFailure;
use super::survey::Survey;

const MOST_SHOWN: usize = 20;

pub(super) struct Gate<'a> {
    pub survey: &'a Survey,
    pub baseline: &'a Plan,
    pub making: BTreeSet<&'a str>,
    pub removing: BTreeSet<&'a str>,
}

#[derive(Default)]
pub(super) struct Verdict<'a> {
    pub expected: Vec<&'a Change>,
    /// It would make anew a machine that is gone or half made, and that nobody has asked about.
    pub held_back: Vec<&'a Change>,
    pub unexpected: Vec<&'a Change>,
}

impl Gate<'_> {
    pub fn judge<'p>(&self, plan: &'p Plan) -> Verdict<'p> {
        let mut verdict = Verdict::default();
        for change in plan.changes() {
            let name = self.owner(change).filter(|_| change.previous_address.is_none());
            let group = match name {
                Some(name) if self.is_expected(name, change) => &mut verdict.expected,
                Some(name) if self.is_held_back(name, change) => &mut verdict.held_back,
                _ => &mut verdict.unexpected,
            };
            group.push(change);
        }
        verdict
    }

    fn owner<'c>(&self, change: &'c Change) -> Option<&'c str> {
        address::names(&change.address)
            .find(|name| self.making.contains(name) || self.survey.machines.contains_key(*name))
    }

    fn is_expected(&self, name: &str, change: &Change) -> bool {
        let anyway = self.baseline.changes().find(|planned| planned.address == change.address);
        let (action, anyway) = (change.action(), anyway.map(Change::action));
        if self.removing.contains(name) {
            return action == Action::Delete && anyway != Some(Action::Delete);
        } else if !self.making.contains(name) {
            return false;
        }
        let was_begun = self.survey.machines.contains_key(name) && self.survey.has_parts(name);
        // What holds the ID of a machine that is made anew must follow it.
        let is_sound = self.survey.is_sound(name);
        let is_tainted =
            self.survey.parts_of(name).any(|part| part.address == change.address && part.tainted);
        match action {
            Action::Create => was_begun || anyway.is_none(),
            Action::Update | Action::Replace => was_begun && (is_tainted || !is_sound),
            _ => false,
        }
    }

    fn is_held_back(&self, name: &str, change: &Change) -> bool {
        !self.making.contains(name)
            && !self.removing.contains(name)
            && !self.survey.is_whole(name)
            && matches!(change.action(), Action::Create | Action::Update | Action::Replace)
    }

    /// The targets for a plan with only the expected changes.
    pub fn targets(&self, verdict: &Verdict) -> Vec<String> {
        let mut targets: BTreeSet<String> =
            verdict.expected.iter().map(|change| change.address.clone()).collect();
        // A resource that is needed and has no target of its own is planned with all its instances.
        let asked = self.making.iter().chain(&self.removing).next();
        for change in &verdict.held_back {
            if let Some((held, asked)) = self.owner(change).zip(asked) {
                let (held, asked) = (format!("[{held:?}]"), format!("[{asked:?}]"));
                targets.insert(change.address.replace(&held, &asked));
            }
        }
        targets.into_iter().collect()
    }
}

impl Root {
    /// Refuses a plan for these changes.
    pub fn drift(&self, changes: &[&Change], advice: &str) -> PlanFailure {
        let mut text = format!(
            "the plan for {} would do what poolkeeper did not ask for, so none of it is applied; \
             {advice}",
            self.name()
        );
        for change in changes.iter().take(MOST_SHOWN) {
            text += &format!("\n  {}", change.describe());
        }
        if let Some(more @ 1..) = changes.len().checked_sub(MOST_SHOWN) {
            text += &format!("\n  and {more} more");
        }
        PlanFailure { kind: FindingKind::Drift, ..Failure::blocked(text).into() }
    }

    /// What to do about changes that were not expected.
    pub fn advice(&self, gate: &Gate, changes: &[&Change]) -> String {
        let anyway =
            |change: &&Change| gate.baseline.changes().any(|old| old.address == change.address);
        if let Some(advice) = self.stale_file(gate.survey) {
            advice
        } else if changes.iter().any(anyway) {
            format!("apply or undo these yourself first, starting with `{}`:", self.command("plan"))
        } else {
            "these follow from the machines; give each machine a resource of its own, keyed by \
             its name, or add ignore_changes:"
                .into()
        }
    }
}
