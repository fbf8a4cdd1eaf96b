use clap::Args;

use super::Global;
use crate::change::{ChangeFlags, LossFlags, carry_out, intents};
use crate::error::Result;

/// Give a node's place to a new machine
///
/// The new one is proven before the old one is drained, unless the pool's maxSurge is 0. A dead
/// control-plane or etcd host is removed first.
#[derive(Args)]
pub struct Replace {
    /// The node
    node: String,
    #[command(flatten)]
    flags: ChangeFlags,
    #[command(flatten)]
    losses: LossFlags,
}

impl Replace {
    pub async fn run(self, global: &Global) -> Result {
        let mut session = global.session().await?;
        let intent = intents::replace(&mut session, &self.node).await?;
        carry_out(session, intent.accepting(self.losses), &self.flags, global.output).await
    }
}
