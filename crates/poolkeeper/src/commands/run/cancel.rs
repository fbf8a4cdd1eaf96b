use clap::Args;
use poolkeeper_cluster::RunView;
use poolkeeper_model::RunPhase;

use super::{Global, Which};
use crate::change::{Consent, confirm};
use crate::error::Result;
use crate::output;

/// Withdraw a run's approval, so that none of its steps starts any more
///
/// A drain or proof stops at once; a create, join or destroy that is under way is finished. What the run
/// asked for stays recorded: change that too, or the next `apply` will offer it again.
#[derive(Args)]
pub struct Cancel {
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    consent: Consent,
}

impl Cancel {
    pub async fn run(self, global: &Global) -> Result {
        let (cluster, mut run) = self.which.find(global).await?;
        let was_open = run.is_open();
        if was_open {
            let command = output::inert(&run.spec.command);
            output::tell(format!("Plan: cancel run {} ({command}).", run.name()));
            if !self.consent.dry_run {
                confirm(self.consent)?;
                run = cluster.cancel_run(&run).await?;
            }
        }
        let view = RunView::new(&run, cluster.now());
        global.output.print(&view, || match run.status.phase {
            RunPhase::Cancelled if was_open => format!(
                "Cancelled run {}. What it asked for is still recorded; to see what is left, run: poolkeeper plan",
                view.id
            ),
            _ if run.is_open() => "Nothing was changed.".into(),
            phase => format!("Run {} has ended already: {phase}.", view.id),
        })
    }
}
