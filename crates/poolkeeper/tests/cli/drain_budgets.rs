//! Drains and disruption budgets.

use serde_json::json;

use crate::support::drain::*;
use crate::support::{Sandbox, wait_until};

#[test]
fn drains_honour_budgets() {
    Sandbox::up().play(&[
        a_scale_down_never_breaks_a_budget,
        a_blocked_drain_says_why_destroys_nothing_and_goes_on_later,
        an_eviction_that_was_cut_off_is_named_and_waited_out,
        overlapping_budgets_block_until_they_are_ignored,
        a_budget_is_broken_only_on_request,
        a_drained_node_stays_empty_until_it_is_uncordoned,
    ]);
}

fn a_scale_down_never_breaks_a_budget(sandbox: &Sandbox) {
    sandbox.ok("pool create shop --size 2 --yes");
    let mut slow = template("shop", "shop");
    slow["spec"]["containers"][0]["readinessProbe"] =
        json!({"tcpSocket": {"port": 80}, "initialDelaySeconds": 1});
    create(sandbox, &[deployment(6, slow), budget("shop", "shop", 4)]);
    await_serving(sandbox, "shop", 6);
    sandbox.ok("pool scale shop 3 --yes");

    let witness = Witness::of(sandbox, "app=shop");
    sandbox.ok("pool scale shop 1 --remove shop-01,shop-02 --yes");
    let serving = await_serving(sandbox, "shop", 6);

    let history = witness.history(sandbox);
    let fewest = history.iter().map(|pods| pods.values().filter(|p| is_serving(p)).count()).min();
    assert!(matches!(fewest, Some(4 | 5)), "at one time only {fewest:?} pods served");
    let mut pods = history.iter().flat_map(|pods| pods.values());
    let moved_twice = |pod: &serde_json::Value| {
        !history[0].contains_key(pod["metadata"]["name"].as_str().unwrap())
            && !pod["metadata"]["deletionTimestamp"].is_null()
    };
    assert!(!pods.any(moved_twice));
    assert_eq!(pods_on(sandbox, "shop-03"), serving);
    assert_eq!(sandbox.machines_of("shop"), ["shop-03"]);
}

fn a_blocked_drain_says_why_destroys_nothing_and_goes_on_later(sandbox: &Sandbox) {
    sandbox.ok("pool create db --size 1 --yes");
    create(sandbox, &[deployment(2, template("db", "db")), budget("keep-db", "db", 2)]);
    let pods = await_serving(sandbox, "db", 2);

    decide(sandbox, "db-01", "Removed");
    // No timeout is given: a budget that can never allow ends the wait early by itself.
    let blocked = sandbox.run("pool scale db 0 --yes").exits(3);
    for pod in &pods {
        let line = format!("default/{pod}: budget default/keep-db does not let it leave db-01");
        assert!(blocked.contains(&line), "{blocked}");
    }
    blocked.says("2 of 2 pods are healthy and it needs 2").says("poolkeeper apply");
    assert_eq!(pods_on(sandbox, "db-01"), pods);
    assert_eq!(sandbox.machines_of("db"), ["db-01"]);
    assert!(is_cordoned(sandbox, "db-01"));

    create(sandbox, &[budget("keep-db", "db", 0)]);
    sandbox.ok("apply --yes");
    assert!(sandbox.machines_of("db").is_empty());
    sandbox.try_kubectl("get node db-01").exits(1).says("NotFound");
}

