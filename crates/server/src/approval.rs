//! Keeping a change that nobody saw planned from approving other work.

use poolkeeper_cluster::is_in_hand;
use poolkeeper_model::{NodePool, Snapshot};
use poolkeeper_planner::Roll;

use crate::Refusal;

/// For a caller who has seen no plan, since any change carries out all that the pool asks for.
pub(crate) fn check_nothing_waits(
    snapshot: &Snapshot,
    pool: &NodePool,
    sets_size: bool,
) -> Result<(), Refusal> {
    let is_awaited = pool.status.conditions.iter().any(|it| it.reason == "AwaitingApproval");
    let is_idle = |roll: Roll| {
        roll.soak_began().is_none() && (is_awaited || !is_in_hand(snapshot, pool.name()))
    };
    match Roll::in_pool(snapshot, pool).is_some_and(is_idle) || (is_awaited && !sets_size) {
        true => Err(Refusal::conflict(format!(
            "the pool {0} has work that waits for approval, which this change would begin; use the \
             dashboard, or run: poolkeeper apply --pool {0}",
            pool.name()
        ))),
        false => Ok(()),
    }
}
