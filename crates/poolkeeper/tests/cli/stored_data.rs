//! Data on a machine keeps it from being destroyed, however the data got there.

use serde_json::{Value, json};

use crate::support::drain::*;
use crate::support::{Sandbox, machines_to, wait_until};

const OTHER_FLAGS: &str = "--delete-emptydir-data --delete-bare-pods --ignore-budgets \
                           --allow-pending-pods --ignore-do-not-evict --interrupt-jobs";

#[test]
fn no_machine_goes_with_data_that_nobody_gave_up() {
    Sandbox::up().play(&[
        a_host_path_blocks_also_once_its_pod_has_been_drained,
        a_host_path_blocks_however_its_pod_has_left,
        a_daemon_sets_data_blocks_and_its_logs_and_sockets_do_not,
        a_retained_volume_outlives_its_claim_and_keeps_its_name,
        a_deleted_node_still_holds_its_volume,
        a_roll_does_not_wait_for_a_pod_whose_volume_was_given_up,
        a_pod_waits_for_its_own_node_with_no_flag,
    ]);
}

fn with_host_paths(mut template: Value, paths: &[&str]) -> Value {
    let named = || paths.iter().enumerate().map(|(at, path)| (format!("v{at}"), path));
    template["spec"]["volumes"] =
        named().map(|(name, path)| json!({"name": name, "hostPath": {"path": path}})).collect();
    template["spec"]["containers"][0]["volumeMounts"] =
        named().map(|(name, path)| json!({"name": name, "mountPath": path})).collect();
    template
}

#[track_caller]
fn blockers_of(sandbox: &Sandbox, command: &str) -> Vec<String> {
    holdups(&sandbox.run(&format!("{command} --yes -o json {OTHER_FLAGS}")).exits(3))
}

fn a_host_path_blocks_also_once_its_pod_has_been_drained(sandbox: &Sandbox) {
    sandbox.ok("pool create db --size 1 --yes");
    create(sandbox, &[deployment(1, with_host_paths(template("db", "db"), &["/var/lib/mydb"]))]);
    await_serving(sandbox, "db", 1);
    sandbox.ok("pool scale db 3 --yes");
    assert_eq!(blockers_of(sandbox, "node remove db-01"), ["pinned-volume default/db"]);

    sandbox.ok("node drain db-01 --yes").says("a replacement on another node starts without it");
    await_serving(sandbox, "db", 1);
    assert_eq!(blockers_of(sandbox, "node remove db-01"), ["pinned-volume default/db"]);
    decide(sandbox, "db-01", "Removed");
    let blocked = sandbox.run("pool scale db 2 --yes").exits(3);
    blocked.says("hostPath /var/lib/mydb on db-01").says("stays cordoned");
    assert_eq!(sandbox.machines_of("db").len(), 3);

    sandbox.kubectl("delete deployment db --cascade=foreground");
    sandbox.ok("pool delete db --yes");
}

fn a_host_path_blocks_however_its_pod_has_left(sandbox: &Sandbox) {
    let blockers =
        |node: &str| holdups(&sandbox.run(&format!("node remove {node} --dry-run -o json")));
    sandbox.ok("pool create left --size 1 --yes");
    create(sandbox, &[deployment(1, with_host_paths(template("moved", "left"), &["/data/a"]))]);
    await_serving(sandbox, "moved", 1);
    sandbox.ok("pool scale left 2 --yes");
    sandbox.kubectl("drain left-01 --ignore-daemonsets");
    await_serving(sandbox, "moved", 1);
    wait_until("the cordon has its taint", || {
        sandbox.get("node left-01")["spec"]["taints"].is_array()
    });
    assert_eq!(blockers("left-01"), ["pinned-volume default/moved"]);

    // Neither of these has a pod on its machine any more.
    sandbox.ok("pool scale left 4 --yes");
    sandbox.kubectl("delete deployment moved --cascade=foreground");
    let mut tied = with_host_paths(template("idle", "left"), &["/data/b"]);
    tied["spec"]["nodeSelector"]["kubernetes.io/hostname"] = "left-02".into();
    create(sandbox, &[deployment(0, tied)]);
    assert_eq!(blockers("left-02"), ["pinned-volume default/idle"]);
    sandbox.kubectl("delete node left-03");
    assert_eq!(blockers("left-03"), [""; 0]);
    create(
        sandbox,
        &[controller("DaemonSet", with_host_paths(template("each", "left"), &["/data/c"]))],
    );
    assert_eq!(blockers("left-03"), ["pinned-volume default/each"]);

    sandbox.kubectl("delete deployments,daemonsets --all --cascade=foreground");
    sandbox.ok("pool delete left --yes");
}

