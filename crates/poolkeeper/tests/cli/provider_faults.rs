//! A provider that refuses, forgets to answer, or misleads.

use serde_json::Value;

use crate::support::{Sandbox, machines_to, wait_until};

#[test]
fn no_fault_of_a_provider_leaks_a_machine() {
    Sandbox::up().play(&[
        a_quota_stops_the_work_until_there_is_room,
        one_refusal_fails_alone_and_apply_mends_it,
        a_lost_reply_is_looked_into_before_any_retry,
        a_duplicate_never_joins_and_is_destroyed,
        user_data_joins_a_machine_and_its_token_stays_secret,
    ]);
}

#[test]
fn only_its_own_machines_are_destroyed() {
    Sandbox::up_with("--node-grace 15s").play(&[
        an_empty_or_failed_listing_destroys_and_forgets_nothing,
        a_vanished_machine_is_reported_and_dropped_only_on_request,
        a_machine_with_a_strangers_mark_is_left_alone,
    ]);
}

fn kinds(plan: &Value) -> Vec<&str> {
    plan["findings"].as_array().unwrap().iter().map(|f| f["kind"].as_str().unwrap()).collect()
}

fn a_quota_stops_the_work_until_there_is_room(sandbox: &Sandbox) {
    sandbox.fault("--quota 4");
    let plan = sandbox.run("pool create big --size 2 --dry-run -o json").exits(3).json();
    assert_eq!(kinds(&plan), ["quota"]);
    assert_eq!(
        (&plan["findings"][0]["severity"], &plan["findings"][0]["object"]),
        (&"blocker".into(), &"big".into())
    );
    sandbox.run("pool create big --size 2 --yes").exits(3).says("Nothing was changed");

    // Someone else takes the room after the plan is made.
    sandbox.fault("");
    let mut asking = sandbox.spawn_on_terminal("pool create big --size 2");
    asking.wait_for("[y/N]");
    sandbox.fault("--quota 4");
    asking.type_in("y\n");
    asking.wait().exits(3).says("quota").says("1 of 2 nodes ready");
    sandbox.fault("");
    sandbox.ok("apply --yes").says("2 of 2 nodes ready");
    sandbox.assert_settled();
}

fn one_refusal_fails_alone_and_apply_mends_it(sandbox: &Sandbox) {
    sandbox.fault("--fail-creates 1 --fail-joins 1");
    let failed = sandbox.run("pool create shaky --size 3 --yes").exits(1);
    failed.says("cannot create").says("cannot join").says("1 of 3 nodes ready");
    assert_eq!(sandbox.json("pool show shaky")["status"], "CREATE_FAILED");
    sandbox.fault("--throttle-creates 1");
    sandbox.ok("apply --yes").says("3 of 3 nodes ready");
    assert_eq!(sandbox.json("pool show shaky")["status"], "CREATE_COMPLETE");
    sandbox.assert_settled();
}

fn a_lost_reply_is_looked_into_before_any_retry(sandbox: &Sandbox) {
    sandbox.fault("--lose-replies 2 --listing-lag 1s");
    sandbox.ok("pool create lost --size 2 --yes").says("found by its mark");
    assert_eq!(sandbox.machines_of("lost"), ["lost-01", "lost-02"]);

    sandbox.fault("--lose-replies 1 --fail-listings");
    sandbox.run("pool scale lost 3 --yes").exits(3).says("cannot be listed");
    assert_eq!(sandbox.machines_of("lost").len(), 3);
    sandbox.fault("");
    sandbox.ok("apply --yes");
    sandbox.assert_settled();

    sandbox.fault("--lose-replies 1 --empty-listings");
    sandbox.run("pool scale lost 4 --yes").exits(3).says("cannot be trusted");
    assert_eq!(sandbox.machines_of("lost").len(), 4);
    sandbox.fault("");
    sandbox.ok("apply --yes");

    sandbox.fault("--lose-replies 3");
    sandbox.ok("pool delete lost --yes");
    assert!(sandbox.machines_of("lost").is_empty());
    sandbox.assert_settled();
}

