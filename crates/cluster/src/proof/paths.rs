//! The network paths that a probe tries, and what their results say about its node.

use std::collections::BTreeMap;

use super::check::NETWORK_CHECKS;
use super::{Check, Verdict};

/// Each value is the probe's port for that path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Path {
    /// To the cluster's DNS pods, by their own addresses.
    DnsPods = 10054,
    DnsService = 10055,
    /// To whatever the kubelet gives its pods as their name server.
    Resolver = 10056,
    /// To the Service `kubernetes`, which needs neither DNS nor the pod network.
    ApiService = 10057,
    /// To a second probe, on a healthy node.
    OtherProbe = 10058,
    /// From the API server's host to the probe.
    Inbound = 10080,
}

/// Whether each path that was tried works.
pub(super) type Answers = BTreeMap<Path, bool>;

/// A healthy node, and what a probe found there.
#[derive(Debug, Default)]
pub(super) struct Control {
    pub node: String,
    pub is_control_plane: bool,
    pub answers: Answers,
}

#[derive(Debug, Default)]
pub(super) struct Evidence {
    pub own: Answers,
    pub control: Option<Control>,
    pub has_other_nodes: bool,
    /// The DNS pods that the probe calls are on other nodes.
    pub dns_is_remote: bool,
    pub dns_is_up: bool,
    /// The probe's namespace has NetworkPolicies.
    pub has_policies: bool,
}

impl Evidence {
    pub fn checks(&self) -> Vec<Check> {
        let [pod_network, service, dns, inbound] = NETWORK_CHECKS;
        let (pods, services) = (self.pod_network(), self.service());
        let needs = |what: &str| (Verdict::NotChecked, format!("it needs {what}"));
        let lookup = match self.dns() {
            (Verdict::Failed, _) if pods.0 == Verdict::Failed => needs("the pod network"),
            (Verdict::Failed, _) if services.0 == Verdict::Failed => needs("Services"),
            own => own,
        };
        let reached = match self.inbound() {
            (Verdict::Failed, _) if pods.0 == Verdict::Failed => needs("the pod network"),
            own => own,
        };
        let all = [(pod_network, pods), (service, services), (dns, lookup), (inbound, reached)];
        all.map(|(name, (verdict, detail))| Check::of(name, verdict, detail)).into()
    }

    fn works(&self, path: Path) -> bool {
        self.own.get(&path) == Some(&true)
    }

    /// Whether the healthy node has tried some of these paths, and none works.
    fn fail_elsewhere(&self, paths: &[Path]) -> bool {
        let answers = self.control.iter().flat_map(|control| &control.answers);
        let tried = answers.filter(|(path, _)| paths.contains(path)).map(|(_, works)| *works);
        tried.max() == Some(false)
    }

    fn failed(&self, symptom: &str, is_excused: bool, cause: &str) -> (Verdict, String) {
        // With no healthy node to ask, a policy cannot be ruled out.
        let is_excused = is_excused || (self.has_policies && !self.has_other_nodes);
        let control = self.control.as_ref().map(|control| control.node.as_str());
        if is_excused && self.has_policies {
            let detail = format!(
                "{symptom}, which a NetworkPolicy in the probe's namespace may forbid; to have it \
                 checked, set proof.namespace to one that has none"
            );
            (Verdict::BrokenElsewhere, detail)
        } else if is_excused {
            let other = control.unwrap_or("other nodes");
            (Verdict::BrokenElsewhere, format!("{symptom}, and the same is true of {other}"))
        } else {
            let unlike = control.map(|node| format!(", unlike on {node}")).unwrap_or_default();
            (Verdict::Failed, format!("{symptom}{unlike}; {cause}"))
        }
    }

    fn pod_network(&self) -> (Verdict, String) {
        if self.works(Path::OtherProbe) || (self.dns_is_remote && self.works(Path::DnsPods)) {
            return (Verdict::Passed, "a pod on another node answers".into());
        } else if !self.dns_is_remote && !self.has_other_nodes {
            return (Verdict::NotChecked, "there is no other healthy node".into());
        }
        let only_probes_can_tell = !self.dns_is_remote && self.control.is_some();
        let is_excused = self.fail_elsewhere(&[Path::DnsPods])
            || (only_probes_can_tell
                && (self.has_policies || self.fail_elsewhere(&[Path::Inbound])));
        self.failed(
            "a pod on it cannot reach pods on other nodes",
            is_excused,
            "a firewall or security group is likely to drop the pod network's traffic (flannel uses \
             UDP 8472; Calico IP-in-IP and TCP 179, or UDP 4789; Cilium UDP 8472), or the host does \
             not forward packets",
        )
    }

