use poolkeeper_exec::{Ssh, SshConfig};
use poolkeeper_joiners::conformance::{self, Nodes, leave, leaving};
use poolkeeper_joiners::kubeadm::{Config, KubeadmJoiner};
use poolkeeper_lab::{FILES, KUBERNETES_VERSION, OLDER_KUBERNETES_VERSION, PAUSE_IMAGE};
use poolkeeper_model::{FailureKind, JoinRequest, LeaveRequest, Occupant, Role};
use serde_json::json;

use crate::world::{World, expect_words};

/// A user without sudo, no way to the API server, and stand-ins for little memory, swap and a
/// wrong clock, which the hosts otherwise share with this machine.
const SPOIL: &str = r#"
    useradd -m -p '*' guest && cp /etc/ssh/authorized_keys/ops /etc/ssh/authorized_keys/guest
    ip route add prohibit "$(getent hosts api.lab | cut -d ' ' -f 1)" table 7 && ip rule add dport 6443 table 7
    printf 'MemTotal: 400000 kB\nSwapTotal: 1048576 kB\n' >/run/meminfo && mount --bind /run/meminfo /proc/meminfo
    printf '#!/bin/sh\nexec /bin/date -d "1 hour" "$@"\n' >/usr/local/bin/date && chmod 755 /usr/local/bin/date
    touch /run/before
"#;
const UNDO_FAULTS: &str =
    "ip rule del dport 6443 table 7 && umount /proc/meminfo && rm /usr/local/bin/date";

pub async fn a_preflight_reports_everything_and_changes_nothing(world: &World) {
    world.shell("spare3", SPOIL);
    let config = SshConfig { user: Some("guest".into()), ..world.ssh_config() };
    let ssh = Ssh::new(&config, world.lab.dir()).unwrap();
    let as_guest = KubeadmJoiner::new(Config::default(), ssh, world.lab.dir());
    let request = world.request("spare3", "unfit-01", "1.30.0");

    let failure = world.join(&as_guest, &request).await.unwrap_err();
    assert_eq!(failure.kind, FailureKind::Refused);
    let problems = ["sudo", "memory", "swap", "ahead of", "api.lab:6443", "three minor versions"];
    expect_words(
        &failure.message,
        &[&problems[..], &["spare3", "no kubelet", "no containerd"]].concat(),
    );

    world.join(&world.joiner(world.binaries()), &request).await.unwrap_err();
    let changed =
        "find /etc /usr/local /opt /var/lib/poolkeeper /run/poolkeeper* -newer /run/before";
    assert_eq!(world.shell("spare3", &format!("{changed} 2>/dev/null; true")), "");
    assert!(world.tokens_issued().is_empty());
    world.shell("spare3", UNDO_FAULTS);

    let mut request = world.request("spare3", "etcd-01", KUBERNETES_VERSION);
    request.node.role = Role::Etcd;
    expect_words(
        &world.join(&as_guest, &request).await.unwrap_err().message,
        &["only on control-plane"],
    );
}

/// Files with checksums in the forms that their projects publish, and one with none.
const PUBLISH: &str = r#"
    mkdir /var/files && cd /var/files
    for file in containerd.tar.gz runc.other runc.amd64 cni.tgz; do echo "$file" >"$file"; done
    sha256sum --binary containerd.tar.gz >containerd.tar.gz.sha256sum
    { printf 'Hash: SHA256\n\n' && sha256sum runc.other runc.amd64; } >runc.sha256sum
"#;

pub async fn a_wrong_or_missing_checksum_installs_nothing(world: &World) {
    world.shell("spare1", PUBLISH);
    let arch = world.shell("spare1", "dpkg --print-architecture");
    let folder = format!("{FILES}/kubernetes/v{KUBERNETES_VERSION}/bin/linux/{arch}");
    let joiner = world.joiner(json!({"install": {"binaries": {
        "kubernetes": folder,
        "containerd": "file:///var/files/containerd.tar.gz",
        "runc": "file:///var/files/runc.amd64",
        "cniPlugins": "file:///var/files/cni.tgz",
        "sha256": {format!("{folder}/kubeadm"): "0".repeat(64)},
    }}}));
    let request = world.request("spare1", "sum-01", KUBERNETES_VERSION);
    let message = world.join(&joiner, &request).await.unwrap_err().message;
    expect_words(&message, &["kubeadm has the checksum", "cni.tgz has no checksum"]);
    assert_eq!(message.lines().count(), 3, "the other files match theirs");
    assert_eq!(world.shell("spare1", "find /usr/local/bin /usr/local/sbin -type f"), "");
    world.leave(&joiner, &request).await;
}

