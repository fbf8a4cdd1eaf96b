//! Takes each machine one step towards the state that its record asks for.

mod doubts;
mod states;

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use poolkeeper_model::{
    Action, FailedAttempt, FailureKind, Finding, FindingKind, Instance, Interval, Machine,
    MachineState, Node, NodePool, Observed, Snapshot, Step,
};

use crate::maintenance::Turns;
use crate::next::{Next, Wait};

/// How often a step with a transient failure is tried in one run.
const ATTEMPTS: u32 = 5;

/// Listed machines, by provider and the Machine UID in their mark.
pub(crate) type Marked<'a> = HashMap<(&'a str, &'a str), Vec<&'a Instance>>;

/// What the decisions about a whole pool mean for its machines.
#[derive(Default)]
pub(crate) struct Directions<'a> {
    /// They take no step of their own: their state is about to change, or their turn has not come.
    pub passed_over: HashSet<&'a str>,
    /// It carries the pool's soak.
    pub soaking: Option<&'a str>,
}

enum Decision {
    Do(Action),
    DoTo(Action, String),
    Wait(String, Option<Timestamp>),
    NeedListing(String),
    Report(Finding),
    Rest,
}

pub(crate) fn advance(
    snapshot: &Snapshot,
    pool: &NodePool,
    machines: &[&Machine],
    directions: &Directions,
    (marked, turns): (&Marked, &Turns),
    next: &mut Next,
) {
    let passed_over = &directions.passed_over;
    for &machine in machines.iter().filter(|machine| !passed_over.contains(machine.name())) {
        let soaking = directions.soaking == Some(machine.name());
        if let Some(step) = snapshot.busy.get(machine.name()) {
            if is_unwanted(step, machine, soaking) {
                next.withdrawn.push(machine.name().to_owned());
            }
            continue;
        }
        let decision = Subject::new(snapshot, pool, machine, marked, turns).decide(soaking);
        let (pool, name) = (pool.name(), machine.name());
        let wait = |reason, until| Wait { pool: pool.into(), machine: name.into(), reason, until };
        match decision {
            Decision::Do(action) => next.steps.push(Step::new(action, pool, name)),
            Decision::DoTo(action, id) => {
                next.steps.push(Step { instance: Some(id), ..Step::new(action, pool, name) });
            }
            Decision::Wait(reason, until) => next.waits.push(wait(reason, until)),
            Decision::NeedListing(provider) => {
                next.waits.push(wait(LOOKING.into(), None));
                next.stale.insert(provider);
            }
            Decision::Report(finding) => {
                let details =
                    machine.status.failed_attempt.iter().flat_map(|s| &s.failure.findings);
                let explained = finding.kind == FindingKind::StepBlocked;
                for finding in details.filter(|_| explained).cloned().chain([finding]) {
                    next.report(pool, Some(name), finding);
                }
            }
            Decision::Rest => {}
        }
    }
}

/// Whether the record no longer asks for a step in flight, and that step can be stopped.
fn is_unwanted(step: &Step, machine: &Machine, soaking: bool) -> bool {
    let state = machine.spec.state;
    let is_taken_out = machine.is_rebuilding() || machine.is_in_maintenance();
    (step.action == Action::Drain && state == MachineState::Active && !is_taken_out)
        || (step.action == Action::Finish && !machine.is_in_maintenance())
        || (step.action == Action::Settle && state != MachineState::Standby)
        || (step.action == Action::Soak && !soaking)
        || (step.action == Action::Prove && state != MachineState::Active && !machine.is_in_maintenance())
        // The join of one that stays would only be begun again.
        || (only_waits(step, machine) && machine.is_leaving())
}

/// Whether the step only waits or evicts, and so can be dropped at any moment.
pub fn can_be_dropped(step: &Step, machine: &Machine) -> bool {
    matches!(step.action, Action::Drain | Action::Settle | Action::Soak | Action::Finish)
        || only_waits(step, machine)
}

/// Whether the step only waits for the machine to come up.
fn only_waits(step: &Step, machine: &Machine) -> bool {
    step.action == Action::Prove || (step.action == Action::Join && machine.status.has_user_data)
}

pub(crate) fn to_give_up(machine: &str) -> String {
    format!("to give it up, run: poolkeeper node remove {machine}")
}

