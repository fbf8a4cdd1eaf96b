use std::collections::BTreeMap;
use std::path::PathBuf;

use poolkeeper_exec::is_plain_word;
use poolkeeper_model::{Invalid, Problem};
use schemars::JsonSchema;
use serde::Deserialize;

use super::address;

/// Where `fromNodes` puts the programs on a new host. `binaries.sh` removes it.
pub(super) const COPIES_FOLDER: &str = "/var/lib/poolkeeper/downloads.copied";

/// Joins hosts with `kubeadm join`, over SSH or at first boot.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(rename = "KubeadmJoiner")]
pub struct Config {
    /// Where to get what a host lacks. Without it, hosts must have all they need.
    pub install: Option<Install>,
    /// A local file that becomes /etc/containerd/config.toml.
    pub containerd_config: Option<PathBuf>,
    /// A local folder whose files go to /etc/containerd/certs.d, as REGISTRY/hosts.toml does.
    pub containerd_hosts: Option<PathBuf>,
    /// The pause image for containerd, on a site that has no containerdConfig.
    pub sandbox_image: Option<String>,
    /// The socket of a runtime that hosts already run. containerd is then left alone.
    pub cri_socket: Option<String>,
    /// Have new machines join by their user data, so that they need not be reachable by SSH.
    #[serde(default)]
    pub cloud_init: bool,
    /// Start kubelets with --cloud-provider=external, for a cluster with a cloud controller manager.
    #[serde(default)]
    pub external_cloud_provider: bool,
    /// Accept hosts with swap on. The cluster's kubelet configuration must allow it too.
    pub allow_swap: Option<bool>,
    /// Names of kubeadm's own checks whose failure is only a warning.
    pub ignore_preflight_errors: Option<Vec<String>>,
}

/// One of the three.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Install {
    pub binaries: Option<Binaries>,
    pub packages: Option<Packages>,
    /// Copy the programs over SSH from a node that has the version, a control-plane host first.
    #[serde(default)]
    pub from_nodes: bool,
}

/// Addresses that hosts download from. Each may hold {version}, {minor} and {arch}.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Binaries {
    /// The folder that holds kubeadm and kubelet. The default is the official one.
    pub kubernetes: Option<String>,
    /// A gzipped tar that holds bin/containerd.
    pub containerd: Option<String>,
    pub runc: Option<String>,
    /// A gzipped tar with the plugins at its top.
    pub cni_plugins: Option<String>,
    /// A gzipped tar that holds crictl, which kubeadm needs before 1.31.
    pub crictl: Option<String>,
    /// Checksums by a file's whole address, used in place of the one published beside it.
    pub sha256: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Packages {
    /// For Debian and Ubuntu.
    pub apt: Option<Repository>,
    /// For the RHEL family.
    pub rpm: Option<Repository>,
}

/// A signed repository of kubelet and kubeadm packages, laid out like the official one.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Repository {
    /// Its address, with {minor} for 1.34 and the like. The default is the official one.
    pub repository: Option<String>,
    /// The address of its signing key. The default is where the official repository has it.
    pub key: Option<String>,
    /// The package to take containerd from, out of the repositories that the host has.
    pub containerd_package: Option<String>,
}

impl Config {
    pub fn problems(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        let mut report = |path: &[&str], message: String| problems.push(Problem::at(path, message));
        if let Some(install) = &self.install {
            install.check(&mut |path, message| report(&[&["install"], path].concat(), message));
        }
        if let Some(socket) = &self.cri_socket {
            let path = socket.strip_prefix("unix:///");
            if !path.is_some_and(|path| path.split('/').all(is_plain_word)) {
                let example = "unix:///var/run/crio/crio.sock";
                let message = format!("{socket:?} is not a socket; write it like {example}");
                report(&["criSocket"], message);
            }
            if self.containerd_config.is_some() {
                let message = "with criSocket the runtime is left alone; remove one of the two";
                report(&["containerdConfig"], message.into());
            }
        }
        let is_image = |image: &str| image.split(['/', ':', '@']).all(is_plain_word);
        if let Some(image) = self.sandbox_image.as_ref().filter(|image| !is_image(image)) {
            let example = "registry.example.com/pause:3.10";
            let message = format!("{image:?} is not an image; write it like {example}");
            report(&["sandboxImage"], message);
        }
        if self.cloud_init && self.copies_from_nodes() {
            let message = "that takes SSH, which cloudInit does without; give packages or binaries";
            report(&["install", "fromNodes"], message.into());
        }
        for (index, name) in self.ignore_preflight_errors.iter().flatten().enumerate() {
            if !is_plain_word(name) {
                let message = format!("{name:?} names none of kubeadm's checks; one is NumCPU");
                report(&["ignorePreflightErrors", &index.to_string()], message);
            }
        }
        problems
    }

