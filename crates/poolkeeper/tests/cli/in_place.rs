//! Kubelets that change their version in place, under the real scheduler and disruption controller.

use serde_json::Value;

use crate::support::Sandbox;
use crate::support::drain::{
    apply_pool, await_healthy, await_serving, bind_volume, budget, create, deployment, is_cordoned,
    local_to, template,
};
use crate::support::server::{Server, await_event};

#[test]
fn pools_are_upgraded_in_place() {
    Sandbox::up().play(&[
        bad_input_changes_nothing,
        a_pool_with_data_keeps_its_nodes_past_a_kill_and_can_go_back,
        a_node_that_fails_its_proof_gets_its_old_kubelet_back,
        a_pool_is_rebooted_a_node_at_a_time,
        several_nodes_are_drained_for_a_reason,
        an_automatic_roll_waits_for_its_window,
        a_machine_that_is_gone_can_be_given_up,
    ]);
}

/// Each Node's version and UID.
fn nodes(sandbox: &Sandbox, pool: &str) -> (Vec<Value>, Vec<Value>) {
    let nodes = sandbox.list(&format!("nodes -l ng={pool}"));
    let read = |node: &Value| {
        (node["status"]["nodeInfo"]["kubeletVersion"].clone(), node["metadata"]["uid"].clone())
    };
    nodes.iter().map(read).unzip()
}

fn bad_input_changes_nothing(sandbox: &Sandbox) {
    let before = sandbox.fingerprint();
    let window =
        "size: 0, maintenance: {window: {start: '2 am', duration: 4h}, timeZone: Europe/Berln}";
    apply_pool(sandbox, "late", window)
        .exits(2)
        .says("not a time of day")
        .says("\"Europe/Berlin\"?");
    sandbox.write("empty.sh", "\n");
    let cases = [
        ("upgrade 1.33.4", "cannot go back to 1.33.4"),
        ("upgrade 1.34", "such as 1.34.0"),
        ("upgrade 1.35.0 --pool default-worker", "newer than the control plane"),
        ("upgrade 1.34.3 --via 1.30.1", "no minor version between"),
        ("upgrade 1.34.3 --max-unavailable 0%", "at least 1"),
        ("pool maintain default-worker", "--upgrade-packages"),
        ("pool maintain --all --reboot never", "nothing to do"),
        ("pool maintain --all --script absent.sh", "cannot read the script absent.sh"),
        ("node maintain default-worker-01 --script empty.sh", "is empty"),
        ("certs renew default-worker-01", "renews by itself"),
        ("pool roll default-worker --strategy in-place --flavor large", "takes new machines"),
    ];
    for (line, words) in cases {
        sandbox.run(&format!("{line} --yes")).exits(2).says(words);
    }
    sandbox.ok("upgrade 1.34.3 --dry-run").says("Nothing to do");
    assert_eq!(sandbox.fingerprint(), before);
}

fn a_pool_with_data_keeps_its_nodes_past_a_kill_and_can_go_back(sandbox: &Sandbox) {
    sandbox.ok("pool create db --size 3 --version 1.33.4 --yes");
    sandbox.ok("pool create web --size 1 --version 1.33.4 --yes");
    bind_volume(sandbox, "rows", local_to("db-02"));
    create(sandbox, &[deployment(3, template("api", "db")), budget("api", "api", 2)]);
    await_healthy(sandbox, "api", 3);
    let (db, web) = (nodes(sandbox, "db").1, nodes(sandbox, "web").1);

    let mut upgrading = sandbox.spawn("upgrade 1.34.3 --yes");
    upgrading.wait_for("runs kubelet 1.34.3");
    upgrading
        .kill()
        .says("cordon, drain, kubelet 1.34.3, prove, uncordon")
        .says("replaces 1 machine");
    sandbox.ok("apply --yes");
    assert_eq!(nodes(sandbox, "db"), (vec!["v1.34.3".into(); 3], db.clone()));
    assert!(nodes(sandbox, "web").0 == ["v1.34.3"] && nodes(sandbox, "web").1 != web);
    await_serving(sandbox, "api", 3);

    sandbox.ok("pool pause db --yes");
    sandbox.ok("pool rollback db --yes");
    assert_eq!(nodes(sandbox, "db"), (vec!["v1.33.4".into(); 3], db));
    sandbox.kubectl("delete deployments,poddisruptionbudgets --all");
    sandbox.assert_settled();
}

