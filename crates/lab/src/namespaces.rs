//! The lab's own network and process namespaces, which its first process holds open.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{ChildStdin, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::address::GATEWAY;
use crate::folder::Folder;
use crate::step::{tool, wait_for};

const CGROUP_PREFIX: &str = "poolkeeper-lab-";

/// The lab's process 1. Its start time tells it from a later process with the same id.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Init {
    pid: i32,
    started: u64,
}

impl Init {
    /// Makes the namespaces. An `attached` lab ends when the returned pipe closes.
    pub fn start(folder: &Folder, attached: bool) -> Result<(Init, Option<ChildStdin>)> {
        let log = folder.log("network");
        let mut starter = tool("setsid")
            .args(["--fork", "unshare", "--net", "--mount", "--pid", "--fork", "bash"])
            .arg(folder.script("lab-init.sh"))
            .arg(if attached { "attached" } else { "detached" })
            .arg(folder.state())
            .arg(GATEWAY.to_string())
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(log.open()?)
            .spawn()
            .context("cannot start setsid")?;
        let lifeline = starter.stdin.take().filter(|_| attached);
        let mut answer = String::new();
        if let Some(stdout) = starter.stdout.take() {
            BufReader::new(stdout).read_line(&mut answer)?;
        }
        starter.wait()?;
        let init = answer.trim().parse().ok().and_then(Init::with_pid);
        Ok((init.with_context(|| log.ending())?, lifeline))
    }

    fn with_pid(pid: i32) -> Option<Init> {
        let started = start_time(&fs::read_to_string(format!("/proc/{pid}/stat")).ok()?)?;
        Some(Init { pid, started })
    }

    pub fn is_alive(self) -> bool {
        Init::with_pid(self.pid) == Some(self)
    }

    /// A name that no other lab has, and from which [`Init::of_cgroup`] tells whether its lab lives.
    pub fn cgroup_name(self) -> String {
        format!("{CGROUP_PREFIX}{}-{}", self.pid, self.started)
    }

    pub fn of_cgroup(name: &str) -> Option<Init> {
        let (pid, started) = name.strip_prefix(CGROUP_PREFIX)?.split_once('-')?;
        Some(Init { pid: pid.parse().ok()?, started: started.parse().ok()? })
    }

    pub fn network(self) -> PathBuf {
        format!("/proc/{}/ns/net", self.pid).into()
    }

    /// A system tool in all of the lab's namespaces. What it leaves running ends with the lab.
    pub fn tool(self, program: impl AsRef<OsStr>) -> Command {
        let mut command = tool("nsenter");
        command.arg(format!("--target={}", self.pid));
        command.args(["--net", "--mount", "--pid", "--"]).arg(program);
        command
    }

    /// Kills the lab's process 1, after which the kernel kills every process in its namespace.
    pub fn end(self) -> Result<()> {
        wait_for("the lab's processes to end", Duration::from_secs(120), || {
            let alive = self.is_alive();
            if alive {
                // It may end by itself between the look and the signal.
                let _ = kill(Pid::from_raw(self.pid), Signal::SIGKILL);
            }
            Ok(!alive)
        })
    }
}

/// From `/proc/PID/stat`, unless the process has ended. Its name may hold spaces and brackets.
fn start_time(stat: &str) -> Option<u64> {
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    fields.next().filter(|state| !["Z", "X"].contains(state))?;
    fields.nth(18)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zombie_has_no_start_time() {
        let stat = "7 (a) b) S 1 7 7 0 -1 4194560 10 0 0 0 1 2 0 0 20 0 1 0 4242 8192 100";
        assert_eq!(start_time(stat), Some(4242));
        assert_eq!(start_time(&stat.replace(" S ", " Z ")), None);
    }

    #[test]
    fn a_reused_process_id_is_not_the_lab() {
        let this = Init::with_pid(Pid::this().as_raw()).unwrap();
        assert!(this.is_alive());
        assert_eq!(Init::of_cgroup(&this.cgroup_name()), Some(this));
        let earlier = Init { started: this.started - 1, ..this };
        assert!(!earlier.is_alive());
    }
}
