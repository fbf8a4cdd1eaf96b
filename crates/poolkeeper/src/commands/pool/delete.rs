use clap::Args;
use poolkeeper_ops::Change;

use super::Global;
use crate::change::{ChangeFlags, LossFlags, carry_out};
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
        carry_out(global, Change::Delete { pool: self.name }, &self.flags, self.losses).await
    }
}
