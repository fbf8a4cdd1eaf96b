//! What the log and Events say about each step.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use poolkeeper_model::{Action, LogEntry, Machine, Node, Stage, Step};
use poolkeeper_planner::transition::Outcome;

pub(super) fn beginning(action: Action) -> Option<&'static str> {
    match action {
        Action::Adopt => Some("marking its machine"),
        Action::Create => Some("creating"),
        Action::Join => Some("joining"),
        Action::Mend => Some("examining the host"),
        Action::Withdraw => Some("leaving the control plane"),
        Action::Drain => Some("draining"),
        Action::Unjoin => Some("leaving the cluster"),
        Action::Destroy => Some("handing back to the provider"),
        _ => None,
    }
}

/// Whether the entry only says what is going on, which is no news once that is over.
pub fn is_routine(entry: &LogEntry) -> bool {
    match (entry.stage, entry.action) {
        (Stage::Working, Some(Action::Drain | Action::Prove | Action::Settle))
        | (Stage::Done, Some(Action::Retire)) => true,
        (Stage::Working, Some(action)) => beginning(action) == Some(&entry.text),
        _ => false,
    }
}

pub(super) fn ending(
    step: &Step,
    machine: &Machine,
    node: Option<&Node>,
    outcome: &Outcome,
) -> Option<String> {
    let status = &machine.status;
    let id = step.instance.as_ref().or(status.provider_id.as_ref()).map_or("", String::as_str);
    Some(match step.action {
        Action::Record | Action::Supersede | Action::Vacate | Action::Unjoin | Action::Destroy => {
            return None;
        }
        Action::Import => "recorded as external".into(),
        Action::Adopt => format!("adopted as {id}"),
        Action::Recover if step.instance.is_some() => format!("found by its mark as {id}"),
        Action::Recover => "its create was cut short; looking for its mark".into(),
        Action::Create => match &status.address {
            Some(address) => format!("created as {id} at {address}"),
            None => format!("created as {id}"),
        },
        Action::Join => "joined".into(),
        Action::Announce => "serving".into(),
        Action::Mend if status.joined => "repaired".into(),
        Action::Mend => "ready to join afresh".into(),
        Action::Withdraw => "nothing points at it any more".into(),
        Action::Label => match outcome {
            Outcome::Relabelled(relabel) if !relabel.is_empty() => format!("labelled {relabel}"),
            _ => "needs nothing more".into(),
        },
        Action::Prove => {
            let version = node.and_then(|it| it.version).unwrap_or(machine.spec.revision.version);
            let mut parts = vec![format!("proven and Ready at {version}")];
            if let Outcome::Proven { remarks, .. } = outcome {
                parts.extend(remarks.iter().cloned());
            }
            parts.join("; ")
        }
        Action::Uncordon => "uncordoned".into(),
        Action::Keep => "kept after all".into(),
        Action::Restore => "taken back into service".into(),
        Action::Reject => "its workloads are unhealthy, so the pool is rolled back".into(),
        Action::Settle => "its workloads have settled".into(),
        Action::Soak => "the pool's workloads have stayed healthy".into(),
        Action::Retire => "chosen to leave".into(),
        Action::Cordon => "cordoned".into(),
        Action::Drain => "drained".into(),
        Action::Discard => format!("destroyed its duplicate {id}"),
        Action::Forget if machine.spec.external => {
            "removed; its machine is external and still runs".into()
        }
        Action::Forget => "removed".into(),
        Action::Release => "released; its machine and Node still run".into(),
    })
}

/// The milestones that are worth a Kubernetes Event.
pub(super) fn event_reason(action: Action) -> Option<&'static str> {
    match action {
        Action::Adopt => Some("Adopted"),
        Action::Prove => Some("Proven"),
        Action::Mend => Some("Mended"),
        Action::Withdraw => Some("Withdrawn"),
        Action::Drain => Some("Drained"),
        Action::Reject => Some("RolledBack"),
        Action::Discard => Some("DuplicateDestroyed"),
        Action::Forget => Some("Removed"),
        _ => None,
    }
}

/// Keeps a large run from flooding the cluster with Events that only say that all goes well.
pub(crate) struct Milestones {
    /// Until when those that were let through have used up the steady rate.
    spent_until: Mutex<Instant>,
}

impl Milestones {
    const BURST: u32 = 100;
    const THEN_EVERY: Duration = Duration::from_secs(1);

    pub fn new() -> Self {
        Self { spent_until: Instant::now().into() }
    }

    pub fn admit(&self, action: Action) -> bool {
        !matches!(action, Action::Prove | Action::Drain | Action::Forget)
            || self.admit_at(Instant::now())
    }

    fn admit_at(&self, now: Instant) -> bool {
        let mut spent_until = self.spent_until.lock().unwrap_or_else(PoisonError::into_inner);
        let after_this = now.max(*spent_until) + Self::THEN_EVERY;
        let has_room = after_this <= now + Self::THEN_EVERY * Self::BURST;
        if has_room {
            *spent_until = after_this;
        }
        has_room
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routine_events_come_in_a_burst_and_then_one_a_second_and_others_always() {
        let milestones = Milestones::new();
        let now = Instant::now();
        let admitted = |at| (0..500).filter(|_| milestones.admit_at(at)).count();
        assert_eq!([admitted(now), admitted(now + Duration::from_secs(3))], [100, 3]);
        assert!(milestones.admit(Action::Reject));
    }
}
