//! The steps that work on a Node that stays: labels, cordon and proof.

use std::sync::Arc;

use poolkeeper_cluster::Error;
use poolkeeper_cluster::proof::{Check, Expected, examine};
use poolkeeper_model::{Effect, Failure, Node, Reporter, keys};
use poolkeeper_planner::Relabel;
use poolkeeper_planner::transition::Outcome;
use tokio::time::{Instant, timeout_at};

use super::Task;

fn no_node() -> Failure {
    Failure::try_later("its Node has gone")
}

impl Task {
    pub(super) async fn label(&self) -> Result<Relabel, Failure> {
        let node = self.node().ok_or_else(no_node)?;
        let relabel = Relabel::between(&self.machine(), &self.pool, &node);
        for taint in relabel.set_taints.iter().filter(|taint| taint.effect == Effect::NoExecute) {
            self.drainer(self.accepted().await?).allow_taint(taint, self).await?;
        }
        if let Some((dressing, joiner)) = relabel.dressing(&self.pool).zip(self.chosen_joiner()) {
            joiner.dress(&dressing).await?;
        }
        if !relabel.is_empty() {
            let mut owned = self.machine().status.owned.clone();
            relabel.claim(&mut owned);
            if owned != self.machine().status.owned {
                self.amend(|machine| relabel.claim(&mut machine.status.owned)).await?;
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

    /// Waits for the Node, holds it to its pool and flavor, runs a pod on it, and only then lifts
    /// the start-up taint.
    pub(super) async fn prove(&self, resumed: bool) -> Result<Outcome, Failure> {
        let (parts, machine) = (&self.engine.0, self.machine());
        let deadline = Instant::now() + parts.proof.timeout.0;
        let resources = parts.store.read(|now| parts.backends.flavor_of(&machine, now)).await?;
        let expected = Expected::of(&machine, &self.pool, resources);
        let unregistered = || {
            Failure::refused(format!(
                "its Node did not register within {}; on the host, see: journalctl -u kubelet",
                parts.proof.timeout
            ))
        };

        let mut seen: Option<Arc<Node>> = None;
        let node = loop {
            if self.node().is_none() {
                self.progress("waiting for its Node");
            }
            let changed = parts.store.wait_for(|snapshot| {
                let node =
                    snapshot.nodes.get(machine.name()).filter(|node| machine.is_behind(node));
                node.filter(|node| seen.as_ref().is_none_or(|seen| !Arc::ptr_eq(seen, node)))
                    .cloned()
            });
            let overdue = timeout_at(deadline, changed).await.is_err();
            self.node().ok_or_else(unregistered)?;
            let relabel = self.label().await?;
            if !relabel.remove_labels.is_empty() || !relabel.remove_taints.is_empty() {
                self.amend(|machine| relabel.disclaim(&mut machine.status.owned)).await?;
            }
            let node = self.node().ok_or_else(no_node)?;
            let failed: Vec<Check> =
                examine(&node, &expected).into_iter().filter(|c| !c.passed).collect();
            match failed.first() {
                None => break node,
                Some(_) if overdue || failed.iter().any(|check| check.settled) => {
                    let details: Vec<&str> =
                        failed.iter().map(|check| check.detail.as_str()).collect();
                    return Err(Failure::refused(details.join("; ")));
                }
                Some(check) if check.name == "ready" => self.progress("waiting for Ready"),
                Some(check) => self.progress(&format!("waiting: {}", check.detail)),
            }
            seen = Some(node);
        };

        if resumed {
            self.remove_probes().await?;
        }
        let queued = Instant::now();
        let _turn = parts.probes.acquire().await;
        self.progress("running a probe pod");
        let deadline = deadline + queued.elapsed();
        self.engine.cluster().probe(&node, &expected.taints, &parts.proof, deadline).await?;
        let open = |node: &mut Node| {
            node.taints.retain(|taint| taint.key != keys::UNPROVEN);
            machine.status.carried.iter().for_each(|carried| carried.restore(node));
        };
        parts.store.edit_node(&node, open).await?;
        Ok(Outcome::Proven { node_uid: node.uid.clone() })
    }

    pub(super) async fn remove_probes(&self) -> Result<(), Error> {
        match self.node() {
            Some(node) => {
                self.engine.cluster().remove_probes(&self.engine.0.proof, Some(&node)).await
            }
            None => Ok(()),
        }
    }

    /// Takes poolkeeper's own labels off, so that nothing records the Node again. The others stay,
    /// since workloads may select on them.
    pub(super) async fn release(&self) -> Result<(), Failure> {
        let store = self.engine.store();
        if self.machine().status.cordoned {
            store.cluster().keep_replicas(&self.step.machine).await?;
        }
        if let Some(node) = self.node() {
            store.edit_node(&node, Node::disown).await?;
        }
        Ok(store.remove(&*self.machine()).await?)
    }
}
