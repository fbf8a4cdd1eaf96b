use clap::Args;
use poolkeeper_ops::Change;

use super::Global;
use crate::change::{ChangeFlags, LossFlags, carry_out};
use crate::error::Result;

/// Take over the machine behind an imported node, so that removing the node destroys it
///
/// The machine is found by the Node's providerID, or by its name and address together, and is given
/// this cluster's mark. Nothing is restarted or replaced.
#[derive(Args)]
pub struct Adopt {
    /// The node
    node: String,
    /// The provider that has its machine [default: its pool's]
    #[arg(long, value_name = "NAME")]
    provider: Option<String>,
    /// The machine's ID there, where its name is not the node's
    #[arg(long)]
    id: Option<String>,
    #[command(flatten)]
    flags: ChangeFlags,
}

impl Adopt {
    pub async fn run(self, global: &Global) -> Result {
        let change = Change::Adopt { node: self.node, provider: self.provider, id: self.id };
        carry_out(global, change, &self.flags, LossFlags::default()).await
    }
}
