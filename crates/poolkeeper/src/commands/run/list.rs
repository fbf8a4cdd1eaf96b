use clap::Args;
use jiff::Timestamp;
use poolkeeper_model::{Interval, Run, RunPhase};
use serde::Serialize;

use super::{Global, newest_first, true_phase};
use crate::error::{Exit, Result};
use crate::output::table::{fitted, table};
use crate::output::{age, took};
use crate::session::connect;

/// List the recent runs, newest first
#[derive(Args)]
pub struct List {}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunView<'a> {
    pub id: &'a str,
    pub phase: RunPhase,
    pub command: &'a str,
    pub caller: &'a str,
    pub pools: Vec<&'a str>,
    pub started_at: Timestamp,
    pub finished_at: Option<Timestamp>,
    #[serde(skip)]
    pub took: Interval,
}

impl<'a> RunView<'a> {
    pub fn new(run: &'a Run, now: Timestamp) -> Self {
        let (spec, status, phase) = (&run.spec, &run.status, true_phase(run, now));
        let last_alive = if phase == RunPhase::Interrupted { status.attended_at } else { None };
        Self {
            id: run.name(),
            phase,
            command: &spec.command,
            caller: &spec.caller,
            pools: spec.approval.pools.keys().map(String::as_str).collect(),
            started_at: spec.started_at,
            finished_at: status.finished_at,
            took: took(spec.started_at, last_alive.or(status.finished_at).unwrap_or(now)),
        }
    }
}

impl List {
    pub async fn run(self, global: &Global) -> Result {
        let cluster = connect(&global.site()?).await?;
        let (runs, now) = (newest_first(&cluster).await?, cluster.now());
        let views: Vec<RunView> = runs.iter().map(|run| RunView::new(run, now)).collect();
        global.output.print(&views, || {
            let rows = views.iter().map(|run| {
                let age = age(Some(run.started_at), now);
                [
                    run.id.into(),
                    run.phase.to_string(),
                    age,
                    run.took.to_string(),
                    run.caller.into(),
                    run.command.into(),
                ]
            });
            fitted(table(["ID", "PHASE", "AGE", "TOOK", "CALLER", "COMMAND"], rows))
        })?;
        Ok(Exit::Done)
    }
}
