//! The steps that take a host out of the cluster for a rebuild. Those of any join bring it back.
//!
//! They differ from a removal's in that the host must answer, may have been wiped, and stays in its
//! joiner's inventory. Each examines the host afresh, as any time may have passed since the last.

use poolkeeper_model::{Carried, Failure, HostAction, Presence, Reporter, keys};
use poolkeeper_planner::transition::Outcome;

use super::Task;
use super::repair::Examined;
use super::withdraw::Leaver;

impl Examined<'_> {
    fn leaver(&self) -> Leaver<'_> {
        Leaver {
            diagnostics: &self.diagnostics,
            report: Some(&self.report),
            addresses: self.former.clone(),
        }
    }

    /// A wiped host runs no pod, and has no kubelet to confirm an eviction.
    fn may_run_pods(&self) -> bool {
        self.node.is_some() && self.report.is_set_up
    }
}

impl Task {
    /// A host that the control plane cannot spare is not worth cordoning or draining.
    async fn examine_spare_host(&self) -> Result<Examined<'_>, Failure> {
        let host = self.examine_host(false).await?;
        if self.machine().spec.role.holds_quorum() {
            self.check_withdrawal(&host.leaver()).await?;
        }
        Ok(host)
    }

    pub(super) async fn prepare_rebuild(&self) -> Result<Outcome, Failure> {
        let Examined { node, report, diagnosis, .. } = self.examine_spare_host().await?;
        let Some(mut node) = node else { return Ok(Outcome::ReadyToRebuild(Box::default())) };
        let annotations = self.engine.cluster().lasting_annotations(&node).await?;
        node.rejoin_load_balancers();
        node.taints.retain(|taint| keys::reserved_taint(&taint.key).is_none());
        let address = diagnosis.moved.map(|(_, new)| new).or(node.address);
        Ok(Outcome::ReadyToRebuild(Box::new(Carried {
            labels: node.labels,
            taints: node.taints,
            annotations,
            version: node.version,
            address: address.filter(|address| report.addresses.contains(address)),
        })))
    }

    pub(super) async fn drain_for_rebuild(&self) -> Result<(), Failure> {
        let host = self.examine_spare_host().await?;
        let drain = self.drainer(self.accepted().await?);
        if let Some(node) = host.node.as_ref().filter(|_| host.may_run_pods()) {
            self.await_turn(&drain).await?;
            // No Cordon is planned for a Node that the record does not know as its own.
            self.engine.store().edit_node(node, |node| node.unschedulable = true).await?;
            drain.run(self).await?;
        }
        drain.allow_ending().await
    }

    /// Sends the machine back to be drained if it no longer is.
    async fn examine_drained_host(&self, untouched: bool) -> Result<Examined<'_>, Failure> {
        let host = self.examine_host(false).await?;
        let drain = self.drainer(self.accepted().await?);
        if host.may_run_pods() {
            self.heed_objection(&drain, untouched).await?;
        }
        drain.allow_ending().await?;
        Ok(host)
    }

    pub(super) async fn withdraw_for_rebuild(&self) -> Result<(), Failure> {
        let host = self.examine_drained_host(false).await?;
        let leaver = host.leaver();
        self.take_out(&leaver, &self.check_withdrawal(&leaver).await?).await
    }

    pub(super) async fn reset(&self, first: bool) -> Result<Outcome, Failure> {
        let (machine, store) = (self.machine(), self.engine.store());
        let host = self.examine_drained_host(first).await?;
        self.follow_host(&host).await?;
        self.progress("resetting the host");
        let reset = HostAction::Reset { holds_quorum: machine.spec.role.holds_quorum() };
        host.diagnostics.host_ops.perform(&host.report, reset).await?;
        if let Some(node) = &host.node {
            store.delete_node(node).await?;
        }
        store.cluster().forget_daemon_pods(machine.name()).await?;
        store.cluster().keep_replicas(machine.name()).await?;
        let id = machine.status.provider_id.as_ref().filter(|_| !machine.spec.external);
        let lost_its_mark = match id {
            Some(id) if self.provider()?.traits().keeps_hosts => {
                self.inspect(id).await? == Presence::Absent
            }
            _ => false,
        };
        Ok(Outcome::Cleared { lost_its_mark })
    }
}
