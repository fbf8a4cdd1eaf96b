//! The variables that decide what Kubespray puts on a worker, and those that only it can carry out.

use std::collections::{BTreeMap, BTreeSet};

use poolkeeper_ansible::Vars;
use poolkeeper_ansible::kubespray::literal;
use serde::Serialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::Obstacle;
use crate::kubespray::edits::MARK;

/// They differ between siblings, and the new host gets its own. So do Ansible's own variables.
const OF_ONE_HOST: [&str; 9] = [
    "ip",
    "ip6",
    "access_ip",
    "access_ip6",
    "kube_override_hostname",
    "kube_version",
    "node_labels",
    "node_taints",
    MARK,
];

/// Each must be off or empty, for the reason beside it.
const MUST_BE_OFF: [(&str, &str); 19] = [
    ("peer_with_router", "Calico is then set up for each node"),
    ("peer_with_calico_rr", "Calico is then set up for each node"),
    ("calico_wireguard_enabled", "it needs packages from another repository"),
    ("cilium_deploy_additionally", "Cilium needs a mount of its own"),
    ("kata_containers_enabled", "only runc is copied"),
    ("gvisor_enabled", "only runc is copied"),
    ("crun_enabled", "only runc is copied"),
    ("youki_enabled", "only runc is copied"),
    ("containerd_additional_runtimes", "only runc is copied"),
    ("nvidia_accelerator_enabled", "Kubespray then labels each node itself"),
    ("cloud_provider", "a cloud provider may want settings for each node"),
    ("kubeadm_patches", "patches are not copied"),
    ("kubeadm_use_file_discovery", "an express join finds the cluster by a token"),
    ("remove_anonymous_access", "an express join finds the cluster by a token"),
    ("ntp_enabled", "time services are not copied"),
    ("disable_ipv6_dns", "gai.conf is not copied"),
    ("local_volume_provisioner_enabled", "its folders are not made"),
    ("download_run_once", "nodes then get their images from Ansible, not from a registry"),
    ("download_force_cache", "nodes then get their images from Ansible, not from a registry"),
];

/// Each must have one of these values, the first of which is Kubespray's default.
const MUST_BE_ONE_OF: [(&str, &[&str]); 3] = [
    ("container_manager", &["containerd"]),
    ("kube_network_plugin", &["calico", "flannel", "cni", "custom_cni", "none"]),
    ("calico_datastore", &["kdd"]),
];

/// A template with one of these in it may come out otherwise on each host.
const OF_THE_HOST: [&str; 4] = ["ansible_", "inventory_hostname", "group_names", "random"];

/// All that two workers must have in common to get the same files.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(super) struct Variables {
    pub values: BTreeMap<String, Value>,
    pub groups: BTreeSet<String>,
    /// Digests of what is not read here: vaults, and the checkout's release.
    pub unread: BTreeSet<String>,
}

pub(super) fn is_shared(name: &str) -> bool {
    !name.starts_with("ansible_") && !OF_ONE_HOST.contains(&name)
}

pub(super) fn digest_of(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// As Ansible's `bool` filter has it. A template may be anything, and so is not off.
pub(super) fn is_off(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(is_on) => !is_on,
        Value::Number(number) => number.as_i64() == Some(0),
        Value::String(text) => ["", "false", "no", "off", "0"].contains(&&*text.to_lowercase()),
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.is_empty(),
    }
}

fn reads_the_host(value: &Value) -> bool {
    match value {
        Value::String(text) => {
            (text.contains("{{") || text.contains("{%"))
                && OF_THE_HOST.iter().any(|word| text.contains(word))
        }
        Value::Array(items) => items.iter().any(reads_the_host),
        Value::Object(entries) => entries.values().any(reads_the_host),
        _ => false,
    }
}

