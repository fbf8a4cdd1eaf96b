//! What a machine needs before it can carry a lab.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use crate::cgroup::Cgroup;
use crate::step::{SYSTEM_PATH, output, tool};

pub const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
/// A program or a file, and the Debian package that has it.
const NEEDED: [(&str, &str); 9] = [
    ("mmdebstrap", "mmdebstrap"),
    (KEYRING, "debian-archive-keyring"),
    ("gcc", "gcc"),
    ("/usr/lib/x86_64-linux-gnu/libc.a", "libc6-dev"),
    ("ip", "iproute2"),
    ("ssh", "openssh-client"),
    ("mount", "mount"),
    ("nsenter", "util-linux"),
    ("apt-get", "apt"),
];

/// `needed` has programs or files, each with the Debian package that has it.
pub(crate) fn require_tools(who: &str, needed: &[(&str, &str)]) -> Result<()> {
    let exists = |file| SYSTEM_PATH.split(':').any(|dir| Path::new(dir).join(file).exists());
    let missing = needed.iter().filter(|(file, _)| !exists(file));
    let missing = missing.map(|(_, package)| package).join(" ");
    ensure!(
        missing.is_empty(),
        "{who} needs more tools; on Debian, run: apt-get install {missing}"
    );
    Ok(())
}

/// Says why no lab can run on this machine, if none can.
pub fn check_machine() -> Result<()> {
    ensure!(crate::IS_LINUX_64, "the lab needs Linux on x86-64");
    ensure!(nix::unistd::geteuid().is_root(), "the lab needs root, to make namespaces and cgroups");
    require_tools("the lab", &NEEDED)?;
    Cgroup::parent_of_labs()?;
    output(tool("unshare").args(["--net", "--mount", "true"]))
        .context("the lab needs to make namespaces, which is refused here")?;
    Ok(())
}
