//! Proving a node, which takes no ordinary pod until it has passed.

use std::sync::Arc;

use poolkeeper_cluster::Error;
use poolkeeper_cluster::proof::{Candidate, Expected, failure_of, remarks};
use poolkeeper_model::{Failure, Interval, Moment, Node, Reporter};
use poolkeeper_planner::transition::{Fact, Outcome};

use super::Task;
use super::node::no_node;

impl Task {
    pub(super) async fn prove(&self) -> Result<Outcome, Failure> {
        let (parts, machine) = (&self.engine.0, self.machine());
        let flavor = parts.store.read(|now| parts.backends.flavor_of(&machine, now)).await?;
        self.await_joined_node().await?;
        let expected = parts.store.read(|now| Expected::of(&machine, &self.pool, flavor, now));
        let uid = self.node().ok_or_else(no_node)?.uid.clone();
        let checks = parts.prover.prove(self, &expected).await?;
        failure_of(&checks).map_or(Ok(()), Err)?;
        // Before it is opened, so that no pod lands on a node that DNS or an inventory lacks.
        if machine.is_newcomer() {
            self.run_scripts(Moment::NodeAdded, None).await?;
        }

        let node = self.node().filter(|node| node.uid == uid).ok_or_else(no_node)?;
        if let Some(carried) = &machine.status.carried
            && !carried.annotations.is_empty()
        {
            self.engine.cluster().restore_annotations(&node, &carried.annotations).await?;
        }
        let open = |node: &mut Node| {
            node.end_hold();
            node.kubelet_note = expected.kubelet.entries().join(" ");
            machine.status.carried.iter().for_each(|carried| carried.restore(node));
        };
        parts.store.edit_node(&node, open).await?;
        Ok(Outcome::Proven { node_uid: uid, remarks: remarks(&checks) })
    }

    /// Only after its join is the kubelet's unit as its joiner leaves it.
    pub(super) async fn configure_held_node(&self) -> Result<(), Failure> {
        let (machine, settings) = (self.machine(), &self.pool.spec.kubelet);
        if self.node().is_some_and(|node| machine.has_lost_settings(&node)) {
            // Without them it could not pass, and so could never be given others.
            self.configure_kubelet(&machine.status.kubelet).await?;
        }
        if machine.has_settings(settings) {
            return Ok(());
        }
        self.await_joined_node().await?;
        if machine
            .takes_settings_at_once(&self.pool, self.node().is_some_and(|node| node.is_unproven()))
        {
            self.record(Fact::Configuring).await?;
            self.configure_kubelet(settings).await?;
            self.record(Fact::Configured(settings.clone().into())).await?;
        }
        Ok(())
    }

    async fn await_joined_node(&self) -> Result<(), Failure> {
        let (limit, advice) =
            (self.engine.0.prover.settings.timeout, "on the host, see: journalctl -u kubelet");
        self.await_registration(limit, "waiting for its Node", advice).await
    }

    pub(super) async fn await_registration(
        &self,
        limit: Interval,
        waiting: &str,
        advice: &str,
    ) -> Result<(), Failure> {
        let machine = self.machine();
        if self.node().is_none() {
            self.progress(waiting);
        }
        let registered = self.engine.store().wait_for(|now| now.node_of(&machine).map(drop));
        let late =
            |_| Failure::refused(format!("its Node did not register within {limit}; {advice}"));
        tokio::time::timeout(limit.0, registered).await.map_err(late)
    }

    pub(super) async fn remove_probes(&self) -> Result<(), Error> {
        let Some(node) = self.node() else { return Ok(()) };
        self.engine.cluster().remove_probes(&self.engine.0.prover.settings, Some(&node.uid)).await
    }
}

impl Candidate for Task {
    /// Labelled first, so that the right DaemonSets come once it is held. A hold that someone has
    /// lifted, as a GPU driver's manager does when it ends, is put back.
    async fn node(&self) -> Result<Arc<Node>, Failure> {
        let relabel = self.label().await?;
        if !relabel.remove_labels.is_empty() || !relabel.remove_taints.is_empty() {
            self.record(Fact::Relabelled(relabel)).await?;
        }
        if Task::node(self).is_some_and(|node| node.needs_hold()) {
            self.edit_node(Node::hold).await?;
        }
        Task::node(self).ok_or_else(no_node)
    }

    async fn changed(&self, seen: &Arc<Node>) {
        let is_seen = |node: &Arc<Node>| Arc::ptr_eq(node, seen);
        let store = self.engine.store();
        store.wait_for(|now| (!now.nodes.get(&seen.name).is_some_and(is_seen)).then_some(())).await;
    }

    fn waiting(&self, what_for: &str) {
        self.progress(what_for);
    }

    fn is_awaited(&self) -> bool {
        true
    }
}
