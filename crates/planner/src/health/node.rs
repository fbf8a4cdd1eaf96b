//! Why one node is out, and the least that will bring it back.

use std::collections::BTreeSet;

use poolkeeper_model::{
    Disk, Examination, Failure, Finding, FindingKind, HostReport, Machine, MemberHealth, Node,
    Purpose, Repair, Repointing, Role, host_in,
};

use super::certificates::{self, Flaw};

pub struct Subject<'a> {
    pub name: &'a str,
    pub role: Role,
    /// The API server has answered, so that a missing record or Node means something.
    pub is_on_record: bool,
    /// A rebuild is asked for, whatever is found.
    pub rebuild: bool,
    pub machine: Option<&'a Machine>,
    /// The Node of this name, whoever's it is.
    pub node: Option<&'a Node>,
}

#[derive(Clone, Debug, Default)]
pub struct Diagnosis {
    /// Each cause, with its evidence.
    pub causes: Vec<Finding>,
    pub repairs: BTreeSet<Repair>,
    /// The certificates to reissue.
    pub flaws: Vec<Flaw>,
    /// The address that the node had, and the one that it has.
    pub moved: Option<(String, String)>,
    pub repointing: Repointing,
}

/// Fails where the host did not answer, or may not be this node's.
pub fn diagnose(subject: &Subject, examination: &Examination) -> Result<Diagnosis, Failure> {
    let report = match examination.hosts.get(subject.name) {
        Some(Ok(report)) => report,
        Some(Err(unexamined)) => return Err(unexamined.clone().into_failure(subject.name)),
        None => {
            let command = format!("poolkeeper node rejoin {} --address ADDRESS", subject.name);
            return Err(Failure::blocked(format!("its address is not known; run: {command}")));
        }
    };
    let mut case = Case { subject, examination, report, found: Diagnosis::default() };
    super::identity::check(subject, report)?;
    // Kubespray's etcd hosts need be no Nodes.
    let is_bare_etcd =
        subject.role == Role::Etcd && subject.machine.is_none() && report.etcd.is_some();
    if report.is_set_up || is_bare_etcd {
        case.address();
        case.certificates();
        case.services();
        case.api_server();
        case.endpoints();
    } else {
        case.wiped();
    }
    case.membership();
    case.node_object();
    let mut found = case.found;
    let full = report.disks.iter().filter(|_| report.is_set_up).find_map(Disk::shortage);
    let full = full.map(|text| Finding::blocker(FindingKind::DiskFull, subject.name, text));
    found.causes.extend(full);
    if subject.rebuild || found.repairs.contains(&Repair::Rebuild) {
        if report.holds_quorum() && !subject.role.holds_quorum() {
            return Err(Failure::blocked(
                "it needs a rebuild, and runs etcd or an API server although its pool is one of \
                 workers; rebuild it the way it was installed",
            ));
        }
        found.repairs = [Repair::Rebuild].into();
    } else if found.repairs.contains(&Repair::RenewCredentials) {
        // That starts them too, and the kubelet afresh.
        found.repairs.remove(&Repair::StartServices);
        found.repairs.remove(&Repair::RestartKubelet);
    }
    Ok(found)
}

struct Case<'a> {
    subject: &'a Subject<'a>,
    examination: &'a Examination,
    report: &'a HostReport,
    found: Diagnosis,
}

