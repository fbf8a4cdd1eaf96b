//! Work on a host in place. The host notes what it has finished, so each step can be repeated.

use std::sync::Arc;
use std::time::Duration;

use poolkeeper_model::{
    Etcd, EtcdHazard, Failure, HostAction, HostOperations, Joiner, MachineState, Maintenance, Node,
    NodeHost, Reboot, Reporter, Role, Snapshot, UpgradeRequest, Upgrader, Version, WorkLeft,
};
use poolkeeper_planner::health::renewals;
use poolkeeper_planner::transition::{Fact, Outcome};

use super::Task;
use super::node::no_node;
use super::quorum::persist;
use crate::{Diagnostics, host_of};

/// The host before this one may only just have come back.
const BEFORE_A_RESTART: Duration = Duration::from_mins(1);
const NOTICEABLE: Duration = Duration::from_secs(10);

fn upgrader_of(joiner: &Option<Arc<dyn Joiner>>) -> Result<&dyn Upgrader, Failure> {
    let upgrader = joiner.as_ref().and_then(|joiner| joiner.upgrader());
    upgrader.ok_or_else(|| Failure::blocked("its joiner does not upgrade nodes in place"))
}

impl Task {
    fn asked(&self) -> Result<Box<Maintenance>, Failure> {
        let asked = self.machine().spec.maintenance.clone().map(Box::new);
        asked.ok_or_else(|| Failure::try_later("its record no longer asks for that"))
    }

    fn host_ops(&self) -> Result<&dyn HostOperations, Failure> {
        Ok(Diagnostics::new(&self.engine.0.backends, None, Vec::new())?.host_ops)
    }

    async fn node_host(&self) -> Result<NodeHost, Failure> {
        let snapshot = self.engine.store().read(Snapshot::clone);
        host_of(&self.engine.0.backends.hosts(&snapshot).await, &*self.node().ok_or_else(no_node)?)
    }

    async fn upgrade_request(&self, asked: &Maintenance) -> Result<UpgradeRequest, Failure> {
        let settings = self.engine.cluster().kubeadm_for_upgrade().await?;
        let (on, progress) = (self.node_host().await?, &self.machine().status.maintenance);
        Ok(UpgradeRequest::new(on, (asked, progress), self.cluster.version, settings))
    }

    pub(super) async fn prepare(&self) -> Result<Outcome, Failure> {
        let asked = self.asked()?;
        if asked.is_upgrade() {
            let (joiner, request) = (self.chosen_joiner(), self.upgrade_request(&asked).await?);
            upgrader_of(&joiner)?.stage(&request, &|text| self.progress(text)).await?;
        } else if self.host_ops()?.work_left(&self.node_host().await?, &asked, true).await?
            == WorkLeft::None
        {
            return Ok(Outcome::NeedsNothing(asked));
        }
        Ok(Outcome::Maintained(asked))
    }

    pub(super) async fn upgrade_control_plane(&self) -> Result<Outcome, Failure> {
        let (asked, joiner) = (self.asked()?, self.chosen_joiner());
        let diagnostics = self.diagnostics().await?;
        // kubeadm goes on when its engine is killed, and changes what is read below.
        let host = self.node_host().await?.host;
        let mut idle = diagnostics.host_ops.await_idle(&host);
        if let Ok(done) = tokio::time::timeout(NOTICEABLE, &mut idle).await {
            done?;
        } else {
            self.progress("waiting for the upgrade that an earlier run has begun");
            idle.await?;
        }
        self.ready_to_restart(&diagnostics).await?;
        let request = self.upgrade_request(&asked).await?;
        self.engine.cluster().save_add_on_edits().await?;
        upgrader_of(&joiner)?.upgrade_control_plane(&request, &|text| self.progress(text)).await?;
        self.await_restart(&diagnostics).await?;
        self.engine.cluster().restore_add_on_edits().await?;
        self.engine.store().catch_up_version().await?;
        Ok(Outcome::Maintained(asked))
    }

    pub(super) async fn maintain(&self) -> Result<Outcome, Failure> {
        let (asked, machine) = (self.asked()?, self.machine());
        if asked.drains() {
            self.confirm_drained(true).await?;
        }
        let diagnostics = match machine.spec.role.holds_quorum() {
            true => Some(self.diagnostics().await?),
            false => None,
        };
        match (machine.next_kubelet(), &diagnostics) {
            (Some(version), _) => {
                // A new kubelet may restart the static pods.
                if let Some(diagnostics) = &diagnostics {
                    self.etcd_bears_restart(diagnostics).await?;
                }
                self.upgrade_kubelet(&asked, version).await?;
            }
            (None, diagnostics) => {
                let on = self.node_host().await?;
                if let Some(diagnostics) = diagnostics {
                    self.ready_to_restart(diagnostics).await?;
                    self.renew_certificates(diagnostics, &on, &asked).await?;
                }
                let progress = |text: &str| self.progress(text);
                self.host_ops()?.maintain(&on, &asked, &progress).await?;
                if asked.reboot != Reboot::Never {
                    // The work may have taken hours.
                    if let Some(diagnostics) = diagnostics {
                        self.etcd_bears_restart(diagnostics).await?;
                    }
                    self.host_ops()?.reboot_if_due(&on, &asked, &progress).await?;
                }
            }
        }
        if let Some(diagnostics) = &diagnostics {
            self.await_restart(diagnostics).await?;
        }
        Ok(Outcome::Maintained(asked))
    }

