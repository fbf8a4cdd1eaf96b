//! The objects in the cluster that name its control-plane and etcd hosts.

use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::ResourceExt;
use kube::core::PartialObjectMeta;
use poolkeeper_model::{Repointing, host_in, with_port};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::api::retry_on_conflict;
use crate::{Cluster, Error};

const SYSTEM: &str = "/api/v1/namespaces/kube-system";
const SERVERS: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes";
/// Namespace, name and key.
type Place = (&'static str, &'static str, &'static str);
const CLUSTER_INFO: Place = ("kube-public", "cluster-info", "kubeconfig");
const KUBEADM: Place = ("kube-system", "kubeadm-config", "ClusterConfiguration");
const KUBELET: Place = ("kube-system", "kubelet-config", "kubelet");
const PROXY: Place = ("kube-system", "kube-proxy", "kubeconfig.conf");
/// On kube-proxy's ConfigMap, from a change until its pods have been restarted.
const UNREAD: &str = "poolkeeper.dev/unread";

fn path((namespace, name, _): Place) -> String {
    format!("/api/v1/namespaces/{namespace}/configmaps/{name}")
}

impl Cluster {
    /// The API servers that are up, each as host:port. Any may from now on stand in for another.
    pub async fn api_servers(&self) -> Result<Vec<String>, Error> {
        let slice = self.find::<EndpointSlice>(SERVERS).await?.unwrap_or_default();
        let port = slice.ports.and_then(|ports| ports.first()?.port?.try_into().ok());
        let hosts = slice.endpoints.iter().filter_map(|endpoint| endpoint.addresses.first());
        let places: Vec<String> = hosts.filter_map(|host| Some(with_port(host, port?))).collect();
        self.servers.learn(places.clone());
        Ok(places)
    }

    /// Stops asking the API server on these hosts, if another can be reached. Says whether it has.
    pub async fn keep_off(&self, hosts: &[String]) -> Result<bool, Error> {
        self.api_servers().await?;
        self.servers.avoid(hosts);
        let current = self.servers.current();
        let is_there = hosts.iter().any(|host| host == host_in(&current.url));
        Ok(!is_there || self.servers.reconsider(&current).await)
    }

    /// kubeadm's ClusterConfiguration. It joins no second control plane without an endpoint there,
    /// so the one that nodes already use is written in.
    pub async fn configuration_for_a_join(&self) -> Result<String, Error> {
        let (endpoint, _) = self.discovery().await?;
        let complete =
            |text: &str| match text.lines().any(|line| line.starts_with("controlPlaneEndpoint:")) {
                true => text.to_owned(),
                false => format!("controlPlaneEndpoint: \"{endpoint}\"\n{text}"),
            };
        let (_, text) = self.edit(KUBEADM, complete).await?.ok_or_else(|| {
            Error::Unusable(
                "the cluster has no ConfigMap kube-system/kubeadm-config, so kubeadm did not make it; \
                 change its control plane the way it was installed"
                    .into(),
            )
        })?;
        Ok(text)
    }

    /// Deletes the encrypted certificates that a control-plane join was given, and the token that
    /// owns them.
    pub async fn forget_uploaded_keys(&self) -> Result<(), Error> {
        let secret = |name: &str| format!("{SYSTEM}/secrets/{name}");
        let keys = self.find::<PartialObjectMeta>(&secret("kubeadm-certs")).await?;
        let Some(keys) = keys else { return Ok(()) };
        if let Some(owner) = keys.metadata.owner_references.iter().flatten().next() {
            self.delete(&secret(&owner.name), json!({})).await?;
        }
        self.delete(&secret("kubeadm-certs"), json!({})).await
    }

    /// Returns the names of the ConfigMaps that it changed.
    pub async fn repoint(&self, change: &Repointing) -> Result<Vec<&'static str>, Error> {
        let mut changed = Vec::new();
        for place in [CLUSTER_INFO, KUBEADM, PROXY] {
            let edited = self.edit(place, |text| repointed(text, change)).await?;
            changed.extend(edited.filter(|(is_new, _)| *is_new).map(|_| place.1));
        }
        let proxy = self.find::<ConfigMap>(&path(PROXY)).await?.unwrap_or_default();
        if proxy.annotations().contains_key(UNREAD) {
            // Its rules stay in the kernel meanwhile. A rolling restart would stop at a dead node.
            self.delete(&format!("{SYSTEM}/pods?labelSelector=k8s-app%3Dkube-proxy"), json!({}))
                .await?;
            let read = json!({"metadata": {"annotations": {UNREAD: null}}});
            self.patch::<IgnoredAny>(&path(PROXY), &read).await?;
        }
        Ok(changed)
    }

    /// kubeadm's ClusterConfiguration as it is. `None` where kubeadm did not make the cluster.
    pub async fn kubeadm_configuration(&self) -> Result<Option<String>, Error> {
        self.text_at(KUBEADM).await
    }

    /// The same, parsed. Null where there is none, or it is not YAML.
    pub(crate) async fn kubeadm_settings(&self) -> Result<Value, Error> {
        let text = self.kubeadm_configuration().await?.unwrap_or_default();
        Ok(serde_saphyr::from_str(&text).unwrap_or_default())
    }

    /// The extra names and addresses that kubeadm puts in each API server's certificate.
    pub async fn api_server_names(&self) -> Result<Vec<String>, Error> {
        let settings = self.kubeadm_settings().await?;
        let names = settings["apiServer"]["certSANs"].as_array().into_iter().flatten();
        let usual_form = |name: &str| {
            name.parse().map_or(name.into(), |address: std::net::IpAddr| address.to_string())
        };
        Ok(names.filter_map(|name| name.as_str().map(usual_form)).collect())
    }

    /// The KubeletConfiguration that kubeadm gives each node that joins.
    pub async fn kubelet_configuration(&self) -> Result<Option<String>, Error> {
        self.text_at(KUBELET).await
    }

    async fn text_at(&self, place: Place) -> Result<Option<String>, Error> {
        let map = self.find::<ConfigMap>(&path(place)).await?;
        Ok(map.and_then(|map| map.data?.remove(place.2)))
    }

    /// Whether the text changed, and what it is now. `None` where the cluster does not have it.
    async fn edit(
        &self,
        place: Place,
        edit: impl Fn(&str) -> String,
    ) -> Result<Option<(bool, String)>, Error> {
        let attempt = |_| async {
            let map = self.find::<ConfigMap>(&path(place)).await?.unwrap_or_default();
            let Some(old) = map.data.as_ref().and_then(|data| data.get(place.2)) else {
                return Ok(None);
            };
            let new = edit(old);
            if new != *old {
                let mut patch = json!({
                    "metadata": {"resourceVersion": map.metadata.resource_version},
                    "data": {place.2: new},
                });
                if place == PROXY {
                    patch["metadata"]["annotations"] = json!({UNREAD: "true"});
                }
                self.patch::<IgnoredAny>(&path(place), &patch).await?;
            }
            Ok(Some((new != *old, new)))
        };
        retry_on_conflict(attempt).await
    }
}

