//! An upgrade by unmodified Kubespray, and by copy. Each scenario starts where the one before ended.

use std::fs;

use poolkeeper_lab::{KUBERNETES_VERSION, OLDER_KUBERNETES_VERSION, Options};

use super::checkout::{expect_no_restart, in_a_lab};
use super::world::{World, expect_words, until};

const EXPRESS: &str = "      express: auto\n";
const MANIFEST: &str = "/etc/kubernetes/manifests/kube-scheduler.yaml";
const KUBELET: &str = "/etc/kubernetes/kubelet-config.yaml";

#[test]
#[ignore = "takes long; set POOLKEEPER_KUBESPRAY to a Kubespray checkout, and pass --ignored"]
fn kubespray_upgrades_a_cluster_and_its_workers_by_copy() {
    let version = OLDER_KUBERNETES_VERSION.into();
    in_a_lab(Options { version, workers: 3, spares: 0, ..Options::default() }, |world| {
        let site = fs::read_to_string(world.lab.site()).unwrap();
        fs::write(world.lab.site(), site.replace(EXPRESS, "") + EXPRESS).unwrap();
        in_order!(world:
            what_stands_in_the_way_is_found_first,
            the_command_is_killed_as_the_api_server_restarts,
            apply_finishes_it,
            its_own_playbook_restarts_nothing_on_a_copy,
        );
    });
}

fn what_stands_in_the_way_is_found_first(world: &World) {
    expect_words(&world.change("upgrade 1.35.0 --via 1.34.3", 3), &["its tag v2.31.0"]);
    let flag = "s|^    - --leader-elect=.*|&\\n    - --v=3|";
    world.shell(
        "cp1",
        &format!("cp {MANIFEST} /root/before; sed '{flag}' /root/before >{MANIFEST}"),
    );
    world.shell("worker2", &format!("sed -i 's/^maxPods: .*/maxPods: 77/' {KUBELET}"));
    let said = world.change(&format!("upgrade {KUBERNETES_VERSION}"), 3);
    world.shell("cp1", &format!("cat /root/before >{MANIFEST}"));
    let expected = [
        "would undo the edits by hand to kube-scheduler's --v;",
        &format!("on worker2, the whole of {KUBELET}"),
        &format!("set kube_version to {KUBERNETES_VERSION} for k8s_cluster"),
        "Nothing was changed",
    ];
    expect_words(&said, &expected);
}

fn the_command_is_killed_as_the_api_server_restarts(world: &World) {
    world.kill_at(&format!("upgrade {KUBERNETES_VERSION}"), ["cp1", "Upgrade first control plane"]);
}

fn apply_finishes_it(world: &World) {
    let is_up = |version: &str| version.contains(&format!("Server Version: v{KUBERNETES_VERSION}"));
    until("the new API server", || {
        is_up(
            &String::from_utf8(world.lab.kubectl().arg("version").output().unwrap().stdout)
                .unwrap(),
        )
    });
    let before = world.get("nodes");
    let said = world.change_within("60m", "apply", 0);
    expect_words(&said, &["reattaching to the playbook", "worker1  upgrading by the playbook"]);
    for worker in ["worker2", "worker3"] {
        expect_words(&said, &[&format!("{worker}  copying the set-up of worker1")]);
    }
    let nodes = world.get("nodes");
    for (name, node) in &nodes {
        assert_eq!(node["status"]["nodeInfo"]["kubeletVersion"], format!("v{KUBERNETES_VERSION}"));
        assert_eq!(node["metadata"]["uid"], before[name]["metadata"]["uid"]);
    }
    let pods = |node: &str| nodes[node]["status"]["capacity"]["pods"].clone();
    assert_eq!([pods("worker2"), pods("worker3")], ["77", "110"]);
    let variables = world.lab.dir().join("inventory/group_vars/k8s_cluster/k8s-cluster.yml");
    let variables = fs::read_to_string(variables).unwrap();
    assert!(variables.starts_with(&format!("kube_version: {KUBERNETES_VERSION}\n")), "{variables}");
    expect_words(
        &world.kubectl("get configmap/kube-proxy -n kube-system -o yaml"),
        &["https://127.0.0.1:6443"],
    );
    world.expect_settled();
}

fn its_own_playbook_restarts_nothing_on_a_copy(world: &World) {
    // So that Kubespray does not drain it.
    world.kubectl("cordon worker3");
    expect_no_restart(world, "upgrade-cluster.yml", "worker3");
    world.kubectl("uncordon worker3");
}
