//! Objects of kinds that are known only by name, or that a cluster may not have at all.

use itertools::Itertools;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use poolkeeper_model::{Labels, names};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use crate::error::{if_found, if_readable};
use crate::pods::Metadata;
use crate::{Cluster, Error};

/// Any object, of which only the metadata is read.
#[derive(Deserialize)]
pub(crate) struct Object<Meta = Metadata> {
    pub metadata: Meta,
}

/// One object by its name, or all of a kind that have some labels.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ObjectQuery {
    /// As in its manifest, such as ceph.rook.io/v1.
    pub api_version: String,
    /// As in its manifest, such as CephCluster.
    pub kind: String,
    /// The default is every namespace.
    pub namespace: Option<String>,
    /// The default is every object that has the labels.
    pub name: Option<String>,
    /// Labels that an object must have to count.
    #[serde(default)]
    pub labels: Labels,
}

impl ObjectQuery {
    /// The field that could not stand in a request, and what is wrong with it.
    pub fn problem(&self) -> Option<(&'static str, String)> {
        let parts: Vec<&str> = self.api_version.split('/').collect();
        if parts.len() > 2 || !parts.into_iter().all(names::is_dns_name) {
            let problem = "this is not an API version; write one like apps/v1";
            return Some(("apiVersion", problem.into()));
        }
        for (field, name) in [("namespace", &self.namespace), ("name", &self.name)] {
            if let Some(name) = name.as_ref().filter(|name| !names::is_dns_name(name)) {
                return Some((field, format!("{name:?} cannot be an object's {field}")));
            }
        }
        let checked =
            self.labels.iter().try_for_each(|(key, value)| names::check_label(key, value));
        checked.err().map(|problem| ("labels", problem.into()))
    }
}

impl Cluster {
    pub async fn objects(&self, query: &ObjectQuery) -> Result<Vec<Value>, Error> {
        let ObjectQuery { api_version, kind, namespace, name, labels } = query;
        if let Some((field, problem)) = query.problem() {
            return Err(Error::Unusable(format!("{field}: {problem}")));
        }
        let root =
            format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" });
        let offered = self.find::<APIResourceList>(&root).await?.unwrap_or_default().resources;
        let Some(resource) =
            offered.iter().find(|resource| resource.kind == *kind && !resource.name.contains('/'))
        else {
            return Err(Error::Unusable(format!(
                "the cluster has no {kind} in {api_version}; see: kubectl api-resources"
            )));
        };
        let namespace = namespace.as_ref().filter(|_| resource.namespaced);
        let within = namespace.map(|name| format!("/namespaces/{name}")).unwrap_or_default();
        let labels = labels.iter().map(|(key, value)| format!("{key}%3D{value}")).join(",");
        let named = name.as_ref().map(|name| format!("metadata.name%3D{name}")).unwrap_or_default();
        let selectors = format!("labelSelector={labels}&fieldSelector={named}");
        self.list(&format!("{root}{within}/{}", resource.name), &selectors).await
    }

    /// Empty where the cluster lacks the API group, so that nobody needs a right to what is not there.
    pub(crate) async fn list_if_installed<T: DeserializeOwned>(
        &self,
        group: &str,
        path: &str,
        selector: &str,
    ) -> Result<Vec<T>, Error> {
        match if_found(self.list(path, selector).await) {
            Err(error) if error.code() == Some(403) => {
                let installed = self.find::<IgnoredAny>(&format!("/apis/{group}")).await?;
                installed.map_or(Ok(Vec::new()), |_| Err(error))
            }
            listed => Ok(listed?.unwrap_or_default()),
        }
    }

    /// Whether an object such as "Deployment shop/db" is known not to exist.
    pub(crate) async fn is_deleted(&self, object: &str) -> Result<bool, Error> {
        let (kind, name) = object.split_once(' ').unwrap_or_default();
        let (namespace, name) = name.split_once('/').unwrap_or_default();
        let root = match kind {
            _ if !names::is_dns_name(namespace) || !names::is_dns_name(name) => return Ok(false),
            "Deployment" | "StatefulSet" | "DaemonSet" => "/apis/apps/v1",
            "CronJob" => "/apis/batch/v1",
            "PersistentVolumeClaim" => "/api/v1",
            // A pod or a Job is gone once it has run, and what it wrote is not.
            _ => return Ok(false),
        };
        let path = format!("{root}/namespaces/{namespace}/{}s/{name}", kind.to_lowercase());
        Ok(matches!(if_readable(self.find::<IgnoredAny>(&path).await)?, Some(None)))
    }
}
