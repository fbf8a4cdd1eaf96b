//! A sandbox for a benchmark to run in.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::process::run;

pub struct Sandbox<'a> {
    pub poolkeeper: &'a Path,
    pub dir: &'a Path,
}

impl Sandbox<'_> {
    /// Does the work in a new sandbox, and removes that whatever comes of it.
    pub fn within<T>(poolkeeper: &Path, work: impl FnOnce(&Sandbox) -> Result<T>) -> Result<T> {
        let folder = tempfile::tempdir()?;
        let sandbox = Sandbox { poolkeeper, dir: folder.path() };
        sandbox.up(false)?;
        let result = work(&sandbox);
        sandbox.down()?;
        result
    }

    pub fn up(&self, outlive_this_process: bool) -> Result<()> {
        let mut up = Command::new(self.poolkeeper);
        // No node may count as dead because filling the sandbox kept the processors busy.
        up.args(["sandbox", "up", "--node-grace=24h"]).arg(self.dir);
        if !outlive_this_process {
            up.arg(format!("--tied-to={}", std::process::id()));
        }
        run(&mut up).map(drop)
    }

    pub fn down(&self) -> Result<()> {
        run(Command::new(self.poolkeeper).args(["sandbox", "down"]).arg(self.dir)).map(drop)
    }

    pub fn poolkeeper(&self) -> Command {
        let mut command = Command::new(self.poolkeeper);
        command.arg("--site").arg(self.dir);
        command
    }

    /// A site file with the sandbox's provider and joiner, and another way to a cluster.
    pub fn write_site(&self, site: &Path, kubeconfig: &Path) -> Result<()> {
        let own = fs::read_to_string(self.dir.join("poolkeeper.yaml"))?;
        let other = format!("kubeconfig: {}", serde_json::json!(kubeconfig));
        Ok(fs::write(site, own.replace("kubeconfig: kubeconfig", &other))?)
    }

    pub fn kubectl(&self) -> Command {
        Command::new(self.dir.join("bin/kubectl"))
    }
}
