//! The part of a Deployment that a surge reads, and what else bears on giving it a second replica.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Selector;
use poolkeeper_model::{LoneReplica, keys};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::label_query;
use crate::budgets::Budget;
use crate::pods::{self, Metadata, Owner, Pod, pods_in};
use crate::watch::kind;
use crate::{Cluster, Error};

/// The name under which the API server records the fields that we set.
const MANAGER: &str = "poolkeeper";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Deployment {
    pub metadata: Meta,
    pub spec: Spec,
    pub status: Status,
}
kind!(Deployment, "Deployment", "/apis/apps/v1/deployments");

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Meta {
    pub name: String,
    namespace: String,
    uid: String,
    resource_version: String,
    generation: i64,
    labels: poolkeeper_model::Labels,
    owner_references: Vec<Owner>,
    managed_fields: Vec<Value>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Spec {
    pub replicas: usize,
    paused: bool,
    selector: LabelSelector,
    strategy: Strategy,
    template: Pod,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Strategy {
    r#type: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Status {
    observed_generation: i64,
    pub replicas: usize,
    updated_replicas: usize,
    pub available_replicas: usize,
}

/// A ReplicaSet, a HorizontalPodAutoscaler or a PersistentVolumeClaim.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Related {
    metadata: Metadata,
    spec: RelatedSpec,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct RelatedSpec {
    scale_target_ref: Owner,
    access_modes: Vec<String>,
}

fn apps(namespace: &str, plural: &str) -> String {
    format!("/apis/apps/v1/namespaces/{namespace}/{plural}")
}

fn controller_among<'a>(owners: &'a [Owner], kind: &str) -> Option<&'a Owner> {
    let mut controllers = owners.iter().filter(|owner| owner.controller);
    controllers.find(|owner| owner.api_version == "apps/v1" && owner.kind == kind)
}

/// What a ReplicaSet counts as one of its replicas.
pub(super) fn is_active(pod: &Pod) -> bool {
    !pod.is_finished() && !pod.is_terminating()
}

impl Deployment {
    pub fn namespace(&self) -> &str {
        &self.metadata.namespace
    }

    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace(), self.metadata.name)
    }

    pub fn collection(&self) -> String {
        apps(self.namespace(), "deployments")
    }

    pub fn path(&self) -> String {
        format!("{}/{}", self.collection(), self.metadata.name)
    }

    /// The UID of the Node whose drain has surged it, and has not finished putting it back.
    pub fn surged_for(&self) -> Option<&str> {
        self.metadata.labels.get(keys::SURGED_FOR).map(String::as_str)
    }

    /// Whether it has two replicas and nobody else has set that count. A count that someone else
    /// has set is never lowered.
    pub fn has_our_count(&self) -> bool {
        let sets_count = |entry: &&Value| !entry["fieldsV1"]["f:spec"]["f:replicas"].is_null();
        let mut setters = self.metadata.managed_fields.iter().filter(sets_count);
        self.spec.replicas == 2 && setters.all(|entry| entry["manager"] == MANAGER)
    }

    /// The patch that takes our label off, and our claim on the count, with which a later
    /// server-side apply would conflict.
    pub fn unmark_patch(&self) -> Value {
        let all = self.metadata.managed_fields.iter();
        let others: Vec<&Value> = all.filter(|entry| entry["manager"] != MANAGER).collect();
        json!({"metadata": {"labels": {keys::SURGED_FOR: null}, "managedFields": others}})
    }
}

impl Cluster {
    pub(crate) async fn deployment_of(&self, pod: &Pod) -> Result<Option<Deployment>, Error> {
        let Metadata { namespace, owner_references, .. } = &pod.metadata;
        let Some(set) = controller_among(owner_references, "ReplicaSet") else { return Ok(None) };
        let path = format!("{}/{}", apps(namespace, "replicasets"), set.name);
        let owners = self.find::<Related>(&path).await?.map(|set| set.metadata.owner_references);
        let Some(owner) = controller_among(owners.as_deref().unwrap_or(&[]), "Deployment") else {
            return Ok(None);
        };
        self.find(&format!("{}/{}", apps(namespace, "deployments"), owner.name)).await
    }

