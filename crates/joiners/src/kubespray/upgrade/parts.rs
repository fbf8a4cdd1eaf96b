//! The `ansible-playbook` command for each part of an upgrade.

use itertools::Itertools;
use poolkeeper_ansible::kubespray::{CONTROL_PLANE, ETCD};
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
        (Purpose::ControlPlane, _) => "download,control-plane,client,cluster-roles".into(),
        (Purpose::AddOns, _) => ADD_ONS.into(),
        (Purpose::Kubelet, Role::Etcd) => KUBELET.into(),
        // With these it would also apply the add-ons again, at the kubelet's version.
        (Purpose::Kubelet, Role::ControlPlane) => KUBELET.replace("kubeadm,network,", ""),
        (Purpose::Kubelet, Role::Worker | Role::Infra) => return None,
        (Purpose::Download | Purpose::Join | Purpose::Leave, _) => "download".into(),
    };
    Some(format!("--tags=facts,{own}"))
}

impl Surroundings<'_> {
    /// Those that take a host's control plane to its next version, in order.
    pub(super) fn parts_for(&self, request: &UpgradeRequest) -> Vec<Purpose> {
        let has_etcd = request.ahead.is_none() && !self.has_etcd_in_pods();
        let parts = [
            (Purpose::Etcd, has_etcd),
            (Purpose::ControlPlane, true),
            (Purpose::AddOns, request.is_last),
        ];
        parts.into_iter().filter_map(|(part, is_due)| is_due.then_some(part)).collect()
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
            Purpose::Etcd => self.cluster.hosts_in(ETCD),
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
        if part == Purpose::ControlPlane {
            // That host runs `kubeadm upgrade apply`, whatever its place in the inventory.
            let ahead =
                self.members.iter().find(|member| Some(member.node_name()) == request.ahead);
            vars["first_kube_control_plane"] =
                ahead.map_or(targets[0], |member| &member.name).into();
        }
        let mut play = self.play(UPGRADE_CLUSTER, &limit, self.with_stand_ins(&limit), vars);
        play.targets = targets.into_iter().map(str::to_owned).collect();
        // The cordon, the drain and any reboot are poolkeeper's.
        play.options.push("--skip-tags=pre-upgrade,system-upgrade".into());
        play.options.extend(tags(part, request.node.role));
        play
    }
}
