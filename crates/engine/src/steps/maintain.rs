//! Patching and rebooting a host in place. The host notes what it has finished, so each step can be repeated.

use std::time::Duration;

use poolkeeper_model::{
    Etcd, EtcdHazard, Failure, HostAction, KubeletSettings, MachineState, Maintenance, Node,
    NodeHost, Patcher, Reboot, Reporter, Role, Snapshot, WorkLeft,
};
use poolkeeper_planner::health::renewals;
use poolkeeper_planner::transition::{Fact, Outcome};

use super::Task;
use super::node::no_node;
use super::quorum::persist;
use crate::{Diagnostics, host_of};

/// The host before this one may only just have come back.
const BEFORE_A_RESTART: Duration = Duration::from_mins(1);

impl Task {
    pub(super) fn asked(&self) -> Result<Box<Maintenance>, Failure> {
        let asked = self.machine().spec.maintenance.clone().map(Box::new);
        asked.ok_or_else(|| Failure::try_later("its record no longer asks for that"))
    }

    fn patcher(&self) -> Result<&dyn Patcher, Failure> {
        self.engine.0.backends.patcher(&*self.node().ok_or_else(no_node)?)
    }

    pub(super) async fn node_host(&self) -> Result<NodeHost, Failure> {
        let snapshot = self.engine.store().read(Snapshot::clone);
        host_of(&self.engine.0.backends.hosts(&snapshot).await, &*self.node().ok_or_else(no_node)?)
    }

    pub(super) async fn prepare(&self) -> Result<Outcome, Failure> {
        let (asked, machine) = (self.asked()?, self.machine());
        if asked.kubelet_settings.is_some() {
            // Read before any drain, so that a host which cannot take them is found in time.
            let found = self.patcher()?.kubelet_settings(&self.node_host().await?).await?;
            // A node that was imported again may have those of its earlier record, and need them back.
            if machine.has_settings(&KubeletSettings::default()) {
                self.record(Fact::Configured(found.into())).await?;
            }
        }
        Ok(match self.patcher()?.work_left(&self.node_host().await?, &asked, true).await? {
            WorkLeft::None if asked.kubelet_settings.is_none() => Outcome::NeedsNothing(asked),
            WorkLeft::None | WorkLeft::Some => Outcome::Maintained(asked),
        })
    }

    pub(super) async fn maintain(&self) -> Result<Outcome, Failure> {
        let asked = self.asked()?;
        if asked.drains() {
            self.confirm_idle().await?;
        }
        if let Some(settings) = &asked.kubelet_settings {
            self.change_settings(settings).await?;
            return Ok(Outcome::Maintained(asked));
        }
        let (diagnostics, on) = (self.quorum_diagnostics().await?, self.node_host().await?);
        if let Some(diagnostics) = &diagnostics {
            self.ready_to_restart(diagnostics).await?;
            self.renew_certificates(diagnostics, &on, &asked).await?;
        }
        let progress = |text: &str| self.progress(text);
        self.patcher()?.maintain(&on, &asked, &progress).await?;
        if asked.reboot != Reboot::Never {
            // The work may have taken hours.
            if let Some(diagnostics) = &diagnostics {
                self.etcd_bears_restart(diagnostics).await?;
            }
            self.patcher()?.reboot_if_due(&on, &asked, &progress).await?;
        }
        if let Some(diagnostics) = &diagnostics {
            self.await_restart(diagnostics).await?;
        }
        Ok(Outcome::Maintained(asked))
    }

    async fn change_settings(&self, settings: &KubeletSettings) -> Result<(), Failure> {
        let diagnostics = self.quorum_diagnostics().await?;
        // Under other settings, a kubelet may restart the static pods.
        if let Some(diagnostics) = &diagnostics {
            self.etcd_bears_restart(diagnostics).await?;
        }
        self.configure_kubelet(settings).await?;
        match &diagnostics {
            Some(diagnostics) => self.await_restart(diagnostics).await,
            None => Ok(()),
        }
    }

    pub(super) async fn revert_settings(&self) -> Result<Outcome, Failure> {
        let asked = self.asked()?;
        self.configure_kubelet(&self.machine().status.kubelet).await?;
        Ok(Outcome::Maintained(asked))
    }

    pub(super) async fn configure_kubelet(
        &self,
        settings: &KubeletSettings,
    ) -> Result<(), Failure> {
        let on = self.node_host().await?;
        self.patcher()?.configure_kubelet(&on, settings, &|text| self.progress(text)).await
    }

    /// `None` for a worker, whose restart is nothing to etcd.
    pub(super) async fn quorum_diagnostics(&self) -> Result<Option<Diagnostics<'_>>, Failure> {
        match self.machine().spec.role.holds_quorum() {
            true => self.diagnostics().await.map(Some),
            false => Ok(None),
        }
    }

    /// Pods that can run only on this node come back once it is open, so this is the last step.
    pub(super) async fn finish(&self) -> Result<Outcome, Failure> {
        let (asked, machine) = (self.asked()?, self.machine());
        self.await_evicted().await?;
        // A new kubelet may have restarted the static pods only after it had reported.
        if asked.is_upgrade()
            && let Some(diagnostics) = self.quorum_diagnostics().await?
        {
            self.await_service(&diagnostics).await?;
        }
        if machine.status.maintenance.keeps_cordon && machine.spec.state == MachineState::Active {
            self.edit_node(Node::rejoin_load_balancers).await?;
        }
        Ok(Outcome::Maintained(asked))
    }

    /// While the node is cordoned, a pod that has no other place need not run.
    async fn await_evicted(&self) -> Result<(), Failure> {
        let mut accepted = self.accepted().await?;
        accepted.kinds.allow_pending_pods |= self.node().is_none_or(|node| node.unschedulable);
        self.await_workloads(&accepted).await.map(drop)
    }

    /// A control-plane host may run the controllers that have yet to replace what it has lost.
    pub(super) async fn confirm_idle(&self) -> Result<(), Failure> {
        if self.machine().spec.role == Role::ControlPlane {
            self.await_evicted().await?;
        }
        self.confirm_drained(true).await.map(drop)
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
    pub(super) async fn etcd_bears_restart(
        &self,
        diagnostics: &Diagnostics<'_>,
    ) -> Result<Etcd, Failure> {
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
    pub(super) async fn ready_to_restart(
        &self,
        diagnostics: &Diagnostics<'_>,
    ) -> Result<(), Failure> {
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

    pub(super) async fn await_restart(&self, diagnostics: &Diagnostics<'_>) -> Result<(), Failure> {
        self.await_service(diagnostics).await?;
        self.engine.cluster().keep_off(&[]).await?;
        Ok(())
    }
}
