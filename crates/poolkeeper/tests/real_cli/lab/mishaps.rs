//! Hosts that are unfit or dead, and a command that is killed. Only spare3 and spare4 are still free.

use std::process::Stdio;

use super::world::{World, expect_words, until};

const UNLUCKY: &str = "spare3";

/// Holds `kubeadm join` where it starts the kubelet, which is before its token has been used.
const GATE: &str = "mkdir -p /etc/systemd/system/kubelet.service.d
cat >/etc/systemd/system/kubelet.service.d/gate.conf <<'END'
[Service]
TimeoutStartSec=infinity
ExecStartPre=/bin/sh -c 'touch /run/gate-reached; until [ -e /run/gate-open ]; do sleep 0.1; done'
END";

/// The preflight runs `sed` before it tries the route.
const BREAKS_WHEN_CLAIMED: &str = "cat >/usr/local/sbin/sed <<'END'
#!/bin/sh
[ ! -e /var/lib/poolkeeper/claim ] || ip rule add dport 6443 table 7 2>/dev/null
exec /usr/bin/sed \"$@\"
END
chmod +x /usr/local/sbin/sed";

pub fn one_bad_host_fails_alone(world: &World) {
    world.shell(
        UNLUCKY,
        "ip route add prohibit 10.77.0.1/32 table 7; ip rule add dport 6443 table 7",
    );
    let said = world.change("pool create mixed --size 2", 3);
    expect_words(&said, &[UNLUCKY, "is not fit to join", "api.lab:6443", "Nothing was changed"]);
    let doctor = String::from_utf8(world.command("doctor").output().unwrap().stdout).unwrap();
    expect_words(&doctor, &["fail  ", "spare hosts of provider hosts", "api.lab:6443"]);

    // Now it breaks only once it has been taken.
    world.shell(UNLUCKY, "ip rule delete dport 6443 table 7");
    world.shell(UNLUCKY, BREAKS_WHEN_CLAIMED);
    let said = world.change("pool create mixed --size 2", 1);
    world.shell(UNLUCKY, "rm /usr/local/sbin/sed");
    expect_words(&said, &[UNLUCKY, "is not fit to join", "api.lab:6443"]);
    world.expect_pool_on("mixed", &["spare4"]);
    assert_eq!(world.tokens(), [""; 0]);

    // Shrinking takes the broken machine, not the working one.
    world.change("pool scale mixed 1", 0);
    world.expect_pool_on("mixed", &["spare4"]);
    world.expect_free(UNLUCKY);
    world.expect_settled();
}

pub fn a_dead_host_is_named_with_the_next_thing_to_try(world: &World) {
    world.lab.power_off(UNLUCKY).unwrap();
    let said = world.change("pool scale mixed 2", 1);
    expect_words(&said, &[UNLUCKY, "check that it is up and try: ssh ", "ops@10.77.0.33"]);
    world.expect_pool_on("mixed", &["spare4"]);
    // The boot also forgets the routing rule that made it unfit.
    world.lab.power_on(UNLUCKY).unwrap();
}

/// `mixed` still lacks the node that the dead host could not give it.
pub fn apply_finishes_a_join_that_was_killed(world: &World) {
    world.shell(UNLUCKY, GATE);
    let mut command = world.command("apply --yes");
    let mut apply = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    until("kubeadm start the kubelet", || {
        assert_eq!(apply.try_wait().unwrap(), None, "apply ended before the gate");
        world.lab.shell(UNLUCKY, "test -e /run/gate-reached").is_ok()
    });
    apply.kill().unwrap();
    apply.wait().unwrap();
    assert_eq!(world.tokens().len(), 1, "the killed command had a token out");
    world.shell(UNLUCKY, "touch /run/gate-open");

    world.change("apply", 0);
    world.expect_pool_on("mixed", &[UNLUCKY, "spare4"]);
    let with_token = "ls /run/poolkeeper-join.yaml /etc/kubernetes/bootstrap-kubelet.conf; true";
    assert_eq!(world.shell(UNLUCKY, with_token), "");
    world.expect_settled();
}
