//! `inventory list`, `add-host` and `remove-host`, with no site and no cluster.

use serde_json::json;

use crate::support::Folder;

const HOSTS: &str = "# workers\r\n[kube_node]\r\nw[1:3] ansible_host=192.0.2.1\r\n\r\n[etcd]\r\nw1";

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("hosts.ini", HOSTS);
    folder
}

#[test]
fn the_listing_is_json_unless_another_format_is_asked_for() {
    let folder = folder();
    let listing = folder.ok("inventory list -i hosts.ini").json();
    assert_eq!(listing["kube_node"], json!({"hosts": ["w1", "w2", "w3"]}));
    assert_eq!(listing["_meta"]["hostvars"]["w2"], json!({"ansible_host": "192.0.2.1"}));
    folder.ok("inventory list -i hosts.ini -o yaml").says("ansible_host: ");
    folder.ok("-o table inventory list -i hosts.ini").says("w1     192.0.2.1   kube_node,etcd");
}

#[test]
fn without_a_terminal_a_host_comes_and_goes_and_the_bytes_are_restored() {
    let folder = folder();
    let add = "inventory add-host -i hosts.ini w4 --group kube_nod --group etcd --var v=1.30";
    folder.ok(add).says("+w4 v=1.3").says("did you mean kube_node?").says("is the number 1.3");
    folder.ok(add).says("Nothing to do");
    assert_eq!(folder.json("inventory list -i hosts.ini")["etcd"]["hosts"], json!(["w1", "w4"]));
    assert_eq!(folder.json("inventory remove-host -i hosts.ini w4")["changed"], true);
    assert_eq!(folder.read("hosts.ini"), HOSTS);
}

#[test]
fn nothing_is_written_on_a_dry_run_or_before_a_yes() {
    let folder = folder();
    folder.ok("inventory remove-host -i hosts.ini w2 --dry-run").says("+w3 ansible_host");
    for (answer, status) in [("n\n", 1), ("y\n", 0)] {
        let mut running = folder.spawn_on_terminal("inventory remove-host -i hosts.ini w2");
        running.wait_for("Go ahead?");
        assert_eq!(folder.read("hosts.ini"), HOSTS);
        running.type_in(answer);
        running.wait().exits(status);
    }
    assert!(!folder.read("hosts.ini").contains("w[1:3]"));
}

#[test]
fn a_save_during_the_question_is_kept() {
    let folder = folder();
    let mut running = folder.spawn_on_terminal("inventory add-host -i hosts.ini w4");
    running.wait_for("Go ahead?");
    folder.write("hosts.ini", "theirs\n");
    running.type_in("y\n");
    running.wait().exits(3);
    assert_eq!(folder.read("hosts.ini"), "theirs\n");
}

#[test]
fn additions_at_the_same_moment_all_arrive() {
    let folder = folder();
    let add = |n| folder.spawn(&format!("inventory add-host -i hosts.ini n{n} --group etcd"));
    let running: Vec<_> = (0..8).map(add).collect();
    running.into_iter().for_each(|running| drop(running.wait().exits(0)));
    let listing = folder.json("inventory list -i hosts.ini");
    assert_eq!(listing["etcd"]["hosts"].as_array().unwrap().len(), 9);
}

#[test]
fn a_host_can_leave_only_some_of_its_groups() {
    let folder = folder();
    folder.ok("inventory remove-host -i hosts.ini w1 --group kube_node");
    let listing = folder.json("inventory list -i hosts.ini");
    assert_eq!(listing["kube_node"]["hosts"], json!(["w2", "w3"]));
    assert_eq!(listing["etcd"]["hosts"], json!(["w1"]));
    assert_eq!(listing["_meta"]["hostvars"]["w1"]["ansible_host"], "192.0.2.1");
}

#[test]
fn wrong_input_exits_2_and_writes_nothing() {
    let folder = folder();
    for (line, cause) in [
        ("remove-host -i hosts.ini w9", "no host \"w9\""),
        ("remove-host -i hosts.ini w1 --group etdc", "did you mean \"etcd\"?"),
        ("remove-host -i hosts.ini w1 --var ansible_host=192.0.2.2", "does not have that value"),
        ("add-host -i hosts.ini etcd", "is a group"),
        ("add-host -i hosts.ini w4 --var ip", "KEY=VALUE"),
        ("add-host -i missing.ini w4", "missing.ini: cannot read it"),
    ] {
        folder.run(&format!("inventory {line}")).exits(2).says(cause);
    }
    assert_eq!(folder.read("hosts.ini"), HOSTS);

    let broken = "[a]\nw1 ; comment\n";
    folder.write("hosts.ini", broken);
    for verb in ["list", "add-host w2", "remove-host w1"] {
        let output = folder.run(&format!("inventory {verb} -i hosts.ini"));
        output.exits(2).says("hosts.ini:2: expected key=value");
    }
    assert_eq!(folder.read("hosts.ini"), broken);
}

#[test]
fn a_diff_shows_no_password() {
    let folder = Folder::new();
    folder.write("hosts.ini", "w1 ansible_password=hunter2\nw2 ansible_password=hunter2\n");
    folder.ok("inventory remove-host -i hosts.ini w1").says("[redacted]").never_says("hunter2");
    folder.write("hosts.yml", "all:\n  hosts:\n    w1:\n      private_key: |\n        hunter2\n");
    folder.ok("inventory remove-host -i hosts.yml w1").says("private_key").never_says("hunter2");
}
