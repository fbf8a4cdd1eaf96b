//! A lab's hosts: their disks, their power, and the way in.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use crate::Lab;
use crate::address::{GATEWAY, Host, REGISTRY, Role};
use crate::cgroup::Cgroup;
use crate::folder;
use crate::step::{in_parallel, output, remove, tool, wait_for};

/// More would only queue for the processors, and run into systemd's own time limits.
const BOOTING_AT_ONCE: usize = 8;

impl Lab {
    /// Every host, whether on or off: control planes, then workers, then spares.
    pub fn hosts(&self) -> Vec<Host> {
        self.folder.hosts()
    }

    /// The host that has this name or address, or that has become the Node of this name.
    pub fn host(&self, node: &str) -> Result<Host> {
        let hosts = self.hosts();
        let find =
            |matches: &dyn Fn(Host) -> bool| hosts.iter().copied().find(|host| matches(*host));
        find(&|host| host.name() == node || host.address().to_string() == node)
            .or_else(|| {
                let address = self.address_of_node(node)?;
                find(&|host| host.address().to_string() == address)
            })
            // The API may be down or the Node deleted, which is when someone most wants to get in.
            .or_else(|| find(&|host| self.was_joined_as(host, node)))
            .with_context(|| {
                let names = hosts.iter().join(", ");
                format!("the lab has no host or Node named {node:?}; its hosts are {names}")
            })
    }

    fn address_of_node(&self, node: &str) -> Option<String> {
        let address = r#"--output=jsonpath={.status.addresses[?(@.type=="InternalIP")].address}"#;
        let get = ["get", "node", "--request-timeout=3s", address, "--", node];
        output(self.kubectl().args(get).stdin(Stdio::null())).ok()
    }

    fn was_joined_as(&self, host: Host, node: &str) -> bool {
        let read = |path| fs::read_to_string(self.folder.disk(host).join(path)).unwrap_or_default();
        let flag = format!("--hostname-override={node}");
        let flags = read("var/lib/kubelet/kubeadm-flags.env");
        read("upper/etc/hostname").trim() == node
            || flags.split([' ', '"']).any(|word| word == flag)
    }

    /// A command that runs on a host, as root, over SSH.
    ///
    /// One word is a line for the host's shell; several are a program and its arguments, passed exactly;
    /// none is a login.
    pub fn ssh(&self, node: &str, words: &[impl AsRef<str>]) -> Result<Command> {
        self.ssh_with(node, &[], words)
    }

    /// As [`Lab::ssh`], with a terminal on the host.
    pub fn ssh_terminal(&self, node: &str, words: &[impl AsRef<str>]) -> Result<Command> {
        self.ssh_with(node, &["-t"], words)
    }

    /// Runs a line of shell on a host, as root, and returns what it printed. Fails if the line does.
    pub fn shell(&self, node: &str, line: &str) -> Result<String> {
        output(self.ssh(node, &[line])?.stdin(Stdio::null()))
            .with_context(|| format!("`{line}` failed on {node}"))
    }

    fn ssh_with(&self, node: &str, flags: &[&str], words: &[impl AsRef<str>]) -> Result<Command> {
        let host = self.host(node)?;
        ensure!(self.is_on(host), "{host} is off; start it with `scripts/lab power-on`");
        // Relative paths, because ssh splits some at spaces and expands `%` in others.
        let mut command = self.command("/usr/bin/env");
        command.arg("--chdir").arg(self.folder.disk(host));
        command.args(["ssh", "-F", "none", "-i", "../../root_key"]);
        for option in [
            "UserKnownHostsFile=known_hosts",
            "StrictHostKeyChecking=yes",
            "IdentitiesOnly=yes",
            "IdentityAgent=none",
            "BatchMode=yes",
            "LogLevel=ERROR",
            "ConnectTimeout=20",
            "ServerAliveInterval=10",
            // The default key exchange costs a tenth of a second of processor time.
            "KexAlgorithms=curve25519-sha256",
        ] {
            command.args(["-o", option]);
        }
        command.args(flags).arg("--");
        command.arg(format!("root@{}", host.address()));
        command.args(shell_line(words));
        Ok(command)
    }

    /// A host stays on throughout a reboot.
    pub fn is_on(&self, host: Host) -> bool {
        !self.cgroup_of(host).processes().is_empty()
    }

    /// Cuts a host's power: nothing on it gets a warning. Its disk stays.
    pub fn power_off(&self, node: &str) -> Result<()> {
        self.cut_power(self.host(node)?)
    }

    /// Boots a host from its disk, unless it is on, and returns when it has started up.
    pub fn power_on(&self, node: &str) -> Result<()> {
        let host = self.host(node)?;
        // One that is on may be in the middle of a reboot, or of shutting down.
        if self.wait_for_start(host)? {
            return Ok(());
        }
        // A host that shut itself down has left its cgroups behind.
        self.cut_power(host)?;
        self.boot(host)
    }

    /// Boots a host from a fresh, bare disk with a new SSH host key, at the same address.
    pub fn wipe(&self, node: &str) -> Result<()> {
        let host = self.host(node)?;
        self.cut_power(host)?;
        remove(&self.folder.disk(host))?;
        self.make_disk(host, None)?;
        self.boot(host)
    }

