//! The `kubespray` joiner on this machine, editing the inventory in place.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::stage::{INVENTORY, Stage, expect_words, succeed};
use crate::lab::scripts;
use crate::lab::watch::Watch;
use crate::lab::world::{taints, until};

const CREATE: &str =
    "pool create etcd-x --size 2 --label tier=web --taint web=1:NoSchedule --scripts note";
const POOL: &str = "etcd-x";

fn listing(stage: &Stage) -> Value {
    let mut list = stage.venv.command("ansible-inventory");
    serde_json::from_str(&succeed(
        list.arg("--list").arg("-i").arg(stage.path("inventory/hosts.ini")),
    ))
    .unwrap()
}

pub fn the_plan_lists_each_run_and_changes_nothing(stage: &Stage) {
    let plan: Value =
        serde_json::from_str(&succeed(&mut stage.command(&format!("{CREATE} --dry-run -o json"))))
            .unwrap();
    let runs = plan["runs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|run| json!([run["playbook"], run["hosts"], run["reaches"]]));
    let expected = [
        json!(["playbooks/facts.yml", ["cp1"], []]),
        json!(["scale.yml", ["etcd-x-01", "etcd-x-02"], ["cp1"]]),
    ];
    assert_eq!(runs.collect::<Vec<_>>(), expected);
    assert_eq!(
        plan["edits"][1],
        "group_vars/pool_etcd_x.yml: set the variables of the pool etcd-x"
    );
    assert_eq!(stage.read("inventory/hosts.ini"), INVENTORY);
    assert!(!stage.path(".lab/state/poolkeeper").exists() && !stage.path("cache").exists());

    stage.write("inventory/hosts.ini", &format!("{INVENTORY}[oops\r\n"));
    expect_words(&stage.change(CREATE, 3), &["hosts.ini:16", "Nothing was changed"]);
    stage.write("inventory/hosts.ini", INVENTORY);
}

/// With flannel or Cilium, a worker's etcd certificates are signed on the first etcd host.
pub fn a_first_etcd_host_that_cannot_sign_yet_is_in_the_limit(stage: &Stage) {
    let limit = || {
        let plan = succeed(&mut stage.command(&format!("{CREATE} --dry-run -o json")));
        serde_json::from_str::<Value>(&plan).unwrap()["runs"][1]["hosts"].clone()
    };
    stage.write("inventory/group_vars/all.yml", "kube_network_plugin: flannel\n");
    assert_eq!(limit(), json!(["etcd-x-01", "etcd-x-02", "cp1"]));
    stage.shell("cp1", "mkdir -p /etc/ssl/etcd && touch /etc/ssl/etcd/openssl.conf");
    assert_eq!(limit(), json!(["etcd-x-01", "etcd-x-02"]));
    stage.shell("cp1", "rm -r /etc/ssl/etcd");
    std::fs::remove_file(stage.path("inventory/group_vars/all.yml")).unwrap();
}

pub fn a_pool_joins_beside_a_dead_worker_and_one_bad_host_fails_alone(stage: &Stage) {
    let mut nodes = Watch::start(stage, "nodes");
    nodes.until("the first Node", |_| true);
    stage.shell("spare2", "touch /run/locked");
    let said = stage.change(CREATE, 1);
    expect_words(&said, &["Install packages", "Could not get lock", "1 of 2 nodes ready"]);
    stage.shell("spare2", "rm /run/locked");
    stage.expect_pool_on(POOL, &["spare1"]);
    // The first run ended for both, with a clean recap for this one.
    assert_eq!((stage.plays_on("spare1"), stage.plays_on("spare2")), (2, 1));

    let states = nodes.until("the new Node", |nodes| nodes.contains_key("etcd-x-01"));
    let born = &states.last().unwrap()["etcd-x-01"];
    assert_eq!(taints(born), ["web=1:NoSchedule", "poolkeeper.dev/unproven=:NoSchedule"]);
    assert_eq!(born["metadata"]["labels"]["tier"], "web");
    expect_words(&stage.shell("spare1", "cat /var/lib/kubelet/kubeadm-flags.env"), &["--v=2"]);

    let listed = listing(stage);
    assert_eq!(listed["pool_etcd_x"]["hosts"], json!(["etcd-x-01", "etcd-x-02"]));
    assert_eq!(listed["kube-node"]["children"], json!(["pool_etcd_x"]));
    let vars = &listed["_meta"]["hostvars"]["etcd-x-01"];
    assert_eq!(
        (&vars["node_labels"]["tier"], &vars["node_taints"]),
        (&json!("web"), &json!(["web=1:NoSchedule"]))
    );
    assert_eq!(stage.tokens(), [""; 0]);
}

pub fn apply_reattaches_to_the_playbook_of_a_killed_command(stage: &Stage) {
    let mut apply = stage.run_to_gate("apply", "spare2");
    apply.kill().unwrap();
    apply.wait().unwrap();

    let log = stage.path("following");
    let mut follow = stage.command("run logs last --follow");
    let mut follow =
        follow.stdout(Stdio::null()).stderr(std::fs::File::create(&log).unwrap()).spawn().unwrap();
    until("`run logs` show the task", || stage.read("following").contains("Wait at the gate"));

    // The new engine sweeps old tokens as it starts, and the playbook has yet to use its own.
    let said = std::thread::scope(|scope| {
        let apply = scope.spawn(|| stage.change("apply", 0));
        until("`apply` reattach", || {
            succeed(&mut stage.command("run logs last")).contains("reattaching")
        });
        stage.shell("spare2", "rm /run/gate");
        apply.join().unwrap()
    });
    expect_words(&said, &["begun earlier"]);
    assert!(follow.wait().unwrap().success());
    expect_words(&stage.read("following"), &["etcd-x-02: its playbook has ended"]);
    assert_eq!((stage.plays_on("spare1"), stage.plays_on("spare2")), (0, 1));
    stage.expect_pool_on(POOL, &["spare1", "spare2"]);
    scripts::expect_came(stage, "spare2", "etcd-x-02");
    stage.expect_settled();

    let config: Value = serde_json::from_str(&stage.shell("spare2", "cat /run/join.json")).unwrap();
    let token = config["discovery"]["bootstrapToken"]["token"].as_str().unwrap();
    let found = Command::new("grep")
        .args(["-rlF", token])
        .arg(stage.path(".lab/state/poolkeeper"))
        .output()
        .unwrap();
    assert_eq!(found.status.code(), Some(1), "{found:?}");
    assert!(!said.contains(token) && !stage.kubectl("get runs,machines -o json").contains(token));
}

pub fn a_changed_label_follows_into_the_group(stage: &Stage) {
    let said = stage.change("pool update etcd-x --label tier=api --remove-taint web", 0);
    expect_words(&said, &["set the labels and taints of the group pool_etcd_x"]);
    let vars = &listing(stage)["_meta"]["hostvars"]["etcd-x-02"];
    assert_eq!((&vars["node_labels"]["tier"], &vars["node_taints"]), (&json!("api"), &json!([])));
}

pub fn a_node_that_moves_changes_its_group(stage: &Stage) {
    let before = stage.read("inventory/hosts.ini");
    stage.change("pool create other --size 0 --label tier=other", 0);
    stage.change("node move etcd-x-02 --to other", 0);
    let listed = listing(stage);
    assert_eq!(listed["pool_etcd_x"]["hosts"], json!(["etcd-x-01"]));
    assert_eq!(listed["pool_other"]["hosts"], json!(["etcd-x-02"]));
    assert_eq!(listed["kube-node"]["children"], json!(["pool_etcd_x", "pool_other"]));
    let vars = &listed["_meta"]["hostvars"]["etcd-x-02"];
    assert_eq!([&vars["node_labels"]["tier"], &vars["ansible_host"]], ["other", "10.77.0.32"]);

    stage.change("node move etcd-x-02 --to etcd-x", 0);
    stage.change("pool delete other", 0);
    assert_eq!(stage.read("inventory/hosts.ini"), before);
    assert!(!stage.path("inventory/group_vars/pool_other.yml").exists());
    assert_eq!(stage.plays_on("spare2"), 0);
}

pub fn a_checkout_that_is_behind_is_refused(stage: &Stage) {
    let current = stage.read("inventory/hosts.ini");
    stage.write("inventory/hosts.ini", INVENTORY);
    expect_words(
        &stage.change("pool scale etcd-x 3", 3),
        &["lacks etcd-x-01, etcd-x-02", "git pull"],
    );
    assert_eq!(stage.read("inventory/hosts.ini"), INVENTORY);
    stage.write("inventory/hosts.ini", &current);
}

pub fn removal_works_for_a_dead_host_too_and_restores_the_bytes(stage: &Stage) {
    stage.lab.power_off("spare2").unwrap();
    stage.change("pool delete etcd-x", 0);
    stage.expect_free("spare1");
    scripts::expect_came_and_went(stage, "spare1", "etcd-x-01");
    assert_eq!(stage.read("inventory/hosts.ini"), INVENTORY);
    assert!(!stage.path("inventory/group_vars/pool_etcd_x.yml").exists());
    stage.expect_settled();
}
