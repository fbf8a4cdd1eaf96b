//! What must hold of a whole sandbox.

use serde_json::{Value, json};

use super::{Sandbox, names};

const RECORDS: &str = "nodepools.poolkeeper.dev,machines.poolkeeper.dev";

fn of_kind<'a>(objects: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    objects.iter().filter(move |object| object["kind"] == kind)
}

impl Sandbox {
    /// The provider's listing, the records and the Nodes agree, and no work has left anything behind.
    #[track_caller]
    pub fn assert_settled(&self) {
        let objects = self.list("machines.poolkeeper.dev,nodes,secrets,pods -A");
        let at_provider = names(&self.machines());
        assert_eq!(names(of_kind(&objects, "Machine")), at_provider, "records, and the provider");
        assert_eq!(names(of_kind(&objects, "Node")), at_provider, "Nodes, and the provider");
        let litter = names(&objects).into_iter().filter(|name| {
            name.starts_with("bootstrap-token-") || name.starts_with("poolkeeper-probe-")
        });
        assert_eq!(litter.collect::<Vec<_>>(), [""; 0], "tokens and probe pods");
        for node in of_kind(&objects, "Node") {
            let spec = &node["spec"];
            let closed = spec["unschedulable"] == true || spec.to_string().contains("/unproven");
            assert!(!closed, "{} takes no pods: {spec}", node["metadata"]["name"]);
        }
        self.ok("plan --exit-code");
    }

    /// Differs after any write of poolkeeper's, to the cluster or to the provider.
    pub fn fingerprint(&self) -> Value {
        let crds = self.kubectl("get customresourcedefinitions -o name");
        let records = match crds.is_empty() {
            true => String::new(),
            false => format!(",{RECORDS},runs.poolkeeper.dev"),
        };
        let objects = self.list(&format!("nodes,secrets,pods,leases,events{records} -A"));
        let traces = objects.iter().filter_map(|object| {
            let (kind, meta) = (object["kind"].as_str()?, &object["metadata"]);
            // Kubernetes itself keeps writing to Leases, Events and the status of Nodes.
            let state = match kind {
                "Lease" if meta["name"] != "poolkeeper" => return None,
                "Event" if !object["involvedObject"].to_string().contains("poolkeeper.dev") => {
                    return None;
                }
                "Node" => json!([meta["uid"], meta["labels"], object["spec"]]),
                _ => meta["resourceVersion"].clone(),
            };
            Some(json!([kind, meta["name"], state]))
        });
        json!([crds, traces.collect::<Vec<_>>(), self.machines()])
    }

    /// The Node's labels, and its taints as `key=value:Effect`.
    pub fn labels_and_taints(&self, node: &str) -> (Value, Vec<String>) {
        let node = self.get(&format!("node {node}"));
        let taints = node["spec"]["taints"].as_array().into_iter().flatten().map(|taint| {
            let part = |name: &str| taint[name].as_str().unwrap_or_default();
            format!("{}={}:{}", part("key"), part("value"), part("effect"))
        });
        let mut taints: Vec<_> = taints.collect();
        taints.sort();
        (node["metadata"]["labels"].clone(), taints)
    }
}

/// The machines that a plan or an outcome has this action for.
pub fn machines_to(action: &str, plan: &Value) -> Vec<String> {
    let steps = plan["steps"].as_array().unwrap().iter().filter(|step| step["action"] == action);
    steps.map(|step| step["machine"].as_str().unwrap().to_owned()).collect()
}
