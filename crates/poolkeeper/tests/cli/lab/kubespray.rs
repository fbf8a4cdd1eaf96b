//! Unmodified Kubespray, from a checkout that the person supplies. Each scenario starts where the one
//! before ended.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use poolkeeper_lab::{Lab, Options};
use serde_json::{Value, json};

use super::watch::Watch;
use super::world::{World, taints};

const TAINT: &str = "gpu=true:NoSchedule";
const DEAD: &str = "worker2";

type Files = BTreeMap<PathBuf, Option<String>>;

/// Runs the scenarios in a lab of this size, which must leave the checkout as it was.
fn in_a_lab(workers: usize, spares: usize, scenarios: impl FnOnce(&World)) {
    let checkout = std::env::var_os("POOLKEEPER_KUBESPRAY").map(PathBuf::from);
    let checkout = checkout.expect("set POOLKEEPER_KUBESPRAY to a Kubespray checkout");
    let untouched = modification_times(&checkout);
    let folder = tempfile::tempdir().unwrap();
    let options =
        Options { workers, spares, kubespray: Some(checkout.clone()), ..Options::default() };
    // A lab of the person's own is still there to look at after a failure.
    let lab = match std::env::var_os("POOLKEEPER_KUBESPRAY_LAB") {
        Some(dir) => Lab::open(dir),
        None => Lab::up(folder.path(), &options),
    };
    let world = World { lab: lab.unwrap() };
    if !world.lab.dir().join("pools.yaml").exists() {
        world.lab.import(Path::new(env!("CARGO_BIN_EXE_poolkeeper"))).unwrap();
    }
    world.expect_settled();
    scenarios(&world);
    assert!(modification_times(&checkout) == untouched, "the checkout was written to");
}

#[test]
#[ignore = "takes long; set POOLKEEPER_KUBESPRAY to a Kubespray checkout, and pass --ignored"]
fn kubespray_adds_and_removes_nodes_while_a_worker_is_dead() {
    in_a_lab(2, 1, |world| {
        world.lab.power_off(DEAD).unwrap();
        in_order!(world:
            a_tainted_pool_comes_and_goes,
            a_dead_worker_is_removed,
            an_imported_pool_grows_onto_the_host_that_was_reset,
        );
    });
}

#[test]
#[ignore = "takes long; set POOLKEEPER_KUBESPRAY to a Kubespray checkout, and pass --ignored"]
fn kubespray_scales_its_control_plane_and_rejoins_nodes() {
    in_a_lab(1, 2, |world| {
        in_order!(world:
            a_worker_with_stale_credentials_needs_no_playbook,
            the_control_plane_grows_to_three,
            stale_certificates_of_the_etcd_service_are_reissued,
            the_first_host_is_wiped_and_rejoined,
            a_control_plane_host_is_removed,
            an_etcd_pool_adds_a_member_on_a_host_of_its_own,
        );
    });
}

/// Every file and folder below `folder`.
fn walk(folder: &Path) -> Vec<PathBuf> {
    let below = |path: PathBuf| {
        let inner = if path.is_dir() && !path.is_symlink() { walk(&path) } else { Vec::new() };
        [path].into_iter().chain(inner)
    };
    fs::read_dir(folder).unwrap().flat_map(|entry| below(entry.unwrap().path())).collect()
}

fn modification_times(folder: &Path) -> BTreeMap<PathBuf, SystemTime> {
    let time = |path: &Path| path.symlink_metadata().unwrap().modified().unwrap();
    walk(folder).into_iter().map(|path| (path.clone(), time(&path))).collect()
}

fn inventory_files(world: &World) -> Files {
    let paths = walk(&world.lab.dir().join("inventory")).into_iter();
    paths.map(|path| (path.clone(), fs::read_to_string(path).ok())).collect()
}

