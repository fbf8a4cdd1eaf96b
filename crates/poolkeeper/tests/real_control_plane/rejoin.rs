//! Each cause is produced for real, and must be named and repaired.

use poolkeeper_lab::{FILES, KUBERNETES_VERSION, OLDER_KUBERNETES_VERSION};

use crate::world::{World, expect_words, is_ready, items, taints, text, until};

const WORKER: &str = "worker1";
const CREDENTIALS: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";

fn node_uid(world: &World, node: &str) -> String {
    world.kubectl(&format!("get node {node} --output=jsonpath={{.metadata.uid}}"))
}

pub fn a_healthy_node_is_left_alone(world: &World) {
    let state = || {
        let records = "machines.poolkeeper.dev,runs.poolkeeper.dev,nodepools";
        let host =
            "pgrep -x kubelet; find /etc/kubernetes /var/lib/kubelet/pki -printf '%p %T@\\n'";
        (world.get(records), world.shell(WORKER, host), world.shell("cp1", host))
    };
    let before = state();
    for node in [WORKER, "cp1"] {
        expect_words(&world.change(&format!("node rejoin {node}"), 0), &["Nothing is wrong"]);
    }
    let (status, result) = world.json("doctor");
    assert_eq!((status, items(&result["findings"])), (0, &[][..]));
    assert_eq!(result["certificates"][0]["daysLeft"], 364);
    assert!(state() == before, "something was changed");
}

pub fn what_is_stopped_is_started(world: &World) {
    world.kubectl("cordon worker1");
    world.rejoin(WORKER, &["forgotten-cordon"], &["uncordon"]);
    world.shell(WORKER, "systemctl stop kubelet");
    expect_words(&world.follow("guides/rejoin.md"), &["kubelet-stopped", "proven and Ready"]);
    world.shell(WORKER, "systemctl disable --now kubelet");
    let (status, result) = world.json("doctor");
    assert_eq!(status, 3);
    expect_words(&result.to_string(), &["kubelet-stopped", "run: poolkeeper node rejoin worker1"]);
    world.rejoin(WORKER, &["kubelet-stopped"], &["start-services"]);
    assert_eq!(world.shell(WORKER, "systemctl is-enabled kubelet"), "enabled");
    world.shell(WORKER, "systemctl stop containerd");
    world.rejoin(WORKER, &["runtime-stopped"], &["start-services"]);
    world.expect_pool_on("default-worker", &[WORKER]);
}

pub fn stale_credentials_are_renewed_under_running_pods(world: &World) {
    let kept = || (node_uid(world, WORKER), world.shell(WORKER, "pgrep -x kube-proxy"));
    let before = kept();
    let subject = "-newkey rsa:2048 -nodes -keyout - -subj /O=system:nodes/CN=system:node:worker1";
    let foreign = world.shell("cp1", &format!("openssl req -x509 {subject} 2>/dev/null"));
    let expired = format!(
        "cd /etc/kubernetes/pki; openssl req -new {subject} -out /tmp/request 2>/dev/null
         openssl x509 -req -in /tmp/request -CA ca.crt -CAkey ca.key -set_serial 1 -days -1 2>/dev/null"
    );
    for (pem, evidence) in
        [(foreign, "does not lead to"), (world.shell("cp1", &expired), "expired on")]
    {
        world.shell(WORKER, &format!("echo '{pem}' >{CREDENTIALS}"));
        let said = world.rejoin(WORKER, &["stale-credentials"], &["renew-credentials"]);
        expect_words(&said, &[evidence]);
        world.shell(
            WORKER,
            &format!("openssl verify -CAfile /etc/kubernetes/pki/ca.crt {CREDENTIALS}"),
        );
    }
    assert_eq!(kept(), before);
    world.shell(WORKER, "test ! -e /etc/kubernetes/bootstrap-kubelet.conf");
    world.expect_settled();
}

