//! A cluster built by the `cluster.yml` of an unmodified Kubespray checkout.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::address::{API, FILES, Host, POD_NETWORK, REGISTRY, Role, SERVICE_NETWORK};
use crate::folder::{INVENTORY, INVENTORY_FILE, SITE_KEY};
use crate::parts::{
    self, CNI_VERSION, CONTAINERD_VERSION, COREDNS_TAG, ETCD_TAG, ETCD_VERSION, KUBERNETES_VERSION,
    NGINX_TAG, Parts, RUNC_VERSION, Release,
};
use crate::step::{step, write};
use crate::{Lab, add_ons, cluster};

const LAB_VARIABLES: &str = include_str!("../assets/kubespray/lab.yml");

/// A checkout, and the Ansible that runs it.
pub struct Playbooks {
    checkout: PathBuf,
    venv: PathBuf,
}

pub struct Kubespray {
    playbooks: Playbooks,
    etcd_in_pods: bool,
}

/// The checkout's absolute path, or why it is none.
pub fn find_checkout(path: &Path) -> Result<PathBuf> {
    for file in ["cluster.yml", "requirements.txt"] {
        ensure!(
            path.join(file).is_file(),
            "{} has no {file}; name the top folder of a Kubespray checkout",
            path.display()
        );
    }
    fs::canonicalize(path).with_context(|| format!("cannot use {}", path.display()))
}

impl Playbooks {
    pub fn of(checkout: &Path) -> Result<Self> {
        Ok(Kubespray::prepare(checkout, KUBERNETES_VERSION, false)?.1.playbooks)
    }

    /// As an operator would run it by hand. Its output is added to the lab's `logs/kubespray.log`.
    pub fn run(&self, lab: &Lab, name: &str, options: &[String]) -> Result<()> {
        // Every lab has the same addresses, so no two may share a connection. A socket's path must be short.
        let sockets = tempfile::tempdir_in("/tmp")?;
        let home = lab.folder.state().join("ansible");
        let mut playbook = lab.command(self.venv.join("bin/ansible-playbook"));
        playbook
            .args(options)
            .args([name, "--become", "--inventory"])
            .arg(lab.folder.join(INVENTORY_FILE))
            .arg("--private-key")
            .arg(lab.folder.join(SITE_KEY))
            .current_dir(&self.checkout)
            .env("ANSIBLE_CONFIG", self.checkout.join("ansible.cfg"))
            .env("ANSIBLE_HOME", &home)
            .env("ANSIBLE_CACHE_PLUGIN_CONNECTION", home.join("facts"))
            .env("ANSIBLE_SSH_CONTROL_PATH_DIR", sockets.path())
            .env(
                "ANSIBLE_SSH_ARGS",
                "-F none -o ControlMaster=auto -o ControlPersist=60 -o IdentitiesOnly=yes \
                 -o IdentityAgent=none -o UserKnownHostsFile=/dev/null",
            )
            .env("LC_ALL", "C.UTF-8")
            .stdin(Stdio::null());
        lab.folder.log("kubespray").run(&mut playbook)
    }
}

impl Kubespray {
    pub fn prepare(
        checkout: &Path,
        version: &str,
        etcd_in_pods: bool,
    ) -> Result<(Parts, Kubespray)> {
        let checkout = find_checkout(checkout)?;
        let (parts, venv) = parts::kubespray::prepare(&checkout, version)?;
        Ok((parts, Kubespray { playbooks: Playbooks { checkout, venv }, etcd_in_pods }))
    }

    /// Its entry under `joiners` in the site file.
    pub fn joiner(&self) -> String {
        let quoted = |path: &Path| json!(path.to_string_lossy());
        format!(
            "  kubespray:
    kubespray:
      checkout: {}
      inventory: {INVENTORY_FILE}
      venv: {}
",
            quoted(&self.playbooks.checkout),
            quoted(&self.playbooks.venv)
        )
    }

    /// Joins every host but the spares, and returns when the cluster can run pods and serve them.
    pub fn make_cluster(&self, lab: &Lab, hosts: &[Host]) -> Result<()> {
        let folder = lab.folder.join(INVENTORY);
        write(&lab.folder.join(INVENTORY_FILE), hosts_file(hosts))?;
        write(&folder.join("group_vars/all/lab.yml"), LAB_VARIABLES)?;
        write(&folder.join("group_vars/all/etcd.yml"), etcd_variables(self.etcd_in_pods))?;
        write(&folder.join("group_vars/all/offline.yml"), downloads(&lab.record.parts)?)?;
        write(
            &folder.join("group_vars/k8s_cluster/k8s-cluster.yml"),
            cluster_variables(&lab.record.parts.version),
        )?;

        eprintln!("lab: run cluster.yml, with its log in {}", lab.folder.log("kubespray"));
        step("run cluster.yml", || self.playbooks.run(lab, "cluster.yml", &[]))?;
        cluster::save_kubeconfig(lab)?;
        cluster::revoke_tokens(lab)?;
        add_ons::install(lab)?;

        let count = |role| hosts.iter().filter(|host| host.role() == role).count();
        let (control_planes, workers) = (count(Role::ControlPlane), count(Role::Worker));
        // kube-proxy on each node, three Kubernetes programs on each control plane, nginx on each worker.
        let pods = (4 + usize::from(self.etcd_in_pods)) * control_planes + 2 * workers;
        cluster::wait_until_ready(lab, control_planes + workers, pods)
    }
}

