//! Replicated storage, as Longhorn keeps it.

use std::ops::Deref;
use std::time::Duration;

use serde_json::json;

use super::stage::*;
use crate::support::drain::*;
use crate::support::longhorn::{Longhorn, Pace};
use crate::support::objects::name;
use crate::support::{Sandbox, names, wait_until};

const BRISK: Pace =
    Pace { rebuild: Duration::from_secs(1), replenish_after: Duration::from_secs(1) };
const STALLED: Pace = Pace { rebuild: Duration::MAX, ..BRISK };
const RECORDS: &str = "nodes.longhorn.io -n longhorn-system";

#[test]
fn longhorn_keeps_its_copies_through_rolls_and_scale_downs() {
    Sandbox::up().play(&[
        a_pool_is_rolled_both_ways_with_no_flag,
        a_roll_is_killed_while_replicas_move,
        a_scale_down_by_two_goes_one_at_a_time,
        copies_on_every_node_are_rolled_in_place,
        a_failed_replica_does_not_stall_blue,
    ]);
}

#[test]
fn longhorn_holds_back_what_would_lose_data() {
    Sandbox::up_with("--node-grace 8s").play(&[
        a_degraded_volume_holds_the_next_node,
        uncordon_and_rollback_undo_an_eviction,
        a_last_copy_blocks_by_name,
        a_last_copy_on_a_dead_or_deleted_node_blocks_too,
    ]);
}

/// A pool that Longhorn runs on. Its nodes are given by number.
struct Store<'a> {
    sandbox: &'a Sandbox,
    pool: &'a str,
    longhorn: Longhorn,
    volumes: Vec<&'a str>,
}

impl Deref for Store<'_> {
    type Target = Longhorn;

    fn deref(&self) -> &Longhorn {
        &self.longhorn
    }
}

impl<'a> Store<'a> {
    /// With the real CRDs where there is a corpus, so that a wrong field shows.
    fn new(sandbox: &'a Sandbox, pool: &'a str, size: u32) -> Self {
        sandbox.ok(&format!("pool create {pool} --size {size} --yes"));
        let crds = poolkeeper_lab::corpus().map(|corpus| corpus.join("addons/longhorn-crds.yaml"));
        let longhorn = match crds.map(|path| std::fs::read_to_string(path).unwrap()) {
            Some(real) => Longhorn::start_with(sandbox, &[pool], &real),
            None => Longhorn::start(sandbox, &[pool]),
        };
        longhorn.set_pace(BRISK);
        Self { sandbox, pool, longhorn, volumes: Vec::new() }
    }

    fn idle(&mut self, volume: &'a str, nodes: &[u32]) {
        let nodes: Vec<_> = nodes.iter().map(|node| format!("{}-{node:02}", self.pool)).collect();
        self.add_volume(volume, &nodes.iter().map(String::as_str).collect::<Vec<_>>());
        self.volumes.push(volume);
    }

    /// A pod uses the volume, from this node or from any of the pool.
    fn used(&mut self, volume: &'a str, nodes: &[u32], from_node: Option<&str>) {
        self.idle(volume, nodes);
        let mut pod = template(volume, self.pool);
        pod["spec"]["volumes"] =
            json!([{"name": "data", "persistentVolumeClaim": {"claimName": volume}}]);
        if let Some(node) = from_node {
            pod["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": node});
        }
        create(self.sandbox, &[deployment(1, pod)]);
        wait_until(&format!("{volume} is attached"), || self.robustness(volume) == "healthy");
    }

    /// The nodes that are closed to replicas, or asked to give theirs up.
    fn closed(&self) -> Vec<String> {
        let records = self.sandbox.list(RECORDS);
        names(records.iter().filter(|record| {
            record["spec"]["allowScheduling"] != true || record["spec"]["evictionRequested"] == true
        }))
    }

    /// No volume was ever short of a copy, and Longhorn knows just the nodes that there are.
    #[track_caller]
    fn assert_whole(&self) {
        self.catch_up();
        for volume in &self.volumes {
            assert_eq!(self.fewest_copies(volume), 2, "the fewest copies of {volume}");
        }
        assert_eq!(names(&self.sandbox.list(RECORDS)), self.sandbox.machines_of(self.pool));
        assert_eq!(self.closed(), [""; 0]);
    }

    fn clear(self) {
        self.sandbox.kubectl("delete deployments,pods --all");
        self.volumes.iter().for_each(|volume| self.delete_volume(volume));
        self.sandbox.ok(&format!("pool delete {} --yes", self.pool));
        self.catch_up();
        assert_eq!(names(&self.sandbox.list(RECORDS)), [""; 0]);
    }
}

