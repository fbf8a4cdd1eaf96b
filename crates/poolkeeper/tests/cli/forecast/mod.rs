//! The forecast, as an operator meets it and against what then really happens.

mod generator;
mod measurement;
mod state;

use serde_json::{Value, json};

use crate::support::Sandbox;
use crate::support::drain::*;

#[test]
fn plans_forecast_their_drains() {
    Sandbox::up().play(&[
        every_obstacle_is_named_before_anything_is_written,
        a_roll_is_judged_on_the_nodes_that_it_will_make,
        a_blocked_pool_does_not_hold_up_another,
        an_obstacle_that_comes_after_the_plan_stops_the_drain_and_not_the_rollback,
        a_lone_replica_is_pointed_to_the_surge,
    ]);
}

/// "severity kind", sorted and without repeats.
fn kinds(plan: &Value) -> Vec<String> {
    let word = |finding: &Value, field: &str| finding[field].as_str().unwrap().to_owned();
    let findings = plan["findings"].as_array().unwrap().iter();
    let mut kinds: Vec<_> = findings
        .map(|finding| format!("{} {}", word(finding, "severity"), word(finding, "kind")))
        .collect();
    kinds.sort();
    kinds.dedup();
    kinds
}

fn every_obstacle_is_named_before_anything_is_written(sandbox: &Sandbox) {
    sandbox.ok("pool create all --size 1 --yes");
    let [mut cache, mut batch, mut exotic] =
        ["cache", "batch", "exotic"].map(|app| template(app, "all"));
    cache["spec"]["volumes"] = json!([{"name": "scratch", "emptyDir": {}}]);
    batch["metadata"]["annotations"] = json!({"karpenter.sh/do-not-disrupt": "true"});
    (exotic["spec"]["schedulerName"], exotic["spec"]["nodeName"]) =
        ("volcano".into(), "all-01".into());
    let mut strict = budget("strict", "cache", 0);
    strict["spec"]["minAvailable"] = "81%".into();
    let pods = [
        deployment(5, cache),
        deployment(1, batch),
        deployment(1, exotic),
        bare_pod(template("bare", "all")),
    ];
    create(
        sandbox,
        &[&pods[..], &[strict, budget("one", "batch", 0), budget("two", "batch", 0)]].concat(),
    );
    for (app, count) in [("cache", 5), ("batch", 1), ("exotic", 1), ("bare", 1)] {
        await_serving(sandbox, app, count);
    }
    await_healthy(sandbox, "strict", 5);

    let before = sandbox.fingerprint();
    let blocked = sandbox.run("pool scale all 0 --yes").exits(3).says("Nothing was changed");
    assert_eq!(blocked.stdout.matches("(local-data)").count(), 1, "{blocked}");
    blocked
        .says("Deployment default/cache: evicting it loses")
        .says("with minAvailable: 81% it needs 5 of 5 pods");
    assert_eq!(sandbox.fingerprint(), before);

    let overrides = [
        ("bare-pod", "--delete-bare-pods"),
        ("budget-blocks overlapping-budgets", "--ignore-budgets"),
        ("do-not-evict", "--ignore-do-not-evict"),
        ("local-data", "--delete-emptydir-data"),
        ("will-not-fit", "--allow-pending-pods"),
    ];
    let flags = overrides.map(|(_, flag)| flag).join(" ");
    for (left, missing) in overrides {
        let line = format!("pool scale all 0 --dry-run -o json {}", flags.replace(missing, ""));
        let found = kinds(&sandbox.run(&line).exits(3).offers(missing).json());
        let blockers: Vec<&str> =
            found.iter().filter_map(|finding| finding.strip_prefix("blocker ")).collect();
        assert_eq!((blockers.join(" ").as_str(), found.len()), (left, 7), "{found:?}");
    }
    sandbox.ok(&format!("pool scale all 0 --dry-run {flags}")).says("the scheduler volcano");
    sandbox.kubectl("delete deployments,poddisruptionbudgets,pods --all");
}

