//! Works out the rest of a new site file from the cluster, and from one of its nodes.

use std::path::Path;

use poolkeeper_cluster::{Cluster, Installation};
use poolkeeper_exec::{Ssh, SshConfig};
use poolkeeper_files::yaml::to_text;
use poolkeeper_joiners::kubeadm::Setup;
use poolkeeper_model::{Failure, Host, Readiness, Snapshot};
use serde_json::{Map, Value, json};

use crate::Result;
use crate::session::explaining_delay;

const CONTAINERD_CONFIG: &str = "containerd.toml";
const CONTAINERD_HOSTS: &str = "containerd-hosts";

const SSH_EXAMPLE: &str = "
# How to log in to hosts. What is left out comes from ~/.ssh/config.
# ssh: {user: ubuntu, identityFile: ~/.ssh/id_ed25519, jumpHost: bastion.example.com}
";

pub(super) const PROVIDERS: &str = "
providers:
  hosts:
    static:
      # The spare hosts that pools may grow onto, such as {name: rack1-07, address: 192.0.2.17}.
      hosts: []
";

const INSTALL_EXAMPLE: &str = "\
# Hosts must have containerd, kubelet and kubeadm. To install them where they are missing, give the
# kubeadm joiner `install: {packages: {}}`.
";

/// The start of a new site file, which says how to reach the cluster.
pub(super) fn head(cluster: &Cluster, kubeconfig: Option<&Path>) -> Result<String> {
    let mut kubernetes = json!({"context": cluster.context()});
    if let Some(path) = kubeconfig {
        kubernetes["kubeconfig"] = path.to_string_lossy().into();
    }
    // kubeadm calls its context kubernetes-admin@CLUSTER.
    let name = cluster.context().rsplit('@').next().filter(|name| !name.is_empty());
    Ok(to_text(&json!({
        "apiVersion": poolkeeper_model::API_VERSION,
        "kind": "Site",
        "cluster": name.unwrap_or("cluster"),
        "clusterUID": cluster.info().uid,
        "kubernetes": kubernetes,
    }))?)
}

pub(super) fn ssh_section(ssh: &Map<String, Value>) -> Result<String> {
    match ssh.is_empty() {
        true => Ok(SSH_EXAMPLE.into()),
        false => Ok(format!("\n{}", to_text(&json!({"ssh": ssh}))?)),
    }
}

/// The sections that are the same whichever joiner is used.
pub(super) fn common(found: &Installation, notes: &mut Vec<String>) -> Result<String> {
    let mut sections = Map::new();
    if let Some(image) = &found.mirrored_pause_image {
        sections.insert("proof".into(), json!({"image": image}));
    }
    match (&found.load_balancer, &found.address_keeper) {
        (Some(_), Some(_)) => {
            sections.insert("controlPlane".into(), json!({"loadBalancer": {"automatic": true}}));
        }
        (Some(endpoint), None) => notes.push(format!(
            "the API is behind {endpoint}; before a control-plane host is removed, poolkeeper will \
             stop for you to take it out there, unless you set controlPlane.loadBalancer"
        )),
        (None, _) => {}
    }
    Ok(if sections.is_empty() { String::new() } else { format!("\n{}", to_text(&sections)?) })
}

/// A worker is the better model for new nodes.
async fn read_a_node(
    ssh: &Map<String, Value>,
    snapshot: &Snapshot,
    base: &Path,
) -> Option<Result<(String, Setup), Failure>> {
    let ready =
        snapshot.nodes.values().filter(|node| node.has_host && node.readiness == Readiness::Ready);
    let node = ready.min_by_key(|node| node.role().holds_quorum())?;
    let (address, version) = (node.address.clone()?, node.version?);
    let config: SshConfig = serde_json::from_value(ssh.clone().into()).ok()?;
    let (ssh, name) = (Ssh::new(&config, base).ok()?, node.name.clone());
    let host = Host { name: name.clone(), address, ..Host::default() };
    let waiting = format!("Looking at {name} over SSH.");
    let setup = explaining_delay(Setup::of(&ssh, &host, version), &waiting).await;
    Some(setup.map(|setup| (name, setup)))
}

/// Sections of the site file, and the files beside it that they name.
pub(super) async fn for_kubeadm(
    ssh: &Map<String, Value>,
    (found, snapshot): (&Installation, &Snapshot),
    base: &Path,
    notes: &mut Vec<String>,
) -> Result<(String, Vec<(String, String)>)> {
    let setup = match read_a_node(ssh, snapshot, base).await {
        Some(Ok((node, setup))) => {
            notes.push(format!("new nodes will be set up like {node}"));
            Some(setup)
        }
        Some(Err(Failure { message: cause, .. })) => {
            notes.push(format!(
                "how the nodes were installed is not known: {cause}\nto have that written too, delete \
                 the site file and import again with --ssh-user and --ssh-key"
            ));
            None
        }
        None => None,
    };
    let advice = if setup.is_none() { INSTALL_EXAMPLE } else { "" };
    let Setup { install, cri_socket, external_cloud_provider, containerd_config, registries } =
        setup.unwrap_or_default();
    let needs_image = containerd_config.is_none() && cri_socket.is_none();
    let is_external = external_cloud_provider || found.cloud_controller.is_some();
    let settings = [
        ("install", install),
        ("criSocket", json!(cri_socket)),
        ("containerdConfig", json!(containerd_config.as_ref().map(|_| CONTAINERD_CONFIG))),
        ("containerdHosts", json!((!registries.is_empty()).then_some(CONTAINERD_HOSTS))),
        ("sandboxImage", json!(found.mirrored_pause_image.as_ref().filter(|_| needs_image))),
        ("externalCloudProvider", json!(is_external.then_some(true))),
    ];
    let settings: Value = settings.into_iter().filter(|(_, value)| !value.is_null()).collect();
    let joiners = to_text(&json!({"joiners": {"kubeadm": {"kubeadm": settings}}}))?;
    let registries =
        registries.into_iter().map(|(path, text)| (format!("{CONTAINERD_HOSTS}/{path}"), text));
    let config = containerd_config.map(|text| (CONTAINERD_CONFIG.into(), text));
    let text = format!("{}{PROVIDERS}\n{advice}{joiners}", ssh_section(ssh)?);
    Ok((text, config.into_iter().chain(registries).collect()))
}
