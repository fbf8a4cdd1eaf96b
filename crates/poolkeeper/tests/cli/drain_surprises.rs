//! Drains of nodes that hold volumes, die, or change underneath.

use serde_json::{Value, json};

use crate::support::drain::*;
use crate::support::{Running, Sandbox, wait_until};

#[test]
fn drains_cope_with_what_the_cluster_does_meanwhile() {
    Sandbox::up_with("--node-grace 30s").play(&[
        // First, so that Kubernetes notices the death while the others play.
        a_node_dies_with_a_pod_and_a_volume,
        a_machine_is_kept_until_its_volumes_detach,
        a_pod_that_arrives_after_the_drain_stops_the_removal,
        a_node_uncordoned_during_its_drain_is_cordoned_again,
        a_node_uncordoned_after_its_drain_is_drained_again,
        a_pod_that_comes_back_ends_with_the_node_unless_it_is_pinned_there,
        the_dead_node_goes_first_and_is_not_waited_for,
    ]);
}

fn tolerating_everything(mut template: Value) -> Value {
    template["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    template
}

/// Starts to remove the one node of a new pool, and holds it between its drain and its end until
/// the VolumeAttachment of the pool's name is deleted.
fn hold_removal(sandbox: &Sandbox, pool: &str) -> Running {
    apply_pool(sandbox, pool, "size: 1, drain: {timeout: 5m}").exits(0);
    create(sandbox, &[attachment(pool, &format!("{pool}-01"))]);
    let mut removal = sandbox.spawn(&format!("pool scale {pool} 0 --yes -o json"));
    removal.wait_for("waiting for 1 volume to detach");
    removal
}

fn a_node_dies_with_a_pod_and_a_volume(sandbox: &Sandbox) {
    sandbox.ok("pool create frail --size 1 --yes");
    create(sandbox, &[deployment(1, template("frail", "frail")), attachment("frail", "frail-01")]);
    await_serving(sandbox, "frail", 1);
    sandbox.ok("pool scale frail 2 --yes");
    sandbox.harm("frail-01", "power-off");
}

fn the_dead_node_goes_first_and_is_not_waited_for(sandbox: &Sandbox) {
    wait_until("the node is unreachable", || {
        sandbox.get("node frail-01")["spec"]["taints"].to_string().contains("unreachable")
    });
    sandbox.ok("pool scale frail 1 --yes");
    assert_eq!(sandbox.machines_of("frail"), ["frail-02"]);
    wait_until("its pod has moved", || pods_on(sandbox, "frail-02").len() == 1);
}

fn a_machine_is_kept_until_its_volumes_detach(sandbox: &Sandbox) {
    apply_pool(sandbox, "disk", "size: 1, drain: {timeout: 1s}").exits(0);
    create(sandbox, &[attachment("ledger", "disk-01"), attachment("far", "default-worker-01")]);
    let blocked = sandbox.run("pool scale disk 0 --yes -o json").exits(3);
    assert_eq!(holdups(&blocked), ["volume-attached ledger"]);
    assert_eq!(sandbox.machines_of("disk"), ["disk-01"]);

    sandbox.kubectl("delete volumeattachment ledger");
    sandbox.ok("apply --yes");
    assert!(sandbox.machines_of("disk").is_empty());
}

fn a_pod_that_arrives_after_the_drain_stops_the_removal(sandbox: &Sandbox) {
    let removal = hold_removal(sandbox, "late");
    create(sandbox, &[bare_pod(tolerating_everything(template("late", "late")))]);
    await_serving(sandbox, "late", 1);
    sandbox.kubectl("delete volumeattachment late");

    let blocked = removal.wait().exits(3).says("it has pods again: default/late");
    assert_eq!(holdups(&blocked), ["bare-pod default/late"]);
    assert_eq!(pods_on(sandbox, "late-01"), ["late"]);
    assert!(sandbox.machines().iter().any(|m| m["name"] == "late-01" && m["joined"] == true));

    sandbox.ok("apply --yes --delete-bare-pods");
    assert!(sandbox.machines_of("late").is_empty());
}

fn a_node_uncordoned_during_its_drain_is_cordoned_again(sandbox: &Sandbox) {
    sandbox.ok("pool create tug --size 1 --yes");
    let mut lingering = bare_pod(template("tug", "tug"));
    lingering["metadata"]["finalizers"] = json!(["example.com/hold"]);
    create(sandbox, &[lingering]);
    await_serving(sandbox, "tug", 1);
    let mut removal = sandbox.spawn("node remove tug-01 --yes --delete-bare-pods");
    await_serving(sandbox, "tug", 0);

    sandbox.kubectl("uncordon tug-01");
    removal.wait_for("someone has uncordoned it");
    wait_until("it is cordoned again", || is_cordoned(sandbox, "tug-01"));
    assert_eq!(sandbox.machines_of("tug"), ["tug-01"]);

    sandbox.kubectl(r#"patch pod tug --type merge -p {"metadata":{"finalizers":null}}"#);
    removal.wait().exits(0);
    assert!(sandbox.machines_of("tug").is_empty());
}

fn a_node_uncordoned_after_its_drain_is_drained_again(sandbox: &Sandbox) {
    let mut removal = hold_removal(sandbox, "open");
    sandbox.kubectl("uncordon open-01");
    create(sandbox, &[deployment(1, template("open", "open")), budget("open", "open", 1)]);
    let pods = await_serving(sandbox, "open", 1);
    sandbox.kubectl("delete volumeattachment open");

    removal.wait_for("waiting for budget default/open");
    assert!(is_cordoned(sandbox, "open-01"));
    assert_eq!(pods_on(sandbox, "open-01"), pods);

    sandbox.kubectl("delete pdb open");
    removal.wait().exits(0);
    assert!(sandbox.machines_of("open").is_empty());
}

fn a_pod_that_comes_back_ends_with_the_node_unless_it_is_pinned_there(sandbox: &Sandbox) {
    sandbox.ok("pool create back --size 1 --yes");
    let mut pinned = template("pinned", "back");
    pinned["spec"]["nodeName"] = "back-01".into();
    let tolerant = tolerating_everything(template("tolerant", "back"));
    create(sandbox, &[deployment(1, pinned), deployment(1, tolerant)]);
    await_serving(sandbox, "pinned", 1);
    await_serving(sandbox, "tolerant", 1);

    decide(sandbox, "back-01", "Removed");
    let blocked = sandbox.run("pool scale back 0 --yes").exits(3);
    blocked.says("keeps putting pods on back-01").never_says("ReplicaSet tolerant");

    sandbox.kubectl("delete deployment pinned --cascade=foreground");
    sandbox.ok("apply --yes");
    assert!(sandbox.machines_of("back").is_empty());
}