/// Fails where a host's variables ask for something that a copy would lack.
pub(super) fn check(vars: &Vars) -> Result<(), Obstacle> {
    let is_on = |name: &str| vars.get(name).is_some_and(|value| !is_off(value));
    if let Some((name, reason)) = MUST_BE_OFF.iter().find(|(name, _)| is_on(name)) {
        return Err(format!("{name} is set, and {reason}"));
    }
    for (name, allowed) in MUST_BE_ONE_OF.iter().filter(|(name, _)| vars.contains_key(*name)) {
        if literal(vars, &[name]).is_none_or(|value| !allowed.contains(&value.as_str())) {
            return Err(format!("{name} is not {}", allowed.join(" or ")));
        }
    }
    let is = |name: &str, value: &str| literal(vars, &[name]).is_some_and(|own| own == value);
    if is("kube_network_plugin", "flannel") && !is("etcd_deployment_type", "kubeadm") {
        return Err(
            "with flannel and etcd as a service, each worker has etcd certificates of its own"
                .into(),
        );
    }
    match vars.iter().find(|(name, value)| is_shared(name) && reads_the_host(value)) {
        Some((name, _)) => Err(format!("{name} is a template that may differ from host to host")),
        None => Ok(()),
    }
}

impl Variables {
    pub fn digest(&self) -> String {
        digest_of(serde_json::json!(self).to_string())
    }

    /// The first thing that tells the two apart. It names no value, since any may be a secret.
    pub fn difference(&self, other: &Self) -> Option<String> {
        let mut names = self.values.keys().chain(other.values.keys());
        let variable = names.find(|name| self.values.get(*name) != other.values.get(*name));
        let group = self.groups.symmetric_difference(&other.groups).next();
        (variable.map(|name| format!("the variable {name}")))
            .or(group.map(|name| format!("the group {name}")))
            .or((self.unread != other.unread).then(|| "a vault".into()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn verdict(vars: Value) -> Result<(), Obstacle> {
        check(vars.as_object().unwrap())
    }

    #[test]
    fn the_usual_settings_pass() {
        let usual = json!({
            "kube_network_plugin": "calico",
            "container_manager": "containerd",
            "kube_proxy_mode": "ipvs",
            "enable_nodelocaldns": true,
            "resolvconf_mode": "host_resolvconf",
            "ntp_enabled": "False",
            "kubeadm_patches": [],
            "cloud_provider": "",
            "dns_domain": "{{ cluster_name }}",
            "first_address": "{{ subnet | ansible.utils.ipaddr(1) }}",
            "ansible_host": "{{ inventory_hostname }}.example.com",
        });
        assert_eq!(verdict(usual), Ok(()));
    }

    #[test]
    fn flannel_needs_the_playbook_where_etcd_is_a_service() {
        let with =
            |etcd| verdict(json!({"kube_network_plugin": "flannel", "etcd_deployment_type": etcd}));
        assert!(with("host").unwrap_err().contains("etcd certificates"));
        assert_eq!(with("kubeadm"), Ok(()));
    }

    #[test]
    fn each_setting_that_needs_the_playbook_is_named() {
        let names =
            MUST_BE_OFF.map(|rule| rule.0).into_iter().chain(MUST_BE_ONE_OF.map(|rule| rule.0));
        for name in names {
            for value in [json!(true), json!("etcd"), json!("{{ elsewhere }}"), json!([{"a": 1}])] {
                assert!(
                    verdict(json!({name: value})).unwrap_err().starts_with(name),
                    "{name}: {value}"
                );
            }
        }
    }

    #[test]
    fn a_template_that_reads_the_host_is_refused_at_any_depth() {
        for template in
            ["{{ ansible_memtotal_mb // 10 }}Mi", "{% if 'a' in group_names %}1{% endif %}"]
        {
            let obstacle = verdict(json!({"reserved": {"memory": [template]}})).unwrap_err();
            assert_eq!(obstacle, "reserved is a template that may differ from host to host");
        }
    }

    #[test]
    fn a_difference_is_named_without_its_value() {
        let plain = Variables::default();
        let with_value =
            Variables { values: [("key".into(), json!("hidden"))].into(), ..plain.clone() };
        let with_group = Variables { groups: ["edge".into()].into(), ..plain.clone() };
        let with_vault = Variables { unread: ["ab".into()].into(), ..plain.clone() };
        let found =
            [&plain, &with_value, &with_group, &with_vault].map(|other| plain.difference(other));
        let expected = [None, Some("the variable key"), Some("the group edge"), Some("a vault")];
        assert_eq!(found, expected.map(|text| text.map(String::from)));
    }
}
