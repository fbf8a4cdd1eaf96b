//! The same with unmodified Kubespray, from a checkout that the person supplies.

use poolkeeper_lab::Options;
use serde_json::json;

use crate::checkout::{in_a_lab, inventory};
use crate::world::{World, expect_words, taints};

#[test]
#[ignore = "takes long; set POOLKEEPER_KUBESPRAY to a Kubespray checkout, and pass --ignored"]
fn kubespray_scales_its_control_plane_and_rejoins_nodes() {
    in_a_lab(with_two_spares(), |world| {
        in_order!(world:
            a_worker_with_stale_credentials_needs_no_playbook,
            the_control_plane_grows_to_three,
            stale_certificates_of_the_etcd_service_are_reissued,
            the_first_host_is_wiped_and_rejoined,
            a_control_plane_host_is_removed,
        );
    });
}

#[test]
#[ignore = "takes long; set POOLKEEPER_KUBESPRAY to a Kubespray checkout, and pass --ignored"]
fn kubespray_runs_etcd_on_hosts_of_its_own() {
    in_a_lab(with_two_spares(), |world| {
        in_order!(world: an_etcd_pool_adds_two_members, the_etcd_pool_is_deleted,);
    });
}

#[test]
#[ignore = "takes long; set POOLKEEPER_KUBESPRAY to a Kubespray checkout, and pass --ignored"]
fn kubespray_scales_a_control_plane_with_etcd_in_pods() {
    in_a_lab(Options { etcd_in_pods: true, ..with_two_spares() }, |world| {
        in_order!(world:
            etcd_in_pods_has_no_pool,
            the_control_plane_grows_to_three,
            a_control_plane_host_is_removed,
        );
    });
}

fn with_two_spares() -> Options {
    Options { spares: 2, ..Options::default() }
}

const THREE: [&str; 3] = ["10.77.0.11", "10.77.0.31", "10.77.0.32"];

const PROXY: &str = "cat /etc/nginx/nginx.conf";
const ETCD_SERVERS: &str =
    "tr '\\0' '\\n' </proc/$(pgrep -x kube-apiserver)/cmdline | grep etcd-servers";

/// The lab's addresses in what the command prints.
fn listed(world: &World, host: &str, command: &str) -> String {
    world.shell(host, &format!("{command} | grep -oE '10.77[.0-9]+' | sort | xargs"))
}

fn has_etcd_in_pods(world: &World) -> bool {
    !world.get("pods --namespace=kube-system --selector=component=etcd").is_empty()
}

/// The worker's proxy, and the --etcd-servers of these API servers, list exactly these addresses.
#[track_caller]
fn expect_listed(world: &World, servers: &[&str], addresses: &[&str]) {
    assert_eq!(listed(world, "worker1", PROXY), addresses.join(" "));
    // Beside a pod, an API server asks that member alone, on loopback.
    let members = if has_etcd_in_pods(world) { String::new() } else { addresses.join(" ") };
    for host in servers {
        assert_eq!(listed(world, host, ETCD_SERVERS), members, "on {host}");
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
    let first = if has_etcd_in_pods(world) { "cp1" } else { "etcd1" };
    world.expect_members("cp1", &["control-plane-01", "control-plane-02", first]);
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

/// After a rejoin of cp1, it is the first in the inventory.
fn a_control_plane_host_is_removed(world: &World) {
    world.change_within("30m", "node remove control-plane-01 --allow-even", 0);
    world.expect_members("cp1", &["control-plane-02", "cp1"]);
    expect_listed(world, &["cp1", "spare2"], &[THREE[0], THREE[2]]);
    world.expect_free("spare1");
    world.expect_healthy();
    world.expect_settled();
}

fn an_etcd_pool_adds_two_members(world: &World) {
    world.change_within("60m", "pool create etcd --role etcd --size 2", 0);
    for node in world.expect_pool_on("etcd", &["spare1", "spare2"]).values() {
        assert_eq!(taints(node), ["node-role.kubernetes.io/etcd=:NoSchedule"]);
    }
    world.expect_members("cp1", &["etcd-01", "etcd-02", "etcd1"]);
    assert_eq!(listed(world, "cp1", ETCD_SERVERS), THREE.join(" "));
    assert_eq!(listed(world, "worker1", PROXY), THREE[0]);
    world.shell("spare1", "test ! -e /etc/kubernetes/manifests/kube-apiserver.yaml");
    world.expect_healthy();
    world.expect_settled();
}

fn the_etcd_pool_is_deleted(world: &World) {
    world.change_within("30m", "pool delete etcd", 0);
    world.expect_members("cp1", &["etcd1"]);
    expect_listed(world, &["cp1"], &[THREE[0]]);
    for host in ["spare1", "spare2"] {
        world.expect_free(host);
        world.shell(host, "! pgrep -x etcd && test ! -e /var/lib/etcd/member");
    }
    world.expect_healthy();
    world.expect_settled();
}

fn etcd_in_pods_has_no_pool(world: &World) {
    world.expect_healthy();
    let said = world.change("pool create etcd --role etcd --size 2", 3);
    expect_words(&said, &["only on control-plane hosts"]);
    world.expect_settled();
}
