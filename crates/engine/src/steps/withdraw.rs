//! Taking a host out of the control plane and etcd, for good or to rebuild it.

use poolkeeper_model::{
    Balancer, Etcd, EtcdHazard, EtcdMember, Failure, Host, HostAction, HostReport, KnownHost,
    Reporter, Role,
};
use poolkeeper_planner::transition::Fact;

use super::Task;
use super::quorum::{AFTER_A_CHANGE, BEFORE_A_CHANGE, persist};
use crate::Diagnostics;

/// The host that goes.
pub(super) struct Leaver<'a> {
    pub diagnostics: &'a Diagnostics<'a>,
    /// `None` where it does not answer. It is not waited for.
    pub report: Option<&'a HostReport>,
    /// Those that others may still have for it.
    pub addresses: Vec<String>,
}

impl Task {
    pub(super) async fn withdraw(&self) -> Result<(), Failure> {
        self.confirm_drained(false).await?;
        let (mut diagnostics, machine) = (self.diagnostics().await?, self.machine());
        let report = match diagnostics.find(machine.name()) {
            Some(known) => diagnostics.report_of(&known.host, &machine).await,
            None => None,
        };
        report.iter().for_each(|report| diagnostics.learn_from(report));
        let leaver = Leaver {
            diagnostics: &diagnostics,
            report: report.as_ref(),
            addresses: self.addresses(&diagnostics),
        };
        let peers = self.check_withdrawal(&leaver).await?;

        let pauses = diagnostics.host_ops.balancer() == Balancer::Pause
            && machine.spec.role == Role::ControlPlane;
        if pauses
            && machine.status.is_joined()
            && !machine.status.balancer_asked
            && self.is_balanced(&diagnostics).await?
        {
            let (endpoint, _) = self.engine.cluster().discovery().await?;
            self.record(Fact::BalancerAsked).await?;
            return Err(Failure::blocked(format!(
                "take {} out of the load balancer or DNS name {endpoint}, see that the other \
                 control-plane hosts are in it, and run: poolkeeper apply",
                leaver.addresses.first().map_or(machine.name(), String::as_str)
            )));
        }

        self.take_out(&leaver, &peers).await
    }

    /// Returns the hosts whose API servers will serve in its place.
    pub(super) async fn check_withdrawal(
        &self,
        leaver: &Leaver<'_>,
    ) -> Result<Vec<HostReport>, Failure> {
        self.progress("checking every etcd member");
        let (etcd, peers) =
            tokio::join!(self.etcd_that_can_spare(leaver), self.ready_peers(leaver.diagnostics));
        let peers = etcd.and(peers)?;
        let mut all = peers.iter().chain(leaver.report);
        all.try_for_each(HostReport::check_one_etcd).map_err(|cause| self.unsafe_now(cause))?;
        Ok(peers)
    }

    /// Before its API server stops, another host must have the address that clients use.
    async fn hand_over_address(
        &self,
        leaver: &Leaver<'_>,
        peers: &[HostReport],
    ) -> Result<(), Failure> {
        let Some(report) = leaver.report else { return Ok(()) };
        let (endpoint, _) = self.engine.cluster().discovery().await?;
        let hosts = peers.iter().map(|peer| &peer.host);
        let staying: Vec<Host> =
            hosts.filter(|host| self.is_staying(&host.name)).cloned().collect();
        let own = leaver.diagnostics.check_address(&endpoint, &report.host, &staying).await?;
        if !own.keepers.is_empty() {
            self.progress(&format!("leaving the address {endpoint} to the other hosts"));
            leaver.diagnostics.host_ops.hand_over_address(&report.host, &endpoint).await?;
        }
        Ok(())
    }

