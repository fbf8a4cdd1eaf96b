//! What is wrong across hosts: etcd, clocks and versions.

use std::collections::BTreeSet;

use itertools::Itertools;
use poolkeeper_model::{
    Etcd, EtcdMember, Examination, Finding, FindingKind, HostReport, KnownHost, MemberHealth, Role,
    Snapshot, host_in, names,
};

/// Certificates and leases bear this much, and a slow login cannot be told from less.
const MOST_CLOCK_SECONDS: u64 = 30;

fn node_of<'a>(
    member: &EtcdMember,
    hosts: &'a [KnownHost],
    examination: &Examination,
) -> Option<&'a str> {
    let has_it = |known: &&KnownHost| {
        let report = examination.hosts.get(&known.node).and_then(|report| report.as_ref().ok());
        let reported = report.map(HostReport::etcd_addresses).unwrap_or_default();
        known.addresses().chain(&reported).any(|address| address == member.address())
    };
    let by_name = || hosts.iter().find(|known| known.node == member.name);
    hosts.iter().find(has_it).or_else(by_name).map(|known| known.node.as_str())
}

pub fn etcd(examination: &Examination, hosts: &[KnownHost]) -> Vec<Finding> {
    let etcd = match &examination.etcd {
        None => return Vec::new(),
        Some(Ok(etcd)) => etcd,
        // Each of those hosts has a finding that says why, such as a wrong login.
        Some(Err(_)) if !examination.reports().any(|(_, report)| report.holds_quorum()) => {
            let text = "its health is not known, as none of its hosts could be examined over SSH";
            return vec![Finding::warning(FindingKind::Unknown, "etcd", text)];
        }
        Some(Err(failure)) => {
            let text = format!("{failure}; see what is found on its hosts");
            return vec![Finding::blocker(FindingKind::EtcdUnhealthy, "etcd", text)];
        }
    };
    if !etcd.has_quorum() {
        let text = format!(
            "{} of {} healthy, so nothing can be written: {}; follow the recovery procedure",
            etcd.sound().count(),
            names::count(etcd.voters(), "member"),
            etcd.members.iter().filter_map(EtcdMember::fault).join("; ")
        );
        return vec![Finding::blocker(FindingKind::QuorumLost, "etcd", text)];
    }
    let of_member = |member: &EtcdMember| {
        let fault = member.fault()?;
        let (object, remedy) = match node_of(member, hosts, examination) {
            Some(node) => (
                node.to_owned(),
                format!(
                    "run `poolkeeper node rejoin {node}`, or if its host is gone for good: poolkeeper \
                     node replace {node}"
                ),
            ),
            None => (
                member.to_string(),
                format!(
                    "it is no node's; if its host is gone for good, run on {}: etcdctl member remove {:x}",
                    etcd.seen_from.name, member.id
                ),
            ),
        };
        Some(Finding::blocker(FindingKind::EtcdUnhealthy, object, format!("{fault}; {remedy}")))
    };
    let mut findings: Vec<Finding> = etcd.members.iter().filter_map(of_member).collect();
    let leaderless = (findings.is_empty() && etcd.leader().is_none()).then(|| {
        "its members do not agree on a leader; if that lasts, check the network between them".into()
    });
    if let Some(text) = etcd.check_alarm().err().map(|alarm| alarm.to_string()).or(leaderless) {
        findings.push(Finding::blocker(FindingKind::EtcdUnhealthy, "etcd", text));
    }
    findings.extend(strays(examination, etcd));
    findings.extend(examination.reports().filter_map(|(name, report)| {
        let hazard = report.check_unforced().err()?;
        Some(Finding::blocker(FindingKind::EtcdUnhealthy, name, hazard.to_string()))
    }));
    findings
}

/// API servers that still list a member which has gone.
fn strays(examination: &Examination, etcd: &Etcd) -> Vec<Finding> {
    let urls =
        etcd.members.iter().flat_map(|member| member.client_url.iter().chain(&member.peer_urls));
    let is_member = |host: &str| urls.clone().any(|url| host_in(url) == host);
    let stray = |(name, report): (&str, &HostReport)| {
        let listed = &report.api_server.as_ref()?.etcd_servers;
        let (known, gone): (Vec<&String>, Vec<&String>) =
            listed.iter().partition(|url| is_member(host_in(url)));
        // With none in common, it reaches them under other names.
        let gone = gone.first().filter(|_| !known.is_empty())?;
        let text = format!(
            "its API server lists {gone}, which is no etcd member; take it out of --etcd-servers in \
             /etc/kubernetes/manifests/kube-apiserver.yaml there"
        );
        Some(Finding::blocker(FindingKind::StaleEndpoint, name, text))
    };
    examination.reports().filter_map(stray).collect()
}