    fn service(&self) -> (Verdict, String) {
        let paths = [Path::DnsService, Path::ApiService];
        if paths.into_iter().any(|path| self.works(path)) {
            return (Verdict::Passed, "a Service answers".into());
        }
        self.failed(
            "a pod on it cannot reach any Service",
            self.fail_elsewhere(&paths),
            "check kube-proxy's log there, and that no firewall or route of the host takes the \
             Service range",
        )
    }

    fn dns(&self) -> (Verdict, String) {
        if self.works(Path::Resolver) {
            return (Verdict::Passed, "cluster DNS answers".into());
        } else if !self.dns_is_up {
            return (Verdict::BrokenElsewhere, "cluster DNS has no Ready pod on any node".into());
        }
        let cause = match self.works(Path::DnsService) {
            true => {
                "the DNS Service answers, so check the kubelet's clusterDNS, and any DNS cache on the node"
            }
            false => "a firewall is likely to drop port 53, or the DNS Service's address",
        };
        let is_excused = self.fail_elsewhere(&[Path::Resolver]);
        self.failed("a pod on it gets no answer from cluster DNS", is_excused, cause)
    }

    fn inbound(&self) -> (Verdict, String) {
        if self.works(Path::Inbound) {
            return (Verdict::Passed, "the API server's host reaches a pod on it".into());
        }
        // A NetworkPolicy never blocks a host from its own pods, so a control-plane node is no fair
        // comparison.
        let is_unfair = self.control.as_ref().is_some_and(|control| control.is_control_plane);
        self.failed(
            "a pod on it cannot be reached from the API server's host",
            self.fail_elsewhere(&[Path::Inbound]) || (is_unfair && self.has_policies),
            "a firewall is likely to drop new connections to its pods",
        )
    }
}

#[cfg(test)]
mod tests {
    use super::Path::{ApiService, DnsPods, DnsService, Inbound, OtherProbe, Resolver};
    use super::*;

    const ALL: [Path; 6] = [DnsPods, DnsService, Resolver, ApiService, OtherProbe, Inbound];

    fn evidence(own: &[Path], elsewhere: &[Path]) -> Evidence {
        let but = |broken: &[Path]| ALL.map(|path| (path, !broken.contains(&path))).into();
        Evidence {
            own: but(own),
            control: Some(Control { answers: but(elsewhere), ..Control::default() }),
            has_other_nodes: true,
            dns_is_remote: true,
            dns_is_up: true,
            has_policies: false,
        }
    }

    fn named(evidence: &Evidence, verdict: Verdict) -> Vec<&'static str> {
        let checks = evidence.checks();
        checks.iter().filter(|check| check.verdict == verdict).map(|check| check.name).collect()
    }

    #[test]
    fn each_fault_fails_its_own_check_and_no_other() {
        let blamed = |broken: &[Path]| named(&evidence(broken, &[]), Verdict::Failed);
        assert_eq!(blamed(&[]), [""; 0]);
        assert_eq!(blamed(&[DnsPods, DnsService, Resolver, OtherProbe, Inbound]), ["pod-network"]);
        assert_eq!(blamed(&[DnsService, Resolver, ApiService]), ["service"]);
        assert_eq!(blamed(&[DnsPods, DnsService, Resolver]), ["dns"], "port 53 is dropped");
        assert_eq!(blamed(&[Resolver]), ["dns"]);
        assert_eq!(blamed(&[Inbound]), ["inbound"]);
    }

    #[test]
    fn what_fails_on_a_healthy_node_too_is_reported_and_not_blamed() {
        let everywhere = evidence(&ALL, &ALL);
        assert_eq!(named(&everywhere, Verdict::BrokenElsewhere), NETWORK_CHECKS);
        let mixed = evidence(&[Resolver, Inbound], &[Inbound]);
        assert_eq!(named(&mixed, Verdict::Failed), ["dns"]);

        let closed = Evidence { has_policies: true, ..everywhere };
        let checks = closed.checks();
        assert!(checks.iter().all(|check| check.passed && check.detail.contains("NetworkPolicy")));
        let despite_policies = Evidence { has_policies: true, ..evidence(&[Resolver], &[]) };
        assert_eq!(named(&despite_policies, Verdict::Failed), ["dns"]);
    }

    #[test]
    fn a_cluster_whose_dns_waits_for_this_very_node_does_not_hold_it_back() {
        let mut first = evidence(&[DnsPods, DnsService, Resolver], &[]);
        first.dns_is_up = false;
        first.dns_is_remote = false;
        assert_eq!(named(&first, Verdict::Passed), ["pod-network", "service", "inbound"]);
        assert_eq!(named(&first, Verdict::BrokenElsewhere), ["dns"]);
    }
}