fn three_volumes<'a>(sandbox: &'a Sandbox, pool: &'a str) -> Store<'a> {
    let mut store = Store::new(sandbox, pool, 3);
    store.used("orders", &[1, 2], None);
    store.used("photos", &[2, 3], None);
    store.idle("archive", &[1, 3]);
    store
}

fn a_pool_is_rolled_both_ways_with_no_flag(sandbox: &Sandbox) {
    let store = three_volumes(sandbox, "store");
    let plan = sandbox.ok("node remove store-01 --dry-run").says("(volume-copies)");
    plan.says("orders").says("archive").never_says("photos");

    sandbox.ok("pool roll store --image a --yes");
    assert_eq!(sandbox.machines_of("store"), ["store-04", "store-05", "store-06"]);
    store.assert_whole();

    sandbox.ok("pool roll store --image b --max-surge 0 --yes");
    assert!(
        sandbox
            .machines()
            .iter()
            .all(|machine| machine["pool"] != "store" || machine["image"] == "b")
    );
    store.assert_whole();
    assert_eq!(store.take_most_evicting(), 1);
    store.clear();
}

fn a_roll_is_killed_while_replicas_move(sandbox: &Sandbox) {
    let store = three_volumes(sandbox, "hit");
    store.set_pace(STALLED);
    let rolling = sandbox.spawn("pool roll hit --image next --max-surge 1 --yes");
    wait_until("a replica is being moved", || store.take_most_evicting() == 1);
    rolling.kill();

    store.set_pace(BRISK);
    let mut rolling = sandbox.spawn("apply --yes");
    let is_gone = |node: &str| sandbox.list("nodes").iter().all(|found| name(found) != node);
    let first = store.closed().remove(0);
    wait_until("the first node has gone", || is_gone(&first) || rolling.has_ended());
    rolling.kill();

    sandbox.ok("apply --yes");
    assert!(
        sandbox
            .machines()
            .iter()
            .all(|machine| machine["pool"] != "hit" || machine["image"] == "next")
    );
    store.assert_whole();
    store.clear();
}

fn a_scale_down_by_two_goes_one_at_a_time(sandbox: &Sandbox) {
    let mut store = Store::new(sandbox, "less", 4);
    store.used("both", &[3, 4], None);
    store.idle("one", &[1, 4]);
    sandbox.ok("pool scale less 2 --remove less-03,less-04 --yes");
    store.assert_whole();
    assert_eq!(store.take_most_evicting(), 1);
    assert_eq!(store.copies("both"), ["less-01", "less-02"]);

    // The second copies now have nowhere to go, and are left behind.
    sandbox.ok("node remove less-02 --yes");
    store.catch_up();
    assert_eq!([store.copies("both"), store.copies("one")], [["less-01"]; 2]);
    store.clear();
}

/// Each node leaves its copies behind, and the idle volume is then short of one.
fn copies_on_every_node_are_rolled_in_place(sandbox: &Sandbox) {
    let mut store = Store::new(sandbox, "full", 2);
    store.used("busy", &[1, 2], None);
    store.idle("quiet", &[1, 2]);
    sandbox.ok("pool roll full --image next --max-surge 0 --yes");
    assert_eq!(sandbox.machines_of("full"), ["full-03", "full-04"]);
    wait_until("it has healed", || store.copies("busy") == ["full-03", "full-04"]);
    assert_eq!((store.lost(), store.copies("quiet")), (vec![], vec!["full-03".to_owned()]));
    store.clear();
}

/// Its node keeps its budget until a good copy is on a node that is not cordoned.
fn a_failed_replica_does_not_stall_blue(sandbox: &Sandbox) {
    let mut store = Store::new(sandbox, "scar", 2);
    store.used("moved", &[1, 2], None);
    sandbox.ok("pool scale scar 3 --yes");
    // Longhorn builds on the first node that it may.
    let set_open = |is_open: bool| {
        let patch = json!({"spec": {"allowScheduling": is_open}});
        sandbox.kubectl(&format!("patch {RECORDS} scar-01 --type merge -p {patch}"));
        store.catch_up();
    };
    set_open(false);
    store.fail_replica("moved", "scar-01");
    wait_until("it has healed", || store.copies("moved") == ["scar-02", "scar-03"]);
    set_open(true);

    sandbox.ok("pool roll scar --image next --yes");
    store.catch_up();
    assert_eq!(store.copies("moved"), ["scar-04", "scar-05"]);
    store.clear();
}

