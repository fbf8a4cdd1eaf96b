//! The guards of a change to the control plane or etcd, and adding a host. Every member is asked afresh before each change.

use std::time::Duration;

use poolkeeper_model::{
    Action, Etcd, EtcdHazard, EtcdMember, Failure, Finding, FindingKind, Host, HostAction,
    HostReport, Peers, Reporter, Role, Snapshot,
};
use tokio::time::Instant;

use super::Task;
use crate::Diagnostics;

/// For a member that is only slow, or an election, before a change is refused.
pub(super) const BEFORE_A_CHANGE: Duration = Duration::from_secs(15);
/// For what has just been started.
pub(super) const AFTER_A_CHANGE: Duration = Duration::from_mins(5);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(500);

/// The last failure, if there is no success in time.
pub(super) async fn persist<T, Attempt: Future<Output = Result<T, Failure>>>(
    patience: Duration,
    mut attempt: impl FnMut() -> Attempt,
) -> Result<T, Failure> {
    let deadline = Instant::now() + patience;
    loop {
        match attempt().await {
            Err(_) if Instant::now() < deadline => tokio::time::sleep(ASK_AGAIN_AFTER).await,
            result => return result,
        }
    }
}

impl Task {
    pub(super) async fn diagnostics(&self) -> Result<Diagnostics<'_>, Failure> {
        let (backends, snapshot) =
            (&self.engine.0.backends, self.engine.store().read(Snapshot::clone));
        Diagnostics::new(backends, Some(self.engine.cluster()), backends.hosts(&snapshot).await)
    }

    pub(super) fn addresses(&self, diagnostics: &Diagnostics) -> Vec<String> {
        self.engine.store().read(|snapshot| diagnostics.addresses_of(&self.step.machine, snapshot))
    }

    pub(super) fn unsafe_now(&self, cause: impl ToString) -> Failure {
        let finding = Finding::blocker(FindingKind::Quorum, &self.step.machine, cause.to_string());
        let message = "it is not safe to change the control plane or etcd now";
        Failure { findings: vec![finding], ..Failure::blocked(message) }
    }

    /// etcd and this node's member, once they are as `rule` wants them.
    pub(super) async fn etcd_when(
        &self,
        diagnostics: &Diagnostics<'_>,
        patience: Duration,
        rule: impl Fn(&Etcd, Option<&EtcdMember>) -> Result<(), EtcdHazard>,
    ) -> Result<(Etcd, Option<EtcdMember>), Failure> {
        let (name, addresses) = (&self.step.machine, self.addresses(diagnostics));
        persist(patience, || async {
            let etcd = diagnostics.etcd_without(name).await;
            let etcd = etcd.map_err(|failure| self.unsafe_now(failure))?;
            let own = etcd.member_of(name, &addresses).cloned();
            rule(&etcd, own.as_ref()).map_err(|cause| self.unsafe_now(cause))?;
            Ok((etcd, own))
        })
        .await
    }

    pub(super) async fn back_up(
        &self,
        diagnostics: &Diagnostics<'_>,
        etcd: &Etcd,
        on: &Host,
    ) -> Result<(), Failure> {
        let mut before = self.machine().next_control_plane();
        before = before.filter(|_| self.step.action == Action::Upgrade);
        if let Some(next) = before {
            let running = self.engine.cluster().control_plane_versions().await?;
            before = before.filter(|_| running.values().all(|version| *version < next));
        }
        let place = diagnostics.host_ops.back_up(etcd, on, before).await?;
        self.progress(&format!("saved a snapshot of etcd as {place}"));
        Ok(())
    }

    pub(super) fn is_staying(&self, node: &str) -> bool {
        let store = self.engine.store();
        store.read(|now| now.machines.get(node).is_none_or(|machine| !machine.is_leaving()))
    }

    /// The other hosts whose API server is ready. There is at least one, and those that stay come first.
    pub(super) async fn ready_peers(
        &self,
        diagnostics: &Diagnostics<'_>,
    ) -> Result<Vec<HostReport>, Failure> {
        let mut peers: Vec<_> = diagnostics.peers(&self.step.machine).collect();
        peers.retain(|known| known.role == Role::ControlPlane);
        peers.sort_by_key(|known| !self.is_staying(&known.node));
        persist(BEFORE_A_CHANGE, || async {
            let visits = peers.iter().map(|known| diagnostics.host_ops.examine(&known.host));
            let reports = futures::future::join_all(visits).await.into_iter().flatten();
            let ready: Vec<_> = reports
                .filter(|report| report.api_server.as_ref().is_some_and(|server| server.is_ready))
                .collect();
            let none = "no other control-plane host has a ready API server; see: poolkeeper doctor";
            if ready.is_empty() { Err(self.unsafe_now(none)) } else { Ok(ready) }
        })
        .await
    }

    /// Clears away what an earlier attempt left half done, and makes sure that etcd can take a member.
    pub(super) async fn ready_to_join(
        &self,
        host: &Host,
        is_retry: bool,
    ) -> Result<Peers, Failure> {
        let machine = self.machine();
        // A playbook that is still running is past all this.
        if !machine.spec.role.holds_quorum() || machine.status.handle.is_some() {
            return Ok(Peers::default());
        }
        let mut diagnostics = self.diagnostics().await?;
        // A join goes on when its engine is killed, and its member is a learner until it has ended.
        let earlier = match is_retry && host.host_key.is_some() {
            true => {
                diagnostics.host_ops.await_idle(host).await?;
                let host = Host { name: machine.name().into(), ..host.clone() };
                diagnostics.report_of(&host, &machine).await
            }
            false => None,
        };
        earlier.iter().for_each(|report| diagnostics.learn_from(report));
        self.progress("checking every etcd member");
        let rule = |etcd: &Etcd, own: Option<&EtcdMember>| match own {
            Some(own) if earlier.is_none() => Err(EtcdHazard::PlaceTaken(own.clone().into())),
            Some(own) => etcd.check_quorum().and(etcd.without(own.id).check_addition()),
            None => etcd.check_addition(),
        };
        let (etcd, own) = self.etcd_when(&diagnostics, BEFORE_A_CHANGE, rule).await?;
        let peers = self.ready_peers(&diagnostics).await?;
        let check = |peer: &HostReport| peer.check_unforced().and(peer.check_one_etcd());
        peers.iter().try_for_each(check).map_err(|cause| self.unsafe_now(cause))?;
        let hosts: Vec<Host> = peers.into_iter().map(|report| report.host).collect();
        let has_credentials =
            earlier.as_ref().is_some_and(|report| report.certified_name().is_some());
        if !(has_credentials && own.as_ref().is_some_and(EtcdMember::is_sound)) {
            self.back_up(&diagnostics, &etcd, &hosts[0]).await?;
            if let Some(own) = &own {
                self.progress(&format!("removing {own}, which an earlier attempt left unfinished"));
                persist(BEFORE_A_CHANGE, || diagnostics.host_ops.remove_member(&etcd, own)).await?;
            }
            if let Some(earlier) = earlier.filter(|report| own.is_some() || report.is_set_up) {
                let reset = HostAction::Reset { holds_quorum: true };
                diagnostics.host_ops.perform(&earlier, reset).await?;
                if let Some(node) = self.live_node().await? {
                    self.engine.store().delete_node(&node).await?;
                }
            }
        }
        let cluster = self.engine.cluster();
        cluster.api_servers().await?;
        cluster.forget_uploaded_keys().await?;
        Ok(Peers { hosts, configuration: cluster.configuration_for_a_join().await? })
    }

    /// Waits until the host's API server and etcd member, as far as it has them, are at work.
    pub(super) async fn await_service(
        &self,
        diagnostics: &Diagnostics<'_>,
    ) -> Result<HostReport, Failure> {
        let name = &self.step.machine;
        let known =
            diagnostics.find(name).ok_or_else(|| Failure::try_later("its address is not known"))?;
        self.progress("waiting for its API server and etcd member");
        persist(AFTER_A_CHANGE, || async {
            let report = diagnostics.host_ops.examine(&known.host).await;
            let report = report.map_err(|unexamined| unexamined.into_failure(name))?;
            let unwell = |fault: &str| Failure::refused(format!("{fault}; see: poolkeeper doctor"));
            if report.api_server.as_ref().is_some_and(|server| !server.is_ready) {
                return Err(unwell("its API server is not ready"));
            } else if report.etcd.is_some() {
                let etcd = diagnostics.host_ops.etcd(std::slice::from_ref(&known.host)).await?;
                let own = etcd.member_of(name, &report.etcd_addresses());
                let fault = own.map_or(Some("etcd has no member for it".into()), EtcdMember::fault);
                let fault = fault.or(etcd.leader().is_none().then(|| "etcd has no leader".into()));
                fault.map_or(Ok(()), |fault| Err(unwell(&fault)))?;
            }
            Ok(report)
        })
        .await
    }

    pub(super) async fn announce_host(&self) -> Result<(), Failure> {
        let diagnostics = self.diagnostics().await?;
        let report = self.await_service(&diagnostics).await?;
        let (etcd, _) =
            self.etcd_when(&diagnostics, AFTER_A_CHANGE, |etcd, _| etcd.check_whole()).await?;
        self.tell_of_etcd(&etcd);
        self.point_at(&diagnostics, &report, &etcd).await
    }

    pub(super) fn tell_of_etcd(&self, etcd: &Etcd) {
        let count = poolkeeper_model::names::count(etcd.members.len(), "member");
        let health = match (etcd.check_whole(), etcd.leader()) {
            (Ok(()), Some(leader)) => format!("all healthy, led by {leader}"),
            _ => format!("{} healthy; for the rest, see: poolkeeper doctor", etcd.sound().count()),
        };
        self.progress(&format!("etcd has {count}, {health}"));
    }
}
