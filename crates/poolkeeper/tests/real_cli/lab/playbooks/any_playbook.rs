//! The `ansible` joiner with a dynamic inventory, and OpenShift's way in. spare2 is off.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::stage::{Stage, expect_words, succeed};
use crate::lab::scripts;
use crate::lab::world::{is_ready, until};

pub fn a_clean_recap_is_not_taken_for_a_node(stage: &Stage) {
    let listing =
        json!({"masters": ["cp1"], "_meta": {"hostvars": {"cp1": {"ansible_host": "10.77.0.11"}}}});
    stage.write("dynamic", &format!("#!/bin/sh\necho '{listing}'\n"));
    fs::set_permissions(stage.path("dynamic"), fs::Permissions::from_mode(0o755)).unwrap();
    // The playbook ignores poolkeeper's labels, so its Node has to be known by its machine ID.
    let role = "playbook: add.yml, groups: [new_nodes], leavePlaybook: drop.yml, leaveGroups: [old_nodes], vars: {register_as_asked: no}";
    let venv = stage.venv.root().display();
    stage.use_joiner("", &format!("ansible: {{checkout: checkout, inventory: dynamic, venv: '{venv}', roles: {{worker: {{{role}}}}}}}"));

    stage.shell("spare1", "touch /run/pretend");
    expect_words(
        &stage.change("pool create any --size 1 --scripts note", 1),
        &["its playbook reported no failure", "runs no kubelet"],
    );
    stage.shell("spare1", "rm /run/pretend");
}

pub fn a_host_that_drops_out_is_tried_again(stage: &Stage) {
    stage.plays_on("spare1");
    let mut apply = stage.run_to_gate("apply", "spare1");
    stage.lab.power_off("spare1").unwrap();
    until("the run notice", || {
        succeed(&mut stage.command("run logs last")).contains("waiting for it to answer")
    });
    stage.lab.power_on("spare1").unwrap();
    assert!(apply.wait().unwrap().success(), "{}", succeed(&mut stage.command("run logs last")));
    assert_eq!(stage.plays_on("spare1"), 1);
    stage.expect_pool_on("any", &["spare1"]);
    stage.change("pool delete any", 0);
    stage.expect_free("spare1");
    scripts::expect_came_and_went(stage, "spare1", "any-01");
    stage.expect_settled();
}

/// kubectl stands in for `oc`, and a kubeadm join for openshift-ansible's roles.
pub fn openshift_hosts_join_from_the_inventory_alone(stage: &Stage) {
    stage.shell("cp1", "mkdir -p /etc/origin/master; cp /etc/kubernetes/admin.conf /etc/origin/master/admin.kubeconfig; ln -s $(command -v kubectl) /usr/local/bin/oc");
    let inventory = "[OSEv3:children]\nmasters\nnodes\n[OSEv3:vars]\nansible_user=ops\nansible_become=true\nopenshift_deployment_type=origin\n\
        [masters]\ncp1 ansible_host=10.77.0.11\n[nodes]\ncp1\nold ansible_host=10.77.0.21\nspare3 ansible_host=10.77.0.33\n";
    stage.write("openshift.ini", inventory);
    let venv = stage.venv.root().display();
    let line = format!(
        "inventory join -i openshift.ini --checkout checkout --venv {venv} --identity-file id_ed25519 -o json"
    );
    let join = |more: &str| -> Value {
        serde_json::from_str(&succeed(&mut stage.command(&format!("{line} {more}")))).unwrap()
    };

    let hosts = |result: Value| -> Value {
        let hosts = result["hosts"].as_array().unwrap().iter();
        hosts.map(|host| json!([host["name"], host["role"], host["problem"]])).collect()
    };
    let worker = json!([["spare3", "worker", null]]);
    assert_eq!(hosts(join("--dry-run")), worker);
    assert_eq!(stage.plays_on("spare3"), 0);
    let mut killed = stage.run_to_gate(&line, "spare3");
    killed.kill().unwrap();
    killed.wait().unwrap();
    stage.shell("spare3", "rm /run/gate");
    assert_eq!(hosts(join("--yes")), worker);
    assert!(is_ready(&stage.get("nodes")["spare3"]));
    assert_eq!(join("--yes")["runs"], json!([]));
    assert_eq!((stage.plays_on("spare3"), stage.read("openshift.ini").as_str()), (1, inventory));

    stage
        .write("openshift.ini", &format!("{inventory}[masters]\nany-01 ansible_host=10.77.0.31\n"));
    assert_eq!(hosts(join("--yes")), json!([["any-01", "control-plane", null]]));
}
