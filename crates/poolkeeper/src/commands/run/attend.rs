use clap::Args;
use poolkeeper_ops::{Plan, Session, connect};

use super::Global;
use crate::change::attend;
use crate::error::Result;

/// See a run through in the background, for --detach
#[derive(Args)]
pub struct Attend {
    id: String,
}

impl Attend {
    pub async fn run(self, global: &Global) -> Result {
        // Leave the terminal's session, so that closing it sends us no hang-up.
        _ = nix::unistd::setsid();
        let site = global.site()?;
        let cluster = connect(&site).await?;
        cluster.attend_run(&self.id).await?;
        let snapshot = poolkeeper_model::Snapshot { site: site.offers(), ..Default::default() };
        attend(&Session { site, cluster, snapshot }, &self.id, &Plan::default(), global.output)
            .await
    }
}
