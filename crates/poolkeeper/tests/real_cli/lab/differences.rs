//! Kubelet settings, scripts, listed hosts and moves, with real kubelets.

use std::fs;
use std::path::Path;

use poolkeeper_lab::{Lab, Options};
use serde_json::{Value, json};

use super::pools::serving;
use super::watch::Watch;
use super::world::{World, expect_words, until};

const SECRET: &str = "correct-horse";
/// odd-02 stands for a host whose disk is broken.
const BEFORE_JOIN: &str = r#"#!/bin/bash
[[ $POOLKEEPER_NODE != odd-02 ]] || { echo "no disk to format"; exit 3; }
echo "$POOLKEEPER_ZONE, kubelet $(systemctl is-active kubelet)" >>/srv/prepared
echo "registered with $LICENCE"
"#;

/// Each scenario starts where the one before ended.
#[test]
fn pools_of_real_nodes_differ() {
    let folder = tempfile::tempdir().unwrap();
    let world = World { lab: Lab::up(folder.path(), &Options::default()).unwrap() };
    world.lab.import(Path::new(env!("CARGO_BIN_EXE_poolkeeper"))).unwrap();
    extend_site(&world);
    in_order!(world:
        new_nodes_get_their_zones_their_script_and_their_settings,
        other_settings_reach_them_in_place_with_the_budget_held,
        a_later_edit_by_hand_still_reaches_the_kubelet,
        a_roll_is_blocked_by_a_zone_that_has_no_free_host,
        settings_that_were_taken_off_by_hand_come_back,
        a_rebuilt_node_has_its_settings_again,
        settings_that_stop_a_kubelet_are_undone_on_the_first_node,
        an_imported_worker_moves_in_and_out_as_the_same_node,
        a_script_that_fails_stops_its_node_alone,
        a_host_that_was_released_and_imported_again_is_free_once_it_has_left,
        a_host_that_lost_its_record_is_adopted_and_freed,
    );
}

fn extend_site(world: &World) {
    let write = |name: &str, text: &str| fs::write(world.lab.dir().join(name), text).unwrap();
    write("prepare.sh", &BEFORE_JOIN.replace('\n', "\r\n"));
    write("wipe.sh", "systemctl is-active kubelet >/srv/wiped; true");
    write("dns.sh", "echo $POOLKEEPER_EVENT $POOLKEEPER_NODE $POOLKEEPER_ADDRESS >>dns.log");
    let mut site: Value =
        serde_saphyr::from_str(&fs::read_to_string(world.lab.site()).unwrap()).unwrap();
    site["scripts"] = json!({
        "disk": {"beforeJoin": "prepare.sh", "afterLeave": "wipe.sh", "secretEnv": ["LICENCE"]},
        "dns": {"nodeAdded": "dns.sh", "nodeRemoved": "dns.sh"},
    });
    let provider = site["providers"].as_object_mut().unwrap().values_mut().next().unwrap();
    for (at, host) in provider["static"]["hosts"].as_array_mut().unwrap().iter_mut().enumerate() {
        host["zone"] = ["east", "east", "west", "east"][at].into();
        host["labels"] = json!({"example.com/slot": at.to_string()});
    }
    fs::write(world.lab.site(), site.to_string()).unwrap();
}

#[track_caller]
fn change(world: &World, line: &str, status: i32) -> String {
    let output = world
        .command(line)
        .args(["--yes", "--timeout=10m"])
        .env("LICENCE", SECRET)
        .output()
        .unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    eprintln!("$ poolkeeper {line}\n{said}");
    assert!(output.status.code() == Some(status) && !said.contains(SECRET), "poolkeeper {line}");
    said
}

fn most_pods(world: &World, pool: &str) -> Vec<Value> {
    world
        .nodes_of(pool)
        .values()
        .map(|node| node["status"]["allocatable"]["pods"].clone())
        .collect()
}

fn kubelet_process(world: &World, host: &str) -> String {
    world.shell(host, "systemctl show --value --property=MainPID kubelet")
}

