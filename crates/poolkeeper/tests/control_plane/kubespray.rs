//! The same with unmodified Kubespray, from a checkout that the person supplies.

use serde_json::json;

use crate::checkout::{in_a_lab, inventory};
use crate::world::{World, taints};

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
