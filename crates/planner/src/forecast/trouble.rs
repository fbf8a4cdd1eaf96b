//! What can go wrong in a rehearsal, and how to say it.

use poolkeeper_model::workloads::{Budget, Pod, Stance};
use poolkeeper_model::{Effect, Finding, FindingKind, Loss, LossKind, Taint, names};

use super::world::World;
use super::{Course, Departure};
use crate::Report;

#[derive(Clone)]
pub(super) struct Trouble {
    pub pod: usize,
    /// The host that it is drained from.
    pub host: usize,
    pub matter: Matter,
}

#[derive(Clone)]
pub(super) enum Matter {
    /// No host takes its replacement, for this reason.
    Stranded(String),
    Preempts,
    /// By this budget.
    Refused(usize, Cause),
}

#[derive(Clone)]
pub(super) enum Cause {
    CannotCount,
    NeedsAll,
    /// With why a replacement that the budget waits for has no place.
    NoRoom(String),
    NoRoomForSecond(String),
    /// With how many are healthy.
    Unhealthy(u32),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Certainty {
    /// Something went wrong in every rehearsal.
    Sure,
    /// It went wrong in some.
    ByChance,
    /// It goes wrong if what cannot be known turns out badly.
    Unknown,
}

/// Troubles with the same subject make one point, whichever replica had them.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject<'a> {
    Budget(usize),
    Workload { namespace: &'a str, owner: &'a Option<String>, preempts: bool },
}

/// A trouble, with what it refers to.
pub(super) struct Case<'a> {
    pub pod: &'a Pod,
    pub course: &'a Course,
    departure: &'a Departure,
    budgets: &'a [Budget],
    matter: Matter,
}

impl<'a> Case<'a> {
    pub fn new(trouble: Trouble, world: &World<'a>) -> Option<Self> {
        let (course, departure) = world.hosts[trouble.host].departure?;
        let (pod, budgets) = (world.pods[trouble.pod].0, world.workloads.budgets.as_slice());
        let case = Self { pod, course, departure, budgets, matter: trouble.matter };
        // The volume that goes with the node is a finding of its own.
        let is_told = departure.is_removal() && case.pod.pinned_by.is_some();
        (!is_told || !matches!(case.matter, Matter::Stranded(_))).then_some(case)
    }

