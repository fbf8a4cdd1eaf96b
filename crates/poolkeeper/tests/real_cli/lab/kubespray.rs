//! Unmodified Kubespray, from a checkout that the person supplies. Each scenario starts where the one
//! before ended.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use poolkeeper_lab::Options;
use serde_json::{Value, json};

use super::checkout::{in_a_lab, inventory, walk};
use super::watch::Watch;
use super::world::{World, taints};

const TAINT: &str = "gpu=true:NoSchedule";
const DEAD: &str = "worker2";

type Files = BTreeMap<PathBuf, Option<String>>;

#[test]
#[ignore = "takes long; set POOLKEEPER_KUBESPRAY to a Kubespray checkout, and pass --ignored"]
fn kubespray_adds_and_removes_nodes_while_a_worker_is_dead() {
    in_a_lab(Options { workers: 2, spares: 1, ..Options::default() }, |world| {
        world.lab.power_off(DEAD).unwrap();
        in_order!(world:
            a_tainted_pool_comes_and_goes,
            a_dead_worker_is_removed,
            an_imported_pool_grows_onto_the_host_that_was_reset,
        );
    });
}

fn inventory_files(world: &World) -> Files {
    let paths = walk(&world.lab.dir().join("inventory")).into_iter();
    paths.map(|path| (path.clone(), fs::read_to_string(path).ok())).collect()
}

/// As [`World::change`], with time for a playbook on a busy machine.
#[track_caller]
fn change(world: &World, line: &str) {
    eprintln!("$ poolkeeper {line}");
    let status = world.command(line).args(["--yes", "--timeout=30m"]).status().unwrap();
    assert!(status.success(), "poolkeeper {line}: {status}");
}

/// No playbook of poolkeeper's has run yet, so it has no facts of any host.
fn a_tainted_pool_comes_and_goes(world: &World) {
    let before = inventory_files(world);
    let mut watch = Watch::start(world, "nodes");
    watch.until("the first Node", |_| true);
    change(world, &format!("pool create gpu --size 1 --label tier=gpu --taint {TAINT}"));

    let states = watch.until("the new Node", |nodes| nodes.contains_key("gpu-01"));
    let registered = &states.last().unwrap()["gpu-01"];
    let mut first_taints = taints(registered);
    first_taints.sort();
    assert_eq!(first_taints, [TAINT, "poolkeeper.dev/unproven=:NoSchedule"]);
    assert_eq!(registered["metadata"]["labels"]["tier"], "gpu");

    let node = &world.expect_pool_on("gpu", &["spare1"])["gpu-01"];
    assert_eq!(taints(node), [TAINT]);
    world.expect_settled();

    let listed = inventory(world);
    assert_eq!(listed["pool_gpu"]["hosts"], json!(["gpu-01"]));
    assert_eq!(listed["kube_node"]["children"], json!(["pool_gpu"]));
    let hosts = &listed["_meta"]["hostvars"];
    assert_eq!(hosts["gpu-01"]["node_labels"]["tier"], "gpu");
    assert_eq!(hosts["gpu-01"]["node_taints"], json!([TAINT]));
    assert_eq!(hosts["worker1"]["node_taints"], Value::Null);
    assert!(world.lab.dir().join("inventory/group_vars/pool_gpu.yml").is_file());

    change(world, "pool scale gpu 0");
    assert_eq!(Vec::from_iter(world.get("nodes").keys()), ["cp1", "worker1", DEAD]);
    world.expect_free("spare1");
    assert_eq!(inventory_files(world), before);
    world.expect_settled();
}

fn a_dead_worker_is_removed(world: &World) {
    let mut expected = inventory_files(world);
    let hosts = expected.get_mut(&world.lab.dir().join("inventory/inventory.ini")).unwrap();
    let others = hosts.iter().flat_map(|text| text.split_inclusive('\n'));
    *hosts = Some(others.filter(|line| !line.starts_with(DEAD)).collect());

    change(world, &format!("node remove {DEAD}"));
    assert_eq!(Vec::from_iter(world.get("nodes").keys()), ["cp1", "worker1"]);
    assert_eq!(inventory_files(world), expected);
    world.expect_settled();
}

fn an_imported_pool_grows_onto_the_host_that_was_reset(world: &World) {
    change(world, "pool scale default-worker 2");
    let nodes = world.expect_pool_on("default-worker", &["spare1", "worker1"]);
    assert!(nodes.values().all(|node| taints(node).is_empty()));
    world.expect_settled();
}
