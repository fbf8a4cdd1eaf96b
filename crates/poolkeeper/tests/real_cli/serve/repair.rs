use poolkeeper_lab::{Lab, Options};
use serde_json::Value;

use crate::support::{Running, wait_until};

#[test]
fn a_real_node_whose_kubelet_has_stopped_is_rejoined() {
    let folder = tempfile::tempdir().unwrap();
    let poolkeeper = Some(env!("CARGO_BIN_EXE_poolkeeper").into());
    let lab =
        Lab::up(folder.path(), &Options { poolkeeper, spares: 1, ..Options::default() }).unwrap();
    let start = |line: &str| {
        let mut command = lab.poolkeeper();
        command.args(line.split(' '));
        Running::start(command)
    };
    start("pool update default-worker --auto-repair --repair-after 1s --yes").wait().exits(0);
    let mut server = start("serve --listen 127.0.0.1:0");
    lab.shell("worker1", "systemctl stop kubelet").unwrap();
    server.wait_for("is being rejoined");

    let newest = || -> Value { start("run list -o json").wait().json()[0].clone() };
    wait_until("the repair has ended", || newest()["phase"] != "Running");
    assert_eq!([&newest()["command"], &newest()["phase"]], ["node rejoin worker1", "Succeeded"]);
    assert_eq!(lab.shell("worker1", "systemctl is-active kubelet").unwrap().trim(), "active");
}
