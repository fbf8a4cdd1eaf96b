use clap::Args;
use poolkeeper_ops::Change;

use super::Global;
use crate::change::{ChangeFlags, LossFlags, carry_out};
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
        let change = Change::Release { pool: self.name };
        carry_out(global, change, &self.flags, LossFlags::default()).await
    }
}
