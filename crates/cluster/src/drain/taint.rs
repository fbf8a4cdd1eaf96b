//! A NoExecute taint is a drain that asks no budget, so it is held to the same rules beforehand.

use poolkeeper_model::{Failure, Finding, FindingKind, Taint, names};

use super::Drain;
use super::filter::{Fate, Filter};
use crate::budgets::Budget;
use crate::watch::Kind;

impl Drain<'_> {
    /// Blocks if the pods that this taint would throw off have a budget, or something to lose.
    pub async fn allow_taint(&self, taint: &Taint) -> Result<(), Failure> {
        let cluster = self.store.cluster();
        let (mut pods, budgets) =
            tokio::try_join!(self.live_pods(), cluster.list::<Budget>(Budget::PATH, ""))?;
        pods.retain(|pod| !pod.tolerates_for_good(taint) && !pod.is_finished());
        let mut filter = Filter::new(self.losses);
        filter.look_up_daemon_sets(cluster, pods.iter()).await?;

        let (node, mut findings) = (self.watched_node(), Vec::new());
        for pod in &pods {
            match filter.fate(pod, node.as_deref(), cluster.now()) {
                Fate::Stay | Fate::Await => continue,
                Fate::Refuse(losses) => findings.extend(losses),
                Fate::Evict => {}
            }
            let budget = budgets.iter().find(|budget| budget.covers(pod));
            if let Some(budget) = budget.filter(|_| !self.losses.ignore_budgets) {
                let text = format!(
                    "the taint would evict it without asking its budget {}; first run `poolkeeper \
                     node drain {}`, or pass --ignore-budgets",
                    budget.metadata.full_name(),
                    self.node
                );
                findings.push(Finding::blocker(
                    FindingKind::BudgetBlocks,
                    pod.metadata.full_name(),
                    text,
                ));
            }
        }
        if findings.is_empty() {
            return Ok(());
        }
        let mut objects: Vec<&str> = findings.iter().map(|it| it.object.as_str()).collect();
        objects.dedup();
        let message = format!("the taint {taint} would evict {}", names::some_of(&objects, 3));
        Err(Failure { message, ..super::blocked(findings) })
    }
}