pub fn a_deleted_node_registers_again(world: &World) {
    world.kubectl("delete node worker1");
    world.rejoin(WORKER, &["node-missing"], &["restart-kubelet"]);
    world.expect_pool_on("default-worker", &[WORKER]);
}

pub fn a_reset_host_joins_afresh_and_keeps_its_labels(world: &World) {
    world.kubectl("label node worker1 rack=a");
    world.kubectl("taint node worker1 mine=1:PreferNoSchedule");
    world.kubectl("annotate node worker1 example.com/owner=storage");
    let before = node_uid(world, WORKER);
    world.shell(WORKER, "echo 'maxPods: 250' >>/var/lib/kubelet/config.yaml");
    let (_, plan) = world.json("node rejoin worker1 --rebuild --dry-run");
    expect_words(&plan.to_string(), &["settings that only this host has: maxPods: 250;"]);
    world.shell(WORKER, "kubeadm reset --force");
    let said = world.rejoin(WORKER, &["leftover-node", "wiped-host"], &["rebuild"]);
    expect_words(&said, &["and keeps them: rack=a, mine=1:PreferNoSchedule"]);
    let node = &world.expect_pool_on("default-worker", &[WORKER])[WORKER];
    assert_ne!(text(&node["metadata"]["uid"]), before);
    assert_eq!(node["metadata"]["labels"]["rack"], "a");
    assert_eq!(node["metadata"]["annotations"]["example.com/owner"], "storage");
    assert_eq!(taints(node), ["mine=1:PreferNoSchedule"]);
    world.expect_settled();
}

/// On a static host, which loses its claim too, while a host before it in the list is free.
/// Its kubelet had been upgraded by hand.
pub fn a_reinstalled_host_needs_its_key_confirmed(world: &World) {
    world.change(&format!("pool create web --size 2 --version {OLDER_KUBERNETES_VERSION}"), 0);
    world.change("pool scale web 1 --remove web-01", 0);
    let upgrade = format!(
        "cd /usr/local/bin; curl -fso new {FILES}/kubernetes/v{KUBERNETES_VERSION}/bin/linux/amd64/kubelet
         chmod +x new; mv new kubelet; systemctl restart kubelet"
    );
    world.shell("spare2", &upgrade);
    let is_upgraded = || {
        let node = &world.get("nodes")["web-02"];
        is_ready(node)
            && node["status"]["nodeInfo"]["kubeletVersion"] == format!("v{KUBERNETES_VERSION}")
    };
    until("the kubelet's new version", is_upgraded);
    world.lab.wipe("spare2").unwrap();
    let key = world.fingerprint("spare2");
    expect_words(&world.change("node rejoin web-02", 3), &[&format!("web-02 --host-key {key}")]);
    let wrong = format!("node rejoin web-02 --host-key {}", world.fingerprint("spare1"));
    expect_words(&world.change(&wrong, 3), &["another machine may have its address"]);
    world.expect_free("spare2");

    let causes = ["host-key-changed", "leftover-node", "wiped-host"];
    world.rejoin(&format!("web-02 --host-key {key}"), &causes, &["trust-key", "rebuild"]);
    world.expect_pool_on("web", &["spare2"]);
    assert!(is_upgraded(), "the rebuild has undone the upgrade by hand");
    world.expect_healthy();
    world.change("pool delete web", 0);
    world.expect_free("spare2");
}