/// The way back from a lost quorum, a line each. poolkeeper does none of it by itself.
pub fn recovery(examination: &Examination, hosts: &[KnownHost]) -> Vec<String> {
    let lost = match &examination.etcd {
        Some(Ok(etcd)) => !etcd.has_quorum(),
        Some(Err(_)) => examination.reports().any(|(_, report)| report.etcd.is_some()),
        None => false,
    };
    // Then it is the asking that has failed, and not etcd.
    let is_served = examination
        .reports()
        .any(|(_, report)| report.api_server.as_ref().is_some_and(|server| server.is_ready));
    if !lost || is_served {
        return Vec::new();
    }
    // The one whose log goes furthest. Of one that does not answer, that is not known.
    let answering = examination.etcd().into_iter().flat_map(|etcd| &etcd.members);
    let answering = answering
        .filter(|member| member.raft_index.is_some() && member.health != MemberHealth::Replaced);
    let survivor = answering.max_by_key(|member| member.raft_index).and_then(|member| {
        let name = node_of(member, hosts, examination)?;
        Some((name, examination.hosts.get(name)?.as_ref().ok()?.etcd.as_ref()?))
    });
    let others =
        hosts.iter().filter(|known| known.role.holds_quorum()).map(|known| known.node.as_str());
    let others: Vec<&str> =
        others.filter(|name| survivor.is_none_or(|own| own.0 != *name)).collect();
    let others = if others.is_empty() || survivor.is_none() {
        "the other hosts".into()
    } else {
        others.join(", ")
    };
    let mut steps = vec![
        "Bring back the members that are down, which loses nothing: power their hosts on, and for \
         one that answers SSH, run `poolkeeper node rejoin NODE`. Go on only if too many are gone \
         for good."
            .to_owned(),
        format!(
            "Make sure that etcd cannot start on {others}: power off, or stop kubelet and etcd."
        ),
    ];
    match survivor {
        Some((name, etcd)) => {
            let (add, remove) = match etcd.is_service {
                true => (
                    "add ETCD_FORCE_NEW_CLUSTER=true to /etc/etcd.env and run `systemctl restart etcd`",
                    "take that line out and restart it again",
                ),
                false => (
                    "add `- --force-new-cluster` to the command in /etc/kubernetes/manifests/etcd.yaml",
                    "take that line out",
                ),
            };
            steps.push(format!(
                "On {name}, keep a copy of the data: cp -a {0} {0}.before-recovery",
                etcd.data_dir
            ));
            steps.push(format!(
                "On {name}, {add}. Writes that had not reached it are lost. Once `kubectl get nodes` \
                 answers, {remove}."
            ));
        }
        None => steps.push(
            "No member answers, so poolkeeper cannot tell whose data is newest. Take the host with the \
             newest file in /var/lib/etcd/member/wal, copy that data aside, and start its etcd once \
             with --force-new-cluster. If no host has any, restore on one the newest \
             snapshot with `etcdutl snapshot restore FILE --name NODE --data-dir /var/lib/etcd \
             --initial-cluster NODE=https://ADDRESS:2380 --initial-advertise-peer-urls \
             https://ADDRESS:2380`, and start etcd. All since the snapshot is lost."
                .into(),
        ),
    }
    steps.push(format!(
        "For each of {others}, one at a time, run `poolkeeper node rejoin NODE`, or if it is gone for \
         good, `poolkeeper node replace NODE`. Power on only the one whose turn it is: two that still \
         have their old data could form a second cluster."
    ));
    steps
}

/// Each host against most of the others, so that a wrong clock on this machine accuses nobody.
pub fn clocks(examination: &Examination) -> Vec<Finding> {
    let readings = examination.reports().map(|(name, report)| (name, report.clock_ahead_seconds));
    let readings = readings.chain([("this machine", 0)]);
    let all = readings.clone().map(|(_, ahead)| ahead).sorted().collect_vec();
    let middle = all[all.len() / 2];
    let skewed = readings.filter_map(|(name, ahead)| {
        let (seconds, side) =
            (ahead.abs_diff(middle), if ahead > middle { "ahead of" } else { "behind" });
        let text = format!(
            "its clock is {seconds} s {side} the others'; there, run: sudo timedatectl set-ntp true"
        );
        (seconds > MOST_CLOCK_SECONDS).then(|| Finding::blocker(FindingKind::ClockSkew, name, text))
    });
    skewed.collect()
}

pub fn versions(snapshot: &Snapshot) -> Vec<Finding> {
    let skewed = snapshot.nodes.values().filter_map(|node| {
        let problem = node.version?.check_skew(snapshot.cluster.version).err()?;
        let text = format!(
            "{problem}; upgrade it in place, or run: poolkeeper node replace {}",
            node.name
        );
        Some(Finding::blocker(FindingKind::VersionSkew, &node.name, text))
    });
    let control_plane = snapshot.nodes.values().filter(|node| node.role() == Role::ControlPlane);
    let mixed: BTreeSet<_> = control_plane.filter_map(|node| node.version).collect();
    let mixed = (mixed.len() > 1).then(|| {
        let text = format!(
            "its kubelets are at {}; finish the upgrade, with `kubeadm upgrade node` or upgrade-cluster.yml",
            mixed.iter().join(" and ")
        );
        Finding::warning(FindingKind::VersionMismatch, "the control plane", text)
    });
    skewed.chain(mixed).collect()
}
