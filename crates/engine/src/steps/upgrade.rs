//! Changing a host's version of Kubernetes in place, through its joiner.

use std::sync::Arc;
use std::time::Duration;

use poolkeeper_model::{Failure, NodeHost, Reporter, Snapshot, UpgradeRequest, Version};
use poolkeeper_planner::transition::{Fact, Outcome};

use super::Task;
use super::quorum::persist;
use crate::batch::Seat;

const NOTICEABLE: Duration = Duration::from_secs(10);
const DNS_ROLLOUT: Duration = Duration::from_mins(3);

type UpgradeSeat = Seat<UpgradeRequest, ()>;

impl Task {
    async fn submit_upgrade(
        self: &Arc<Self>,
        seat: UpgradeSeat,
        on: &NodeHost,
    ) -> Result<(), Failure> {
        let (machine, settings) =
            (self.machine(), self.engine.cluster().kubeadm_for_upgrade().await?);
        let request = |now: &Snapshot| UpgradeRequest::new(now, &machine, on.clone(), settings);
        seat.submit(self.engine.store().read(request)?, self.clone()).await
    }

    pub(super) async fn stage(self: &Arc<Self>, seat: UpgradeSeat) -> Result<Outcome, Failure> {
        let asked = self.asked()?;
        self.submit_upgrade(seat, &self.node_host().await?).await?;
        Ok(Outcome::Maintained(asked))
    }

    pub(super) async fn upgrade_control_plane(
        self: &Arc<Self>,
        seat: UpgradeSeat,
    ) -> Result<Outcome, Failure> {
        let (asked, cluster) = (self.asked()?, self.engine.cluster());
        let (diagnostics, on) = (self.diagnostics().await?, self.node_host().await?);
        // kubeadm goes on when its engine is killed, and changes what is read below.
        let mut idle = diagnostics.host_ops.await_idle(&on.host);
        if let Ok(done) = tokio::time::timeout(NOTICEABLE, &mut idle).await {
            done?;
        } else {
            self.progress("waiting for the upgrade that is still running on its host");
            idle.await?;
        }
        // So does a playbook, which may be restarting etcd just now.
        match self.handle() {
            Some(_) => _ = cluster.keep_off(&self.addresses(&diagnostics)).await?,
            None => self.ready_to_restart(&diagnostics).await?,
        }
        let joiner = self.chosen_joiner();
        if let Some(upgrader) = joiner.as_ref().and_then(|joiner| joiner.upgrader()) {
            let next = self.machine().next_control_plane().unwrap_or_default();
            cluster.save_add_on_edits(&upgrader.stock_add_ons(&on, next).await?).await?;
        }
        self.submit_upgrade(seat, &on).await?;
        self.await_restart(&diagnostics).await?;
        cluster.restore_add_on_edits().await?;
        self.await_dns().await;
        // Kubespray uploads them in every run on a control-plane host.
        cluster.forget_uploaded_keys().await?;
        self.engine.store().catch_up_version().await?;
        Ok(Outcome::Maintained(asked))
    }

    /// The next drain could otherwise take the one pod that its rollout has left Ready. Whatever
    /// keeps it from ending is for the proof to find.
    async fn await_dns(&self) {
        let has_rolled_out = || async {
            match self.engine.cluster().is_dns_rolling_out().await? {
                true => {
                    self.progress("waiting for the new pods of CoreDNS");
                    Err(Failure::try_later("CoreDNS is rolling out"))
                }
                false => Ok(()),
            }
        };
        _ = persist(DNS_ROLLOUT, has_rolled_out).await;
    }

    pub(super) async fn upgrade_kubelet(
        self: &Arc<Self>,
        seat: UpgradeSeat,
    ) -> Result<Outcome, Failure> {
        let (asked, version) = (self.asked()?, self.machine().next_kubelet().unwrap_or_default());
        self.confirm_idle().await?;
        let (diagnostics, on) = (self.quorum_diagnostics().await?, self.node_host().await?);
        // A new kubelet may restart the static pods.
        if let Some(diagnostics) = &diagnostics {
            self.etcd_bears_restart(diagnostics).await?;
        }
        if let Some(old) = self.node().and_then(|node| node.version).filter(|old| *old != version) {
            self.record(Fact::Upgrading(old)).await?;
        }
        self.submit_upgrade(seat, &on).await?;
        self.await_kubelet(&on, version).await?;
        if let Some(diagnostics) = &diagnostics {
            self.await_restart(diagnostics).await?;
        }
        Ok(Outcome::Maintained(asked))
    }

    /// Until then its Node says what the kubelet before has left there.
    async fn await_kubelet(&self, on: &NodeHost, version: Version) -> Result<(), Failure> {
        let (machine, limit) = (self.machine(), self.engine.0.prover.settings.timeout);
        let has_reported =
            |now: &Snapshot| (now.node_of(&machine)?.version == Some(version)).then_some(());
        if tokio::time::timeout(limit.0, self.engine.store().wait_for(has_reported)).await.is_ok() {
            return Ok(());
        }
        let complaint = self
            .diagnostics()
            .await?
            .host_ops
            .examine(&on.host)
            .await
            .map(|report| report.complaint);
        let cause = match complaint.unwrap_or_default().as_str() {
            "" => "on the host, see: journalctl -u kubelet".into(),
            complaint => format!("it last said: {complaint}"),
        };
        Err(Failure::refused(format!("kubelet {version} did not report within {limit}; {cause}")))
    }

    pub(super) async fn revert(self: &Arc<Self>, seat: UpgradeSeat) -> Result<Outcome, Failure> {
        let (asked, on) = (self.asked()?, self.node_host().await?);
        self.submit_upgrade(seat, &on).await?;
        let is_changed =
            self.node().is_some_and(|node| node.version == self.machine().next_kubelet());
        if let Some(old) = self.machine().status.upgraded_from.filter(|_| is_changed) {
            self.await_kubelet(&on, old).await?;
        }
        Ok(Outcome::Maintained(asked))
    }
}
