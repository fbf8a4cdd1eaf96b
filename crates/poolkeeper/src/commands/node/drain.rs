use clap::Args;
use poolkeeper_ops::Change;

use super::Global;
use crate::change::{ChangeFlags, LossFlags, carry_out};
use crate::error::Result;

/// Cordon a node and move its pods off, within their budgets
///
/// The node stays in its pool, and stays drained until `poolkeeper node uncordon`. A drain that is blocked
/// names each pod and its budget, and exits 3.
#[derive(Args)]
pub struct Drain {
    /// The node
    node: String,
    #[command(flatten)]
    flags: ChangeFlags,
    #[command(flatten)]
    losses: LossFlags,
}

impl Drain {
    pub async fn run(self, global: &Global) -> Result {
        carry_out(global, Change::Drain { node: self.node }, &self.flags, self.losses).await
    }
}
