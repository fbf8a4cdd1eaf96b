//! The `ansible-playbook` command for each part of an upgrade.

use itertools::Itertools;
use poolkeeper_ansible::kubespray::{CONTROL_PLANE, ETCD, Member, NODES};
use poolkeeper_model::{Role, UpgradeRequest, Version};
use rand::distr::{Alphanumeric, SampleString};
use serde_json::json;

use crate::kubespray::plays::{Surroundings, written};
use crate::playbook::{Play, Purpose, Target};

pub(super) const UPGRADE_CLUSTER: &str = "upgrade-cluster.yml";

const ADD_ONS: &str = "network,external-cloud-controller,policy-controller,kubelet-csr-approver,\
                       ingress-controller,external-provisioner,apps";
/// All that a worker gets but etcd, whose version goes with the control plane's.
const KUBELET: &str = "preinstall,download,container-engine,node,kubeadm,network,node-label,\
                       node-taint,post-upgrade";

/// `None` for all of them.
fn tags(part: Purpose, role: Role) -> Option<String> {
    let own = match (part, role) {
        (Purpose::Etcd, _) => "download,etcd".into(),
        // Up to 2.29 the role's tag is master. Calico's checks are part of preinstall.
        (Purpose::ControlPlane, _) => {
            "preinstall,download,control-plane,master,client,cluster-roles".into()
        }
        (Purpose::Proxy, _) => "kube-proxy".into(),
        (Purpose::AddOns, _) => ADD_ONS.into(),
        (Purpose::Kubelet, Role::Etcd) => KUBELET.into(),
        // With these it would also apply the add-ons again, at the kubelet's version.
        (Purpose::Kubelet, Role::ControlPlane) => KUBELET.replace("kubeadm,network,", ""),
        (Purpose::Kubelet, Role::Worker | Role::Infra) => return None,
        (Purpose::Download | Purpose::Join | Purpose::Leave, _) => "asserts,download".into(),
    };
    Some(format!("--tags=facts,{own}"))
}

