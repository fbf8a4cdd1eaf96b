//! Records that kubectl writes, and two replicas.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::drain::{await_healthy, await_serving, budget, create, deployment, template};
use crate::support::server::{Server, await_event};
use crate::support::{Sandbox, wait_until};

fn apply(sandbox: &Sandbox, spec: Value) {
    let metadata = json!({"name": "web"});
    create(
        sandbox,
        &[
            json!({"apiVersion": "poolkeeper.dev/v1", "kind": "NodePool", "metadata": metadata, "spec": spec}),
        ],
    );
}

/// As Argo CD and Flux read it. Returns the condition.
#[track_caller]
fn await_condition(sandbox: &Sandbox, kind: &str, reason: &str) -> Value {
    let mut found = None;
    wait_until(&format!("web is {kind}, with {reason}"), || {
        let pool = sandbox.get("nodepool web");
        let mut conditions = pool["status"]["conditions"].as_array().into_iter().flatten();
        found = conditions
            .find(|condition| {
                condition["type"] == kind
                    && condition["status"] == "True"
                    && condition["reason"] == reason
            })
            .cloned();
        found.is_some() && pool["status"]["observedGeneration"] == pool["metadata"]["generation"]
    });
    found.unwrap()
}

fn flavors(sandbox: &Sandbox) -> Vec<Value> {
    sandbox
        .machines()
        .iter()
        .filter(|machine| machine["pool"] == "web")
        .map(|machine| machine["flavor"].clone())
        .collect()
}

#[test]
fn what_kubectl_writes_is_acted_on_and_a_roll_waits_for_approval() {
    let sandbox = Sandbox::up();
    let server = Server::start(&sandbox);
    apply(&sandbox, json!({"size": 1, "machine": {"flavor": "small"}}));
    await_condition(&sandbox, "Ready", "NodesReady");
    sandbox.kubectl("scale nodepool web --replicas 2");
    await_condition(&sandbox, "Ready", "NodesReady");
    assert_eq!(flavors(&sandbox), ["small", "small"]);
    assert_eq!(server.get("runs")[0]["caller"], "controller");

    apply(&sandbox, json!({"size": 2, "machine": {"flavor": "large"}}));
    await_condition(&sandbox, "Reconciling", "AwaitingApproval");
    await_event(&sandbox, "web", "AwaitingApproval", "replaces machines");
    let resize = json!({"nodegroup": "web", "node_count": 3});
    server
        .call("POST /v1/clusters/sandbox/actions/resize", resize)
        .refuses(409, "waits for approval");
    for (line, body) in [
        ("PATCH /api/v1/pools/web", json!({"maxSize": 5})),
        ("POST /api/v1/pools/web/scale", json!({"size": 3})),
        ("POST /api/v1/nodes/web-01/replace", Value::Null),
    ] {
        server.call(line, body).refuses(409, "poolkeeper apply --pool web");
    }
    assert_eq!(flavors(&sandbox), ["small", "small"]);
    sandbox.run("apply --pool wbe --yes").exits(2).says("did you mean");
    sandbox.ok("apply --pool default-worker --yes");
    assert_eq!(flavors(&sandbox), ["small", "small"]);
    sandbox.ok("apply --pool web --yes").says("holds the Lease");
    assert_eq!(flavors(&sandbox), ["large", "large"]);

    apply(
        &sandbox,
        json!({"size": 1, "machine": {"flavor": "small"}, "rollout": {"automatic": true}}),
    );
    await_condition(&sandbox, "Ready", "NodesReady");
    assert_eq!(flavors(&sandbox), ["small"]);

    a_blocker_stalls_the_pool_until_it_is_cleared(&sandbox);
    a_cancelled_run_is_not_taken_up_again(&sandbox, &server);
    a_node_that_labels_itself_pushes_no_other_out(&sandbox);
    deleting_the_record_destroys_nothing(&sandbox, &server);
}

