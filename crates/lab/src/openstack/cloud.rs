//! Starting, finding and stopping a cloud. `assets/openstack/cloud.py` does the work.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::api::{Api, Endpoints, Login, Service};
use super::project::{Project, Quotas};
use crate::parts;
use crate::step::{Log, remove, step, wait_for};

/// Longer than the supervisor's own limit, which gives a better message.
const START_LIMIT: Duration = Duration::from_mins(20);
const NOVA_DEFAULT_PAGE: u32 = 1000;
const FACTS: &str = "cloud.json";
/// The supervisor holds a lock on this file, and stops once it is removed.
const RUNNING: &str = "running";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Facts {
    endpoints: BTreeMap<Service, String>,
    admin_password: String,
}

pub struct Cloud {
    admin: Api,
    supervisor: Supervisor,
}

/// The process that runs a cloud, if we started it. It stops the cloud once its input closes.
struct Supervisor(Option<Child>);

impl Drop for Supervisor {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            drop(child.stdin.take());
            let _ = child.wait();
        }
    }
}

impl Cloud {
    /// Starts a cloud in a folder that does not exist yet. It stops, and the folder goes, when this
    /// value is dropped or this process ends.
    pub fn start(folder: &Path) -> Result<Cloud> {
        Cloud::start_with(folder, None)
    }

    /// The same with Nova's pages as long as it ships them, which is what a benchmark should meet.
    pub fn start_with_full_pages(folder: &Path) -> Result<Cloud> {
        Cloud::start_with(folder, Some(NOVA_DEFAULT_PAGE))
    }

    fn start_with(folder: &Path, nova_page: Option<u32>) -> Result<Cloud> {
        let parts = parts::openstack::prepare()?;
        step("start OpenStack", || {
            let made = DirBuilder::new().mode(0o700).create(folder);
            made.with_context(|| format!("cannot make {}", folder.display()))?;
            let log = Log::new(folder.join("supervisor.log"));
            let mut command = parts.run(folder);
            command.args(nova_page.map(|items| items.to_string()));
            // A group of its own, so that Ctrl-C leaves it alive to clear up.
            command.process_group(0).stdin(Stdio::piped()).stdout(log.open()?).stderr(log.open()?);
            let mut supervisor = Supervisor(None);
            let child = supervisor.0.insert(command.spawn().context("cannot run Python")?);
            wait_for("its services", START_LIMIT, || match child.try_wait()? {
                Some(status) => bail!("{status}; {}", log.ending()),
                None => Ok(folder.join(FACTS).exists()),
            })?;
            Ok(Cloud { supervisor, ..Cloud::open(folder)? })
        })
    }

    /// Finds the cloud that is running in a folder.
    pub fn open(folder: &Path) -> Result<Cloud> {
        ensure!(Cloud::is_running(folder), "no OpenStack is running in {}", folder.display());
        let path = folder.join(FACTS);
        let read = || anyhow::Ok(serde_json::from_slice::<Facts>(&fs::read(&path)?)?);
        let facts = read().with_context(|| format!("cannot read {}", path.display()))?;
        let login =
            Login { user: "admin".into(), password: facts.admin_password, project: "admin".into() };
        let admin = Api::new(Endpoints::new(facts.endpoints)?, login)?;
        Ok(Cloud { admin, supervisor: Supervisor(None) })
    }

    pub fn is_running(folder: &Path) -> bool {
        File::open(folder.join(RUNNING)).is_ok_and(|file| file.try_lock_shared().is_err())
    }

    /// Lets the cloud outlive this process, until [`Cloud::stop`].
    pub fn detach(mut self) -> Result<()> {
        match self.supervisor.0.take().and_then(|mut child| child.stdin.take()) {
            Some(mut input) => input.write_all(b"stay\n").context("OpenStack has ended"),
            None => Ok(()),
        }
    }

    /// Stops the cloud in a folder, or clears up after one that failed there.
    pub fn stop(folder: &Path) -> Result<()> {
        let Ok(running) = File::open(folder.join(RUNNING)) else { return Ok(()) };
        remove(&folder.join(RUNNING))?;
        wait_for("OpenStack to stop", Duration::from_mins(2), || Ok(running.try_lock().is_ok()))?;
        remove(folder)
    }

    /// Keystone's URL, which ends in `/v3`.
    pub fn auth_url(&self) -> String {
        self.admin.endpoints().url(Service::Identity).to_owned()
    }

    /// Like `http://127.0.0.1:40001`.
    pub fn origin(&self, service: Service) -> String {
        self.admin.endpoints().origin(service)
    }

    /// Every service's origin, Keystone's first.
    pub fn origins(&self) -> Vec<String> {
        Service::ALL.map(|service| self.origin(service)).into()
    }

    /// Every service's port on 127.0.0.1, for [`Lab::relay`](crate::Lab::relay).
    pub fn ports(&self) -> Vec<u16> {
        Service::ALL.iter().filter_map(|service| self.admin.endpoints().port(*service)).collect()
    }

    pub fn admin(&self) -> &Api {
        &self.admin
    }

    /// Makes a project with a member, a key pair and a security group of its own.
    pub async fn project(&self, quotas: Quotas) -> Result<Project> {
        Project::create(self.admin.clone(), quotas).await.context("cannot make a project")
    }
}