/// A kubeconfig or a ClusterConfiguration, with only the lines changed that must be.
fn repointed(text: &str, change: &Repointing) -> String {
    let is_gone = |place: &str| {
        change.gone.iter().any(|gone| gone == host_in(place.trim_matches(['"', '\''])))
    };
    let (mut lines, mut in_endpoints) = (Vec::new(), false);
    for line in text.split_inclusive('\n') {
        let (indent, words) = (&line[..line.len() - line.trim_start().len()], line.trim());
        match (words.split_once(' '), &change.successor) {
            (Some(("server:", url)), Some(successor)) if is_gone(url) => {
                lines.push(format!("{indent}server: https://{successor}\n"));
            }
            (Some(("controlPlaneEndpoint:", place)), Some(successor)) if is_gone(place) => {
                lines.push(format!("{indent}controlPlaneEndpoint: \"{successor}\"\n"));
            }
            (Some(("-", url)), _) if in_endpoints => {
                let is_listed = |url: &&String| {
                    let mut all = text.lines().chain(lines.iter().map(String::as_str));
                    all.any(|line| line.trim().strip_prefix("- ") == Some(url))
                };
                let added = change.etcd_servers.iter().filter(|url| !is_listed(url));
                let added: Vec<String> = added.map(|url| format!("{indent}- {url}\n")).collect();
                lines.extend(added.into_iter().chain((!is_gone(url)).then(|| line.to_owned())));
                continue;
            }
            _ => lines.push(line.to_owned()),
        }
        in_endpoints = words == "endpoints:";
    }
    lines.concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_names_the_host_that_goes_is_changed() {
        let text = "apiServer:\n  certSANs:\n  - 10.0.0.1\ncontrolPlaneEndpoint: 10.0.0.1:6443\netcd:\n  external:\n    \
                    endpoints:\n    - https://10.0.0.1:2379\n    - https://10.0.0.10:2379\n    keyFile: a\n";
        let change = Repointing {
            gone: vec!["10.0.0.1".into()],
            successor: Some("10.0.0.2:6443".into()),
            etcd_servers: vec!["https://10.0.0.2:2379".into(), "https://10.0.0.10:2379".into()],
            ..Repointing::default()
        };
        let expected =
            text.replace("10.0.0.1:6443", "\"10.0.0.2:6443\"").replace("0.1:2379", "0.2:2379");
        assert_eq!(repointed(text, &change), expected);
        assert_eq!(repointed(&expected, &change), expected);
        let servers = "    server: https://10.0.0.1:6443\n    server: https://10.0.0.10:6443";
        assert_eq!(repointed(servers, &change), servers.replace("0.1:", "0.2:"));
    }
}