fn a_node_that_fails_its_proof_gets_its_old_kubelet_back(sandbox: &Sandbox) {
    sandbox.ok("pool create gpu --size 2 --flavor gpu.xlarge --version 1.33.4 --yes");
    sandbox.write(
        "impatient.yaml",
        &format!("{}proof: {{timeout: 10s}}\n", sandbox.read("poolkeeper.yaml")),
    );
    sandbox.fault("--missing-gpus");
    let roll = "--site impatient.yaml pool roll gpu --version 1.34.3 --strategy in-place --yes";
    sandbox.run(roll).exits(1).says("0 of 1 GPUs").says("has its old one back");
    assert!(nodes(sandbox, "gpu").0 == ["v1.33.4"; 2] && !is_cordoned(sandbox, "gpu-01"));
    assert!(sandbox.get("machine gpu-02")["status"]["upgradedFrom"].is_null());
    sandbox.fault("");
    sandbox.ok("apply --yes");
    assert_eq!(nodes(sandbox, "gpu").0, ["v1.34.3"; 2]);
}

fn a_pool_is_rebooted_a_node_at_a_time(sandbox: &Sandbox) {
    let boot_of =
        |node: &str| sandbox.get(&format!("node {node}"))["status"]["nodeInfo"]["bootID"].clone();
    let before = ["gpu-01", "gpu-02"].map(boot_of);
    sandbox.ok("pool maintain gpu --reboot if-required --yes").says("needs nothing");
    assert_eq!(["gpu-01", "gpu-02"].map(boot_of), before);
    let said = sandbox.ok("pool maintain gpu --reboot always --yes").stderr;
    assert!(said.find("gpu-01  in service").unwrap() < said.find("gpu-02  cordoned").unwrap());
    crate::support::wait_until("both have rebooted", || {
        boot_of("gpu-01") != before[0] && boot_of("gpu-02") != before[1]
    });
}

fn several_nodes_are_drained_for_a_reason(sandbox: &Sandbox) {
    sandbox.ok("node drain gpu-01 db-01 db-03 --reason firmware --yes");
    let cordoned =
        ["gpu-01", "gpu-02", "db-01", "db-02", "db-03"].map(|node| is_cordoned(sandbox, node));
    assert_eq!(cordoned, [true, false, true, false, true]);
    sandbox.ok("node list").says("Drained (firmware)");
    for node in ["gpu-01", "db-01", "db-03"] {
        sandbox.ok(&format!("node uncordon {node} --yes"));
    }
    sandbox.ok("node list").never_says("firmware");
}

fn an_automatic_roll_waits_for_its_window(sandbox: &Sandbox) {
    let _server = Server::start(sandbox);
    let edit = |spec: &str| {
        sandbox.write("edit.json", &format!("{{\"spec\": {spec}}}"));
        sandbox.kubectl("patch nodepool db --type merge --patch-file edit.json")
    };
    edit(
        r#"{"version": "1.34.3", "rollout": {"strategy": "InPlace", "automatic": true},
            "maintenance": {"freezes": [{"from": "2020-01-01", "until": "2999-01-01"}]}}"#,
    );
    await_event(sandbox, "db", "AwaitingApproval", "maintenance window");
    sandbox.ok("pool show db").says("frozen from 2020-01-01 to 2999-01-01");
    assert_eq!(nodes(sandbox, "db").0, ["v1.33.4"; 3]);
    edit(r#"{"maintenance": {"freezes": null}}"#);
    crate::support::wait_until("the pool is upgraded", || nodes(sandbox, "db").0 == ["v1.34.3"; 3]);
}

fn a_machine_that_is_gone_can_be_given_up(sandbox: &Sandbox) {
    sandbox.harm("gpu-02", "vanish");
    let advice = "gone for good, run: poolkeeper node remove gpu-02";
    sandbox.run("pool roll gpu --version 1.33.4 --strategy in-place --yes").exits(1).says(advice);
    sandbox.ok("node remove gpu-02 --yes");
    assert_eq!(sandbox.machines_of("gpu"), ["gpu-01"]);
}
