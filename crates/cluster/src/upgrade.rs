//! What an upgrade must know of the cluster before it starts.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResourceList};
use kube::ResourceExt;
use kube::api::ObjectMeta;
use poolkeeper_model::{Finding, FindingKind, KubeadmSettings, RemovedApi, Version, names};
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::api::label_query;
use crate::objects::Object;
use crate::{Cluster, Error};

const SYSTEM: &str = "/api/v1/namespaces/kube-system";
const COMPONENTS: &str = "component in (kube-apiserver,kube-controller-manager,kube-scheduler)";
const MIRROR: &str = "kubernetes.io/config.mirror";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// The manager that writes that annotation.
const APPLIER: &str = "kubectl-client-side-apply";
/// By the start of their names. These are upgraded with the control plane.
const OWN_MANAGERS: [&str; 3] =
    ["api-priority-and-fairness-", "kube-apiserver", "kube-controller-manager"];

impl Cluster {
    /// By Node, the oldest of its API server, controller manager and scheduler, so that a host whose
    /// upgrade was cut short still counts as old. An image whose tag is no version is passed over.
    pub async fn control_plane_versions(&self) -> Result<BTreeMap<String, Version>, Error> {
        let pods: Vec<Pod> = self.list(&format!("{SYSTEM}/pods"), &label_query(COMPONENTS)).await?;
        Ok(oldest_by_node(&pods))
    }

    pub async fn kubeadm_for_upgrade(&self) -> Result<KubeadmSettings, Error> {
        let proxy = self.find::<IgnoredAny>(&format!("{SYSTEM}/configmaps/kube-proxy")).await?;
        Ok(KubeadmSettings {
            configuration: self.kubeadm_configuration().await?.unwrap_or_default(),
            kubelet: self.kubelet_configuration().await?.unwrap_or_default(),
            has_proxy: proxy.is_some(),
        })
    }

    /// Warns of each program that last wrote an object through one of these API versions.
    pub async fn writers_of(&self, apis: &[RemovedApi]) -> Result<Vec<Finding>, Error> {
        let mut found = Vec::new();
        for api in apis {
            let Some(served) = self.preferred_version(api).await? else { continue };
            // Asking through it would show in the metric, as a client that still uses it.
            if apis.iter().any(|removed| removed.api_version == served) {
                found
                    .push(unchecked(api, &format!("the cluster prefers {served}, which ends too")));
                continue;
            }
            let path = format!("/apis/{served}/{}", api.resource);
            match self.list::<Object<ObjectMeta>>(&path, "").await {
                Err(error) if error.code() == Some(403) => {
                    found.push(unchecked(api, "poolkeeper may not list them"));
                }
                Err(error) => return Err(error),
                Ok(objects) => found.extend(writers(api, &objects)),
            }
        }
        Ok(found)
    }

    /// Its group's preferred API version, if that has the resource.
    async fn preferred_version(&self, api: &RemovedApi) -> Result<Option<String>, Error> {
        let group = self.find::<APIGroup>(&format!("/apis/{}", group_of(api))).await?;
        let Some(preferred) = group.and_then(|group| group.preferred_version) else {
            return Ok(None);
        };
        let path = format!("/apis/{}", preferred.group_version);
        let offered = self.find::<APIResourceList>(&path).await?.unwrap_or_default().resources;
        let has_it = offered.iter().any(|resource| resource.name == api.resource);
        Ok(has_it.then_some(preferred.group_version))
    }
}

fn oldest_by_node(pods: &[Pod]) -> BTreeMap<String, Version> {
    let mirrors = pods.iter().filter(|pod| pod.annotations().contains_key(MIRROR));
    let versions = mirrors.filter_map(|pod| {
        let (spec, component) = (pod.spec.as_ref()?, pod.labels().get("component")?);
        let named = spec.containers.iter().find(|container| container.name == *component);
        let image = named.or(spec.containers.first())?.image.as_ref()?;
        Some((spec.node_name.clone()?, tagged_version(image)?))
    });
    versions.into_grouping_map().min().into_iter().collect()
}

fn tagged_version(image: &str) -> Option<Version> {
    let (_, tag) = image.split('@').next()?.rsplit_once(':')?;
    // A tag cannot hold a plus sign, so kubeadm writes an underscore.
    Version::reported(&tag.replace('_', "+"))
}

fn group_of(api: &RemovedApi) -> &'static str {
    api.api_version.split('/').next().unwrap_or_default()
}

fn warning(api: &RemovedApi, text: String) -> Finding {
    Finding::warning(FindingKind::RemovedApi, format!("{}.{}", api.resource, group_of(api)), text)
}

