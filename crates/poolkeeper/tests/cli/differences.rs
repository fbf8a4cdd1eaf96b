//! Pools that differ in zones, kubelet settings, scripts and schedules, and nodes that move between them.

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::support::drain::{
    apply_pool, asking, await_healthy, await_serving, bind_volume, budget, create, deployment,
    is_cordoned, template,
};
use crate::support::objects::text;
use crate::support::server::{Server, await_event};
use crate::support::{Running, Sandbox, wait_until};

const ZONE: &str = "topology.kubernetes.io/zone";

#[test]
fn pools_differ_and_nodes_move() {
    let sandbox = Sandbox::up();
    sandbox
        .write("dns.sh", "echo $POOLKEEPER_EVENT $POOLKEEPER_NODE $POOLKEEPER_ZONE >>dns.log\r\n");
    let scripts = "scripts:\n  dns: {nodeAdded: dns.sh, nodeRemoved: dns.sh, timeout: 2s}\n";
    sandbox.write("poolkeeper.yaml", &(sandbox.read("poolkeeper.yaml") + scripts));
    sandbox.play(&[
        what_is_unknown_is_named_with_a_suggestion_and_nothing_is_written,
        a_zonal_volume_still_attaches_after_a_replacement,
        settings_are_changed_in_place_and_undone_where_they_fail,
        the_forecast_gives_a_node_its_new_room_once_it_is_back,
        a_node_that_is_not_proven_yet_takes_corrected_settings_at_once,
        a_node_moves_past_a_kill_and_only_to_a_pool_that_fits,
        scripts_hear_of_each_node_and_a_changed_one_is_shown,
        a_released_machine_is_adopted_and_destroyed,
        the_server_grows_the_zone_that_is_needed_and_keeps_a_schedule,
    ]);
}

fn of_nodes(sandbox: &Sandbox, pool: &str, read: impl Fn(&Value) -> &Value) -> Vec<String> {
    sandbox
        .list(&format!("nodes -l ng={pool}"))
        .iter()
        .map(|node| text(read(node)).to_owned())
        .collect()
}

fn zones(sandbox: &Sandbox, pool: &str) -> Vec<String> {
    of_nodes(sandbox, pool, |node| &node["metadata"]["labels"][ZONE]).into_iter().sorted().collect()
}

fn most_pods(sandbox: &Sandbox, pool: &str) -> Vec<String> {
    of_nodes(sandbox, pool, |node| &node["status"]["allocatable"]["pods"])
}

fn what_is_unknown_is_named_with_a_suggestion_and_nothing_is_written(sandbox: &Sandbox) {
    let before = sandbox.fingerprint();
    for (flags, words) in [
        ("--zones zone-a,zone_b", "did you mean \"zone-b\"?"),
        ("--scripts dsn", "has no script \"dsn\""),
        ("--kubelet maxpods=200", "did you mean \"maxPods\"?"),
        ("--kubelet systemReserved.memroy=1Gi", "did you mean \"memory\"?"),
        ("--kubelet maxPods", "maxPods=VALUE"),
        ("--kubelet cpuManagerPolicy=static", "needs a CPU set aside"),
        ("--schedule often", "is not a schedule"),
    ] {
        sandbox.run(&format!("pool create odd --size 1 {flags} --yes")).exits(2).says(words);
        sandbox.run(&format!("pool update default-worker {flags} --yes")).exits(2).says(words);
    }
    sandbox.run("pool scale default-worker 9 --host a --yes").exits(2).says("lists no hosts");
    apply_pool(sandbox, "odd", "size: 0, kubelet: {maxPod: 200}").exits(2).says("\"maxPods\"?");
    apply_pool(sandbox, "odd", "size: 0, zones: [zone-z]").exits(2).says("has no zone \"zone-z\"");
    assert_eq!(sandbox.fingerprint(), before);
}

