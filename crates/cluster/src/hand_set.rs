//! What people have set on Nodes by hand, which a new Node would not have.

use kube::api::ObjectMeta;
use poolkeeper_model::{Labels, Node, keys};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::json;

use crate::nodes::path_of;
use crate::objects::Object;
use crate::readings::HandSet;
use crate::{Cluster, Error};

/// The programs through which a person edits an object, by the start of their field manager's name.
const EDITORS: [&str; 8] =
    ["kubectl", "oc", "k9s", "Terraform", "OpenAPI-Generator", "Mozilla", "argocd", "kustomize"];
/// Annotations in these domains describe the host as it was set up, and are written anew.
#[rustfmt::skip]
const OF_THE_HOST: [&str; 12] = [
    "kubeadm.alpha.kubernetes.io", "node.alpha.kubernetes.io", "alpha.kubernetes.io", "volumes.kubernetes.io",
    "volume.kubernetes.io", "kubectl.kubernetes.io", "flannel.alpha.coreos.com", "projectcalico.org",
    "cilium.io", "k8s.ovn.org", "ovn.kubernetes.io", "nfd.node.kubernetes.io",
];

/// Those of `all` that an editor owns. `field` says what they are: `labels` or `annotations`.
fn edited(node: &ObjectMeta, field: &str, all: Labels) -> Labels {
    let by_editors = node
        .managed_fields
        .iter()
        .flatten()
        .filter(|entry| entry.manager.as_deref().is_some_and(is_editor));
    let owned = by_editors.filter_map(|entry| entry.fields_v1.as_ref());
    let is_edited = |key: &String| {
        let (field, key) = (format!("f:{field}"), format!("f:{key}"));
        owned.clone().any(|fields| fields.0["f:metadata"][&field][&key].is_object())
    };
    all.into_iter().filter(|(key, _)| is_edited(key)).collect()
}

fn lasting_annotations(node: &ObjectMeta) -> Labels {
    let mut annotations = node.annotations.clone().unwrap_or_default();
    annotations.retain(|key, _| !OF_THE_HOST.iter().any(|domain| keys::in_domain(key, domain)));
    annotations
}

impl Cluster {
    /// For the Nodes of that pool, or of every pool.
    pub(crate) async fn hand_set(&self, pool: Option<&str>) -> Result<HandSet, Error> {
        let value = pool.map(|pool| format!("%3D{pool}")).unwrap_or_default();
        let selector = format!("labelSelector={}{value}", keys::POOL);
        let nodes: Vec<Object<ObjectMeta>> = self.list("/api/v1/nodes", &selector).await?;
        let read = |Object { metadata: mut node }: Object<ObjectMeta>| {
            let labels = node.labels.take().unwrap_or_default();
            let labels = edited(&node, "labels", labels);
            let annotations = edited(&node, "annotations", lasting_annotations(&node));
            (node.name.unwrap_or_default(), (labels, annotations))
        };
        Ok(nodes.into_iter().map(read).collect())
    }

    /// Those that the Node's successor on the same host should have too.
    pub async fn lasting_annotations(&self, node: &Node) -> Result<Labels, Error> {
        let found = self.find::<Object<ObjectMeta>>(&path_of(&node.name)).await?;
        Ok(found.map(|node| lasting_annotations(&node.metadata)).unwrap_or_default())
    }

    /// Adds only the annotations that the Node lacks.
    pub async fn restore_annotations(
        &self,
        node: &Node,
        annotations: &Labels,
    ) -> Result<(), Error> {
        let (own, mut lacking) = (self.lasting_annotations(node).await?, annotations.clone());
        lacking.retain(|key, _| !own.contains_key(key));
        let patch = json!({"metadata": {"uid": node.uid, "annotations": lacking}});
        self.patch::<IgnoredAny>(&path_of(&node.name), &patch).await.map(drop)
    }
}

pub(crate) fn program_of(manager: &str) -> &str {
    manager.split(['-', '/']).next().unwrap_or_default()
}

/// Reads `managedFields` without the fields themselves, which are most of a Node's bytes.
pub(crate) fn has_editor<'de, D: Deserializer<'de>>(entries: D) -> Result<bool, D::Error> {
    #[derive(Deserialize)]
    struct Entry {
        manager: Option<String>,
    }
    let entries = Option::<Vec<Entry>>::deserialize(entries)?.unwrap_or_default();
    Ok(entries.iter().any(|entry| entry.manager.as_deref().is_some_and(is_editor)))
}

fn is_editor(manager: &str) -> bool {
    EDITORS.contains(&program_of(manager))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_is_hand_set_where_an_editor_and_not_a_controller_owns_it() {
        let owning = |manager: &str, key: &str| json!({"manager": manager, "fieldsV1": {"f:metadata": {"f:labels": {format!("f:{key}"): {}}}}});
        let node: ObjectMeta = serde_json::from_value(json!({
            "labels": {"zone": "a", "region": "b", "os": "linux"},
            "managedFields": [owning("kubectl-label", "zone"), owning("octavia", "region"), owning("kubelet", "os")],
        }))
        .unwrap();
        let labels = node.labels.clone().unwrap();
        assert_eq!(Vec::from_iter(edited(&node, "labels", labels).into_keys()), ["zone"]);
        let mut entries = node.managed_fields.unwrap();
        assert!(has_editor(json!(entries)).unwrap());
        entries.remove(0);
        assert!(!has_editor(json!(entries)).unwrap());
    }
}
