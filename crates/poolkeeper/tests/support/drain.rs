//! Workloads to drain, and a witness of what happens to them.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Output, Running, Sandbox, names, wait_until};

/// Applies a pool. `spec` is the inside of a YAML map.
pub fn apply_pool(sandbox: &Sandbox, name: &str, spec: &str) -> Output {
    let head = "apiVersion: poolkeeper.dev/v1\nkind: NodePool";
    sandbox.write("pool.yaml", &format!("{head}\nmetadata: {{name: {name}}}\nspec: {{{spec}}}\n"));
    sandbox.run("apply -f pool.yaml --yes")
}

/// Records what a node is to be, as an earlier command would have. The forecast only warns about
/// work that is under way, so the drain itself then meets the obstacles.
pub fn decide(sandbox: &Sandbox, node: &str, state: &str) {
    let patch = json!({"spec": {"state": state}});
    sandbox.kubectl(&format!("patch machines.poolkeeper.dev {node} --type merge -p {patch}"));
}

pub fn create(sandbox: &Sandbox, objects: &[Value]) {
    sandbox
        .kubectl_apply(&json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string());
}

/// The metadata and spec of a pod that runs only in this pool.
pub fn template(app: &str, pool: &str) -> Value {
    json!({
        "metadata": {"labels": {"app": app}},
        "spec": {
            "nodeSelector": {"poolkeeper.dev/pool": pool},
            "containers": [{"name": "app", "image": "app"}],
        },
    })
}

pub fn asking(mut template: Value, cpu: &str) -> Value {
    template["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": cpu}});
    template
}

fn app_of(template: &Value) -> Value {
    template["metadata"]["labels"]["app"].clone()
}

pub fn bare_pod(mut template: Value) -> Value {
    template["metadata"]["name"] = app_of(&template);
    (template["apiVersion"], template["kind"]) = ("v1".into(), "Pod".into());
    template
}

pub fn controller(kind: &str, template: Value) -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": app_of(&template)},
        "spec": {"selector": {"matchLabels": {"app": app_of(&template)}}, "template": template},
    })
}

pub fn deployment(replicas: u32, template: Value) -> Value {
    let mut deployment = controller("Deployment", template);
    deployment["spec"]["replicas"] = replicas.into();
    deployment
}

pub fn budget(name: &str, app: &str, min_available: u32) -> Value {
    json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name},
        "spec": {"minAvailable": min_available, "selector": {"matchLabels": {"app": app}}},
    })
}

/// The sandbox has no CSI driver, so it stays until the test deletes it.
pub fn attachment(volume: &str, node: &str) -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "VolumeAttachment",
        "metadata": {"name": volume},
        "spec": {"attacher": "disks", "nodeName": node, "source": {"persistentVolumeName": volume}},
    })
}

pub fn is_serving(pod: &Value) -> bool {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
        && pod["metadata"]["deletionTimestamp"].is_null()
}

/// Waits until just so many of the app's pods serve, and returns their names.
#[track_caller]
pub fn await_serving(sandbox: &Sandbox, app: &str, count: usize) -> Vec<String> {
    let mut serving = Vec::new();
    wait_until(&format!("{count} pods of {app} serve"), || {
        serving =
            names(sandbox.list(&format!("pods -l app={app}")).iter().filter(|p| is_serving(p)));
        serving.len() == count
    });
    serving
}

#[track_caller]
pub fn await_healthy(sandbox: &Sandbox, budget: &str, count: u32) {
    wait_until(&format!("the budget {budget} counts {count} healthy pods"), || {
        let status = &sandbox.get(&format!("pdb {budget}"))["status"];
        status["currentHealthy"] == count && status["observedGeneration"].is_number()
    });
}

/// The pods on a node that nobody has evicted or deleted.
pub fn pods_on(sandbox: &Sandbox, node: &str) -> Vec<String> {
    let pods = sandbox.list(&format!("pods -A --field-selector spec.nodeName={node}"));
    names(pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()))
}

pub fn is_cordoned(sandbox: &Sandbox, node: &str) -> bool {
    sandbox.get(&format!("node {node}"))["spec"]["unschedulable"] == true
}