const LOOKING: &str = "its create gave no answer, so looking for its mark before trying again";

/// One machine, with what is known about it.
struct Subject<'a> {
    snapshot: &'a Snapshot,
    pool: &'a NodePool,
    machine: &'a Machine,
    node: Option<&'a Node>,
    /// A Node has the machine's name and is not the machine.
    name_taken: bool,
    provider: &'a str,
    answer: Option<&'a Observed>,
    instances: &'a [&'a Instance],
    /// The step of its maintenance whose turn has come.
    turn: Option<Action>,
}

impl<'a> Subject<'a> {
    fn new(
        snapshot: &'a Snapshot,
        pool: &'a NodePool,
        machine: &'a Machine,
        marked: &'a Marked<'a>,
        turns: &Turns,
    ) -> Self {
        let node = snapshot.node_of(machine);
        let provider = machine.spec.provider.as_deref().unwrap_or_default();
        Self {
            snapshot,
            pool,
            machine,
            node,
            name_taken: node.is_none() && snapshot.nodes.contains_key(machine.name()),
            provider,
            answer: snapshot.site.providers.get(provider).and_then(|view| view.answer()),
            instances: marked.get(&(provider, &machine.spec.uid)).map_or(&[], Vec::as_slice),
            turn: turns.steps.get(machine.name()).copied(),
        }
    }

    fn decide(&self, soaking: bool) -> Decision {
        let decision = self.next_step(soaking);
        match (&decision, &self.machine.status.failed_attempt) {
            (Decision::Do(action) | Decision::DoTo(action, _), Some(failed_attempt))
                if failed_attempt.action == *action && self.still_stands(failed_attempt) =>
            {
                self.after(failed_attempt).unwrap_or(decision)
            }
            _ => decision,
        }
    }

    /// A run that began after the failure gets a try of its own: it may accept more losses.
    fn still_stands(&self, failed_attempt: &FailedAttempt) -> bool {
        let (pool, name) = (self.pool.name(), Some(self.machine.name()));
        let mut newer =
            self.snapshot.acting_runs().filter(|run| run.spec.started_at > failed_attempt.at);
        self.snapshot.acting.contains(&failed_attempt.run)
            && !newer.any(|run| run.spec.approval.covering(pool, name).is_some())
    }

    /// A step that failed in a run that is still going is retried with back-off, or given up.
    fn after(&self, failed_attempt: &FailedAttempt) -> Option<Decision> {
        let failure = &failed_attempt.failure;
        if failure.kind.is_transient() && failed_attempt.attempts < ATTEMPTS {
            let due = Interval::seconds(1 << failed_attempt.attempts.saturating_sub(1))
                .after(failed_attempt.at);
            let reason = format!("will try to {} again", failed_attempt.action.verb());
            return (self.snapshot.now < due).then_some(Decision::Wait(reason, Some(due)));
        }
        let kind = match failure.kind {
            FailureKind::OutOfQuota => self.snapshot.site.shortage_at(self.provider),
            FailureKind::Blocked => FindingKind::StepBlocked,
            _ => FindingKind::StepFailed,
        };
        let mut text = format!("cannot {}: {failure}", failed_attempt.action.verb());
        let is_in_place = [Action::Prepare, Action::Maintain].contains(&failed_attempt.action);
        let is_down = || !self.node.is_some_and(Node::is_ready) || self.gone().is_some();
        let cannot_join = (failed_attempt.action, failure.kind)
            == (Action::Join, FailureKind::Blocked)
            && !self.pool.spec.scripts.is_empty();
        if failed_attempt.action == Action::Prove || cannot_join {
            text += &format!("; {}", to_give_up(self.machine.name()));
        } else if failed_attempt.action == Action::Revert || (is_in_place && is_down()) {
            let name = self.machine.name();
            text += &format!("; if its host is gone for good, run: poolkeeper node remove {name}");
        }
        Some(self.stop(kind, text))
    }

    fn stop(&self, kind: FindingKind, text: impl Into<String>) -> Decision {
        Decision::Report(Finding::blocker(kind, self.machine.name(), text))
    }

    fn warn(&self, kind: FindingKind, text: String) -> Decision {
        Decision::Report(Finding::warning(kind, self.machine.name(), text))
    }
}
