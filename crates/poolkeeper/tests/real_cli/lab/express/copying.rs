//! What an express join makes, what it keeps to itself, and how it recovers.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};

use super::{
    SIBLING, Stage, captures, captures_folder, forget_captures, plan, succeed, use_express,
};
use crate::lab::scripts;
use crate::lab::world::{expect_words, taints, text};

const CANARY: &str = "0123456789canary";

fn logins_to_sibling(stage: &Stage) -> String {
    stage.shell(SIBLING, "journalctl --sync; journalctl | grep -c 'Accepted publickey for ops'")
}

pub fn two_hosts_become_nodes_from_one_capture(stage: &Stage) {
    let spec = "{size: 2, labels: {tier: web}, taints: ['web=only:NoSchedule'], scripts: [note]}";
    stage.write(
        "web.yaml",
        &format!(
            "apiVersion: poolkeeper.dev/v1\nkind: NodePool\nmetadata: {{name: web}}\nspec: {spec}\n"
        ),
    );
    let said = stage.change("apply -f web.yaml", 0);
    expect_words(&said, &["capturing the set-up of worker1", "installing ipvsadm"]);
    assert_eq!(captures(stage).len(), 1);
    assert_eq!(stage.plays_on("spare1") + stage.plays_on("spare2"), 0);
    let nodes = stage.expect_pool_on("web", &["spare1", "spare2"]);
    stage.expect_settled();
    expect_words(
        &stage.read("inventory/hosts.ini"),
        &["[pool_web]", "web-01 ansible_host=10.77.0.31"],
    );

    let copied = "cd /; stat -c '%n %U %a' etc/kubernetes opt/cni/bin usr/local/bin/kubelet; readlink etc/kubernetes/pki
        sha256sum usr/local/bin/kubelet etc/containerd/config.toml etc/nginx/nginx.conf etc/sysctl.d/99-sysctl.conf
        grep server: etc/kubernetes/kubelet.conf; grep -E '^(search|nameserver)' etc/resolv.conf
        dpkg-query -W ipvsadm; systemctl is-enabled kubelet containerd";
    let rewritten = "cat /etc/kubernetes/kubelet.env /etc/kubernetes/kubelet-config.yaml; uname -n";
    for (name, address) in [("web-01", "10.77.0.31"), ("web-02", "10.77.0.32")] {
        assert_eq!(stage.shell(name, copied), stage.shell(SIBLING, copied));
        let expected =
            stage.shell(SIBLING, rewritten).replace(SIBLING, name).replace("10.77.0.21", address);
        assert_eq!(stage.shell(name, rewritten), expected);
        assert_eq!(taints(&nodes[name]), ["web=only:NoSchedule"]);
        assert_eq!(nodes[name]["metadata"]["labels"]["tier"], "web");
    }
    scripts::expect_came(stage, "spare2", "web-02");
    stage.write("said.log", &said);
}

pub fn nothing_secret_has_left_the_sibling(stage: &Stage) {
    let own_key = stage.shell(
        SIBLING,
        "grep -A 1 'BEGIN.*PRIVATE' /var/lib/kubelet/pki/kubelet-client-current.pem | tail -n 1",
    );
    let machine_id = stage.shell(SIBLING, "cat /etc/machine-id");
    let search = format!("grep -rlsF -D skip -e {CANARY} -e '{own_key}' -e {machine_id}");
    let places =
        "/etc /opt /root /home /tmp /usr/local /var/lib/kubelet /var/lib/poolkeeper /var/log";
    let found_on = |host| stage.shell(host, &format!("{search} {places}; true"));
    expect_words(
        &found_on(SIBLING),
        &["kubeadm-client.conf", "calico-kubeconfig", "kubelet-client-"],
    );
    assert_eq!(found_on("web-01") + &found_on("web-02"), "");

    stage.write("records.json", &stage.kubectl("get nodepools,runs.poolkeeper.dev --output=json"));
    let mut here = Command::new("sh");
    here.args(["-c", &format!("{search} \"$0\" records.json said.log inventory; true")]);
    assert_eq!(succeed(here.arg(stage.lab.state_home()).current_dir(stage.lab.dir())), "");
    let mode = succeed(Command::new("stat").args(["-c", "%a"]).arg(captures_folder(stage)));
    assert_eq!(mode.trim(), "700");
}

