//! The lab of `scripts/lab up --openstack`: a cloud, and a sandbox cluster that its servers join.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use poolkeeper_sandbox as sandbox;

use super::{CLOUD, Cloud, FLAVOR, FOLDER, IMAGE, NETWORK, Quotas};
use crate::folder::{Folder, KUBECONFIG, POOLKEEPER, SITE};
use crate::step::{block_on, joined, remove, step};

const CLOUDS: &str = "clouds.yaml";
/// The first line of [`CLOUDS`], which is written first and removed last. It makes the folder ours.
const STAMP: &str = "# Written by `scripts/lab up --openstack`; `scripts/lab down` removes it.\n";

/// It runs on loopback, and lasts until [`CloudLab::down`].
pub struct CloudLab {
    folder: Folder,
}

impl CloudLab {
    /// `daemon` is as in [`sandbox::Options`]. The lab's `bin` gets a link to `poolkeeper`.
    pub fn up(dir: &Path, daemon: Vec<OsString>, poolkeeper: &Path) -> Result<CloudLab> {
        let lab = CloudLab { folder: Folder::at(dir)? };
        let clouds = lab.claim()?;
        lab.fill(clouds, daemon, poolkeeper).inspect_err(|_| {
            // The cloud has stopped by itself. If it failed, its logs stay until `down`.
            let _ = block_on(sandbox::down(dir));
        })?;
        Ok(lab)
    }

    /// The lab that `up` made or began in `dir`, whether or not it still runs.
    pub fn find(dir: &Path) -> Result<Option<CloudLab>> {
        let folder = Folder::at(dir)?;
        let is_ours =
            fs::read_to_string(folder.join(CLOUDS)).is_ok_and(|text| text.starts_with(STAMP));
        Ok(is_ours.then_some(CloudLab { folder }))
    }

    /// Ends the cloud and the cluster, and removes all that `up` wrote.
    pub fn down(self) -> Result<()> {
        remove(&self.folder.join(POOLKEEPER))?;
        Cloud::stop(&self.folder.join(FOLDER))?;
        remove(&self.folder.join(FOLDER))?;
        block_on(sandbox::down(self.folder.root()))??;
        remove(&self.folder.join(CLOUDS))
    }

    pub fn site(&self) -> PathBuf {
        self.folder.join(SITE)
    }

    pub fn cloud(&self) -> Result<Cloud> {
        Cloud::open(&self.folder.join(FOLDER))
    }

    /// A command with the lab's cluster, its cloud and its `bin`, and none of the caller's clouds.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        self.cloud().context("the lab has stopped; start it again with `scripts/lab up`")?;
        let mut command = Command::new(program);
        for (name, _) in env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"OS_") {
                command.env_remove(name);
            }
        }
        command.env("OS_CLOUD", CLOUD).env("OS_CLIENT_CONFIG_FILE", self.folder.join(CLOUDS));
        self.folder.set_environment(&mut command);
        Ok(command)
    }

    /// Clears away a lab that has stopped, and begins [`CLOUDS`]. Nobody else's file is replaced.
    fn claim(&self) -> Result<File> {
        let dir = self.folder.root();
        if let Some(earlier) = CloudLab::find(dir)? {
            ensure!(
                !Cloud::is_running(&self.folder.join(FOLDER)),
                "a lab is already up in {}; end it with `scripts/lab down`",
                dir.display()
            );
            earlier.down()?;
        }
        for path in [CLOUDS, FOLDER, SITE, KUBECONFIG, POOLKEEPER].map(|name| dir.join(name)) {
            let is_free = fs::symlink_metadata(&path).is_err();
            ensure!(is_free, "{} is in the way; choose another folder", path.display());
        }
        let begin = || {
            fs::create_dir_all(dir)?;
            let mut file =
                File::options().write(true).create_new(true).mode(0o600).open(dir.join(CLOUDS))?;
            file.write_all(STAMP.as_bytes()).map(|()| file)
        };
        begin().with_context(|| format!("cannot make a lab in {}", dir.display()))
    }

    fn fill(&self, mut clouds: File, daemon: Vec<OsString>, poolkeeper: &Path) -> Result<()> {
        let dir = self.folder.root();
        let options = sandbox::Options { daemon, ..sandbox::Options::default() };
        let (cloud, cluster) = thread::scope(|scope| {
            let cloud = scope.spawn(|| Cloud::start(&self.folder.join(FOLDER)));
            let cluster = step("start the cluster", || Ok(block_on(sandbox::up(dir, &options))??));
            (joined(cloud), cluster)
        });
        let cloud = cluster.and(cloud)?;
        let project = block_on(cloud.project(Quotas::default()))??;
        clouds.write_all(project.clouds_yaml(&cloud.auth_url()).as_bytes())?;
        let settings = format!(
            "cloud: {CLOUD}, cloudsFile: {CLOUDS}, network: {NETWORK}, flavor: {FLAVOR}, image: {IMAGE}"
        );
        sandbox::replace_provider(dir, &format!("openstack: {{openstack: {{{settings}}}}}"))?;
        symlink(poolkeeper, self.folder.join(POOLKEEPER)).context("cannot link to poolkeeper")?;
        cloud.detach()
    }
}