fn a_daemon_sets_data_blocks_and_its_logs_and_sockets_do_not(sandbox: &Sandbox) {
    sandbox.ok("pool create blobs --size 1 --yes");
    let agent = ["/var/log/pods", "/run/containerd/containerd.sock", "/dev", "/var/lib/kubelet"];
    let sets = [("agent", &agent[..]), ("minio", &["/data/minio"])];
    create(
        sandbox,
        &sets.map(|(app, paths)| {
            controller("DaemonSet", with_host_paths(template(app, "blobs"), paths))
        }),
    );
    sets.iter().for_each(|(app, _)| drop(await_serving(sandbox, app, 1)));

    assert_eq!(blockers_of(sandbox, "pool delete blobs"), ["pinned-volume default/minio"]);
    sandbox
        .ok("pool delete blobs --yes --delete-local-volumes")
        .says("hostPath /data/minio of DaemonSet");
    assert!(sandbox.machines_of("blobs").is_empty());
}

fn a_retained_volume_outlives_its_claim_and_keeps_its_name(sandbox: &Sandbox) {
    sandbox.ok("pool create kept --size 1 --yes");
    bind_volume(sandbox, "kept", local_to("kept-01"));
    sandbox.kubectl("delete pvc kept");
    wait_until("it is released", || sandbox.get("pv kept")["status"]["phase"] == "Released");
    assert_eq!(blockers_of(sandbox, "pool scale kept 0"), ["pinned-volume kept"]);
    sandbox.ok("pool scale kept 0 --yes --delete-local-volumes");

    let grown = sandbox.json("pool scale kept 1 --yes");
    assert_eq!(machines_to("create", &grown), ["kept-02"]);
    assert_eq!(sandbox.machines_of("kept"), ["kept-02"]);
    sandbox.kubectl("delete pv kept");
    assert_eq!(machines_to("create", &sandbox.json("pool scale kept 2 --dry-run")), ["kept-01"]);
}

fn a_deleted_node_still_holds_its_volume(sandbox: &Sandbox) {
    sandbox.ok("pool create lost --size 2 --yes");
    bind_volume(sandbox, "lost", local_to("lost-01"));
    sandbox.kubectl("delete node lost-01");
    assert_eq!(blockers_of(sandbox, "pool scale lost 1"), ["pinned-volume default/lost"]);
    assert_eq!(blockers_of(sandbox, "node replace lost-01"), ["pinned-volume default/lost"]);
    decide(sandbox, "lost-01", "Removed");
    assert_eq!(blockers_of(sandbox, "pool scale lost 1"), ["pinned-volume default/lost"]);
    assert_eq!(sandbox.machines_of("lost"), ["lost-01", "lost-02"]);

    sandbox.ok("apply --yes --delete-local-volumes");
    assert_eq!(sandbox.machines_of("lost"), ["lost-02"]);
}

/// A StatefulSet of one, whose volume is on the pool's first node.
fn store_on_first_node(sandbox: &Sandbox, pool: &str) {
    bind_volume(sandbox, pool, local_to(&format!("{pool}-01")));
    let mut pod = template(pool, pool);
    pod["spec"]["volumes"] =
        json!([{"name": "data", "persistentVolumeClaim": {"claimName": pool}}]);
    create(sandbox, &[controller("StatefulSet", pod)]);
    await_serving(sandbox, pool, 1);
}

fn a_roll_does_not_wait_for_a_pod_whose_volume_was_given_up(sandbox: &Sandbox) {
    apply_pool(sandbox, "search", "size: 2, rollout: {healthTimeout: 5s}").exits(0);
    store_on_first_node(sandbox, "search");
    let rolled =
        sandbox.ok("pool roll search --image next --max-surge 1 --yes --delete-local-volumes");
    rolled.says("keeps its pods Pending").says("kubectl -n default delete pvc search");
    assert_eq!(sandbox.machines_of("search"), ["search-03", "search-04"]);
    assert_eq!(sandbox.get("pod search-0")["status"]["phase"], "Pending");
}

fn a_pod_waits_for_its_own_node_with_no_flag(sandbox: &Sandbox) {
    sandbox.ok("pool create home --size 2 --yes");
    store_on_first_node(sandbox, "home");
    let mut tied = template("tied", "home");
    tied["spec"]["nodeSelector"]["kubernetes.io/hostname"] = "home-01".into();
    create(sandbox, &[deployment(1, tied)]);
    await_serving(sandbox, "tied", 1);

    sandbox.ok("node drain home-01 --yes").says("waits as Pending until that is back");
    assert!(pods_on(sandbox, "home-01").is_empty());
    sandbox.ok("node uncordon home-01 --yes");
    ["home", "tied"].iter().for_each(|app| drop(await_serving(sandbox, app, 1)));
    let removal = sandbox.run("node remove home-01 --dry-run --delete-local-volumes").exits(3);
    removal.says("blocker (will-not-fit) default/tied-");
}