/// The findings of a command's JSON that are about pods and volumes, as sorted "kind object".
pub fn holdups(output: &Output) -> Vec<String> {
    let findings = output.json()["findings"].as_array().unwrap().clone();
    let details =
        findings.iter().filter(|f| f["severity"] == "blocker" && f["kind"] != "step-blocked");
    let line =
        |f: &Value| format!("{} {}", f["kind"].as_str().unwrap(), f["object"].as_str().unwrap());
    let mut lines: Vec<_> = details.map(line).collect();
    lines.sort();
    lines
}

/// Pods by name.
pub type Pods = BTreeMap<String, Value>;

/// Watches the pods that have a label, through kubectl and so without any of poolkeeper's code.
pub struct Witness {
    path: String,
    first: Pods,
    watch: Running,
}

impl Witness {
    pub fn of(sandbox: &Sandbox, label: &str) -> Self {
        Self::of_kind(sandbox, "pods", label)
    }

    /// The same for other objects, such as nodes.
    pub fn of_kind(sandbox: &Sandbox, plural: &str, label: &str) -> Self {
        let path = format!("/api/v1/{plural}?labelSelector={}", label.replace('=', "%3D"));
        let (first, version) = listing(sandbox, &path);
        let mut kubectl = Command::new(sandbox.path("bin/kubectl"));
        kubectl.args(["get", "--raw", &format!("{path}&watch=1&resourceVersion={version}")]);
        Self { path, first, watch: Running::start(kubectl) }
    }

    /// Every state that the pods have been in, once they have changed and come to rest.
    pub fn history(self, sandbox: &Sandbox) -> Vec<Pods> {
        wait_until("the witness has caught up", || {
            let states = self.states();
            states.len() > 1 && states.last() == Some(&listing(sandbox, &self.path).0)
        });
        let states = self.states();
        self.watch.kill();
        states
    }

    fn states(&self) -> Vec<Pods> {
        let mut states = vec![self.first.clone()];
        for line in self.watch.said().lines() {
            let Ok(event) = serde_json::from_str::<Value>(line) else { break };
            let mut pods = states[states.len() - 1].clone();
            let (name, pod) = entry(&event["object"]);
            match event["type"] == "DELETED" {
                true => pods.remove(&name),
                false => pods.insert(name, pod),
            };
            states.push(pods);
        }
        states
    }
}

fn listing(sandbox: &Sandbox, path: &str) -> (Pods, String) {
    let list: Value = serde_json::from_str(&sandbox.kubectl(&format!("get --raw {path}"))).unwrap();
    let pods = list["items"].as_array().unwrap().iter().map(entry).collect();
    (pods, list["metadata"]["resourceVersion"].as_str().unwrap().to_owned())
}

/// A listing leaves out the kind that a watch gives.
fn entry(pod: &Value) -> (String, Value) {
    let parts = json!({"metadata": pod["metadata"], "spec": pod["spec"], "status": pod["status"]});
    (pod["metadata"]["name"].as_str().unwrap().to_owned(), parts)
}

pub fn with_empty_dir(mut template: Value) -> Value {
    template["spec"]["volumes"] = json!([{"name": "scratch", "emptyDir": {}}]);
    template
}

/// A volume and its claim, both called `name`, once they are bound.
pub fn bind_volume(sandbox: &Sandbox, name: &str, mut spec: Value) {
    let (modes, size) = (json!(["ReadWriteOnce"]), json!({"storage": "1Gi"}));
    (spec["accessModes"], spec["capacity"]) = (modes.clone(), size.clone());
    let claim = json!({"volumeName": name, "accessModes": modes, "resources": {"requests": size}});
    let object = |kind: &str, spec| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    create(sandbox, &[object("PersistentVolume", spec), object("PersistentVolumeClaim", claim)]);
    wait_until("the volume is bound", || {
        sandbox.get(&format!("pv {name}"))["status"]["phase"] == "Bound"
    });
}

pub fn local_to(node: &str) -> Value {
    let rule = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
    json!({
        "local": {"path": "/data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}},
    })
}

pub fn add_scratch(sandbox: &Sandbox, app: &str, pool: &str, replicas: u32) {
    create(sandbox, &[deployment(replicas, with_empty_dir(template(app, pool)))]);
    await_serving(sandbox, app, replicas as usize);
}