    pub(super) fn copies_from_nodes(&self) -> bool {
        self.install.as_ref().is_some_and(|install| install.from_nodes)
    }

    /// Whether containerd is ours to install and configure.
    pub(super) fn owns_runtime(&self) -> bool {
        self.cri_socket.is_none()
    }

    pub(super) fn socket(&self) -> &str {
        self.cri_socket.as_deref().unwrap_or("unix:///run/containerd/containerd.sock")
    }

    pub(super) fn ignores(&self, check: &str) -> bool {
        let mut ignored = self.ignore_preflight_errors.iter().flatten();
        ignored.any(|name| name.eq_ignore_ascii_case(check) || name.eq_ignore_ascii_case("all"))
    }
}

type Report<'a> = &'a mut dyn FnMut(&[&str], String);

impl Install {
    pub(super) fn binaries(&self) -> Option<Binaries> {
        self.binaries.clone().or_else(|| self.from_nodes.then(Binaries::copied))
    }

    fn check(&self, report: Report) {
        match (&self.binaries, &self.packages, self.from_nodes) {
            (Some(binaries), None, false) => binaries.check(report),
            (None, None, true) => {}
            (None, Some(Packages { apt, rpm }), false) => {
                for (kind, repository) in [("apt", apt), ("rpm", rpm)] {
                    repository.iter().for_each(|repository| repository.check(kind, report));
                }
            }
            _ => report(
                &[],
                "give one of binaries, packages and fromNodes; `packages: {}` is the official repository"
                    .into(),
            ),
        }
    }
}

impl Binaries {
    /// Where a host finds the programs once they have been copied from another node.
    fn copied() -> Self {
        let file = |name: &str| Some(format!("file://{COPIES_FOLDER}/{name}"));
        Self {
            kubernetes: file(""),
            containerd: file("containerd.tgz"),
            runc: file("runc"),
            cni_plugins: file("cni.tgz"),
            crictl: file("crictl.tgz"),
            sha256: None,
        }
    }

    fn check(&self, report: Report) {
        let addresses = [
            ("kubernetes", &self.kubernetes),
            ("containerd", &self.containerd),
            ("runc", &self.runc),
            ("cniPlugins", &self.cni_plugins),
            ("crictl", &self.crictl),
        ];
        for (field, pattern) in addresses {
            if let Some(Err(Invalid(message))) = pattern.as_deref().map(address::check_pattern) {
                report(&["binaries", field], message);
            }
        }
        for (file, sum) in self.sha256.iter().flatten() {
            let path = ["binaries", "sha256", file];
            if let Err(Invalid(message)) = address::check(file) {
                report(&path, message);
            } else if sum.len() != 64 || !sum.bytes().all(|byte| byte.is_ascii_hexdigit()) {
                report(&path, format!("{sum:?} is not a checksum; give sha256sum's 64 hex digits"));
            }
        }
    }
}

impl Repository {
    fn check(&self, kind: &str, report: Report) {
        for (field, pattern) in [("repository", &self.repository), ("key", &self.key)] {
            if let Some(Err(Invalid(message))) = pattern.as_deref().map(address::check_pattern) {
                report(&["packages", kind, field], message);
            }
        }
        if let Some(name) = self.containerd_package.as_ref().filter(|name| !is_plain_word(name)) {
            let message = format!("{name:?} is not a package's name; write it like containerd.io");
            report(&["packages", kind, "containerdPackage"], message);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn paths(config: Value) -> Vec<String> {
        let problems = serde_json::from_value::<Config>(config).unwrap().problems();
        problems.iter().map(|problem| problem.path.join(".")).collect()
    }

    #[test]
    fn the_short_forms_are_valid() {
        for source in [json!(null), json!({"packages": {}}), json!({"binaries": {}})] {
            assert_eq!(paths(json!({"install": source})), [""; 0]);
        }
    }

    #[test]
    fn every_problem_is_found_at_its_field() {
        assert_eq!(paths(json!({"install": {}})), ["install"]);
        let binaries = json!({"runc": "runc.amd64", "sha256": {"http://a/b": "12"}});
        assert_eq!(
            paths(json!({"install": {"binaries": binaries}, "criSocket": "/run/crio.sock"})),
            ["install.binaries.runc", "install.binaries.sha256.http://a/b", "criSocket"]
        );
        assert_eq!(
            paths(json!({"install": {"packages": {"rpm": {"containerdPackage": "-y *"}}}})),
            ["install.packages.rpm.containerdPackage"]
        );
    }
}