    /// Its active pods. A selector alone may also match those of others.
    pub(super) async fn replicas_of(&self, deployment: &Deployment) -> Result<Vec<Pod>, Error> {
        let selector = Selector::try_from(deployment.spec.selector.clone()).unwrap_or_default();
        let (query, namespace) = (label_query(&selector.to_string()), deployment.namespace());
        let (sets, pods) = (apps(namespace, "replicasets"), pods_in(namespace));
        let (mut sets, mut pods) =
            tokio::try_join!(self.list::<Related>(&sets, &query), self.list::<Pod>(&pods, &query))?;
        let is_under = |child: &Metadata, uid: &str| {
            child.owner_references.iter().any(|owner| owner.controller && owner.uid == uid)
        };
        sets.retain(|set| is_under(&set.metadata, &deployment.metadata.uid));
        pods.retain(|pod| {
            is_active(pod) && sets.iter().any(|set| is_under(&pod.metadata, &set.metadata.uid))
        });
        Ok(pods)
    }

    /// Fails with a conflict unless the Deployment is still exactly as it was read.
    pub(super) async fn patch_deployment(
        &self,
        known: &Deployment,
        mut patch: Value,
    ) -> Result<Deployment, Error> {
        patch["metadata"]["resourceVersion"] = known.metadata.resource_version.as_str().into();
        self.patch(&format!("{}?fieldManager={MANAGER}", known.path()), &patch).await
    }

    pub(crate) async fn lone_replica(
        &self,
        pod: &Pod,
        deployment: &Deployment,
        budget: &Budget,
    ) -> Result<LoneReplica, Error> {
        let Deployment { metadata, spec, status } = deployment;
        let namespace = deployment.namespace();
        let pods = pods_in(namespace);
        let autoscalers =
            format!("/apis/autoscaling/v2/namespaces/{namespace}/horizontalpodautoscalers");
        let (neighbours, autoscalers, exclusive_claim) = tokio::try_join!(
            self.list::<Pod>(&pods, ""),
            self.list::<Related>(&autoscalers, ""),
            self.exclusive_claim(namespace, &spec.template.spec)
        )?;
        let autoscaler = autoscalers.into_iter().find(|autoscaler| {
            let target = &autoscaler.spec.scale_target_ref;
            target.kind == "Deployment" && target.name == metadata.name
        });
        let mut others = neighbours.iter().filter(|other| other.metadata.uid != pod.metadata.uid);
        let operator = metadata.owner_references.iter().find(|owner| owner.controller);
        Ok(LoneReplica {
            min_available: budget.spec.min_available.clone(),
            max_unavailable: budget.spec.max_unavailable.clone(),
            shares_budget: others.any(|other| is_active(other) && budget.covers(other)),
            unready: !pod.is_serving(),
            may_return: pod.tolerates_cordon() || !spec.template.spec.node_name.is_empty(),
            exclusive_claim,
            autoscaler: autoscaler.map(|autoscaler| autoscaler.metadata.name),
            operator: operator.map(|owner| owner.kind.clone()),
            recreates: spec.strategy.r#type == "Recreate",
            paused: spec.paused,
            rolling_out: status.observed_generation < metadata.generation
                || status.updated_replicas != status.replicas,
        })
    }

    async fn exclusive_claim(
        &self,
        namespace: &str,
        template: &pods::Spec,
    ) -> Result<Option<String>, Error> {
        for name in template.shared_claims() {
            let path = format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims/{name}");
            let claim = self.find::<Related>(&path).await?;
            if claim.is_some_and(|claim| LoneReplica::is_exclusive(&claim.spec.access_modes)) {
                return Ok(Some(name.to_owned()));
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_is_ours_only_while_nobody_else_has_set_it() {
        let is_ours = |replicas: u32, setters: &[&str]| {
            let fields = json!({"f:spec": {"f:replicas": {}}});
            let entries = setters.iter().map(|name| json!({"manager": name, "fieldsV1": fields}));
            let status = json!({"manager": "other", "fieldsV1": {"f:status": {"f:replicas": {}}}});
            let metadata = json!({"managedFields": Vec::from_iter(entries.chain([status]))});
            let deployment = json!({"metadata": metadata, "spec": {"replicas": replicas}});
            serde_json::from_value::<Deployment>(deployment).unwrap().has_our_count()
        };
        assert!(is_ours(2, &["poolkeeper"]) && is_ours(2, &[]));
        assert!(!is_ours(2, &["kubectl"]) && !is_ours(2, &["poolkeeper", "helm"]));
        assert!(!is_ours(3, &[]) && !is_ours(1, &["poolkeeper"]));
    }
}
