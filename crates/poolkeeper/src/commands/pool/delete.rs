use clap::Args;
use poolkeeper_model::Lifecycle;

use super::Global;
use crate::change::{ChangeFlags, Intent, LossFlags, carry_out, pools};
use crate::error::Result;

/// Drain and remove all of a pool's nodes, and then the pool
///
/// Machines that poolkeeper made are destroyed. Imported ones are unjoined, and keep running.
#[derive(Args)]
pub struct Delete {
    /// The pool
    name: String,
    #[command(flatten)]
    flags: ChangeFlags,
    #[command(flatten)]
    losses: LossFlags,
}

impl Delete {
    pub async fn run(self, global: &Global) -> Result {
        let session = global.session().await?;
        let mut pool = session.pool(&self.name)?.clone();
        pool.spec.lifecycle = Lifecycle::Deleting;
        pools::check(pool.problems())?;
        carry_out(
            session,
            Intent::for_pool(pool).accepting(self.losses),
            &self.flags,
            global.output,
        )
        .await
    }
}