    /// As seen from a host that stays.
    async fn endpoint_answers(
        &self,
        diagnostics: &Diagnostics<'_>,
        from: &Host,
    ) -> Result<String, Failure> {
        let (endpoint, _) = self.engine.cluster().discovery().await?;
        match diagnostics.host_ops.view_address(from, &endpoint).await?.answers {
            true => Ok(endpoint),
            false => Err(Failure::blocked(format!(
                "the API's endpoint {endpoint} no longer answers from {}; point it at the \
                 control-plane hosts that stay, and run: poolkeeper apply",
                from.name
            ))),
        }
    }

    async fn etcd_that_can_spare(
        &self,
        leaver: &Leaver<'_>,
    ) -> Result<(Etcd, Option<EtcdMember>), Failure> {
        let rule = |etcd: &Etcd, own: Option<&EtcdMember>| match own {
            Some(own) => etcd.check_removal(own),
            None if leaver.report.is_some() => etcd.check_quorum(),
            None => etcd.check_quorum().and(check_accounted_for(etcd, &leaver.diagnostics.hosts)),
        };
        self.etcd_when(leaver.diagnostics, BEFORE_A_CHANGE, rule).await
    }

    /// Leaves nothing that points at the host, and then removes its etcd member.
    pub(super) async fn take_out(
        &self,
        leaver: &Leaver<'_>,
        peers: &[HostReport],
    ) -> Result<(), Failure> {
        self.hand_over_address(leaver, peers).await?;
        self.record(Fact::Withdrawing).await?;
        let diagnostics = leaver.diagnostics;
        let (etcd, own) = self.etcd_that_can_spare(leaver).await?;
        self.back_up(diagnostics, &etcd, &peers[0].host).await?;
        let endpoint_answers = || self.endpoint_answers(diagnostics, &peers[0].host);
        // Some load balancers never answer the hosts behind them.
        let has_answered = endpoint_answers().await.is_ok();
        let staying = own.as_ref().map_or(etcd.clone(), |own| etcd.without(own.id));
        self.point_away(diagnostics, leaver.addresses.clone(), peers, &staying).await?;

        let has_api_server = self.machine().spec.role == Role::ControlPlane;
        if let Some(report) = leaver.report.filter(|_| has_api_server) {
            // Repointing takes a while, and this is the first thing that would be missed.
            self.etcd_that_can_spare(leaver).await?;
            self.progress("stopping its API server");
            diagnostics.host_ops.perform(report, HostAction::StopApiServer).await?;
        }
        persist(BEFORE_A_CHANGE, || async {
            let (etcd, Some(own)) = self.etcd_that_can_spare(leaver).await? else { return Ok(()) };
            self.progress(&format!("removing the etcd member {own}"));
            diagnostics.host_ops.remove_member(&etcd, &own).await
        })
        .await?;
        let is_gone = |etcd: &Etcd, own: Option<&EtcdMember>| match own {
            Some(own) => Err(EtcdHazard::StillListed(own.clone().into())),
            None => etcd.check_quorum(),
        };
        self.tell_of_etcd(&self.etcd_when(diagnostics, AFTER_A_CHANGE, is_gone).await?.0);
        if has_answered {
            let endpoint = persist(AFTER_A_CHANGE, endpoint_answers).await?;
            self.progress(&format!("the API answers at {endpoint}"));
        }
        Ok(())
    }
}

/// A host that cannot be asked may be a member under an address that is not known to be its own.
fn check_accounted_for(etcd: &Etcd, hosts: &[KnownHost]) -> Result<(), EtcdHazard> {
    let host_of = |member: &EtcdMember| {
        hosts.iter().find(|known| known.addresses().any(|own| own == member.address()))
    };
    let is_external = etcd.members.iter().all(|member| {
        host_of(member).is_none() && hosts.iter().all(|host| host.node != member.name)
    });
    let stray = etcd.sound().find(|member| host_of(member).is_none()).filter(|_| !is_external);
    stray.map_or(Ok(()), |member| Err(EtcdHazard::Unaccounted(member.clone().into())))
}
