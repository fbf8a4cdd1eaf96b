use poolkeeper_joiners::conformance;
use poolkeeper_lab::KUBERNETES_VERSION;
use poolkeeper_model::{Job, JoinRequest, Joiner};

use crate::world::{Diary, World, piped, until};

const HOST: &str = "spare2";
/// Comes before the real kubeadm on the PATH, and holds a join until it is told to go on.
const GATE: &str = "/usr/local/sbin/kubeadm";
const GATE_SCRIPT: &str = r#"#!/bin/sh
if [ "$1" = join ]; then
    touch /run/gate-reached
    until [ -e /run/gate-open ]; do sleep 0.1; done
fi
exec /usr/local/bin/kubeadm "$@"
"#;

/// Dropping the join kills its ssh with SIGKILL, which is all that a host sees of a kill -9.
async fn kill_at_the_gate(world: &World, request: &JoinRequest) {
    world.write(HOST, GATE, GATE_SCRIPT);
    world.shell(HOST, "rm -f /run/gate-*");
    let joiner = world.joiner(world.binaries());
    tokio::select! {
        result = world.join(&joiner, request) => panic!("the join passed the gate: {result:?}"),
        () = until("kubeadm start", || world.holds(HOST, "[ -e /run/gate-reached ]")) => {}
    }
}

pub async fn a_repeated_join_waits_for_the_one_still_running(world: &World) {
    let request = world.request(HOST, "killed-01", KUBERNETES_VERSION);
    kill_at_the_gate(world, &request).await;
    let tokens = world.tokens_issued();
    assert_eq!(world.shell(HOST, "stat -c %a /run/poolkeeper-join.yaml"), "600");
    let visible =
        "cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ 2>/dev/null | tr -cd ' -~'; journalctl";
    assert!(!world.shell(HOST, visible).contains(tokens.last().unwrap()));

    let (joiner, diary) = (world.joiner(world.binaries()), Diary::new());
    let (job, result) = Job::new(request.clone(), diary.clone());
    tokio::join!(joiner.join(&world.context, vec![job], world), async {
        until("the second join wait", || diary.mentions("waiting for earlier work")).await;
        world.shell(HOST, "touch /run/gate-open");
    });
    assert_eq!(result.await, Ok(()));
    assert_eq!(world.tokens_issued(), tokens, "the first join did the work");
    let search = "grep -rlsFf - /etc /run/poolkeeper* /var/lib/poolkeeper; true";
    assert_eq!(piped(&mut world.lab.ssh(HOST, &[search]).unwrap(), tokens.last().unwrap()), "");
    conformance::until_registered(world, &request.node).await;
    world.leave(&joiner, &request).await;
}

pub async fn a_join_cut_off_by_a_power_cut_is_finished(world: &World) {
    let request = world.request(HOST, "cut-01", KUBERNETES_VERSION);
    kill_at_the_gate(world, &request).await;
    // What kubeadm and the kubelet have written just before the certificate comes.
    let half = "cd /etc/kubernetes && mkdir -p pki && touch pki/ca.crt bootstrap-kubelet.conf kubelet.conf";
    world.shell(HOST, &format!("{half} && rm {GATE}"));
    let reboot = || world.lab.power_off(HOST).and_then(|()| world.lab.power_on(HOST)).unwrap();
    reboot();
    world.join(&world.joiner(world.binaries()), &request).await.unwrap();

    reboot();
    let running = "systemctl -q is-active kubelet && [ $(cat /proc/sys/net/ipv4/ip_forward) = 1 ]";
    until("the node come back by itself", || world.holds(HOST, running)).await;
    world.leave(&world.joiner(world.binaries()), &request).await;
}