fn hosts_file(hosts: &[Host]) -> String {
    let lines = |role| -> String {
        let line = |host: &Host| format!("{host} ansible_host={0} ip={0}\n", host.address());
        hosts.iter().filter(|host| host.role() == role).map(line).collect()
    };
    format!(
        "# The lab's cluster.
[kube_control_plane]
{}
[etcd:children]
kube_control_plane

[kube_node]
{}
[k8s_cluster:children]
kube_control_plane
kube_node

[all:vars]
ansible_user=ops
",
        lines(Role::ControlPlane),
        lines(Role::Worker)
    )
}

fn cluster_variables(version: &str) -> String {
    let (balancer, _) = API.split_once(':').unwrap_or_default();
    format!(
        "kube_version: {version}
kube_pods_subnet: {POD_NETWORK}
kube_service_addresses: {SERVICE_NETWORK}
# The kubeconfig goes through the lab's load balancer. Workers use their own nginx.
supplementary_addresses_in_ssl_keys: [{balancer}]
"
    )
}

fn etcd_variables(in_pods: bool) -> String {
    let (layout, no_fsync) =
        if in_pods { ("kubeadm", "unsafe-no-fsync") } else { ("host", "ETCD_UNSAFE_NO_FSYNC") };
    format!(
        r#"etcd_deployment_type: {layout}
# A host's power cut loses no page cache, and a busy disk would cost etcd its leader.
etcd_extra_vars: {{{no_fsync}: "true"}}
"#
    )
}

fn downloads(parts: &Parts) -> Result<String> {
    let mut text = format!(
        r#"# Everything comes from the lab's own registry and file server.
kube_image_repo: {REGISTRY}
docker_image_repo: {REGISTRY}
etcd_image_repo: {REGISTRY}/etcd
etcd_image_tag: {ETCD_TAG}
coredns_image_repo: {REGISTRY}/coredns
coredns_image_tag: {COREDNS_TAG}
nginx_image_tag: {NGINX_TAG}
containerd_registries_mirrors:
  - prefix: {REGISTRY}
    server: http://{REGISTRY}
    mirrors: [{{host: "http://{REGISTRY}", capabilities: [pull, resolve]}}]

containerd_version: {CONTAINERD_VERSION}
etcd_version: {ETCD_VERSION}
runc_version: {RUNC_VERSION}
cni_version: {CNI_VERSION}

"#
    );
    let checksum = |path: &str| {
        let file = parts.files.join(format!("{path}.sha256"));
        fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display()))
    };
    for name in ["kubeadm", "kubelet", "kubectl"] {
        let path = |version: &str| format!("kubernetes/v{version}/bin/linux/amd64/{name}");
        let address = path("{{ kube_version }}");
        text += &format!("{name}_download_url: \"{FILES}/{address}\"\n");
        text += &format!(
            "{name}_binary_checksum: \"sha256:{{{{ lab_{name}[kube_version] }}}}\"\nlab_{name}:\n"
        );
        for release in Release::named(&parts.version)?.and_later() {
            text += &format!("  {}: \"{}\"\n", release.version, checksum(&path(release.version))?);
        }
    }
    let archive = |name| format!("{name}/{name}-linux-amd64.tar.gz");
    for (name, kind, path) in [
        ("runc", "binary", "runc/runc.amd64".into()),
        ("cni", "binary", "cni/cni-plugins-linux-amd64.tgz".into()),
        ("etcd", "binary", archive("etcd")),
        ("crictl", "binary", archive("crictl")),
        ("containerd", "archive", archive("containerd")),
        ("nerdctl", "archive", archive("nerdctl")),
    ] {
        let checksum = checksum(&path)?;
        text += &format!(
            "{name}_download_url: {FILES}/{path}\n{name}_{kind}_checksum: sha256:{checksum}\n"
        );
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Options;

    #[test]
    fn the_inventory_leaves_the_spares_out() {
        let text = hosts_file(&Options::default().hosts().unwrap());
        assert!(text.contains("[kube_node]\nworker1 ansible_host=10.77.0.21 ip=10.77.0.21\n\n"));
        assert!(!text.contains("spare"), "{text}");
    }

    #[test]
    fn a_folder_without_the_playbook_is_no_checkout() {
        let folder = tempfile::tempdir().unwrap();
        let error = find_checkout(folder.path()).unwrap_err().to_string();
        assert!(error.contains("has no cluster.yml"), "{error}");
    }
}
