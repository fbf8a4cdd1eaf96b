mod attend;
mod cancel;
mod list;
mod logs;
mod show;

use clap::{Args, Subcommand};
use itertools::Itertools;
use poolkeeper_cluster::Cluster;
use poolkeeper_model::Run;

use super::Global;
use crate::error::{Error, Result};

#[derive(Subcommand)]
pub enum Command {
    #[command(visible_alias = "ls")]
    List(list::List),
    Show(show::Show),
    Logs(logs::Logs),
    Cancel(cancel::Cancel),
    #[command(hide = true)]
    Attend(attend::Attend),
}

impl Command {
    pub async fn run(self, global: &Global) -> Result {
        match self {
            Self::List(command) => command.run(global).await,
            Self::Show(command) => command.run(global).await,
            Self::Logs(command) => command.run(global).await,
            Self::Cancel(command) => command.run(global).await,
            Self::Attend(command) => command.run(global).await,
        }
    }
}

#[derive(Args)]
struct Which {
    /// A run's ID, its last part, or "last"
    id: String,
}

impl Which {
    async fn find(&self, global: &Global) -> Result<(Cluster, Run)> {
        let cluster = global.cluster().await?;
        let mut runs = newest_first(&cluster).await?;
        let id = self.id.as_str();
        match id {
            "last" => runs.truncate(1),
            _ => runs.retain(|run| run.name() == id || run.name().ends_with(&format!("-{id}"))),
        }
        let problem = match runs.into_iter().at_most_one() {
            Ok(Some(run)) => return Ok((cluster, run)),
            Ok(None) => format!("there is no run {id:?}; see: poolkeeper run list"),
            Err(_) => format!("several runs end in {id:?}; give the whole ID"),
        };
        Err(Error::invalid(problem))
    }
}

async fn newest_first(cluster: &Cluster) -> Result<Vec<Run>> {
    let mut runs = cluster.records::<Run>().await?;
    runs.sort_by_key(|run| std::cmp::Reverse(run.spec.started_at));
    Ok(runs)
}
