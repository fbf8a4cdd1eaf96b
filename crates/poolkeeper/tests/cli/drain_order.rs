//! What a drain does first, what last, and what at once.

use serde_json::{Value, json};

use crate::support::drain::*;
use crate::support::{Sandbox, names, wait_until};

const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

#[test]
fn drains_keep_their_order() {
    Sandbox::up().play(&[
        critical_pods_go_once_the_others_have_gone,
        nodes_are_drained_at_once_within_one_budget,
        only_a_node_that_is_being_drained_leaves_the_load_balancers,
    ]);
}

/// Its pods stay Terminating until they are released.
fn lingering(app: &str, pool: &str) -> Value {
    let mut pod = template(app, pool);
    pod["metadata"]["finalizers"] = json!(["test.example/hold"]);
    pod
}

fn terminating(sandbox: &Sandbox, app: &str) -> Vec<Value> {
    let mut pods = sandbox.list(&format!("pods -l app={app}"));
    pods.retain(|pod| !pod["metadata"]["deletionTimestamp"].is_null());
    pods
}

fn await_terminating(sandbox: &Sandbox, app: &str, count: usize) -> Vec<Value> {
    let what = format!("{count} pods of {app} are evicted");
    wait_until(&what, || terminating(sandbox, app).len() == count);
    terminating(sandbox, app)
}

fn release(sandbox: &Sandbox, pods: &[Value]) {
    for name in names(pods) {
        sandbox.kubectl(&format!(r#"patch pod {name} -p {{"metadata":{{"finalizers":null}}}}"#));
    }
}

fn exclusion(sandbox: &Sandbox, node: &str) -> Value {
    sandbox.labels_and_taints(node).0[EXCLUDED].clone()
}

fn version(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

/// The first version of an object of which `holds` is true. One etcd numbers all writes in order.
fn first_version(history: &[Pods], holds: impl Fn(&Value) -> bool) -> u64 {
    history.iter().flat_map(Pods::values).filter(|pod| holds(pod)).map(version).min().unwrap()
}

fn critical_pods_go_once_the_others_have_gone(sandbox: &Sandbox) {
    sandbox.ok("pool create mixed --size 1 --yes");
    let critical = ["system-cluster-critical", "system-node-critical"].map(|class| {
        let mut pod = template(class, "mixed");
        pod["spec"]["priorityClassName"] = class.into();
        deployment(1, pod)
    });
    create(sandbox, &[&critical[..], &[deployment(1, lingering("plain", "mixed"))]].concat());
    wait_until("all three are placed", || pods_on(sandbox, "mixed-01").len() == 3);
    sandbox.ok("pool scale mixed 2 --yes");

    let pods = Witness::of(sandbox, "app");
    let nodes = Witness::of_kind(sandbox, "nodes", "poolkeeper.dev/pool=mixed");
    let draining = sandbox.spawn("node drain mixed-01 --yes");
    let plain = await_terminating(sandbox, "plain", 1);
    assert_eq!(pods_on(sandbox, "mixed-01").len(), 2);
    release(sandbox, &plain);
    draining.wait().exits(0);
    assert!(pods_on(sandbox, "mixed-01").is_empty());

    let excluded = |node: &Value| !node["metadata"]["labels"][EXCLUDED].is_null();
    let evicted = |pod: &Value| !pod["metadata"]["deletionTimestamp"].is_null();
    let (nodes, pods) = (nodes.history(sandbox), pods.history(sandbox));
    assert!(first_version(&nodes, excluded) < first_version(&pods, evicted));

    sandbox.ok("node uncordon mixed-01 --yes");
    assert_eq!(exclusion(sandbox, "mixed-01"), Value::Null);
}

fn nodes_are_drained_at_once_within_one_budget(sandbox: &Sandbox) {
    sandbox.ok("pool create wide --size 3 --yes");
    let mut pod = lingering("wide", "wide");
    let apart = json!([{
        "labelSelector": {"matchLabels": {"app": "wide"}},
        "topologyKey": "kubernetes.io/hostname",
    }]);
    pod["spec"]["affinity"] =
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}});
    create(sandbox, &[deployment(3, pod), budget("wide", "wide", 1)]);
    await_healthy(sandbox, "wide", 3);
    sandbox.ok("pool scale wide 6 --yes");

    let witness = Witness::of(sandbox, "app=wide");
    let shrinking = sandbox.spawn("pool scale wide 3 --remove wide-01,wide-02,wide-03 --yes");
    // No drain can end before its pod is released, so all three are under way.
    release(sandbox, &await_terminating(sandbox, "wide", 3));
    shrinking.wait().exits(0);
    assert!(witness.history(sandbox).iter().all(|pods| pods.values().any(is_serving)));
}

fn only_a_node_that_is_being_drained_leaves_the_load_balancers(sandbox: &Sandbox) {
    apply_pool(sandbox, "edge", "size: 3, rollout: {drainBatch: 1}").exits(0);
    let nodes = ["edge-01", "edge-02", "edge-03"];
    let pods = nodes.map(|node| {
        let mut pod = bare_pod(lingering("edge", "edge"));
        (pod["metadata"]["name"], pod["spec"]["nodeName"]) = (node.into(), node.into());
        pod
    });
    create(sandbox, &pods);
    let rolling = sandbox.spawn("pool roll edge --image next --delete-bare-pods --yes");
    let evicted = await_terminating(sandbox, "edge", 1);
    let draining = evicted[0]["spec"]["nodeName"].as_str().unwrap();
    for node in nodes {
        assert!(is_cordoned(sandbox, node));
        assert_eq!(exclusion(sandbox, node).is_null(), node != draining, "{node}");
    }
    sandbox.ok("pool rollback edge --yes");
    rolling.wait().exits(1);
    assert!(nodes.iter().all(|node| exclusion(sandbox, node).is_null()));

    release(sandbox, &evicted);
    sandbox.kubectl(&format!("label node {draining} {EXCLUDED}=true"));
    sandbox.ok(&format!("node drain {draining} --yes"));
    sandbox.ok(&format!("node uncordon {draining} --yes"));
    assert_eq!(exclusion(sandbox, draining), "true");
}
