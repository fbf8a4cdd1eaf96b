//! The steps that change a Node that stays: its labels and its cordon.

use poolkeeper_model::{Effect, Failure, Node};
use poolkeeper_planner::Relabel;
use poolkeeper_planner::transition::Fact;

use super::Task;

pub(super) fn no_node() -> Failure {
    Failure::try_later("its Node has gone")
}

impl Task {
    pub(super) async fn label(&self) -> Result<Relabel, Failure> {
        let node = self.node().ok_or_else(no_node)?;
        let relabel = Relabel::between(&self.machine(), &self.pool, &node);
        for taint in relabel.set_taints.iter().filter(|taint| taint.effect == Effect::NoExecute) {
            self.drainer(self.accepted().await?).allow_taint(taint, self).await?;
        }
        if let Some((pool_labels, joiner)) =
            relabel.pool_labels(&self.pool).zip(self.chosen_joiner())
        {
            joiner.set_pool_labels(&pool_labels).await?;
        }
        if !relabel.is_empty() {
            let mut owned = self.machine().status.owned.clone();
            relabel.claim(&mut owned);
            if owned != self.machine().status.owned {
                self.record(Fact::Relabelling(relabel.clone())).await?;
            }
            self.engine.store().edit_node(&node, |node| relabel.apply(node)).await?;
        }
        Ok(relabel)
    }

    pub(super) async fn edit_node(&self, edit: impl Fn(&mut Node)) -> Result<(), Failure> {
        let node = self.node().ok_or_else(no_node)?;
        Ok(self.engine.store().edit_node(&node, edit).await?)
    }

    /// Undoes all that a drain did but its evictions, also for one that was killed.
    pub(super) async fn uncordon(&self) -> Result<(), Failure> {
        self.end_surges().await?;
        self.engine.cluster().keep_replicas(&self.step.machine).await?;
        self.edit_node(|node| {
            node.unschedulable = false;
            node.rejoin_load_balancers();
        })
        .await
    }

    /// Takes poolkeeper's own labels off, so that nothing records the Node again. The others stay,
    /// since workloads may select on them.
    pub(super) async fn release(&self) -> Result<(), Failure> {
        let store = self.engine.store();
        if self.machine().status.owns_cordon() {
            store.cluster().keep_replicas(&self.step.machine).await?;
        }
        if let Some(node) = self.node() {
            store.edit_node(&node, Node::disown).await?;
        }
        Ok(store.remove(&*self.machine()).await?)
    }
}
