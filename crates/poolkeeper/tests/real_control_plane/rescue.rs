//! While the API server is down.

use crate::process::Running;
use crate::world::{World, expect_words, items, text};

fn kinds(world: &World) -> (Vec<String>, serde_json::Value) {
    let (status, result) = world.json("doctor");
    assert_eq!(status, 3);
    (
        items(&result["findings"])
            .iter()
            .map(|finding| text(&finding["kind"]).to_owned())
            .collect(),
        result,
    )
}

pub fn the_only_control_plane_is_repaired_over_ssh_alone(world: &World) {
    world.shell("cp1", "systemctl stop kubelet; rm /etc/kubernetes/pki/apiserver.crt; pkill -KILL -x kube-apiserver");
    assert_eq!(kinds(world).0, ["cluster-unreachable", "kubelet-stopped", "stale-certificate"]);
    let said = world.change("node rejoin cp1", 0);
    expect_words(&said, &["by SSH alone", "apiserver.crt is missing", "proven and Ready"]);
    let names = world.shell(
        "cp1",
        "openssl x509 -in /etc/kubernetes/pki/apiserver.crt -noout -ext subjectAltName",
    );
    expect_words(
        &names,
        &["api.lab", "10.96.0.1", "10.77.0.10", "kubernetes.default.svc.cluster.local"],
    );
    world.await_api();
    world.expect_healthy();
}

/// control-plane-03 is dead already.
pub fn a_second_death_stops_the_change_and_doctor_shows_the_way_back(world: &World) {
    let mut remove =
        Running::on_terminal(world.command("node remove control-plane-03 --allow-even"));
    remove.wait_for("[y/N]");
    world.lab.power_off("spare2").unwrap();
    remove.type_in("y\n");
    remove.wait().exits(3).says("since the plan was made, etcd has lost its quorum");

    let files = || world.shell("spare1", "cat /etc/kubernetes/manifests/* | sha256sum");
    let before = files();
    let (kinds, result) = kinds(world);
    assert!(kinds.contains(&"quorum-lost".to_owned()), "{result:#}");
    expect_words(
        &result["recovery"].to_string(),
        &["On control-plane-01, add `- --force-new-cluster`"],
    );
    assert_eq!(files(), before);

    world.lab.power_on("spare2").unwrap();
    world.await_api();
    assert_eq!(world.etcdctl("spare1", "member list").unwrap().lines().count(), 3);
}
