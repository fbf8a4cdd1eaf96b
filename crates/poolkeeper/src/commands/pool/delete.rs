use clap::Args;

use super::Global;
use crate::change::{ChangeFlags, LossFlags, carry_out, intents};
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
        let intent = intents::delete(&session, &self.name)?.accepting(self.losses);
        carry_out(session, intent, &self.flags, global.output).await
    }
}
