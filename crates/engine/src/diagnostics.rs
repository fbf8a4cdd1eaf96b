//! Examining the cluster's hosts, and repairing one in place. None of it needs the
//! API server, so that `doctor` and `node rejoin` still work when that is down.

use futures::StreamExt;
use itertools::Itertools;
use poolkeeper_cluster::Cluster;
use poolkeeper_model::{
    Etcd, Examination, Failure, Host, HostAction, HostOperations, HostReport, KnownHost, Machine,
    Progress, Repair, Role, Snapshot, TokenIssuer, host_in,
};
use poolkeeper_planner::health::{Diagnosis, signer_for};

use crate::Backends;

pub const HOSTS_AT_ONCE: usize = 64;

pub struct Diagnostics<'a> {
    pub host_ops: &'a dyn HostOperations,
    /// `None` while the API server is down.
    pub(crate) cluster: Option<&'a Cluster>,
    pub hosts: Vec<KnownHost>,
}

impl<'a> Diagnostics<'a> {
    pub fn new(
        backends: &'a Backends,
        cluster: Option<&'a Cluster>,
        hosts: Vec<KnownHost>,
    ) -> Result<Self, Failure> {
        let host_ops = backends.host_ops.as_deref();
        let host_ops =
            host_ops.ok_or_else(|| Failure::refused("the site has no way to log in to hosts"))?;
        Ok(Self { host_ops, cluster, hosts })
    }

    pub fn find(&self, node: &str) -> Option<&KnownHost> {
        self.hosts.iter().find(|known| known.node == node)
    }

    /// From now on the node is looked for there.
    pub fn place(&mut self, node: &str, role: Role, address: &str, host_key: Option<String>) {
        let known = self.hosts.extract_if(.., |known| known.node == node).next();
        let unknown = || (Host { name: node.into(), ..Host::default() }, Vec::new());
        let (host, aliases) = known.map_or_else(unknown, |known| (known.host, known.aliases));
        let host = Host { address: address.into(), host_key: host_key.or(host.host_key), ..host };
        self.hosts.push(KnownHost { node: node.into(), role, host, aliases });
    }

    /// `None` unless the host answers, and is this machine.
    pub(crate) async fn report_of(&self, host: &Host, machine: &Machine) -> Option<HostReport> {
        self.host_ops.examine(host).await.ok().filter(|report| report.is_of(machine))
    }

    /// A host knows best at which address its etcd is a member.
    pub fn learn_from(&mut self, report: &HostReport) {
        for known in self.hosts.iter_mut().filter(|known| known.node == report.host.name) {
            known.aliases.extend(report.etcd.iter().map(|etcd| etcd.address.clone()));
        }
    }

    /// The control-plane and etcd hosts besides this node.
    pub fn peers(&self, node: &str) -> impl Iterator<Item = &KnownHost> {
        self.hosts.iter().filter(move |known| known.role.holds_quorum() && known.node != node)
    }

    /// Those of a node's addresses that no other node has, by which its etcd member is known.
    pub fn addresses_of(&self, node: &str, snapshot: &Snapshot) -> Vec<String> {
        let own = (snapshot.nodes.get(node).and_then(|node| node.address.as_ref()).into_iter())
            .chain(self.find(node).into_iter().flat_map(KnownHost::addresses));
        let others = || snapshot.nodes.values().filter(|other| other.name != node);
        let is_anothers = |address| others().any(|other| other.address.as_ref() == Some(address));
        own.filter(|address| !is_anothers(*address)).dedup().cloned().collect()
    }

    /// Whether this endpoint is something in front of the API servers, and not one of them.
    pub fn is_balancer(&self, endpoint: &str) -> bool {
        let host = host_in(endpoint);
        let is_own = |known: &KnownHost| {
            known.addresses().chain([&known.node]).any(|address| address == host)
        };
        !["localhost", "127.0.0.1", "::1"].contains(&host) && !self.peers("").any(is_own)
    }

    /// As seen from the hosts besides this node.
    pub async fn etcd_without(&self, node: &str) -> Result<Etcd, Failure> {
        self.host_ops.etcd(&self.peers(node).map(|peer| peer.host.clone()).collect_vec()).await
    }

