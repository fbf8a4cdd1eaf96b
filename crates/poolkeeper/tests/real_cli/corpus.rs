//! With the stock manifests of common add-ons.

use crate::support::drain::*;
use crate::support::{Sandbox, wait_until};

#[test]
#[ignore = "set POOLKEEPER_CORPUS, and pass --ignored"]
fn stock_add_ons_need_one_flag_once() {
    let add_ons = poolkeeper_lab::corpus().expect("set POOLKEEPER_CORPUS").join("addons");
    let sandbox = &Sandbox::up();
    sandbox.kubectl(&format!("apply --server-side -f {}", add_ons.display()));
    let await_add_ons = || {
        sandbox.kubectl("wait --for condition=Available deployments --all -A --timeout 2m");
        wait_until("all pods serve", || sandbox.list("pods -A").iter().all(is_serving));
    };
    await_add_ons();

    let roll = "pool roll default-worker --flavor large --yes";
    let blocked = holdups(&sandbox.run(&format!("{roll} -o json")).exits(3));
    assert!(blocked.iter().all(|finding| finding.starts_with("local-data ")), "{blocked:?}");
    sandbox.ok(&format!("{roll} --delete-emptydir-data --remember"));
    await_add_ons();
    let next = sandbox.ok("pool roll default-worker --image next --yes");
    next.never_says("warning").says("remembered acceptances");
    await_add_ons();
    sandbox.ok("pool scale default-worker 2 --dry-run").never_says("warning");
    sandbox
        .ok("pool update default-worker --min 2 --max 3 --autoscale --scale-down-after 1s --yes");
    let server = sandbox.spawn("serve --listen 127.0.0.1:0");
    wait_until("the autoscaler has taken a node", || {
        let status = &sandbox.get("nodepool default-worker")["status"];
        status["size"] == 2 && status["phase"] == "UPDATE_COMPLETE"
    });
    server.kill();
    assert_eq!(sandbox.machines_of("default-worker").len(), 2);
    await_add_ons();

    add_scratch(sandbox, "newcomer", "default-worker", 1);
    let blocked =
        holdups(&sandbox.run("pool roll default-worker --image third --yes -o json").exits(3));
    assert!(
        matches!(&blocked[..], [one] if one.starts_with("local-data default/newcomer-")),
        "{blocked:?}"
    );
}
