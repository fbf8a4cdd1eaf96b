//! The last steps of a new cluster, whatever made it.

use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde_json::Value;

use crate::address::{API, Host};
use crate::step::{output, step, wait_for};
use crate::{Lab, add_ons};

/// Writes the administrator's kubeconfig, with the lab's load balancer as its server.
pub fn save_kubeconfig(lab: &Lab) -> Result<()> {
    let read = format!("sed 's,server: .*,server: https://{API},' /etc/kubernetes/admin.conf");
    let kubeconfig = lab.shell(&Host::FIRST_CONTROL_PLANE.name(), &read)?;
    fs::File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(lab.kubeconfig())
        .and_then(|mut file| file.write_all(kubeconfig.as_bytes()))
        .with_context(|| format!("cannot write {}", lab.kubeconfig().display()))
}

/// Tests count on every token that they find being poolkeeper's. Uploaded keys go with their token.
pub fn revoke_tokens(lab: &Lab) -> Result<()> {
    let tokens = "--field-selector=type=bootstrap.kubernetes.io/token";
    output(lab.kubectl().args(["delete", "secrets", "--namespace=kube-system", tokens])).map(drop)
}

/// `pods` are those besides the add-ons'.
pub fn wait_until_ready(lab: &Lab, nodes: usize, pods: usize) -> Result<()> {
    step("see the cluster turn Ready", || wait_for_all(lab, nodes + pods + add_ons::pods(nodes)))
}

fn wait_for_all(lab: &Lab, nodes_and_pods: usize) -> Result<()> {
    let get = ["get", "nodes,pods", "--all-namespaces", "--request-timeout=20s"];
    let waited = wait_for("every Node and system pod", Duration::from_secs(300), || {
        let listing = output(lab.kubectl().args(get).arg("--output=json")).unwrap_or_default();
        let listing: Value = serde_json::from_str(&listing).unwrap_or_default();
        let items = listing["items"].as_array().into_iter().flatten();
        Ok(items.filter(|item| is_ready(item)).count() >= nodes_and_pods)
    });
    waited.map_err(|error| {
        let log = lab.folder.log("cluster");
        let _ = log.run(lab.kubectl().args(get));
        anyhow!("{error}; {}", log.ending())
    })
}

fn is_ready(object: &Value) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}