fn a_blocker_stalls_the_pool_until_it_is_cleared(sandbox: &Sandbox) {
    create(sandbox, &[deployment(1, template("db", "web")), budget("db", "db", 1)]);
    await_healthy(sandbox, "db", 1);
    sandbox.kubectl("scale nodepool web --replicas 0");
    let stalled = await_condition(sandbox, "Stalled", "NeedsAttention");
    assert!(stalled["message"].as_str().unwrap().contains("default/db"), "{stalled}");
    assert_eq!(flavors(sandbox), ["small"]);
    sandbox.kubectl("delete deployment,pdb db");
    await_condition(sandbox, "Ready", "NodesReady");
    assert_eq!(flavors(sandbox), [""; 0]);
}

fn a_cancelled_run_is_not_taken_up_again(sandbox: &Sandbox, server: &Server) {
    sandbox.fault("--boot-delay 1h");
    let begun = server.call("POST /api/v1/pools/web/scale", json!({"size": 1})).is(202);
    wait_until("the machine is made", || flavors(sandbox).len() == 1);
    server
        .call(&format!("POST /api/v1/runs/{}/cancel", begun["run"].as_str().unwrap()), Value::Null)
        .is(200);
    sandbox.fault("");
    let waiting = await_condition(sandbox, "Reconciling", "AwaitingApproval");
    assert!(waiting["message"].as_str().unwrap().contains("was stopped"));
    server.call("POST /api/v1/pools/web/apply", Value::Null).is(202);
    server.await_size("web", 1);
}

fn a_node_that_labels_itself_pushes_no_other_out(sandbox: &Sandbox) {
    let metadata = json!({"name": "stranger", "labels": {"poolkeeper.dev/pool": "web"}});
    create(sandbox, &[json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata})]);
    await_event(sandbox, "web", "AwaitingApproval", "a Node has come into the pool");
    sandbox.kubectl("delete node stranger");
    await_condition(sandbox, "Ready", "NodesReady");
}

fn deleting_the_record_destroys_nothing(sandbox: &Sandbox, server: &Server) {
    sandbox.kubectl("delete nodepool web");
    // By the time that this is done, the controller has seen the deletion too.
    sandbox.kubectl("scale nodepool default-worker --replicas 4");
    server.await_size("default-worker", 4);
    assert_eq!(flavors(sandbox), ["small"]);
}

#[test]
fn killing_the_leading_replica_in_the_middle_of_a_roll_loses_nothing() {
    let sandbox = Sandbox::up();
    sandbox.ok("pool create web --size 3 --yes");
    create(&sandbox, &[deployment(6, template("shop", "web")), budget("shop", "shop", 5)]);
    await_healthy(&sandbox, "shop", 6);
    let (first, second) = (Server::start(&sandbox), Server::start(&sandbox));
    assert_eq!(
        [&first, &second].map(|replica| replica.get("cluster")["leading"] == true),
        [true, false]
    );

    // The roll cannot get past its first drain for as long as the budget allows nothing.
    sandbox.fault("--join-delay 1h");
    let begun = first.call("POST /api/v1/pools/web/roll", json!({"flavor": "large"})).is(202);
    create(&sandbox, &[budget("shop", "shop", 6)]);
    sandbox.fault("");
    wait_until("a drain has begun", || second.get("nodes?search=draining")["total"] != 0);
    first.running.kill();
    create(&sandbox, &[budget("shop", "shop", 5)]);

    second.await_size("web", 3);
    assert_eq!(flavors(&sandbox), ["large", "large", "large"]);
    let run = &second.get("runs")[0];
    assert_eq!((&run["id"], &run["phase"]), (&begun["run"], &json!("Succeeded")));
    await_serving(&sandbox, "shop", 6);
    sandbox.assert_settled();

    let mut running = second.running;
    running.signal(Signal::SIGTERM);
    let log = running.wait().exits(0).stderr;
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines.last().unwrap()["message"], "stopped");
    sandbox.try_kubectl("get lease poolkeeper --namespace kube-system").exits(1);
}