    /// Boots one more bare host. The site file is left as it is.
    pub fn add_spare(&self) -> Result<Host> {
        let turn = fs::File::open(self.folder.disks())?;
        turn.lock()?;
        let hosts = self.hosts();
        let spares = hosts.iter().filter(|host| host.role() == Role::Spare);
        let host =
            Role::Spare.hosts(spares.count() + 1)?.into_iter().find(|host| !hosts.contains(host));
        let host = host.context("no address is free")?;
        self.make_disk(host, None)?;
        drop(turn);
        self.boot(host)?;
        Ok(host)
    }

    pub(crate) fn create_hosts(&self, hosts: &[Host]) -> Result<()> {
        hosts.chunks(BOOTING_AT_ONCE).try_for_each(|batch| {
            in_parallel(batch, |&host| {
                let installed = self.record.parts.installed.as_deref();
                self.make_disk(host, installed.filter(|_| host.role() != Role::Spare))?;
                self.boot(host)
            })
        })
    }

    /// Copies each running host's journal into the lab's logs, as far as it can be had.
    pub(crate) fn save_journals(&self) {
        let _ = in_parallel(&self.hosts(), |host| {
            let log = self.folder.log(&format!("{host}-journal"));
            let mut journal = self.ssh(&host.name(), &["journalctl --no-pager"])?;
            log.run(journal.stdin(Stdio::null()))
        });
    }

    pub(crate) fn cgroup_of(&self, host: Host) -> Cgroup {
        self.record.cgroup.child(&host.name())
    }

    fn make_disk(&self, host: Host, layer: Option<&Path>) -> Result<()> {
        let disk = self.folder.disk(host);
        fs::create_dir_all(&disk).with_context(|| format!("cannot make {}", disk.display()))?;
        let mut script = tool("bash");
        script
            .arg(self.folder.script("host-disk.sh"))
            .current_dir(disk)
            .envs(place(host))
            .env("REGISTRY", REGISTRY)
            .env("ROOTFS", &self.record.parts.rootfs)
            .env("LAYER", layer.unwrap_or(Path::new("")))
            .env("STATE", self.folder.state())
            .env("SITE_KEY", self.folder.join(folder::SITE_KEY));
        let log = self.folder.log(&host.name());
        log.run(&mut script).with_context(|| format!("cannot make the disk of {host}"))
    }

    fn boot(&self, host: Host) -> Result<()> {
        let log = self.folder.log(&host.name());
        let cgroup = self.cgroup_of(host);
        cgroup.create()?;
        let mut script = self.record.init.tool("bash");
        script
            .arg(self.folder.script("host-boot.sh"))
            .args(cgroup.folders())
            .envs(place(host))
            .env("DISK", self.folder.disk(host));
        log.run(&mut script).with_context(|| format!("cannot boot {host}"))?;
        ensure!(self.wait_for_start(host)?, "cannot boot {host}: it stopped; {}", log.ending());
        Ok(())
    }

    /// Waits until a host has started up or is off, and says whether it has started.
    fn wait_for_start(&self, host: Host) -> Result<bool> {
        let log = self.folder.log(&host.name());
        // A failed unit makes the system "degraded", which is still up.
        let started = "systemctl is-system-running --wait | grep -qE 'running|degraded'";
        let mut refusal = None;
        let waited = wait_for("it to answer over SSH", Duration::from_secs(120), || {
            refusal = self.shell(&host.name(), started).err();
            Ok(refusal.is_none() || !self.is_on(host))
        });
        if let (Err(_), Some(refusal)) = (&waited, &refusal) {
            log.note(&format!("{refusal:#}"))?;
        }
        waited.map_err(|error| anyhow::anyhow!("cannot boot {host}: {error}; {}", log.ending()))?;
        Ok(refusal.is_none())
    }

    fn cut_power(&self, host: Host) -> Result<()> {
        self.cgroup_of(host).destroy().with_context(|| format!("cannot power off {host}"))?;
        // The link goes with the host's network namespace, but a closing socket can keep that for minutes.
        // Deleting it fails where it has gone already.
        let _ = output(self.record.init.tool("ip").args(["link", "delete", &host.name()]));
        Ok(())
    }
}

/// A host's place in the network, as the scripts take it.
fn place(host: Host) -> [(&'static str, String); 4] {
    [
        ("NAME", host.name()),
        ("ADDRESS", host.address().to_string()),
        ("MAC", host.mac()),
        ("GATEWAY", GATEWAY.to_string()),
    ]
}

fn shell_line(words: &[impl AsRef<str>]) -> Option<String> {
    match words {
        [] => None,
        [line] => Some(line.as_ref().to_owned()),
        _ => {
            let quote = |word: &str| format!("'{}'", word.replace('\'', r"'\''"));
            Some(words.iter().map(|word| quote(word.as_ref())).join(" "))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn through_a_shell(words: &[&str]) -> String {
        output(tool("sh").arg("-c").args(shell_line(words))).unwrap()
    }

    #[test]
    fn several_words_arrive_as_they_are() {
        let printed = through_a_shell(&["printf", "[%s]", "a b", "it's", "$HOME", "", "*"]);
        assert_eq!(printed, "[a b][it's][$HOME][][*]");
    }

    #[test]
    fn one_word_is_a_line_of_shell() {
        assert_eq!(through_a_shell(&["echo a | tr a b"]), "b\n");
    }
}
