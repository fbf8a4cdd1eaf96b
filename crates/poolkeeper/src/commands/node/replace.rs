use clap::Args;

use super::Global;
use crate::change::{ChangeFlags, Intent, LossFlags, carry_out, pools};
use crate::error::{Error, Result};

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
        let (machine, pool) = session.machine(&self.node)?;
        if machine.is_leaving() && !machine.spec.replace {
            return Err(Error::usage(format!(
                "{0} is being removed; to finish that, run: poolkeeper node remove {0}",
                self.node
            )));
        }
        let pool = pools::replaceable(&session.snapshot, pool)?;
        let provider = session.snapshot.site.provider_for(pool.spec.provider.as_deref());
        let provider = provider.map(|(name, _)| name.to_owned()).map_err(Error::usage)?;
        session.observe([provider].into()).await;
        let intent = Intent { replaced: vec![(self.node, None)], ..Intent::for_pool(pool) };
        carry_out(session, intent.accepting(self.losses), &self.flags, global.output).await
    }
}
