//! Express joins between real hosts. The sibling is laid out by hand as Kubespray lays a worker out.

mod copying;
mod obstacles;

use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use super::playbooks::stage::{Stage, succeed};
use super::world::until;

const LAYOUT: &str = include_str!("layout.sh");
const PACKAGE: &str = include_str!("package.sh");
const SIBLING: &str = "worker1";
const CREATE: &str = "pool create web --size 1";

/// Each scenario starts where the one before ended.
#[test]
fn a_siblings_set_up_is_copied_or_the_plan_says_why_not() {
    let stage = Stage::with_spares(2, |_| {});
    stage.write("checkout/layout.sh", LAYOUT);
    let lay_out = "- script: layout.sh {{ inventory_hostname }} {{ ansible_host }} \"{{ flags | join(' ') }}\"\n";
    stage.write(
        "checkout/tasks/join.yml",
        &(lay_out.to_owned() + &stage.read("checkout/tasks/join.yml")),
    );
    run_script(&stage, SIBLING, LAYOUT, &[SIBLING, "10.77.0.21", "--v=2"]);
    run_script(&stage, SIBLING, include_str!("sibling.sh"), &[]);
    for host in [SIBLING, "spare1", "spare2"] {
        run_script(&stage, host, PACKAGE, &[]);
    }
    stage.shell(SIBLING, "dpkg --install /srv/packages/ipvsadm.deb");
    await_sibling(&stage);

    in_order!(stage:
        obstacles::it_is_off_until_the_site_turns_it_on,
        obstacles::each_risk_on_the_sibling_sends_the_plan_to_the_playbook,
        obstacles::so_does_each_difference_from_it,
        obstacles::a_host_that_is_unlike_it_is_left_untouched,
        copying::two_hosts_become_nodes_from_one_capture,
        copying::nothing_secret_has_left_the_sibling,
        copying::a_pool_at_zero_grows_with_no_sibling_though_the_command_is_killed,
        copying::a_tampered_capture_is_refused,
        copying::a_node_that_fails_its_proof_is_reset_and_gets_the_playbook,
        copying::that_node_is_a_sibling_in_its_turn,
    );
}

fn run_script(stage: &Stage, host: &str, script: &str, arguments: &[&str]) {
    let words = [&["bash", "-c", script, "script"], arguments].concat();
    succeed(&mut stage.lab.ssh(host, &words).unwrap());
}

/// Its kubelet has restarted, and shows that it is back by its proxy's pod.
fn await_sibling(stage: &Stage) {
    until("the sibling's proxy", || {
        let pods = stage.get("pods --namespace=kube-system");
        pods.get("nginx-proxy-worker1").is_some_and(super::world::is_ready)
    });
    stage.kubectl(&format!("wait node/{SIBLING} --for=condition=Ready --timeout=2m"));
}

fn use_express(stage: &Stage, mode: &str) {
    stage.use_joiner(
        "",
        &format!(
            "kubespray: {{checkout: checkout, inventory: inventory/hosts.ini, express: {mode}}}"
        ),
    );
}

#[track_caller]
fn plan(stage: &Stage, line: &str) -> Value {
    serde_json::from_str(&succeed(&mut stage.command(&format!("{line} --dry-run --output=json"))))
        .unwrap()
}

fn captures_folder(stage: &Stage) -> PathBuf {
    stage.lab.state_home().join("poolkeeper/captures")
}

fn captures(stage: &Stage) -> Vec<PathBuf> {
    let entries = fs::read_dir(captures_folder(stage)).into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).collect()
}

fn forget_captures(stage: &Stage) {
    fs::remove_dir_all(captures_folder(stage)).unwrap();
}
