//! Kubelet settings, scripts and moves under unmodified Kubespray. Each scenario starts where the one
//! before ended.

use std::fs;

use poolkeeper_lab::Options;
use serde_json::json;

use super::checkout::{in_a_lab, inventory, run_by_hand};
use super::scripts;
use super::world::{World, expect_words};

const NODES: [&str; 3] = ["dense-01", "dense-02", "worker1"];
const EXPRESS: &str = "      express: auto\n";
const SETTINGS: &str = "--kubelet maxPods=200 --kubelet systemReserved.memory=600Mi \
    --kubelet topologyManagerPolicy=best-effort";

#[test]
#[ignore = "takes long; set POOLKEEPER_KUBESPRAY to a Kubespray checkout, and pass --ignored"]
fn kubespray_keeps_a_pools_kubelet_settings() {
    in_a_lab(Options { spares: 2, ..Options::default() }, |world| {
        scripts::add_to_site(world);
        in_order!(world:
            the_playbook_and_a_copy_both_give_the_settings_and_run_the_scripts,
            an_imported_worker_moves_into_the_pools_group,
            cluster_yml_changes_what_the_pool_does_not_name_and_nothing_else,
            the_worker_moves_back_and_the_pool_goes,
        );
    });
}

#[track_caller]
fn expect_settings(world: &World, node: &str, own_cpu: &str) {
    let running = world.kubelet_settings(node);
    let reserved = &running["systemReserved"];
    assert_eq!(
        json!([
            running["maxPods"],
            running["topologyManagerPolicy"],
            reserved["memory"],
            reserved["cpu"]
        ]),
        json!([200, "best-effort", "600Mi", own_cpu]),
        "on {node}"
    );
    assert_eq!(world.get("nodes")[node]["status"]["allocatable"]["pods"], "200");
}

fn the_playbook_and_a_copy_both_give_the_settings_and_run_the_scripts(world: &World) {
    let create = format!("pool create dense --size 1 --label tier=dense --scripts note {SETTINGS}");
    expect_words(&world.change_within("30m", &create, 0), &["scale.yml on dense-01"]);
    let site = fs::read_to_string(world.lab.site()).unwrap();
    fs::write(world.lab.site(), site + EXPRESS).unwrap();
    expect_words(&world.change("pool scale dense 2", 0), &["copying the set-up of"]);
    for (node, host) in [("dense-01", "spare1"), ("dense-02", "spare2")] {
        expect_settings(world, node, "500m");
        scripts::expect_came(world, host, node);
    }
    world.expect_settled();
}

fn an_imported_worker_moves_into_the_pools_group(world: &World) {
    let uid = || world.get("nodes")["worker1"]["metadata"]["uid"].clone();
    let before = uid();
    world.change("node move worker1 --to dense", 0);
    expect_settings(world, "worker1", "500m");
    assert_eq!(uid(), before);
    let listed = inventory(world);
    assert_eq!(listed["pool_dense"]["hosts"], json!(NODES));
    assert_eq!(listed["_meta"]["hostvars"]["worker1"]["node_labels"]["tier"], "dense");
    world.expect_settled();
}

/// These variables have it write the kubelet's configuration anew, and restart it.
fn cluster_yml_changes_what_the_pool_does_not_name_and_nothing_else(world: &World) {
    let variables =
        "kubelet_max_pods: 90\nsystem_cpu_reserved: 300m\nsystem_memory_reserved: 256Mi\n";
    fs::write(world.lab.dir().join("inventory/group_vars/k8s_cluster/own.yml"), variables).unwrap();
    run_by_hand(world, "cluster.yml", &[]);
    assert_eq!(world.kubelet_settings("cp1")["maxPods"], 90);
    for node in NODES {
        expect_settings(world, node, "300m");
    }
    world.expect_pool_on("dense", &["spare1", "spare2", "worker1"]);
    world.expect_settled();
}

fn the_worker_moves_back_and_the_pool_goes(world: &World) {
    world.change("node move worker1 --to default-worker", 0);
    assert_eq!(world.kubelet_settings("worker1")["maxPods"], 90);
    let listed = inventory(world);
    assert_eq!(listed["pool_dense"]["hosts"], json!(NODES[..2]));
    assert!(listed["_meta"]["hostvars"]["worker1"]["node_labels"]["tier"].is_null());

    world.change_within("30m", "pool delete dense", 0);
    for (node, host) in [("dense-01", "spare1"), ("dense-02", "spare2")] {
        scripts::expect_came_and_went(world, host, node);
        world.expect_free(host);
        assert_eq!(world.shell(host, "find /etc/systemd -name '*poolkeeper*'"), "");
    }
    world.expect_settled();
}
