//! The autoscaler loses nothing, and neither evicts nor buys in vain.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::support::drain::{
    await_serving, bind_volume, create, deployment, is_cordoned, local_to, template, with_empty_dir,
};
use crate::support::objects::text;
use crate::support::server::{Server, await_event, events};
use crate::support::{Sandbox, wait_until};

const STOP_SECONDS: &str = "sandbox.poolkeeper.dev/stop-seconds";

#[test]
fn the_autoscaler_does_no_harm() {
    let sandbox = Sandbox::up();
    let server = Server::start(&sandbox);
    sandbox.play(&[
        a_pod_that_it_has_displaced_does_not_call_the_node_back,
        scratch_keeps_no_node,
        data_keeps_its_node_and_no_other,
        a_node_is_given_back_for_a_late_pod_though_the_pool_is_backed_off,
    ]);
    after_a_failed_batch_even_another_replica_tries_one_machine(&sandbox, server);
}

/// It does not shrink yet.
fn pool(sandbox: &Sandbox, pool: &str, size: u32, min: u32) {
    sandbox.ok(&format!("pool create {pool} --size {size} --min {min} --max 5 --autoscale --yes"));
}

fn let_shrink(sandbox: &Sandbox, pool: &str) {
    let patch = json!({"spec": {"scaleDownAfter": "1s"}});
    sandbox.kubectl(&format!("patch nodepool {pool} --type merge -p {patch}"));
}

#[track_caller]
fn await_machines(sandbox: &Sandbox, pool: &str, count: usize) {
    wait_until(&format!("{pool} has settled at {count}"), || {
        let status = &sandbox.get(&format!("nodepool {pool}"))["status"];
        text(&status["phase"]).ends_with("COMPLETE")
            && status["size"] == count
            && sandbox.machines_of(pool).len() == count
    });
}

/// One pod on each of so many nodes.
fn spread_out(sandbox: &Sandbox, nodes: u32, mut pod: Value) {
    let labels = pod["metadata"]["labels"].clone();
    pod["spec"]["topologySpreadConstraints"] = json!([{
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": labels},
    }]);
    create(sandbox, &[deployment(nodes, pod)]);
    await_serving(sandbox, text(&labels["app"]), nodes as usize);
}

/// Only one fits on a node.
fn large_pod(app: &str, pool: &str) -> Value {
    let mut pod = template(app, pool);
    pod["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": "1500m"}});
    pod
}

fn a_pod_that_it_has_displaced_does_not_call_the_node_back(sandbox: &Sandbox) {
    pool(sandbox, "flap", 3, 2);
    let mut pod = template("flap", "flap");
    // Its replacement is unschedulable for all that time.
    pod["metadata"]["annotations"] = json!({STOP_SECONDS: "4"});
    spread_out(sandbox, 3, pod);
    let_shrink(sandbox, "flap");
    await_machines(sandbox, "flap", 2);
    await_serving(sandbox, "flap", 3);
    let count = |reason| events(sandbox, "flap", reason).len();
    assert_eq!(["ScaledDown", "ScaledUp"].map(count), [1, 0]);
}

fn scratch_keeps_no_node(sandbox: &Sandbox) {
    pool(sandbox, "mesh", 3, 1);
    let mut sidecar = template("sidecar", "mesh");
    sidecar["spec"]["volumes"] = json!([{"name": "socket", "emptyDir": {"medium": "Memory"}}]);
    let mut declared = with_empty_dir(template("declared", "mesh"));
    declared["metadata"]["annotations"] =
        json!({"cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes": "scratch"});
    for pod in [sidecar, declared, with_empty_dir(template("cache", "mesh"))] {
        spread_out(sandbox, 3, pod);
    }
    sandbox.ok("pool scale mesh 2 --delete-emptydir-data --remember --yes");
    assert_eq!(sandbox.json("loss list")[0]["object"], "Deployment default/cache");
    let_shrink(sandbox, "mesh");
    await_machines(sandbox, "mesh", 1);
    assert_eq!(events(sandbox, "mesh", "NotScaledDown"), [""; 0]);
}

