//! Records come and go, by `import`, `uninstall` or kubectl, and no machine is the worse for it.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{Sandbox, machines_to, names, wait_until};

#[test]
fn no_loss_of_records_destroys_a_machine() {
    let sandbox = Sandbox::up();
    sandbox.ok("pool create web --size 2 --label tier=web --taint web=1:NoSchedule --yes");
    sandbox.play(&[
        a_deleted_pool_leaves_its_machines_to_be_taken_up_again,
        a_node_that_lost_its_record_comes_back_as_external,
        a_record_deleted_in_mid_run_does_not_stretch_the_approval,
        nor_does_it_when_another_engine_takes_over,
        a_node_with_no_record_outlives_its_pool_and_is_reported,
        crds_deleted_during_a_run_stop_it_and_destroy_nothing,
        uninstall_leaves_every_node_as_it_is,
        import_then_apply_changes_only_the_pool_labels,
    ]);
}

fn nodes(sandbox: &Sandbox) -> Vec<Value> {
    let essence = |node: Value| {
        let meta = &node["metadata"];
        json!({"uid": meta["uid"], "labels": meta["labels"], "annotations": meta["annotations"], "spec": node["spec"]})
    };
    sandbox.list("nodes").into_iter().map(essence).collect()
}

fn a_deleted_pool_leaves_its_machines_to_be_taken_up_again(sandbox: &Sandbox) {
    let before = (sandbox.machines(), nodes(sandbox));
    sandbox.kubectl("delete nodepool web --cascade=foreground");
    sandbox.ok("apply --yes").says("poolkeeper import");
    sandbox.ok("import");
    sandbox.ok("apply -f pools.yaml --yes");
    assert_eq!(sandbox.json("pool show web")["flavor"], "small");
    assert_eq!((sandbox.machines(), nodes(sandbox)), before);
    sandbox.assert_settled();
}

fn a_node_that_lost_its_record_comes_back_as_external(sandbox: &Sandbox) {
    let before = sandbox.machines();
    sandbox.kubectl("delete machine web-02");
    assert_eq!(machines_to("import", &sandbox.json("apply --yes")), ["web-02"]);
    assert_eq!(sandbox.json("node show web-02")["external"], true);
    assert_eq!(sandbox.machines(), before);
    sandbox.assert_settled();

    sandbox.ok("node remove web-02 --yes").says("is not destroyed");
    assert_eq!(names(&sandbox.machines()), names(&before));
    assert_eq!(sandbox.kubectl("get node web-02 --ignore-not-found"), "");
    sandbox.ok("plan --exit-code").says("stray-machine");
}

fn a_record_deleted_in_mid_run_does_not_stretch_the_approval(sandbox: &Sandbox) {
    sandbox.fault("--boot-delay 1h");
    let mut growing = sandbox.spawn("pool create once --size 1 --yes");
    growing.wait_for("booting");
    sandbox.kubectl("delete machine once-01");
    sandbox.fault("");
    let ended = growing.wait();
    assert_ne!(ended.status, 0, "{ended}");
    assert_eq!(sandbox.machines_of("once"), ["once-01"]);
    sandbox.ok("pool delete once --yes").says("warning (stray-machine) once-01");
}

fn nor_does_it_when_another_engine_takes_over(sandbox: &Sandbox) {
    sandbox.fault("--boot-delay 1h");
    let mut leader = sandbox.spawn("pool create lead --size 1 --yes");
    leader.wait_for("booting");
    let mut follower = sandbox.spawn("pool create twice --size 1 --yes");
    follower.wait_for("booting");
    wait_until("the run has its count", || {
        sandbox.list("runs").iter().any(|run| run["status"]["made"]["twice"] == 1)
    });
    follower.signal(Signal::SIGSTOP);
    leader.kill();
    sandbox.kubectl("delete machine twice-01");
    sandbox.fault("");
    follower.signal(Signal::SIGCONT);
    let ended = follower.wait();
    assert_ne!(ended.status, 0, "{ended}");
    assert_eq!(sandbox.machines_of("twice"), ["twice-01"]);
    sandbox.ok("pool delete twice --yes");
    sandbox.ok("pool delete lead --yes");
}

