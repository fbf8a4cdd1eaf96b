use clap::Args;
use poolkeeper_cluster::RunView;

use super::{Global, newest_first};
use crate::error::Result;
use crate::output::age;
use crate::output::table::{fitted, table};

/// List the recent runs, newest first
#[derive(Args)]
pub struct List {}

impl List {
    pub async fn run(self, global: &Global) -> Result {
        let cluster = global.cluster().await?;
        let (runs, now) = (newest_first(&cluster).await?, cluster.now());
        let views: Vec<RunView> = runs.iter().map(|run| RunView::new(run, now)).collect();
        global.output.print(&views, || {
            let rows = views.iter().map(|run| {
                let (age, took) = (age(Some(run.started_at), now), run.took.to_string());
                [run.id, &run.phase.to_string(), &age, &took, run.caller, run.command]
                    .map(str::to_owned)
            });
            fitted(table(["ID", "PHASE", "AGE", "TOOK", "CALLER", "COMMAND"], rows))
        })
    }
}
