//! How a present node was set up, from which `import` writes the joiner's settings.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use poolkeeper_exec::{Output, Script, Ssh};
use poolkeeper_model::{Failure, Host, Version};
use serde_json::{Value, json};

use super::registries::is_registry_file;

const LIMIT: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub struct Setup {
    /// The joiner's `install`.
    pub install: Value,
    /// Where the runtime is not containerd.
    pub cri_socket: Option<String>,
    pub external_cloud_provider: bool,
    pub containerd_config: Option<String>,
    /// What is below /etc/containerd/certs.d, by its path there.
    pub registries: BTreeMap<String, String>,
}

impl Setup {
    /// Changes nothing, and pins no key. `version` is the node's.
    pub async fn of(ssh: &Ssh, host: &Host, version: Version) -> Result<Self, Failure> {
        let mut session = ssh.connect(host).await?;
        session.sudo_problem().map_or(Ok(()), |problem| Err(Failure::refused(problem)))?;
        let output = session.run(&Script::new(&[include_str!("scripts/setup.sh")]), LIMIT).await?;
        Ok(Self::read(&output.or_fail(2, Failure::refused)?, version))
    }

    fn read(output: &Output, version: Version) -> Self {
        let some = |key| output.fact(key).filter(|text| !text.is_empty());
        let text = |encoded: &str| String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok();
        let cri_socket =
            some("socket").filter(|socket| !socket.contains("containerd")).map(str::to_owned);
        let install = match some("family") {
            Some(family) => {
                let minor = format!("v{}.{}/", version.major, version.minor);
                let own = some("repository")
                    .filter(|url| url.contains("://") && !url.contains("pkgs.k8s.io"));
                let own = own.map(|url| {
                    format!("{}/", url.trim_end_matches('/')).replace(&minor, "v{minor}/")
                });
                let package = some("runtime-package").map(str::to_owned);
                let settings = [("repository", own), ("containerdPackage", package)];
                let settings = settings.into_iter().filter_map(|(key, value)| Some((key, value?)));
                json!({"packages": {family: settings.collect::<Value>()}})
            }
            // Nothing on a host says where such files came from.
            None => json!({"fromNodes": true}),
        };
        let files = output.told_pairs("registry");
        let files = files.filter(|(_, path)| is_registry_file(path) && cri_socket.is_none());
        Self {
            install,
            external_cloud_provider: some("external").is_some(),
            containerd_config: some("containerd").and_then(text).filter(|_| cri_socket.is_none()),
            registries: files.filter_map(|(file, path)| Some((path.into(), text(file)?))).collect(),
            cri_socket,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(lines: &str) -> Setup {
        Setup::read(&Output { stdout: lines.into(), ..Output::default() }, Version::new(1, 31, 4))
    }

    #[test]
    fn a_mirror_of_packages_is_kept_for_any_version_and_the_official_one_is_left_to_the_default() {
        let mirrored = read(
            "::family apt\n::repository https://mirror.example/k8s/v1.31/deb\n::runtime-package containerd.io",
        );
        let settings = json!({"repository": "https://mirror.example/k8s/v{minor}/deb/", "containerdPackage": "containerd.io"});
        assert_eq!(mirrored.install, json!({"packages": {"apt": settings}}));
        let official =
            read("::family rpm\n::repository https://pkgs.k8s.io/core:/stable:/v1.31/rpm/");
        assert_eq!(official.install, json!({"packages": {"rpm": {}}}));
        assert_eq!(read("").install, json!({"fromNodes": true}));
    }

    #[test]
    fn a_host_cannot_name_a_file_outside_its_folder() {
        let setup =
            read("::registry YQ== ../../.ssh/hosts.toml\n::registry YQ== mirror:5000/hosts.toml");
        assert_eq!(Vec::from_iter(setup.registries.into_keys()), ["mirror:5000/hosts.toml"]);
    }
}