    async fn upgrade_kubelet(&self, asked: &Maintenance, version: Version) -> Result<(), Failure> {
        let (joiner, request) = (self.chosen_joiner(), self.upgrade_request(asked).await?);
        if let Some(old) = self.node().and_then(|node| node.version).filter(|old| *old != version) {
            self.record(Fact::Upgrading(old)).await?;
        }
        upgrader_of(&joiner)?.upgrade_kubelet(&request, &|text| self.progress(text)).await?;
        self.await_kubelet(&request.on, version).await
    }

    /// Until then its Node says what the kubelet before has left there.
    async fn await_kubelet(&self, on: &NodeHost, version: Version) -> Result<(), Failure> {
        let (machine, limit) = (self.machine(), self.engine.0.prover.settings.timeout);
        let has_reported =
            |now: &Snapshot| (now.node_of(&machine)?.version == Some(version)).then_some(());
        if tokio::time::timeout(limit.0, self.engine.store().wait_for(has_reported)).await.is_ok() {
            return Ok(());
        }
        let complaint = self.host_ops()?.examine(&on.host).await.map(|report| report.complaint);
        let cause = match complaint.unwrap_or_default().as_str() {
            "" => "on the host, see: journalctl -u kubelet".into(),
            complaint => format!("it last said: {complaint}"),
        };
        Err(Failure::refused(format!("kubelet {version} did not report within {limit}; {cause}")))
    }

    pub(super) async fn revert(&self) -> Result<Outcome, Failure> {
        let (asked, joiner) = (self.asked()?, self.chosen_joiner());
        let request = self.upgrade_request(&asked).await?;
        upgrader_of(&joiner)?.revert_kubelet(&request).await?;
        let is_changed =
            self.node().is_some_and(|node| node.version == self.machine().next_kubelet());
        if let Some(old) = self.machine().status.upgraded_from.filter(|_| is_changed) {
            self.await_kubelet(&request.on, old).await?;
        }
        Ok(Outcome::Maintained(asked))
    }

    /// Pods that can run only on this node come back once it is open, so this is the last step.
    pub(super) async fn finish(&self) -> Result<Outcome, Failure> {
        let (asked, machine) = (self.asked()?, self.machine());
        let mut accepted = self.accepted().await?;
        accepted.kinds.allow_pending_pods |= self.node().is_none_or(|node| node.unschedulable);
        self.await_workloads(&accepted).await?;
        if machine.status.maintenance.keeps_cordon && machine.spec.state == MachineState::Active {
            self.edit_node(Node::rejoin_load_balancers).await?;
        }
        Ok(Outcome::Maintained(asked))
    }

    async fn renew_certificates(
        &self,
        diagnostics: &Diagnostics<'_>,
        on: &NodeHost,
        asked: &Maintenance,
    ) -> Result<(), Failure> {
        let (host_ops, name) = (diagnostics.host_ops, &self.step.machine);
        if !asked.renew_certificates
            || host_ops.work_left(on, asked, false).await? == WorkLeft::None
        {
            return Ok(());
        }
        self.progress("issuing new certificates");
        let examination = diagnostics.examine_for(name).await;
        for renewal in renewals(&examination, name)? {
            let (certificate, signer) = (renewal.certificate, renewal.signer);
            let reissue = HostAction::Reissue { certificate, names: renewal.names, signer };
            host_ops.perform(renewal.host, reissue).await?;
        }
        Ok(())
    }

    /// A member that is down already costs no vote. Any other goes only while all are sound.
    async fn etcd_bears_restart(&self, diagnostics: &Diagnostics<'_>) -> Result<Etcd, Failure> {
        let addresses = self.addresses(diagnostics);
        let ask = || async {
            let etcd = diagnostics.etcd_without("").await?;
            etcd.check_restart(etcd.member_of(&self.step.machine, &addresses))?;
            Ok::<_, EtcdHazard>(etcd)
        };
        self.progress("checking every etcd member");
        persist(BEFORE_A_RESTART, || async { ask().await.map_err(|cause| self.unsafe_now(cause)) })
            .await
    }

    /// Also takes a snapshot, on another host where there is one, and leaves this one's API server.
    async fn ready_to_restart(&self, diagnostics: &Diagnostics<'_>) -> Result<(), Failure> {
        let etcd = self.etcd_bears_restart(diagnostics).await?;
        let mut peers = diagnostics.peers(&self.step.machine);
        let keeper = match peers.any(|known| known.role == Role::ControlPlane) {
            true => self.ready_peers(diagnostics).await?.swap_remove(0).host,
            false => self.node_host().await?.host,
        };
        self.back_up(diagnostics, &etcd, &keeper).await?;
        self.engine.cluster().keep_off(&self.addresses(diagnostics)).await?;
        Ok(())
    }

    async fn await_restart(&self, diagnostics: &Diagnostics<'_>) -> Result<(), Failure> {
        self.await_service(diagnostics).await?;
        self.engine.cluster().keep_off(&[]).await?;
        Ok(())
    }
}
