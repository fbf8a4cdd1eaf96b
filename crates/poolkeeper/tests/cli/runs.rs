//! Runs side by side, in the background, and ended early.

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::drain::decide;
use crate::support::{Running, Sandbox, wait_until};

#[test]
fn runs_share_one_engine_and_stop_safely() {
    Sandbox::up().play(&[
        two_runs_share_the_work_and_either_takes_over,
        a_detached_run_goes_on_and_can_be_followed,
        a_timeout_or_an_interrupt_is_safe_to_go_on_from,
        an_approval_ends_with_its_run,
        a_run_that_accepts_a_loss_takes_over_a_held_drain,
        a_newer_run_is_not_stopped_by_an_older_ones_refusal,
        the_end_of_the_api_server_is_named,
    ]);
}

fn id_of(run: &Value) -> &str {
    run["id"].as_str().or(run["run"].as_str()).unwrap()
}

/// A pool of one, with a pod whose budget lets it go only once the budget is deleted.
fn held_pool(sandbox: &Sandbox, pool: &str) {
    sandbox.ok(&format!("pool create {pool} --size 1 --yes"));
    sandbox.kubectl_apply(&format!(
        "
apiVersion: apps/v1
kind: Deployment
metadata: {{name: {pool}}}
spec:
  replicas: 2
  selector: {{matchLabels: {{app: {pool}}}}}
  template:
    metadata: {{labels: {{app: {pool}}}}}
    spec: {{nodeSelector: {{ng: {pool}}}, containers: [{{name: app, image: app}}]}}
"
    ));
    sandbox.kubectl(&format!("create pdb {pool} --selector app={pool} --max-unavailable 1"));
    sandbox.kubectl(&format!(
        "wait pdb/{pool} --for=jsonpath={{.status.currentHealthy}}=2 --timeout=2m"
    ));
}

fn held_scale_down(sandbox: &Sandbox, pool: &str) -> Running {
    decide(sandbox, &format!("{pool}-01"), "Surplus");
    let running = sandbox.spawn(&format!("pool scale {pool} 0 --yes"));
    sandbox.kubectl(&format!(
        "wait pdb/{pool} --for=jsonpath={{.status.currentHealthy}}=1 --timeout=2m"
    ));
    running
}

fn two_runs_share_the_work_and_either_takes_over(sandbox: &Sandbox) {
    sandbox.fault("--join-delay 1h");
    let mut first = sandbox.spawn("pool create one --size 2 --yes");
    first.wait_for("starting the kubelet");
    sandbox.ok("pool update default-worker --label quick=yes --yes").says("is doing the work");
    sandbox.run("uninstall --yes").exits(3);

    let mut second = sandbox.spawn("pool create two --size 2 --yes");
    second.wait_for("starting the kubelet");
    first.kill();
    sandbox.fault("");
    second.wait().exits(0).says("pool two: 2 of 2 nodes ready");

    let both = [sandbox.spawn("apply --yes"), sandbox.spawn("apply --yes")];
    both.into_iter().for_each(|running| drop(running.wait().exits(0)));
    assert_eq!(sandbox.machines_of("one"), ["one-01", "one-02"]);
    sandbox.assert_settled();
}

fn a_detached_run_goes_on_and_can_be_followed(sandbox: &Sandbox) {
    sandbox.fault("--boot-delay 1h");
    let started = sandbox.json("pool create away --size 1 --yes --detach");
    let id = id_of(&started);
    let mut follower = sandbox.spawn(&format!("run logs {id} --follow"));
    follower.wait_for("booting");
    let newest = &sandbox.json("run list")[0];
    assert_eq!((id_of(newest), newest["phase"].as_str()), (id, Some("Running")));
    assert_eq!(sandbox.json("pool show away")["status"], "CREATE_IN_PROGRESS");

    sandbox.fault("");
    follower.wait().exits(0).says("proven").says("Succeeded");
    let shown = sandbox.ok(&format!("run show {}", id.rsplit('-').next().unwrap()));
    shown.says("poolkeeper pool create away --size 1").says("away: create 1 machine");
    wait_until("the Lease is free", || {
        sandbox.kubectl("-n kube-system get lease poolkeeper --ignore-not-found").is_empty()
    });
    sandbox.assert_settled();
    sandbox.run("run show nonesuch").exits(2).says("poolkeeper run list");
}

