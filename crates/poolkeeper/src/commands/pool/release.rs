use clap::Args;
use poolkeeper_model::Lifecycle;

use super::Global;
use crate::change::{ChangeFlags, Intent, carry_out};
use crate::error::Result;

/// Stop managing a pool, and leave its machines and nodes running
#[derive(Args)]
pub struct Release {
    /// The pool
    name: String,
    #[command(flatten)]
    flags: ChangeFlags,
}

impl Release {
    pub async fn run(self, global: &Global) -> Result {
        let session = global.session().await?;
        let mut pool = session.pool(&self.name)?.clone();
        pool.spec.lifecycle = Lifecycle::Releasing;
        carry_out(session, Intent::for_pool(pool), &self.flags, global.output).await
    }
}