    pub fn subject(&self) -> Subject<'a> {
        let Pod { namespace, owner, .. } = self.pod;
        match self.matter {
            Matter::Refused(budget, _) => Subject::Budget(budget),
            Matter::Preempts => Subject::Workload { namespace, owner, preempts: true },
            Matter::Stranded(_) => Subject::Workload { namespace, owner, preempts: false },
        }
    }

    /// `None` for what needs nobody's leave.
    fn loss(&self) -> Option<Loss> {
        match self.matter {
            Matter::Stranded(_) if self.awaits_its_node() => None,
            Matter::Stranded(_) => Some(LossKind::AllowPendingPods.of(&self.pod.workload)),
            Matter::Preempts => None,
            Matter::Refused(budget, _) => {
                let budget = &self.budgets[budget];
                let kind = match budget.stance(&self.course.accepted) {
                    Stance::Wait if budget.manager.is_some() => return None,
                    Stance::Wait => LossKind::WaitForBudgets,
                    Stance::Honour | Stance::BreakLate | Stance::Break => LossKind::IgnoreBudgets,
                };
                Some(kind.of_budget(&budget.name))
            }
        }
    }

    fn is_accepted(&self) -> bool {
        let is_moot = match self.matter {
            Matter::Stranded(_) | Matter::Preempts => self.departure.is_down,
            Matter::Refused(..) => self.is_fading(),
        };
        is_moot || self.loss().is_none_or(|loss| self.course.accepted.covers(&loss))
    }

    /// It can run only on this node, which will be back.
    fn awaits_its_node(&self) -> bool {
        let is_back = !self.departure.is_removal() && self.departure.taints.is_empty();
        is_back && self.pod.needs_its_node()
    }

    /// Kubernetes deletes it from its dead node before a drain gives up, and asks no budget.
    fn is_fading(&self) -> bool {
        let key = "node.kubernetes.io/unreachable".into();
        let taint = Taint { key, value: String::new(), effect: Effect::NoExecute };
        self.departure.is_down && !self.pod.needs.placement.tolerates_for_good(&taint)
    }

    pub fn blocks(&self) -> bool {
        !self.is_accepted() && !self.departure.is_settled
    }

    /// `pods` are all that have the same subject.
    pub fn report(&self, certainty: Certainty, pods: &[String]) -> Report {
        let (kind, object, text) = match &self.matter {
            Matter::Refused(budget, cause) => {
                let budget = &self.budgets[*budget];
                let kind = match budget.stance(&self.course.accepted) {
                    Stance::Wait => FindingKind::BudgetWaits,
                    _ => FindingKind::BudgetBlocks,
                };
                (kind, budget.name.clone(), self.refusal(budget, cause, pods))
            }
            Matter::Stranded(reason) => {
                let is_pinned = self.pod.pinned_by.is_some();
                let kind =
                    if is_pinned { FindingKind::PinnedVolume } else { FindingKind::WillNotFit };
                (kind, self.pod.full_name(), self.stranding(reason))
            }
            Matter::Preempts => {
                let text = "it fits only by preempting pods of lower priority; to spare those, add nodes first";
                (FindingKind::WillNotFit, self.pod.full_name(), text.into())
            }
        };
        let (kind, condition) = match (certainty, &self.matter) {
            (Certainty::Sure, _) => (kind, ""),
            (Certainty::ByChance, _) => (kind, "depending on the scheduler's choices, "),
            (_, Matter::Refused(_, Cause::Unhealthy(_))) => {
                (kind, "unless the pods that are starting turn Ready, ")
            }
            _ if self.course.newcomers.is_empty() => (FindingKind::Unknown, "at worst, "),
            _ => (
                FindingKind::Unknown,
                "if the new nodes have less room than their flavor, or other zones and labels than the old, ",
            ),
        };
        let blocks = certainty == Certainty::Sure && self.blocks();
        let finding = Finding::blocker(kind, object, format!("{condition}{text}"));
        let finding = finding.offering(self.remedies(blocks).to_vec());
        self.course.report(blocks, Finding { loss: self.loss(), ..finding })
    }

    fn remedies(&self, blocks: bool) -> &'static [LossKind] {
        match &self.matter {
            Matter::Refused(budget, _) => match self.budgets[*budget].stance(&self.course.accepted)
            {
                Stance::Honour if self.is_fading() => &[LossKind::IgnoreBudgets],
                Stance::Honour => &Budget::REMEDIES,
                Stance::Wait | Stance::Break | Stance::BreakLate => &[],
            },
            Matter::Stranded(_) if blocks && !self.awaits_its_node() => {
                &[LossKind::AllowPendingPods]
            }
            Matter::Stranded(_) | Matter::Preempts => &[],
        }
    }

    fn stranding(&self, reason: &str) -> String {
        let node = &self.departure.node;
        if self.awaits_its_node() {
            return format!("it can run only on {node}, and waits as Pending until that is back");
        }
        let (why, remedy) = match &self.pod.pinned_by {
            Some(volume) => (format!("its volume {volume} is stored on {node}"), "move the data"),
            None => (reason.into(), "add nodes that it can use, or relax what it asks for"),
        };
        format!("its replacement will be left Pending, as {why}; {remedy}")
    }

    fn refusal(&self, budget: &Budget, cause: &Cause, pods: &[String]) -> String {
        let Budget { rule, expected, needed, .. } = budget;
        let loosening = Budget::loosening(budget.always_needs_all);
        let (why, remedy) = match cause {
            Cause::CannotCount => (
                format!("with {rule} it cannot tell how many pods there should be"),
                "give it a whole number as minAvailable".into(),
            ),
            Cause::NeedsAll => (
                format!("with {rule} it needs {needed} of {} healthy", names::count(*expected as usize, "pod")),
                match (&self.pod.second_replica, self.course.surges_single_replicas) {
                    (Some(Ok(())), false) => "add a replica, relax the budget, or set the pool's spec.drain.surgeSingleReplicas".into(),
                    (Some(Err(refusal)), true) => format!("no second replica is started, as {refusal}; {loosening}"),
                    _ => loosening.to_owned(),
                },
            ),
            Cause::NoRoom(reason) => (
                format!("it waits for a replica that is left Pending, as {reason}"),
                "make room for that or relax the budget".into(),
            ),
            Cause::NoRoomForSecond(reason) => (
                format!("a second replica has no place beside the first, as {reason}"),
                "make room for that or relax the budget".into(),
            ),
            Cause::Unhealthy(healthy) => (
                format!("it needs {needed} of {expected} pods healthy and will have only {healthy}"),
                "repair or replace the others, or relax the budget".into(),
            ),
        };
        let pods = names::some_of(pods, 2);
        match (budget.stance(&self.course.accepted), &budget.manager) {
            (Stance::Break, _) => format!("this budget will be broken to delete {pods}: {why}"),
            (Stance::BreakLate, _) => format!(
                "unless this budget is lifted within a minute, it will be broken to delete {pods}: {why}"
            ),
            // Without the pods, so that one operator's budgets share a line.
            (Stance::Wait, Some(manager)) => format!(
                "it is managed by {}, so the drain cordons the node and waits for it to allow the eviction",
                manager.name
            ),
            (Stance::Wait, None) => format!("the drain waits for it to let {pods} go: {why}"),
            (Stance::Honour, _) if self.is_fading() => {
                format!("it holds {pods} on a dead node until Kubernetes gives up on that: {why}")
            }
            (Stance::Honour, _) => format!("it will not let {pods} go: {why}; {remedy}"),
        }
    }
}