fn new_nodes_get_their_zones_their_script_and_their_settings(world: &World) {
    let create = "pool create web --size 2 --label tier=web --zones east,west --scripts disk,dns --kubelet maxPods=200";
    expect_words(
        &change(world, &format!("{create} --host spare9"), 2),
        &["has no host \"spare9\""],
    );
    let said = change(world, &format!("{create} --host spare2"), 0);
    change(world, "pool scale web 2 --host spare2", 0);
    expect_words(
        &change(world, "pool scale web 3 --host spare2", 2),
        &["the host of web-01 already"],
    );
    let elsewhere = change(world, "node replace web-02 --host spare1 --dry-run", 0);
    expect_words(&elsewhere, &["it is in zone west and spare1 is not"]);
    expect_words(&said, &["beforeJoin for web-01", "disk: registered with [redacted]"]);

    let nodes = world.expect_pool_on("web", &["spare2", "spare3"]);
    let labels = &nodes["web-02"]["metadata"]["labels"];
    assert_eq!(
        [&labels["topology.kubernetes.io/zone"], &labels["example.com/slot"]],
        ["west", "2"]
    );
    assert_eq!(most_pods(world, "web"), ["200", "200"]);
    assert_eq!(world.shell("spare2", "cat /srv/prepared"), "east, kubelet inactive");
    assert_eq!(world.shell("spare2", &format!("grep -rl {SECRET} /var/lib/poolkeeper; true")), "");
    let told = fs::read_to_string(world.lab.dir().join("dns.log")).unwrap();
    expect_words(
        &told,
        &[&format!("nodeAdded web-01 {}", world.lab.host("spare2").unwrap().address())],
    );
    world.expect_settled();
}

fn other_settings_reach_them_in_place_with_the_budget_held(world: &World) {
    world.create(include_str!("shop.yaml"));
    let mut watch = Watch::start(world, "pods --selector=app=shop");
    let first = watch.until("four pods", |pods| serving(pods).count() == 4).pop().unwrap();

    let settings = "--kubelet maxPods=150 --kubelet systemReserved.cpu=300m --kubelet evictionHard.memory.available=5% \
        --kubelet topologyManagerPolicy=single-numa-node --kubelet topologyManagerScope=pod \
        --kubelet topologyManagerPolicyOptions.prefer-closest-numa-nodes=true --kubelet imageGCHighThresholdPercent=95";
    change(world, &format!("pool update web {settings}"), 0);

    let all_new = |pods: &super::watch::State| {
        serving(pods).count() == 4 && pods.keys().all(|pod| !first.contains_key(pod))
    };
    let states = watch.until("all pods replaced", all_new);
    assert_eq!(states.iter().map(|pods| serving(pods).count()).min(), Some(3));
    assert_eq!(most_pods(world, "web"), ["150", "150"]);
    world.expect_pool_on("web", &["spare2", "spare3"]);
    let running = world.kubelet_settings("web-01");
    let fields = [
        "topologyManagerPolicy",
        "topologyManagerScope",
        "topologyManagerPolicyOptions",
        "imageGCHighThresholdPercent",
    ];
    assert_eq!(
        json!(fields.map(|field| &running[field])),
        json!(["single-numa-node", "pod", {"prefer-closest-numa-nodes": "true"}, 95])
    );
    let thresholds = &running["evictionHard"];
    assert_eq!([&thresholds["imagefs.available"], &thresholds["memory.available"]], ["0%", "5%"]);
    world.kubectl("delete deployment,poddisruptionbudget shop");
}

fn a_later_edit_by_hand_still_reaches_the_kubelet(world: &World) {
    world.shell(
        "spare2",
        r#"echo 'systemReserved: {cpu: 100m, memory: "200Mi"}' >>/var/lib/kubelet/config.yaml
        unit=$(systemctl show --value --property=DropInPaths kubelet | cut -d ' ' -f 1)
        sed -i 's/ --config=/ --max-open-files=4321&/' "$unit"
        systemctl daemon-reload && systemctl restart kubelet"#,
    );
    until("the kubelet answer", || {
        let mut ask = world.lab.kubectl();
        ask.args(["get", "--raw", "/api/v1/nodes/web-01/proxy/configz"])
            .output()
            .unwrap()
            .status
            .success()
    });
    let running = world.kubelet_settings("web-01");
    assert_eq!(running["systemReserved"], json!({"cpu": "300m", "memory": "200Mi"}));
    assert_eq!([&running["maxOpenFiles"], &running["maxPods"]], [4321, 150]);
}

/// The free hosts are both in the east.
fn a_roll_is_blocked_by_a_zone_that_has_no_free_host(world: &World) {
    let said = change(world, "pool roll web --image newer --strategy surge", 3);
    let said = said.split_whitespace().collect::<Vec<_>>().join(" ");
    expect_words(&said, &["1 host in zone west", "Nothing was changed"]);
}

