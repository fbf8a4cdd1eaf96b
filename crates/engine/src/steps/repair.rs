//! Bringing a node back. The host is examined again, and nothing is done beyond what was approved.

use poolkeeper_cluster::{TokenUse, random_text};
use poolkeeper_model::{
    Examination, Failure, HostAction, HostReport, Node, Repair, Reporter, Snapshot,
};
use poolkeeper_planner::health::{Diagnosis, Subject, diagnose};
use poolkeeper_planner::transition::{Fact, Outcome};

use super::Task;
use crate::Diagnostics;
use crate::tokens::Issuer;

/// The host that `node rejoin` has named, as it is now.
pub(super) struct Examined<'a> {
    pub diagnostics: Diagnostics<'a>,
    pub diagnosis: Diagnosis,
    pub report: HostReport,
    /// The Node of its name, whoever's that is.
    pub node: Option<Node>,
    /// The addresses that other hosts may still have for it.
    pub former: Vec<String>,
    examination: Examination,
}

impl Task {
    /// Fails unless the host is this machine's, and needs no repair that was not approved.
    pub(super) async fn examine_host(&self, resumed: bool) -> Result<Examined<'_>, Failure> {
        let (machine, cluster) = (self.machine(), self.engine.cluster());
        let (name, role) = (machine.name(), machine.spec.role);
        let withdrawn = || Failure::refused("its record no longer asks for that");
        let rejoin = machine.spec.rejoin.as_ref().ok_or_else(withdrawn)?;
        let mut diagnostics = self.diagnostics().await?;
        let (mut former, rebuild) = (self.addresses(&diagnostics), machine.is_to_be_rebuilt());
        diagnostics.place(name, role, &rejoin.address, Some(rejoin.host_key.clone()));

        let (examination, node) = tokio::join!(diagnostics.examine_for(name), cluster.node(name));
        let node = node?;
        let subject = Subject {
            name,
            role,
            is_on_record: true,
            rebuild,
            machine: Some(&machine),
            node: node.as_ref(),
        };
        let mut diagnosis = diagnose(&subject, &examination)?;
        // A restart is no reason to ask again. That of the only API server costs the Lease, and the
        // server may not be ready yet when that is back.
        diagnosis.repairs.retain(|repair| match repair {
            Repair::RestartControlPlane => !resumed && rejoin.repairs.contains(repair),
            Repair::RestartKubelet | Repair::StartServices | Repair::Uncordon => {
                rejoin.repairs.contains(repair)
            }
            _ => true,
        });
        let (_, report) =
            examination.reports().find(|(own, _)| *own == name).ok_or_else(withdrawn)?;
        if !diagnosis.repairs.is_subset(&rejoin.repairs) {
            return Err(Failure::blocked(format!(
                "it now needs more than was approved; to see the new plan, run: poolkeeper node rejoin {name}"
            )));
        }

        diagnostics.host_ops.perform(report, HostAction::TrustKey).await?;
        let (host_key, machine_id) = (rejoin.host_key.clone(), report.machine_id.clone());
        let version = node.as_ref().and_then(|node| node.version);
        self.record(Fact::Identified { host_key, machine_id, version }).await?;
        if self.machine().is_to_be_rebuilt() != rebuild {
            return Err(withdrawn());
        }
        diagnostics.learn_from(report);
        former.extend(report.etcd.iter().map(|etcd| etcd.address.clone()));
        Ok(Examined { diagnostics, diagnosis, report: report.clone(), node, former, examination })
    }

    /// Gives the record, and any inventory, the address at which the host was found.
    pub(super) async fn follow_host(&self, host: &Examined<'_>) -> Result<(), Failure> {
        if let Some(((from, to), joiner)) = host.diagnosis.moved.as_ref().zip(self.chosen_joiner())
        {
            joiner.readdress(&self.step.machine, from, to).await?;
        }
        Ok(self.record(Fact::Located(host.report.host.address.clone())).await?)
    }

    pub(super) async fn repair(&self, resumed: bool) -> Result<Outcome, Failure> {
        let (machine, cluster) = (self.machine(), self.engine.cluster());
        let host = self.examine_host(resumed).await?;
        self.follow_host(&host).await?;
        let Examined { diagnostics, diagnosis, report, node, examination, .. } = &host;

        // A new Node gets another pod subnet, and lacks what the network add-on wrote on the old one.
        if node.is_none() {
            cluster.delete_network_daemons(machine.name()).await?;
            diagnostics.host_ops.perform(report, HostAction::DropPodSubnet).await?;
        }
        let issuer = Issuer::new(cluster, TokenUse::Batch(random_text(8)));
        let repaired = diagnostics
            .repair(report, (diagnosis, examination), Some(&issuer), &|text| self.progress(text))
            .await;
        issuer.close(self.engine.store()).await;
        repaired?;
        if machine.spec.role.holds_quorum() {
            self.await_service(diagnostics).await?;
            self.tell_of_etcd(&diagnostics.etcd_without("").await?);
        }
        Ok(Outcome::Repaired { has_node: node.is_some() })
    }

    pub(super) fn chosen_joiner(&self) -> Option<std::sync::Arc<dyn poolkeeper_model::Joiner>> {
        let named = self.machine().joiner(&self.pool).map(str::to_owned);
        let chosen =
            |now: &Snapshot| now.site.joiner_for(named.as_deref()).map(|(name, _)| name.to_owned());
        self.engine.0.backends.joiner(&self.engine.store().read(chosen).ok()?).ok()
    }
}
