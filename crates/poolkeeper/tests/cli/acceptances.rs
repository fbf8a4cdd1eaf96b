//! A loss is accepted by name: for one command, for one roll, or for good.

use serde_json::{Value, json};

use crate::support::drain::*;
use crate::support::{Running, Sandbox, names, wait_until};

#[test]
fn a_loss_is_accepted_once_and_only_for_what_was_shown() {
    Sandbox::up().play(&[
        a_remembered_loss_needs_no_flag_until_it_is_withdrawn,
        a_flag_covers_no_workload_that_came_after_the_plan,
        a_stopped_drain_advises_its_flags_again,
        a_roll_keeps_its_acceptances_and_the_next_has_none,
        a_pod_that_asks_to_stay_is_heard_after_the_plan_too,
        a_job_that_cannot_be_retried_is_waited_for,
    ]);
}

fn clear(sandbox: &Sandbox, pool: &str) {
    sandbox.fault("");
    sandbox.kubectl("delete deployments,jobs --all --cascade=foreground");
    sandbox.ok(&format!("pool delete {pool} --yes"));
}

fn remembered(sandbox: &Sandbox) -> Vec<String> {
    let all = sandbox.json("loss list");
    all.as_array().unwrap().iter().map(|loss| loss["object"].as_str().unwrap().to_owned()).collect()
}

fn a_remembered_loss_needs_no_flag_until_it_is_withdrawn(sandbox: &Sandbox) {
    sandbox.ok("pool create web --size 1 --yes");
    add_scratch(sandbox, "cache", "web", 3);
    let blocked = sandbox.run("pool roll web --image a --yes").exits(3);
    blocked.says("blocker (local-data) Deployment default/cache: evicting").says("add --remember");
    sandbox.run("pool roll web --image a --yes --remember").exits(2).says("--delete-emptydir-data");
    sandbox.ok("pool roll web --image a --delete-emptydir-data --remember --dry-run");
    assert_eq!(remembered(sandbox), [""; 0]);

    let mut asking = sandbox.spawn_on_terminal("pool roll web --image a --delete-emptydir-data");
    asking.wait_for("[y/N]");
    asking.type_in("remember\n");
    asking.wait().exits(0);
    assert_eq!(remembered(sandbox), ["Deployment default/cache"]);

    // Under another ReplicaSet it is the same workload.
    sandbox.kubectl("set image deployment/cache app=newer");
    sandbox.kubectl("rollout status deployment/cache");
    assert_eq!(sandbox.json("pool roll web --image b --yes")["findings"], json!([]));
    add_scratch(sandbox, "other", "web", 1);
    sandbox
        .run("pool roll web --image c --dry-run")
        .exits(3)
        .says("default/other")
        .never_says("default/cache");

    let gain = json!([{"op": "add", "path": "/spec/template/spec/volumes/-", "value": {"name": "db", "emptyDir": {}}}]);
    sandbox.kubectl(&format!("patch deployment cache --type json -p {gain}"));
    sandbox.kubectl("rollout status deployment/cache");
    sandbox.run("pool roll web --image c --dry-run").exits(3).says("Deployment default/cache");
    sandbox.kubectl("rollout undo deployment/cache");
    sandbox.kubectl("rollout status deployment/cache");

    sandbox.ok("loss withdraw Deployment default/cache --dry-run");
    sandbox.run("loss withdraw default/cach --yes").exits(2).says("did you mean \"default/cache\"");
    sandbox.ok("loss withdraw default/cache --yes");
    sandbox.run("pool roll web --image c --dry-run").exits(3).says("Deployment default/cache");
    clear(sandbox, "web");
}

/// Begins a roll of a new pool of one, and holds it while its new machine boots.
fn hold_roll(sandbox: &Sandbox, pool: &str, flags: &str) -> Running {
    sandbox.fault("--boot-delay 1h");
    let mut rolling =
        sandbox.spawn(&format!("pool roll {pool} --image next --yes -o json {flags}"));
    rolling.wait_for("booting");
    rolling
}

fn a_flag_covers_no_workload_that_came_after_the_plan(sandbox: &Sandbox) {
    sandbox.ok("pool create late --size 1 --yes");
    add_scratch(sandbox, "shown", "late", 1);
    let rolling = hold_roll(sandbox, "late", "--delete-emptydir-data");
    add_scratch(sandbox, "unseen", "late", 1);
    let unseen = await_serving(sandbox, "unseen", 1);
    sandbox.fault("");
    assert_eq!(holdups(&rolling.wait().exits(3)), [format!("local-data default/{}", unseen[0])]);
    assert_eq!(pods_on(sandbox, "late-01").len(), 2);

    sandbox.ok("apply --yes --delete-emptydir-data").says("Deployment default/unseen");
    assert_eq!(sandbox.machines_of("late"), ["late-02"]);
    clear(sandbox, "late");
}

