//! The commands that steer a roll which has begun.

use clap::Args;
use poolkeeper_model::Steering;
use poolkeeper_ops::Change;

use super::Global;
use crate::change::{ChangeFlags, LossFlags, carry_out};
use crate::error::Result;

#[derive(Args)]
pub struct Steer {
    /// The pool
    name: String,
    #[command(flatten)]
    flags: ChangeFlags,
    #[command(flatten)]
    losses: LossFlags,
}

impl Steer {
    pub async fn run(self, global: &Global, steering: Steering) -> Result {
        let change = Change::Steer { pool: self.name, steering };
        carry_out(global, change, &self.flags, self.losses).await
    }
}