pub fn a_host_is_followed_to_its_new_address(world: &World) {
    let reports = |address: &str| {
        until("the Node's new address", || {
            let node = &world.get("nodes")[WORKER];
            is_ready(node) && node["status"]["addresses"][0]["address"] == address
        });
    };
    let change = "ip address flush eth0; ip address add 10.77.0.254/24 dev eth0; ip route add default via 10.77.0.1";
    world.shell(
        WORKER,
        &format!("systemd-run --on-active=1 --timer-property=AccuracySec=1ms sh -c '{change}'"),
    );
    let answers = || world.lab.command("bash").args(["-c", ": </dev/tcp/10.77.0.254/22"]).output();
    until("the host at its new address", || answers().unwrap().status.success());
    let stranger = world.change("node rejoin worker1 --address 10.77.0.11", 2);
    expect_words(&stranger, &["is the address of cp1"]);
    world.rejoin("worker1 --address 10.77.0.254", &["address-changed"], &["readdress"]);
    reports("10.77.0.254");

    world.lab.power_off(WORKER).unwrap();
    world.lab.power_on(WORKER).unwrap();
    world.change("node rejoin worker1 --address 10.77.0.21", 0);
    reports("10.77.0.21");
    world.expect_healthy();
}

/// As when a host's files come from an earlier cluster: whole in themselves, and of another CA.
pub fn stale_etcd_certificates_are_reissued_on_that_host_alone(world: &World) {
    let subject = "control-plane-01";
    let others = || {
        let state = "pgrep -x etcd; cat /etc/kubernetes/pki/etcd/* | sha256sum";
        ["cp1", "control-plane-02"].map(|node| world.shell(node, state))
    };
    let before = (others(), node_uid(world, subject));
    world.shell(
        subject,
        "cd /etc/kubernetes/pki && rm etcd/* apiserver-etcd-client.*
         for name in etcd-ca etcd-server etcd-peer etcd-healthcheck-client apiserver-etcd-client; do
             kubeadm init phase certs $name --kubernetes-version $(kubeadm version -o short)
         done",
    );
    let said = world.rejoin(subject, &["stale-certificate"], &["reissue-certificates"]);
    expect_words(&said, &["etcd/ca.crt is the CA sha256:", "etcd has 3 members, all healthy"]);
    assert_eq!((others(), node_uid(world, subject)), before);
    let authority =
        "cat /etc/kubernetes/pki/etcd/ca.crt /etc/kubernetes/pki/etcd/ca.key | sha256sum";
    assert_eq!(world.shell(subject, authority), world.shell("cp1", authority));
    world.expect_members(subject, &["control-plane-01", "control-plane-02", "cp1"]);
    world.expect_healthy();
}

pub fn a_host_that_lost_its_member_joins_afresh(world: &World) {
    let subject = "control-plane-02";
    let host = world.lab.host(subject).unwrap().name();
    world.lab.wipe(&host).unwrap();
    let causes = ["host-key-changed", "leftover-node", "stale-etcd-member", "wiped-host"];
    let words = format!("{subject} --host-key {}", world.fingerprint(&host));
    world.rejoin(&words, &causes, &["trust-key", "rebuild"]);
    world.expect_members(subject, &["control-plane-01", "control-plane-02", "cp1"]);
    world.expect_healthy();
    world.expect_settled();
}

/// The command is killed when the host has left etcd, and has yet to be reset.
pub fn a_healthy_host_is_rebuilt_past_a_kill(world: &World) {
    let subject = "control-plane-02";
    let before = node_uid(world, subject);
    let mut command = world.command(&format!("node rejoin {subject} --rebuild --yes"));
    let mut rebuild = command.stdout(std::process::Stdio::null()).spawn().unwrap();
    until("the member's removal", || {
        assert_eq!(rebuild.try_wait().unwrap(), None, "the command ended first");
        world.etcdctl("cp1", "member list").is_ok_and(|list| list.lines().count() == 2)
    });
    rebuild.kill().unwrap();
    rebuild.wait().unwrap();
    let said = world.change(&format!("node uncordon {subject}"), 2);
    expect_words(&said, &[&format!("to finish, run: poolkeeper node rejoin {subject}")]);

    world.change_within("15m", &format!("node rejoin {subject}"), 0);
    assert_ne!(node_uid(world, subject), before);
    world.expect_members(subject, &["control-plane-01", "control-plane-02", "cp1"]);
    world.expect_healthy();
    world.expect_settled();
}