    /// With a control-plane or etcd host among them, etcd is asked too.
    pub async fn examine(&self, chosen: impl Fn(&KnownHost) -> bool) -> Examination {
        let chosen: Vec<&KnownHost> = self.hosts.iter().filter(|known| chosen(known)).collect();
        let visits: Vec<_> = (chosen.iter())
            .map(|known| async { (known.node.clone(), self.host_ops.examine(&known.host).await) })
            .collect();
        let visits = futures::stream::iter(visits).buffer_unordered(HOSTS_AT_ONCE).collect();
        let etcd = async {
            match chosen.iter().any(|known| known.role.holds_quorum()) {
                true => Some(self.etcd_without("").await),
                false => None,
            }
        };
        let discovery = async { self.cluster?.discovery().await.ok() };
        let names = async { self.cluster?.api_server_names().await.ok() };
        let (hosts, etcd, discovery, names) = tokio::join!(visits, etcd, discovery, names);
        let (endpoint, ca_pins) = discovery.unzip();
        let servers = self.hosts.iter().filter(|known| known.role == Role::ControlPlane);
        Examination {
            now: self.cluster.map_or_else(jiff::Timestamp::now, Cluster::now),
            api_servers: servers.filter_map(|known| known.addresses().next().cloned()).collect(),
            ca_pins: ca_pins.unwrap_or_default(),
            api_server_names: names.unwrap_or_default(),
            hosts,
            etcd,
            endpoint,
        }
    }

    /// The node, and the hosts that it is compared with.
    pub async fn examine_for(&self, node: &str) -> Examination {
        if self.find(node).is_none_or(|known| !known.role.holds_quorum()) {
            let alone = self.examine(|known| known.node == node).await;
            // Under Kubespray a worker may be an etcd member too.
            if !alone.reports().any(|(_, report)| report.holds_quorum()) {
                return alone;
            }
        }
        self.examine(|known| known.node == node || known.role.holds_quorum()).await
    }

    /// All of a diagnosis's repairs but a rebuild and an uncordon, which change the cluster.
    pub async fn repair(
        &self,
        subject: &HostReport,
        (diagnosis, examination): (&Diagnosis, &Examination),
        tokens: Option<&dyn TokenIssuer>,
        progress: Progress<'_>,
    ) -> Result<(), Failure> {
        check_restart(subject, diagnosis, examination)?;
        let perform = |host_action| self.host_ops.perform(subject, host_action);
        for repair in diagnosis.repairs.iter().filter(|repair| repair.is_in_place()) {
            progress(repair.under_way());
            match repair {
                Repair::Readdress => {
                    for (from, to) in diagnosis.moved.iter() {
                        perform(HostAction::Readdress { from, to }).await?;
                    }
                }
                Repair::Repoint => {
                    drop(self.host_ops.repoint(&subject.host, &diagnosis.repointing).await?)
                }
                Repair::ReissueCertificates => {
                    self.reissue(subject, diagnosis, examination).await?
                }
                Repair::RenewCredentials => {
                    // Without an API server there is no token. Its turn comes once that is back.
                    if let Some(tokens) = tokens {
                        let join_token = tokens.issue().await?;
                        let renewal = HostAction::RenewCredentials(&join_token);
                        self.host_ops.perform(subject, renewal).await?;
                    }
                }
                Repair::StartServices => perform(HostAction::StartServices).await?,
                Repair::RestartKubelet => perform(HostAction::RestartKubelet).await?,
                Repair::RestartControlPlane => perform(HostAction::RestartControlPlane).await?,
                Repair::TrustKey | Repair::Rebuild | Repair::Uncordon => {}
            }
        }
        Ok(())
    }

    async fn reissue(
        &self,
        subject: &HostReport,
        diagnosis: &Diagnosis,
        examination: &Examination,
    ) -> Result<(), Failure> {
        for flaw in &diagnosis.flaws {
            let (certificate, names) = (&flaw.certificate, &flaw.names);
            let authority = certificate.purpose.authority();
            let signer = signer_for(examination, subject, authority).ok_or_else(|| {
                Failure::blocked(format!(
                    "no host that answers has the key of the {authority}; have its holder reissue {}",
                    certificate.path
                ))
            })?;
            let host_action = match certificate.purpose.is_authority() {
                true => HostAction::CopyAuthority { authority: certificate, donor: signer },
                false => HostAction::Reissue { certificate, names, signer },
            };
            self.host_ops.perform(subject, host_action).await?;
        }
        self.host_ops.perform(subject, HostAction::RestartControlPlane).await
    }
}

/// A sound member that restarts is, for that while, a member removed.
fn check_restart(
    subject: &HostReport,
    diagnosis: &Diagnosis,
    examination: &Examination,
) -> Result<(), Failure> {
    let restarts = [Repair::ReissueCertificates, Repair::RestartControlPlane];
    let etcd = examination.etcd().filter(|etcd| etcd.members.len() > 1);
    let own = etcd.and_then(|etcd| etcd.member_of(&subject.host.name, &subject.etcd_addresses()));
    match etcd.zip(own.filter(|member| member.is_sound())) {
        Some((etcd, own)) if restarts.iter().any(|repair| diagnosis.repairs.contains(repair)) => {
            let refusal =
                |cause| Failure::blocked(format!("its etcd would have to restart, and {cause}"));
            etcd.check_removal(own).map_err(refusal)
        }
        _ => Ok(()),
    }
}
