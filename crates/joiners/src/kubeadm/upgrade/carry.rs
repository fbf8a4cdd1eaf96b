//! Carries what was edited by hand in a host's static pods into those of the next version.
//!
//! It is a three-way merge: between what kubeadm would write now, what the host has, and what the
//! next kubeadm would write. kubeadm gets the result as a patch.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::kubeadm::peer::Manifests;

/// A pod has it for a moment of its restart. Where a crash has left it, it is nobody's edit.
pub(super) const RESTART_LABEL: &str = "poolkeeper.dev/restarting";

/// What tells an item of a list from the others: a flag's name, or an object's.
fn key_of(item: &Value) -> String {
    match (item.as_str(), item["mountPath"].as_str().or(item["name"].as_str())) {
        (Some(word), _) => word.split('=').next().unwrap_or(word).to_owned(),
        (None, Some(name)) => name.to_owned(),
        (None, None) => item.to_string(),
    }
}

/// Where both sides have changed a thing, the host's own stands. Null is for what is absent.
fn merge(base: &Value, own: &Value, next: &Value) -> Value {
    match (own, next) {
        _ if own == base => next.clone(),
        _ if next == base => own.clone(),
        (Value::Object(mine), Value::Object(theirs)) => {
            let keys = mine.keys().chain(theirs.keys()).unique();
            let merged = keys.map(|key| (key.clone(), merge(&base[key], &own[key], &next[key])));
            Value::Object(merged.filter(|(_, value)| !value.is_null()).collect())
        }
        (Value::Array(mine), Value::Array(theirs)) => {
            // A flag may be given several times.
            let with_key = |list: &Value, key: &String| {
                let items = list.as_array().into_iter().flatten();
                items.filter(|item| key_of(item) == *key).cloned().collect_vec()
            };
            let of_key = |key: String| {
                let [base, own, next] = [base, own, next].map(|list| with_key(list, &key));
                match (&base[..], &own[..], &next[..]) {
                    ([base], [own], [next]) => vec![merge(base, own, next)],
                    _ if own == base => next,
                    _ => own,
                }
            };
            mine.iter().chain(theirs).map(key_of).unique().flat_map(of_key).collect()
        }
        _ => own.clone(),
    }
}

/// Its first container's image, as a repository and a tag.
pub(super) fn image_of(pod: &Value) -> (&str, &str) {
    let image = pod["spec"]["containers"][0]["image"].as_str().unwrap_or_default();
    let image = image.split('@').next().unwrap_or(image);
    image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((image, ""))
}

/// The image is kubeadm's to choose, so one from elsewhere cannot be kept. A line for each.
pub(super) fn uncarried(manifests: &Manifests) -> Vec<String> {
    let describe = |(name, actual, stock)| {
        let ((own, _), (usual, _)) = (image_of(actual), image_of(stock));
        (own != usual).then(|| {
            format!(
                "{name} runs the image {own}, and kubeadm would take it from {usual}; set \
                 imageRepository in the ConfigMap kube-system/kubeadm-config to where it is"
            )
        })
    };
    manifests.components().filter_map(describe).collect()
}

/// By file name. `next` has the next version's stock manifests.
pub(super) fn patches(
    manifests: &Manifests,
    next: &BTreeMap<String, Value>,
) -> BTreeMap<String, Value> {
    let patch = |(name, actual, stock): (&str, &Value, &Value)| {
        let next = next.get(&format!("{name}.yaml"))?;
        let mut merged = merge(stock, actual, next);
        if let Some(Value::Object(labels)) = merged.pointer_mut("/metadata/labels") {
            labels.shift_remove(RESTART_LABEL);
        }
        let containers = merged["spec"]["containers"].as_array_mut()?;
        let own = containers.iter_mut().find(|container| container["name"] == name)?;
        own["image"] = next["spec"]["containers"][0]["image"].clone();
        let parts = ["metadata", "spec"].into_iter().filter(|part| merged[part] != next[part]);
        let steps = parts
            .map(|part| json!({"op": "add", "path": format!("/{part}"), "value": merged[part]}));
        let steps = steps.collect_vec();
        (!steps.is_empty()).then(|| (format!("{name}+json.json"), steps.into()))
    };
    manifests.components().filter_map(patch).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(image: &str, flags: &[&str], more: Value) -> BTreeMap<String, Value> {
        let mut container = json!({"name": "kube-apiserver", "image": image, "command": flags});
        container.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
        [("kube-apiserver.yaml".into(), json!({"spec": {"containers": [container]}}))].into()
    }

    #[test]
    fn the_next_version_gets_kubeadms_changes_and_the_hosts_own() {
        let probe = |port: Value| json!({"livenessProbe": {"port": port, "timeoutSeconds": 15}});
        let stock = pod(
            "r/api:v1",
            &["api", "--old=1", "--same=1", "--unwanted=1", "--both=1"],
            probe(json!(6443)),
        );
        let mut own = probe(json!(6443));
        own["livenessProbe"]["timeoutSeconds"] = 60.into();
        own["env"] = json!([{"name": "GOGC", "value": "50"}]);
        let flags =
            ["api", "--old=1", "--same=1", "--both=own", "--issuer=a", "--issuer=b", "--v", "4"];
        let mut manifests =
            Manifests { stock, actual: pod("r/api:v1", &flags, own), ..Default::default() };
        let next = pod(
            "r/api:v2",
            &["api", "--same=1", "--unwanted=1", "--both=2", "--new=1"],
            probe(json!("named")),
        );

        let patch = patches(&manifests, &next)["kube-apiserver+json.json"].clone();
        assert_eq!(
            patch[0]["value"]["containers"][0],
            json!({
                "name": "kube-apiserver",
                "image": "r/api:v2",
                "command": ["api", "--same=1", "--both=own", "--issuer=a", "--issuer=b", "--v", "4", "--new=1"],
                "env": [{"name": "GOGC", "value": "50"}],
                "livenessProbe": {"port": "named", "timeoutSeconds": 60},
            })
        );
        // After a crash, the host may have the result already.
        manifests.actual.insert("kube-apiserver.yaml".into(), json!({"spec": patch[0]["value"]}));
        assert_eq!(patches(&manifests, &next)["kube-apiserver+json.json"], patch);
    }

    #[test]
    fn a_host_without_edits_needs_no_patch_and_another_registry_blocks() {
        let at = |image| pod(image, &["api"], json!({}));
        let mut manifests = Manifests {
            stock: at("r:5000/api:v1"),
            actual: at("r:5000/api:v0"),
            ..Default::default()
        };
        assert!(
            patches(&manifests, &at("r:5000/api:v2")).is_empty()
                && uncarried(&manifests).is_empty()
        );
        let labelled = |labels: Value| {
            let mut pods = at("r:5000/api:v1");
            pods.get_mut("kube-apiserver.yaml").unwrap()["metadata"] = json!({"labels": labels});
            pods
        };
        let (stock, actual) = (labelled(json!({})), labelled(json!({RESTART_LABEL: "true"})));
        let cut_short = Manifests { stock: stock.clone(), actual, ..Default::default() };
        assert!(patches(&cut_short, &stock).is_empty());

        manifests.actual = at("own/api:v1@sha256:ab");
        assert!(
            uncarried(&manifests)[0]
                .contains("the image own/api, and kubeadm would take it from r:5000/api")
        );
    }
}
