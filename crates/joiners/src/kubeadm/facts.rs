//! What `preflight.sh` found on a host.

use std::collections::BTreeSet;

use poolkeeper_exec::Output;
use poolkeeper_model::{Disk, Version};

#[derive(Clone, Debug, Default)]
pub(super) struct Facts {
    pub kernel: String,
    /// As `uname -m` has it.
    pub machine: String,
    pub system: String,
    /// How far the host's clock is ahead of ours.
    pub clock_ahead_seconds: i64,
    pub memory_kib: Option<u64>,
    pub swap_kib: u64,
    pub disks: Vec<Disk>,
    /// Programs that run, and "systemd", "cgroup2", "cni" and "socket".
    pub present: BTreeSet<String>,
    pub kubelet: Option<Version>,
    pub kubeadm: Option<Version>,
    pub state: State,
    /// Why the API server cannot be reached from the host.
    pub unroutable: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum State {
    #[default]
    Unused,
    /// This machine's join began here, and its kubelet has no credentials yet.
    Begun,
    Joined,
    /// Some other node, with its name where that is known.
    Other(String),
    /// No node, but with files of a join that was not this machine's.
    Leftovers,
}

impl Facts {
    pub fn read(output: &Output, clock_ahead_seconds: i64) -> Self {
        let text = |key| output.fact(key).unwrap_or_default().to_owned();
        Self {
            kernel: text("kernel"),
            machine: text("machine"),
            system: text("system"),
            clock_ahead_seconds,
            memory_kib: text("memory").parse().ok(),
            swap_kib: text("swap").parse().unwrap_or(0),
            disks: crate::host::disks(output),
            present: output.told("has").map(str::to_owned).collect(),
            kubelet: Version::reported(&text("kubelet")),
            kubeadm: Version::reported(&text("kubeadm")),
            state: match output.fact("state") {
                Some("begun") => State::Begun,
                Some("joined") => State::Joined,
                Some("other") => State::Other(text("occupant")),
                Some("leftovers") => State::Leftovers,
                _ => State::Unused,
            },
            unroutable: output.fact("unroutable").map(str::to_owned),
        }
    }

    pub fn has(&self, what: &str) -> bool {
        self.present.contains(what)
    }

    /// Kubernetes' name for the processor, if it is released for it.
    pub fn arch(&self) -> Option<&'static str> {
        match self.machine.as_str() {
            "x86_64" => Some("amd64"),
            "aarch64" | "arm64" => Some("arm64"),
            "ppc64le" => Some("ppc64le"),
            "s390x" => Some("s390x"),
            _ => None,
        }
    }

    /// A healthy host with nothing of Kubernetes on it.
    #[cfg(test)]
    pub fn bare() -> Self {
        let present = "systemd cgroup2 apt-get curl flock gzip ip iptables sha256sum tar timeout";
        Self {
            kernel: "Linux".into(),
            machine: "x86_64".into(),
            system: "Debian GNU/Linux 12".into(),
            memory_kib: Some(4 << 20),
            present: present.split(' ').map(str::to_owned).collect(),
            ..Self::default()
        }
    }
}
