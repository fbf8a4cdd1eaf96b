//! Edits to the pods of CoreDNS and kube-proxy, which kubeadm writes anew in an upgrade.
//!
//! They wait in a ConfigMap meanwhile, so that a run which is killed in between loses none.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use poolkeeper_model::StockAddOns;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::api::retry_on_conflict;
use crate::hand_set::program_of;
use crate::{Cluster, Error};

const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";
const KEPT_IN: &str = "poolkeeper-add-on-edits";
/// Resource and name. Each one's container has that name too.
const ADD_ONS: [(&str, &str); 2] = [("deployments", "coredns"), ("daemonsets", "kube-proxy")];

type Fields = Map<String, Value>;

/// The fields of a pod template that are not as kubeadm wrote them, with their values. One that
/// was removed is null.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Edits {
    metadata: Fields,
    spec: Fields,
    /// By name.
    containers: BTreeMap<String, Fields>,
}

/// The names under one level of a managed field set, with what each holds.
fn members(fields: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let all = fields.as_object().into_iter().flatten();
    all.filter_map(|(key, inner)| Some((key.split_once(':')?.1, inner)))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Whether all of `stock` is still in `value`, to which the API server has added its defaults.
fn has_all_of(value: &Value, stock: &Value) -> bool {
    match stock {
        Value::Null => true,
        Value::Object(fields) => fields.iter().all(|(key, inner)| has_all_of(&value[key], inner)),
        Value::Array(list) => {
            list.iter().all(|inner| items(value).any(|own| has_all_of(own, inner)))
        }
        // The API server leaves these out.
        _ if value.is_null() => *stock == false || *stock == "",
        _ => value == stock,
    }
}

/// A merge patch that leaves nothing of `old` beside `new`.
fn in_place_of(old: &Value, new: &Value) -> Value {
    let (Some(before), Some(after)) = (old.as_object(), new.as_object()) else {
        return new.clone();
    };
    before.keys().chain(after.keys()).map(|key| (key, in_place_of(&old[key], &new[key]))).collect()
}

impl Edits {
    /// Adds the fields that lack something of kubeadm's, of which Kubernetes keeps no trace.
    fn note_removals(&mut self, workload: &Value, stock: &Value) {
        let note = |edits: &mut Fields, own: &Value, stock: &Value| {
            for (field, value) in stock.as_object().into_iter().flatten() {
                if !["containers", "image"].contains(&field.as_str())
                    && !has_all_of(&own[field], value)
                {
                    edits.entry(field).or_insert(own[field].clone());
                }
            }
        };
        let (own, stock) =
            (&workload["spec"]["template"]["spec"], &stock["spec"]["template"]["spec"]);
        note(&mut self.spec, own, stock);
        for usual in items(&stock["containers"]) {
            let same = items(&own["containers"]).find(|own| own["name"] == usual["name"]);
            if let Some((own, name)) = same.zip(usual["name"].as_str()) {
                note(self.containers.entry(name.into()).or_default(), own, usual);
            }
        }
        self.containers.retain(|_, fields| !fields.is_empty());
    }

    /// Adds what the workload has now, which wins over what it had.
    fn note(&mut self, workload: &Value) {
        let by_editors = items(&workload["metadata"]["managedFields"]).filter(|entry| {
            let manager = entry["manager"].as_str().unwrap_or_default();
            // That includes what an earlier upgrade has put back.
            program_of(manager) != "kubeadm"
        });
        let template = &workload["spec"]["template"];
        for owned in by_editors.map(|entry| &entry["fieldsV1"]["f:spec"]["f:template"]) {
            for (field, keys) in members(&owned["f:metadata"]) {
                if members(keys).any(|(key, _)| !key.ends_with("/restartedAt")) {
                    self.metadata.insert(field.into(), template["metadata"][field].clone());
                }
            }
            for (field, _) in members(&owned["f:spec"]).filter(|(field, _)| *field != "containers")
            {
                self.spec.insert(field.into(), template["spec"][field].clone());
            }
            for container in items(&template["spec"]["containers"]) {
                let name = container["name"].as_str().unwrap_or_default();
                let key = format!("k:{}", json!({"name": name}));
                // A new image is what the upgrade is for.
                let is_stock = workload["metadata"]["name"] == name;
                for (field, _) in members(&owned["f:spec"]["f:containers"][key]) {
                    if field != "name" && !(is_stock && field == "image") {
                        let fields = self.containers.entry(name.into()).or_default();
                        fields.insert(field.into(), container[field].clone());
                    }
                }
            }
        }
    }

    fn names(&self) -> Vec<&str> {
        let all = [&self.metadata, &self.spec].into_iter().chain(self.containers.values());
        all.flat_map(Map::keys).map(String::as_str).collect()
    }

    /// A merge patch for the pod template, which takes a list only whole.
    fn patch_for(&self, workload: &Value) -> Value {
        let stock = items(&workload["spec"]["template"]["spec"]["containers"]);
        let mut containers: Vec<Fields> = stock.filter_map(Value::as_object).cloned().collect();
        for (name, fields) in &self.containers {
            match containers.iter_mut().find(|container| container["name"] == **name) {
                Some(container) => container.extend(fields.clone()),
                None => containers.push(
                    fields.clone().into_iter().chain([("name".into(), json!(name))]).collect(),
                ),
            }
        }
        containers.iter_mut().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        let new = &workload["spec"]["template"]["spec"];
        let whole = |(field, value): (&String, _)| (field.clone(), in_place_of(&new[field], value));
        let mut spec: Fields = self.spec.iter().map(whole).collect();
        spec.insert("containers".into(), json!(containers));
        json!({"metadata": self.metadata, "spec": spec})
    }
}

fn path_of((resource, name): (&str, &str)) -> String {
    format!("/apis/apps/v1/namespaces/kube-system/{resource}/{name}")
}

impl Cluster {
    /// By add-on: those that wait to be put back, if any do.
    async fn saved_edits(&self) -> Result<BTreeMap<String, Edits>, Error> {
        let saved = self.find::<ConfigMap>(&format!("{CONFIG_MAPS}/{KEPT_IN}")).await?;
        let texts = saved.and_then(|map| map.data).into_iter().flatten();
        Ok(texts
            .filter_map(|(name, text)| Some((name, serde_json::from_str(&text).ok()?)))
            .collect())
    }

    async fn add_on_edits(&self, stock: &StockAddOns) -> Result<BTreeMap<String, Edits>, Error> {
        let mut edits = self.saved_edits().await?;
        for add_on in ADD_ONS.into_iter().skip(stock.has_own_dns.into()) {
            let Some(workload) = self.find::<Value>(&path_of(add_on)).await? else { continue };
            let own = edits.entry(add_on.1.into()).or_default();
            own.note(&workload);
            let is_same = |other: &&Value| other["kind"] == workload["kind"];
            stock
                .objects
                .iter()
                .filter(is_same)
                .for_each(|usual| own.note_removals(&workload, usual));
        }
        edits.retain(|_, edits| *edits != Edits::default());
        Ok(edits)
    }

    /// A phrase for each add-on that has edits, such as "coredns's resources, tolerations".
    pub async fn edited_add_ons(&self, stock: &StockAddOns) -> Result<Vec<String>, Error> {
        let edits = self.add_on_edits(stock).await?;
        Ok(edits
            .iter()
            .map(|(name, edits)| format!("{name}'s {}", edits.names().join(", ")))
            .collect())
    }

    pub async fn save_add_on_edits(&self, stock: &StockAddOns) -> Result<(), Error> {
        let edits = self.add_on_edits(stock).await?;
        if edits.is_empty() {
            return Ok(());
        }
        let data = edits.into_iter().map(|(name, edits)| (name, json!(edits).to_string()));
        self.merge_into_config_map(KEPT_IN, data.collect()).await
    }

    /// Whether CoreDNS still has pods of an earlier template, or its controller has yet to look.
    pub async fn is_dns_rolling_out(&self) -> Result<bool, Error> {
        let Some(dns) = self.find::<Value>(&path_of(ADD_ONS[0])).await? else { return Ok(false) };
        let status = &dns["status"];
        Ok(status["observedGeneration"] != dns["metadata"]["generation"]
            || status["replicas"] != status["updatedReplicas"])
    }

    pub async fn restore_add_on_edits(&self) -> Result<(), Error> {
        let saved = self.saved_edits().await?;
        for add_on in ADD_ONS {
            let (path, Some(edits)) = (path_of(add_on), saved.get(add_on.1)) else { continue };
            let put_back = |_| async {
                let Some(workload) = self.find::<Value>(&path).await? else { return Ok(()) };
                let patch = json!({
                    "metadata": {"resourceVersion": workload["metadata"]["resourceVersion"]},
                    "spec": {"template": edits.patch_for(&workload)},
                });
                self.patch::<IgnoredAny>(&path, &patch).await.map(drop)
            };
            retry_on_conflict(put_back).await?;
        }
        match saved.is_empty() {
            true => Ok(()),
            false => self.delete(&format!("{CONFIG_MAPS}/{KEPT_IN}"), json!({})).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn coredns(manager: &str, owned: &Value, pod: &Value) -> Value {
        let entry = json!({"manager": manager, "fieldsV1": {"f:spec": owned}});
        json!({"metadata": {"name": "coredns", "managedFields": [entry]}, "spec": {"template": pod}})
    }

    fn edits_of(workload: &Value) -> Edits {
        let mut edits = Edits::default();
        edits.note(workload);
        edits
    }

    #[test]
    fn edits_and_a_sidecar_go_onto_the_new_image() {
        let owned = json!({"f:template": {"f:spec": {"f:tolerations": {}, "f:containers": {
            "k:{\"name\":\"coredns\"}": {"f:image": {}, "f:resources": {"f:limits": {}}},
            "k:{\"name\":\"log\"}": {".": {}, "f:name": {}, "f:image": {}},
        }}}});
        let (resources, sidecar) =
            (json!({"limits": {"memory": "1Gi"}}), json!({"name": "log", "image": "log:1"}));
        let edited = json!({"spec": {"tolerations": [{"key": "dns"}], "dnsPolicy": "Default", "containers": [
            {"name": "coredns", "image": "old", "args": ["old"], "resources": resources}, sidecar,
        ]}});
        let stock =
            json!({"spec": {"containers": [{"name": "coredns", "image": "new", "args": ["new"]}]}});
        let mut edits = edits_of(&coredns("kubectl-edit", &owned, &edited));
        // As a run does that begins after kubeadm has written.
        let upgraded = coredns("kubeadm", &owned, &stock);
        edits.note(&upgraded);

        assert_eq!(edits.names(), ["tolerations", "resources", "image"]);
        let expected = json!({"tolerations": [{"key": "dns"}], "containers": [
            {"name": "coredns", "image": "new", "args": ["new"], "resources": resources}, sidecar,
        ]});
        assert_eq!(edits.patch_for(&upgraded)["spec"], expected);
    }

    #[test]
    fn what_was_removed_stays_away_and_a_default_is_no_edit() {
        let container =
            |resources| json!([{"name": "coredns", "resources": resources, "stdin": false}]);
        let stock = json!({"spec": {
            "affinity": {"podAntiAffinity": {"weight": 100}},
            "nodeSelector": {"os": "linux", "arch": "amd64"},
            "volumes": [{"name": "config"}],
            "containers": container(json!({"limits": {"memory": "170Mi"}, "requests": {"cpu": "100m"}})),
        }});
        let own = json!({"spec": {
            "nodeSelector": {"os": "linux"},
            "volumes": [{"name": "config", "defaultMode": 420}],
            "containers": [{"name": "coredns", "resources": {"requests": {"cpu": "100m"}}}],
        }});
        let [stock, own] = [stock, own].map(|pod| coredns("kubeadm", &json!({}), &pod));
        let mut edits = edits_of(&own);
        edits.note_removals(&own, &stock);
        let expected = json!({
            "affinity": null,
            "nodeSelector": {"os": "linux", "arch": null},
            "containers": container(json!({"requests": {"cpu": "100m"}})),
        });
        assert_eq!(edits.patch_for(&stock)["spec"], expected);
    }

    #[test]
    fn what_helm_has_written_is_an_edit() {
        let owned = json!({"f:template": {"f:spec": {"f:priorityClassName": {}}}});
        let pod = json!({"spec": {"priorityClassName": "dns"}});
        assert_eq!(edits_of(&coredns("helm", &owned, &pod)).names(), ["priorityClassName"]);
    }

    #[test]
    fn a_restart_or_a_scaling_is_no_edit() {
        let annotations = json!({".": {}, "f:kubectl.kubernetes.io/restartedAt": {}});
        let owned =
            json!({"f:replicas": {}, "f:template": {"f:metadata": {"f:annotations": annotations}}});
        assert_eq!(edits_of(&coredns("kubectl-rollout", &owned, &json!({}))), Edits::default());
    }
}
