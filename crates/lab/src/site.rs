//! What a lab hands to poolkeeper: the site file, the files that it names, and the first import.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result};

use crate::address::{FILES, Host, Role};
use crate::folder;
use crate::kubespray::Kubespray;
use crate::step::{output, remove, tool, write};
use crate::{Lab, PAUSE_IMAGE};

pub const CONTAINERD_CONFIG: &str = include_str!("../assets/containerd.toml");

pub fn write_files(lab: &Lab, hosts: &[Host], kubespray: Option<&Kubespray>) -> Result<()> {
    for key in [lab.folder.join(folder::SITE_KEY), lab.folder.root_key()] {
        let arguments = ["-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f"];
        output(tool("ssh-keygen").args(arguments).arg(&key))
            .with_context(|| format!("cannot make {}", key.display()))?;
    }
    if kubespray.is_none() {
        write(&lab.folder.join(folder::CONTAINERD_CONFIG), CONTAINERD_CONFIG)?;
    }
    let joiner = kubespray.map_or_else(kubeadm_joiner, Kubespray::joiner);
    write(&lab.site(), site_file(hosts, &joiner))?;
    let kubectl = lab.record.parts.kubernetes(&lab.record.parts.version).join("kubectl");
    link(lab, &kubectl, folder::KUBECTL)
}

pub fn import(lab: &Lab, poolkeeper: &Path) -> Result<()> {
    link(lab, poolkeeper, folder::POOLKEEPER)?;
    let command = || {
        let mut command = lab.poolkeeper();
        command.current_dir(lab.dir()).stdin(Stdio::null());
        command
    };
    let log = lab.folder.log("import");
    let inventory = ["--inventory", folder::INVENTORY_FILE];
    let inventory = lab.record.parts.installed.is_none().then_some(inventory);
    log.run(command().arg("import").args(inventory.into_iter().flatten()))?;
    let pools = lab.folder.join(folder::POOLS);
    log.run(command().args(["apply", "-f"]).arg(pools).arg("--yes"))
}

fn link(lab: &Lab, program: &Path, name: &str) -> Result<()> {
    let path = lab.folder.join(name);
    remove(&path)?;
    symlink(program, &path).with_context(|| format!("cannot make {}", path.display()))
}

impl Host {
    /// This host as an item of a static provider's `hosts`.
    pub fn site_entry(self) -> String {
        format!("{{name: {self}, address: {}}}", self.address())
    }
}

fn site_file(hosts: &[Host], joiner: &str) -> String {
    let spares = hosts.iter().filter(|host| host.role() == Role::Spare);
    let mut spares: String =
        spares.map(|host| format!("\n        - {}", host.site_entry())).collect();
    if spares.is_empty() {
        spares.push_str(" []");
    }
    let (kubeconfig, key) = (folder::KUBECONFIG, folder::SITE_KEY);
    format!(
        r#"# These addresses exist only inside the lab: run poolkeeper through `scripts/lab run`.
apiVersion: poolkeeper.dev/v1
kind: Site
cluster: lab
kubernetes: {{kubeconfig: {kubeconfig}}}
ssh: {{user: ops, identityFile: {key}}}
proof: {{image: "{PAUSE_IMAGE}"}}
controlPlane:
  loadBalancer: {{automatic: true}}
providers:
  hosts:
    static:
      hosts:{spares}
joiners:
{joiner}"#
    )
}

fn kubeadm_joiner() -> String {
    let containerd_config = folder::CONTAINERD_CONFIG;
    format!(
        r#"  kubeadm:
    kubeadm:
      install:
        binaries:
          kubernetes: "{FILES}/kubernetes/v{{version}}/bin/linux/{{arch}}"
          containerd: "{FILES}/containerd/containerd-linux-{{arch}}.tar.gz"
          runc: "{FILES}/runc/runc.{{arch}}"
          cniPlugins: "{FILES}/cni/cni-plugins-linux-{{arch}}.tgz"
          crictl: "{FILES}/crictl/crictl-linux-{{arch}}.tar.gz"
      containerdConfig: {containerd_config}
"#
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Options;

    fn site_with(spares: usize) -> String {
        let options = Options { spares, ..Options::default() };
        site_file(&options.hosts().unwrap(), &kubeadm_joiner())
    }

    #[test]
    fn only_the_spares_are_offered() {
        let hosts = "      hosts:
        - {name: spare1, address: 10.77.0.31}
        - {name: spare2, address: 10.77.0.32}
joiners:";
        assert!(site_with(2).contains(hosts));
        assert!(site_with(0).contains("      hosts: []\njoiners:"));
    }

    #[test]
    fn containerd_is_given_the_pause_image_that_the_registry_has() {
        assert!(CONTAINERD_CONFIG.contains(&format!("sandbox_image = \"{PAUSE_IMAGE}\"")));
    }
}