fn a_duplicate_never_joins_and_is_destroyed(sandbox: &Sandbox) {
    for (pool, joining) in [("twin", ""), ("booted", "--user-data --boot-delay 1h")] {
        let twins = || -> Vec<Value> {
            sandbox.machines().into_iter().filter(|machine| machine["pool"] == pool).collect()
        };
        sandbox.fault(&format!("--lose-replies 1 --listing-lag 1h {joining}"));
        let mut create = sandbox.spawn(&format!("pool create {pool} --size 1 --yes"));
        wait_until("there is a duplicate", || create.has_ended() || twins().len() == 2);
        sandbox.fault("");
        create.wait().exits(0);
        let (joined, idle): (Vec<_>, Vec<_>) =
            twins().into_iter().partition(|m| m["joined"] == true);
        assert_eq!((joined.len(), idle.len()), (1, 1), "{pool}");

        sandbox.ok("apply --yes").says(&format!("duplicate {}", idle[0]["id"].as_str().unwrap()));
        assert_eq!(twins(), joined);
        sandbox.assert_settled();
    }
}

fn user_data_joins_a_machine_and_its_token_stays_secret(sandbox: &Sandbox) {
    for (pool, faults) in [("self", "--user-data --boot-delay 1h"), ("led", "--join-delay 1h")] {
        sandbox.fault(faults);
        let create = sandbox.spawn(&format!("pool create {pool} --size 1 --yes"));
        sandbox.write(
            "template",
            r#"{{range .items}}{{index .data "token-secret" | base64decode}}{{end}}"#,
        );
        let mut secret = String::new();
        wait_until("there is a token", || {
            secret = sandbox.kubectl("-n kube-system get secrets -o go-template-file=template");
            !secret.is_empty()
        });
        assert_eq!(secret.len(), 16);
        let records = || sandbox.kubectl("get nodepools,machines,runs,events,nodes -A -o yaml");
        assert!(!records().contains(&secret));
        sandbox.fault("");

        create.wait().exits(0).never_says(&secret);
        sandbox.ok("run logs last").says("joined").never_says(&secret);
        assert!(!records().contains(&secret));
        for (name, text) in sandbox.logs() {
            assert!(!text.contains(&secret), "{name}");
        }
        sandbox.assert_settled();
    }
}

fn an_empty_or_failed_listing_destroys_and_forgets_nothing(sandbox: &Sandbox) {
    let before = sandbox.machines();
    for fault in ["--empty-listings", "--fail-listings"] {
        sandbox.fault(fault);
        // Drift gives the engine a reason to run.
        sandbox.kubectl("label node default-worker-01 ng-");
        let outcome = sandbox.json("apply --yes");
        assert_eq!(outcome["steps"].as_array().unwrap().len(), 1, "{outcome}");
        assert!(!kinds(&outcome).contains(&"machine-gone"), "{outcome}");
        assert_eq!(sandbox.machines(), before);
    }
    // Nor may a machine that is not listed be forgotten in place of being destroyed.
    sandbox.fault("--empty-listings");
    sandbox.ok("pool scale default-worker 2 --yes");
    assert_eq!(sandbox.machines().len(), 2);
    sandbox.fault("");
    sandbox.assert_settled();
}

fn a_vanished_machine_is_reported_and_dropped_only_on_request(sandbox: &Sandbox) {
    sandbox.ok("pool create gone --size 2 --yes");
    sandbox.harm("gone-01", "vanish");
    sandbox.ok("apply --yes").says("machine-gone").says("poolkeeper node remove gone-01");
    sandbox.get("machine gone-01");
    assert_eq!(machines_to("forget", &sandbox.json("node remove gone-01 --yes")), ["gone-01"]);
    assert_eq!(sandbox.machines_of("gone"), ["gone-02"]);
    sandbox.assert_settled();
}

fn a_machine_with_a_strangers_mark_is_left_alone(sandbox: &Sandbox) {
    sandbox.ok("pool create theirs --size 1 --yes");
    let before = sandbox.machines();
    // After the plan, so that only the engine's own last look can tell.
    let mut asking = sandbox.spawn_on_terminal("pool delete theirs");
    asking.wait_for("[y/N]");
    sandbox.harm("theirs-01", "remark");
    asking.type_in("y\n");
    asking.wait().exits(3).says("mark").says("kubectl delete machines.poolkeeper.dev theirs-01");
    sandbox.run("apply --yes").exits(3).says("not-ours");
    assert_eq!(sandbox.machines(), before);

    sandbox.ok("pool create remarked --size 1 --yes");
    sandbox.harm("remarked-01", "remark");
    let plan = sandbox.run("pool delete remarked --dry-run").exits(3);
    plan.says("remarked-01  mark for removal").says("not-ours");
}
