//! What cloud-init's VMware data source reads from a VM's extraConfig.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use poolkeeper_exec::resolve_path;
use poolkeeper_model::CreateRequest;
use secrecy::ExposeSecret;
use serde_json::{Map, json};

use super::address::Subnet;
use super::config::{Config, is_public_key};
use super::vm::Vm;
use crate::obstacle::Obstacle;

pub fn ssh_keys(config: &Config, base: &Path) -> Result<Vec<String>, Obstacle> {
    let mut keys: Vec<String> = config.ssh_keys.iter().map(|key| key.trim().into()).collect();
    for path in config.ssh_key_files.iter().map(|path| resolve_path(base, path)) {
        let text = poolkeeper_exec::read_text(&path)
            .map_err(|cause| Obstacle::Unfit(format!("cannot read {}: {cause}", path.display())))?;
        let mut lines: Vec<&str> = text.lines().map(str::trim).collect();
        lines.retain(|line| !line.is_empty() && !line.starts_with('#'));
        if lines.is_empty() || !lines.iter().all(|line| is_public_key(line)) {
            return Err(Obstacle::Unfit(format!(
                "{} is not a file of public keys; name the .pub file under sshKeyFiles",
                path.display()
            )));
        }
        keys.extend(lines.into_iter().map(str::to_owned));
    }
    Ok(keys)
}

/// An empty value removes a key, so nothing is inherited from the template.
pub fn options(
    config: &Config,
    vm: &Vm,
    request: &CreateRequest,
    ssh_keys: &[String],
) -> Vec<(&'static str, String)> {
    let mut metadata = json!({
        "instance-id": vm.id(),
        "local-hostname": request.name,
        "public-keys": ssh_keys,
        // The guest clears its user data, with the join token, once it has read it.
        "redact": ["userdata"],
    });
    let dhcp = if config.subnet().is_some_and(Subnet::is_ipv6) { "dhcp6" } else { "dhcp4" };
    let addresses = vm.adapters().map(|adapter| adapter.text_of("macAddress"));
    let adapters: Map<_, _> = (addresses.filter(|address| !address.is_empty()).enumerate())
        .map(|(index, address)| {
            let name = format!("eth{index}");
            // By default DHCP knows a guest by /etc/machine-id, which clones may share.
            let adapter = json!({
                "match": {"macaddress": address}, "set-name": name, dhcp: true, "dhcp-identifier": "mac",
            });
            (name, adapter)
        })
        .collect();
    if !adapters.is_empty() {
        metadata["network"] = json!({"version": 2, "ethernets": adapters});
    }
    let user_data = request.user_data.as_ref().map(|data| STANDARD.encode(data.expose_secret()));
    vec![
        ("guestinfo.metadata", STANDARD.encode(metadata.to_string())),
        ("guestinfo.metadata.encoding", "base64".into()),
        ("guestinfo.userdata", user_data.unwrap_or_default()),
        ("guestinfo.userdata.encoding", "base64".into()),
    ]
}