fn a_timeout_or_an_interrupt_is_safe_to_go_on_from(sandbox: &Sandbox) {
    sandbox.fault("--join-delay 1h");
    let late = sandbox.run("pool create late --size 1 --yes --timeout 1s").exits(3);
    late.says("time ran out").says("poolkeeper apply");

    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let mut running = sandbox.spawn("apply --yes");
        running.wait_for("starting the kubelet");
        running.signal(signal);
        running.wait().exits(3).says("Interrupted");
        assert_eq!(sandbox.kubectl("-n kube-system get secrets -o name"), "");
    }
    sandbox.fault("");
    sandbox.ok("apply --yes").says("pool late: 1 of 1 nodes ready");
    sandbox.assert_settled();
}

fn an_approval_ends_with_its_run(sandbox: &Sandbox) {
    held_pool(sandbox, "held");
    let cancelled = held_scale_down(sandbox, "held");
    sandbox.run("run cancel last").exits(2);
    sandbox.ok("run cancel last --yes").says("Cancelled run");
    cancelled.wait().exits(3).says("Cancelled");
    let mut killed = sandbox.spawn("apply --yes");
    killed.wait_for("held-01  ");
    wait_until("it drains", || {
        sandbox.get("machine held-01")["status"]["work"]["action"] == "drain"
    });
    killed.kill();

    // Nothing holds the node now, and an engine runs, but for a run that approved something else.
    sandbox.kubectl("delete pdb held");
    sandbox.ok("pool scale default-worker 4 --yes");
    assert_eq!(sandbox.machines_of("held"), ["held-01"]);
    sandbox.ok("pool scale held 1 --yes").says("keep after all");
    sandbox.assert_settled();
}

fn a_run_that_accepts_a_loss_takes_over_a_held_drain(sandbox: &Sandbox) {
    held_pool(sandbox, "urgent");
    let subject = held_scale_down(sandbox, "urgent");
    sandbox.ok("pool scale urgent 0 --ignore-budgets --yes");
    subject.wait().exits(0);
    assert!(sandbox.machines_of("urgent").is_empty());
    sandbox.assert_settled();
}

fn a_newer_run_is_not_stopped_by_an_older_ones_refusal(sandbox: &Sandbox) {
    sandbox.ok("pool create bare --size 1 --yes");
    sandbox.kubectl(r#"run bare --image app --overrides {"spec":{"nodeName":"bare-01"}}"#);
    sandbox.kubectl("scale nodepool bare --replicas 0");
    decide(sandbox, "bare-01", "Surplus");
    // A slow join elsewhere keeps the older run going after its drain is refused.
    sandbox.kubectl("scale nodepool late --replicas 2");
    sandbox.fault("--join-delay 1h");
    let mut older = sandbox.spawn("apply --yes");
    older.wait_for("cannot drain");
    sandbox.ok("pool scale bare 0 --delete-bare-pods --yes").says("bare-01  removed");
    sandbox.fault("");
    older.wait().exits(0);
    sandbox.assert_settled();
}

fn the_end_of_the_api_server_is_named(sandbox: &Sandbox) {
    let server = sandbox.kubectl("config view -o jsonpath={.clusters[0].cluster.server}");
    let files = ["poolkeeper.yaml", "kubeconfig"].map(|name| (name, sandbox.read(name)));
    sandbox.ok("sandbox down .");
    files.iter().for_each(|(name, text)| sandbox.write(name, text));
    for line in ["pool list", "apply --yes", "run list", "import"] {
        sandbox
            .run(line)
            .exits(1)
            .says(&format!("cannot reach the API server at {server}"))
            .says("try:");
    }
}
