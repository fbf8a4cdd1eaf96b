use clap::Args;
use poolkeeper_model::MachineState;

use super::Global;
use crate::change::{ChangeFlags, Intent, LossFlags, carry_out, pools};
use crate::error::{Error, Result};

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
        let session = global.session().await?;
        let (machine, pool) = session.machine(&self.node)?;
        pools::check_active(pool)?;
        let name = machine.name();
        if machine.is_leaving() {
            return Err(Error::usage(format!(
                "{name} is being removed; to finish that, run: poolkeeper node remove {name}; to keep it, run: \
                 poolkeeper node uncordon {name}"
            )));
        }
        if session.snapshot.node_of(machine).is_none() {
            return Err(Error::usage(format!(
                "{name} has no Node to drain; see: poolkeeper node show {name}"
            )));
        }
        let intent = Intent::for_machine(machine, MachineState::Drained).accepting(self.losses);
        carry_out(session, intent, &self.flags, global.output).await
    }
}
