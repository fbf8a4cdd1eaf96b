//! A running lab: finding it again, running commands in it, and ending it.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, Command};
use std::thread;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::ServerThread;
use crate::cgroup::Cgroup;
use crate::folder::{self, Folder};
use crate::namespaces::Init;
use crate::parts::Parts;
use crate::step::remove;

/// The cgroup, beside those of the hosts, for what [`Lab::command`] starts.
pub const COMMANDS: &str = "commands";

/// What another process needs to know in order to work a running lab.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub init: Init,
    pub cgroup: Cgroup,
    pub parts: Parts,
}

impl Record {
    pub fn path(folder: &Folder) -> PathBuf {
        folder.state().join("lab.json")
    }

    pub fn read(folder: &Folder) -> Result<Option<Record>> {
        let path = Record::path(folder);
        let context = || format!("cannot read {}", path.display());
        match fs::read(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
            read => serde_json::from_slice(&read.with_context(context)?).with_context(context),
        }
    }
}

/// A running lab.
pub struct Lab {
    pub(crate) folder: Folder,
    pub(crate) record: Record,
    /// Whether dropping this value takes the lab down.
    pub(crate) owner: bool,
    pub(crate) services: Option<ServerThread>,
    /// An attached lab ends when this pipe closes.
    pub(crate) _lifeline: Option<ChildStdin>,
}

impl Lab {
    /// The lab that is up in `dir`. Dropping the value leaves it up.
    pub fn open(dir: impl AsRef<Path>) -> Result<Lab> {
        let folder = Folder::at(dir.as_ref())?;
        let record = Record::read(&folder)?.filter(|record| record.init.is_alive());
        let record = record.with_context(|| {
            let dir = folder.root().display();
            format!("no lab is up in {dir}; start one with `scripts/lab up`")
        })?;
        Ok(Lab { folder, record, owner: false, services: None, _lifeline: None })
    }

    /// Ends the lab in `dir`, if there is one, and deletes its disks. Its logs and site files stay.
    pub fn down(dir: impl AsRef<Path>) -> Result<()> {
        let folder = Folder::at(dir.as_ref())?;
        Record::read(&folder)?.map_or(Ok(()), |record| tear_down(&folder, &record))
    }

    /// The lab's folder, as an absolute path.
    pub fn dir(&self) -> &Path {
        self.folder.root()
    }

    /// The site file, for `poolkeeper --site`.
    pub fn site(&self) -> PathBuf {
        self.folder.join(folder::SITE)
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.join(folder::KUBECONFIG)
    }

    /// A command that runs in the lab's network, with the caller's files and current folder.
    ///
    /// The child process is the program itself, so signals reach it and its exit status is its own.
    /// `KUBECONFIG` and `XDG_STATE_HOME` are the lab's, and the lab's `bin` folder is first on `PATH`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let commands = self.record.cgroup.child(COMMANDS);
        let mut command = Command::new("/usr/bin/nsenter");
        command
            .arg(format!("--net={}", self.record.init.network().display()))
            .args(["/usr/bin/unshare", "--mount", "--propagation=slave", "/bin/sh"])
            .arg(self.folder.script("enter.sh"))
            .arg(self.folder.state())
            // One hierarchy is enough to find the process again.
            .args(commands.folders().last())
            .arg(program)
            // Where poolkeeper keeps a cluster's playbook runs, which would outlive the lab.
            .env("XDG_STATE_HOME", self.state_home());
        self.folder.set_environment(&mut command);
        command
    }

    /// What `XDG_STATE_HOME` is for its commands.
    pub fn state_home(&self) -> PathBuf {
        self.folder.state().join("state")
    }

    /// The poolkeeper that imported the cluster, with the lab's site file.
    pub fn poolkeeper(&self) -> Command {
        let mut command = self.command(self.folder.join(folder::POOLKEEPER));
        command.arg("--site").arg(self.site());
        command
    }

    /// kubectl for the lab's cluster.
    pub fn kubectl(&self) -> Command {
        let mut command = self.command(self.folder.join(folder::KUBECTL));
        command.arg("--kubeconfig").arg(self.kubeconfig());
        command.env("KUBECACHEDIR", self.folder.state().join("kubectl"));
        command
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if !self.owner {
            return;
        }
        if thread::panicking() {
            self.save_journals();
        }
        if let Err(error) = tear_down(&self.folder, &self.record) {
            eprintln!("lab: cannot end the lab in {}: {error:#}", self.dir().display());
        }
    }
}

/// Mounts and links need no care: they are in namespaces that go with their last process.
pub(crate) fn tear_down(folder: &Folder, record: &Record) -> Result<()> {
    ensure!(
        !record.cgroup.holds_caller(),
        "a lab cannot be ended from inside; leave `scripts/lab run` first"
    );
    record.init.end()?;
    record.cgroup.destroy()?;
    remove(&folder.disks())
}
