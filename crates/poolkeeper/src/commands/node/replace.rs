use clap::Args;
use poolkeeper_ops::Change;

use super::Global;
use crate::change::{ChangeFlags, LossFlags, carry_out};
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
        carry_out(global, Change::Replace { node: self.node }, &self.flags, self.losses).await
    }
}
