//! What a person has set on a node that is brought back: what it keeps, and what a rebuild loses.

use poolkeeper_model::{
    Examination, Finding, FindingKind, HostReport, Machine, Node, NodePool, Taint, keys, names,
};
use poolkeeper_planner::health::differences;
use serde_json::Value;

/// kubeadm and poolkeeper write these for each host.
#[rustfmt::skip]
const HOSTS_OWN: [&str; 12] = [
    "containerRuntimeEndpoint", "resolvConf", "cgroupDriver", "container-runtime-endpoint", "container-runtime",
    "pod-infra-container-image", "hostname-override", "node-labels", "node-ip", "register-with-taints",
    "provider-id", "cloud-provider",
];

/// The labels and taints that neither its pool nor Kubernetes gave the node.
pub(super) fn extras(machine: &Machine, pool: &NodePool, node: &Node) -> Option<Finding> {
    let expected = machine.node_labels(pool);
    let is_extra = |key: &&String| {
        !expected.contains_key(*key)
            && (key.starts_with(keys::ROLE_PREFIX) || !keys::in_domain(key, "kubernetes.io"))
    };
    let labels =
        node.labels.keys().filter(is_extra).map(|key| format!("{key}={}", node.labels[key]));
    let is_others = |taint: &&Taint| {
        !pool.spec.taints.contains(taint) && keys::reserved_taint(&taint.key).is_none()
    };
    let extras: Vec<String> =
        labels.chain(node.taints.iter().filter(is_others).map(Taint::to_string)).collect();
    (!extras.is_empty()).then(|| {
        let extras = names::some_of(&extras, 8);
        let text =
            format!("it has labels or taints that are not its pool's, and keeps them: {extras}");
        Finding::warning(FindingKind::NotOurs, machine.name(), text)
    })
}

/// A rebuild does not keep these, since one of them may be what is wrong. `usual` is the cluster's
/// configuration for kubelets.
pub(super) fn lost(
    report: &HostReport,
    examination: &Examination,
    usual: Option<&str>,
) -> Vec<Finding> {
    let name = &report.host.name;
    let own = serde_saphyr::from_str(&report.kubelet_configuration).unwrap_or_default();
    let mut settings = usual.map(|usual| edited_kubelet_settings(&own, usual)).unwrap_or_default();
    let flags = report.kubelet_flags.iter().filter(|flag| !HOSTS_OWN.contains(&flag.as_str()));
    settings.extend(flags.map(|flag| format!("--{flag}")));
    let kubelet = (!settings.is_empty()).then(|| {
        format!(
            "the rebuild drops the kubelet's settings that only this host has: {}; to keep one, make it \
             a flag in /etc/default/kubelet, or put it in the ConfigMap kube-system/kubelet-config",
            settings.join(", ")
        )
    });
    let mut peers =
        examination.reports().filter(|(own, peer)| own != name && peer.api_server.is_some());
    let unlike = peers.next().filter(|_| report.api_server.is_some()).and_then(|(peer, theirs)| {
        let differing = differences(report, theirs);
        let list = (!differing.is_empty()).then(|| differing.join(", "))?;
        Some(format!("the rebuild makes it like {peer}, from which it differs in {list}"))
    });
    let texts = kubelet.into_iter().chain(unlike);
    texts.map(|text| Finding::warning(FindingKind::HandSetting, name, text)).collect()
}

/// The host's settings that the cluster's configuration does not have, each with its value.
pub(crate) fn edited_kubelet_settings(own: &Value, usual: &str) -> Vec<String> {
    let usual: Value = serde_saphyr::from_str(usual).unwrap_or_default();
    // Each version of kubeadm writes out a few more of the settings that have no value.
    fn is_unset(value: &Value) -> bool {
        match value {
            Value::Object(fields) => fields.values().all(is_unset),
            _ => {
                value.is_null() || *value == 0 || ["", "0", "0s"].iter().any(|empty| value == empty)
            }
        }
    }
    let settings = own.as_object().into_iter().flatten().filter(|(key, value)| {
        usual[key.as_str()] != **value && !is_unset(value) && !HOSTS_OWN.contains(&key.as_str())
    });
    settings.map(|(key, value)| format!("{key}: {value}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_person_has_changed_counts_as_edited() {
        let usual = "clusterDNS: [10.96.0.10]\nmaxPods: 110\n";
        let own = "clusterDNS: [10.96.0.10]\nmaxPods: 250\nresolvConf: /run/a\ncrashLoopBackOff: {}\n\
                   serializeImagePulls: false\nsyncFrequency: 0s\n";
        assert_eq!(
            edited_kubelet_settings(&serde_saphyr::from_str(own).unwrap(), usual),
            ["maxPods: 250", "serializeImagePulls: false"]
        );
    }
}
