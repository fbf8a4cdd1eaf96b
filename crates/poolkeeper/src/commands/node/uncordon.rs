use clap::Args;
use poolkeeper_ops::Change;

use super::Global;
use crate::change::{ChangeFlags, LossFlags, carry_out};
use crate::error::Result;

/// Let a node take pods again
///
/// This also takes back a removal that has not got past its drain, and raises the pool's size to match.
#[derive(Args)]
pub struct Uncordon {
    /// The node
    node: String,
    #[command(flatten)]
    flags: ChangeFlags,
}

impl Uncordon {
    pub async fn run(self, global: &Global) -> Result {
        let change = Change::Uncordon { node: self.node };
        carry_out(global, change, &self.flags, LossFlags::default()).await
    }
}
