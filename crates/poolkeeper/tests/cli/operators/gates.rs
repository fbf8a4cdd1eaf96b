//! The site's own checks, between nodes and before blue is deleted.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::stage::*;
use crate::support::drain::*;
use crate::support::{Sandbox, wait_until};

const CHECK: &str = "#!/bin/sh\necho $POOLKEEPER_POOL $POOLKEEPER_NODE >> asked\ntest ! -e down\n";

/// A gate of each sort, in the site file until it is dropped.
struct Gates<'a> {
    sandbox: &'a Sandbox,
    site: String,
}

impl<'a> Gates<'a> {
    const ALL: [&'static str; 3] = ["ceph", "kafka", "shop"];

    fn open(sandbox: &'a Sandbox, pool: &str) -> Self {
        owner(sandbox, "ceph.rook.io/v1", "CephCluster", "gated");
        owner(sandbox, "kafka.strimzi.io/v1", "Kafka", "gated");
        sandbox.kubectl("label kafka gated team=a");
        sandbox.write("check.sh", CHECK);
        sandbox.write("asked", "");
        fs::set_permissions(sandbox.path("check.sh"), Permissions::from_mode(0o755)).unwrap();
        let ceph = json!({
            "apiVersion": "ceph.rook.io/v1",
            "kind": "CephCluster",
            "namespace": "default",
            "name": "gated",
        });
        let kafka =
            json!({"apiVersion": "kafka.strimzi.io/v1", "kind": "Kafka", "labels": {"team": "a"}});
        let mut gates = json!({
            "ceph": {"object": ceph, "field": "status.ceph.health", "equals": "HEALTH_OK"},
            "kafka": {"object": kafka, "condition": "Ready"},
            "shop": {"command": ["./check.sh"], "pools": [pool]},
            "elsewhere": {"command": ["false"], "pools": ["default-worker"]},
            "misspelt": {"command": ["false"], "pools": ["defualt-worker"]},
        });
        for gate in gates.as_object_mut().unwrap().values_mut() {
            (gate["timeout"], gate["steadyFor"]) = ("2s".into(), "0s".into());
        }
        let site = sandbox.read("poolkeeper.yaml");
        sandbox.write("poolkeeper.yaml", &format!("{site}\ngates: {gates}\n"));
        let gates = Self { sandbox, site };
        Self::ALL.iter().for_each(|gate| gates.set(gate, true));
        gates
    }

    fn set(&self, gate: &str, passes: bool) {
        let report = |kind: &str, status: Value| {
            let patch = json!({"status": status});
            let line = format!("patch {kind} gated --subresource status --type merge -p {patch}");
            self.sandbox.kubectl(&line);
        };
        let (health, ready) = if passes { ("HEALTH_OK", "True") } else { ("HEALTH_WARN", "False") };
        match gate {
            "ceph" => report("cephcluster", json!({"ceph": {"health": health}})),
            "kafka" => report("kafka", json!({"conditions": [{"type": "Ready", "status": ready}]})),
            _ if passes => drop(fs::remove_file(self.sandbox.path("down"))),
            _ => self.sandbox.write("down", ""),
        }
    }
}

impl Drop for Gates<'_> {
    fn drop(&mut self) {
        self.sandbox.write("poolkeeper.yaml", &self.site);
    }
}

pub fn gates_hold_a_roll_between_nodes(sandbox: &Sandbox) {
    sandbox.ok("pool create gated --size 2 --yes");
    let gates = Gates::open(sandbox, "gated");
    create(sandbox, &[deployment(2, spread("shop", "gated", &json!({})))]);
    let pods = await_serving(sandbox, "shop", 2);
    // Finalizers hold the first drain, so that the gates close just between the two.
    let set_finalizers = |finalizers: Value| {
        let patch = json!({"metadata": {"finalizers": finalizers}});
        sandbox.kubectl(&format!("patch pod {} --type merge -p {patch}", pods.join(" ")));
    };
    set_finalizers(json!(["example.org/hold"]));
    let rolling = sandbox.spawn("pool roll gated --image next --max-surge 1 --yes -o json");
    let left = || ["gated-01", "gated-02"].map(|node| pods_on(sandbox, node).len());
    wait_until("the first drain has begun", || left() != [1, 1]);
    let between = left();
    gates.set("ceph", false);
    set_finalizers(Value::Null);
    assert_eq!(holdups(&rolling.wait().exits(3)), ["gate-failed ceph"]);

    for (passing, failing) in [("ceph", "kafka"), ("kafka", "shop")] {
        gates.set(passing, true);
        gates.set(failing, false);
        let held = sandbox.run("apply --yes -o json").exits(3);
        assert_eq!(holdups(&held), [format!("gate-failed {failing}")]);
    }
    assert_eq!((between.iter().sum::<usize>(), left()), (1, between));

    gates.set("shop", true);
    sandbox.ok("apply --yes");
    assert_eq!(sandbox.machines_of("gated"), ["gated-03", "gated-04"]);
    let asked = sandbox.read("asked");
    assert!(asked.contains("gated gated-01\n") && asked.contains("gated gated-02\n"), "{asked}");
    drop(gates);
    clear(sandbox, "gated");
}

pub fn a_gate_keeps_blue(sandbox: &Sandbox) {
    sandbox.ok("pool create kept --size 1 --yes");
    let gates = Gates::open(sandbox, "kept");
    sandbox.run("doctor").says("misspelt: it holds no pool").never_says("elsewhere: it");
    let plan = "pool roll kept --image next --dry-run";
    sandbox.ok(plan).says("misspelt: it holds no pool").never_says("does not pass");
    gates.set("ceph", false);
    sandbox.ok(plan).says("ceph: it does not pass now").says("HEALTH_WARN");
    gates.set("ceph", true);
    fs::rename(sandbox.path("check.sh"), sandbox.path("moved.sh")).unwrap();
    sandbox.run(plan).exits(3).says("blocker (gate-failed) shop: its program is not there");
    fs::rename(sandbox.path("moved.sh"), sandbox.path("check.sh")).unwrap();
    assert_eq!(sandbox.read("asked"), "");
    sandbox
        .run("pool roll kept --image next --soak manual --yes")
        .exits(3)
        .says("awaiting-promotion");

    gates.set("shop", false);
    let held = sandbox.run("pool promote kept --yes -o json").exits(3);
    assert_eq!(holdups(&held), ["gate-failed shop"]);
    assert_eq!(sandbox.machines_of("kept"), ["kept-01", "kept-02"]);
    sandbox.get("node kept-01");

    gates.set("shop", true);
    sandbox.ok("apply --yes");
    assert_eq!(sandbox.machines_of("kept"), ["kept-02"]);
    drop(gates);
    clear(sandbox, "kept");
}
