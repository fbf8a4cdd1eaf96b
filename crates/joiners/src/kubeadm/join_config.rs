//! kubeadm's JoinConfiguration. It is written as JSON, so no value can change its structure.

use std::net::IpAddr;

use itertools::Itertools;
use poolkeeper_model::{Failure, Invalid, JoinToken, NodeSpec, Version, invalid, names};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::Config;
use super::software::V1BETA4;

/// The route was checked just before, so there is no use in kubeadm's default of five minutes.
const DISCOVERY_LIMIT: &str = "1m0s";

/// kubeadm copies these values unquoted into the kubelet's flags, so they are checked again here.
pub(crate) fn check(node: &NodeSpec, address: Option<&str>) -> Result<(), Invalid> {
    if !names::is_dns_name(&node.name) {
        return Err(invalid!("{:?} is not a Node's name", node.name));
    }
    let taints = node.taints.iter().map(|taint| (&taint.key, &taint.value));
    for (key, value) in node.labels.iter().chain(taints) {
        names::check_label(key, value)?;
    }
    match address {
        Some(address) if address.parse::<IpAddr>().is_err() => {
            Err(invalid!("the node address {address:?} is not an IP address"))
        }
        _ => Ok(()),
    }
}

/// The same check, for values that all come from the Machine's record.
pub(super) fn check_record(node: &NodeSpec, address: Option<&str>) -> Result<(), Failure> {
    check(node, address).map_err(|cause| {
        Failure::refused(format!("cannot join {}; fix its record: {cause}", node.name))
    })
}

/// The result contains the bootstrap token, so it must not be logged.
pub(crate) fn render(
    node: &NodeSpec,
    address: Option<&str>,
    join_token: &JoinToken,
    config: &Config,
    kubeadm: Version,
) -> Value {
    let mut labels = node.kubelet_labels().into_iter().map(|(key, value)| format!("{key}={value}"));
    let labels = Some(labels.join(",")).filter(|labels| !labels.is_empty());
    let flags = [
        ("node-labels", labels),
        ("provider-id", node.provider_id.clone()),
        ("node-ip", address.map(String::from)),
        ("cloud-provider", config.external_cloud_provider.then(|| "external".into())),
    ];
    let flags = flags.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let taints = (node.taints.iter())
        .map(|taint| json!({"key": taint.key, "value": taint.value, "effect": taint.effect}));

    let mut ignored = config.ignore_preflight_errors.clone().unwrap_or_default();
    // kubeadm refuses "all" beside any other name.
    if config.allow_swap == Some(true) && !config.ignores("Swap") {
        ignored.push("Swap".into());
    }
    let mut document = json!({
        "kind": "JoinConfiguration",
        "discovery": {"bootstrapToken": {
            "apiServerEndpoint": join_token.endpoint,
            "token": join_token.token.expose_secret(),
            "caCertHashes": join_token.ca_hashes,
        }},
        "nodeRegistration": {
            "name": node.name,
            "criSocket": config.socket(),
            "taints": taints.collect::<Value>(),
            "ignorePreflightErrors": ignored,
        },
    });
    document["nodeRegistration"]["kubeletExtraArgs"] = if kubeadm >= V1BETA4 {
        document["apiVersion"] = "kubeadm.k8s.io/v1beta4".into();
        document["timeouts"] = json!({"discovery": DISCOVERY_LIMIT});
        flags.map(|(name, value)| json!({"name": name, "value": value})).collect()
    } else {
        document["apiVersion"] = "kubeadm.k8s.io/v1beta3".into();
        document["discovery"]["timeout"] = DISCOVERY_LIMIT.into();
        flags.collect()
    };
    document
}

/// `key` decrypts the certificates that a peer has uploaded to the cluster.
pub(super) fn add_control_plane(
    document: &mut Value,
    node: &NodeSpec,
    address: Option<&str>,
    key: &SecretString,
) {
    document["controlPlane"] = json!({"certificateKey": key.expose_secret()});
    if let Some(address) = address {
        document["controlPlane"]["localAPIEndpoint"] = json!({"advertiseAddress": address});
    }
    // kubeadm taints a control-plane host only when it has long been registered.
    let taints = node.taints.iter().join(",");
    match &mut document["nodeRegistration"]["kubeletExtraArgs"] {
        Value::Array(flags) => flags.push(json!({"name": "register-with-taints", "value": taints})),
        flags => flags["register-with-taints"] = taints.into(),
    }
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::samples::worker;

    const ADDRESS: Option<&str> = Some("10.0.0.5");

    fn node() -> NodeSpec {
        let labels = [("tier", "web"), ("node-role.kubernetes.io/worker", "")];
        let labels = labels.map(|(key, value)| (key.into(), value.into())).into();
        NodeSpec { labels, ..worker("web-01", Version::new(1, 30, 0)) }
    }

    #[test]
    fn each_kubeadm_gets_the_form_that_it_reads() {
        let join_token =
            JoinToken { endpoint: "api:6443".into(), ca_hashes: vec![], token: "t".into() };
        let at = |minor| {
            render(&node(), ADDRESS, &join_token, &Config::default(), Version::new(1, minor, 0))
        };
        let (old, new) = (at(30), at(31));
        assert_eq!(old["apiVersion"], "kubeadm.k8s.io/v1beta3");
        assert_eq!(
            old["nodeRegistration"]["kubeletExtraArgs"],
            json!({"node-labels": "tier=web", "node-ip": "10.0.0.5"})
        );
        assert_eq!(new["apiVersion"], "kubeadm.k8s.io/v1beta4");
        assert_eq!(
            new["nodeRegistration"]["kubeletExtraArgs"][0],
            json!({"name": "node-labels", "value": "tier=web"})
        );
        assert_eq!(new["nodeRegistration"]["taints"][0]["effect"], "NoSchedule");
    }

    #[test]
    fn no_value_can_become_another_kubelet_flag() {
        assert_eq!(check(&node(), ADDRESS), Ok(()));
        let mut nodes = [node(), node(), node()];
        nodes[0].name = "a --flag".into();
        nodes[1].labels.insert("a".into(), "b --flag".into());
        nodes[2].taints[0].value = "b\"\nX=1".into();
        assert!(nodes.iter().all(|node| check(node, ADDRESS).is_err()));
        assert!(check(&node(), Some("10.0.0.5 --flag")).is_err());
    }
}