fn a_node_with_no_record_outlives_its_pool_and_is_reported(sandbox: &Sandbox) {
    sandbox.ok("pool create lost --size 2 --yes");
    sandbox.kubectl("delete machine lost-02");
    sandbox.ok("pool delete lost --dry-run").says("lost-02").says("has lost its record");
    let findings = sandbox.json("pool delete lost --yes")["findings"].take();
    let is_its =
        |finding: &&Value| finding["kind"] == "orphaned-machine" && finding["object"] == "lost-02";
    assert_eq!(findings.as_array().unwrap().iter().filter(is_its).count(), 1, "{findings}");
    assert_eq!(sandbox.machines_of("lost"), ["lost-02"]);
    let plan = sandbox.json("plan").to_string();
    assert!(plan.contains("run: poolkeeper pool create lost --size 1"), "{plan}");

    let findings = sandbox.json("pool create lost --size 1 --yes")["findings"].to_string();
    assert!(!findings.contains("records them again"), "{findings}");
    assert_eq!(sandbox.json("node show lost-02")["external"], true);
    sandbox.ok("pool delete lost --yes");
    assert_eq!(sandbox.machines_of("lost"), ["lost-02"]);
}

fn crds_deleted_during_a_run_stop_it_and_destroy_nothing(sandbox: &Sandbox) {
    sandbox.fault("--boot-delay 1h");
    let mut growing = sandbox.spawn("pool create late --size 1 --yes");
    growing.wait_for("booting");
    let before = (names(&sandbox.machines()), nodes(sandbox));
    sandbox.kubectl("delete customresourcedefinitions --all");
    growing.wait().exits(1).says("deleted");
    sandbox.fault("");

    assert_eq!(sandbox.json("pool list"), json!([]));
    assert_eq!(sandbox.json("run list"), json!([]));
    sandbox.ok("apply --yes").says("late-01");
    assert_eq!((names(&sandbox.machines()), nodes(sandbox)), before);
}

fn uninstall_leaves_every_node_as_it_is(sandbox: &Sandbox) {
    sandbox.ok("pool create last --size 1 --yes");
    let before = (sandbox.machines(), nodes(sandbox));
    sandbox.ok("uninstall --yes").says("Uninstalled");
    assert_eq!((sandbox.machines(), nodes(sandbox)), before);
    let left = sandbox.kubectl("get customresourcedefinitions,leases,secrets,pods -A -o name");
    assert!(!left.contains("poolkeeper") && !left.contains("bootstrap-token"), "{left}");
    sandbox.ok("uninstall --yes").says("no records");
}

fn import_then_apply_changes_only_the_pool_labels(sandbox: &Sandbox) {
    const POOL_LABELS: [&str; 3] = ["poolkeeper.dev/pool", "node.kubernetes.io/pool", "ng"];
    // As if poolkeeper had never been here.
    sandbox
        .kubectl(&format!("label nodes --all poolkeeper.dev/machine- {}-", POOL_LABELS.join("- ")));
    sandbox.kubectl("label node web-01 nodepool=front");
    sandbox.kubectl("label node default-worker-01 node-role.kubernetes.io/control-plane= node-role.kubernetes.io/worker-");
    let (untouched, machines, mut expected) =
        (sandbox.fingerprint(), sandbox.machines(), nodes(sandbox));

    std::fs::create_dir(sandbox.path("new")).unwrap();
    let site = "--site new/poolkeeper.yaml";
    let imported = sandbox.json(&format!("{site} import"));
    assert_eq!(
        names(imported["pools"].as_array().unwrap()),
        ["control-plane", "default-worker", "front"]
    );
    assert_eq!(std::fs::read_dir(sandbox.path("new")).unwrap().count(), 2);
    sandbox.run(&format!("{site} plan -f new/pools.yaml --exit-code")).exits(4);
    assert_eq!(sandbox.fingerprint(), untouched);

    sandbox.ok(&format!("{site} apply -f new/pools.yaml --yes"));
    let pools = ["control-plane", "default-worker", "default-worker", "default-worker", "front"];
    assert_eq!(expected.len(), pools.len());
    for (node, pool) in expected.iter_mut().zip(pools) {
        POOL_LABELS.iter().for_each(|key| node["labels"][key] = pool.into());
    }
    assert_eq!((nodes(sandbox), sandbox.machines()), (expected, machines));
    sandbox.ok(&format!("{site} plan -f new/pools.yaml --exit-code"));
    sandbox
        .run(&format!("{site} pool scale control-plane 0 --yes"))
        .says("control-plane")
        .never_says("Done");

    let update = format!("{site} pool update front --remove-label tier --yes");
    sandbox.ok(&update).says("kubectl label nodes -l poolkeeper.dev/pool=front tier-");

    sandbox.write("new/pools.yaml", "# mine\n");
    sandbox.run(&format!("{site} import")).exits(2).says("--force");
    assert_eq!(sandbox.read("new/pools.yaml"), "# mine\n");
}
