use clap::Args;
use poolkeeper_ops::Change;

use super::Global;
use crate::change::{ChangeFlags, LossFlags, carry_out};
use crate::error::Result;

/// Cordon nodes and move their pods off, within their budgets
///
/// A node stays in its pool, and stays drained until `poolkeeper node uncordon`. A drain that is blocked
/// names each pod and its budget, and exits 3.
#[derive(Args)]
pub struct Drain {
    /// The nodes
    #[arg(value_name = "NODE", required = true)]
    nodes: Vec<String>,
    /// Why, for whoever lists the nodes meanwhile
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    flags: ChangeFlags,
    #[command(flatten)]
    losses: LossFlags,
}

impl Drain {
    pub async fn run(self, global: &Global) -> Result {
        carry_out(
            global,
            Change::Drain { nodes: self.nodes, reason: self.reason },
            &self.flags,
            self.losses,
        )
        .await
    }
}
