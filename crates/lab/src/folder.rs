//! Where things are in a lab's folder.

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use crate::address::{self, GATEWAY, Host};
use crate::step::{Log, remove, write};

pub const SITE: &str = "poolkeeper.yaml";
pub const POOLS: &str = "pools.yaml";
pub const KUBECONFIG: &str = "kubeconfig";
pub const SITE_KEY: &str = "id_ed25519";
pub const CONTAINERD_CONFIG: &str = "containerd.toml";
pub const INVENTORY: &str = "inventory";
pub const INVENTORY_FILE: &str = "inventory/inventory.ini";
pub const KUBECTL: &str = "bin/kubectl";
pub const POOLKEEPER: &str = "bin/poolkeeper";
/// Where poolkeeper pins host keys. A new lab has new keys at the old addresses.
const PINNED_KEYS: &str = ".poolkeeper/known_hosts";
const LOGS: &str = "logs";
const STATE: &str = ".lab";

/// All that belongs to one lab, beside its state.
const WRITTEN: [&str; 11] = [
    SITE,
    POOLS,
    KUBECONFIG,
    SITE_KEY,
    "id_ed25519.pub",
    CONTAINERD_CONFIG,
    INVENTORY,
    KUBECTL,
    POOLKEEPER,
    PINNED_KEYS,
    LOGS,
];

/// A lab keeps the scripts that it was started with, so a newer build can still work it.
const SCRIPTS: [(&str, &str); 5] = [
    ("lab-init.sh", include_str!("../assets/lab-init.sh")),
    ("enter.sh", include_str!("../assets/enter.sh")),
    ("host-disk.sh", include_str!("../assets/host-disk.sh")),
    ("host-boot.sh", include_str!("../assets/host-boot.sh")),
    ("host-init.sh", include_str!("../assets/host-init.sh")),
];

#[derive(Clone, Debug)]
pub struct Folder {
    root: PathBuf,
}

impl Folder {
    /// The folder at `dir`, which need not exist.
    pub fn at(dir: &Path) -> Result<Folder> {
        let root = fs::canonicalize(dir)
            .or_else(|_| std::path::absolute(dir))
            .with_context(|| format!("cannot use {dir:?} as a lab's folder"))?;
        Ok(Folder { root })
    }

    /// Readies the folder for a new lab. Only an earlier lab's files are ever replaced.
    pub fn claim(&self) -> Result<()> {
        let earlier_lab = self.state().is_dir();
        for path in WRITTEN.map(|name| self.join(name)) {
            ensure!(
                earlier_lab || fs::symlink_metadata(&path).is_err(),
                "{} is in the way, and no lab made it; choose another folder",
                path.display()
            );
            remove(&path)?;
        }
        remove(&self.state())?;
        fs::create_dir_all(self.join(LOGS))
            .and_then(|()| fs::create_dir_all(self.join("bin")))
            // The disks hold setuid programs and accounts that mean someone else on the machine.
            .and_then(|()| fs::DirBuilder::new().mode(0o700).create(self.state()))
            .with_context(|| format!("cannot make a lab in {}", self.root.display()))?;

        for (name, text) in SCRIPTS {
            write(&self.script(name), text)?;
        }
        write(&self.state().join("etc/hosts"), address::hosts_file())?;
        // Nothing listens there, so a look-up fails at once.
        write(&self.state().join("etc/resolv.conf"), format!("nameserver {GATEWAY}\n"))
    }

    /// Gives a command this folder's kubeconfig, and puts its programs first on the `PATH`.
    pub fn set_environment(&self, command: &mut Command) {
        command.env("KUBECONFIG", self.join(KUBECONFIG));
        let inherited = env::var_os("PATH").unwrap_or_default();
        let folders = [self.join("bin")].into_iter();
        if let Ok(path) = env::join_paths(folders.chain(env::split_paths(&inherited))) {
            command.env("PATH", path);
        }
        // No proxy stands between a lab's parts.
        for name in ["http_proxy", "https_proxy", "all_proxy"] {
            command.env_remove(name).env_remove(name.to_uppercase());
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    pub fn log(&self, name: &str) -> Log {
        Log::new(self.join(LOGS).join(format!("{name}.log")))
    }

    pub fn state(&self) -> PathBuf {
        self.join(STATE)
    }

    pub fn script(&self, name: &str) -> PathBuf {
        self.state().join("scripts").join(name)
    }

    /// The lab's own way into its hosts. The site's key opens only `ops`, so poolkeeper needs sudo.
    pub fn root_key(&self) -> PathBuf {
        self.state().join("root_key")
    }

    pub fn disks(&self) -> PathBuf {
        self.state().join("disks")
    }

    pub fn disk(&self, host: Host) -> PathBuf {
        self.disks().join(host.name())
    }

    /// The hosts that have a disk, control planes first.
    pub fn hosts(&self) -> Vec<Host> {
        let entries = fs::read_dir(self.disks()).into_iter().flatten().flatten();
        entries.filter_map(|entry| Host::named(entry.file_name().to_str()?)).sorted().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_persons_files_are_never_replaced() {
        let dir = tempfile::tempdir().unwrap();
        let folder = Folder::at(dir.path()).unwrap();
        fs::write(folder.join(KUBECONFIG), "production").unwrap();

        let error = folder.claim().unwrap_err().to_string();
        assert!(error.contains("kubeconfig is in the way"), "{error}");
        assert_eq!(fs::read(folder.join(KUBECONFIG)).unwrap(), b"production");
        assert!(!folder.state().exists());
    }

    #[test]
    fn an_earlier_labs_files_are_cleared_and_others_kept() {
        let dir = tempfile::tempdir().unwrap();
        let folder = Folder::at(dir.path()).unwrap();
        folder.claim().unwrap();
        fs::write(folder.join(POOLS), "").unwrap();
        write(&folder.join(PINNED_KEYS), "").unwrap();
        fs::write(folder.join("notes.txt"), "").unwrap();

        folder.claim().unwrap();
        assert!(!folder.join(POOLS).exists());
        assert!(!folder.join(PINNED_KEYS).exists());
        assert!(folder.join("notes.txt").exists());
    }
}
