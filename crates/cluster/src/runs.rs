//! Opening, attending, closing and pruning Runs.

use std::time::Duration;

use jiff::Timestamp;
use poolkeeper_model::{Finding, Interval, Meta, Run, RunPhase, RunSpec, RunStatus};
use serde_json::{Value, json};

use crate::records::path_of;
use crate::{Cluster, Error, process, random_text};

/// How often the process that waits for a run says so.
pub const ATTEND_EVERY: Duration = Duration::from_secs(4);
const UNATTENDED_AFTER: Interval = Interval::seconds(20);
const RUNS_KEPT: usize = 50;
const FINDINGS_KEPT: usize = 200;

/// Whether a live process is waiting for this open run.
pub fn is_attended(run: &Run, now: Timestamp) -> bool {
    let status = &run.status;
    run.is_open()
        && status.attended_at.is_some_and(|at| now < UNATTENDED_AFTER.after(at))
        && !status.attendant.as_ref().is_some_and(process::is_dead)
}

pub(crate) fn is_acting(run: &Run, now: Timestamp) -> bool {
    run.status.phase == RunPhase::Running && is_attended(run, now)
}

impl Cluster {
    /// Records an approval. Nothing acts on it until [`Cluster::start_run`].
    pub async fn open_run(&self, spec: RunSpec) -> Result<Run, Error> {
        let name = format!("{}-{}", spec.started_at.strftime("%Y%m%d-%H%M%S"), random_text(4));
        let status = RunStatus {
            attendant: Some(process::this()),
            attended_at: Some(self.now()),
            ..RunStatus::default()
        };
        self.create(&Run { metadata: Meta::named(name), spec, status }).await
    }

    /// Says that the run's intent is all written.
    pub async fn start_run(&self, run: &Run) -> Result<Run, Error> {
        self.update(run, |run| {
            if run.status.phase == RunPhase::Pending {
                (run.status.phase, run.status.attended_at) = (RunPhase::Running, Some(self.now()));
            }
        })
        .await
    }

    /// Says that this process is waiting for the run.
    pub async fn attend_run(&self, name: &str) -> Result<Run, Error> {
        let patch: Value =
            json!({"status": {"attendant": process::this(), "attendedAt": self.now()}});
        self.send(http::Method::PATCH, &path_of::<Run>(name), Some(&patch)).await
    }

    /// Ends a run, unless it has ended already.
    pub async fn close_run(
        &self,
        run: &Run,
        phase: RunPhase,
        findings: &[Finding],
    ) -> Result<Run, Error> {
        self.update(run, |run| {
            if run.is_open() {
                (run.status.phase, run.status.finished_at) = (phase, Some(self.now()));
                if run.status.attendant == Some(process::this()) {
                    run.status.attended_at = run.status.finished_at;
                }
                run.status.findings = findings.iter().take(FINDINGS_KEPT).cloned().collect();
            }
        })
        .await
    }

    /// Deletes the oldest of the runs that nobody is waiting for.
    pub async fn prune_runs(&self, mut runs: Vec<&Run>) -> Result<(), Error> {
        runs.sort_by_key(|run| std::cmp::Reverse(run.spec.started_at));
        for run in runs.into_iter().skip(RUNS_KEPT).filter(|run| !is_attended(run, self.now())) {
            self.delete_uid(&path_of::<Run>(run.name()), &run.metadata.uid).await?;
        }
        Ok(())
    }
}
