//! The commands that steer a roll which has begun.

use clap::Args;
use poolkeeper_model::Steering;

use super::Global;
use crate::change::{ChangeFlags, LossFlags, carry_out, intents};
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
        let session = global.session().await?;
        let intent = intents::steer(&session, &self.name, steering)?.accepting(self.losses);
        carry_out(session, intent, &self.flags, global.output).await
    }
}
