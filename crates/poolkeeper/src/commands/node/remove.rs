use clap::Args;
use poolkeeper_model::MachineState;

use super::Global;
use crate::change::{ChangeFlags, Intent, LossFlags, carry_out, pools};
use crate::error::{Error, Result};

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
        let session = global.session().await?;
        let (machine, pool) = session.machine(&self.node)?;
        let mut intent = Intent::for_machine(machine, MachineState::Removed).accepting(self.losses);
        let staying = session.snapshot.staying(pool.name());
        let wanted = pool.wanted_size(staying);
        // A pool that is over its size already loses this node as one of its surplus.
        if !machine.is_leaving() && wanted >= staying {
            if pool.spec.min_size.is_some_and(|least| wanted <= least) {
                return Err(Error::usage(format!(
                    "the pool {0} is at its minSize of {wanted}; first run `poolkeeper pool scale {0} {1}`, \
                     or lower it with `poolkeeper pool update {0} --min {2}`",
                    pool.name(),
                    wanted + 1,
                    wanted - 1
                )));
            }
            let mut pool = pool.clone();
            pool.spec.size = Some(wanted - 1);
            pools::set_evenness(&session.snapshot, &mut pool, self.allow_even);
            pools::check(pool.problems())?;
            intent.pools.push(pool);
        }
        carry_out(session, intent, &self.flags, global.output).await
    }
}
