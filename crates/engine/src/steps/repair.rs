//! Bringing a node back. The host is examined again, and nothing is done beyond what was approved.

use poolkeeper_cluster::{TokenUse, random_text};
use poolkeeper_model::{
    Carried, Failure, HostAction, HostReport, Node, Presence, Repair, Reporter, Snapshot, keys,
};
use poolkeeper_planner::health::{Diagnosis, Subject, diagnose};
use poolkeeper_planner::transition::{Fact, Outcome};

use super::Task;
use super::withdraw::Leaver;
use crate::tokens::Issuer;

impl Task {
    pub(super) async fn repair(&self, resumed: bool) -> Result<Outcome, Failure> {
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
        if let Some(((from, to), joiner)) = diagnosis.moved.as_ref().zip(self.chosen_joiner()) {
            joiner.readdress(name, from, to).await?;
        }
        if let Some(node) = node.as_ref().filter(|_| rebuild) {
            let annotations = cluster.lasting_annotations(node).await?;
            self.record(Fact::Carrying(Carried {
                annotations,
                ..carried(node, report, &diagnosis)
            }))
            .await?;
        }
        let (host_key, machine_id) = (rejoin.host_key.clone(), report.machine_id.clone());
        let version = node.as_ref().and_then(|node| node.version);
        self.record(Fact::Identified { host_key, machine_id, version }).await?;
        self.record(Fact::Located(rejoin.address.clone())).await?;
        if rebuild {
            diagnostics.learn_from(report);
            former.extend(report.etcd.iter().map(|etcd| etcd.address.clone()));
            let leaver =
                Leaver { diagnostics: &diagnostics, report: Some(report), addresses: former };
            return self.clear_the_way(&leaver, report, node).await;
        }

        // A new Node gets another pod subnet, and lacks what the network add-on wrote on the old one.
        if node.is_none() {
            cluster.delete_network_daemons(name).await?;
            diagnostics.host_ops.perform(report, HostAction::DropPodSubnet).await?;
        }
        let issuer = Issuer::new(cluster, TokenUse::Batch(random_text(8)));
        let repaired = diagnostics
            .repair(report, (&diagnosis, &examination), Some(&issuer), &|it| self.progress(it))
            .await;
        issuer.close(self.engine.store()).await;
        repaired?;
        if role.holds_quorum() {
            self.await_service(&diagnostics).await?;
            self.tell_of_etcd(&diagnostics.etcd_without("").await?);
        }
        Ok(Outcome::Repaired { has_node: node.is_some() })
    }

    /// The ordinary steps of a join do the rest.
    async fn clear_the_way(
        &self,
        leaver: &Leaver<'_>,
        report: &HostReport,
        node: Option<Node>,
    ) -> Result<Outcome, Failure> {
        let (machine, store) = (self.machine(), self.engine.store());
        let holds_quorum = machine.spec.role.holds_quorum();
        let peers = if holds_quorum { Some(self.check_withdrawal(leaver).await?) } else { None };
        let drain = self.drainer(self.accepted().await?);
        // A wiped host runs no pod.
        if let Some(node) = node.as_ref().filter(|_| report.is_set_up) {
            self.await_turn(&drain).await?;
            self.record(Fact::Cordoning).await?;
            store.edit_node(node, |node| node.unschedulable = true).await?;
            self.progress("draining");
            drain.run(self).await?;
        }
        drain.allow_ending().await?;
        if let Some(peers) = peers {
            self.hand_over_address(leaver, &peers).await?;
            self.take_out(leaver, &peers).await?;
        }
        self.progress("resetting the host");
        leaver.diagnostics.host_ops.perform(report, HostAction::Reset { holds_quorum }).await?;
        if let Some(node) = node {
            store.delete_node(&node).await?;
        }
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

    pub(super) fn chosen_joiner(&self) -> Option<std::sync::Arc<dyn poolkeeper_model::Joiner>> {
        let named = self.machine().joiner(&self.pool).map(str::to_owned);
        let chosen =
            |now: &Snapshot| now.site.joiner_for(named.as_deref()).map(|(name, _)| name.to_owned());
        self.engine.0.backends.joiner(&self.engine.store().read(chosen).ok()?).ok()
    }
}

fn carried(node: &Node, report: &HostReport, diagnosis: &Diagnosis) -> Carried {
    let mut node = node.clone();
    node.rejoin_load_balancers();
    node.taints.retain(|taint| keys::reserved_taint(&taint.key).is_none());
    let address = diagnosis.moved.as_ref().map(|(_, new)| new.clone()).or(node.address);
    let address = address.filter(|address| report.addresses.contains(address));
    Carried {
        labels: node.labels,
        taints: node.taints,
        version: node.version,
        address,
        ..Carried::default()
    }
}