fn a_stopped_drain_advises_its_flags_again(sandbox: &Sandbox) {
    sandbox.ok("pool create held --size 1 --yes");
    add_scratch(sandbox, "notes", "held", 1);
    create(sandbox, &[budget("notes", "notes", 1)]);
    await_healthy(sandbox, "notes", 1);
    sandbox.ok("pool scale held 2 --yes");
    let flags = "--delete-emptydir-data --wait-for-budgets";
    let stopped = sandbox.run(&format!("node drain held-01 {flags} --timeout 3s --yes")).exits(3);
    let advised = stopped.stdout.rsplit("run: poolkeeper ").next().unwrap().trim().to_owned();
    assert!(advised.starts_with("apply --delete-emptydir-data"), "{advised}");

    sandbox.kubectl("delete poddisruptionbudget notes");
    sandbox.run("apply --yes").exits(3);
    let undoing = sandbox.ok("node uncordon held-01 --dry-run").to_string();
    assert!(!undoing.contains("--remember"), "{undoing}");
    sandbox.ok(&format!("{advised} --yes"));
    assert_eq!(pods_on(sandbox, "held-01"), [""; 0]);
    clear(sandbox, "held");
}

fn a_roll_keeps_its_acceptances_and_the_next_has_none(sandbox: &Sandbox) {
    sandbox.ok("pool create long --size 1 --yes");
    add_scratch(sandbox, "long", "long", 1);
    hold_roll(sandbox, "long", "--delete-emptydir-data --soak manual").kill();
    sandbox.fault("");
    sandbox
        .run("apply --yes")
        .exits(3)
        .says("Accepted earlier in this roll")
        .says("pool promote long");
    await_serving(sandbox, "long", 1);
    sandbox.ok("pool rollback long --yes");
    assert_eq!(sandbox.machines_of("long"), ["long-01"]);

    await_serving(sandbox, "long", 1);
    sandbox.run("pool roll long --image other --yes").exits(3).says("blocker (local-data)");
    clear(sandbox, "long");
}

fn a_pod_that_asks_to_stay_is_heard_after_the_plan_too(sandbox: &Sandbox) {
    sandbox.ok("pool create train --size 1 --yes");
    let rolling = hold_roll(sandbox, "train", "");
    let mut pod = template("train", "train");
    pod["metadata"]["annotations"] = json!({"karpenter.sh/do-not-disrupt": "true"});
    create(sandbox, &[deployment(1, pod)]);
    let pods = await_serving(sandbox, "train", 1);
    sandbox.fault("");
    assert_eq!(holdups(&rolling.wait().exits(3)), [format!("do-not-evict default/{}", pods[0])]);
    sandbox.run("apply --yes").exits(3).says("pass --ignore-do-not-evict");
    assert_eq!(pods_on(sandbox, "train-01"), pods);
    sandbox.ok("apply --yes --ignore-do-not-evict");
    clear(sandbox, "train");
}

/// One that runs until the test says that its pod has succeeded.
fn job(name: &str, retries: u32) -> Value {
    let mut pod = template(name, "batch");
    pod["spec"]["restartPolicy"] = "Never".into();
    pod["metadata"]["annotations"] = json!({"sandbox.poolkeeper.dev/never-ready": "true"});
    let spec = json!({"backoffLimit": retries, "template": pod});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec})
}

fn await_running(sandbox: &Sandbox, app: &str) -> Vec<String> {
    let running = || {
        names(&sandbox.list(&format!("pods -l app={app} --field-selector status.phase=Running")))
    };
    wait_until(&format!("the pod of {app} runs"), || !running().is_empty());
    running()
}

fn a_job_that_cannot_be_retried_is_waited_for(sandbox: &Sandbox) {
    sandbox.ok("pool create batch --size 1 --yes");
    create(sandbox, &[job("once", 0), job("again", 6)]);
    let [once, _] = ["once", "again"].map(|app| await_running(sandbox, app));
    sandbox.ok("pool scale batch 2 --yes");

    let waited = sandbox.run("node drain batch-01 --yes --timeout 4s -o json").exits(3);
    assert_eq!(holdups(&waited), [format!("job-running default/{}", once[0])]);
    waited.says("Job default/again is interrupted").says("Job default/once has no retry to spare");
    assert_eq!(pods_on(sandbox, "batch-01"), once);

    let mut draining = sandbox.spawn("apply --yes");
    draining.wait_for("to finish its Job");
    let done = json!({"status": {"phase": "Succeeded"}});
    sandbox.kubectl(&format!("patch pod {} --subresource status --type merge -p {done}", once[0]));
    draining.wait().exits(0);
    wait_until("the Job is done", || sandbox.get("job once")["status"]["succeeded"] == 1);

    sandbox.kubectl("delete job again --cascade=foreground");
    create(sandbox, &[job("doomed", 0)]);
    await_running(sandbox, "doomed");
    sandbox.ok("node uncordon batch-01 --yes");
    sandbox
        .ok("node drain batch-02 --yes --interrupt-jobs")
        .says("interrupted Jobs: Job default/doomed");
    wait_until("the Job has failed", || sandbox.get("job doomed")["status"]["failed"] == 1);
    clear(sandbox, "batch");
}
