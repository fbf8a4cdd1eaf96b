//! Steps whose target is a pool or the cluster.

use poolkeeper_cluster::Error;
use poolkeeper_model::{Lifecycle, WideStep};

use crate::Engine;

impl Engine {
    /// The loop waits for it, so none is ever in flight while the next round is planned.
    pub(crate) async fn perform_wide(&self, step: &WideStep) -> Result<(), Error> {
        match step {
            WideStep::DeletePool(name) => {
                let pool = self.store().read(|snapshot| snapshot.pools.get(name).cloned());
                // The deletion may have been taken back since the check.
                match pool.filter(|pool| pool.spec.lifecycle != Lifecycle::Active) {
                    Some(pool) => self.store().remove(&*pool).await,
                    None => Ok(()),
                }
            }
        }
    }
}