/// As the checkout's own Ansible reads it.
fn inventory(world: &World) -> Value {
    let site = fs::read_to_string(world.lab.site()).unwrap();
    let venv = site.lines().find_map(|line| line.trim().strip_prefix("venv: ")).unwrap();
    let venv: PathBuf = serde_json::from_str(venv).unwrap();
    let mut list = world.lab.command(venv.join("bin/ansible-inventory"));
    list.args(["--list", "--inventory=inventory/inventory.ini"]).env("LC_ALL", "C.UTF-8");
    let output = list.current_dir(world.lab.dir()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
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

const THREE: [&str; 3] = ["10.77.0.11", "10.77.0.31", "10.77.0.32"];

/// The worker's proxy, and the --etcd-servers of these API servers, list exactly these addresses.
#[track_caller]
fn expect_listed(world: &World, servers: &[&str], addresses: &[&str]) {
    let listed = |host, command: &str| {
        world.shell(host, &format!("{command} | grep -oE '10.77[.0-9]+' | sort | xargs"))
    };
    assert_eq!(listed("worker1", "cat /etc/nginx/nginx.conf"), addresses.join(" "));
    for host in servers {
        let flag = "tr '\\0' '\\n' </proc/$(pgrep -x kube-apiserver)/cmdline | grep etcd-servers";
        assert_eq!(listed(host, flag), addresses.join(" "), "on {host}");
    }
}

fn a_worker_with_stale_credentials_needs_no_playbook(world: &World) {
    world.expect_healthy();
    world.shell("worker1", "echo stale >/var/lib/kubelet/pki/kubelet-client-current.pem");
    let said = world.rejoin("worker1", &["stale-credentials"], &["renew-credentials"]);
    assert!(!said.contains(".yml"));
    world.expect_healthy();
}

fn the_control_plane_grows_to_three(world: &World) {
    world.change_within("60m", "pool scale control-plane 3", 0);
    world.expect_pool_on("control-plane", &["cp1", "spare1", "spare2"]);
    world.expect_members("cp1", &["control-plane-01", "control-plane-02", "etcd1"]);
    expect_listed(world, &["cp1", "spare1", "spare2"], &THREE);
    world.expect_healthy();
    world.expect_settled();
}

fn stale_certificates_of_the_etcd_service_are_reissued(world: &World) {
    let foreign = "cd /etc/ssl/etcd/ssl; openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=old \
        -keyout member-control-plane-02-key.pem -out member-control-plane-02.pem; systemctl stop etcd";
    world.shell("spare2", foreign);
    let causes = ["etcd-stopped", "stale-certificate"];
    world.rejoin("control-plane-02", &causes, &["reissue-certificates", "start-services"]);
    world.expect_healthy();
}

fn the_first_host_is_wiped_and_rejoined(world: &World) {
    let authority =
        || world.shell("cp1", "cat /etc/kubernetes/ssl/ca.crt /etc/ssl/etcd/ssl/ca.pem");
    let before = authority();
    world.lab.wipe("cp1").unwrap();
    let causes = ["host-key-changed", "leftover-node", "stale-etcd-member", "wiped-host"];
    world.rejoin(
        &format!("cp1 --host-key {}", world.fingerprint("cp1")),
        &causes,
        &["trust-key", "rebuild"],
    );
    assert_eq!(authority(), before);
    world.expect_members("cp1", &["control-plane-01", "control-plane-02", "cp1"]);
    let order = json!(["control-plane-01", "control-plane-02", "cp1"]);
    assert_eq!(inventory(world)["pool_control_plane"]["hosts"], order);
    expect_listed(world, &["cp1", "spare1", "spare2"], &THREE);
    world.expect_healthy();
    world.expect_settled();
}

/// It is first in the inventory by now.
fn a_control_plane_host_is_removed(world: &World) {
    world.change_within("30m", "node remove control-plane-01 --allow-even", 0);
    world.expect_members("cp1", &["control-plane-02", "cp1"]);
    expect_listed(world, &["cp1", "spare2"], &[THREE[0], THREE[2]]);
    world.expect_free("spare1");
    world.expect_healthy();
    world.expect_settled();
}

fn an_etcd_pool_adds_a_member_on_a_host_of_its_own(world: &World) {
    world.change_within("60m", "pool create etcd --role etcd --size 1", 0);
    let node = &world.expect_pool_on("etcd", &["spare1"])["etcd-01"];
    assert_eq!(taints(node), ["node-role.kubernetes.io/etcd=:NoSchedule"]);
    world.expect_members("cp1", &["control-plane-02", "cp1", "etcd-01"]);
    world.shell("cp1", "grep -q 10.77.0.31:2379 /etc/kubernetes/manifests/kube-apiserver.yaml");
    world.shell("spare1", "test ! -e /etc/kubernetes/manifests/kube-apiserver.yaml");
    world.expect_healthy();
    world.expect_settled();
}