fn a_degraded_volume_holds_the_next_node(sandbox: &Sandbox) {
    let mut store = Store::new(sandbox, "weak", 4);
    store.used("sick", &[1, 2], Some("weak-01"));
    store.idle("well", &[1, 4]);
    store.set_pace(STALLED);
    store.fail_replica("sick", "weak-02");
    assert_eq!(store.robustness("sick"), "degraded");

    let mut removing = sandbox.spawn(&format!("node remove weak-04 --yes {OTHER_FLAGS}"));
    removing.wait_for("waiting for storage to heal: sick");
    store.catch_up();
    assert_eq!((store.closed(), sandbox.machines_of("weak").len()), (vec![], 4));
    store.set_pace(BRISK);
    removing.wait().exits(0);

    // A detached volume is never rebuilt.
    store.idle("stuck", &[1, 3]);
    store.fail_replica("stuck", "weak-03");
    set_drain_timeout(sandbox, "weak", Some("2s"));
    let held = sandbox.run(&format!("node remove weak-02 --yes {OTHER_FLAGS} -o json")).exits(3);
    assert_eq!(holdups(&held), ["storage-unhealthy stuck"]);
    set_drain_timeout(sandbox, "weak", None);
    store.delete_volume("stuck");

    // The replica that failed is still there, and no eviction clears it.
    sandbox.ok("apply --yes");
    store.catch_up();
    assert_eq!([store.copies("sick"), store.copies("well")], [["weak-01", "weak-03"]; 2]);
    store.clear();
}

fn uncordon_and_rollback_undo_an_eviction(sandbox: &Sandbox) {
    let mut store = Store::new(sandbox, "undo", 3);
    store.used("kept", &[1, 2], None);
    store.set_pace(STALLED);
    let ways = [
        ("node remove undo-01", "node uncordon undo-01"),
        ("pool roll undo --image next", "pool rollback undo"),
    ];
    for (change, undo) in ways {
        let changing = sandbox.spawn(&format!("{change} --yes"));
        wait_until("a replica is being moved", || store.take_most_evicting() == 1);
        changing.kill();
        sandbox.ok(&format!("{undo} --yes"));
        store.assert_whole();
        store.take_most_evicting();
        assert_eq!(store.copies("kept"), ["undo-01", "undo-02"]);
    }
    store.clear();
}

#[track_caller]
fn assert_blocked_by(sandbox: &Sandbox, line: &str, volumes: &[&str]) {
    let refused = sandbox.run(&format!("{line} --yes {OTHER_FLAGS} -o json")).exits(3);
    let expected: Vec<_> = volumes.iter().map(|name| format!("pinned-volume {name}")).collect();
    let mut named = holdups(&refused);
    named.dedup();
    assert_eq!(named, expected, "{refused}");
}

fn a_last_copy_blocks_by_name(sandbox: &Sandbox) {
    let mut store = Store::new(sandbox, "last", 2);
    store.idle("lone", &[2]);
    store.idle("pair", &[1, 2]);
    assert_blocked_by(sandbox, "pool scale last 0", &["lone", "pair"]);

    // A last copy that has somewhere to go is moved.
    sandbox.ok("node remove last-02 --yes");
    assert_blocked_by(sandbox, "node remove last-01", &["lone", "pair"]);
    store.catch_up();
    assert_eq!((store.lost(), store.copies("lone")), (vec![], vec!["last-01".to_owned()]));

    sandbox.ok("node remove last-01 --yes --delete-local-volumes");
    store.catch_up();
    assert_eq!(store.lost(), ["lone", "pair"]);
    store.clear();
}

fn a_last_copy_on_a_dead_or_deleted_node_blocks_too(sandbox: &Sandbox) {
    let mut store = Store::new(sandbox, "dead", 2);
    store.idle("asleep", &[2]);
    store.used("faulted", &[2], Some("dead-01"));
    store.idle("pair", &[1, 2]);
    sandbox.harm("dead-02", "power-off");
    wait_until("the node is dead", || !is_serving(&sandbox.get("node dead-02")));
    store.catch_up();
    // Longhorn now calls one's replica failed and the other's good. Each is the only data there is.
    assert_eq!((store.robustness("faulted"), store.robustness("asleep")), ("faulted", "unknown"));
    assert_blocked_by(sandbox, "node remove dead-02", &["asleep", "faulted"]);
    // Nor does a copy on a dead node make another one spare.
    assert_blocked_by(sandbox, "node remove dead-01", &["pair"]);

    sandbox.kubectl("delete node dead-02");
    assert_blocked_by(sandbox, "node remove dead-02", &["asleep", "faulted"]);
    store.catch_up();
    assert_eq!(store.lost(), [""; 0]);

    sandbox.ok("node remove dead-02 --yes --delete-local-volumes");
    store.catch_up();
    assert_eq!(store.lost(), ["asleep", "faulted"]);
    store.clear();
}
