//! A diagnosis for a program that runs the playbooks itself, and so needs no commands.

use super::{Diagnosis, Host, State, TaskFailure, Verdict, text};

/// Each text says what happened, at which task, the likely cause and what to fix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The playbook came to its end for this host. That does not prove a working node.
    Completed,
    Failed(String),
    /// `culprit` is the host that could not be reached, which may be another.
    Unreachable {
        culprit: String,
        text: String,
    },
    /// It has no failure of its own, but the run was killed or ended early.
    CutShort(String),
    /// No task ran on it.
    Absent(String),
}

impl Diagnosis {
    pub fn outcome_of(&self, name: &str) -> Outcome {
        let Some(host) = self.host(name) else {
            let killed =
                self.verdict == Verdict::Incomplete && self.error.is_none() && self.runs > 0;
            return match killed {
                true => Outcome::CutShort(self.why_it_ended()),
                false => Outcome::Absent(format!("no task ran on {name}: {}", self.why_it_ended())),
            };
        };
        match host.state {
            State::Completed => Outcome::Completed,
            State::Failed => Outcome::Failed(account(name, host)),
            State::Unreachable => Outcome::Unreachable {
                culprit: host.unreachable_host.as_deref().unwrap_or(name).to_owned(),
                text: account(name, host),
            },
            // Under any_errors_fatal, Ansible ends the run for all without a word.
            State::CutShort | State::MaybeCutShort => Outcome::CutShort(self.why_it_ended()),
        }
    }

    fn why_it_ended(&self) -> String {
        let last = self.last_to_fail.as_deref().and_then(|name| Some((name, self.host(name)?)));
        match (self.verdict, last) {
            _ if self.runs == 0 => "ansible-playbook printed nothing of a run".into(),
            (Verdict::Incomplete | Verdict::NoHosts, _) => {
                let problem = self.problem_of_the_run();
                let quoted = problem.message.map(|message| format!(": {message}"));
                let remedy = problem.remedy.filter(|_| problem.cause.is_some());
                let remedy = remedy.map(|remedy| format!("\nTo fix it: {remedy}"));
                problem.summary + &quoted.unwrap_or_default() + &remedy.unwrap_or_default()
            }
            (_, Some((name, host))) => format!("the run ended when {}", account(name, host)),
            (_, None) if self.succeeded() => "it is in no group that the playbook runs on".into(),
            (_, None) => "the run ended early".into(),
        }
    }
}

/// What happened to hosts that share a failure, in one line.
pub(super) fn headline(names: &[&str], host: &Host) -> String {
    let names = text::listed(names);
    let delegate = host.failure.as_ref().and_then(|failure| failure.delegate.as_deref());
    match (host.state, delegate) {
        (State::Failed, None) => format!("{names} failed"),
        (State::Failed, Some(delegate)) => format!("{names} failed in a task run on {delegate}"),
        (_, None) => format!("{names} could not be reached"),
        (_, Some(delegate)) => format!("{delegate} could not be reached for a task of {names}"),
    }
}

fn account(name: &str, host: &Host) -> String {
    let told = |failure: &TaskFailure| match failure.message.as_str() {
        "" => format!("\"{}\"", failure.task),
        message => format!("\"{}\": {message}", failure.task),
    };
    let mut text = headline(&[name], host);
    text.extend(host.failure.as_deref().map(|failure| format!(" at {}", told(failure))));
    let earlier = host.earlier_failure.as_deref();
    text.extend(earlier.map(|earlier| format!("\nBefore that, {}", told(earlier))));
    text.extend(host.cause().map(|cause| {
        format!("\nLikely cause: {}\nTo fix it: {}", cause.explanation(), cause.remedy())
    }));
    text
}
