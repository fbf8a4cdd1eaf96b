//! The ConfigMaps and pod templates, in any namespace, that name a control-plane host.

use std::pin::pin;

use futures::TryStreamExt;
use serde_json::Value;

use crate::{Cluster, Error};

const KINDS: [(&str, &str); 4] = [
    ("ConfigMap", "/api/v1/configmaps"),
    ("DaemonSet", "/apis/apps/v1/daemonsets"),
    ("Deployment", "/apis/apps/v1/deployments"),
    ("StatefulSet", "/apis/apps/v1/statefulsets"),
];
/// poolkeeper changes these itself.
const REPOINTED: [&str; 3] = [
    "ConfigMap kube-public/cluster-info",
    "ConfigMap kube-system/kubeadm-config",
    "ConfigMap kube-system/kube-proxy",
];
/// Those of the API server and of etcd's clients.
const SERVER_PORTS: [&str; 4] = [":6443", ":8443", ":443", ":2379"];
/// Parts of the name of a setting whose whole value is the API server's host.
const SERVER_SETTINGS: [&str; 4] = ["servicehost", "apiserver", "apihost", "master"];

#[derive(Debug, PartialEq)]
pub struct Mention {
    /// Such as "DaemonSet kube-system/cilium".
    pub object: String,
    /// It has that host as its only API server or etcd member, so it would stop working.
    pub depends: bool,
}

/// Each text in an object, with the name of its setting.
fn settings<'a>(name: &'a str, value: &'a Value, found: &mut Vec<(&'a str, &'a str)>) {
    match value {
        Value::String(text) => found.push((name, text)),
        Value::Array(items) => items.iter().for_each(|item| settings(name, item, found)),
        Value::Object(fields) => {
            for (key, field) in fields {
                let variable = value["name"].as_str().filter(|_| key == "value");
                settings(variable.unwrap_or(key), field, found);
            }
        }
        _ => {}
    }
}

/// What follows each place where the text has this whole address.
fn after<'a>(text: &'a str, address: &'a str) -> impl Iterator<Item = &'a str> {
    let is_part = |c: char| c.is_ascii_alphanumeric() || c == '.';
    let whole =
        text.match_indices(address).map(|(at, _)| (&text[..at], &text[at + address.len()..]));
    let whole = whole
        .filter(move |(before, rest)| !before.ends_with(is_part) && !rest.starts_with(is_part));
    whole.map(|(_, rest)| rest.trim_start_matches(']'))
}

fn is_server_in(text: &str, address: &str) -> bool {
    let has_port = |rest: &str| {
        let ends = |tail: &str| !tail.starts_with(|c: char| c.is_ascii_digit());
        SERVER_PORTS.iter().any(|port| rest.strip_prefix(port).is_some_and(ends))
    };
    after(text, address).any(has_port)
}

/// `None` where it does not name the address. Otherwise, whether it depends on it.
fn judge(object: &Value, address: &str, staying: &[String]) -> Option<bool> {
    let mut found = Vec::new();
    settings("", &object["data"], &mut found);
    settings("", &object["spec"]["template"]["spec"], &mut found);
    let depends = |(name, text): &(&str, &str)| {
        let name = name.to_lowercase().replace(['-', '_'], "");
        let is_server = is_server_in(text, address)
            || (*text == address && SERVER_SETTINGS.iter().any(|part| name.contains(part)));
        is_server && !staying.iter().any(|other| is_server_in(text, other))
    };
    found.iter().filter(|(_, text)| after(text, address).next().is_some()).map(depends).max()
}

impl Cluster {
    /// For each of `leaving`, in order. `staying` are the addresses of the other control-plane hosts.
    pub async fn mentions_of(
        &self,
        leaving: &[&str],
        staying: &[String],
    ) -> Result<Vec<Vec<Mention>>, Error> {
        let mut mentions = Vec::from_iter(leaving.iter().map(|_| Vec::new()));
        for (kind, path) in KINDS.into_iter().filter(|_| !leaving.is_empty()) {
            let mut pages = pin!(self.pages::<Value>(path, ""));
            while let Some(page) = pages.try_next().await? {
                let mention = |object: &Value, address| {
                    let [namespace, name] =
                        ["namespace", "name"].map(|key| object["metadata"][key].as_str());
                    let depends = judge(object, address, staying)?;
                    let object = format!("{kind} {}/{}", namespace?, name?);
                    (!REPOINTED.contains(&object.as_str())).then_some(Mention { object, depends })
                };
                for (address, found) in leaving.iter().zip(&mut mentions) {
                    found.extend(page.iter().filter_map(|object| mention(object, address)));
                }
            }
        }
        Ok(mentions)
    }

    /// Whether a DaemonSet is set up to hold this address on its hosts, as kube-vip's is.
    pub async fn has_daemon_set_holding(&self, address: &str) -> Result<bool, Error> {
        let sets: Vec<Value> = self.list("/apis/apps/v1/daemonsets", "").await?;
        let holds = |set: &Value| {
            set["spec"]["template"]["spec"]["hostNetwork"] == true
                && judge(set, address, &[]) == Some(false)
        };
        Ok(sets.iter().any(holds))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_has_no_other_server_depends_on_a_host() {
        let judged = |object: Value| judge(&object, "10.0.0.1", &["10.0.0.2".into()]);
        let with_data = |key: &str, text: &str| judged(json!({"data": {key: text}}));
        let variable = json!({"name": "KUBERNETES_SERVICE_HOST", "value": "10.0.0.1"});
        let cilium = json!({"spec": {"template": {"spec": {"containers": [{"env": [variable]}]}}}});
        assert_eq!(judged(cilium), Some(true));
        assert_eq!(with_data("k8s-service-host", "10.0.0.1"), Some(true));
        assert_eq!(with_data("kubeconfig", "server: https://10.0.0.1:6443\n"), Some(true));
        assert_eq!(with_data("etcd", "https://10.0.0.1:2379,https://10.0.0.2:2379"), Some(false));
        assert_eq!(with_data("scrape", "targets: [10.0.0.1:9100]"), Some(false));
        assert_eq!(with_data("kubeconfig", "server: https://10.0.0.10:6443"), None);
    }
}
