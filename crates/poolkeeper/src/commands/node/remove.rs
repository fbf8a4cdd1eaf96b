use clap::Args;
use poolkeeper_ops::Change;

use super::Global;
use crate::change::{ChangeFlags, LossFlags, carry_out};
use crate::error::Result;

/// Drain and remove one node, and make its pool smaller by one
///
/// A machine that poolkeeper made is destroyed. So is one that it adopted. Any other is unjoined,
/// and keeps running.
#[derive(Args)]
pub struct Remove {
    /// The node
    node: String,
    /// Accept an even number of control-plane or etcd hosts
    #[arg(long)]
    allow_even: bool,
    #[command(flatten)]
    flags: ChangeFlags,
    #[command(flatten)]
    losses: LossFlags,
}

impl Remove {
    pub async fn run(self, global: &Global) -> Result {
        let change = Change::Remove { node: self.node, allow_even: self.allow_even };
        carry_out(global, change, &self.flags, self.losses).await
    }
}
