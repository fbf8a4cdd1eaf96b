//! `doctor` without a cluster. With one, it is tested beside `import --inventory`.

use std::fs;

use crate::support::{Folder, found};

fn inventory(files: &[(&str, &str)]) -> Folder {
    let folder = Folder::new();
    for (name, text) in files {
        fs::create_dir_all(folder.path(name).parent().unwrap()).unwrap();
        folder.write(name, text);
    }
    folder
}

#[test]
fn what_silently_does_nothing_is_flagged_at_its_line() {
    let hosts = "[kube-master]\ncp-1\n[gpu]\ngpu-1\n[web]\nweb-1 node_taints=a:NoSchedule\n[kube_node]\ngpu\nweb-1\n";
    let folder = inventory(&[
        ("hosts.ini", hosts),
        ("group_vars/gpu.yml", "---\nnode_labels: {gpu: 'true'}\n"),
        (
            "group_vars/web.yml",
            "kubelet_node_labels: {a: b}\nkubelet_node_taints: [x]\nnode_labels: [a=b]\n",
        ),
        ("group_vars/kube-node.yml", "a: 1\n"),
        ("group_vars/spare/main.yml", "# later\na: 1\nb: 2\n"),
        ("host_vars/web-9.yml", "a: 1\n"),
    ]);
    let expected = [
        "group-as-host gpu",
        "ignored-variable web",
        "ignored-variable web",
        "ignored-variable web",
        "ignored-variable web-1",
        "old-group-name kube-master",
        "unpinned-version kube_version",
        "unused-variables gpu",
        "unused-variables kube-node",
        "unused-variables spare",
        "unused-variables web-9",
    ];
    assert_eq!(found(&folder.run("doctor -i hosts.ini -o json").json()), expected);
    folder
        .run("doctor -i hosts.ini")
        .exits(3)
        .says("hosts.ini:8: the group gpu is listed as a host")
        .says("hosts.ini:6: node_taints is a string")
        .says("web.yml:2: Kubespray never reads kubelet_node_taints")
        .says("web.yml:3: node_labels is a list")
        .says("main.yml:2: the group spare has no hosts")
        .says("give them to kube_node")
        .says("5 blockers and 6 warnings.");
}

#[test]
fn a_sound_inventory_has_no_findings() {
    let hosts = "[kube_control_plane]\ncp-1\n[etcd]\netcd-1\n[kube_node]\nweb-1\n[calico_rr]\n[bastion]\nbastion\n";
    let folder = inventory(&[
        ("hosts.ini", hosts),
        ("group_vars/all.yml", "node_labels: '{{ mine }}'\nnode_taints: []\n"),
        // Kubespray makes this group at run time.
        ("group_vars/k8s_cluster/main.yml", "kube_version: 1.34.3\n"),
    ]);
    let output = folder.ok("doctor -i hosts.ini");
    assert_eq!(output.stdout, "ok    the inventory hosts.ini\n\nNothing was found.\n");
}

#[test]
fn a_file_that_ansible_misreads_or_refuses_is_named() {
    let folder = inventory(&[
        ("marked.ini", "\u{feff}[kube_node]\nweb-1 kube_version=1.34.3\n"),
        ("broken.ini", "[kube_node]\n[oops\n"),
    ]);
    assert_eq!(
        found(&folder.run("doctor -i marked.ini -o json").json()),
        ["inventory-misread marked.ini"]
    );
    folder.run("doctor -i broken.ini").exits(2).says("broken.ini:2");
    folder.run("doctor").exits(2).says("there is no poolkeeper.yaml");
}

#[test]
fn a_cluster_that_does_not_answer_is_a_blocker_and_hides_no_other_finding() {
    let site = "\
apiVersion: poolkeeper.dev/v1
kind: Site
cluster: prod
joiners:
  main: {kubespray: {checkout: ., inventory: hosts.ini, extraVars: {kube_version: 1.34.3}}}
";
    let kubeconfig = "\
current-context: a
contexts: [{name: a, context: {cluster: a}}]
clusters: [{name: a, cluster: {server: 'http://127.0.0.1:1'}}]
";
    let hosts = "[kube_node]\nweb-1 node_labels=a ansible_host=127.0.0.1 ansible_port=1\n";
    let folder =
        inventory(&[("poolkeeper.yaml", site), ("kubeconfig", kubeconfig), ("hosts.ini", hosts)]);
    let result = folder.run("doctor -o json").exits(3).json();
    assert_eq!(
        found(&result),
        ["cluster-unreachable prod", "host-unreachable web-1", "ignored-variable web-1"]
    );
}
