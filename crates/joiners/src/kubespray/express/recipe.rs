//! What a capture holds besides files that are copied as they are.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use poolkeeper_exec::{Output, is_plain_word};
use poolkeeper_model::{NodeSpec, host_in};
use serde::{Deserialize, Serialize};

use super::{Obstacle, allowed};

/// The sibling puts these in place of its own values, before anything leaves it.
const NAME: &str = "@NAME@";
const ADDRESS: &str = "@ADDRESS@";
const ARGUMENTS: &str = "KUBELET_ARGS=\"";

/// What two hosts must have in common, by its name in words.
pub(super) type Platform = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Recipe {
    pub sibling: String,
    pub taken_at: Timestamp,
    pub platform: Platform,
    kubelet_env: String,
    kubelet_config: String,
    /// The API server as a kubelet reaches it once it has joined.
    pub server: String,
    /// The sibling's entry for that server in /etc/hosts, or nothing.
    pub hosts_entry: String,
    /// Its mode, in lower case.
    pub selinux: String,
    /// Each as key=value.
    pub sysctls: Vec<String>,
    pub modules: Vec<String>,
    pub packages: Vec<String>,
    /// Each as "PATH BASE64".
    pub resolver_edits: Vec<String>,
}

pub(super) fn platform(told: &Output) -> Platform {
    let facts = told.told("platform").filter_map(|fact| fact.split_once('='));
    facts.map(|(name, value)| (name.into(), value.trim().into())).collect()
}

impl Recipe {
    /// From what `survey.sh` has told.
    pub fn new(sibling: &str, told: &Output) -> Result<Self, Obstacle> {
        let file = |key: &str| {
            let bytes = told.fact(key).and_then(|text| STANDARD.decode(text).ok());
            let text = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
            text.ok_or_else(|| format!("its {key} is too long, or is no text"))
        };
        let all = |key| told.told(key).map(str::to_owned);
        let is_known = |name: &String| allowed::PACKAGES.split(' ').any(|known| known == name);
        let recipe = Self {
            sibling: sibling.into(),
            taken_at: Timestamp::now(),
            platform: platform(told),
            kubelet_env: file("kubelet.env")?,
            kubelet_config: file("kubelet-config.yaml")?,
            server: told.fact("server").unwrap_or_default().into(),
            hosts_entry: told.fact("hosts-entry").unwrap_or_default().into(),
            selinux: told.fact("selinux").unwrap_or_default().to_lowercase(),
            sysctls: all("sysctl").collect(),
            modules: all("module").filter(|name| is_plain_word(name)).collect(),
            packages: all("package").filter(is_known).collect(),
            resolver_edits: all("resolver-edit").collect(),
        };
        let is_plain = |c: char| c.is_ascii_alphanumeric() || ".-:[]".contains(c);
        let server = recipe.server.strip_prefix("https://");
        if !server.is_some_and(|server| server.chars().all(is_plain)) {
            return Err("its kubelet.conf names no plain server".into());
        }
        if recipe.end_of_arguments().is_none() || !recipe.kubelet_env.contains(ADDRESS) {
            return Err("its kubelet.env is not laid out as Kubespray's".into());
        }
        Ok(recipe)
    }

    /// The first way in which a host is unlike the sibling.
    pub fn mismatch(&self, host: &Platform) -> Option<Obstacle> {
        let differs = |(name, value): &(&String, &String)| host.get(*name) != Some(value);
        let (name, value) = self.platform.iter().find(differs)?;
        let own = host.get(name).map_or("unknown", String::as_str);
        Some(format!("its {name} is {own}, and that of {} is {value}", self.sibling))
    }

    /// The same for a host that is a node already. A copy leaves these as they are on it.
    pub fn unlike(&self, host: &Self) -> Option<Obstacle> {
        let differences = [
            (host.server != self.server, "its kubelet's API server is"),
            (host.resolver_edits != self.resolver_edits, "its resolver's settings are"),
        ];
        let other = differences.into_iter().find(|(differs, _)| *differs);
        self.mismatch(&host.platform)
            .or(other.map(|(_, what)| format!("{what} not as on {}", self.sibling)))
    }

