//! Takes each machine one step towards the state that its record asks for.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use poolkeeper_model::{
    Action, FailedAttempt, FailureKind, Finding, FindingKind, Instance, Interval, Machine,
    MachineState, Node, NodePool, Observed, Readiness, Snapshot, Step, keys,
};

use crate::next::{Next, Wait};
use crate::relabel::Relabel;

/// How often a step that fails in passing is tried in one run.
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
    marked: &Marked,
    next: &mut Next,
) {
    for &machine in
        machines.iter().filter(|machine| !directions.passed_over.contains(machine.name()))
    {
        let soaking = directions.soaking == Some(machine.name());
        if let Some(step) = snapshot.busy.get(machine.name()) {
            if is_unwanted(step, machine, soaking) {
                next.withdrawn.push(machine.name().to_owned());
            }
            continue;
        }
        let decision = Subject::new(snapshot, pool, machine, marked).decide(soaking);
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
    (step.action == Action::Drain && state == MachineState::Active)
        || (step.action == Action::Settle && state != MachineState::Standby)
        || (step.action == Action::Soak && !soaking)
        || (step.action == Action::Prove && state != MachineState::Active)
        // The join of one that stays would only be begun again.
        || (only_waits(step, machine) && machine.is_leaving())
}

/// Whether the step only waits for the machine to come up, and so can be dropped at any moment.
pub(crate) fn only_waits(step: &Step, machine: &Machine) -> bool {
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
}

impl<'a> Subject<'a> {
    fn new(
        snapshot: &'a Snapshot,
        pool: &'a NodePool,
        machine: &'a Machine,
        marked: &'a Marked<'a>,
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
        }
    }

    fn decide(&self, soaking: bool) -> Decision {
        let decision = if self.machine.spec.rejoin.is_some() && !self.machine.is_leaving() {
            Decision::Do(Action::Repair)
        } else if self.machine.spec.external && self.name_taken {
            // The host was rebuilt by hand: let go of the old one, and the new one is imported.
            Decision::Do(Action::Release)
        } else if let Some(decision) = self.settle_unknown_create() {
            decision
        } else if self.machine.is_leaving() {
            self.leave()
        } else if soaking {
            Decision::Do(Action::Soak)
        } else {
            self.stay()
        };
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
            let reason = format!("will try to {} again", failed_attempt.action);
            return (self.snapshot.now < due).then_some(Decision::Wait(reason, Some(due)));
        }
        let kind = match failure.kind {
            FailureKind::OutOfQuota => FindingKind::Quota,
            FailureKind::Blocked => FindingKind::StepBlocked,
            _ => FindingKind::StepFailed,
        };
        let mut text = format!("cannot {}: {failure}", failed_attempt.action);
        if failed_attempt.action == Action::Prove {
            text += &format!("; {}", to_give_up(self.machine.name()));
        }
        Some(self.stop(kind, text))
    }

    fn stop(&self, kind: FindingKind, text: String) -> Decision {
        Decision::Report(Finding::blocker(kind, self.machine.name(), text))
    }

    fn warn(&self, kind: FindingKind, text: String) -> Decision {
        Decision::Report(Finding::warning(kind, self.machine.name(), text))
    }

    /// A create with no answer may have made a machine: wait, look for the mark, and only then go on.
    fn settle_unknown_create(&self) -> Option<Decision> {
        let status = &self.machine.status;
        if status.work.as_ref().is_some_and(|work| work.action == Action::Create) {
            // The request may have left at any time until now, so the wait starts now.
            return Some(Decision::Do(Action::Recover));
        }
        let since = status.unknown_since?;
        let view = match self.snapshot.site.provider_for(Some(self.provider)) {
            Ok((_, view)) => view,
            Err(text) => return Some(self.stop(FindingKind::InvalidRecord, text)),
        };
        let answer = match &view.observed {
            Some(Ok(answer)) if answer.asked_at >= since => answer,
            Some(Err(error)) => {
                let text = format!(
                    "a create gave no answer and provider {} cannot be listed, so a machine may \
                     exist that is not recorded: {error}",
                    self.provider
                );
                return Some(self.stop(FindingKind::ProviderUnreachable, text));
            }
            _ => return Some(Decision::NeedListing(self.provider.into())),
        };
        let ids = self.instances.iter().map(|instance| &instance.id);
        if let Some(id) = ids.min_by_key(|id| (status.provider_id.as_ref() != Some(id), *id)) {
            return Some(Decision::DoTo(Action::Recover, id.clone()));
        }
        let listed_by = view.traits.listing_lag.after(since);
        if answer.asked_at >= listed_by {
            // User data joins a machine by itself, listed or not.
            let mut text = format!(
                "its Node has registered and provider {} does not list it yet; once it does, run: \
                 poolkeeper apply",
                self.provider
            );
            if self.node.is_some_and(|node| node.readiness != Readiness::Ready) {
                text += "; if it has been destroyed, first run: kubectl delete node ";
            } else {
                text += "; if it has lost its mark, to treat it as external, run: kubectl delete \
                         machines.poolkeeper.dev ";
            }
            text += self.machine.name();
            let registered = self.node.map(|_| text);
            let doubt = registered.or_else(|| self.incomplete(answer, view.traits.listing_lag));
            doubt.map(|text| self.stop(FindingKind::ProviderUnreachable, text))
        } else if self.snapshot.now >= listed_by {
            Some(Decision::NeedListing(self.provider.into()))
        } else {
            Some(Decision::Wait(LOOKING.into(), Some(listed_by)))
        }
    }

    /// A listing that leaves out a machine of long standing says nothing about a new one.
    fn incomplete(&self, answer: &Observed, lag: Interval) -> Option<String> {
        let omitted = self.snapshot.machines.values().find(|machine| {
            let status = &machine.status;
            status.provider_id.as_ref().is_some_and(|id| answer.omitted.contains(id))
                && status.proven_at.is_some_and(|at| lag.after(at) <= answer.asked_at)
        })?;
        Some(format!(
            "a create gave no answer, and the listing of provider {} cannot be trusted to show its \
             machine, as it leaves out {}; once it is whole again, run: poolkeeper apply",
            self.provider,
            omitted.name()
        ))
    }

    fn stay(&self) -> Decision {
        let (name, status) = (self.machine.name(), &self.machine.status);
        if !status.joined {
            let action = if status.created { Action::Join } else { Action::Create };
            return (self.missing_means().or_else(|| self.stranger()))
                .or_else(|| self.gone().filter(|_| status.created))
                .unwrap_or(Decision::Do(action));
        }
        let Some(node) = self.node else {
            let lost = || {
                let text = format!(
                    "its Node object is gone; to bring it back, run `poolkeeper node rejoin {name}`, \
                     or to give it up: poolkeeper node remove {name}"
                );
                self.warn(FindingKind::NodeNotReady, text)
            };
            let awaited =
                status.node_uid.is_none() && self.machine.spec.state == MachineState::Active;
            let otherwise = if awaited { Decision::Do(Action::Prove) } else { lost() };
            return self.stranger().or_else(|| self.gone()).unwrap_or(otherwise);
        };

        let proven = self.machine.is_proven(node);
        match self.machine.spec.state {
            MachineState::Drained | MachineState::Outgoing | MachineState::Standby
                if !node.unschedulable =>
            {
                return Decision::Do(Action::Cordon);
            }
            MachineState::Drained | MachineState::Standby if !status.drained => {
                return Decision::Do(Action::Drain);
            }
            MachineState::Standby if status.settled_at.is_none() => {
                return Decision::Do(Action::Settle);
            }
            MachineState::Active if !proven => {
                return self.gone().unwrap_or(Decision::Do(Action::Prove));
            }
            MachineState::Active if status.cordoned => return Decision::Do(Action::Uncordon),
            _ => {}
        }
        if status.unannounced {
            return Decision::Do(Action::Announce);
        }
        if self.machine.spec.external && self.machine.spec.adopting.is_some() {
            return Decision::Do(Action::Adopt);
        }
        if let Some(id) = self.duplicate() {
            return Decision::DoTo(Action::Discard, id);
        }
        // Labelling also clears the record of a step that is no longer needed.
        let loose_ends = status.work.is_some() || status.failed_attempt.is_some();
        if loose_ends || !Relabel::between(self.machine, self.pool, node).is_empty() {
            return Decision::Do(Action::Label);
        }
        self.gone().unwrap_or_else(|| match node.readiness {
            Readiness::Ready => Decision::Rest,
            readiness => self.warn(
                FindingKind::NodeNotReady,
                format!(
                    "the node is {readiness} ({}); to find out why and mend it, run: poolkeeper node \
                     rejoin {name}",
                    node.not_ready_reason
                ),
            ),
        })
    }

    fn leave(&self) -> Decision {
        let status = &self.machine.status;
        if !status.destroyed {
            let stranger = || self.stranger().filter(|_| status.joined && !status.unjoined);
            if let Some(stop) = self.missing_means().or_else(|| self.remarked()).or_else(stranger) {
                return stop;
            }
            let may_hold_pods = status.join_begun || self.node.is_some();
            if self.node.is_some_and(|node| !node.unschedulable) {
                return Decision::Do(Action::Cordon);
            } else if may_hold_pods && !status.drained {
                return Decision::Do(Action::Drain);
            } else if may_hold_pods && self.machine.spec.role.holds_quorum() && !status.withdrawn {
                return Decision::Do(Action::Withdraw);
            } else if may_hold_pods && !status.unjoined {
                return Decision::Do(Action::Unjoin);
            } else if !self.machine.spec.external && status.provider_id.is_some() {
                return Decision::Do(Action::Destroy);
            }
        }
        self.duplicate()
            .map_or(Decision::Do(Action::Forget), |id| Decision::DoTo(Action::Discard, id))
    }

    /// A second machine under this record's mark.
    fn duplicate(&self) -> Option<String> {
        let own = self.machine.status.provider_id.as_ref()?;
        self.instances.iter().map(|instance| &instance.id).filter(|id| *id != own).min().cloned()
    }

    /// The site file no longer has the provider or joiner that this machine needs.
    fn missing_means(&self) -> Option<Decision> {
        let (site, spec) = (&self.snapshot.site, &self.machine.spec);
        let provider = site.provider_for(Some(self.provider)).err().filter(|_| !spec.external);
        let joiner = || site.joiner_for(self.machine.joiner(self.pool)).err();
        provider.or_else(joiner).map(|text| self.stop(FindingKind::InvalidRecord, text))
    }

    fn stranger(&self) -> Option<Decision> {
        let name = self.machine.name();
        self.name_taken.then(|| {
            let text = format!(
                "a Node has this name and is not known to be this machine; if it is, run: kubectl \
                 label node {name} {}={} --overwrite; if it is a leftover, delete that Node",
                keys::MACHINE,
                self.machine.spec.uid
            );
            self.stop(FindingKind::NotOurs, text)
        })
    }

    fn remarked(&self) -> Option<Decision> {
        let id = self.machine.status.provider_id.as_ref()?;
        self.answer?.foreign.contains(id).then(|| {
            let text = format!(
                "{id} no longer bears this machine's mark, so poolkeeper will not remove it; to \
                 treat it as external, run: kubectl delete machines.poolkeeper.dev {}",
                self.machine.name()
            );
            self.stop(FindingKind::NotOurs, text)
        })
    }

    /// Gone behind our back. That stops a machine on its way in, and is a warning for any other.
    fn gone(&self) -> Option<Decision> {
        let id = self.machine.status.provider_id.as_ref()?;
        self.answer?.absent.contains(id).then(|| {
            // To a cloud, a machine in another project is one that does not exist.
            let doubt = match self.node.is_some_and(|node| node.readiness == Readiness::Ready) {
                true => {
                    "its Node is still Ready, so check that the credentials are for the right \
                         project and region; if it has only just gone, run"
                }
                false => "to drop it from the pool, run",
            };
            let text = format!(
                "provider {} says that {id} does not exist; {doubt}: poolkeeper node remove {}",
                self.provider,
                self.machine.name()
            );
            match self.machine.status.proven_at.is_some() || self.machine.status.adopted {
                true => self.warn(FindingKind::MachineGone, text),
                false => self.stop(FindingKind::MachineGone, text),
            }
        })
    }
}
