//! Reading a run's log as it is written, or from its start after a crash.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use poolkeeper_ansible::log::{Outcome, Reader};
use poolkeeper_model::{Failure, Progress};
use serde_json::json;

use super::{Handle, Runner};

/// Starts the supervisor's own lines in a log.
const MARK: &str = "poolkeeper: ";
/// Each report is a line in the run's record for each machine, so they slow as a run gets long.
const REPORT_EVERY: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(10));
const NO_TASK: &str = "no task";
const REPEAT_EVERY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Ending {
    /// By inventory name, with the playbook.
    outcomes: BTreeMap<String, (String, Outcome)>,
    /// Why the run did not get through its playbooks.
    stopped: Option<Failure>,
    /// Where the whole log is.
    log: String,
}

/// A host that a playbook did not bring to its end.
pub(crate) struct Shortfall {
    pub failure: Failure,
    /// The host that could not be reached, which may be another.
    pub unreachable: Option<String>,
}

impl Ending {
    pub fn hosts(&self) -> impl Iterator<Item = &str> {
        self.outcomes.keys().map(String::as_str)
    }

    pub fn result(&self, host: &str) -> Result<(), Shortfall> {
        let (mut failure, unreachable) = match (self.outcomes.get(host), &self.stopped) {
            (Some((_, Outcome::Completed)), _) => return Ok(()),
            (Some((playbook, Outcome::Failed(text))), _)
            | (Some((playbook, Outcome::Absent(text))), None) => {
                (Failure::refused(format!("{playbook}: {text}")), None)
            }
            (_, Some(stopped)) => (stopped.clone(), None),
            (Some((playbook, Outcome::CutShort(text))), _) => {
                (Failure::try_later(format!("{playbook}: {text}")), None)
            }
            (Some((playbook, Outcome::Unreachable { culprit, text })), _) => {
                (Failure::try_later(format!("{playbook}: {text}")), Some(culprit.clone()))
            }
            (None, None) => (Failure::try_later("the run had no playbook for it"), None),
        };
        failure.message += &format!("\nThe log is {}", self.log);
        Err(Shortfall { failure, unreachable })
    }
}

struct Playing {
    playbook: String,
    targets: Vec<String>,
    reader: Reader,
}

#[derive(Default)]
struct Transcript {
    playing: Option<Playing>,
    /// What the supervisor is doing before any playbook.
    busy: String,
    ending: Ending,
}

impl Transcript {
    fn take(&mut self, line: &str) {
        match line.strip_prefix(MARK).and_then(|own| own.split_once(' ')) {
            Some(("busy", text)) => self.busy = text.into(),
            Some(("play", text)) => {
                self.busy.clear();
                let (playbook, targets) = text.rsplit_once(' ').unwrap_or((text, ""));
                let targets = targets.split_terminator(',').map(str::to_owned).collect();
                self.playing =
                    Some(Playing { playbook: playbook.into(), targets, reader: Reader::default() });
            }
            Some(("exit", status)) => self.close(status.parse().ok()),
            _ => self.playing.iter_mut().for_each(|playing| playing.reader.line(line)),
        }
    }

    fn close(&mut self, status: Option<i32>) {
        let Some(Playing { playbook, targets, reader }) = self.playing.take() else { return };
        let diagnosis = reader.finish();
        // Ansible exits with 2 or 4 where some host failed or was unreachable.
        let explained =
            status == Some(0) || (matches!(status, Some(2 | 4)) && !diagnosis.succeeded());
        for host in targets {
            let outcome = match diagnosis.outcome_of(&host) {
                Outcome::Completed if !explained => Outcome::CutShort(
                    "its recap is clean, but ansible-playbook did not succeed".into(),
                ),
                outcome => outcome,
            };
            self.ending.outcomes.insert(host, (playbook.clone(), outcome));
        }
    }

    fn doing(&self) -> (&str, &str) {
        match &self.playing {
            Some(playing) => (&playing.playbook, playing.reader.current_task().unwrap_or(NO_TASK)),
            None if self.busy.is_empty() => ("Ansible", NO_TASK),
            None => ("Ansible", &self.busy),
        }
    }
}

impl Runner {
    /// Waits for the run to end. `None` where it never began. Changes nothing.
    pub async fn follow(
        &self,
        cluster: &str,
        handle: &Handle,
        progress: Progress<'_>,
    ) -> Result<Option<Ending>, Failure> {
        let mut transcript = Transcript::default();
        let (mut reported_at, mut reported) = (Instant::now(), String::new());
        let listener = |key: &str, value: &str| {
            if key == "log" {
                transcript.take(value);
            }
            let (playbook, task) = transcript.doing();
            let pace = (handle.age().0 / 10).clamp(REPORT_EVERY.0, REPORT_EVERY.1);
            let due = reported_at.elapsed() >= if task == reported { REPEAT_EVERY } else { pace };
            if due && task != NO_TASK {
                progress(&format!("{playbook}, {}: {task}", handle.age()));
                reported_at = Instant::now();
                reported = task.to_owned();
            }
        };
        let limit = self.settings.timeout().0 + Duration::from_mins(5);
        let output =
            self.ask(cluster, "follow", json!({"id": handle.id()}), limit, listener).await?;
        let (playbook, task) = transcript.doing();
        let at = format!("{playbook} ended at \"{task}\"");
        transcript.ending.stopped = match (output.fact("end"), output.fact("refusal")) {
            (Some("missing"), _) => return Ok(None),
            (Some("finished"), None | Some("")) => None,
            (Some("finished"), Some(refusal)) => Some(Failure::refused(format!("{at}: {refusal}"))),
            _ => Some(Failure::try_later(format!("{at}: it was killed, or its machine restarted"))),
        };
        transcript.close(None);
        transcript.ending.log = format!("{}/{}/log", handle.place, handle.id());
        Ok(Some(transcript.ending))
    }
}
