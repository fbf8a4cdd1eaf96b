use clap::Args;
use poolkeeper_model::MachineState;

use super::Global;
use crate::change::{ChangeFlags, Intent, carry_out, pools};
use crate::error::{Error, Result};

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
        let session = global.session().await?;
        let (machine, pool) = session.machine(&self.node)?;
        pools::check_active(pool)?;
        if !machine.can_be_kept() {
            let finish = if machine.is_rebuilding() { "rejoin" } else { "remove" };
            return Err(Error::usage(format!(
                "{0} has begun to leave the cluster and cannot be kept; to finish, run: poolkeeper node {finish} {0}",
                machine.name()
            )));
        }
        let mut intent = Intent::for_machine(machine, MachineState::Active);
        if machine.is_leaving() {
            let mut pool = pool.clone();
            let staying = session.snapshot.staying(pool.name()) + 1;
            pool.spec.size = pool.spec.size.map(|size| size.max(staying));
            pools::check(pool.problems())?;
            intent.pools.push(pool);
        }
        carry_out(session, intent, &self.flags, global.output).await
    }
}
