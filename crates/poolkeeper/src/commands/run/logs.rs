use std::collections::BTreeSet;
use std::time::Duration;

use clap::Args;
use poolkeeper_cluster::{is_live, true_phase};
use poolkeeper_model::{LogEntry, Run};

use super::{Global, Which};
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
    ///
    /// If the run's own command has died, this follows the playbooks that it left running.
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
            if output::is_unread() {
                return Ok(Exit::Done);
            }
            if !self.follow || !is_live(&run, cluster.now()) {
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
            reattach(global, &run).await?;
            output::Stream::Progress.findings(&run.status.findings).iter().for_each(output::tell);
            output::tell(format!("Run {}: {}", run.name(), true_phase(&run, cluster.now())));
        }
        Ok(Exit::Done)
    }
}

/// Shows the work that the run left behind. Acting on its result is for `apply`, which asks.
async fn reattach(global: &Global, run: &Run) -> Result<()> {
    let session = global.session().await?;
    let (snapshot, mut detached) = (&session.snapshot, BTreeSet::new());
    for machine in snapshot.machines.values() {
        let pool = snapshot.pools.get(&machine.spec.pool);
        let joiner = pool.and_then(|pool| snapshot.site.joiner_for(machine.joiner(pool)).ok());
        let is_its = machine.status.work.as_ref().is_some_and(|work| work.run == run.name());
        let handle = machine.status.handle.as_ref().filter(|_| is_its);
        detached.extend(joiner.map(|(name, _)| name).zip(handle));
    }
    let context = poolkeeper_engine::context(snapshot);
    let tell = |text: &str| output::tell(output::inert(text));
    for (joiner, handle) in &detached {
        output::tell("Its command has ended, and left a playbook running:");
        let outcomes = session.site.backends.joiners[*joiner].watch(&context, handle, &tell).await;
        let outcomes = outcomes.map_err(|failure| Error::blocked(failure.message))?;
        outcomes.iter().for_each(|line| tell(line));
    }
    if !detached.is_empty() {
        output::tell("To finish the job, run: poolkeeper apply");
    }
    Ok(())
}
