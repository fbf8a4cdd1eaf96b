//! A NoExecute taint is a drain that asks no budget, so it is held to the same rules beforehand.

use poolkeeper_model::{Failure, Finding, FindingKind, Reporter, Taint};

use super::Drain;
use super::filter::{Fate, Filter};
use crate::budgets::Budget;
use crate::managers::evident_cover;

impl Drain<'_> {
    /// Blocks if the pods that this taint would evict have a budget, or something to lose.
    pub async fn allow_taint(&self, taint: &Taint, reporter: &dyn Reporter) -> Result<(), Failure> {
        let cluster = self.store.cluster();
        let (mut pods, budgets) = tokio::try_join!(self.live_pods(), cluster.list_all::<Budget>())?;
        pods.retain(|pod| !pod.tolerates_for_good(taint) && !pod.is_finished());
        let mut filter = Filter::default();
        filter.look_up(cluster, pods.iter()).await?;

        let (node, mut findings, mut evicted) = (self.watched_node(), Vec::new(), Vec::new());
        for pod in &pods {
            let fate = filter.fate(pod, node.as_deref(), cluster.now(), &self.accepted);
            if matches!(fate, Fate::Stay | Fate::Await) {
                continue;
            }
            evicted.push(pod);
            findings.extend(filter.objections(pod, node.as_deref(), &self.accepted));
            let covering: Vec<&Budget> =
                budgets.iter().filter(|budget| budget.covers(pod)).collect();
            let cover = evident_cover(&covering, pod);
            if !covering.is_empty() && !cover.stance(&self.accepted).breaks() {
                let loss = cover.breaking();
                let text = format!(
                    "the taint would evict it without asking its budget {}; first run `poolkeeper \
                     node drain {}`",
                    cover.names, self.node,
                );
                let finding =
                    Finding::blocker(FindingKind::BudgetBlocks, pod.metadata.full_name(), text);
                findings.push(Finding { loss, ..finding }.offering_its_loss());
            }
        }
        if findings.is_empty() {
            return self.record_host_data(&evicted, reporter).await;
        }
        let message = format!("the taint {taint} would evict {}", super::some_objects(&findings));
        Err(Failure { message, ..super::blocked(findings) })
    }
}