    /// Kubespray keeps each host's own name servers behind the cluster's, except in systemd-resolved.
    pub fn would_drop(&self, name_server: &str) -> bool {
        let edits = self.resolver_edits.iter().filter_map(|edit| edit.split_once(' '));
        let mut lists =
            edits.filter(|(path, _)| path.ends_with(".conf") && !path.contains("systemd"));
        lists.any(|(_, encoded)| {
            let text = STANDARD.decode(encoded).unwrap_or_default();
            let mut words = text.split(|byte| b" \n,;=".contains(byte));
            !words.any(|word| word == name_server.as_bytes())
        })
    }

    /// A top-level value of the kubelet's configuration.
    pub fn kubelet_setting(&self, name: &str) -> Option<&str> {
        let mut lines = self.kubelet_config.lines().filter_map(|line| line.split_once(':'));
        let (_, value) = lines.rfind(|(key, _)| key.trim_end() == name)?;
        Some(value.trim().trim_matches(['"', '\'']))
    }

    /// The name server that the kubelet gives to pods.
    pub fn cluster_dns(&self) -> Option<&str> {
        let mut lines = self.kubelet_config.lines().skip_while(|line| line.trim() != "clusterDNS:");
        lines.nth(1)?.trim().strip_prefix("- ")
    }

    fn end_of_arguments(&self) -> Option<usize> {
        let start = self.kubelet_env.find(ARGUMENTS)? + ARGUMENTS.len();
        Some(start + self.kubelet_env[start..].find("\"\n")?)
    }

    /// Without flags it is byte for byte what Kubespray writes, which so restarts nothing later.
    pub fn kubelet_env(&self, node: &NodeSpec, address: &str, flags: &[String]) -> String {
        let mut text = self.kubelet_env.clone();
        if let Some(end) = self.end_of_arguments() {
            text.insert_str(end, &flags.iter().map(|flag| format!(" {flag}")).collect::<String>());
        }
        text.replace(NAME, &node.name).replace(ADDRESS, address)
    }

    pub fn kubelet_config(&self, address: &str) -> String {
        self.kubelet_config.replace(ADDRESS, address)
    }
}

/// A local proxy must list each control-plane host, and no other.
pub(super) fn check_upstreams(
    upstreams: &[&str],
    control_planes: &[BTreeSet<String>],
) -> Result<(), Obstacle> {
    let is_listed = |addresses: &BTreeSet<String>| {
        upstreams.iter().any(|upstream| addresses.contains(host_in(upstream)))
    };
    let is_current =
        upstreams.len() == control_planes.len() && control_planes.iter().all(is_listed);
    match upstreams.is_empty() || is_current {
        true => Ok(()),
        false => Err(format!(
            "its API proxy lists {}, which is not the inventory's control plane",
            upstreams.join(", ")
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_must_list_exactly_the_control_plane() {
        let hosts = [["10.0.0.1".to_owned()].into(), ["fd00::2".to_owned()].into()];
        assert!(check_upstreams(&["10.0.0.1:6443", "[fd00::2]:6443"], &hosts).is_ok());
        assert!(check_upstreams(&[], &hosts).is_ok());
        assert!(check_upstreams(&["10.0.0.1:6443"], &hosts).is_err());
        assert!(check_upstreams(&["10.0.0.1:6443", "10.0.0.9:6443"], &hosts).is_err());
    }

    #[test]
    fn each_difference_of_platform_is_named() {
        let names = ["system", "architecture", "kernel", "cgroup version", "SELinux", "resolver"];
        let platform: Platform = names.map(|name| (name.to_owned(), "one".to_owned())).into();
        let recipe =
            Recipe { sibling: "web-01".into(), platform: platform.clone(), ..Recipe::default() };
        assert_eq!(recipe.mismatch(&platform), None);
        for name in names {
            let mut host = platform.clone();
            host.insert(name.into(), "two".into());
            assert_eq!(
                recipe.mismatch(&host).unwrap(),
                format!("its {name} is two, and that of web-01 is one")
            );
        }
    }
}
