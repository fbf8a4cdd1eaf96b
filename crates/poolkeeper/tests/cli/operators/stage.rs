//! What the scenarios and their stand-ins share.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::{Value, json};

use crate::support::drain::{create, template};
use crate::support::objects::{definition, items, name, owner_reference, text};
use crate::support::stand_in::{Api, NODES, PODS};
use crate::support::{Output, Sandbox, wait_until};

/// Every flag that accepts a loss, but for `--delete-local-volumes`.
pub const OTHER_FLAGS: &str = "--delete-emptydir-data --delete-bare-pods --ignore-budgets \
    --allow-pending-pods --ignore-do-not-evict --interrupt-jobs --wait-for-budgets";

/// Makes a custom resource, and its CRD. Returns the `ownerReferences` of what it controls.
pub fn owner(sandbox: &Sandbox, api_version: &str, kind: &str, name: &str) -> Value {
    create(sandbox, &[definition(api_version, kind)]);
    let path = format!("/apis/{api_version}/namespaces/default/{}s/{name}", kind.to_lowercase());
    let object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}});
    let (api, mut made) = (Api::of(sandbox), None);
    wait_until(&format!("the kind {kind} is served"), || {
        made = api.apply(&path, &object).ok();
        made.is_some()
    });
    json!([owner_reference(&made.unwrap())])
}

/// A pod's template with more labels. No two of the app share a node.
pub fn spread(app: &str, pool: &str, labels: &Value) -> Value {
    let mut pod = template(app, pool);
    for (key, value) in labels.as_object().unwrap() {
        pod["metadata"]["labels"][key] = value.clone();
    }
    let term = json!({
        "topologyKey": "kubernetes.io/hostname",
        "labelSelector": {"matchLabels": {"app": app}},
    });
    pod["spec"]["affinity"] =
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    pod
}

/// The budget needs this many of the pods with these labels.
pub fn budget_over(name: &str, labels: Value, min_available: u32) -> Value {
    let mut budget = crate::support::drain::budget(name, "", min_available);
    budget["spec"]["selector"]["matchLabels"] = labels;
    budget
}

pub fn owned(mut object: Value, owner: &Value) -> Value {
    object["metadata"]["ownerReferences"] = owner.clone();
    object
}

/// Makes the pod, unless one of that name is among `pods`.
pub fn keep(api: &Api, pods: &[Value], wanted: &str, template: &Value) -> Result<()> {
    if pods.iter().all(|pod| name(pod) != wanted) {
        let mut pod = template.clone();
        pod["metadata"]["name"] = wanted.into();
        api.create(PODS, &pod)?;
    }
    Ok(())
}

pub fn pods_of(api: &Api, app: &str) -> Result<Vec<Value>> {
    api.list(&format!("{PODS}?labelSelector=app%3D{app}"))
}

pub fn nodes_of(api: &Api, pool: &str) -> Result<Vec<Value>> {
    api.list(&format!("{NODES}?labelSelector=poolkeeper.dev/pool%3D{pool}"))
}

pub fn cordoned(api: &Api) -> Result<BTreeSet<String>> {
    let nodes = api.list(&format!("{NODES}?fieldSelector=spec.unschedulable%3Dtrue"))?;
    Ok(nodes.iter().map(|node| name(node).to_owned()).collect())
}

pub fn node_of(pod: &Value) -> &str {
    text(&pod["spec"]["nodeName"])
}

pub fn whereabouts(sandbox: &Sandbox, pod: &str) -> String {
    node_of(&sandbox.get(&format!("pod {pod}"))).into()
}

/// The findings of a command's JSON, as sorted "severity kind object".
pub fn findings(output: &Output) -> Vec<String> {
    let line =
        |finding: &Value| ["severity", "kind", "object"].map(|part| text(&finding[part])).join(" ");
    let mut lines: Vec<_> = items(&output.json()["findings"]).iter().map(line).collect();
    lines.sort();
    lines
}

/// The findings of a plan that nothing blocks.
#[track_caller]
pub fn warnings(sandbox: &Sandbox, line: &str) -> Vec<String> {
    findings(&sandbox.ok(&format!("{line} --dry-run -o json")))
}

pub fn set_drain_timeout(sandbox: &Sandbox, pool: &str, timeout: Option<&str>) {
    let patch = json!({"spec": {"drain": {"timeout": timeout}}});
    sandbox.kubectl(&format!("patch nodepool {pool} --type merge -p {patch}"));
}

/// Once its stand-ins have been dropped.
pub fn clear(sandbox: &Sandbox, pool: &str) {
    sandbox.kubectl("delete statefulsets,deployments,poddisruptionbudgets,pods --all --force");
    sandbox.ok(&format!("pool delete {pool} --yes"));
}