fn an_eviction_that_was_cut_off_is_named_and_waited_out(sandbox: &Sandbox) {
    sandbox.ok("pool create cut --size 1 --yes");
    create(sandbox, &[deployment(2, template("cut", "cut")), budget("cut", "cut", 1)]);
    let pods = await_serving(sandbox, "cut", 2);
    await_healthy(sandbox, "cut", 2);
    // What a kill leaves between the API server's two writes, here dated so as not to run out.
    let charge_at = |time: &str| {
        let patch = json!({"status": {"disruptedPods": {pods[0].as_str(): time}}});
        sandbox.kubectl(&format!("patch pdb cut --subresource status --type merge -p {patch}"));
    };
    charge_at("2100-01-01T00:00:00Z");
    wait_until("the budget is spent", || sandbox.get("pdb cut")["status"]["currentHealthy"] == 1);

    decide(sandbox, "cut-01", "Removed");
    let mut draining = sandbox.spawn("pool scale cut 0 --yes");
    draining.wait_for("to forget an eviction that was cut off");
    assert_eq!(pods_on(sandbox, "cut-01"), pods);
    charge_at("2000-01-01T00:00:00Z");
    wait_until("a pod has left", || pods_on(sandbox, "cut-01").len() == 1);
    // The pool has no other node for the first pod's successor.
    create(sandbox, &[budget("cut", "cut", 0)]);
    draining.wait().exits(0);
    assert!(sandbox.machines_of("cut").is_empty());
}

fn overlapping_budgets_block_until_they_are_ignored(sandbox: &Sandbox) {
    sandbox.ok("pool create api --size 1 --yes");
    let budgets = [budget("one", "api", 0), budget("other", "api", 0)];
    create(sandbox, &[&budgets[..], &[deployment(1, template("api", "api"))]].concat());
    let pods = await_serving(sandbox, "api", 1);

    decide(sandbox, "api-01", "Removed");
    let blocked = sandbox.run("pool scale api 0 --yes -o json").exits(3);
    assert_eq!(holdups(&blocked), [format!("overlapping-budgets default/{}", pods[0])]);
    blocked.says("default/one, default/other");
    assert_eq!(pods_on(sandbox, "api-01"), pods);

    sandbox.ok("apply --yes --ignore-budgets");
    assert!(sandbox.machines_of("api").is_empty());
}

fn a_budget_is_broken_only_on_request(sandbox: &Sandbox) {
    apply_pool(sandbox, "queue", "size: 1, drain: {timeout: 1s}").exits(0);
    create(sandbox, &[deployment(1, template("queue", "queue")), budget("queue", "queue", 1)]);
    let pods = await_serving(sandbox, "queue", 1);
    await_healthy(sandbox, "queue", 1);

    let others = "--delete-bare-pods --delete-emptydir-data --delete-local-volumes";
    decide(sandbox, "queue-01", "Drained");
    let blocked = sandbox.run(&format!("node drain queue-01 --yes -o json {others}")).exits(3);
    assert_eq!(holdups(&blocked), [format!("budget-blocks default/{}", pods[0])]);
    assert_eq!(pods_on(sandbox, "queue-01"), pods);

    sandbox.kubectl(r#"patch nodepool queue --type merge -p {"spec":{"drain":null}}"#);
    sandbox.ok("node drain queue-01 --yes --ignore-budgets");
    assert!(pods_on(sandbox, "queue-01").is_empty());
}

fn a_drained_node_stays_empty_until_it_is_uncordoned(sandbox: &Sandbox) {
    sandbox.ok("pool create web --size 1 --yes");
    create(sandbox, &[deployment(2, template("web", "web"))]);
    let pods = await_serving(sandbox, "web", 2);

    sandbox.ok("node drain web-01 --dry-run --allow-pending-pods");
    assert_eq!(pods_on(sandbox, "web-01"), pods);
    assert!(!is_cordoned(sandbox, "web-01"));

    sandbox.ok("node drain web-01 --yes --allow-pending-pods");
    sandbox.ok("apply --yes");
    assert!(is_cordoned(sandbox, "web-01") && pods_on(sandbox, "web-01").is_empty());
    assert_eq!(sandbox.machines_of("web"), ["web-01"]);

    sandbox.ok("node uncordon web-01 --yes");
    await_serving(sandbox, "web", 2);

    sandbox.ok("node remove web-01 --yes --allow-pending-pods");
    assert!(sandbox.machines_of("web").is_empty());
    assert_eq!(sandbox.get("nodepool web")["spec"]["size"], 0);
}