fn a_roll_is_judged_on_the_nodes_that_it_will_make(sandbox: &Sandbox) {
    sandbox.ok("pool create big --size 2 --flavor large --yes");
    create(sandbox, &[deployment(2, asking(template("big", "big"), "5"))]);
    await_serving(sandbox, "big", 2);
    let predicted = |flags: &str| {
        kinds(&sandbox.run(&format!("pool roll big {flags} --dry-run -o json")).json())
    };
    assert_eq!(predicted("--image next"), [""; 0]);
    assert_eq!(predicted("--image next --max-surge 1"), [""; 0]);
    assert_eq!(predicted("--image next --max-surge 0"), ["blocker will-not-fit"]);

    sandbox
        .run("pool roll big --flavor small --yes")
        .exits(3)
        .says("too little cpu is free on 2 nodes");
    sandbox
        .run("pool roll --all --flavor small --image next --yes")
        .exits(3)
        .says("(will-not-fit)");
    assert_eq!(sandbox.machines_of("big"), ["big-01", "big-02"]);
}

fn a_blocked_pool_does_not_hold_up_another(sandbox: &Sandbox) {
    sandbox.ok("pool create held --size 1 --yes");
    sandbox.ok("pool create free --size 1 --yes");
    create(sandbox, &[bare_pod(template("held", "held"))]);
    await_serving(sandbox, "held", 1);
    let empty = |name| {
        format!(
            "apiVersion: poolkeeper.dev/v1\nkind: NodePool\nmetadata: {{name: {name}}}\nspec: {{size: 0}}\n"
        )
    };
    sandbox.write("both.yaml", &["held", "free"].map(empty).join("---\n"));

    let outcome = sandbox.run("apply -f both.yaml --yes -o json").exits(3);
    assert_eq!(holdups(&outcome), ["bare-pod default/held"]);
    assert!(sandbox.machines_of("free").is_empty() && !is_cordoned(sandbox, "held-01"));
    assert_eq!(sandbox.get("nodepool held")["spec"]["size"], 1);
}

fn an_obstacle_that_comes_after_the_plan_stops_the_drain_and_not_the_rollback(sandbox: &Sandbox) {
    sandbox.ok("pool create late --size 1 --yes");
    sandbox.fault("--boot-delay 1h");
    let mut roll = sandbox.spawn("pool roll late --image next --yes");
    roll.wait_for("booting");
    create(sandbox, &[bare_pod(template("late", "late"))]);
    await_serving(sandbox, "late", 1);
    sandbox.fault("");
    roll.wait().exits(3).says("bare-pod");

    assert_eq!(kinds(&sandbox.json("pool roll late --dry-run")), ["warning bare-pod"]);
    let mut green = template("green", "late");
    green["metadata"]["annotations"] =
        json!({"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"});
    create(sandbox, &[deployment(1, green)]);
    await_serving(sandbox, "green", 1);
    let held = sandbox.run("pool rollback late --yes").exits(3).says("warning (do-not-evict)");
    assert!(!is_cordoned(sandbox, "late-01"), "{held}");
    sandbox.ok("apply --yes --ignore-do-not-evict");
    assert_eq!(sandbox.machines_of("late"), ["late-01"]);
}

fn a_lone_replica_is_pointed_to_the_surge(sandbox: &Sandbox) {
    sandbox.ok("pool create lone --size 1 --yes");
    create(sandbox, &[deployment(1, template("lone", "lone")), budget("lone", "lone", 1)]);
    await_healthy(sandbox, "lone", 1);
    sandbox.run("node replace lone-01 --dry-run").exits(3).says("spec.drain.surgeSingleReplicas");

    apply_pool(sandbox, "lone", "size: 1, drain: {surgeSingleReplicas: true}").exits(0);
    assert_eq!(kinds(&sandbox.json("node replace lone-01 --dry-run")), [""; 0]);
    sandbox.run("node drain lone-01 --dry-run").exits(3).says("a second replica has no place");
}
