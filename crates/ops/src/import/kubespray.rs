//! The part of a site file that a Kubespray inventory gives: the joiner, and how to log in.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use poolkeeper_ansible::checks::Survey;
use poolkeeper_ansible::kubespray::{Cluster, Member, PORT, USER, literal};
use poolkeeper_exec::SshConfig;
use serde_json::{Map, Value, json};

use crate::{Error, Result};

const KEY_FILE: [&str; 2] = ["ansible_ssh_private_key_file", "ansible_private_key_file"];
const SSH_OPTIONS: [&str; 2] = ["ansible_ssh_common_args", "ansible_ssh_extra_args"];

pub struct Paths {
    /// The site file's folder.
    base: PathBuf,
    inventory: PathBuf,
    checkout: Option<PathBuf>,
}

impl Paths {
    pub fn new(site: &Path, inventory: &Path, given: Option<&Path>) -> Result<Self> {
        let is_checkout = |folder: &Path| folder.join("scale.yml").is_file();
        if let Some(given) = given.filter(|given| !is_checkout(given)) {
            return Err(Error::invalid(format!(
                "{} has no scale.yml; give --checkout the top folder of Kubespray",
                given.display()
            )));
        }
        let inventory = real(inventory);
        // Either the inventory is inside the checkout, or the checkout is a submodule beside it.
        let above =
            inventory.ancestors().flat_map(|folder| [folder.into(), folder.join("kubespray")]);
        let checkout = given.map(real).into_iter().chain(above).find(|folder| is_checkout(folder));
        let base = real(site).parent().map(Path::to_owned).unwrap_or_default();
        Ok(Self { base, inventory, checkout })
    }

    fn relative(&self, path: &Path) -> String {
        let path = pathdiff::diff_paths(path, &self.base).unwrap_or(path.to_owned());
        if path.as_os_str().is_empty() { ".".into() } else { path.to_string_lossy().into() }
    }

    /// The entry under `joiners`. `groups` are by the pool's name.
    pub fn joiner(&self, groups: &BTreeMap<String, String>, notes: &mut Vec<String>) -> Value {
        let checkout = self.checkout.as_deref().map(|checkout| self.relative(checkout));
        if checkout.is_none() {
            let note = "no Kubespray checkout is above the inventory; before a pool changes size, \
                        clone the release that built the cluster as kubespray beside the site file, \
                        or correct the joiner's checkout";
            notes.push(note.into());
        }
        let checkout = checkout.unwrap_or("kubespray".into());
        let mut joiner = json!({"checkout": checkout, "inventory": self.relative(&self.inventory)});
        if !groups.is_empty() {
            joiner["pools"] = pools(groups);
        }
        json!({"kubespray": {"kubespray": joiner}})
    }

    /// What most of the cluster's hosts use.
    pub fn ssh(&self, survey: &Survey, notes: &mut Vec<String>) -> Map<String, Value> {
        let usual = |names: &[&str]| usual(&survey.members, names);
        // Ansible runs in the checkout, so that is where a relative path starts.
        let key_file = usual(&KEY_FILE).map(|path| match &self.checkout {
            Some(checkout) if !path.starts_with(['/', '~']) => self.relative(&checkout.join(path)),
            _ => path,
        });
        let options = usual(&SSH_OPTIONS).unwrap_or_default();
        let jump_host = bastion(survey).or_else(|| proxy_jump(&options));
        if jump_host.is_none() && options.contains("ProxyCommand") {
            let note =
                "the inventory logs in through a ProxyCommand; name its host as ssh.jumpHost";
            notes.push(note.into());
        }
        let port =
            usual(&PORT).and_then(|port| port.parse::<u16>().ok()).filter(|port| *port != 22);
        let fields = [
            ("user", json!(usual(&USER))),
            ("port", json!(port)),
            ("identityFile", json!(key_file)),
            ("jumpHost", json!(jump_host)),
        ];
        let mut ssh = Map::new();
        for (name, value) in fields.into_iter().filter(|(_, value)| !value.is_null()) {
            let alone = serde_json::from_value::<SshConfig>(json!({name: value}));
            match alone.unwrap_or_default().problems().first() {
                Some(problem) => notes.push(format!("ssh.{name} is left out: {}", problem.message)),
                None => _ = ssh.insert(name.into(), value),
            }
        }
        ssh
    }
}

pub fn pools(groups: &BTreeMap<String, String>) -> Value {
    groups.iter().map(|(pool, group)| (pool.clone(), json!({"group": group}))).collect()
}

/// A link to a file is kept as it is, since Ansible looks for group_vars beside the link.
fn real(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or(path.to_owned());
    let found = match (path.is_dir(), path.parent(), path.file_name()) {
        (false, Some(folder), Some(name)) => folder.canonicalize().map(|folder| folder.join(name)),
        _ => path.canonicalize(),
    };
    found.unwrap_or(path)
}

/// The most common value of the variable among these hosts. Being unset counts as a value too.
fn usual(members: &[Member], names: &[&str]) -> Option<String> {
    let counts = members.iter().counts_by(|member| literal(&member.vars, names));
    counts.into_iter().map(|(value, count)| (count, value)).max()?.1
}

/// Kubespray goes through the first host of that group.
fn bastion(survey: &Survey) -> Option<String> {
    let first = *survey.inventory.hosts_in("bastion").first()?;
    let bastion = Cluster(survey.inventory).member(first).ok()?;
    let address = bastion.address()?;
    let address = if address.contains(':') { format!("[{address}]") } else { address };
    let user = literal(&bastion.vars, &USER).map(|user| user + "@");
    let port = literal(&bastion.vars, &PORT).map(|port| format!(":{port}"));
    Some(user.unwrap_or_default() + &address + &port.unwrap_or_default())
}

fn proxy_jump(options: &str) -> Option<String> {
    let mut words = options.split([' ', '=', '"', '\'']).filter(|word| !word.is_empty());
    words.find(|word| *word == "-J" || word.ends_with("ProxyJump"))?;
    words.next().map(str::to_owned)
}