impl Surroundings<'_> {
    /// Those that take a host's control plane to its next version, in order. Each has the host
    /// that it is limited to.
    pub(super) fn parts_for<'a>(
        &'a self,
        request: &UpgradeRequest,
        own: &'a str,
    ) -> Vec<(Purpose, &'a str)> {
        let (is_first, servers) = (request.ahead.is_none(), self.cluster.hosts_in(CONTROL_PLANE));
        // Some releases would restart every member in the limit at once.
        let mut members = self.cluster.hosts_in(ETCD);
        members.retain(|name| {
            !self.has_etcd_in_pods() && (*name == own || (is_first && !servers.contains(name)))
        });
        // kubeadm then points kube-proxy at one API server, and only a worker's play undoes that.
        let is_serving = |member: &&Member| {
            self.context.nodes.get(&member.node_name()).is_some_and(|node| node.serving.is_some())
        };
        let workers =
            self.cluster.hosts_in(NODES).into_iter().filter(|name| !servers.contains(name));
        let worker = workers.filter_map(|name| self.member(name)).find(is_serving);
        let worker = worker.filter(|_| is_first || request.is_last);

        let mut parts = Vec::from_iter(members.into_iter().map(|name| (Purpose::Etcd, name)));
        parts.push((Purpose::ControlPlane, own));
        parts.extend(worker.map(|worker| (Purpose::Proxy, worker.name.as_str())));
        parts.extend(request.is_last.then_some((Purpose::AddOns, own)));
        parts
    }

    /// `hosts` are at least one, and but for a download all of one role.
    pub(super) fn upgrade(
        &self,
        part: Purpose,
        hosts: &[(&UpgradeRequest, &Target)],
        version: Version,
        kubespray: Option<Version>,
    ) -> Play {
        let (request, targets) =
            (hosts[0].0, hosts.iter().map(|(_, own)| own.name.as_str()).collect_vec());
        let more = match part {
            // The add-ons are applied on the first host, and the others have their own parts of them.
            Purpose::AddOns => self.cluster.hosts_in(CONTROL_PLANE),
            _ => Vec::new(),
        };
        let limit = targets.iter().copied().chain(more).unique().collect_vec();
        // Kubespray would make a token that lasts a day. No host joins, so this one need not exist.
        let word = |length| Alphanumeric.sample_string(&mut rand::rng(), length).to_lowercase();
        let mut vars = json!({
            "kube_version": written(version, kubespray),
            "kubeadm_token": format!("{}.{}", word(6), word(16)),
            "kubeadm_refresh_token": false,
            "upgrade_node_post_upgrade_confirm": false,
            "system_upgrade": false,
        });
        if part == Purpose::Kubelet && request.node.role != Role::ControlPlane {
            // It is asked for even where the worker has its etcd certificates already.
            vars["kubeadm_certificate_key"] = "0".repeat(64).into();
        } else if part == Purpose::ControlPlane {
            // That host runs `kubeadm upgrade apply`, whatever its place in the inventory.
            let ahead =
                self.members.iter().find(|member| Some(member.node_name()) == request.ahead);
            vars["first_kube_control_plane"] =
                ahead.map_or(targets[0], |member| &member.name).into();
        }
        let mut play =
            self.play(UPGRADE_CLUSTER, &limit, self.overlay_for(&limit, kubespray), vars);
        play.targets = targets.into_iter().map(str::to_owned).collect();
        // The cordon, the drain and any reboot are poolkeeper's.
        play.options.push("--skip-tags=pre-upgrade,system-upgrade".into());
        play.options.extend(tags(part, request.node.role));
        play
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use poolkeeper_ansible::kubespray::Cluster;
    use poolkeeper_ansible::{Dialect, Inventory};
    use poolkeeper_model::{Context, Machine, Neighbour, NodeSpec};

    use super::*;
    use crate::kubespray::Config;
    use crate::samples::worker;

    const HOSTS: &str =
        "[kube_control_plane]\ncp1\ncp2\ncp3\n[etcd]\ncp1\ncp2\netcd1\n[kube_node]\ndead\nweb1\n";
    const VERSION: Version = Version::new(1, 34, 3);

    /// The limit of each part, and the variables of the control plane's.
    fn turn(
        name: &str,
        ahead: Option<&str>,
        is_last: bool,
    ) -> (Vec<String>, poolkeeper_ansible::Vars) {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("hosts.ini"), HOSTS).unwrap();
        let inventory =
            Inventory::load(&folder.path().join("hosts.ini"), Dialect::Kubespray).unwrap();
        let serving = Some(Arc::new(Machine::default()));
        let web =
            Neighbour { address: None, role: Role::Worker, joiner: None, serving, version: None };
        let context = Context { nodes: [("web1".into(), web)].into(), ..Context::default() };
        let config = Config::default();
        let around = Surroundings::new(&config, &context, Cluster(&inventory)).unwrap();
        let request = UpgradeRequest {
            on: Default::default(),
            node: NodeSpec { role: Role::ControlPlane, ..worker(name, VERSION) },
            control_plane: vec![VERSION],
            kubelet: vec![VERSION],
            cluster: VERSION,
            settings: Default::default(),
            ahead: ahead.map(Into::into),
            is_last,
            handle: None,
            run: String::new(),
        };
        let play = |part, host| {
            around.upgrade(
                part,
                &[(&request, &Target::new(host, None))],
                VERSION,
                Some(Version::new(2, 27, 0)),
            )
        };
        let parts = around.parts_for(&request, name).into_iter();
        let limits = parts.map(|(part, host)| format!("{part} {}", play(part, host).options[1]));
        (limits.collect(), play(Purpose::ControlPlane, name).vars)
    }

    #[test]
    fn whichever_host_goes_first_applies_the_upgrade_and_etcd_goes_a_member_at_a_time() {
        let (limits, vars) = turn("cp2", None, false);
        let expected = [
            "etcd --limit=cp2",
            "etcd --limit=etcd1",
            "controlplane --limit=cp2",
            "proxy --limit=web1",
        ];
        assert_eq!(limits, expected);
        assert_eq!([&vars["first_kube_control_plane"], &vars["kube_version"]], ["cp2", "v1.34.3"]);

        let (limits, vars) = turn("cp1", Some("cp2"), false);
        assert_eq!(limits, ["etcd --limit=cp1", "controlplane --limit=cp1"]);
        assert_eq!(vars["first_kube_control_plane"], "cp2");
    }

    #[test]
    fn the_last_host_brings_the_add_ons() {
        let expected =
            ["controlplane --limit=cp3", "proxy --limit=web1", "addons --limit=cp3,cp1,cp2"];
        assert_eq!(turn("cp3", Some("cp1"), true).0, expected);
    }
}