pub async fn passes_the_conformance_suite(world: &World) {
    // The RHEL family's sh is bash, and Debian's is dash.
    world.shell("spare2", "ln -sf bash /bin/sh");
    let machines = [("spare1", "suite-01"), ("spare2", "suite-02")];
    let requests = machines.map(|(host, name)| world.request(host, name, KUBERNETES_VERSION));
    conformance::run(
        &world.joiner(world.binaries()),
        &world.context,
        requests.into(),
        world,
        world,
    )
    .await;
}

fn expect_a_pod_to_run(world: &World, request: &JoinRequest) {
    let name = &request.node.name;
    let placement = json!({"spec": {"nodeName": name, "tolerations": [{"operator": "Exists"}]}});
    world.kubectl(&["run", name, "--image", PAUSE_IMAGE, "--overrides", &placement.to_string()]);
    world.kubectl(&["wait", "--for=condition=Ready", "--timeout=180s", "pod", name]);
}

fn expect_clean(world: &World, host: &str) {
    let left = "find /etc/kubernetes /var/lib/kubelet /var/lib/poolkeeper /run/poolkeeper-* -type f \
                2>/dev/null; ls /sys/class/net | grep cni0; pgrep -l -x 'kubelet|pause|kube-proxy'; true";
    assert_eq!(world.shell(host, left), "");
}

pub async fn a_host_serves_two_versions_while_a_dead_one_fails_alone(world: &World) {
    let joiner = world.joiner(world.binaries());
    let mut old = world.request("spare1", "old-01", OLDER_KUBERNETES_VERSION);
    old.host.node_address = Some(old.host.address.clone());
    let mut batch = [world.request("spare4", "dead-01", KUBERNETES_VERSION), old];
    let results = conformance::join(&joiner, &world.context, &mut batch, world).await;
    let [dead, old] = batch;
    expect_words(&results[0].as_ref().unwrap_err().message, &["cannot reach spare4"]);
    assert_eq!(results[1], Ok(()));
    assert!(old.host.host_key.is_some(), "the key met first is checkpointed");
    assert_eq!(world.shell("spare1", "kubeadm version -o short"), format!("v{KUBERNETES_VERSION}"));
    conformance::until_registered(world, &old.node).await;
    expect_a_pod_to_run(world, &old);
    world.leave(&joiner, &old).await;
    expect_clean(world, "spare1");
    assert!(world.holds("spare1", "[ -e /etc/cni/net.d/10-lab.conflist ]"));

    let new = world.request("spare1", "new-01", KUBERNETES_VERSION);
    world.join(&joiner, &new).await.unwrap();
    expect_a_pod_to_run(world, &new);
    world.leave(&joiner, &new).await;

    let both = vec![leaving(&dead), LeaveRequest { must_reset: false, ..leaving(&dead) }];
    let results = leave(&joiner, &world.context, both).await;
    assert!(matches!(results[..], [Err(_), Ok(())]), "{results:?}");
}

pub async fn an_imported_node_leaves_and_its_image_is_enough_to_join(world: &World) {
    let (joiner, context) = (world.joiner(json!({})), &world.context);
    let newcomer = world.request("worker1", "image-01", KUBERNETES_VERSION);
    let imported = |name: &str, host: &str, id_of: &str| LeaveRequest {
        name: name.into(),
        occupant: Occupant::Imported { machine_id: world.shell(id_of, "cat /etc/machine-id") },
        host: Some(world.host(host)),
        ..leaving(&newcomer)
    };

    let failure = world.join(&joiner, &newcomer).await.unwrap_err();
    expect_words(&failure.message, &["already another node (worker1)"]);
    world.leave(&joiner, &newcomer).await;
    let mistaken = vec![
        imported("worker1", "worker1", "spare1"),
        imported("clone", "worker1", "worker1"),
        imported("cp1", "cp1", "cp1"),
    ];
    for result in leave(&joiner, context, mistaken).await {
        expect_words(&result.unwrap_err().message, &["left alone"]);
    }
    assert!(world.holds("worker1", "systemctl -q is-active kubelet"));

    let twin = world.request("spare2", "worker1", KUBERNETES_VERSION);
    let with_source = world.joiner(world.binaries());
    expect_words(&world.join(&with_source, &twin).await.unwrap_err().message, &["already exists"]);
    assert_eq!(leave(&joiner, context, vec![leaving(&twin)]).await, [Ok(())]);
    expect_clean(world, "spare2");

    let worker = imported("worker1", "worker1", "worker1");
    for _ in 0..2 {
        assert_eq!(leave(&joiner, context, vec![worker.clone()]).await, [Ok(())]);
        expect_clean(world, "worker1");
    }
    world.delete("worker1").await;

    let runtime = || world.shell("worker1", "pgrep -x containerd; cat /etc/containerd/config.toml");
    let before = runtime();
    world.join(&joiner, &newcomer).await.unwrap();
    assert_eq!(runtime(), before, "a containerd that is right is left running as it is");
    assert!(leave(&joiner, context, vec![worker]).await[0].is_err(), "the host has moved on");
    world.leave(&joiner, &newcomer).await;
}