pub fn a_pool_at_zero_grows_with_no_sibling_though_the_command_is_killed(stage: &Stage) {
    stage.change("pool scale web 0", 0);
    stage.expect_free("spare1");
    scripts::expect_came_and_went(stage, "spare1", "web-01");
    stage.kubectl(&format!("cordon {SIBLING}"));
    let logins = logins_to_sibling(stage);

    let mut command = stage.command("pool scale web 1 --yes");
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("running kubeadm join")));
    child.kill().unwrap();
    child.wait().unwrap();

    expect_words(&stage.change("apply", 0), &["as captured on"]);
    stage.expect_pool_on("web", &["spare1"]);
    assert_eq!(logins_to_sibling(stage), logins);
    stage.expect_settled();
    stage.change("pool scale web 0", 0);
}

pub fn a_tampered_capture_is_refused(stage: &Stage) {
    let archive = captures(stage)[0].join("files.tar");
    let in_containerd = 1 << 20;
    File::options()
        .write(true)
        .open(&archive)
        .unwrap()
        .write_all_at(b"tampered", in_containerd)
        .unwrap();
    let said = stage.change("pool scale web 1", 3);
    expect_words(
        &said.split_whitespace().collect::<Vec<_>>().join(" "),
        &["does not match its checksum", "no worker is Ready"],
    );

    stage.kubectl(&format!("uncordon {SIBLING}"));
    expect_words(
        text(&plan(stage, "pool scale web 1")["express"][0]["detail"]),
        &["captured anew"],
    );
    forget_captures(stage);
}

pub fn a_node_that_fails_its_proof_is_reset_and_gets_the_playbook(stage: &Stage) {
    use_express(stage, "auto");
    let reserve =
        r#"echo "systemReserved: {cpu: '$(nproc --all)'}" >>/etc/kubernetes/kubelet-config.yaml"#;
    stage.shell(SIBLING, reserve);
    stage.shell("spare1", "echo 'nameserver 10.77.0.1' >/etc/resolv.conf");
    let said = stage.change("pool scale web 1", 0);
    expect_words(
        &said,
        &["the kubelet's reservations", "the playbook takes over", "undoing the express join"],
    );

    assert_eq!(stage.plays_on("spare1"), 1);
    stage.expect_pool_on("web", &["spare1"]);
    assert_eq!(stage.shell("spare1", "cat /etc/resolv.conf"), "nameserver 10.77.0.1");
    assert!(
        !fs::exists(captures(stage)[0].join("recipe.json")).unwrap(),
        "the capture is still in use"
    );
    stage.expect_settled();
}

/// Its kubelet still has the flags with which it registered, and with them its Machine's UID.
pub fn that_node_is_a_sibling_in_its_turn(stage: &Stage) {
    stage.kubectl(&format!("cordon {SIBLING}"));
    expect_words(
        &stage.shell("web-01", "cat /etc/kubernetes/kubelet.env"),
        &["poolkeeper.dev/machine"],
    );
    // Those are in a drop-in, which is no reason to refuse it.
    stage.change("pool update web --kubelet maxPods=150", 0);
    expect_words(&stage.change("pool scale web 2", 0), &["copying the set-up of web-01"]);
    assert!(
        stage.nodes_of("web").values().all(|node| node["status"]["allocatable"]["pods"] == "150")
    );
    assert_eq!(stage.plays_on("spare2"), 0);
    stage.expect_pool_on("web", &["spare1", "spare2"]);
    use_express(stage, "auto, extraVars: {kubelet_max_pods: 50}");
    let doctor =
        String::from_utf8(stage.command("doctor --output=json").output().unwrap().stdout).unwrap();
    expect_words(&doctor, &["it was set up with other variables"]);
    assert!(stage.shell("web-02", "cat /etc/kubernetes/kubelet.env").ends_with("\\\n --v=2\""));
    stage.expect_settled();
}
