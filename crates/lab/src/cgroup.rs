//! The cgroups that hold a lab's processes. They are how the lab knows, and ends, exactly what it started.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::step::wait_for;

const MOUNT: &str = "/sys/fs/cgroup";
const KUBELET_NEEDS: [&str; 4] = ["cpu", "cpuset", "memory", "pids"];
/// The file of cgroup version 1, and that of version 2.
const USUAL_CPU_SHARE: [(&str, usize); 2] = [("cpu.shares", 1024), ("cpu.weight", 100)];

/// One group: a folder in each of the machine's hierarchies.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cgroup {
    folders: Vec<PathBuf>,
}

impl Cgroup {
    /// The group under which labs are made, or why this machine's layout will not do.
    pub fn parent_of_labs() -> Result<Cgroup> {
        let mount = Path::new(MOUNT);
        let version_2 = fs::read_to_string(mount.join("cgroup.subtree_control"));
        let (folders, controllers) = match version_2 {
            // Version 2 gives no controllers to the children of a group with processes, such as the caller's.
            Ok(enabled) => (vec![mount.to_owned()], enabled),
            Err(_) => {
                let own = fs::read_to_string("/proc/self/cgroup")
                    .context("cannot read /proc/self/cgroup")?;
                let mut mounted = hierarchies(&own);
                mounted.retain(|(name, _)| mount.join(name).is_dir());
                let folders = mounted.iter().map(|(name, own)| mount.join(name).join(own));
                (folders.collect(), mounted.iter().map(|(name, _)| name).join(" "))
            }
        };
        for needed in KUBELET_NEEDS {
            ensure!(
                controllers.split([' ', ',', '\n']).any(|name| name == needed),
                "the {needed} cgroup controller is not enabled under {MOUNT}"
            );
        }
        for folder in &folders {
            nix::unistd::access(folder, nix::unistd::AccessFlags::W_OK)
                .with_context(|| format!("cannot make cgroups in {}", folder.display()))?;
        }
        Ok(Cgroup { folders })
    }

    pub fn child(&self, name: &str) -> Cgroup {
        Cgroup { folders: self.folders.iter().map(|path| path.join(name)).collect() }
    }

    pub fn children(&self) -> BTreeSet<String> {
        let folders = self.folders.iter().flat_map(|folder| subfolders(folder));
        folders.filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect()
    }

    pub fn folders(&self) -> &[PathBuf] {
        &self.folders
    }

    pub fn exists(&self) -> bool {
        self.folders.iter().any(|folder| folder.is_dir())
    }

    pub fn create(&self) -> Result<()> {
        for folder in &self.folders {
            create(folder).with_context(|| format!("cannot make cgroup {}", folder.display()))?;
        }
        Ok(())
    }

    /// Lets this group's children use the controllers. In cgroup version 1 they always may.
    pub fn delegate(&self) -> Result<()> {
        for folder in &self.folders {
            let available = fs::read_to_string(folder.join("cgroup.controllers"));
            for controller in available.unwrap_or_default().split_whitespace() {
                let context = || format!("cannot enable {controller} in {}", folder.display());
                fs::write(folder.join("cgroup.subtree_control"), format!("+{controller}"))
                    .with_context(context)?;
            }
        }
        Ok(())
    }

    /// Gives it so many times the usual share of the processors, when those are busy.
    pub fn set_cpu_shares(&self, shares: usize) -> Result<()> {
        for (folder, (name, usual)) in self.folders.iter().cartesian_product(USUAL_CPU_SHARE) {
            let file = folder.join(name);
            if file.exists() {
                fs::write(&file, (shares * usual).to_string())
                    .with_context(|| format!("cannot write {}", file.display()))?;
            }
        }
        Ok(())
    }

    /// The processes in this group and below it.
    pub fn processes(&self) -> BTreeSet<i32> {
        let lists = self.tree().into_iter();
        lists
            .filter_map(|folder| fs::read_to_string(folder.join("cgroup.procs")).ok())
            .flat_map(|list| list.lines().flat_map(str::parse).collect::<Vec<i32>>())
            // A process outside the reader's PID namespace is listed as 0, which `kill` takes for a group.
            .filter(|pid| *pid > 0)
            .collect()
    }

    /// Kills every process in the group, without warning, and removes it.
    pub fn destroy(&self) -> Result<()> {
        let what = "the processes to end and their cgroups to go";
        wait_for(what, Duration::from_secs(120), || {
            // Failures here are races with processes that are ending; the next round sees what is left.
            for pid in self.processes() {
                let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
            }
            for folder in self.tree() {
                // runc freezes a container for a moment at times, and a frozen process cannot die.
                let freezer = folder.join("freezer.state");
                if freezer.exists() {
                    let _ = fs::write(freezer, "THAWED");
                }
            }
            self.remove_empty();
            Ok(!self.exists())
        })
    }

    /// Removes what it can of the group. The kernel refuses for a folder that holds a process.
    pub fn remove_empty(&self) {
        for folder in self.tree() {
            let _ = fs::remove_dir(folder);
        }
    }

    /// Whether the calling process is in this group or below it.
    pub fn holds_caller(&self) -> bool {
        self.processes().contains(&Pid::this().as_raw())
    }

    /// Every folder of the group, children before parents.
    fn tree(&self) -> Vec<PathBuf> {
        let mut found = self.folders.clone();
        let mut next = 0;
        while let Some(folder) = found.get(next) {
            found.extend(subfolders(folder));
            next += 1;
        }
        found.reverse();
        found
    }
}

fn create(folder: &Path) -> std::io::Result<()> {
    fs::create_dir_all(folder)?;
    // A version 1 cpuset starts empty, and takes no process until it is filled.
    if folder.join("tasks").exists() && folder.join("cpuset.cpus").exists() {
        for name in ["cpuset.cpus", "cpuset.mems"] {
            fs::write(folder.join(name), fs::read(folder.with_file_name(name))?)?;
        }
    }
    Ok(())
}

fn subfolders(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    folders.map(|entry| entry.path()).collect()
}

/// From `/proc/PID/cgroup`: the name that each hierarchy is mounted by, and the process's place in it.
fn hierarchies(listing: &str) -> Vec<(&str, &str)> {
    let found = listing.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let name = if controllers.is_empty() { "unified" } else { controllers };
        Some((name.trim_start_matches("name="), path.trim_start_matches('/')))
    });
    found.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hierarchies_are_found_by_their_mount_names() {
        let listing = "9:name=systemd:/\n4:memory:/jobs/a:b\n2:cpu,cpuacct:/user.slice\n0::/\n";
        assert_eq!(
            hierarchies(listing),
            [
                ("systemd", ""),
                ("memory", "jobs/a:b"),
                ("cpu,cpuacct", "user.slice"),
                ("unified", "")
            ]
        );
    }
}