fn data_keeps_its_node_and_no_other(sandbox: &Sandbox) {
    pool(sandbox, "data", 1, 0);
    let mut pod = template("files", "data");
    pod["spec"]["nodeSelector"] = json!({});
    pod["spec"]["volumes"] = json!([{"name": "files", "hostPath": {"path": "/srv/files"}}]);
    pod["spec"]["containers"][0]["volumeMounts"] =
        json!([{"name": "files", "mountPath": "/files"}]);
    // It could run anywhere.
    sandbox.kubectl("cordon -l poolkeeper.dev/pool!=data");
    create(sandbox, &[deployment(1, pod)]);
    await_serving(sandbox, "files", 1);
    sandbox.kubectl("uncordon -l poolkeeper.dev/pool!=data");
    sandbox.ok("pool scale data 3 --yes");

    let mut volume = local_to("data-03");
    volume["persistentVolumeReclaimPolicy"] = "Retain".into();
    bind_volume(sandbox, "archive", volume);
    sandbox.kubectl("delete pvc archive");
    wait_until("it is released", || sandbox.get("pv archive")["status"]["phase"] == "Released");

    let_shrink(sandbox, "data");
    await_event(sandbox, "data", "NotScaledDown", "/srv/files");
    await_event(sandbox, "data", "NotScaledDown", "archive");
    await_machines(sandbox, "data", 2);
    assert_eq!(sandbox.machines_of("data"), ["data-01", "data-03"]);
}

fn a_node_is_given_back_for_a_late_pod_though_the_pool_is_backed_off(sandbox: &Sandbox) {
    pool(sandbox, "late", 2, 1);
    let mut slow = template("slow", "late");
    slow["metadata"]["annotations"] = json!({STOP_SECONDS: "3600"});
    slow["spec"]["terminationGracePeriodSeconds"] = 3600.into();
    slow["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": "600m"}});
    spread_out(sandbox, 2, slow);
    sandbox.fault("--fail-creates 1");
    create(sandbox, &[deployment(1, large_pod("large", "late"))]);
    await_event(sandbox, "late", "BackedOff", "left alone for 1m");
    sandbox.kubectl("delete deployment large");
    await_machines(sandbox, "late", 2);

    let_shrink(sandbox, "late");
    await_serving(sandbox, "slow", 1);
    let mut training = template("training", "late");
    training["metadata"]["annotations"] = json!({"karpenter.sh/do-not-disrupt": "true"});
    training["spec"]["nodeName"] = "late-02".into();
    create(sandbox, &[deployment(1, training)]);
    let training = await_serving(sandbox, "training", 1);
    sandbox.kubectl("delete pods -l app=slow --field-selector spec.nodeName=late-02 --force");

    await_event(sandbox, "late", "NotScaledDown", "do-not-disrupt");
    wait_until("the node is given back", || !is_cordoned(sandbox, "late-02"));
    await_machines(sandbox, "late", 2);
    assert_eq!(await_serving(sandbox, "training", 1), training);
    assert_eq!(events(sandbox, "late", "BackedOff").len(), 1);
    let runs = sandbox.json("run list");
    let time = |at: usize, field: &str| text(&runs[at][field]).parse::<Timestamp>().unwrap();
    assert_eq!([&runs[0]["phase"], &runs[1]["phase"]], ["Succeeded", "Blocked"]);
    let delay = time(0, "startedAt").duration_since(time(1, "finishedAt"));
    assert!(delay < SignedDuration::from_secs(15), "given back after {delay}");
}

fn after_a_failed_batch_even_another_replica_tries_one_machine(sandbox: &Sandbox, server: Server) {
    pool(sandbox, "batch", 0, 0);
    server.running.kill();
    create(sandbox, &[deployment(3, large_pod("batch", "batch"))]);
    wait_until("the scheduler has turned down all three", || {
        let pods = sandbox.list("pods -l app=batch");
        pods.iter().filter(|pod| pod["status"].to_string().contains("Unschedulable")).count() == 3
    });
    sandbox.fault("--fail-joins 3");
    let server = Server::start(sandbox);
    await_event(sandbox, "batch", "ScaledBack", "back to 0 nodes");
    await_machines(sandbox, "batch", 0);

    // The back-off ends with its replica.
    server.running.kill();
    let _server = Server::start(sandbox);
    await_serving(sandbox, "batch", 3);
    let mut growths = events(sandbox, "batch", "ScaledUp");
    growths.iter_mut().for_each(|message| message.truncate("from 0 to 1".len()));
    growths.sort();
    assert_eq!(growths, ["from 0 to 1", "from 0 to 3", "from 1 to 3"]);
}
