//! `import` works out the site from the cluster, and `doctor` holds a site file against it.

use serde_json::json;

use crate::support::Sandbox;
use crate::support::found;

fn add_daemon_set(sandbox: &Sandbox, name: &str) {
    let labels = json!({"app": name});
    let pod = json!({"nodeSelector": {"on": "none"}, "containers": [{"name": "a", "image": "a"}]});
    let spec = json!({
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    });
    let metadata = json!({"name": name, "namespace": "kube-system"});
    let set =
        json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata, "spec": spec});
    sandbox.kubectl_apply(&set.to_string());
}

fn import(sandbox: &Sandbox, folder: &str) -> (String, String) {
    std::fs::create_dir(sandbox.path(folder)).unwrap();
    let output = sandbox.ok(&format!("import --site {folder}/poolkeeper.yaml --force"));
    (sandbox.read(&format!("{folder}/poolkeeper.yaml")), output.to_string())
}

#[test]
fn the_mirror_the_cloud_controller_and_the_load_balancer_are_found() {
    let sandbox = Sandbox::up();
    // It hands out addresses to Services, and initialises no node.
    add_daemon_set(&sandbox, "kube-vip-cloud-provider");
    let info = sandbox.kubectl("get -n kube-public configmap cluster-info -o json");
    sandbox.kubectl_apply(&info.replace("127.0.0.1", "api.example.com"));
    let (plain, said) = import(&sandbox, "plain");
    assert!(said.contains("the API is behind api.example.com"), "{said}");
    for absent in ["externalCloudProvider", "loadBalancer", "sandboxImage"] {
        assert!(!plain.contains(absent), "{plain}");
    }

    add_daemon_set(&sandbox, "openstack-cloud-controller-manager");
    add_daemon_set(&sandbox, "kube-vip-ds");
    let kubeadm = json!({
        "apiVersion": "v1", "kind": "ConfigMap",
        "metadata": {"name": "kubeadm-config", "namespace": "kube-system"},
        "data": {"ClusterConfiguration": "imageRepository: 'mirror.example.com/k8s' # ours\n"},
    });
    sandbox.kubectl_apply(&kubeadm.to_string());
    let (full, _) = import(&sandbox, "full");
    for wanted in [
        "externalCloudProvider: true",
        "automatic: true",
        "sandboxImage: mirror.example.com/k8s/pause:3.",
        "  image: mirror.example.com/k8s/pause:3.",
    ] {
        assert!(full.contains(wanted), "{wanted} is not in:\n{full}");
    }

    let mismatches = |folder: &str| {
        let mut found = found(&sandbox.run(&format!("doctor --site {folder} -o json")).json());
        found.retain(|finding| finding.starts_with("site-mismatch"));
        found
    };
    assert_eq!(mismatches("full"), [""; 0]);
    assert_eq!(mismatches("plain"), ["site-mismatch kubeadm", "site-mismatch proof"]);
}