fn settings_that_were_taken_off_by_hand_come_back(world: &World) {
    let in_units = |line: &str| {
        let line = format!(
            "cd /etc/systemd/system/kubelet.service.d && {line} && systemctl daemon-reload"
        );
        world.shell("spare3", &line);
    };
    let take_off = || {
        in_units("rm zz-poolkeeper.*");
        world.shell("spare3", "systemctl restart kubelet");
        until("the Node show it", || most_pods(world, "web") == ["150", "110"]);
    };
    take_off();
    in_units("cp 10-kubeadm.conf zzz.conf");
    let said = change(world, "apply", 1);
    expect_words(&said, &["zzz.conf sets the kubelet's command"]);
    assert!(!said.contains("cordoned"));
    in_units("rm zzz.conf");
    expect_words(&change(world, "apply", 0), &["web-02  done: give the kubelet"]);
    assert_eq!(most_pods(world, "web"), ["150", "150"]);

    change(world, "node drain web-02", 0);
    take_off();
    change(world, "node uncordon web-02", 0);
    assert_eq!(most_pods(world, "web"), ["150", "150"]);
    world.expect_settled();
}

fn a_rebuilt_node_has_its_settings_again(world: &World) {
    let uid = || world.get("nodes")["web-02"]["metadata"]["uid"].clone();
    let before = uid();
    change(world, "node rejoin web-02 --rebuild", 0);
    assert_ne!(uid(), before);
    assert_eq!(most_pods(world, "web"), ["150", "150"]);
    assert_eq!(world.kubelet_settings("web-02")["topologyManagerScope"], "pod");
}

fn settings_that_stop_a_kubelet_are_undone_on_the_first_node(world: &World) {
    let second = kubelet_process(world, "spare3");
    let said = change(world, "pool update web --kubelet kubeReserved.memory=64Ti", 1);
    expect_words(&said, &["does not stay up", "has its old ones back"]);
    assert_eq!(kubelet_process(world, "spare3"), second);
    assert_eq!(most_pods(world, "web"), ["150", "150"]);
    world.expect_pool_on("web", &["spare2", "spare3"]);

    let said = change(world, "pool update web --kubelet kubeReserved-", 0);
    assert!(!said.contains("drain"), "{said}");
    world.expect_settled();
}

fn an_imported_worker_moves_in_and_out_as_the_same_node(world: &World) {
    let uid = || world.get("nodes")["worker1"]["metadata"]["uid"].clone();
    let before = uid();
    expect_words(&change(world, "node move worker1 --to web", 2), &["none of the pool's zones"]);
    change(world, "pool create dense --size 0 --kubelet maxPods=200", 0);
    change(world, "node move worker1 --to dense", 0);
    assert_eq!((most_pods(world, "dense"), uid()), (vec![json!("200")], before.clone()));
    world.expect_settled();

    change(world, "node move worker1 --to default-worker", 0);
    assert_eq!((most_pods(world, "default-worker"), uid()), (vec![json!("110")], before));
}

fn a_script_that_fails_stops_its_node_alone(world: &World) {
    let said = change(world, "pool create odd --size 2 --scripts disk", 3);
    expect_words(&said, &["the script disk ended with status 3 at beforeJoin (no disk to format)"]);
    world.expect_pool_on("odd", &["spare1"]);
    change(world, "node remove odd-02", 0);
}

fn a_host_that_was_released_and_imported_again_is_free_once_it_has_left(world: &World) {
    change(world, "pool release odd", 0);
    assert!(world.command("import --force").status().unwrap().success());
    change(world, "apply -f pools.yaml", 0);
    expect_words(&change(world, "node remove odd-01", 0), &["free its host static://spare1/"]);
    world.expect_free("spare1");
    world.expect_settled();
}

fn a_host_that_lost_its_record_is_adopted_and_freed(world: &World) {
    world.kubectl("delete machines.poolkeeper.dev web-01");
    change(world, "apply", 0);
    expect_words(&change(world, "node adopt web-01", 0), &["static://spare2/", "free that host"]);
    change(world, "pool update web --kubelet kubeReserved.memory=64Ti", 1);
    assert_eq!(most_pods(world, "web"), ["150", "150"]);
    let without_secret = world.change("pool delete web", 3);
    expect_words(&without_secret, &["the script disk needs $LICENCE"]);
    world.expect_pool_on("web", &["spare2", "spare3"]);
    change(world, "pool delete web", 0);
    for host in ["spare2", "spare3"] {
        world.expect_free(host);
        assert_eq!(
            world.shell(host, "cat /srv/wiped; systemctl cat kubelet | grep max-pods; true"),
            "inactive"
        );
    }
    expect_words(
        &fs::read_to_string(world.lab.dir().join("dns.log")).unwrap(),
        &["nodeRemoved web-02"],
    );
    world.expect_settled();
}
