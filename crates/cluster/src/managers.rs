//! How to tell that an operator manages a budget, and so will lift it when it is ready.

use poolkeeper_model::Labels;
use poolkeeper_model::workloads::{Cover, Manager, Selector};
use serde::Deserialize;
use tokio::sync::OnceCell;

use crate::budgets::Budget;
use crate::error::if_readable;
use crate::operators::{PATIENCE, is_known_webhook, known_manager};
use crate::pods::{Metadata, Pod};
use crate::storage::Controller;
use crate::{Cluster, Error};

/// Labels that Kubernetes' own controllers add to a template's.
const ADDED_LABELS: [&str; 3] = [
    "controller-revision-hash",
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
];

fn unknown_manager(pod: &Pod, sign: &str) -> Manager {
    Manager {
        name: format!("an operator ({sign})"),
        guards_data: pod.is_per_node()
            || pod.lasting_claims().next().is_some()
            || pod.data_paths().next().is_some(),
        patience: PATIENCE,
        advice: "see that operator's log, or move the pod as its manual says",
    }
}

/// The budget's operator, as far as the budget and the pod show it without further requests.
pub(crate) fn evident_manager(budget: &Budget, pod: &Pod) -> Option<Manager> {
    let owner = budget.metadata.owner_references.first();
    let owned = || owner.map(|owner| format!("the budget has an owner of the kind {}", owner.kind));
    let controller = pod.controller().filter(|owner| owner.is_custom());
    let custom =
        || controller.map(|owner| format!("its pods have a controller of the kind {}", owner.kind));
    known_manager(&pod.metadata.labels)
        .or_else(|| Some(unknown_manager(pod, &owned().or_else(custom)?)))
}

pub(crate) fn evident_cover(budgets: &[&Budget], pod: &Pod) -> Cover {
    Cover::of(
        budgets.iter().map(|budget| (budget.metadata.full_name(), evident_manager(budget, pod))),
    )
}

/// Also finds operators by their webhooks and their pods' templates, which takes requests. An
/// object that we may not read counts as absent.
pub(crate) struct Managers<'a> {
    cluster: &'a Cluster,
    webhooks: OnceCell<Vec<Webhook>>,
}

/// A Namespace or a webhook configuration.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    metadata: Metadata,
    webhooks: Vec<Webhook>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Webhook {
    name: String,
    rules: Vec<Rule>,
    namespace_selector: Selector,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rule {
    resources: Vec<String>,
}

impl Webhook {
    /// A policy engine's webhook does not count: it lists much else too, and lifts no budget.
    fn is_for_any_eviction(&self) -> bool {
        let is_pods = |resource: &String| matches!(resource.as_str(), "pods" | "pods/eviction");
        let names_them = |rule: &Rule| {
            rule.resources.iter().all(is_pods) && rule.resources.iter().any(|name| name != "pods")
        };
        self.rules.iter().any(names_them) && !is_known_webhook(&self.name)
    }
}

impl<'a> Managers<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self { cluster, webhooks: OnceCell::new() }
    }

    pub async fn of(&self, budget: &Budget, pod: &Pod) -> Result<Option<Manager>, Error> {
        if let Some(manager) = evident_manager(budget, pod) {
            return Ok(Some(manager));
        }
        let sign = match self.template_labels(pod).await? {
            Some(labels) if !budget.selects(&labels) => {
                Some("it selects a label that is given to running pods".into())
            }
            _ => self.webhook(pod).await?.map(|name| format!("the webhook {name} takes evictions")),
        };
        Ok(sign.map(|sign| unknown_manager(pod, &sign)))
    }

    /// The labels that the pod was made with.
    async fn template_labels(&self, pod: &Pod) -> Result<Option<Labels>, Error> {
        let Some(owner) = pod.controller().filter(|owner| owner.api_version == "apps/v1") else {
            return Ok(None);
        };
        let (namespace, kind) = (&pod.metadata.namespace, owner.kind.to_lowercase());
        let path = format!("/apis/apps/v1/namespaces/{namespace}/{kind}s/{}", owner.name);
        let controller = if_readable(self.cluster.get::<Controller>(&path).await)?;
        let added =
            pod.metadata.labels.iter().filter(|(key, _)| ADDED_LABELS.contains(&key.as_str()));
        let added = added.map(|(key, value)| (key.clone(), value.clone()));
        Ok(controller
            .map(|found| found.spec.template.metadata.labels.into_iter().chain(added).collect()))
    }

    async fn webhook(&self, pod: &Pod) -> Result<Option<&str>, Error> {
        let listing = || async {
            let mut all = Vec::new();
            for kind in ["validating", "mutating"] {
                let path =
                    format!("/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations");
                let found = if_readable(self.cluster.list::<Object>(&path, "").await)?;
                all.extend(found.into_iter().flatten().flat_map(|object| object.webhooks));
            }
            all.retain(Webhook::is_for_any_eviction);
            Ok::<_, Error>(all)
        };
        let webhooks = self.webhooks.get_or_try_init(listing).await?;
        if webhooks.is_empty() {
            return Ok(None);
        }
        let path = format!("/api/v1/namespaces/{}", pod.metadata.namespace);
        let home = if_readable(self.cluster.get::<Object>(&path).await)?.unwrap_or_default();
        let applies =
            |webhook: &&Webhook| webhook.namespace_selector.matches(&home.metadata.labels);
        Ok(webhooks.iter().find(applies).map(|webhook| webhook.name.as_str()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn owners(api_version: &str) -> Value {
        json!([{"apiVersion": api_version, "kind": "Set", "name": "db", "controller": true}])
    }

    #[test]
    fn a_budget_is_managed_by_the_table_its_owner_or_its_pods_and_guards_what_they_store() {
        let judged = |budget: Value, pod: Value, volumes: Value| {
            let budget = from_value(json!({"metadata": budget})).unwrap();
            let pod = from_value(json!({"metadata": pod, "spec": {"volumes": volumes}})).unwrap();
            evident_manager(&budget, &pod).map(|manager| manager.guards_data)
        };
        let (none, empty) = (|| json!({}), || json!([]));
        let claim = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
        assert_eq!(
            judged(none(), json!({"ownerReferences": owners("apps/v1")}), claim.clone()),
            None
        );
        assert_eq!(
            judged(none(), json!({"labels": {"spilo-role": "master"}}), empty()),
            Some(true)
        );
        assert_eq!(
            judged(json!({"ownerReferences": owners("db.io/v1")}), none(), empty()),
            Some(false)
        );
        assert_eq!(
            judged(none(), json!({"ownerReferences": owners("db.io/v1")}), claim),
            Some(true)
        );
    }

    #[test]
    fn only_a_webhook_that_is_about_evictions_is_a_sign() {
        let is_sign = |name: &str, resources: Value| {
            let webhook = json!({"name": name, "rules": [{"resources": resources}]});
            from_value::<Webhook>(webhook).unwrap().is_for_any_eviction()
        };
        assert!(is_sign("drain.example.org", json!(["pods/eviction"])));
        assert!(!is_sign("inject.example.org", json!(["pods"])));
        assert!(!is_sign("policy.example.org", json!(["*", "pods/eviction", "pods/exec"])));
        assert!(!is_sign("strimzi-drain-cleaner.strimzi.io", json!(["pods/eviction"])));
    }
}