fn a_zonal_volume_still_attaches_after_a_replacement(sandbox: &Sandbox) {
    sandbox.ok("pool create db --size 4 --zones zone-a,zone-b --yes").says("create in zone-b");
    sandbox.ok("pool scale db 2 --yes");
    assert_eq!(zones(sandbox, "db"), ["zone-a", "zone-b"]);
    let term = json!({"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["zone-b"]}]});
    let affinity = json!({"required": {"nodeSelectorTerms": [term]}});
    bind_volume(
        sandbox,
        "rows",
        json!({"nfs": {"server": "192.0.2.1", "path": "/"}, "nodeAffinity": affinity}),
    );
    let mut pod = template("rows", "db");
    pod["spec"]["volumes"] =
        json!([{"name": "rows", "persistentVolumeClaim": {"claimName": "rows"}}]);
    create(sandbox, &[deployment(1, pod)]);
    await_serving(sandbox, "rows", 1);

    let planned = sandbox.json("pool roll db --image next --strategy surge --dry-run");
    assert_eq!(planned["findings"], json!([]));
    sandbox.ok("pool roll db --image next --strategy surge --yes");
    assert_eq!(zones(sandbox, "db"), ["zone-a", "zone-b"]);
    let made = sandbox.machines().into_iter().filter(|machine| machine["pool"] == "db");
    assert_eq!(
        made.map(|machine| text(&machine["zone"]).to_owned()).sorted().collect_vec(),
        zones(sandbox, "db")
    );
    await_serving(sandbox, "rows", 1);
    sandbox.ok("pool update db --zones zone-a,zone-c --dry-run").says("unlisted-zone");
    sandbox.kubectl("delete deployment rows");
}

fn settings_are_changed_in_place_and_undone_where_they_fail(sandbox: &Sandbox) {
    sandbox.ok("pool create dense --size 1 --kubelet maxPods=200 --yes");
    sandbox.fault("--user-data");
    sandbox.ok("pool scale dense 2 --yes");
    sandbox.fault("");
    assert_eq!(most_pods(sandbox, "dense"), ["200", "200"]);
    create(sandbox, &[deployment(2, template("api", "dense")), budget("api", "api", 1)]);
    await_healthy(sandbox, "api", 2);

    let failed =
        sandbox.run("pool update dense --kubelet kubeReserved.cpu=999 --yes --allow-pending-pods");
    failed.exits(1).says("has its old ones back").never_says("dense-02  drained");
    assert!(!is_cordoned(sandbox, "dense-01"));
    sandbox
        .ok("pool update dense --kubelet kubeReserved- --kubelet maxPods=150 --yes")
        .says("give the kubelet maxPods=150");
    assert_eq!(most_pods(sandbox, "dense"), ["150", "150"]);
    sandbox.ok("pool update dense --kubelet maxPods- --yes");
    assert_eq!(most_pods(sandbox, "dense"), ["110", "110"]);
    sandbox.ok("plan --exit-code");
    sandbox.kubectl("delete deployment,pdb api");
}

fn the_forecast_gives_a_node_its_new_room_once_it_is_back(sandbox: &Sandbox) {
    let plan = |line: &str| sandbox.run(&format!("{line} --dry-run"));
    let reserve = |cpu: &str| format!("--kubelet systemReserved.cpu={cpu}");
    let serve = |app: &str, replicas, cpu| {
        create(sandbox, &[deployment(replicas, asking(template(app, "dense"), cpu))]);
        await_serving(sandbox, app, replicas as _);
    };
    serve("first", 1, "1500m");
    plan(&format!("pool update dense {}", reserve("400m"))).exits(0);
    plan(&format!("pool update dense {}", reserve("600m"))).exits(3).says("too little cpu");

    // Until its own turn, the other node has no room for the first one's pod.
    sandbox.ok(&format!("pool update dense {} --yes", reserve("400m")));
    sandbox.kubectl("delete deployment first --cascade=foreground");
    serve("pair", 2, "900m");
    plan("pool update dense --kubelet systemReserved-").exits(3).says("too little cpu");
    sandbox.kubectl("delete deployment pair");
}

fn a_node_that_is_not_proven_yet_takes_corrected_settings_at_once(sandbox: &Sandbox) {
    let create = "pool create sick --size 1 --yes --kubelet";
    sandbox
        .run(&format!("{create} systemReserved.memory=100Gi"))
        .exits(3)
        .says("reserve all of its flavor's");
    sandbox.fault("--missing-gpus");
    let failed = sandbox.run(&format!("{create} maxPods=9 --flavor gpu.xlarge --timeout 3s"));
    assert_ne!(failed.status, 0);
    let correcting = sandbox.spawn("pool update sick --kubelet maxPods- --yes");
    wait_until("it has none", || most_pods(sandbox, "sick") == ["110"]);
    correcting.kill().never_says("drain");
    sandbox.fault("");
    sandbox.ok("pool delete sick --yes");
}

fn a_node_moves_past_a_kill_and_only_to_a_pool_that_fits(sandbox: &Sandbox) {
    sandbox.ok("pool create from --size 2 --label old=yes --taint old=yes:NoSchedule --yes");
    sandbox.ok("pool create plain --size 0 --max 1 --label new=yes --yes");
    sandbox.ok("pool create tuned --size 0 --kubelet maxPods=200 --taint t=1:NoExecute --yes");
    sandbox.ok("pool create big --size 0 --flavor large --yes");
    let (before, machines) = (sandbox.get("node from-01"), sandbox.machines());

    sandbox
        .ok("node move from-01 --to plain --yes")
        .says("move from pool from")
        .never_says("drain");
    let moved = sandbox.get("node from-01");
    assert_eq!(moved["metadata"]["uid"], before["metadata"]["uid"]);
    let labels = &moved["metadata"]["labels"];
    assert_eq!(
        [&labels["old"], &labels["new"], &moved["spec"]["taints"]],
        [&Value::Null, &json!("yes"), &Value::Null]
    );
    sandbox.ok("node move from-01 --to plain --yes").says("Nothing to do");
    for (to, words) in [
        ("big", "the pool's is large"),
        ("plain", "beyond its maxSize"),
        ("control-plane", "control-plane"),
        ("tunde", "did you mean \"tuned\"?"),
    ] {
        sandbox.run(&format!("node move from-02 --to {to} --yes")).exits(2).says(words);
    }

    let mut moving = sandbox.spawn("node move from-02 --to tuned --yes");
    moving.wait_for("moved to pool tuned");
    moving.kill().says("taint-evicts");
    sandbox.ok("apply --yes");
    assert_eq!(most_pods(sandbox, "tuned"), ["200"]);
    let size = |pool| sandbox.json(&format!("pool show {pool}"))["size"].clone();
    assert_eq!(
        (["from", "plain", "tuned"].map(size), sandbox.machines()),
        ([0, 1, 1].map(Value::from), machines)
    );
}

fn scripts_hear_of_each_node_and_a_changed_one_is_shown(sandbox: &Sandbox) {
    sandbox
        .ok("pool create edge --size 1 --zones zone-c --scripts dns --yes")
        .says("nodeAdded for edge-01");
    let script = sandbox.read("dns.sh");
    sandbox.write("dns.sh", "echo the zone is locked\nsleep 60\n");
    let stopped = sandbox.run("pool scale edge 2 --yes").exits(3);
    stopped
        .says("the script dns has changed since it ran for edge-01")
        .says("was stopped at its timeout of 2s at nodeAdded (the zone is locked)");
    assert_eq!(sandbox.json("pool show edge")["ready"], 1);

    sandbox.write("dns.sh", &script);
    sandbox.ok("apply --pool edge --yes");
    sandbox.ok("node remove edge-01 --yes");
    let told =
        ["nodeAdded edge-01 zone-c", "nodeAdded edge-02 zone-c", "nodeRemoved edge-01 zone-c"];
    assert_eq!(sandbox.read("dns.log").lines().collect_vec(), told);
}

fn a_released_machine_is_adopted_and_destroyed(sandbox: &Sandbox) {
    sandbox.ok("pool create lent --size 1 --kubelet maxPods=200 --yes");
    sandbox.ok("pool release lent --yes");
    sandbox.ok("import --force");
    assert!(sandbox.read("pools.yaml").contains("maxPods: 200"), "{}", sandbox.read("pools.yaml"));
    let plain = "apiVersion: poolkeeper.dev/v1\nkind: NodePool\nmetadata: {name: back}\nspec: {importedNodes: [lent-01]}";
    sandbox.write("plain.yaml", plain);
    sandbox.ok("apply -f plain.yaml --dry-run").says("reset the kubelet's settings");
    let kept = apply_pool(sandbox, "back", "importedNodes: [lent-01], kubelet: {maxPods: 200}");
    kept.exits(0).never_says("drain");
    sandbox.ok("node adopt lent-01 --yes");
    sandbox.run("pool update back --kubelet kubeReserved.cpu=999 --yes").exits(1);
    assert_eq!(most_pods(sandbox, "back"), ["200"], "what it had before its import");
    sandbox.ok("pool delete back --yes");
    assert_eq!(sandbox.machines_of("lent"), [""; 0]);
}

fn run_with(sandbox: &Sandbox, line: &str, last: &str) {
    let mut command = sandbox.command(line);
    command.arg(last);
    Running::start(command).wait().exits(0);
}

fn the_server_grows_the_zone_that_is_needed_and_keeps_a_schedule(sandbox: &Sandbox) {
    let server = Server::start(sandbox);
    let pool = json!({
        "name": "auto", "size": 0, "maxSize": 4, "autoscale": true,
        "zones": ["zone-a", "zone-b", "zone-c"], "kubelet": {"maxPod": 8},
    });
    server.call("POST /api/v1/pools", pool).refuses(400, "maxPods");
    sandbox.ok("pool create auto --size 0 --max 4 --autoscale --zones zone-a,zone-b,zone-c --kubelet maxPods=8 --yes");
    let mut pod = template("local", "auto");
    pod["spec"]["nodeSelector"][ZONE] = "zone-c".into();
    create(sandbox, &[deployment(10, pod)]);
    await_serving(sandbox, "local", 10);
    assert_eq!(zones(sandbox, "auto"), ["zone-c", "zone-c"]);

    let began = (Timestamp::now() - SignedDuration::from_hours(1)).strftime("%H:%M");
    run_with(sandbox, "pool update auto --yes --schedule", &format!("4 daily {began} 3h"));
    await_event(sandbox, "auto", "ScaledUp", "for its schedule");
    server.await_size("auto", 4);
    assert_eq!(zones(sandbox, "auto"), ["zone-a", "zone-b", "zone-c", "zone-c"]);

    let over = json!([{"minSize": 4, "start": began.to_string(), "duration": "1m"}]);
    server
        .call("PATCH /api/v1/pools/auto", json!({"schedules": over, "scaleDownAfter": "1s"}))
        .is(202);
    server.await_size("auto", 2);

    sandbox.ok("pool create spare --size 0 --kubelet maxPods=8 --yes");
    let node = sandbox.machines_of("auto").remove(0);
    server.call(&format!("POST /api/v1/nodes/{node}/move"), json!({"to": "spare"})).is(202);
    server.await_size("spare", 1);

    // The server has the text that the script had when it started.
    let machines = sandbox.machines().len();
    sandbox.write("dns.sh", "true");
    sandbox.run("pool scale edge 2 --yes").exits(3).says("is not the one that the plan showed");
    assert_eq!(sandbox.machines().len(), machines);
}