fn ending(api: &RemovedApi) -> String {
    let Version { major, minor, .. } = api.removed_in;
    format!("{}, which is gone in {major}.{minor}", api.api_version)
}

fn unchecked(api: &RemovedApi, cause: &str) -> Finding {
    let text = format!(
        "could not check who writes them through {}: {cause}; look for that version in your \
         manifests and charts",
        ending(api)
    );
    warning(api, text)
}

fn writers(api: &RemovedApi, objects: &[Object<ObjectMeta>]) -> Vec<Finding> {
    let mut written: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for Object { metadata } in objects {
        let entries = metadata.managed_fields.iter().flatten();
        let old = entries.filter(|entry| entry.api_version.as_deref() == Some(api.api_version));
        let applied = metadata.annotations.as_ref().and_then(|all| all.get(LAST_APPLIED));
        let applied = applied.and_then(|text| serde_json::from_str::<Value>(text).ok());
        let applier = applied.filter(|applied| applied["apiVersion"] == api.api_version);
        let managers = old.filter_map(|entry| entry.manager.as_deref());
        for manager in managers.chain(applier.map(|_| APPLIER)) {
            if !OWN_MANAGERS.iter().any(|own| manager.starts_with(own)) {
                written.entry(manager).or_default().extend(metadata.name.as_deref());
            }
        }
    }
    let describe = |(manager, objects)| {
        format!(
            "{manager} last wrote {} through {}; the objects stay, but update that program or its \
             manifests, or its next write fails",
            names::some_of(&Vec::<&str>::from_iter(objects), 3),
            ending(api)
        )
    };
    written.into_iter().map(describe).map(|text| warning(api, text)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_tag_is_read_past_a_port_a_suffix_and_a_digest() {
        for tag in ["v1.33.4", "v1.33.4-eks-1", "v1.33.4_vmware.1", "v1.33.4@sha256:ab"] {
            let image = format!("mirror:5000/kube-apiserver:{tag}");
            assert_eq!(tagged_version(&image), Some(Version::new(1, 33, 4)));
        }
        assert_eq!(tagged_version("mirror:5000/kube-apiserver@sha256:ab"), None);
    }

    #[test]
    fn a_node_is_as_old_as_its_oldest_mirror_pod() {
        let pod = |node: &str, component: &str, minor: u32, annotation: &str| {
            let container = json!({"name": component, "image": format!("k8s:v1.{minor}.0")});
            json!({
                "metadata": {"labels": {"component": component}, "annotations": {annotation: ""}},
                "spec": {"nodeName": node, "containers": [{"name": "log", "image": "log:1.0.0"}, container]},
            })
        };
        let pods: Vec<Pod> = from_value(json!([
            pod("a", "kube-apiserver", 34, MIRROR),
            pod("a", "kube-scheduler", 33, MIRROR),
            pod("b", "kube-apiserver", 34, MIRROR),
            pod("b", "kube-scheduler", 30, "other"),
        ]))
        .unwrap();
        let expected = [("a".into(), Version::new(1, 33, 0)), ("b".into(), Version::new(1, 34, 0))];
        assert_eq!(oldest_by_node(&pods), expected.into());
    }

    #[test]
    fn a_writer_through_a_removed_version_is_named_unless_it_is_the_control_plane() {
        let (old, new) = ("flow.k8s.io/v1beta3", "flow.k8s.io/v1");
        let api =
            RemovedApi { api_version: old, resource: "flows", removed_in: Version::new(1, 32, 0) };
        let managed = |name: &str, manager: &str, version: &str| {
            let entry = json!({"manager": manager, "apiVersion": version});
            json!({"metadata": {"name": name, "managedFields": [entry]}})
        };
        let applied = |name: &str, version: &str| {
            let manifest = json!({"apiVersion": version}).to_string();
            json!({"metadata": {"name": name, "annotations": {LAST_APPLIED: manifest}}})
        };
        let objects: Vec<Object<ObjectMeta>> = from_value(json!([
            managed("a", "helm", old),
            managed("b", "helm", old),
            managed("c", "helm", new),
            managed("d", "api-priority-and-fairness-config-producer-v1", old),
            applied("e", old),
            applied("f", new),
        ]))
        .unwrap();
        let found = writers(&api, &objects);
        let starts = found.iter().filter_map(|finding| finding.message.split(" through").next());
        let expected = ["helm last wrote a, b", "kubectl-client-side-apply last wrote e"];
        assert_eq!(starts.collect_vec(), expected);
        assert_eq!(found[0].object, "flows.flow.k8s.io");
    }
}
