use std::time::Duration;

use clap::Args;
use poolkeeper_cluster::is_attended;
use poolkeeper_model::{LogEntry, Run};

use super::{Global, Which, true_phase};
use crate::error::{Error, Exit, Result};
use crate::output::{self, Format, progress};

/// The engine writes a run's log once a second.
const POLL_EVERY: Duration = Duration::from_millis(500);

/// Print a run's log
#[derive(Args)]
pub struct Logs {
    #[command(flatten)]
    which: Which,
    /// Keep printing until the run ends; as JSON or YAML, print all at the end
    #[arg(long, short)]
    follow: bool,
}

impl Logs {
    pub async fn run(self, global: &Global) -> Result {
        let (cluster, mut run) = self.which.find(global).await?;
        let mut entries: Vec<LogEntry> = Vec::new();
        loop {
            let known = entries.last().map_or(0, |entry| entry.number);
            let new: Vec<&LogEntry> =
                run.status.log.iter().filter(|entry| entry.number > known).collect();
            if let Some(missed @ 1..) = new.first().map(|first| first.number - known - 1) {
                output::tell(format!("({missed} earlier lines are no longer kept)"));
            }
            let width = run.status.log.iter().map(|entry| entry.machine.len()).max().unwrap_or(0);
            for entry in new.iter().filter(|_| global.output == Format::Table) {
                output::show(format!("{:.0}  {}", entry.at, progress::line(entry, width)));
            }
            entries.extend(new.into_iter().cloned());
            if !self.follow || !is_attended(&run, cluster.now()) {
                break;
            }
            tokio::time::sleep(POLL_EVERY).await;
            let newest = cluster.record::<Run>(run.name()).await?;
            run = newest.ok_or_else(|| {
                Error::failed(format!("the record of run {} was deleted", run.name()))
            })?;
        }
        global.output.print(&entries, String::new)?;
        if self.follow {
            output::Stream::Progress.findings(&run.status.findings).iter().for_each(output::tell);
            output::tell(format!("Run {}: {}", run.name(), true_phase(&run, cluster.now())));
        }
        Ok(Exit::Done)
    }
}
