//! The lab itself, on real hosts. Needs root.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::{Duration, Instant};

use poolkeeper_lab::{BUSYBOX_IMAGE, FILES, Lab, OLDER_KUBERNETES_VERSION, Options};

fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(180), "never saw {what}");
        std::thread::sleep(Duration::from_millis(200));
    }
}

fn cli(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_poolkeeper-lab"));
    command.current_dir(folder).args(arguments);
    command
}

fn complaint(output: Output) -> (Option<i32>, String) {
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

fn cgroups_of(lab: &Lab) -> Vec<PathBuf> {
    let record = fs::read(lab.dir().join(".lab/lab.json")).unwrap();
    let record: serde_json::Value = serde_json::from_slice(&record).unwrap();
    serde_json::from_value(record["cgroup"]["folders"].clone()).unwrap()
}

#[test]
fn wrong_usage_is_refused_before_anything_is_made() {
    let folder = tempfile::tempdir().unwrap();
    let run = |arguments| complaint(cli(folder.path(), arguments).output().unwrap());

    let (code, message) = run(&["up", "lab", "--control-planes", "0"]);
    assert_eq!(code, Some(2));
    assert!(message.contains("a lab needs a control plane"), "{message}");
    let (code, message) = run(&["run", "lab", "--", "true"]);
    assert_eq!(code, Some(1));
    assert!(message.contains("no lab is up in"), "{message}");
    assert_eq!(run(&["down", "lab"]), (Some(0), String::new()));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

/// One lab for all of it, since making one takes longer than every check together.
#[test]
fn a_lab_works_and_leaves_nothing_behind() {
    let folder = tempfile::tempdir().unwrap();
    let name = "a lab, 100%";
    let options = Options { spares: 1, ..Options::default() };
    let lab = Lab::up(folder.path().join(name), &options).unwrap();

    start_pods(&lab);
    pods_reach_each_other_and_services(&lab);
    nodes_come_back_from_a_reboot(&lab);
    a_spare_is_bare_and_can_download_kubernetes(&lab);
    a_power_cut_keeps_the_disk_and_a_wipe_does_not(&lab);
    a_host_that_is_turned_off_stays_off(&lab);
    user_data_runs_only_if_it_is_valid(&lab);

    let run = |line| cli(folder.path(), &["run", name, "--", "sh", "-c", line]);
    assert_eq!(run("exit 7").status().unwrap().code(), Some(7));
    assert_eq!(printed(&mut run("ip route show default")), "");
    let mut left_running = run("echo $$ >pid; exec sleep 600").spawn().unwrap();
    eventually("the command's own id in the caller's folder", || {
        fs::read_to_string(folder.path().join("pid"))
            .is_ok_and(|pid| pid.trim() == left_running.id().to_string())
    });
    let (_, message) =
        complaint(cli(folder.path(), &["up", name, "--no-import"]).output().unwrap());
    assert!(message.contains("a lab is already up"), "{message}");

    let cgroups = cgroups_of(&lab);
    assert!(cgroups.iter().all(|cgroup| cgroup.exists()));
    drop(lab);
    assert!(!left_running.wait().unwrap().success());
    assert!(cgroups.iter().all(|cgroup| !cgroup.exists()));
    assert!(
        !fs::read_to_string("/proc/self/mounts").unwrap().contains(folder.path().to_str().unwrap())
    );
    assert!(Lab::open(folder.path().join(name)).is_err());
    printed(&mut cli(folder.path(), &["down", name]));
}

fn start_pods(lab: &Lab) {
    let kubectl = |line: &str| printed(lab.kubectl().args(line.split(' ')));
    for node in ["cp1", "worker1"] {
        let placed = format!(r#"--overrides={{"spec":{{"nodeName":"{node}"}}}}"#);
        kubectl(&format!("run on-{node} --image={BUSYBOX_IMAGE} {placed} -- httpd -f -h /etc"));
    }
    kubectl("expose pod on-cp1 --port=80");
    kubectl("wait pods --all --for=condition=Ready --timeout=180s");
}

fn pods_reach_each_other_and_services(lab: &Lab) {
    let kubectl = |line: &str| printed(lab.kubectl().args(line.split(' ')));
    let addresses =
        ["pod on-cp1 -o jsonpath={.status.podIP}", "service on-cp1 -o jsonpath={.spec.clusterIP}"];
    eventually("cluster DNS name the Service", || {
        let lookup = "exec on-worker1 -- nslookup -type=a on-cp1.default.svc.cluster.local";
        let said = lab.kubectl().args(lookup.split(' ')).output().unwrap().stdout;
        String::from_utf8(said).unwrap().contains(&kubectl(&format!("get {}", addresses[1])))
    });
    for address in addresses {
        eventually(&format!("an answer from the {address}"), || {
            let page = format!("http://{}/hostname", kubectl(&format!("get {address}")));
            let fetch = ["exec", "on-worker1", "--", "timeout", "5", "wget", "-qO-", &page];
            lab.kubectl().args(fetch).output().unwrap().stdout == b"on-cp1\n"
        });
    }
}

fn boot_id(lab: &Lab, node: &str) -> Option<String> {
    lab.shell(node, "cat /proc/sys/kernel/random/boot_id").ok().map(|id| id.trim().to_owned())
}

/// Returns the ID of the boot that ends. The connection may end with it, so its status means nothing.
fn shut_down(lab: &Lab, node: &str, command: &str) -> String {
    let id = boot_id(lab, node).unwrap();
    let _ = lab.shell(node, command);
    id
}

fn nodes_come_back_from_a_reboot(lab: &Lab) {
    lab.shell("worker1", "touch /etc/mark /var/mark /run/mark && ip link add mark type bridge")
        .unwrap();
    let ended = [("cp1", "systemctl reboot"), ("worker1", "reboot")]
        .map(|(node, command)| (node, shut_down(lab, node, command)));
    for (node, old) in ended {
        // SSH goes to the same address, and accepts only the same host key.
        eventually(&format!("{node} boot again"), || {
            assert!(lab.is_on(lab.host(node).unwrap()));
            boot_id(lab, node).is_some_and(|id| id != old)
        });
        let new = boot_id(lab, node).unwrap();
        eventually(&format!("the kubelet of {node} report the boot"), || {
            let get = ["get", "node", node, "--output=jsonpath={.status.nodeInfo.bootID}"];
            lab.kubectl().args(get).output().unwrap().stdout == new.as_bytes()
        });
    }
    let marks = "ls -d /etc/mark /var/mark /run/mark /sys/class/net/mark || true";
    assert_eq!(lab.shell("worker1", marks).unwrap(), "/etc/mark\n/var/mark\n");
    pods_reach_each_other_and_services(lab);
}

fn a_host_that_is_turned_off_stays_off(lab: &Lab) {
    let spare = lab.host("spare1").unwrap();
    shut_down(lab, "spare1", "poweroff");
    eventually("spare1 go off", || !lab.is_on(spare));
    lab.power_on("spare1").unwrap();

    shut_down(lab, "spare1", "reboot");
    lab.power_off("spare1").unwrap();
    assert!(!lab.is_on(spare));
    lab.power_on("spare1").unwrap();

    let old = shut_down(lab, "spare1", "reboot");
    eventually("spare1 go down", || boot_id(lab, "spare1").is_none_or(|id| id != old));
    lab.power_on("spare1").unwrap();
    assert_ne!(boot_id(lab, "spare1").unwrap(), old);
}

fn a_spare_is_bare_and_can_download_kubernetes(lab: &Lab) {
    let installed = "for name in containerd runc kubelet kubeadm; do command -v $name; done; true";
    assert_eq!(lab.shell("spare1", installed).unwrap(), "");
    assert_eq!(lab.shell("10.77.0.31", "runuser -u ops -- sudo -n whoami").unwrap(), "root\n");

    let url = format!("{FILES}/kubernetes/v{OLDER_KUBERNETES_VERSION}/bin/linux/amd64/kubeadm");
    let download = format!(
        "curl -fsO {url} && echo \"$(curl -fs {url}.sha256)  kubeadm\" | sha256sum --check --quiet &&
        chmod +x kubeadm && ./kubeadm version -o short"
    );
    assert_eq!(lab.shell("spare1", &download).unwrap(), format!("v{OLDER_KUBERNETES_VERSION}\n"));

    let (minor, _) = OLDER_KUBERNETES_VERSION.rsplit_once('.').unwrap();
    let stable = lab.shell("spare1", &format!("curl -fs {FILES}/kubernetes/stable-{minor}.txt"));
    assert_eq!(stable.unwrap(), format!("v{OLDER_KUBERNETES_VERSION}"));
}

fn a_power_cut_keeps_the_disk_and_a_wipe_does_not(lab: &Lab) {
    let host_key =
        |node: &str| lab.shell(node, "cut -d' ' -f2 /etc/ssh/ssh_host_ed25519_key.pub").unwrap();
    let first_key = host_key("spare1");
    assert_ne!(first_key, host_key(&lab.add_spare().unwrap().name()));

    lab.shell("spare1", "echo kept >/etc/mark").unwrap();
    lab.power_off("spare1").unwrap();
    assert!(lab.shell("spare1", "true").is_err());
    lab.power_on("spare1").unwrap();
    assert_eq!(lab.shell("spare1", "cat /etc/mark").unwrap(), "kept\n");
    assert_eq!(host_key("spare1"), first_key);

    lab.wipe("spare1").unwrap();
    lab.shell("spare1", "test ! -e /etc/mark && test -d /etc/containerd/certs.d").unwrap();
    assert_ne!(host_key("spare1"), first_key);
}

fn user_data_runs_only_if_it_is_valid(lab: &Lab) {
    let refusal = lab.run_user_data("spare1", "one", "#cloud-config\nruncmd: 7\n").unwrap_err();
    assert!(format!("{refusal:#}").contains("runcmd: 7 is not of type"), "{refusal:#}");
    lab.run_user_data("spare1", "one", "#cloud-config\nruncmd: [hostname >/run/ran]\n").unwrap();
    assert_eq!(lab.shell("spare1", "cat /run/ran").unwrap(), "one\n");
}