impl Case<'_> {
    fn note(&mut self, kind: FindingKind, evidence: String, repair: Repair) {
        self.found.causes.push(Finding::warning(kind, self.subject.name, evidence));
        self.found.repairs.insert(repair);
    }

    /// The address that the cluster knows it by.
    fn known_address(&self) -> Option<&String> {
        self.subject.node.and_then(|node| node.address.as_ref())
    }

    fn is_ready(&self) -> bool {
        self.subject.node.is_some_and(Node::is_ready)
    }

    fn wiped(&mut self) {
        let evidence = "the kubelet has no configuration, so the host was reset or reinstalled";
        self.note(FindingKind::WipedHost, evidence.into(), Repair::Rebuild);
        if let Some(node) = self.subject.node {
            let evidence = format!("its Node is still there, {}, with no kubelet", node.readiness);
            self.note(FindingKind::LeftoverNode, evidence, Repair::Rebuild);
        }
        let old = self.known_address().filter(|address| !self.report.has(address));
        self.found.moved = old.map(|old| (old.clone(), self.new_address()));
    }

    /// The one that it is reached at, unless that is translated on the way.
    fn new_address(&self) -> String {
        let host = &self.report.host;
        let mut addresses = host.node_address.iter().chain([&host.address]);
        let wanted = addresses.find(|address| self.report.has(address));
        wanted.or(self.report.addresses.first()).cloned().unwrap_or_default()
    }

    fn address(&mut self) {
        let report = self.report;
        let failing_server = report.api_server.as_ref().filter(|server| !server.is_ready);
        let own = [
            report.node_ip.as_ref(),
            report.etcd.as_ref().map(|etcd| &etcd.listens_on),
            // What works may give out an address that its cloud translates.
            failing_server.filter(|_| report.etcd.is_none()).map(|server| &server.address),
            self.known_address().filter(|_| !self.is_ready() && !report.holds_quorum()),
        ];
        let is_address = |text: &&String| {
            text.parse().is_ok_and(|address: std::net::IpAddr| !address.is_unspecified())
        };
        let old = own.into_iter().flatten().filter(is_address).find(|address| !report.has(address));
        let Some(old) = old else { return };
        let (old, new) = (old.clone(), self.new_address());
        // Certificates, manifests and etcd's membership all hold a control-plane host's address.
        let repair =
            if self.subject.role.holds_quorum() { Repair::Rebuild } else { Repair::Readdress };
        self.note(FindingKind::AddressChanged, format!("it had {old}, and has {new}"), repair);
        self.found.moved = Some((old, new));
    }

    fn certificates(&mut self) {
        if self.report.is_set_up && self.report.kubelet_server.is_none() {
            let evidence = "/etc/kubernetes/kubelet.conf is missing, or names no API server";
            self.note(FindingKind::StaleCredentials, evidence.into(), Repair::RenewCredentials);
        }
        for flaw in certificates::flaws(self.examination, self.subject.name, self.report) {
            let (purpose, evidence) = (flaw.certificate.purpose, flaw.evidence.clone());
            let kind = match purpose.is_kubelets() {
                _ if flaw.is_only_expiring => FindingKind::CertificateExpiring,
                true => FindingKind::StaleCredentials,
                false => FindingKind::StaleCertificate,
            };
            if purpose.is_authority() && flaw.is_only_expiring {
                // The same on every host, and no repair of one node's.
                continue;
            } else if purpose == Purpose::ClusterCa {
                self.note(kind, evidence, Repair::Rebuild);
            } else if purpose.is_kubelets() {
                self.note(kind, evidence, Repair::RenewCredentials);
            } else {
                self.note(kind, evidence, Repair::ReissueCertificates);
                self.found.flaws.push(flaw);
            }
        }
    }

    fn services(&mut self) {
        let report = self.report;
        let has_etcd = report.etcd.as_ref().is_some_and(|etcd| etcd.is_service);
        let units = [
            Some((report.runtime.as_str(), FindingKind::RuntimeStopped)),
            has_etcd.then_some(("etcd", FindingKind::EtcdStopped)),
            Some(("kubelet", FindingKind::KubeletStopped)),
        ];
        for (unit, kind) in units.into_iter().flatten() {
            if report.services.get(unit) == Some(&false) {
                let evidence = format!("the service {unit} is not running");
                self.note(kind, evidence, Repair::StartServices);
            }
        }
    }

    fn api_server(&mut self) {
        let is_due = self.subject.is_on_record && self.subject.role == Role::ControlPlane;
        if is_due && self.report.api_server.is_none() {
            let evidence = "/etc/kubernetes/manifests/kube-apiserver.yaml is gone";
            self.note(FindingKind::WipedHost, evidence.into(), Repair::Rebuild);
        }
    }

    /// A host that was away while the control plane changed has missed that.
    fn endpoints(&mut self) {
        let (present, report) = (&self.examination.api_servers, self.report);
        let endpoint = self.examination.endpoint.as_ref().filter(|_| !present.is_empty());
        let Some(endpoint) = endpoint else { return };
        let mut gone: Vec<String> =
            report.proxied.iter().filter(|address| !present.contains(address)).cloned().collect();
        // With none in common, a proxy that works has other addresses for the same hosts.
        if gone.len() == report.proxied.len() && self.is_ready() {
            gone.clear();
        }
        let mut evidence = Vec::from_iter(
            (!gone.is_empty()).then(|| format!("its local API proxy lists {}", gone.join(" and "))),
        );
        let server = report.kubelet_server.as_deref().map(host_in).filter(|host| {
            host.parse().is_ok_and(|address: std::net::IpAddr| !address.is_loopback())
                && *host != host_in(endpoint)
                && !present.iter().any(|address| address == host)
        });
        if let Some(server) = server.filter(|_| !self.is_ready()) {
            evidence.push(format!("its kubelet asks {server}"));
            gone.push(server.to_owned());
        }
        if !gone.is_empty() {
            let evidence = format!("{}, where no API server is", evidence.join(" and "));
            self.note(FindingKind::StaleEndpoint, evidence, Repair::Repoint);
            let mut reports = self.examination.reports();
            let server = reports.find_map(|(_, report)| report.api_server.as_ref());
            let port = server.map_or(6443, |server| server.port);
            let with_port = |address: &String| poolkeeper_model::with_port(address, port);
            self.found.repointing = Repointing {
                gone,
                successor: Some(endpoint.clone()),
                api_servers: present.iter().map(with_port).collect(),
                etcd_servers: Vec::new(),
            };
        }
    }

    fn membership(&mut self) {
        let etcd = self.examination.etcd().filter(|_| self.subject.role.holds_quorum());
        let Some(etcd) = etcd else { return };
        let old = self.found.moved.iter().map(|(old, _)| old);
        let addresses: Vec<String> =
            self.report.etcd_addresses().into_iter().chain(old.cloned()).collect();
        let evidence = match (etcd.member_of(self.subject.name, &addresses), &self.report.etcd) {
            (None, None) => return,
            (None, Some(_)) => "the host has etcd, and etcd has no member for it".into(),
            (Some(member), Some(own)) if !own.has_data => {
                format!("etcd lists {member}, and {} has no data", own.data_dir)
            }
            (Some(member), _) if member.is_sound() && self.found.moved.is_none() => return,
            (Some(member), Some(_)) if self.found.moved.is_none() => {
                match (&member.health, member.fault()) {
                    (MemberHealth::Unhealthy(_), _) if !member.is_learner => return,
                    (_, fault) => fault.unwrap_or_default(),
                }
            }
            (Some(member), _) => format!("etcd still lists {member}, which cannot come back"),
        };
        self.note(FindingKind::StaleEtcdMember, evidence, Repair::Rebuild);
    }

    fn node_object(&mut self) {
        let (name, report) = (self.subject.name, self.report);
        let is_explained = !self.found.causes.is_empty();
        let member =
            self.examination.etcd().and_then(|etcd| etcd.member_of(name, &report.etcd_addresses()));
        // Without a quorum no member or API server is well, through no fault of its own.
        let has_quorum = self.examination.etcd().is_some_and(|etcd| etcd.has_quorum());
        let is_unready = report.api_server.as_ref().is_some_and(|server| !server.is_ready);
        let fault = member.and_then(|member| member.fault());
        let fault = fault.or(is_unready.then(|| "its API server is not ready".into()));
        if let Some(fault) = fault.filter(|_| has_quorum && !is_explained) {
            let evidence = format!(
                "{fault}; if a restart does not help, `poolkeeper node rejoin --rebuild` resets it"
            );
            self.note(FindingKind::Unresponsive, evidence, Repair::RestartControlPlane);
        }
        match self.subject.node {
            None if self.subject.is_on_record && report.is_set_up => {
                let evidence = "its Node was deleted, and a kubelet registers only when it starts; \
                                pods that are still there may be restarted, with new addresses";
                self.note(FindingKind::NodeMissing, evidence.into(), Repair::RestartKubelet);
            }
            Some(node) if !node.is_ready() && !is_explained => {
                let mut evidence = format!("it is {} ({})", node.readiness, node.not_ready_reason);
                if !report.complaint.is_empty() {
                    evidence += &format!(", and the kubelet last said: {}", report.complaint);
                }
                self.note(FindingKind::Unresponsive, evidence, Repair::RestartKubelet);
            }
            _ => {}
        }
        if self.subject.node.is_some_and(|node| node.unschedulable) {
            self.note(FindingKind::ForgottenCordon, "it is cordoned".into(), Repair::Uncordon);
        }
    }
}
