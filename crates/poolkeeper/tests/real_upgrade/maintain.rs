//! Scripts, reboots and certificates.

use crate::world::{World, expect_words, items, until};

const WORKERS: [&str; 2] = ["worker1", "worker2"];
/// As an editor on Windows saves it.
const SCRIPT: &str = "\u{feff}#!/bin/bash\r\necho \"$POOLKEEPER_NODE canary\" >>/root/patched\r\ntouch /run/reboot-required\r\n";

fn boot_id(world: &World, host: &str) -> String {
    world.shell(host, "cat /proc/sys/kernel/random/boot_id")
}

pub fn a_pool_is_patched_and_rebooted_a_node_at_a_time(world: &World) {
    let (boots, starts) = (WORKERS.map(|host| boot_id(world, host)), world.ledger_starts());
    let said = world.follow("guides/patch.md");
    assert_eq!(said.matches("needs nothing").count(), 5, "{said}");

    std::fs::write(world.lab.dir().join("patch.sh"), SCRIPT).unwrap();
    let line = "pool maintain default-worker --script patch.sh --reboot if-required";
    world.kill_at(line, ["worker1", "waiting for it to reboot"]);
    let records = world.kubectl("get machines.poolkeeper.dev,runs.poolkeeper.dev --output=json");
    assert!(!records.contains("canary"));
    assert_eq!(boot_id(world, "worker2"), boots[1]);
    std::fs::remove_file(world.lab.dir().join("patch.sh")).unwrap();
    let said = world.change_within("15m", "apply", 0);
    let when = |words: &str| said.find(words).unwrap_or_else(|| panic!("{words} is not in {said}"));
    assert!(when("worker1  in service") < when("worker2  cordoned"));

    for (host, boot) in WORKERS.into_iter().zip(boots) {
        assert_ne!(boot_id(world, host), boot);
        assert_eq!(world.shell(host, "cat /root/patched"), format!("{host} canary"));
    }
    assert_eq!(world.ledger_starts(), starts + 1);
}

pub fn a_command_that_is_repeated_passes_over_what_is_done(world: &World) {
    std::fs::write(world.lab.dir().join("picky.sh"), "echo >>/root/runs; test -e /root/willing")
        .unwrap();
    world.shell("worker1", "touch /root/willing");
    let line = "node maintain worker1 worker2 --script picky.sh --reboot never";
    expect_words(&world.change(line, 1), &["the script ended with status 1"]);
    world.shell("worker2", "touch /root/willing");
    expect_words(&world.change(line, 0), &["worker1: this finishes an earlier command"]);
    assert_eq!(world.shell("worker1", "wc -l </root/runs"), "1");
}

pub fn a_host_that_does_not_come_back_stops_the_run(world: &World) {
    let script = "systemd-run --on-active=200ms --timer-property=AccuracySec=10ms systemctl poweroff --force";
    std::fs::write(world.lab.dir().join("fatal.sh"), script).unwrap();
    let said = world.change(
        "pool maintain default-worker --script fatal.sh --reboot always --reboot-timeout 10s",
        1,
    );
    expect_words(&said, &["worker1", "is not back 10s after its reboot"]);
    assert!(world.get("nodes")["worker2"]["spec"]["unschedulable"].is_null());
    world.lab.power_on("worker1").unwrap();
    expect_words(&world.change("pool maintain default-worker --cancel", 0), &["proven and Ready"]);
    world.expect_pool_on("default-worker", &WORKERS);
}

pub fn one_hosts_certificates_are_renewed(world: &World) {
    let ends = |host: &str, purpose: &str| {
        let (_, listing) = world.json(&format!("certs list {host}"));
        let own = items(&listing["certificates"]).iter().filter(|own| own["purpose"] == purpose);
        Vec::from_iter(own.map(|own| own["expiresAt"].as_str().unwrap().to_owned()))
    };
    let purposes = ["api-server", "etcd-peer", "kubeconfig", "cluster-ca"];
    let (before, other) = (purposes.map(|purpose| ends("cp3", purpose)), ends("cp1", "api-server"));
    assert!(!world.change("certs renew cp3", 0).contains("drain"));
    let is_renewed = |place: usize| ends("cp3", purposes[place]) > before[place];
    assert_eq!([0, 1, 2, 3].map(is_renewed), [true, true, true, false]);
    assert_eq!(ends("cp1", "api-server"), other);
    until("the controller manager back", || {
        world.lab.shell("cp3", "pgrep kube-controller").is_ok()
    });
    world.expect_members("cp3", &["cp1", "cp2", "cp3"]);
}

/// As when a drain has evicted them all, and their successors are yet to be made.
pub fn the_network_is_proven_while_dns_has_no_pod(world: &World) {
    world.kubectl("scale deployment/coredns --namespace=kube-system --replicas=0");
    until("no DNS pod", || {
        world.get("pods --namespace=kube-system -l k8s-app=kube-dns").is_empty()
    });
    let (_, report) = world.json("node verify worker1");
    let network = items(&report["checks"]).iter().find(|check| check["name"] == "pod-network");
    assert_eq!(network.unwrap()["verdict"], "passed", "{report:#}");
}
