//! The server goes on deciding while a command holds the Lease.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::drain::{await_serving, bare_pod, create, deployment, template};
use crate::support::server::{Server, events};
use crate::support::{Running, Sandbox, wait_until};

const DECIDING: &str = "\"deciding\"";

/// A drain of the pool's node, which lasts until its pod is deleted by force.
fn slow_command(sandbox: &Sandbox, pool: &str) -> Running {
    sandbox.ok(&format!("pool create {pool} --size 1 --yes"));
    let mut pod = template(pool, pool);
    pod["metadata"]["annotations"] = json!({"sandbox.poolkeeper.dev/stop-seconds": "3600"});
    pod["spec"]["terminationGracePeriodSeconds"] = 3600.into();
    create(sandbox, &[bare_pod(pod)]);
    await_serving(sandbox, pool, 1);
    let command = sandbox.spawn(&format!("node drain {pool}-01 --delete-bare-pods --yes"));
    await_serving(sandbox, pool, 0);
    command
}

/// Returns once the autoscaler's machine for the last pod is half made.
fn begin_to_grow(sandbox: &Sandbox, size: usize) {
    sandbox.fault("--boot-delay 1h");
    sandbox.kubectl(&format!("scale deployment want --replicas {size}"));
    wait_until("the machine boots", || sandbox.machines_of("auto").len() == size);
}

#[test]
fn one_replica_decides_while_a_command_acts_and_finishes_what_that_leaves() {
    let sandbox = Sandbox::up();
    sandbox.ok("pool create auto --size 0 --max 5 --autoscale --yes");
    let mut command = slow_command(&sandbox, "slow");
    let mut first = Server::start(&sandbox);
    first.running.wait_for(DECIDING);
    let mut second = Server::start(&sandbox);

    let mut pod = template("want", "auto");
    pod["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": "1500m"}});
    create(&sandbox, &[deployment(1, pod)]);
    sandbox.kubectl("scale nodepool default-worker --replicas 4");
    await_serving(&sandbox, "want", 1);
    first.await_size("default-worker", 4);
    assert!(!second.running.said().contains(DECIDING));
    first.running.kill();
    second.running.wait_for(DECIDING);

    begin_to_grow(&sandbox, 2);
    assert_eq!(second.get("cluster")["leading"], false);
    sandbox.kubectl("delete pod slow --force");
    command.wait_for("waiting for the steps in flight");
    sandbox.fault("");
    command.wait().exits(0).never_says("the Lease could not be renewed");
    second.await_size("auto", 2);
    second.running.signal(Signal::SIGTERM);
    second.running.wait().exits(0).never_says("no longer deciding");

    let command = slow_command(&sandbox, "killed");
    let third = Server::start(&sandbox);
    begin_to_grow(&sandbox, 3);
    command.kill();
    sandbox.fault("");
    third.await_size("auto", 3);
    await_serving(&sandbox, "want", 3);
    assert_eq!(sandbox.machines_of("auto"), ["auto-01", "auto-02", "auto-03"]);
    let count = |reason| events(&sandbox, "auto", reason).len();
    assert_eq!(["ScaledUp", "ScaledBack"].map(count), [3, 0]);
}
