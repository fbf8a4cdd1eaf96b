use clap::Args;

use super::Global;
use super::apply::Source;
use crate::change::{LossFlags, show_plan};
use crate::error::{Exit, Result};

/// Show what `apply` would do, and change nothing
#[derive(Args)]
pub struct Plan {
    #[command(flatten)]
    source: Source,
    /// Exit 4 where there are changes
    #[arg(long)]
    exit_code: bool,
    #[command(flatten)]
    losses: LossFlags,
}

impl Plan {
    pub async fn run(self, global: &Global) -> Result {
        let (mut session, intent) = self.source.read(global).await?;
        let plan = poolkeeper_ops::Plan::make(&mut session, &self.losses.given_to(intent)).await?;
        Ok(match show_plan(&plan, &session, global.output)? {
            Exit::Done if self.exit_code && plan.has_work() => Exit::Changes,
            exit => exit,
        })
    }
}
