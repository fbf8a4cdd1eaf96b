//! New control-plane hosts are like the first, whatever was done to that by hand.

use crate::world::{World, expect_words, until};

/// No host has it as its own.
pub const VIRTUAL_ADDRESS: &str = "10.77.0.10";
const KEYS: &str = "/etc/kubernetes/encryption/keys.yaml";

fn through(world: &World, address: &str, line: &str) -> Option<String> {
    let mut kubectl = world.lab.kubectl();
    kubectl.args([&format!("--server=https://{address}:6443"), "--request-timeout=5s"]);
    let output = kubectl.args(line.split(' ')).output().unwrap();
    output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
}

pub fn the_only_host_is_not_rebuilt(world: &World) {
    let records = || world.get("machines.poolkeeper.dev,runs.poolkeeper.dev");
    let before = records();
    let said = world.change("node rejoin cp1 --rebuild", 3);
    expect_words(&said, &["cp1 is the only control-plane host", "Nothing was changed"]);
    assert_eq!(records(), before);
}

/// Kubespray can keep Events in an etcd cluster of their own, on the same hosts.
pub fn a_second_etcd_cluster_blocks_a_change(world: &World) {
    let manifest = "/etc/kubernetes/manifests/kube-apiserver.yaml";
    let flag = "    - --etcd-servers-overrides=/events#https://10.77.0.11:2383";
    // The kubelet is paused, so that it does not start an API server with an etcd that is not there.
    world.shell("cp1", &format!("pkill -STOP -x kubelet; cp {manifest} /root/before.yaml"));
    world.shell(
        "cp1",
        &format!("sed 's|^    - --etcd-servers=.*|&\\n{flag}|' /root/before.yaml >{manifest}"),
    );
    let (status, plan) = world.json("pool scale control-plane 3 --dry-run");
    world.shell("cp1", &format!("cat /root/before.yaml >{manifest}; pkill -CONT -x kubelet"));
    assert_eq!(status, 3, "{plan:#}");
    expect_words(
        &plan.to_string(),
        &["cp1 is a member of a second etcd cluster (https://10.77.0.11:2383)"],
    );
}

pub fn the_first_host_is_edited_by_hand(world: &World) {
    let old = world.shell("cp1", "pgrep -x kube-apiserver");
    world.lab.ssh("cp1", &["bash", "-c", include_str!("by-hand.sh")]).unwrap().status().unwrap();
    until("a new API server at the virtual address", || {
        world.shell("cp1", "pgrep -x kube-apiserver; true") != old
            && through(world, VIRTUAL_ADDRESS, "get --raw=/readyz").is_some()
    });
    world.kubectl("create secret generic old --from-literal=word=canary");
    let stored =
        world.etcdctl("cp1", "get /registry/secrets/default/old | tr -cd '[:print:]'").unwrap();
    assert!(stored.contains("k8s:enc:aescbc") && !stored.contains("canary"), "{stored}");
}

pub fn the_plan_shows_what_is_carried_and_stops_at_what_cannot_be(world: &World) {
    world.shell("cp1", "systemd-run --unit keepalived sleep infinity");
    let said = world.change("pool scale control-plane 3", 3);
    world.shell("cp1", "systemctl stop keepalived");
    let carried =
        ["--encryption-provider-config", KEYS, "/etc/kubernetes/audit.yaml", "static pod vip.yaml"];
    expect_words(&said, &carried);
    expect_words(
        &said,
        &["lacks what poolkeeper cannot carry", "keepalived", "Nothing was changed"],
    );
    assert!(!said.contains(&world.shell("cp1", &format!("grep -oP 'secret: .\\K[^\"]+' {KEYS}"))));
}

pub fn what_would_break_with_the_first_host_blocks_its_removal(world: &World) {
    let others = ["control-plane-01", "control-plane-02"];
    let move_pod = |from: &str, to: &str| {
        others
            .map(|node| world.shell(node, &format!("cd /etc/kubernetes; mv {from}/vip.yaml {to}")))
    };
    move_pod("manifests", ".");
    world.kubectl("create configmap cilium --from-literal=k8s-service-host=10.77.0.11");
    let (_, plan) = world.json("node remove cp1 --allow-even --dry-run");
    let expected =
        ["last host that can hold the API's address", "ConfigMap default/cilium would lose"];
    expect_words(&plan.to_string(), &expected);
    let (status, findings) = world.json("doctor");
    assert_eq!(status, 3);
    expect_words(&findings.to_string(), &["peers-differ", "the static pod vip.yaml"]);
    world.kubectl("delete configmap cilium");
    move_pod(".", "manifests");
}

pub fn expect_each_to_serve_like_the_first(world: &World, hosts: &[&str]) {
    for host in hosts {
        let address = world.lab.host(host).unwrap().address().to_string();
        let read = through(world, &address, "get secret old --output=jsonpath={.data.word}");
        assert_eq!(read.as_deref(), Some("Y2FuYXJ5"), "through {host}");
        until("the audit log", || {
            world.lab.shell(host, "grep -q secrets/old /var/log/audit/log").is_ok()
        });
        assert_eq!(world.shell(host, &format!("stat -c %a {KEYS}")), "600");
    }
    assert!(through(world, VIRTUAL_ADDRESS, "get secret old").is_some());
}

/// On a host that has left.
pub fn expect_no_key_on(world: &World, host: &str) {
    world.shell(host, &format!("test ! -e {KEYS}"));
}
